"""New tests on the old code: a test proves a task if it fails without the task's code and passes with it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..checks import comparison
from ..checks.conventions import runs_no_tests
from ..checks.results import Outcomes, having, is_broken
from ..checks.running import CheckRun
from ..checks.scripts import reach_in
from ..model.text import some, unique
from .claim import Claim
from .journal import Journal
from .known_tests import KnownTests
from .trials import Trials

_MOST_NAMED = 20
# With more, the whole check runs.
_MOST_SELECTED = 300
_TITLE = "New tests on the old code"


class Proof:
    """For one claim, which is about to be accepted."""

    def __init__(self, claim: Claim, journal: Journal, trials: Trials, known: KnownTests) -> None:
        self._claim = claim
        self._task = claim.task
        self._journal = journal
        self._trials = trials
        self._known = known

    async def find(self, runs: Sequence[CheckRun]) -> tuple[str, ...]:
        """The tests or checks that prove it. The first check that gives any is enough."""
        own = {check.label for check in self._task.story.own_checks}
        passed = [run for run in runs if run.result.passed and not run.ran_no_test]
        for run in sorted(passed, key=lambda run: not run.is_per_test):
            found = await (self._by_tests(run) if run.is_per_test else self._by_check(run, run.check.label in own))
            if found:
                return tuple(found[:_MOST_NAMED])
        return ()

    def _turned_green(self, run: CheckRun) -> list[str]:
        known = self._known.of(run.check.label).outcomes
        own: Outcomes = dict.fromkeys(self._task.red_before, "failed")
        return [test for test in having("passed", run.outcomes) if is_broken(test, known) or is_broken(test, own)]

    def _candidates(self, run: CheckRun) -> list[str]:
        """The tests that are new or have turned green, or else those in the files that the task changed."""
        known, edits = self._known.of(run.check.label).outcomes, self._claim.sides.edits
        passing = having("passed", run.outcomes)
        holders = comparison.Holders(edits, of_new_text=True)
        in_edits = [test for test in passing if holders.of(test)]
        if not edits:
            return self._turned_green(run)
        if not known:
            return list(unique([*self._turned_green(run), *in_edits]))
        return [test for test in passing if known.get(test) != "passed"] or in_edits

    async def _by_tests(self, run: CheckRun) -> list[str]:
        claim, candidates = self._claim, self._candidates(run)
        if not candidates or self._trials.is_distrusted(run.check):
            return []
        only = candidates if len(candidates) <= _MOST_SELECTED else []
        for old in await self._on_old_code(run, only):
            did_not_start = not (old.tests.is_reported or old.result.passed or old.is_cut_short)
            failing = [test for test in candidates if did_not_start or is_broken(test, old.outcomes)]
            await self._flag_green_without_code(run, old)
            if failing and await self._trials.is_trusted(run, claim.workspace, claim.work.commit, only):
                return failing
        return []

    async def _by_check(self, run: CheckRun, is_own: bool) -> list[str]:
        """A shared linter that objects to the old code proves nothing of the task."""
        claim = self._claim
        if not claim.sides.edits:  # then the old code with the task's tests is what Ralph saw before the task
            is_proof = bool(claim.work.paths) and run.check.label in self._task.failed_before
            return [run.check.label] if is_proof else []
        if self._trials.is_distrusted(run.check):
            return []
        commands = reach_in(claim.workspace.folder, run.check.target)
        if not is_own and (runs_no_tests(commands) or not re.search("test|spec|check", commands)):
            return []
        if is_own and run.check.label not in self._task.failed_before and runs_no_tests(commands):
            return []
        fails = any(not (old.result.passed or old.is_cut_short) for old in await self._on_old_code(run, ()))
        is_proof = fails and await self._trials.is_trusted(run, claim.workspace, claim.work.commit)
        return [run.check.label] if is_proof else []

    async def _on_old_code(self, run: CheckRun, only: Sequence[str]) -> list[CheckRun]:
        claim = self._claim
        return await self._trials.run(
            _TITLE, [run.check], claim.workspace, claim.work.base, claim.sides.new_tests(), only
        )

    async def _flag_green_without_code(self, run: CheckRun, old: CheckRun) -> None:
        """A new test file can patch the code, or stand in for it, when the runner loads it."""
        claim = self._claim
        if not (claim.sides.edits and all(edit.is_new for edit in claim.sides.edits)):
            return  # the old tests have had their say
        tests = [test for test in self._turned_green(run) if old.outcomes.get(test) == "passed"]
        base = await self._trials.run_without(claim, run.check, tests[:_MOST_SELECTED]) if tests else None
        if not base:
            return
        if failing := [test for test in tests if is_broken(test, base.outcomes)]:
            finding = "Its new test files alone turn these tests green, without its code"
            self._journal.flag(self._task, f"{finding}: {some(failing)}.")
