"""Filling in the prompts. Each holds one task, and points to everything else, so it does not grow with the job."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template

from ..checks.running import task_checks
from ..model.job import Job, Task
from ..model.records import Check
from ..system.install import asset
from .project_files import ProjectFiles

_MOST_DIFF_BYTES = 100_000
_MOST_FAILURE_CHARACTERS = 16_000


def _fill(name: str, **values: object) -> str:
    """In one pass, so that a `$name` in a value stays text. A paragraph that is only an empty value is dropped."""
    paragraphs = asset(f"prompts/{name}.md").strip().split("\n\n")
    filled = (Template(paragraph).substitute(values) for paragraph in paragraphs)
    return "\n\n".join(filter(None, filled)) + "\n"


def _section(heading: str, body: str) -> str:
    return f"{heading}\n\n{body}" if body else ""


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}" if text else ""


def _task(task: Task) -> str:
    parts = (
        f"{task.id}: {task.story.title}",
        task.story.description,
        _section("Acceptance criteria:", _bullets(task.story.acceptance_criteria)),
        _section("Notes on this task:", task.story.notes),
        _section("Its other fields in the task file:", task.story.other_fields),
    )
    return "\n\n".join(filter(None, parts))


def _notes(job: Job, task_id: str | None) -> str:
    notes = [note for note in job.notes if note.task_id in (None, task_id)]
    texts = [f"{note.text}\n  (in answer to: {note.answers[:1000]})" if note.answers else note.text for note in notes]
    return _section("# Notes from the user\n\nWhere they differ from the task, these win.", _bullets(texts))


def _inputs(job: Job) -> list[str]:
    return [f"Input ({item.kind}): {item.path}" for item in job.inputs]


def _listed(checks: Iterable[Check]) -> str:
    remark = "   # was failing before this job; not required until it first passes"
    return _fenced("\n".join(check.label + ("" if check.enforced else remark) for check in checks))


def work(job: Job, task: Task, folder: Path, files: ProjectFiles, has_history: bool) -> str:
    required = (
        "Ralph then runs these checks there itself, and the task counts only if they pass. Run them before you answer."
    )
    unchecked = "No check is set for this task, so run what proves that your work is right before you answer."
    records = [files.state, files.task_file, files.progress if files.json_folder else None]
    return _fill(
        "work",
        task=_task(task),
        guidance=_section("# Project guidance", files.guidance),
        notes=_notes(job, task.id),
        failure=_earlier_attempt(task),
        folder=folder,
        references=_bullets(_references(job, files, has_history)),
        checks=_section(required, _listed(task_checks(job, task))) or unchecked,
        protected=", ".join([*files.always_protected, *job.options.protect]),
        records=", ".join(str(path) for path in records if path),
    )


def _references(job: Job, files: ProjectFiles, has_history: bool) -> Iterator[str]:
    yield f"The job: {job.title}. {job.description[:2000]}" if job.description else f"The job: {job.title}"
    yield from _inputs(job)
    if files.task_file:
        yield f"The file that this task comes from, for background: {files.task_file}"
    yield f"The plan as it stands: {files.job_folder / 'plan.md'}"
    yield f"What earlier runs did and learned, if it exists; read its patterns first: {files.progress}"
    yield "The project's conventions: AGENTS.md, if it exists. Add to it what every future change needs to know."
    if has_history:
        yield "What has been done so far: `git log`"


def _earlier_attempt(task: Task) -> str:
    conflict_notice = task.work.conflict_notice if task.work else ""
    failure = _fenced(f"{task.last_failure[:_MOST_FAILURE_CHARACTERS]}\n\n{conflict_notice}".strip())
    if failure and task.attempts > 1:
        heading = (
            "# Why the last attempt failed\n\nIts work is still in the tree: build on it, and deal with this first."
        )
        return _section(heading, failure)
    if failure:
        return _section("# What is failing", failure)
    if task.work and task.work.paths:
        return "# An earlier run\n\nIt did not finish this task, and its work is still in the tree. Go on from it."
    return ""


def plan(job: Job, failure: str) -> str:
    shared = _section("These run after every task anyway, so do not repeat them:", _listed(job.shared_checks))
    final = _section("These must pass when the job ends:", _listed(job.final_checks))
    return _fill(
        "plan",
        title=job.title,
        folder=job.workspace_path,
        inputs=_bullets(_inputs(job)),
        notes=_notes(job, None),
        failure=_section("# Why your last plan was refused", failure),
        checks="\n\n".join(filter(None, [shared, final])),
    )


def review(job: Job, task: Task, folder: Path, patch: Path, failure: str) -> str:
    enforced = [check for check in task_checks(job, task) if check.enforced]
    return _fill(
        "review",
        folder=folder,
        task="\n\n".join(filter(None, [_task(task), _bullets(_inputs(job))])),
        notes=_notes(job, task.id),
        diff=_diff(patch),
        summary=_fenced("\n".join([task.summary or "(none)", *task.user_checks])),
        checks=_section("Ralph has run these, and they pass:", _listed(enforced)),
        failure=_section("Your last answer could not be used:", failure),
    )


def _diff(patch: Path) -> str:
    if not patch.exists():
        return "There is no diff: judge whether the project, as it is, already meets every criterion."
    with open(patch, "rb") as file:
        start = _fenced(file.read(_MOST_DIFF_BYTES).decode(errors="replace"))
        return f"{start}\n\nThat is only its start. The whole diff is in {patch}" if file.read(1) else start
