"""The page's timeline: a row for each task, with a bar for each of its runs and rounds of checks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..state.job import Job
from ..state.records import RunRecord, Validation
from ..text import dollars, duration, epoch_of, one_line
from .markup import Markup, join, tag

_TONES = {
    "completed": "verified",
    "blocked": "blocked",
    "rate_limited": "wait",
    "launcher_failed": "wait",
    "interrupted": "wait",
}
_LEGEND = {"verified": "agent run", "failed": "run that fell short", "blocked": "question", "check": "checks"}
_LEGEND |= {"wait": "wait or interruption"}
# A failure at these says nothing against a run.
_BLAMES_NOBODY = ("baseline", "before", "setup", "queued")
# A longer pause, as between the night and a redo in the morning, is drawn as if it were this share of the rest.
_LONGEST_PAUSE = 0.05


class _Span(NamedTuple):
    start: float
    end: float
    row: str
    tone: str
    text: str


def _spans(job: Job, runs: Sequence[RunRecord], validations: Iterable[Validation]) -> list[_Span]:
    spans = [
        _Span(epoch_of(wait.started_at), epoch_of(wait.until), "Waits", "wait", one_line(wait.reason))
        for wait in job.waits
    ]
    rejected = set[object]()
    for each in validations:
        end, seconds = epoch_of(each.finished_at), sum(check.duration_seconds for check in each.checks)
        spans.append(_Span(end - seconds, end, each.task_id or "Job's checks", "check", f"checks ({each.id})"))
        if each.status == "failed" and each.stage not in _BLAMES_NOBODY:
            rejected.add(each.run_id)
    return sorted([*spans, *(_run_span(run, run.id in rejected) for run in runs)])


def _run_span(run: RunRecord, was_rejected: bool) -> _Span:
    verdict = run.error_code or run.status
    if was_rejected and verdict == "completed":
        verdict = "rejected"
    cost = "" if run.usage.cost_usd is None else f", {dollars(run.usage.cost_usd)}"
    name = f"attempt {run.attempt}" if run.role == "work" else run.role
    end = epoch_of(run.finished_at) if run.finished_at else time.time()
    text = f"{name}: {verdict}{cost} ({run.id})"
    return _Span(
        epoch_of(run.started_at),
        end,
        run.task_id or ("Planning" if run.role == "plan" else "Acceptance"),
        _TONES.get(verdict, "failed"),
        text,
    )


def _without_long_pauses(spans: list[_Span]) -> list[float]:
    """Where each span begins, in seconds from the first."""
    pauses, reached = [], spans[0].start
    for span in spans:
        pauses.append(max(0.0, span.start - reached))
        reached = max(reached, span.end)
    longest = max(_LONGEST_PAUSE * (reached - spans[0].start - sum(pauses)), 1)
    starts, skipped = [], spans[0].start
    for span, pause in zip(spans, pauses):
        skipped += max(0.0, pause - longest)
        starts.append(span.start - skipped)
    return starts


def _clock(moment: float) -> str:
    return time.strftime("%a %H:%M", time.localtime(moment))


def timeline(
    job: Job, runs: Sequence[RunRecord], validations: Iterable[Validation], links: Mapping[str, str]
) -> Markup:
    """`links` leads to each task, by its id."""
    spans = _spans(job, runs, validations)
    if not spans:
        return tag("p", "No runs yet.")
    starts = _without_long_pauses(spans)
    whole = max(0.001, *(start + span.end - span.start for start, span in zip(starts, spans)))
    bars: dict[str, list[Markup]] = defaultdict(list)
    seconds: dict[str, float] = defaultdict(float)
    for start, span in zip(starts, spans):
        length = span.end - span.start
        style = f"left:{99 * start / whole:.2f}%;width:{99 * length / whole:.2f}%"
        title = f"{_clock(span.start)}, {duration(length)}, {span.text}"
        bars[span.row].append(tag("i", kind=span.tone, style=style, title=title))
        seconds[span.row] += length
    rows = (
        tag(
            "div",
            links.get(row, tag("span", row)),
            tag("div", *each, kind="track"),
            tag("span", duration(seconds[row])),
        )
        for row, each in bars.items()
    )
    period = f"{_clock(spans[0].start)} to {_clock(max(span.end for span in spans))}; long pauses are shortened."
    legend = join(tag("span", tag("i", kind=tone), text) for tone, text in _LEGEND.items())
    return join([tag("p", period, kind="quiet"), tag("div", *rows, kind="timeline"), tag("p", legend, kind="legend")])
