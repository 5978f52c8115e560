"""The Markdown files of a job folder."""

from __future__ import annotations

from ..state.job import Job
from ..state.store import Store
from ..state.task import Task
from ..text import one_line, printable
from . import summary


def write_reports(store: Store, job: Job) -> None:
    """Writes them all and then saves the job, so whoever sees the new status finds the summary that goes with it."""
    folder = store.folder.path
    store.hold(folder / "spec.md", spec(job))
    store.hold(folder / "plan.md", plan(job))
    store.hold(folder / "final-summary.md", summary.final_summary(job))
    store.hold(folder / "user-checks.md", summary.user_checks(job))
    store.save(job)


def spec(job: Job) -> str:
    task_file = [f"- task file: {job.options.tasks}"] if job.options.tasks else []
    inputs = "\n".join([*task_file, *(f"- {item.kind}: {item.path}" for item in job.inputs)])
    parts = (f"# {job.title}", job.description, "## Inputs", inputs or "None: the title is the request.")
    return printable("\n\n".join(filter(None, parts)) + "\n")


def plan(job: Job) -> str:
    warning = "Ralph rewrites this file, so edits to it have no effect. Use `ralph edit`."
    lines = [f"# Plan: {one_line(job.title)}", "", warning, ""]
    for heading, checks in (("After every task", job.shared_checks), ("At the end", job.final_checks)):
        if checks:
            lines += [f"{heading}:", *(f"- `{check.label}`" for check in checks), ""]
    for heading, items in (("Conventions", job.conventions), ("The planner assumed", job.assumptions)):
        if items:
            lines += [f"{heading}:", *(f"- {item}" for item in items), ""]
    by_phase: dict[str, list[str]] = {phase.id: [] for phase in job.phases}
    for task in job.tasks:
        by_phase[task.story.phase_id] += _planned(task)
    for phase in job.phases:
        lines += [f"## {phase.title} (gate {phase.gate})", "", *by_phase[phase.id], ""]
    if not job.phases:
        lines += ["No plan yet.", ""]
    return printable("\n".join(lines))


def _planned(task: Task) -> list[str]:
    story = task.story
    lines = [f"- [{'x' if task.status == 'completed' else ' '}] {task.label} ({task.status})"]
    # The text of a task file's stories is in that file. A plan's is nowhere else.
    if story.origin != "file":
        lines += [f"  {line}" for line in story.description.splitlines()]
        lines += [f"  - {criterion}" for criterion in story.acceptance_criteria]
    if story.depends_on:
        lines.append(f"  - after: {', '.join(story.depends_on)}")
    return lines + [f"  - check: `{check.label}`" for check in story.own_checks]
