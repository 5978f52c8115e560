"""Putting a task's work on top of another commit, without touching a folder or a ref."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model.work import Work
from .exclusions import is_within
from .git_workspace import GitWorkspace


class Stacked(NamedTuple):
    work: Work  # its `commit` is the other commit plus the task's changes, and nothing else
    conflicts: list[str]  # if there are any, the work is as it was


async def stack(workspace: GitWorkspace, work: Work, onto: str) -> Stacked:
    if onto == work.head == work.base:
        return Stacked(work, [])
    trees, changes = workspace.trees, await workspace.capture.changes(work.base, work.commit)
    applied, conflicts = await trees.apply(changes, await trees.entries(onto, work.paths))
    # One side may have made a file where the other made a folder.
    written = {change.path for change in (*changes, *await trees.changes(work.head, onto)) if change.new}
    folders = {f"{path}/" for path in written}
    crossed = [path for path in sorted(written) if "/" in path and is_within(path, folders)]
    if conflicts or crossed:
        return Stacked(work, [change.path for change in conflicts] + crossed)
    own = [change for change in applied if change.old != change.new]
    commit = await trees.commit_with(onto, {change.path: change.new for change in own}, "Unverified work in the queue")
    trees.remember(onto, commit, own)
    return Stacked(replace(work, head=onto, base=onto, commit=commit, paths=tuple(change.path for change in own)), [])


async def inverse(workspace: GitWorkspace, commits: Sequence[str], tip: str) -> Stacked:
    """The work that takes these commits, which are given oldest first, back out of `tip`."""
    onto = tip
    for commit in reversed(commits):
        parent = await workspace.git.commit_of(f"{commit}^")
        paths = tuple(await workspace.paths_that_differ(commit, parent))
        undone, conflicts = await stack(workspace, Work(commit, commit, parent, paths), onto)
        if conflicts:
            return Stacked(undone, conflicts)
        onto = undone.commit
    entries = {change.path: change.new for change in await workspace.capture.changes(tip, onto)}
    return Stacked(Work(tip, tip, await workspace.trees.commit_with(tip, entries, "A revert"), tuple(entries)), [])
