"""The slots of one call. Each is made when none is free, and used again and again until the call ends."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from ..model.errors import RalphError
from ..model.work import Work
from .base import Workspace
from .checkout import Checkout
from .git_workspace import GitWorkspace
from .slot import Slot, Source
from .worktree import add_worktree, worktrees_named


class SlotFailed(Exception):
    """It could not be made. The message says why."""


class SlotPool:
    def __init__(self, checkout: Checkout) -> None:
        self._main = checkout.git
        self._rules = checkout.rules
        self._trees = checkout.trees
        self._free: list[Path] = []
        self._numbers: set[int] = set()
        self.taken: dict[str, Slot] = {}  # by folder, as in `Work.worktree`

    async def take(self, commit: str) -> Slot:
        """With the lowest number that is free. It has yet to be loaded."""
        number = next(number for number in itertools.count() if number not in self._numbers)
        self._numbers.add(number)
        try:
            slot = await self._next_free(commit, number)
        except BaseException:
            self._numbers.remove(number)
            raise
        self.taken[str(slot.git.root)] = slot
        return slot

    async def _next_free(self, commit: str, number: int) -> Slot:
        while self._free:
            if (slot := Slot(self._main, self._free.pop(), self._rules, number)).exists:
                return slot
        return Slot(self._main, await add_worktree(self._main, commit, self._rules), self._rules, number)

    def holding(self, work: Work) -> Slot:
        """Also one that a killed runner has left, which is removed with the rest."""
        return self.taken.get(work.worktree) or Slot(self._main, Path(work.worktree), self._rules)

    async def give_back(self, slot: Slot) -> None:
        """Can be repeated."""
        if self.taken.get(str(slot.git.root)) is slot:
            del self.taken[str(slot.git.root)]
            self._numbers.remove(slot.number)
            await self._put_away(slot)

    async def _put_away(self, slot: Slot) -> None:
        if slot.is_reusable:
            self._free.append(slot.git.root)
        else:
            await slot.remove()

    async def paths_in(self, commit: str) -> list[str]:
        return await self._trees.paths(commit)

    async def mix(self, commit: str, versions: Mapping[str, str | bytes]) -> str:
        """A commit like that one, but with these entries or contents at these paths from the workspace's folder."""
        entries = {}
        for path, version in versions.items():
            entry = await self._trees.store(version) if isinstance(version, bytes) else version
            entries[posixpath.normpath(self._main.repository.prefix + path)] = entry
        return await self._trees.commit_with(commit, entries, "Tests and code of different commits")

    @contextlib.asynccontextmanager
    async def beside(self, workspace: Workspace, commit: str) -> AsyncIterator[Slot]:
        """For a tree that is in nobody's folder. The slot has the workspace's ignored files, and its number."""
        assert isinstance(workspace, GitWorkspace)
        source, slot = Source(workspace.git.root, workspace.unversioned), None
        try:
            try:
                slot = await self._next_free(commit, workspace.number if isinstance(workspace, Slot) else 0)
                await slot.load(commit, source)
                await slot.replace_links_that_lead_out(source.root)
            except (RalphError, OSError) as error:
                raise SlotFailed(str(error)) from None
            yield slot
        finally:
            if slot:
                await self._put_away(slot)

    async def remove_all(self, name: str) -> None:
        """For when no task has work in one. They are named after the job's key, or in format 1 a runner's token."""
        self._free.clear()
        self._numbers.clear()
        self.taken.clear()
        roots = list(worktrees_named(self._main.repository, f"ralph-{name}-*"))
        for root in roots:
            await Slot(self._main, root, self._rules).remove()
