"""Working out a task's `Work` from snapshots of a folder. Nothing here changes a file, an index or a ref."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model.work import Change, Work
from ..system.git import Git, records
from ..system.paths import decoded
from .base import Rules
from .snapshots import Snapshot
from .trees import Trees

BASE_MESSAGE = "What else was in the folder"


class Captured(NamedTuple):
    work: Work
    outside: Sequence[str] = ()  # changed during the run, but not in the workspace's folder


class Adopted(NamedTuple):
    work: Work
    edited: Sequence[str] = ()  # paths of the work that the user has edited
    discarded: Sequence[str] = ()  # and those whose change they have undone


class Capture:
    def __init__(self, git: Git, trees: Trees, rules: Rules, takes_whole_files: bool) -> None:
        """With `takes_whole_files`, what else was in a file that the task changed becomes the task's."""
        self._git = git
        self._trees = trees
        self._rules = rules
        self.takes_whole_files = takes_whole_files

    async def changes(self, old: str, new: str) -> list[Change]:
        return [change for change in await self._trees.changes(old, new) if not self._rules.is_ralphs(change.path)]

    async def after_run(self, work: Work, snapshot: Snapshot, head: str, by_checks: bool, label: str) -> Captured:
        """`snapshot` is against `work.commit`, and `head` is where other people's commits have taken the branch."""
        if not snapshot.touched and head == work.head:
            return Captured(work)
        tree = snapshot.tree or f"{work.commit}^{{tree}}"
        base = await self.base_on(work, head)
        found = await self.changes(base, tree)
        in_head = {change.path: change.old for change in (*found, *await self._trees.changes(head, base))}
        earlier = set(work.paths)
        # Any other path differs only because the branch has moved.
        made = [change for change in found if change.path in earlier or change.path in snapshot.touched]
        inside, outside = self._split_at_the_workspace(made, in_head)
        own = [change for change in inside if self._is_tasks(change, in_head[change.path], by_checks, earlier)]
        if self.takes_whole_files:
            own = [change._replace(old=in_head[change.path]) for change in own]
        own = await self._without_newly_ignored(own, in_head, snapshot)
        if head != work.head and not earlier.issubset(change.path for change in own):
            work = replace(work, was_committed=True)
        if own != found or head != work.head:
            base = await self._base_of(tree, own, head)
        return Captured(await self._with_commit(replace(work, head=head, base=base), tree, own, label), outside)

    def _split_at_the_workspace(
        self, changes: Sequence[Change], in_head: Mapping[str, str]
    ) -> tuple[list[Change], list[str]]:
        """The changes in the workspace's folder, and the paths outside it that differ from the branch."""
        inside, outside = [], []
        for change in changes:
            if change.path.startswith(self._git.repository.prefix):
                inside.append(change)
            elif change.new != in_head[change.path]:
                outside.append(change.path)
        return inside, outside

    def _is_tasks(self, change: Change, in_head: str, by_checks: bool, earlier: Container[str]) -> bool:
        if self._rules.commits and change.new == in_head:
            return False  # it leaves nothing to commit
        if by_checks and change.path not in earlier:
            # A check may format a tracked file or update a lock file. What it creates is only a leftover.
            return bool(in_head) and change.old == in_head
        return True

    async def _without_newly_ignored(
        self, changes: list[Change], in_head: Mapping[str, str], snapshot: Snapshot
    ) -> list[Change]:
        """A snapshot keeps an untracked file in view once it has seen it, even after git is told to ignore it."""
        just_seen = set(snapshot.status.untracked)
        paths = [f"./{path}" for path, _, new in changes if new and not in_head[path] and path not in just_seen]
        if not paths:
            return changes
        found = await self._git.call("check-ignore", "--no-index", "-z", "--stdin", stdin=records(paths))
        ignored = {path.removeprefix("./") for path in decoded(found.stdout).split("\0")}
        return [change for change in changes if change.path not in ignored]

    async def base_on(self, work: Work, head: str) -> str:
        """The work's base, moved to another commit of the branch."""
        if head == work.head:
            return work.base
        uncommitted = await self.changes(work.head, work.base)
        in_head = await self._trees.entries(head, [change.path for change in uncommitted])
        applied, _ = await self._trees.apply(uncommitted, in_head)
        return await self._trees.commit_with(head, {change.path: change.new for change in applied}, BASE_MESSAGE)

    async def after_pause(self, work: Work, head: str, found: str, label: str) -> Adopted:
        """The work in a folder that has been the user's for a while, and is now like the commit `found`."""
        if not work.paths:
            return Adopted(replace(work, head=head, base=found, commit=found))
        if head == work.head and not await self.changes(work.commit, found):
            return Adopted(work)
        in_old_head = await self._trees.entries(work.head, work.paths)
        in_head = await self._trees.entries(head, work.paths)
        on_disk = await self._trees.entries(found, work.paths)
        own, edited, discarded = [], [], []
        for change in await self.changes(work.base, work.commit):
            path, now = change.path, on_disk[change.path]
            was_committed_to = self._rules.commits and in_head[path] != in_old_head[path]
            old = in_head[path] if was_committed_to else change.old
            if now == change.new != old:
                own.append(Change(path, old, now))
            elif now not in (old, in_head[path]):
                users_part = await self._without(change, now)
                own.append(Change(path, old if users_part is None else users_part, now))
                if users_part != old:
                    edited.append(path)
            elif not was_committed_to:
                discarded.append(path)
        tree = f"{found}^{{tree}}"
        was_committed = work.was_committed or len(own) + len(discarded) < len(work.paths)
        moved = replace(work, head=head, base=await self._base_of(tree, own, head), was_committed=was_committed)
        return Adopted(await self._with_commit(moved, tree, own, label), edited, discarded)

    async def _without(self, change: Change, entry: str) -> str | None:
        """The file with the change taken out again. None if it is not in there as it was made."""
        merged = await self._trees.merge(change.reversed(), entry)
        return None if merged == entry else merged

    async def from_changes(self, work: Work, head: str, found: str, changes: Sequence[Change], label: str) -> Work:
        """The work that a folder like the commit `found` holds once these changes are made in it."""
        own = [change for change in changes if change.old != change.new]
        tree = await self._trees.tree_with(found, {change.path: change.new for change in own})
        moved = replace(work, head=head, base=await self._base_of(tree, own, head))
        return await self._with_commit(moved, tree, own, label)

    async def _base_of(self, tree: str, own: Sequence[Change], head: str) -> str:
        without_own = await self._trees.tree_with(tree, {change.path: change.old for change in own})
        if not await self._trees.changes(head, without_own):
            return head
        return await self._git.commit_tree(without_own, BASE_MESSAGE, head)

    async def _with_commit(self, work: Work, tree: str, own: Sequence[Change], label: str) -> Work:
        commit = await self._git.commit_tree(tree, f"Unverified work on {label}", work.base) if own else work.base
        self._trees.remember(work.base, commit, list(own))
        return replace(work, commit=commit, paths=tuple(change.path for change in own))
