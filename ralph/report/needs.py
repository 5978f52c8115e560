"""What needs a person, each thing once. A reader can trust an empty list, and act on every line of a full one."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..state.job import Job
from ..state.task import Task
from ..text import one_line, printable, some, unique


class Need(NamedTuple):
    task_ids: list[str]  # empty for the job as a whole
    text: str


def of_job(job: Job) -> list[Need]:
    """What is stuck comes first."""
    by_text: dict[str, list[str]] = defaultdict(list)
    for task in sorted(job.tasks, key=lambda task: (task.status != "blocked", not task.stuck)):
        for text in of_task(task):
            by_text[text].append(task.id)
    for text in _beyond_tasks(job):
        by_text.setdefault(text, [])
    return [Need(task_ids, text) for text, task_ids in by_text.items()]


def of_task(task: Task) -> tuple[str, ...]:
    found = [f"{task.status.capitalize()}: {_shortened(task.reason)}"] if task.stuck else []
    if task.status == "failed" and "failed with exit status 127" in task.reason:
        found.append("A check's program was not found. If the command is mistyped, correct it before you go on.")
    # What an agent asks the user to look at means something only once its work is there.
    asked = [one_line(text, 2000) for text in task.user_checks if task.status in ("completed", "partial")]
    for flag in task.flags:
        names = [posixpath.basename(path) for path in flag.paths if flag.kind == "declared"]
        reasons = [text for text in asked if any(name in text for name in names)]
        asked = [text for text in asked if text not in reasons]
        found.append(" The agent says: ".join([flag.text, *reasons]))
    if task.verified:
        found += [f"No test shows: {one_line(each.text, 600)}" for each in task.criteria if not each.by]
    elif task.status == "completed" and task.settled_by != "file":
        found.append("Check it yourself: nothing verified it.")
    return unique([*found, *asked])


def _shortened(reason: str) -> str:
    lines = [one_line(line, 600) for line in reason.splitlines() if line.strip()]
    return "\n".join(lines if len(lines) <= 9 else [lines[0], "...", *lines[-7:]])


def _beyond_tasks(job: Job) -> Iterator[str]:
    yield from filter(None, [job.catch_up_notice])
    yield from (flag.text for flag in job.flags)
    yield from job.acceptance.user_checks
    for check in (check for check in job.shared_checks if not check.enforced):
        yield f"`{one_line(check.label)}` was red before any work and never passed, so it was not enforced."
    if job.dependency_layers:
        yield "Tasks changed the dependencies in their slots. Install them in your checkout, as after a pull."
    for text in job.refused_tasks:
        yield f"Proposed, but over the job's limit on new tasks (--max-follow-ups): {one_line(text, 2000)}"


def as_list(job: Job) -> list[str]:
    lines = [f"{some(task_ids, 30)}: {text}" if task_ids else text for task_ids, text in of_job(job)]
    return ["- [ ] " + line.replace("\n", "\n      ") for line in lines] or ["Nothing."]


def as_document(job: Job) -> str:
    return printable("\n".join(["# For you to check", "", *as_list(job), ""]))
