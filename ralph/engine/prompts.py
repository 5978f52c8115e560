"""Filling in the prompts. Each holds one task, and points to everything else, so it does not grow with the job."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from string import Template

from ..checks.running import task_checks
from ..model.job import Task
from ..model.records import Check
from ..system.install import asset
from .session import Session
from .site import Site

_MOST_DIFF_BYTES = 100_000
_MOST_FAILURE_CHARACTERS = 16_000


def _fill(name: str, **values: object) -> str:
    """In one pass, so that a `$name` in a value stays text. A paragraph that is only an empty value is dropped."""
    paragraphs = asset(f"prompts/{name}.md").strip().split("\n\n")
    filled = (Template(paragraph).substitute(values) for paragraph in paragraphs)
    return "\n\n".join(filter(None, filled)) + "\n"


def _section(heading: str, body: str) -> str:
    return body and f"{heading}\n\n{body}"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return text and f"{fence}\n{text}\n{fence}"


def _task(task: Task) -> str:
    parts = (
        f"{task.id}: {task.story.title}",
        task.story.description,
        _section("Acceptance criteria:", _bullets(task.story.acceptance_criteria)),
        _section("Notes on this task:", task.story.notes),
        _section("Its other fields in the task file:", task.story.other_fields),
    )
    return "\n\n".join(filter(None, parts))


def _notes(session: Session, task: Task | None) -> str:
    notes = (note for note in session.job.notes if note.task_id in (None, task and task.id))
    texts = (f"{note.text}\n  (in answer to: {note.answers[:1000]})" if note.answers else note.text for note in notes)
    return _section("# Notes from the user\n\nWhere they differ from the task, these win.", _bullets(texts))


def _inputs(session: Session) -> list[str]:
    return [f"Input ({item.kind}): {item.path}" for item in session.job.inputs]


def _listed(checks: Iterable[Check]) -> str:
    remark = "   # was failing before this job; not required until it first passes"
    return _fenced("\n".join(check.label + ("" if check.enforced else remark) for check in checks))


def work(site: Site) -> str:
    session, task, job = site.session, site.task, site.session.job
    paperwork = session.paperwork
    about = f"The job: {job.title}" + (f". {job.description[:2000]}" if job.description else "")
    references = [
        about,
        *_inputs(session),
        *(
            [f"The file that this task comes from, for background: {paperwork.task_file}"]
            if paperwork.task_file
            else []
        ),
        f"The plan as it stands: {session.folder.path / 'plan.md'}",
        f"What earlier runs did and learned, if it exists; read its patterns first: {paperwork.progress_path}",
        "The project's conventions: AGENTS.md, if it exists. Add to it what every future change needs to know.",
        *(["What has been done so far: `git log`"] if session.git else []),
    ]
    required = (
        "Ralph then runs these checks there itself, and the task counts only if they pass. Run them before you answer."
    )
    unchecked = "No check is set for this task, so run what proves that your work is right before you answer."
    kept = "Its work is still in the tree: build on it, and deal with this first."
    resumed = "# An earlier run\n\nIt did not finish this task, and its work is still in the tree. Go on from it."
    records = [session.folder.state, *filter(None, [paperwork.task_file, paperwork.beside and paperwork.progress_path])]
    return _fill(
        "work",
        task=_task(task),
        guidance=_section("# Project guidance", paperwork.guidance),
        notes=_notes(session, task),
        failure=_section(
            f"# Why the last attempt failed\n\n{kept}" if task.attempts > 1 else "# What is failing",
            _fenced(task.last_failure[:_MOST_FAILURE_CHARACTERS]),
        )
        or (resumed if task.changes else ""),
        folder=site.folder,
        references=_bullets(references),
        checks=_section(required, _listed(task_checks(job, task))) or unchecked,
        protected=", ".join([*paperwork.protected_files, *job.options.protect]),
        records=", ".join(map(str, records)),
    )


def plan(session: Session, failure: str) -> str:
    shared = _section("These run after every task anyway, so do not repeat them:", _listed(session.job.shared_checks))
    final = _section("These must pass when the job ends:", _listed(session.job.final_checks))
    return _fill(
        "plan",
        title=session.job.title,
        folder=session.workspace,
        inputs=_bullets(_inputs(session)),
        notes=_notes(session, None),
        failure=_section("# Why your last plan was refused", failure),
        checks="\n\n".join(filter(None, [shared, final])),
    )


def review(site: Site, patch: Path, failure: str) -> str:
    task, job = site.task, site.session.job
    diff = "There is no diff: judge whether the project, as it is, already meets every criterion."
    if patch.exists():
        with open(patch, "rb") as file:
            diff = _fenced(file.read(_MOST_DIFF_BYTES).decode(errors="replace"))
            diff += f"\n\nThat is only its start. The whole diff is in {patch}" if file.read(1) else ""
    return _fill(
        "review",
        folder=site.folder,
        task="\n\n".join(filter(None, [_task(task), _bullets(_inputs(site.session))])),
        notes=_notes(site.session, task),
        diff=diff,
        summary=_fenced("\n".join([task.summary or "(none)", *task.user_checks])),
        checks=_section(
            "Ralph has run these, and they pass:", _listed(c for c in task_checks(job, task) if c.enforced)
        ),
        failure=_section("Your last answer could not be used:", failure),
    )
