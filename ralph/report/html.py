"""The morning report as one self-contained page, with no script in it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from string import Template
from typing import NamedTuple

from ..state import schedule
from ..state.job import Job
from ..state.records import CheckResult, RunRecord, Validation
from ..state.task import Task
from ..state.work import Diff, FileDiff
from ..system.host import programs
from ..system.install import asset
from ..text import count, duration, one_line
from . import needs, summary
from .markup import Markup, badge, bullets, folded, join, prose, tag
from .needs import Need
from .timeline import timeline

_MOST_FILES_A_DIFF = 200
_MOST_OUTPUT_CHARACTERS_A_PAGE = 2_000_000
# A browser lays out only what is open, so a long page starts with its diffs folded.
_MOST_OPEN_LINES_A_TASK = 200
_MOST_TASKS_WITH_OPEN_DIFFS = 30
_STAGES = {"baseline": "before the job", "before": "before the task", "queued": "in the queue", "gate": "at a gate"}


class Evidence(NamedTuple):
    runs: Sequence[RunRecord]
    validations: Mapping[str, Validation]
    diffs: Mapping[str, Sequence[Diff]]  # by task id


def report(job: Job, evidence: Evidence) -> str:
    return Template(asset("report.html")).substitute(
        title=join([one_line(job.title)]), body=_Page(job, evidence).body()
    )


class _Page:
    def __init__(self, job: Job, evidence: Evidence) -> None:
        self._job = job
        self._evidence = evidence
        self._anchors = {task.id: f"task-{number}" for number, task in enumerate(job.tasks, 1)}
        self._links = {name: tag("a", name, href=f"#{anchor}") for name, anchor in self._anchors.items()}
        self._waiting_for = schedule.waiting_for(job)
        checks = sum(len(each.checks) for each in evidence.validations.values())
        self._room_for_output = max(_MOST_OUTPUT_CHARACTERS_A_PAGE // max(checks, 1), 200)

    def body(self) -> Markup:
        job, validations = self._job, self._evidence.validations
        of_the_job = [validations[name] for name in sorted(validations) if not validations[name].task_id]
        parts = [
            tag("h1", one_line(job.title)),
            tag("p", summary.alarm(job), kind="outcome failed") if summary.alarm(job) else "",
            tag("p", summary.outcome(job), kind=f"outcome {job.status}"),
            tag("p", prose(summary.acceptance(job))) if summary.acceptance(job) else "",
            tag("p", f"{summary.totals(job)} {job.id}", kind="quiet"),
            tag("h2", "What needs you"),
            self._needs(),
        ]
        for verdict, tasks in summary.by_verdict(job).items():
            parts += [tag("h2", f"{verdict.capitalize()} ({len(tasks)})"), *map(self._task, tasks)]
        lists = {
            "The planner assumed": job.assumptions,
            "Also note": [*summary.job_remarks(job), *self._old_red_tests()],
            "Cost by model": summary.spending_by_model(job),
        }
        parts += [join([tag("h2", heading), bullets(lines)]) for heading, lines in lists.items() if lines]
        if of_the_job:
            parts += [tag("h2", "The job's own checks"), tag("article", *self._checks(of_the_job))]
        return join(
            [*parts, tag("h2", "Timeline"), timeline(job, self._evidence.runs, validations.values(), self._links)]
        )

    def _needs(self) -> Markup:
        job = self._job
        stopped = [Need([], why)] if (why := summary.why_stopped(job)) else []
        items = []
        for task_ids, text in (*stopped, *needs.of_job(job)):
            first_line, _, rest = text.partition("\n")
            links = [part for name in task_ids for part in (self._links[name], " ")]
            items.append(join([*links, prose(first_line), tag("pre", rest) if rest else ""]))
        steps = [join([f"{label}: ", tag("code", command)]) for label, command in summary.next_steps(job)]
        next_steps = [tag("h3", "Next"), bullets(steps)] if steps else []
        return tag("section", bullets(items) or tag("p", "Nothing."), *next_steps, kind="needs")

    def _old_red_tests(self) -> list[str]:
        validations = self._evidence.validations
        first = min((name for name in validations if validations[name].stage == "baseline"), default="")
        counted = ((check, check.tests) for check in validations[first].checks if check.passed) if first else ()
        return [
            f"`{one_line(check.command)}` had {count(tests.failed, 'red test')} before the job, held against no task."
            for check, tests in counted
            if tests and tests.failed
        ]

    def _task(self, task: Task) -> Markup:
        verdict, validations = summary.verdict(task), self._evidence.validations
        diffs = self._evidence.diffs.get(task.id, ())
        checks = self._checks(validations[name] for name in task.validations if name in validations)
        lines = sum(file.patch.count("\n") for diff in diffs for file in diff.files)
        is_open = lines <= _MOST_OPEN_LINES_A_TASK and len(self._evidence.diffs) <= _MOST_TASKS_WITH_OPEN_DIFFS
        return tag(
            "article",
            tag("h3", badge(verdict, verdict), " ", task.label),
            tag("p", "; ".join(summary.effort(task)), kind="quiet") if task.runs else "",
            tag("p", prose(task.summary)) if task.summary else "",
            bullets(self._remarks(task)),
            _asked(task),
            *(_diff(diff, is_open) for diff in diffs),
            folded([count(len(checks), "check")], *checks) if checks else "",
            self._commands(task),
            id=self._anchors[task.id],
        )

    def _remarks(self, task: Task) -> list[str]:
        remarks = [*summary.criteria_of(task), *summary.remarks(task, self._waiting_for)]
        notes = (note for note in self._job.notes if note.task_id == task.id)
        return [*remarks, *(f"You wrote: {one_line(note.text, 2000)}" for note in notes)]

    def _commands(self, task: Task) -> str:
        if not task.commits_in_effect or self._job.status == "cancelled":
            return ""
        name = programs.quoted_word(task.id)
        redo, revert = (self._job.command_line(words) for words in (f'redo {name} "TEXT"', f"revert {name}"))
        ways = (tag("div", "Send it back: ", tag("code", redo)), tag("div", "Take it out: ", tag("code", revert)))
        return tag("div", *ways, kind="quiet")

    def _checks(self, validations: Iterable[Validation]) -> list[Markup]:
        return [self._check(validation, check) for validation in validations for check in validation.checks]

    def _check(self, validation: Validation, check: CheckResult) -> Markup:
        when = _STAGES.get(validation.stage) or validation.run_id or validation.stage
        figures = [when, *summary.test_figures(check), duration(check.duration_seconds), validation.id]
        heading = (
            _result(validation, check),
            " ",
            tag("code", check.command),
            " ",
            tag("span", ", ".join(figures), kind="quiet"),
        )
        output = check.output_tail[-self._room_for_output :] or "(no output)"
        return folded(
            heading, bullets(tag("code", test.name) for test in check.failed_tests), tag("pre", output), kind="check"
        )


def _result(validation: Validation, check: CheckResult) -> Markup:
    """Only what counted against work looks like a failure."""
    is_before = validation.stage in ("baseline", "before")
    if (is_before and (check.exit_code or not check.passed)) or not (check.passed or check.enforced):
        return badge("neutral", "red beforehand")
    if check.passed:
        return badge("verified", "passed")
    return badge("neutral", "tried again") if validation.stage == "queued" else badge("failed", "failed")


def _asked(task: Task) -> str:
    story = task.story
    if not (story.description or story.acceptance_criteria):
        return ""
    description = tag("p", story.description[:4000], kind="written") if story.description else ""
    return folded(["What was asked"], description, bullets(each[:1000] for each in story.acceptance_criteria[:50]))


def _diff(diff: Diff, is_open: bool) -> Markup:
    if not diff.files:
        return Markup()
    name = f"Commit {diff.commit[:7]}" if diff.has_landed else "Work that has not landed"
    added, removed = sum(file.added for file in diff.files), sum(file.removed for file in diff.files)
    files = [_file(file, diff, is_open) for file in diff.files[:_MOST_FILES_A_DIFF]]
    if more := len(diff.files) - len(files):
        files.append(tag("p", f"And {count(more, 'more file')}: ", tag("code", diff.command), kind="quiet"))
    heading = [f"{name}, {count(len(diff.files), 'file')} ", _sizes(added, removed)]
    return folded(heading, *files, is_open=len(diff.files) <= 10)


def _sizes(added: int, removed: int) -> Markup:
    return join([tag("span", f"+{added:,}", kind="added"), " ", tag("span", f"-{removed:,}", kind="removed")])


def _file(file: FileDiff, diff: Diff, is_open: bool) -> Markup:
    kinds = {"+": "plus", "-": "minus", "@": "hunk"}
    # Neighbouring lines of one kind share a tag, which keeps a large diff light.
    groups = itertools.groupby(file.patch.split("\n"), key=lambda line: kinds.get(line[:1], ""))
    lines = tag("pre", *(tag("span", "\n".join(group), kind=kind) for kind, group in groups), kind="diff")
    rest = tag("p", "The rest: ", tag("code", diff.command), kind="quiet") if file.is_cut else ""
    heading = [tag("code", file.path), " ", _sizes(file.added, file.removed)]
    return folded(heading, lines if file.patch else "", rest, is_open=is_open, kind="file")
