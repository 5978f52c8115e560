"""spec.md and plan.md."""

from __future__ import annotations

from ..model.job import Job
from ..model.text import one_line, printable


def spec(job: Job) -> str:
    task_file = [f"- task file: {job.options.tasks}"] if job.options.tasks else []
    inputs = "\n".join([*task_file, *(f"- {item.kind}: {item.path}" for item in job.inputs)])
    parts = (f"# {job.title}", job.description, "## Inputs", inputs or "None: the title is the request.")
    return printable("\n\n".join(filter(None, parts)) + "\n")


def plan(job: Job) -> str:
    lines = [f"# Plan: {one_line(job.title)}", "", "Ralph rewrites this file, so edits to it have no effect.", ""]
    for heading, checks in (("After every task", job.shared_checks), ("At the end", job.final_checks)):
        lines += [f"{heading}:", *(f"- `{check.label}`" for check in checks), ""] if checks else []
    for phase in job.phases:
        lines += [f"## {phase.title} (gate {phase.gate})", ""]
        for task in (task for task in job.tasks if task.phase_id == phase.id):
            lines.append(f"- [{'x' if task.status == 'completed' else ' '}] {task.label} ({task.status})")
            # The text of a task file's stories is in that file. A plan's is nowhere else.
            if task.origin != "file":
                lines += [f"  {line}" for line in task.description.splitlines()]
                lines += [f"  - {criterion}" for criterion in task.acceptance_criteria]
            lines += [f"  - after: {', '.join(task.depends_on)}"] if task.depends_on else []
            lines += [f"  - check: `{check.label}`" for check in task.own_checks]
        lines.append("")
    return printable("\n".join(lines) + ("" if job.phases else "No plan yet.\n"))
