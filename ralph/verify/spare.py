"""The spare slot, in which a check runs on a mix of commits, such as the old tests with the new code."""

from __future__ import annotations

import asyncio
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

from ..errors import JobBlocked
from ..state.records import Check
from ..state.work import Work
from ..system import files
from ..text import one_line
from ..workspace.slot import Slot
from ..workspace.slot_pool import SlotPool
from ..workspace.workspace import WorkTree
from .conventions import TEST_FILE, TEST_SUPPORT
from .environment import virtualenv_in
from .one_check import CheckRun
from .ratchet import STRICT, PickTests, Tolerance
from .results import having
from .run_checks import Checker
from .scripts import expand_command
from .split import Version

_MOST_SELECTED_TESTS = 300  # with more, the whole check runs
_SERVER = re.compile(r"\b(docker|podman|kubectl|localhost|127\.0\.0\.1)\b")
_NOT_CODE = re.compile(
    r"(^|/)(\.|(Makefile|GNUmakefile|[Jj]ustfile|Dockerfile|Containerfile|LICENSE|progress\.txt)[^/]*$)"
    r"|\.(json|ya?ml|toml|ini|cfg|lock|sh|mk|md|rst)$"
)


class Spare:
    """A second slot beside a workspace, so that the work in the workspace is never touched."""

    def __init__(self, slots: SlotPool, workspace: WorkTree, checker: Checker, with_untracked: bool = True) -> None:
        self._slots = slots
        self._workspace = workspace
        self._checker = checker
        self._with_untracked = with_untracked
        self._loaded: tuple[str, Mapping[str, Version]] | None = None
        self._on_base: dict[tuple[str, str], CheckRun] = {}

    async def run(
        self,
        title: str,
        check: Check,
        commit: str,
        versions: Mapping[str, Version] = {},
        only: Sequence[str] = (),
        may_fail: PickTests | None = None,
    ) -> CheckRun:
        """Runs a check on the commit, with these versions of files. It is repeated if a test fails that may not."""
        slot = self._slots.spare_for(self._workspace.number if isinstance(self._workspace, Slot) else 0)
        if self._loaded != (commit, versions):
            await self._load(slot, commit, versions)
            self._loaded = commit, versions
        # By the old code's lock file, uv would install other packages.
        env = {"UV_NO_SYNC": "1"} if virtualenv_in(slot.folder) else {}
        only = only if len(only) <= _MOST_SELECTED_TESTS else ()
        checker, tolerance = self._checker, Tolerance(may_fail=may_fail) if may_fail else STRICT
        suffix = f"slot-{slot.number}" if slot.number else "slot"
        with checker.recorder.open_log(f"{checker.last_validation_id}-{suffix}") as log:
            log.write(files.to_bytes(f"# {title}\n"))
            place = await checker.build(slot, [check], log, env)
            run = await checker.run_once(check, place, log, tolerance, only)
            if may_fail and set(having("failed", run.outcomes)).difference(may_fail(run)):
                run = await checker.run_again(run, place, log, tolerance, only)
        return run

    async def run_on_base(self, check: Check, work: Work) -> CheckRun:
        if (check.label, work.base) not in self._on_base:
            self._on_base[check.label, work.base] = await self.run("The old tests and code", check, work.base)
        return self._on_base[check.label, work.base]

    async def works_like_the_workspace(self, run: CheckRun, work: Work, tests: Sequence[str] = ()) -> bool:
        """One slot is like another. But what passes in the user's own folder may fail in any slot."""
        if isinstance(self._workspace, Slot):
            return True
        again = await self.run("The same tree as in the workspace", run.check, work.commit, only=tests)
        return all(again.outcomes.get(test) == "passed" for test in tests) if tests else again.result.passed

    async def refuse_servers(self, runs: Sequence[CheckRun], commit: str) -> None:
        """Blocks the job if a check tests a server or a container that runs from the checkout, and not the slot."""
        workspace, cleared = self._workspace, self._checker.need_the_code
        if not isinstance(workspace, Slot):
            return
        for check in (run.check for run in runs if run.exited_0 and run.check.label not in cleared):
            commands = expand_command(workspace.folder, check.target)
            code = _code_among(await workspace.paths(commit), commands) if _SERVER.search(commands) else []
            if not code:
                continue
            if (await self.run("Without the code", check, commit, dict.fromkeys(code, ""))).exited_0:
                raise JobBlocked(
                    f"`{one_line(check.label)}` passes even in a slot without the project's code, so it tests a "
                    "server or a container that runs from elsewhere. Have it start its own and resume, or work "
                    "in your own folder with `resume --in-place`."
                )
            cleared.add(check.label)

    async def _load(self, slot: Slot, commit: str, versions: Mapping[str, Version]) -> None:
        trees, entries = self._workspace.trees, {}
        for path, version in versions.items():
            entry = await trees.store(version) if isinstance(version, bytes) else version
            entries[posixpath.normpath(trees.git.repository.prefix + path)] = entry
        mixed = await trees.commit_with(commit, entries, "Tests and code of different commits")
        source = await self._workspace.source()
        if not self._with_untracked:
            source = source._replace(untracked=())
        await slot.load(Work(mixed, mixed), self._workspace.owner._replace(ref="", layer=""), source, is_warm=False)
        await slot.copy_from(source)
        await asyncio.to_thread(slot.copy_large_files, source, ())
        await slot.replace_links_that_lead_out(source.root)


def _code_among(paths: Collection[str], commands: str) -> list[str]:
    """Returns the paths that are neither tests, nor settings, nor named in the commands."""
    named = {word.removeprefix("./") for word in re.findall(r"[\w./@+-]+", commands)}
    others = (_NOT_CODE, TEST_FILE, TEST_SUPPORT)
    return [path for path in paths if path not in named and not any(kind.search(path) for kind in others)]
