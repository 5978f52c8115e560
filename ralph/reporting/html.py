"""The morning report as one self-contained page, with no script in it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from string import Template

from ..model import order
from ..model.job import Job, Task
from ..model.records import RunRecord, Validation
from ..model.text import dollars, duration, epoch_of, one_line, printable
from ..system.install import asset
from . import summary


class _Markup(str):
    """Text that is HTML already. Any other text is escaped on its way into a tag."""


def _join(children: Iterable[str]) -> _Markup:
    return _Markup("".join(child if isinstance(child, _Markup) else escape(printable(child)) for child in children))


def _tag(name: str, *children: str, kind: str = "", style: str = "") -> _Markup:
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in (("class", kind), ("style", style)) if value)
    return _Markup(f"<{name}{attributes}>{_join(children)}</{name}>")


def _prose(text: str) -> _Markup:
    return _join(_tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`")))


def _list(items: Iterable[str]) -> _Markup:
    rows = [_tag("li", item if isinstance(item, _Markup) else _prose(item)) for item in items]
    return _tag("ul", *rows) if rows else _Markup()


def _badge(verdict: str, text: str) -> _Markup:
    return _tag("span", text, kind=f"badge {verdict.replace(' ', '-')}")


def _run_span(run: RunRecord, was_rejected: bool) -> tuple[float, float, str, str, str]:
    """Its start, end, name, text and tone."""
    verdict = run.error_code or run.status
    if was_rejected and verdict == "completed":
        verdict = "rejected"
    cost = "" if run.usage.cost_usd is None else f", {dollars(run.usage.cost_usd)}"
    name = " ".join(filter(None, [run.task_id, f"attempt {run.attempt}" if run.role == "work" else run.role]))
    tones = {"completed": "verified", "blocked": "blocked", "rate_limited": "wait", "interrupted": "wait"}
    end = epoch_of(run.finished_at) if run.finished_at else time.time()
    return epoch_of(run.started_at), end, name, f"{verdict}{cost} ({run.id})", tones.get(verdict, "failed")


def _timeline(job: Job, runs: Sequence[RunRecord], validations: Mapping[str, Validation]) -> _Markup:
    rejected = {each.run_id for each in validations.values() if each.status == "failed" and each.stage != "before"}
    spans = [
        (epoch_of(wait.started_at), epoch_of(wait.until), "wait", one_line(wait.reason), "wait") for wait in job.waits
    ]
    spans += [_run_span(run, run.id in rejected) for run in runs]
    if not spans:
        return _tag("p", "No runs yet.")
    first = min(span[0] for span in spans)
    whole = max(max(span[1] for span in spans) - first, 0.001)
    rows = []
    for start, end, name, text, kind in sorted(spans):
        left, width = 99 * (start - first) / whole, 99 * (end - start) / whole
        bar = _tag("div", _tag("i", kind=kind, style=f"left:{left:.2f}%;width:{width:.2f}%"), kind="track")
        cells = (time.strftime("%a %H:%M:%S", time.localtime(start)), name, bar, duration(end - start), text)
        rows.append(_tag("tr", *(_tag("td", cell) for cell in cells)))
    return _tag("table", *rows, kind="timeline")


def _task(task: Task, waiting_for: Mapping[str, str], validations: Mapping[str, Validation]) -> _Markup:
    evidence = []
    for validation in (validations[name] for name in task.validations if name in validations):
        for check in validation.checks:
            tone_of_failure = "skipped" if validation.stage == "before" else "failed"
            tone = "verified" if check.passed else tone_of_failure
            stage = "before any work" if validation.stage == "before" else validation.run_id or validation.stage
            source = _tag("span", f" {stage}, {validation.id}, {duration(check.duration_seconds)}", kind="quiet")
            head = (_badge(tone, "passed" if check.passed else "failed"), " ", _tag("code", check.command), source)
            evidence.append(_tag("details", _tag("summary", *head), _tag("pre", check.output_tail or "(no output)")))
    verdict = summary.verdict(task)
    return _tag(
        "article",
        _tag("h3", _badge(verdict, verdict), " ", task.label),
        _tag("p", task.summary) if task.summary else "",
        _tag("pre", task.reason) if task.stuck else "",
        _list(summary.remarks(task, waiting_for)),
        _tag("p", summary.facts(task), kind="quiet") if task.runs else "",
        *evidence,
    )


def report(job: Job, runs: Sequence[RunRecord], validations: Mapping[str, Validation]) -> str:
    failed = [f"{task.id} failed: {one_line(task.reason, 300)}" for task in job.tasks if task.status == "failed"]
    needs = [
        *filter(None, [summary.why_stopped(job)]),
        *failed,
        *summary.user_check_items(job),
        *summary.job_remarks(job),
    ]
    steps = [_join([f"{label}: ", _tag("code", command)]) for label, command in summary.next_steps(job)]
    waiting_for = order.waiting_for(job)
    body = (
        _tag("h1", one_line(job.title)),
        _tag("p", summary.outcome(job), kind=f"outcome {job.status}"),
        _tag("p", f"{summary.totals(job)} {job.id}", kind="quiet"),
        _tag("h2", "What needs you"),
        _tag("section", _list(needs) or _tag("p", "Nothing."), _list(steps), kind="needs"),
        _tag("h2", "Timeline"),
        _timeline(job, runs, validations),
        _tag("h2", "Tasks"),
        *(_task(task, waiting_for, validations) for task in job.tasks),
    )
    return Template(asset("report.html")).substitute(title=_join([one_line(job.title)]), body=_join(body))
