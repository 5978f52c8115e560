"""Parallel work: a task's own worktree, and catching it up with what has landed since."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..checks.running import distinct
from ..model.errors import JobBlocked
from ..model.job import Task
from ..model.records import Baseline, Change, Check
from ..model.text import one_line, some, unique
from ..system.snapshots import Tree
from . import shelf
from .session import Session
from .site import Site


def is_isolated(session: Session, task: Task) -> bool:
    """A repair works in the workspace, where its gate runs. So does work that was begun there."""
    if task.baseline:
        return task.id in session.worktrees
    return session.options.parallel > 1 and task.story.origin != "repair"


async def tree_for(session: Session, task: Task) -> Tree | None:
    if not (session.git and is_isolated(session, task)):
        return session.tree
    if task.id not in session.worktrees:
        # Outside the project, where no test runner, watcher or editor comes across it.
        scratch = Path(session.runner.scratch)
        scratch.mkdir(mode=0o700, exist_ok=True)
        git = session.git.add_worktree(scratch / f"{scratch.name}-{next(session.worktree_numbers)}")
        (git.root / git.prefix).mkdir(parents=True, exist_ok=True)
        if session.options.setup_cmd:
            [setup] = await session.validate("setup", [Check(session.options.setup_cmd)], git.root / git.prefix, task)
            if not setup.passed:
                raise JobBlocked(f"--setup-cmd failed in a new worktree: {one_line(setup.output_tail[-400:], 400)}")
        session.worktrees[task.id] = session.tree_in(git)
    return session.worktrees[task.id]


def catch_up(site: Site, tip: str) -> str:
    """Moves the worktree, with the task's changes, onto `tip`. Returns the conflict that prevents it, if any."""
    session, task, tree, baseline = site.session, site.task, site.tree, site.task.baseline
    assert tree and baseline
    # What landed in the meantime must stay green, on this attempt and on later ones.
    checked = [other for other in session.job.tasks if other.commit and other.finished and other.story.own_checks]
    landed = set(tree.git.run("rev-list", f"{baseline.head}..{tip}").split() if checked else ())
    theirs = (check for other in checked if other.commit in landed for check in other.story.own_checks)
    task.gained_checks = tuple(distinct([*task.gained_checks, *theirs]))
    current = tree.entries_at(tip, (change.path for change in task.changes))
    applied, conflicts = shelf.transplant(tree, task.changes, current)
    if conflicts:
        return _conflict([change.path for change in conflicts])
    task.shelved = True  # until the next save, the record has the work and the tree may not
    session.save()
    tree.remove(change.path for change in task.changes if not change.old)
    tree.git.run("reset", "--quiet", "--hard", tip)
    task.baseline = tree.begin()
    task.changes = tuple(change for change in applied if change.old != change.new)
    if in_the_way := tree.obstacles(task.changes):
        return _conflict(in_the_way)
    tree.put({change.path: change.new for change in task.changes})
    task.shelved = False
    return ""


def _conflict(paths: list[str]) -> str:
    return f"It conflicts with work that landed in the meantime, in {some(paths)}."


def clashes(tree: Tree, onto: Baseline, changes: Sequence[Change]) -> list[str]:
    """The paths at which landing in the workspace would cost the user something that is not committed."""
    new = {change.path: change.new for change in changes}
    theirs = [change for change in (*onto.dirty, *onto.staged) if change.path in new]
    differing = [change.path for change in theirs if change.new != new[change.path]]
    seen = {change.path for change in theirs}
    return [*unique(differing), *(path for path in tree.obstacles(changes) if path not in seen)]
