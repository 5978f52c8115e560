"""The acceptance run: after the last gate, a fresh agent tries the product against the request. Gaps become tasks."""

from __future__ import annotations

from dataclasses import replace

from ..agents.answers import Tried
from ..state import transitions
from ..state.records import Acceptance
from ..state.task import Task
from ..state.work import Work
from ..text import count
from .parts import Parts

_ROUNDS_OF_MENDING = 2


async def accept(parts: Parts) -> None:
    journal, job = parts.journal, parts.journal.job
    journal.say("Trying the product against the request", "heading")
    tried, why_not = await _try_the_product(parts)
    if not tried:
        job.acceptance = Acceptance("not_run", why_not)
        return
    rounds = job.acceptance.rounds + 1 if tried.gaps else 0
    job.acceptance = Acceptance("gaps" if tried.gaps else "passed", tried.summary, tried.user_checks, rounds)
    journal.say(
        f"  It found {count(len(tried.gaps), 'gap') if tried.gaps else 'no gap'}", "notice" if tried.gaps else "good"
    )
    for story in tried.gaps:
        task = Task(replace(story, id=job.free_task_id()))
        job.tasks.append(task)
        journal.say(f"  {task.label}")
        if rounds > _ROUNDS_OF_MENDING:
            transitions.hold_back(task, f"{story.title}. Two rounds of gaps have been worked. {story.description}")
    transitions.reopen_gates(job)


async def _try_the_product(parts: Parts) -> tuple[Tried | None, str]:
    """It gets a slot even in a job that works in place, since nothing that it does may stay."""
    job, workspaces = parts.journal.job, parts.workspaces
    if not workspaces.sees_changes:
        return None, "It needs a copy of this folder, for which git is missing or the folder is too large."
    tip = await workspaces.target.refresh()
    with workspaces.slots.take("") as slot:
        await parts.workspaces.load(slot, Work(tip, tip), None, job.dependency_layers)
        slot.forget_builds()
        return await parts.agents.accept(slot, Work(tip, tip))
