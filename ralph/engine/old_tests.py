"""Old tests on the new code: work may not be green only because it changed the tests, or how they run."""

from __future__ import annotations

from collections.abc import Sequence

from ..checks import comparison, doubts, ratchet
from ..checks.conventions import COLLECTED, DEPENDENCIES, SUPPORT, runs_no_tests
from ..checks.objections import Objection
from ..checks.results import Outcomes, having, is_broken
from ..checks.running import CheckRun
from ..checks.scripts import reach_in
from ..model.records import Check
from ..model.text import one_line
from .claim import Claim
from .inspection import inspect
from .journal import Journal
from .known_tests import KnownTests
from .trials import Trials


class OldTests:
    """For one claim, whose checks have passed."""

    def __init__(self, claim: Claim, journal: Journal, trials: Trials, known: KnownTests) -> None:
        self._claim = claim
        self._sides = claim.sides
        self._journal = journal
        self._trials = trials
        self._known = known

    async def objections(self, runs: Sequence[CheckRun], new_labels: Sequence[str]) -> list[Objection]:
        """`new_labels` has the checks that the work has brought, which had no old version."""
        held = [run for run in runs if run.check.kind == "command" and run.check.label not in new_labels]
        olds = await self._run_as_they_were([run for run in held if run.result.passed])
        found = []
        for now in held:
            label = now.check.label
            objections = await self._compare(now, olds.get(label))
            if label in olds and self._is_in_doubt(now, olds[label], objections):
                await self._trials.compare(now, self._claim.workspace, self._claim.work.commit)
                if not self._trials.can_run(now.check):
                    del olds[label]
                objections = await self._compare(now, olds.get(label))
            found += await self._excused_by_new_tools(now, objections) if label in olds else objections
        believed = [old for old in olds.values() if not self._trials.is_distrusted(old.check)]
        by_text = await inspect(self._claim, self._journal.job, runs, believed)
        return _distinct([*doubts.excusing_moved_code(found, self._sides), *by_text])

    async def _run_as_they_were(self, runs: Sequence[CheckRun]) -> dict[str, CheckRun]:
        """A linter is meant to judge the new tests, so it only gets its old script back."""
        claim, sides = self._claim, self._sides
        runs = [run for run in runs if self._trials.can_run(run.check)]
        if not (runs and await self._touches_existing_tests()):
            return {}
        static = [run.check for run in runs if runs_no_tests(reach_in(claim.workspace.folder, run.check.target))]
        checks = [run.check for run in runs if run.check not in static]
        versions = sides.old_tests(check.target for check in checks)
        failing = {test for run in runs for test in having("failed", run.outcomes)}
        olds = await self._trials.run(
            "Old tests on the new code",
            checks,
            claim.workspace,
            claim.work.commit,
            versions,
            tolerance=lambda _: failing,
        )
        if any(edit.kind == "script" for edit in sides.of_existing_tests):
            olds += await self._run_with_old_set_up(static)
        if olds:
            self._journal.say(
                f"  {claim.task.id} changes files that the checks use, so those also ran with the old versions"
            )
        return {old.check.label: old for old in olds}

    async def _run_with_old_set_up(self, checks: Sequence[Check]) -> list[CheckRun]:
        claim = self._claim
        title = "New tests and code, with the old settings and scripts"
        return await self._trials.run(title, checks, claim.workspace, claim.work.commit, self._sides.old_set_up())

    async def _touches_existing_tests(self) -> bool:
        edits = self._sides.of_existing_tests
        if not all(edit.is_new for edit in edits):
            return True
        paths = await self._trials.paths_in(self._claim.work.base) if edits else []
        return any(COLLECTED.search(path) or SUPPORT.search(path) or path.endswith(".rs") for path in paths)

    def _is_in_doubt(self, now: CheckRun, old: CheckRun, objections: Sequence[Objection]) -> bool:
        """Whether the slot itself may be at fault. Nobody is blamed before that is ruled out."""
        return bool(objections) or (now.is_per_test and not now.ran_no_test and old.ran_no_test)

    async def _excused_by_new_tools(self, now: CheckRun, objections: list[Objection]) -> list[Objection]:
        """After an upgrade of a test runner or a linter, the old tests may fail on the old code too."""
        claim, check = self._claim, now.check
        has_new_tools = any(DEPENDENCIES.search(change.path) for change in claim.changes)
        if not (self._was_green(check) and has_new_tools and any(each.fails_as_it_was for each in objections)):
            return objections
        base = await self._trials.run_without(claim, check)
        if not base or base.result.passed:
            return objections
        were_green = having("passed", self._known.of(check.label).outcomes)
        broken = {test for test in were_green if not base.is_per_test or is_broken(test, base.outcomes)}
        reason = ", though with its dependencies that happens on the old code too"
        return [
            each._replace(deed=each.deed + reason, is_doubt=True)
            if each.fails_as_it_was and broken.issuperset(each.tests)
            else each
            for each in objections
        ]

    async def _compare(self, now: CheckRun, old: CheckRun | None) -> list[Objection]:
        objections = await self._lost_tests(now, old)
        if old is None:
            return objections
        believed, known = self._believed(old), self._known.of(now.check.label).outcomes
        if old.is_per_test:
            objections += comparison.red_under_an_old_name(now.outcomes, believed, known, self._sides)
        if old.is_per_test and having("failed", old.outcomes):
            failing = comparison.green_through_edits(now.outcomes, believed, known, old.tests.details, self._sides)
            return [*failing, *objections]
        is_as_green = old.result.passed and (old.exited_0 or not now.exited_0)
        if is_as_green or (not self._was_green(now.check) and self._sides.brings_what_is_named_in(now.check.target)):
            return objections
        if old.is_per_test:
            return [*await self._compare_exit_status(now, old), *objections]
        return [comparison.check_fails_as_it_was(old, self._sides.of_existing_tests), *objections]

    async def _compare_exit_status(self, now: CheckRun, old: CheckRun) -> list[Objection]:
        """No old test fails, but the check does. A coverage limit does that to honest work without its new tests."""
        edits = [edit for edit in self._sides.of_existing_tests if edit.path in self._sides.old_set_up()]
        runs = await self._run_with_old_set_up([now.check]) if edits and now.exited_0 and not old.ran_no_test else []
        return [
            comparison.check_fails_as_it_was(run, edits)._replace(is_doubt=bool(having("failed", run.outcomes)))
            for run in runs
            if not run.exited_0
        ]

    def _was_green(self, check: Check) -> bool:
        standing = self._journal.job.standing
        return check.enforced and standing is not None and check.label in standing.checks

    def _believed(self, old: CheckRun) -> Outcomes:
        return {test: outcome for test, outcome in old.outcomes.items() if not self._trials.is_odd(old.check, test)}

    async def _outcomes_before(self, now: CheckRun, old: CheckRun | None) -> Outcomes:
        claim, known = self._claim, self._known.of(now.check.label).outcomes
        if known and (self._known.are_still_of(claim.standing) or not ratchet.no_longer_run(known, now.outcomes)):
            return known
        # It may be someone else who has taken those tests away.
        if known and (base := await self._trials.run_without(claim, now.check)):
            return {test: outcome for test, outcome in known.items() if base.outcomes.get(test, "skipped") != "skipped"}
        return self._believed(old) if old and old.is_per_test else {}

    async def _lost_tests(self, now: CheckRun, old: CheckRun | None) -> list[Objection]:
        label, before = now.check.label, await self._outcomes_before(now, old)
        if now.is_per_test:
            return comparison.lost_tests(before, now.outcomes, self._sides)
        if not (now.result.passed and having("passed", before)):
            return []
        deed = f"`{one_line(label)}` no longer says which tests it runs"
        paths = [edit.path for edit in self._sides.of_existing_tests]
        if paths and old and old.is_per_test:
            return [Objection(paths[0], deed, other_paths=tuple(paths[1:]))]
        return [Objection("The checks", deed, is_doubt=True)]


def _distinct(objections: Sequence[Objection]) -> list[Objection]:
    """Two checks may run the same test."""
    found: dict[str, Objection] = {}
    for objection in sorted(objections, key=lambda each: each.is_doubt):
        found.setdefault(str(objection), objection)
    return list(found.values())
