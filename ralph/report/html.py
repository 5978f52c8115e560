"""The morning report as one self-contained page, with no script in it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from string import Template

from ..state import schedule
from ..state.job import Job
from ..state.records import CheckResult, Validation
from ..state.task import Task
from ..state.work import Diff, FileDiff
from ..system.install import asset
from ..text import count, duration, one_line, printable
from . import details, summary

_MOST_FILES_A_DIFF = 200
_MOST_OUTPUT_CHARACTERS_A_PAGE = 2_000_000
# A browser lays out only what is open, so long diffs start folded.
_MOST_LINES_OF_AN_OPEN_DIFF = 200
_STAGES = {"baseline": "before the job", "before": "before the task", "queued": "in the queue", "gate": "at a gate"}


def report(job: Job, validations: Sequence[Validation], diffs: Mapping[str, Sequence[Diff]]) -> str:
    """Returns the page. `diffs` has each task's by its id."""
    anchors = {task.id: f"task-{number}" for number, task in enumerate(job.tasks, 1)}
    links = {name: _tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items()}
    checks, waiting_for = _checks_by_task(validations), schedule.waiting_for(job)
    parts = [_opening(job), _tag("h2", "What needs you"), _to_check(job, links)]
    for verdict, tasks in summary.by_verdict(job).items():
        parts.append(_tag("h2", f"{verdict.capitalize()} ({len(tasks)})"))
        for task in tasks:
            article = _task(job, task, waiting_for, diffs.get(task.id, ()), checks[task.id])
            parts.append(_tag("article", article, id=anchors[task.id]))
    for heading, lines in summary.closing_lists(job).items():
        if lines:
            parts += [_tag("h2", heading), _bullets(lines)]
    if checks[None]:
        parts += [_tag("h2", "The job's own checks"), _tag("article", *checks[None])]
    return Template(asset("report.html")).substitute(title=_join([one_line(job.title)]), body=_join(parts))


def _opening(job: Job) -> _Markup:
    alarm, acceptance = summary.alarm(job), summary.acceptance(job)
    return _tag(
        "header",
        _tag("h1", one_line(job.title)),
        _tag("p", alarm, kind="outcome failed") if alarm else "",
        _tag("p", summary.outcome(job), kind=f"outcome {job.status}"),
        _tag("p", _prose(acceptance)) if acceptance else "",
        _tag("p", f"{summary.totals(job)} {job.id}", kind="quiet"),
    )


def _to_check(job: Job, links: Mapping[str, str]) -> _Markup:
    items = [why] if (why := summary.why_stopped(job)) else []
    for text, task_ids in summary.to_check(job).items():
        first_line, _, rest = text.partition("\n")
        tasks = [_join([links[name], " "]) for name in task_ids]
        items.append(_join([*tasks, _prose(first_line), _tag("pre", rest) if rest else ""]))
    steps = [_join([f"{label}: ", _tag("code", command)]) for label, command in summary.next_steps(job)]
    next_steps = [_tag("h3", "Next"), _bullets(steps)] if steps else []
    return _tag("section", _bullets(items) or _tag("p", "Nothing."), *next_steps, kind="needs")


def _task(job: Job, task: Task, waiting_for: Mapping[str, str], diffs: Sequence[Diff], checks: list[str]) -> _Markup:
    story, verdict = task.story, details.verdict(task)
    notes = [f"You wrote: {one_line(note.text, 2000)}" for note in job.notes if note.task_id == task.id]
    parts: list[str] = [_tag("h3", _badge(verdict, verdict), " ", task.label), _tag("p", _prose(task.summary))]
    parts.append(_bullets([*details.remarks(task, waiting_for), *notes]))
    if story.description or story.acceptance_criteria:
        criteria = _bullets(each[:1000] for each in story.acceptance_criteria[:50])
        parts.append(_folded(["What was asked"], _tag("p", story.description[:4000], kind="written"), criteria))
    parts += [_diff(diff) for diff in diffs if diff.files]
    if checks:
        parts.append(_folded([count(len(checks), "check")], *checks))
    return _join(parts)


def _diff(diff: Diff) -> _Markup:
    name = f"Commit {diff.commit[:7]}" if diff.has_landed else "Work that has not landed"
    added, removed = sum(file.added for file in diff.files), sum(file.removed for file in diff.files)
    is_open = added + removed <= _MOST_LINES_OF_AN_OPEN_DIFF
    files = [_file(file, diff.command, is_open) for file in diff.files[:_MOST_FILES_A_DIFF]]
    if more := len(diff.files) - len(files):
        files.append(_tag("p", f"And {count(more, 'more file')}: ", _tag("code", diff.command), kind="quiet"))
    heading = [f"{name}, {count(len(diff.files), 'file')} ", _sizes(added, removed)]
    return _folded(heading, *files, is_open=len(diff.files) <= 10)


def _file(file: FileDiff, command: str, is_open: bool) -> _Markup:
    kinds = {"+": "plus", "-": "minus", "@": "hunk"}
    # Neighbouring lines of one kind share a tag, which keeps a large diff light.
    groups = itertools.groupby(file.patch.split("\n"), key=lambda line: kinds.get(line[:1], ""))
    lines = _tag("pre", *(_tag("span", "\n".join(group), kind=kind) for kind, group in groups), kind="diff")
    rest = _tag("p", "The rest: ", _tag("code", command), kind="quiet") if file.is_cut else ""
    heading = [_tag("code", file.path), " ", _sizes(file.added, file.removed)]
    return _folded(heading, lines if file.patch else "", rest, is_open=is_open)


def _sizes(added: int, removed: int) -> _Markup:
    return _join([_tag("span", f"+{added:,}", kind="added"), " ", _tag("span", f"-{removed:,}", kind="removed")])


def _checks_by_task(validations: Sequence[Validation]) -> dict[str | None, list[str]]:
    """The job's own checks are under None. All share the page's room for output."""
    total = sum(len(each.checks) for each in validations)
    room = max(_MOST_OUTPUT_CHARACTERS_A_PAGE // max(total, 1), 200)
    by_task: dict[str | None, list[str]] = defaultdict(list)
    for validation in validations:
        by_task[validation.task_id] += [_check(validation, check, room) for check in validation.checks]
    return by_task


def _check(validation: Validation, check: CheckResult, room: int) -> _Markup:
    when = _STAGES.get(validation.stage) or validation.run_id or validation.stage
    figures = ", ".join([when, *details.test_figures(check), duration(check.duration_seconds), validation.id])
    heading = [_result(validation, check), " ", _tag("code", check.command), " ", _tag("span", figures, kind="quiet")]
    failed_tests = _bullets(_tag("code", test.name) for test in check.failed_tests)
    return _folded(heading, failed_tests, _tag("pre", check.output_tail[-room:] or "(no output)"))


def _result(validation: Validation, check: CheckResult) -> _Markup:
    """Only a check that counted against some work looks like a failure."""
    is_before = validation.stage in ("baseline", "before")
    if (is_before and (check.exit_code or not check.passed)) or not (check.passed or check.enforced):
        return _badge("neutral", "red beforehand")
    if check.passed:
        return _badge("verified", "passed")
    return _badge("neutral", "tried again") if validation.stage == "queued" else _badge("failed", "failed")


class _Markup(str):
    """Text that is HTML already. Any other text is escaped on its way into a tag, so that it stays text."""


def _join(children: Iterable[str]) -> _Markup:
    return _Markup("".join(child if isinstance(child, _Markup) else escape(printable(child)) for child in children))


def _tag(name: str, *children: str, kind: str = "", **attributes: str) -> _Markup:
    """`kind` is the tag's class. An attribute without a value is left out."""
    given = {"class": kind, **attributes}
    written = "".join(f' {key}="{escape(printable(value))}"' for key, value in given.items() if value)
    return _Markup(f"<{name}{written}>{_join(children)}</{name}>")


def _prose(text: str) -> _Markup:
    """Turns what stands in backticks into code."""
    if isinstance(text, _Markup):
        return text
    return _join(_tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`")))


def _bullets(items: Iterable[str]) -> _Markup:
    rows = [_tag("li", _prose(item)) for item in items]
    return _tag("ul", *rows) if rows else _Markup()


def _badge(colour: str, text: str) -> _Markup:
    return _tag("span", text, kind=f"badge {colour.replace(' ', '-')}")


def _folded(heading: Iterable[str], *children: str, is_open: bool = False) -> _Markup:
    return _tag("details", _tag("summary", *heading), *children, open="open" if is_open else "")
