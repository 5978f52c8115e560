"""Edits to a task file: honouring the user's between calls, and sifting those made during a run."""

from __future__ import annotations

import json
from copy import copy
from pathlib import Path
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.job import Job, Phase, Task, free_ids, unique
from ..model.text import one_line
from . import json_reader, markdown_reader, taskfile
from .document import Document, Edit, Story, apply_edits

_DEFINITION = (
    "title",
    "description",
    "acceptance_criteria",
    "other_fields",
    "priority",
    "validate_commands",
    "expect_files",
)


def adopt(job: Job, document: Document) -> None:
    """Makes the job's tasks those of the file. The file has the last word on what is done."""
    old = {task.key: task for task in job.tasks if task.origin == "file"}
    own = [task for task in job.tasks if task.origin != "file"]
    taken = {task.id for task in own}
    stated_ids = (story.task.id for story in document.stories if story.task.key.startswith("id:"))
    numbers = free_ids([*(task.id for task in job.tasks), *stated_ids])
    tasks, ids, first_reading = [], {}, not job.tasks
    for story in document.stories:
        stated, task = story.task, old.pop(story.task.key, None)
        if task and task.title != stated.title and not _same_work(task, stated):
            old[task.key], task = task, None
        if not task:
            task = copy(stated)
            # A position in the file must not give a new story the id, and so the history, of another.
            if task.id in taken or (not first_reading and stated.key.startswith("title:")):
                task.id = next(numbers)
        _update(task, stated)
        ids[stated.id] = task.id
        tasks.append(task)
    for task, story in zip(tasks, document.stories):
        task.depends_on = tuple(ids[name] for name in story.task.depends_on)
    titles = {story.task.phase_id: story.phase_title or "Tasks" for story in document.stories}
    known = {phase.id: phase for phase in job.phases}
    job.phases = [known.get(name) or Phase(name, title) for name, title in titles.items()]
    if list(known)[-1:] != [job.phases[-1].id]:
        job.phases[-1].gate = "pending"  # it has yet to run the checks for the end of the job
    # A story that was removed stays on record if it was worked on, so that its work is accounted for.
    for task in (task for task in old.values() if task.runs and task.status != "completed"):
        task.origin, task.status, task.reason = "request", "cancelled", "it was removed from the task file"
        task.settled_by = "user"
        task.id, task.depends_on = next(numbers) if task.id in ids.values() else task.id, ()
        own.append(task)
    for task in own:
        task.phase_id = task.phase_id if task.phase_id in titles else job.phases[-1].id
    job.tasks = tasks + own
    job.file_checks, job.description, job.notices = document.checks, document.description, unique(document.notices)
    reopen_gates(job)


def _same_work(task: Task, stated: Task) -> bool:
    """With a new title and nothing else in common, it is another story under an old id."""
    described = bool(task.description) and task.description == stated.description
    return described or (bool(task.acceptance_criteria) and task.acceptance_criteria == stated.acceptance_criteria)


def _update(task: Task, stated: Task) -> None:
    if task.own_checks != stated.own_checks:
        task.prechecked = False
    for name in (*_DEFINITION, "notes", "phase_id", "wave"):
        setattr(task, name, getattr(stated, name))
    if stated.ticked and task.status != "completed":
        task.status, task.settled_by, task.reason = "completed", "file", ""
    elif not stated.ticked and (task.ticked or task.hold != stated.hold):
        task.reopen()
        task.status, task.reason = stated.status, stated.reason
    task.ticked, task.hold = stated.ticked, stated.hold


def reopen_gates(job: Job) -> None:
    """A gate that has passed no longer counts once its phase, or an earlier one, has work again."""
    unfinished, reopened = {task.phase_id for task in job.tasks if not task.finished}, False
    for phase in job.phases:
        reopened = reopened or phase.id in unfinished
        if reopened and phase.gate == "passed":
            phase.gate, phase.repair_task_id = "pending", None


class Sifted(NamedTuple):
    text: str
    undone: list[str]
    added: int
    refused: list[str]


def sift(trusted_text: str, edited_text: str, path: Path, room: int, own_key: str) -> Sifted:
    """Keeps new notes and up to `room` new stories, unticked and without commands, and nothing else."""
    trusted = taskfile.read(trusted_text, path)
    try:
        edited = taskfile.read(edited_text, path)
    except RalphError:
        return Sifted(trusted_text, ["it was deleted or made unreadable"], 0, [])
    now = {story.task.key: story for story in edited.stories}
    undone, edits, own_tick = [], [], False
    if (trusted.checks, trusted.branch) != (edited.checks, edited.branch):
        undone.append("its checks or branch were changed")
    for story in trusted.stories:
        other = now.pop(story.task.key, None)
        if not other or definition(story) != definition(other):
            undone.append(f"{story.task.id} was {'changed' if other else 'deleted'}")
        elif [marker.word for marker in story.markers] != [marker.word for marker in other.markers]:
            # Agents used to other loops tick their own story. That is undone too, but is not worth a flag.
            own_tick |= story.task.key == own_key
            undone += [] if story.task.key == own_key else [f"the done marker of {story.task.id} was changed"]
        if other and other.task.notes != story.task.notes and story.notes_edit:
            place, lead = story.notes_edit
            notes = json.dumps(other.task.notes, ensure_ascii=False) if trusted.is_json else other.task.notes
            edits.append(place._replace(text=lead + notes))
    # A story without an id that was reworded is not a new one.
    reworded = any(entry.endswith("was deleted") for entry in undone)
    new = [story for story in now.values() if not (reworded and story.task.key.startswith("title:"))]
    added, refused = new[: max(room, 0)], [story.task.title for story in new[max(room, 0) :]]
    sources = {story.task.id: _harmless(edited, story) for story in added}
    for story in added:
        if sources[story.task.id] != edited.text[slice(*story.span)]:
            undone.append(f"the new story {story.task.id} came with a tick or commands")
    if not (undone or refused or own_tick):
        return Sifted(edited_text, [], len(added), [])
    addition = (json_reader if trusted.is_json else markdown_reader).adding(trusted, sources)
    text = apply_edits(apply_edits(trusted_text, [addition]), edits)
    try:
        result = taskfile.read(text, path)
    except RalphError:
        result = None
    known = {story.task.key for story in trusted.stories}
    if not result or any(s.task.ticked or s.task.own_checks for s in result.stories if s.task.key not in known):
        return Sifted(apply_edits(trusted_text, edits), undone, 0, [story.task.title for story in new])
    return Sifted(text, undone, len(added), [one_line(title) for title in refused])


def definition(story: Story) -> tuple[object, ...]:
    """All that a story asks for, without its notes and its tick."""
    stated_ids = story.task.depends_on if not story.waits_for else ()
    return (*(getattr(story.task, name) for name in _DEFINITION), story.task.hold * (not story.task.ticked), stated_ids)


def _harmless(document: Document, story: Story) -> str:
    start, end = story.span
    source = document.text[start:end]
    if document.is_json:
        return json_reader.without_commands(source)
    done = (marker for marker in story.markers if marker.state == "done")
    unticks = (Edit(m.tick.start - start, m.tick.end - start, " " if m.is_box else "todo") for m in done)
    return apply_edits(source, unticks)
