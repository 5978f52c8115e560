"""Bringing a job's tasks into line with its task file, which has the last word on what is asked and what is done."""

from __future__ import annotations

from dataclasses import replace

from ..errors import RalphError
from ..state import transitions
from ..state.job import Job, Phase, free_ids
from ..state.task import Story, Task
from ..text import some, unique
from .entries import Entry, TaskFile
from .plan import Plan


def adopt(job: Job, task_file: TaskFile, trust_ids: bool = False) -> None:
    """Updates the job's tasks. With `trust_ids`, a story that keeps its id is the same story, whatever its text."""
    entries = task_file.entries
    old_tasks = {task.story.key: task for task in job.tasks if task.story.origin == "file"}
    own_tasks = [task for task in job.tasks if task.story.origin != "file"]
    earlier = [_take_earlier_task(old_tasks, entry.story, trust_ids) for entry in entries]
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
    _adopt_phases(job, task_file.phases)
    job.file_tag = task_file.tag
    job.file_checks = task_file.checks
    job.description = task_file.description
    job.notices = unique(task_file.notices)


def adopt_plan(job: Job, plan: Plan) -> None:
    """Takes a plan that the user has edited. A task keeps its progress for as long as it keeps its id."""
    old_tasks = {task.id: task for task in job.tasks if task.is_of_the_plan}
    own_tasks = [task for task in job.tasks if not task.is_of_the_plan]
    if taken := sorted({task.id for task in own_tasks} & {story.id for story in plan.stories}):
        raise RalphError("bad_task_file", f"The job has other tasks with these ids: {some(taken)}; choose new ones.")
    planned = [old_tasks.pop(story.id, Task(story)) for story in plan.stories]
    for task, story in zip(planned, plan.stories):
        _give_story(task, story)
    removed = [task for task in old_tasks.values() if task.runs]
    _retire([task for task in removed if task.status != "completed"], set(), job)
    job.tasks = planned + own_tasks + removed
    job.conventions = plan.conventions
    _note_removed_titles(job, list(old_tasks.values()), plan)
    _adopt_phases(job, {phase.id: phase.title for phase in plan.phases})


def _note_removed_titles(job: Job, removed: list[Task], plan: Plan) -> None:
    """The acceptance run must not ask for what the user has deleted."""
    titles = unique([*job.removed_from_plan, *(task.story.title for task in removed if not task.finished)])
    job.removed_from_plan = tuple(title for title in titles if title not in {story.title for story in plan.stories})


def _take_earlier_task(old_tasks: dict[str, Task], story: Story, trust_ids: bool) -> Task | None:
    """A story with a new title, and nothing else in common, is another story under an old id."""
    if story.key not in old_tasks:
        return None
    old = old_tasks[story.key].story
    same_description = bool(old.description) and old.description == story.description
    same_criteria = bool(old.acceptance_criteria) and old.acceptance_criteria == story.acceptance_criteria
    if trust_ids or old.title == story.title or same_description or same_criteria:
        return old_tasks.pop(story.key)
    return None


def _task_ids(job: Job, entries: list[Entry], earlier: list[Task | None]) -> dict[str, str]:
    """Returns the id in the job for each id in the file."""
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
        old = task.story
        _give_story(task, story)
        was_ticked = entry.state == "done" and task.status != "completed"
        was_reopened = entry.state != "done" and (task.ticked or old.hold != story.hold)
        if task.tick_is_stale:
            task.tick_is_stale = entry.state == "done"
        elif was_ticked or was_reopened:
            transitions.follow_file(task, entry.state)
    task.ticked = entry.state == "done"
    return task


def _give_story(task: Task, story: Story) -> None:
    old, task.story = task.story, story
    if old.acceptance_criteria != story.acceptance_criteria:
        task.evidence = ()  # it goes by their numbers
    if task.work and old.demands != story.demands:
        task.work = task.work.back_to("working")


def _retire(removed: list[Task], ids_in_file: set[str], job: Job) -> None:
    spare_ids = free_ids([*(task.id for task in job.tasks), *ids_in_file])
    for task in removed:
        task_id = next(spare_ids) if task.id in ids_in_file else task.id
        task.story = replace(task.story, id=task_id, origin="request", depends_on=())
        transitions.skip(task, "it was removed from the task file")


def _adopt_phases(job: Job, titles: dict[str, str]) -> None:
    known = {phase.id: phase for phase in job.phases}
    old_last = job.phases[-1] if job.phases else None
    job.phases = [known.get(phase_id) or Phase(phase_id, title) for phase_id, title in titles.items()]
    for phase in job.phases:
        phase.title = titles[phase.id]
    last = job.phases[-1]
    if last is not old_last:
        transitions.reopen_gate(last)  # it has yet to run the checks for the end of the job
    for task in job.tasks:
        if task.story.phase_id not in titles:
            task.story = replace(task.story, phase_id=last.id)
    transitions.reopen_gates(job)
