"""Planning and review: runs that may look but not touch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..adapters import Agent
from ..model import answers
from ..model.errors import Interrupted, JobBlocked
from ..model.job import SPARE_TASKS, Task, run_name
from ..model.records import UNAVAILABLE, CheckResult, Role
from ..model.text import count, one_line, some
from ..system.snapshots import Tree, difference
from ..tasks.plans import read_plan
from . import prompts
from .runs import run_agent
from .session import Session
from .site import Site

REVIEW_TRIES = 2

T = TypeVar("T")


async def _ask(
    session: Session,
    agents: Sequence[Agent],
    role: Role,
    place: tuple[Task | None, Tree | None, Path],
    tries: int,
    prompt: Callable[[str], str],
    parse: Callable[[dict[str, Any]], T],
) -> tuple[T | None, str]:
    """The answer, or what was wrong with the last try. Whatever a run changes is undone."""
    task, tree, folder = place
    tree = tree and session.tree_in(tree.git, "read-only")
    failure, failures, attempt = "", 0, 0
    while failures < tries:
        agent = await session.agent_from(agents)
        attempt += 1
        session.say(f"  {task.id} review by {agent}" if task else f"Planning with {agent}, attempt {attempt}")
        baseline = tree and tree.begin()
        run_number = session.job.run_count + 1
        with session.paperwork.keeping_progress(task):
            value, error = await run_agent(session, agent, role, task, folder, attempt, prompt(failure), parse)
        session.paperwork.sift_edits(task)
        if tree and baseline:
            snapshot = tree.snapshot(baseline, fresh=True)
            if snapshot.branch != baseline.branch:
                raise JobBlocked(
                    f"A read-only run moved HEAD to {snapshot.branch}. Look at it; resuming switches back."
                )
            tree.rewind(baseline.head, snapshot.head or tree.git.empty_tree)
            changes = difference(baseline.dirty_by_path(), snapshot.dirty)
            if changes := [change for change in changes if change.path.startswith(tree.git.prefix)]:
                patch = session.folder.run(run_name(run_number)) / "undone.patch"
                tree.save_patch(changes, patch)
                tree.put({change.path: change.old for change in changes})
                paths = some([change.path for change in changes])
                session.say(f"  Files changed during a read-only run were put back: {paths}. See {patch}", "notice")
        if not error:
            return value, ""
        if error.code == "interrupted":
            raise Interrupted
        if error.code not in UNAVAILABLE:
            failure, failures = error.message, failures + 1
            session.say(f"  {error.code}: {error.message}", "bad")
    return None, failure


async def make_plan(session: Session) -> None:
    job, tries = session.job, session.options.max_retries + 1
    place = (None, session.tree, session.workspace)
    plan, failure = await _ask(
        session, session.workers, "plan", place, tries, lambda failure: prompts.plan(session, failure), read_plan
    )
    if not plan:
        raise JobBlocked(f"No usable plan after {count(tries, 'attempt')}. {failure} Clarify the inputs, then resume.")
    job.phases, job.tasks = plan[0], [Task(story) for story in plan[1]]
    job.spare_tasks = len(job.tasks) + SPARE_TASKS
    session.save()
    session.say(f"Planned {count(len(job.tasks), 'task')}; see {session.folder.path / 'plan.md'}", "heading")
    for task in job.tasks:
        session.say(
            "\n".join([f"  {task.label}", *(f"    check: {command}" for command in task.story.validate_commands)])
        )


async def review(site: Site) -> CheckResult:
    session, task, tree = site.session, site.task, site.tree
    patch = site.evidence_folder / "changes.patch"
    if tree and task.awaits_follow_ups:
        # Its work has landed by now, in its own commit and in those of its follow-ups.
        commits = [
            other.commit for other in session.job.tasks if task.id in (other.id, other.story.parent_id) and other.commit
        ]
        if commits:
            tree.git.run("show", "--no-ext-diff", "--no-show-signature", f"--output={patch}", *commits)
    elif tree and task.changes:
        tree.save_patch(task.changes, patch)
    place = (task, tree, site.folder)
    verdict, failure = await _ask(
        session,
        session.reviewers,
        "review",
        place,
        REVIEW_TRIES,
        lambda failure: prompts.review(site, patch, failure),
        answers.review_result,
    )
    approved, findings = verdict or (False, (f"The reviewer gave no verdict. {failure}",))
    result = CheckResult("review", approved, "\n".join(f"- {one_line(finding, 2000)}" for finding in findings[:20]))
    session.record("review", [result], task)
    why = "" if approved else "".join(f"\n      {one_line(finding)}" for finding in findings[:5])
    session.say(f"  {task.id} review {'approved' if approved else 'rejected'} it{why}", "good" if approved else "bad")
    return result
