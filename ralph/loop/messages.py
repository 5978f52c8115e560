"""The messages of Ralph's commits."""

from __future__ import annotations

import re
import textwrap

from ..state.job import Job
from ..state.records import WorkResult
from ..state.settings import DEFAULT_COMMIT_FORMAT
from ..state.task import Task
from ..text import closing_nothing, one_line, unique
from ..verify.claim import DECLARING_TRAILER

_LONGEST_CONVENTIONAL_SUBJECT = 100


def of_task(job: Job, task: Task, result: WorkResult) -> str:
    """It closes no issue, since the task may yet be reverted. The pull request does that."""
    body = textwrap.fill(one_line(result.summary, 2000), 72)
    reference = f"Refs #{task.story.issue}" if task.story.issue else ""
    flags = task.work.verdict.flags if task.work and task.work.verdict else ()
    declared = unique(path for flag in flags if flag.kind == "declared" for path in flag.paths)
    trailers = [*(f"{DECLARING_TRAILER}: {one_line(path, 1000)}" for path in declared), *trailers_of(job, task)]
    return closing_nothing("\n\n".join(filter(None, (_subject(job, task), body, reference, "\n".join(trailers)))))


def trailers_of(job: Job, task: Task) -> list[str]:
    return [f"Ralph-Job: {job.id}", f"Ralph-Task: {task.id}", f"Ralph-Run: {task.runs[-1]}"]


def of_revert(job: Job, task: Task) -> str:
    subject = _within_limit(f"revert: take out {task.label}")
    if job.options.commit_format != DEFAULT_COMMIT_FORMAT:  # a hook may insist on it
        subject = _formatted(job, task.id, f"revert {one_line(task.story.title)}")
    body = "\n".join(f"This reverts commit {commit}." for commit in reversed(task.commits_in_effect))
    return f"{closing_nothing(subject)}\n\n{body}\n\nRalph-Job: {job.id}\nRalph-Revert: {task.id}"


def of_records(job: Job) -> str:
    return f"chore: bring the task file up to date\n\nRalph-Job: {job.id}"


def _subject(job: Job, task: Task) -> str:
    title = one_line(task.story.title)
    if task.awaits_follow_ups:  # its work has its commit already, so this one only records the tick
        return f"chore: close {task.id}"
    if job.has_conventional_commits and job.options.commit_format == DEFAULT_COMMIT_FORMAT:
        return _within_limit(f"feat: {_in_lower_case(title)}", f" ({one_line(task.id, 40)})")
    return _formatted(job, task.id, title)


def _formatted(job: Job, task_id: str, title: str) -> str:
    values = {"id": task_id, "title": title}
    return re.sub(r"\{(id|title)\}", lambda name: values[name[1]], job.options.commit_format)


def _in_lower_case(title: str) -> str:
    """commitlint wants a subject to begin that way. A name such as API or GraphQL keeps its letters."""
    return title[0].lower() + title[1:] if re.match(r"[A-Za-z][a-z]*(?:\s|$)", title) else f"implement {title}"


def _within_limit(start: str, end: str = "") -> str:
    start = closing_nothing(start)  # the brackets count too
    # commitlint counts as JavaScript does, in units of two bytes.
    while len(f"{start}{end}".encode("utf-16-le")) > 2 * _LONGEST_CONVENTIONAL_SUBJECT:
        start = start[:-1]
    return start.rstrip(". ") + end
