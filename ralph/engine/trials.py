"""Running checks in a spare slot, on a tree that is nobody's work, and finding out if they can be believed there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..checks import comparison
from ..checks.environment import virtualenv_in
from ..checks.results import having, short_name
from ..checks.running import CheckRun
from ..checks.sides import Version
from ..model.job import validation_name
from ..model.records import Check
from ..model.text import one_line, some
from ..system import files
from ..workspace.base import Workspace
from ..workspace.slots import SlotFailed, SlotPool
from .claim import Claim
from .journal import Journal
from .rounds import Rounds, Tolerance

_CONSEQUENCE = "so edits to tests are judged by their text, and nothing is proved that way"


class Trials:
    def __init__(self, journal: Journal, rounds: Rounds, slots: SlotPool | None) -> None:
        self._journal = journal
        self._rounds = rounds
        self._slots = slots
        self._trusted: set[str] = set()  # checks that have given the same results in the slot, in this call
        self._useless: set[str] = set()  # and those that do not work there at all
        self._odd_tests: dict[str, set[str]] = {}  # by check: the short names of tests that end differently there

    def can_run(self, check: Check) -> bool:
        return self._slots is not None and check.label not in self._useless

    def is_distrusted(self, check: Check) -> bool:
        return not self.can_run(check) or check.label in self._odd_tests

    def is_odd(self, check: Check, test: str) -> bool:
        return short_name(test) in self._odd_tests.get(check.label, ())

    async def paths_in(self, commit: str) -> list[str]:
        return await self._slots.paths_in(commit) if self._slots else []

    async def run(
        self,
        title: str,
        checks: Sequence[Check],
        workspace: Workspace,
        commit: str,
        versions: Mapping[str, Version] = {},
        only: Sequence[str] = (),
        tolerance: Tolerance | None = None,
    ) -> list[CheckRun]:
        """On that commit with these versions of files. Nothing if there is no slot.

        With a `tolerance`, a check in which any other test fails runs once more.
        """
        slots = self._slots
        if not (slots and checks):
            return []
        tree, runs = await slots.mix(commit, versions), []
        try:
            async with slots.beside(workspace, tree) as slot:
                # Or the old code's lock file would have uv install other packages.
                place = self._rounds.place(slot, {"UV_NO_SYNC": "1"} if virtualenv_in(slot.folder) else {})
                with self._rounds.log(self._log_name(slot.number)) as log:
                    log.write(files.to_bytes(f"# {title}\n"))
                    for check in checks:
                        run = await self._rounds.run_once(check, place, log, tolerance or _nothing, only)
                        if tolerance and set(having("failed", run.outcomes)).difference(tolerance(run)):
                            run = await self._rounds.run_again(run, place, log, tolerance, only)
                        runs.append(run)
        except SlotFailed as failure:
            self._slots = None
            self._journal.remark(f"Ralph could not make a slot ({one_line(str(failure), 400)}), {_CONSEQUENCE}.")
        return runs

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
        start = f"`{one_line(check.label)}` gives other results in a slot than in your checkout"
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
