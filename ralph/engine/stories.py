"""Bringing a job's tasks into line with its task file, which has the last word on what is asked and what is done."""

from __future__ import annotations

from dataclasses import replace

from ..model.job import Job, Phase, Task, free_ids
from ..model.story import Story
from ..model.text import unique
from ..tasks.entries import Entry, TaskFile
from . import transitions


def adopt(job: Job, task_file: TaskFile) -> None:
    entries = task_file.entries
    old_tasks = {task.story.key: task for task in job.tasks if task.story.origin == "file"}
    own_tasks = [task for task in job.tasks if task.story.origin != "file"]
    earlier = [_take_earlier_task(old_tasks, entry.story) for entry in entries]
    ids = _task_ids(job, entries, earlier)

    file_tasks = []
    for entry, task in zip(entries, earlier):
        depends_on = tuple(ids[name] for name in entry.story.depends_on)
        story = replace(entry.story, id=ids[entry.story.id], depends_on=depends_on)
        file_tasks.append(_updated(task, story, entry))
    # A story that was removed stays on record if it was worked on, so that its work is accounted for.
    removed = [task for task in old_tasks.values() if task.runs and task.status != "completed"]
    _retire(removed, set(ids.values()), job)

    job.tasks = file_tasks + own_tasks + removed
    _adopt_phases(job, entries)
    job.file_checks = task_file.checks
    job.description = task_file.description
    job.notices = unique(task_file.notices)


def _take_earlier_task(old_tasks: dict[str, Task], story: Story) -> Task | None:
    """With a new title and nothing else in common, it is another story under an old id."""
    if story.key not in old_tasks:
        return None
    old = old_tasks[story.key].story
    same_description = bool(old.description) and old.description == story.description
    same_criteria = bool(old.acceptance_criteria) and old.acceptance_criteria == story.acceptance_criteria
    if old.title == story.title or same_description or same_criteria:
        return old_tasks.pop(story.key)
    return None


def _task_ids(job: Job, entries: list[Entry], earlier: list[Task | None]) -> dict[str, str]:
    """The id in the job for each id in the file."""
    own_ids = {task.id for task in job.tasks if task.story.origin != "file"}
    stated_ids = [entry.story.id for entry in entries if entry.story.key.startswith("id:")]
    spare_ids = free_ids([*(task.id for task in job.tasks), *stated_ids])
    ids = {}
    for entry, task in zip(entries, earlier):
        story = entry.story
        # A position in the file must not give a new story the id, and so the history, of another.
        is_numbered_by_position = bool(job.tasks) and story.key.startswith("title:")
        if task:
            ids[story.id] = task.id
        elif story.id in own_ids or is_numbered_by_position:
            ids[story.id] = next(spare_ids)
        else:
            ids[story.id] = story.id
    return ids


def _updated(task: Task | None, story: Story, entry: Entry) -> Task:
    if task is None:
        task = Task(story)
        transitions.follow_file(task, entry.state)
    else:
        old, task.story = task.story, story
        if old.own_checks != story.own_checks:
            task.prechecked = False
        if task.work and old.demands != story.demands:
            task.work = task.work.back_to("working")
        was_ticked = entry.state == "done" and task.status != "completed"
        was_reopened = entry.state != "done" and (task.ticked or old.hold != story.hold)
        if was_ticked or was_reopened:
            transitions.follow_file(task, entry.state)
    task.ticked = entry.state == "done"
    return task


def _retire(removed: list[Task], ids_in_file: set[str], job: Job) -> None:
    spare_ids = free_ids([*(task.id for task in job.tasks), *ids_in_file])
    for task in removed:
        task_id = next(spare_ids) if task.id in ids_in_file else task.id
        task.story = replace(task.story, id=task_id, origin="request", depends_on=())
        transitions.skip(task, "it was removed from the task file")


def _adopt_phases(job: Job, entries: list[Entry]) -> None:
    titles = {entry.story.phase_id: entry.phase_title or "Tasks" for entry in entries}
    known = {phase.id: phase for phase in job.phases}
    old_last = job.phases[-1] if job.phases else None
    job.phases = [known.get(phase_id) or Phase(phase_id, title) for phase_id, title in titles.items()]
    last = job.phases[-1]
    if last is not old_last:
        transitions.reopen_gate(last)  # it has yet to run the checks for the end of the job
    for task in job.tasks:
        if task.story.phase_id not in titles:
            task.story = replace(task.story, phase_id=last.id)
    _reopen_gates(job)


def _reopen_gates(job: Job) -> None:
    """A gate that has passed no longer counts once its phase, or an earlier one, has work again."""
    with_work = {task.story.phase_id for task in job.tasks if not task.finished}
    is_after_work = False
    for phase in job.phases:
        is_after_work = is_after_work or phase.id in with_work
        if is_after_work and phase.gate == "passed":
            transitions.reopen_gate(phase)
            phase.repair_task_id = None
