"""Running checks in a spare slot, on a tree that is nobody's work, and finding out if they can be believed there."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence

from ..checks import comparison, straying
from ..checks.environment import virtualenv_in
from ..checks.results import having, short_name
from ..checks.running import CheckRun
from ..checks.scripts import reach_in
from ..checks.sides import Version
from ..model.errors import JobBlocked, RalphError
from ..model.job import validation_name
from ..model.records import Check
from ..model.text import one_line, some
from ..model.work import Work
from ..system import files
from ..workspace.base import Workspace
from ..workspace.slot import Slot
from ..workspace.work_tree import WorkTree
from ..workspace.workspaces import Workspaces
from .claim import Claim
from .journal import Journal
from .rounds import Rounds, Tolerance

_CONSEQUENCE = "so edits to tests are judged by their text, and nothing is proved that way"


class Trials:
    def __init__(self, journal: Journal, rounds: Rounds, workspaces: Workspaces | None) -> None:
        self._journal = journal
        self._rounds = rounds
        self._workspaces = workspaces
        self._need_the_code: set[str] = set()  # checks that name a server, and fail without the slot's code
        self._trusted: set[str] = set()  # checks that have given the same results in the slot, in this call
        self._useless: set[str] = set()  # and those that do not work there at all
        self._odd_tests: dict[str, set[str]] = {}  # by check: the short names of tests that end differently there

    def can_run(self, check: Check) -> bool:
        return self._workspaces is not None and check.label not in self._useless

    def is_distrusted(self, check: Check) -> bool:
        return not self.can_run(check) or check.label in self._odd_tests

    def is_odd(self, check: Check, test: str) -> bool:
        return short_name(test) in self._odd_tests.get(check.label, ())

    async def paths_in(self, commit: str) -> list[str]:
        return await self._workspaces.trees.paths(commit) if self._workspaces else []

    async def run(
        self,
        title: str,
        checks: Sequence[Check],
        workspace: Workspace,
        commit: str,
        versions: Mapping[str, Version] = {},
        only: Sequence[str] = (),
        tolerance: Tolerance | None = None,
        with_untracked: bool = True,
    ) -> list[CheckRun]:
        """On that commit with these versions of files. Nothing if there is no slot.

        With a `tolerance`, a check in which any other test fails runs once more.
        """
        slot = await self._load(workspace, commit, versions, with_untracked) if checks else None
        if not slot:
            return []
        # Or the old code's lock file would have uv install other packages.
        place, runs = self._rounds.place(slot, {"UV_NO_SYNC": "1"} if virtualenv_in(slot.folder) else {}), []
        with self._rounds.log(self._log_name(slot.number)) as log:
            log.write(files.to_bytes(f"# {title}\n"))
            for check in checks:
                run = await self._rounds.run_once(check, place, log, tolerance or _nothing, only)
                if tolerance and set(having("failed", run.outcomes)).difference(tolerance(run)):
                    run = await self._rounds.run_again(run, place, log, tolerance, only)
                runs.append(run)
        return runs

    async def _load(
        self, workspace: Workspace, commit: str, versions: Mapping[str, Version], with_untracked: bool
    ) -> Slot | None:
        """The spare slot gets the workspace's ignored files, and its number."""
        if not (self._workspaces and isinstance(workspace, WorkTree)):
            return None
        trees, entries = self._workspaces.trees, {}
        for path, version in versions.items():
            entry = await trees.store(version) if isinstance(version, bytes) else version
            entries[posixpath.normpath(trees.git.repository.prefix + path)] = entry
        mixed = await trees.commit_with(commit, entries, "Tests and code of different commits")
        source = await workspace.source()
        try:
            slot = self._workspaces.slots.spare_for(workspace.number if isinstance(workspace, Slot) else 0)
            await slot.load(Work(mixed, mixed), self._journal.owner(None), source, is_warm=False)
            await slot.furnish(source if with_untracked else source._replace(untracked=()))
            await slot.replace_links_that_lead_out(source.root)
        except (RalphError, OSError) as failure:
            self._workspaces = None
            self._journal.remark(f"Ralph could not make a slot ({one_line(str(failure), 400)}), {_CONSEQUENCE}.")
            return None
        return slot

    async def refuse_other_code(self, runs: Sequence[CheckRun], workspace: Workspace, commit: str) -> None:
        """A check that passes against a server or a container which runs from the checkout says nothing of a slot."""
        for check in (run.check for run in runs if run.exited_0 and isinstance(workspace, Slot)):
            commands = reach_in(workspace.folder, check.target)
            if check.label in self._need_the_code or not straying.names_a_server(commands):
                continue
            prefix = self._workspaces.trees.git.repository.prefix if self._workspaces else ""
            paths = [path.removeprefix(prefix) for path in await self.paths_in(commit) if path.startswith(prefix)]
            if code := dict.fromkeys(straying.code_among(paths, commands), ""):
                if any(run.exited_0 for run in await self.run("Without the code", [check], workspace, commit, code)):
                    raise JobBlocked(
                        f"`{one_line(check.label)}` passes even in a slot without the project's code, so it tests a "
                        "server or a container that runs from elsewhere. Have it start its own and resume, or work "
                        "in your own folder with `resume --in-place`."
                    )
                self._need_the_code.add(check.label)

    def _log_name(self, slot_number: int) -> str:
        """Tasks that work side by side do not share one."""
        name = f"{validation_name(self._journal.job.validation_count)}-slot"
        return f"{name}-{slot_number}" if slot_number else name

    async def run_without(self, claim: Claim, check: Check, only: Sequence[str] = ()) -> CheckRun | None:
        """On the tree that the work builds on."""
        checks = [check] if self.can_run(check) else []
        runs = await self.run("The old tests and code", checks, claim.workspace, claim.work.base, only=only)
        return runs[0] if runs else None

    async def is_trusted(self, run: CheckRun, workspace: Workspace, commit: str, only: Sequence[str] = ()) -> bool:
        """Finds out once a call. `run` is the workspace's own, on that commit."""
        if run.check.label not in self._trusted and not self.is_distrusted(run.check):
            await self.compare(run, workspace, commit, only)
        return not self.is_distrusted(run.check)

    async def compare(self, run: CheckRun, workspace: Workspace, commit: str, only: Sequence[str] = ()) -> None:
        """Runs the check in the slot on the very tree on which it gave `run` in the workspace."""
        failing = set(having("failed", run.outcomes))
        title = "The same tree as in the workspace"
        for again in await self.run(title, [run.check], workspace, commit, only=only, tolerance=lambda _: failing):
            odd = comparison.disagreements(run.outcomes, again.outcomes)
            if not _ends_alike(run, again, is_selection=bool(only or odd)):
                last_lines = " ".join(again.result.output_tail.splitlines()[-2:])
                self.distrust(run.check, one_line(last_lines, 300) or "it fails there")
            elif odd:
                self.distrust(run.check, some(sorted(odd)), {short_name(test) for test in odd})
            else:
                self._trusted.add(run.check.label)

    def distrust(self, check: Check, why: str, odd_tests: set[str] | None = None) -> None:
        start = f"`{one_line(check.label)}` gives other results in a spare slot than where the task works"
        if not any(remark.startswith(start) for remark in self._journal.job.remarks):
            self._journal.remark(f"{start} ({why}), {_CONSEQUENCE}. If it needs ignored files, name them with --copy.")
        if odd_tests:
            self._odd_tests.setdefault(check.label, set()).update(odd_tests)
        else:
            self._useless.add(check.label)


def _nothing(run: CheckRun) -> tuple[str, ...]:
    return ()


def _ends_alike(run: CheckRun, again: CheckRun, is_selection: bool) -> bool:
    """A selection of tests may end otherwise, as under a coverage limit."""
    if not (run.is_per_test and run.outcomes):
        return (
            again.exited_0 == run.exited_0 if run.check.kind == "command" else again.result.passed == run.result.passed
        )
    has_run_tests = again.is_per_test and (run.ran_no_test or not again.ran_no_test)
    return has_run_tests and (is_selection or again.exited_0 or not run.exited_0)
