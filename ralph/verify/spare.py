"""A second slot beside a workspace, for running a check on a tree that is nobody's work."""

from __future__ import annotations

import asyncio
import posixpath
from collections.abc import Mapping, Sequence

from ..state.records import Check
from ..state.work import Work
from ..system import files
from ..workspace.slot import Slot
from ..workspace.slot_pool import SlotPool
from ..workspace.workspace import WorkTree
from . import ratchet
from .environment import virtualenv_in
from .one_check import CheckRun
from .ratchet import Tolerance
from .results import having
from .run_checks import Checker
from .split import Version

# With more, the whole check runs.
_MOST_SELECTED = 300


class Spare:
    def __init__(self, slots: SlotPool, workspace: WorkTree, checker: Checker) -> None:
        self.workspace = workspace
        self.checker = checker
        self._slots = slots
        self._loaded: object = None
        self._on_base: dict[tuple[str, str], CheckRun] = {}

    async def run(
        self,
        title: str,
        check: Check,
        commit: str,
        versions: Mapping[str, Version] = {},
        only: Sequence[str] = (),
        tolerance: Tolerance | None = None,
        with_untracked: bool = True,
    ) -> CheckRun:
        """Runs it on that commit with these versions of files. With a `tolerance`, any other failure is tried again."""
        slot = self._slots.spare_for(self.workspace.number if isinstance(self.workspace, Slot) else 0)
        if self._loaded != (commit, versions, with_untracked):
            await self._load(slot, commit, versions, with_untracked)
            self._loaded = commit, versions, with_untracked
        # Or the old code's lock file would have uv install other packages.
        env = {"UV_NO_SYNC": "1"} if virtualenv_in(slot.folder) else {}
        only = only if len(only) <= _MOST_SELECTED else ()
        with self.checker.recorder.log_of_spare(slot.number) as log:
            log.write(files.to_bytes(f"# {title}\n"))
            place = await self.checker.prepare(slot, [check], log, env)
            run = await self.checker.run_once(check, place, log, tolerance or ratchet.nothing, only)
            if tolerance and set(having("failed", run.outcomes)).difference(tolerance(run)):
                run = await self.checker.run_again(run, place, log, tolerance, only)
        return run

    async def run_on_base(self, check: Check, work: Work) -> CheckRun:
        if (check.label, work.base) not in self._on_base:
            self._on_base[check.label, work.base] = await self.run("The old tests and code", check, work.base)
        return self._on_base[check.label, work.base]

    async def works_like_the_workspace(self, run: CheckRun, work: Work, tests: Sequence[str] = ()) -> bool:
        """One slot is like another. But what passes in the user's own folder may fail in any slot."""
        if isinstance(self.workspace, Slot):
            return True
        again = await self.run("The same tree as in the workspace", run.check, work.commit, only=tests)
        return all(again.outcomes.get(test) == "passed" for test in tests) if tests else again.result.passed

    async def _load(self, slot: Slot, commit: str, versions: Mapping[str, Version], with_untracked: bool) -> None:
        trees, entries = self.workspace.trees, {}
        for path, version in versions.items():
            entry = await trees.store(version) if isinstance(version, bytes) else version
            entries[posixpath.normpath(trees.git.repository.prefix + path)] = entry
        mixed = await trees.commit_with(commit, entries, "Tests and code of different commits")
        source = await self.workspace.source()
        source = source if with_untracked else source._replace(untracked=())
        await slot.load(Work(mixed, mixed), self.workspace.owner._replace(ref="", layer=""), source, is_warm=False)
        await slot.copy_from(source, with_builds=True)
        await asyncio.to_thread(slot.copy_large_files, source, ())
        await slot.replace_links_that_lead_out(source.root)
