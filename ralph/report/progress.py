"""progress.txt: a log that only grows, under a section of patterns that stays short."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

from ..state.job import Job
from ..state.records import WorkResult
from ..state.task import Task
from ..text import one_line, unique

MOST_PATTERNS = 20
_HEADING = "## Codebase Patterns"
_PATTERNS = re.compile(r"^## Codebase Patterns[^\n]*\n((?:\s*?^(?:[-*] |  ).*\n)*)", re.MULTILINE | re.IGNORECASE)


def _stamp(job: Job, task: Task) -> str:
    run_id = task.runs[-1] if task.runs else ""
    return f"({job.id} {run_id} closed)" if task.awaits_follow_ups else f"({job.id} {run_id})"


def entry(job: Job, task: Task, outcome: str, result: WorkResult | None, when: float) -> str:
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(when))
    text = f"\n## {date} {task.label} {_stamp(job, task)}\nOutcome: {outcome}\n"
    if result:
        text += f"Summary: {one_line(result.summary, 1500)}\n"
    if result and result.learnings:
        text += "".join(("Learnings:\n", *unique(f"- {one_line(each, 300)}\n" for each in result.learnings[:10])))
    return text


def with_entries(text: str, entries: Iterable[str]) -> str:
    """Appends the entries that the text lacks, and adds their learnings to its patterns."""
    text = text or f"# Progress\n\n{_HEADING}\n"
    if not text.endswith("\n"):
        text += "\n"
    for new in entries:
        if new not in text:
            learnings = tuple(new.partition("\nLearnings:\n")[2].splitlines(keepends=True))
            text = (_with_patterns(text, learnings) if learnings else text) + new
    return text


def _with_patterns(text: str, learnings: tuple[str, ...]) -> str:
    found = _PATTERNS.search(text)
    if not found:
        bom = "\ufeff" if text.startswith("\ufeff") else ""
        return f"{bom}{_HEADING}\n{''.join(learnings)}\n{text.removeprefix(bom)}"
    log, lines = text[found.end() :], found[1].splitlines(keepends=True)
    # Only a line that the log also has may drop out, so nothing that the user wrote here is lost.
    logged = [line for line in lines if line.startswith("- ") and f"\n{line}" in log]
    new = [line for line in learnings if line not in lines]
    dropped = set(logged[: max(0, len(logged) + len(new) - MOST_PATTERNS)])
    return "".join([text[: found.start(1)], *(line for line in lines if line not in dropped), *new, log])


def without_entry(text: str, job: Job, task: Task) -> str:
    """Takes back the last entry if it is this attempt's."""
    before, heading, entry = text.rpartition("\n## ")
    return before if heading and entry.partition("\n")[0].endswith(_stamp(job, task)) else text


def patterns_only(text: str) -> str:
    found = _PATTERNS.search(text)
    return f"# Progress\n\n{_HEADING}\n{found[1] if found else ''}"
