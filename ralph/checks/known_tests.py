"""The baseline: what is known of each test on the tree that tasks build on, and which tests are still owed."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..state import transitions
from ..state.journal import Journal
from ..state.records import Baseline, Check, Flag
from ..state.work import Verdict, Work
from ..text import some, unique
from ..verify import ratchet
from ..verify.one_check import CheckRun
from ..verify.ratchet import Known, Tolerance
from ..verify.results import OUTCOMES, Outcomes, having, is_broken
from ..verify.run_checks import Checker
from ..workspace.workspace import Workspace
from ..workspace.workspaces import Workspaces
from .applicable import distinct

_ByCheck = dict[str, Known]


class Red(NamedTuple):
    """What fails already."""

    tests: Sequence[str]
    checks: Sequence[str]  # that fail although none of their tests does


class KnownTests:
    """The outcomes are in a file of their own, since tasks.json is written too often to hold thousands of them."""

    def __init__(self, journal: Journal, checker: Checker, workspaces: Workspaces) -> None:
        self._journal = journal
        self._job = job = journal.job
        self._checker = checker
        self._workspaces = workspaces
        self._folder = journal.folder.path / "tests"
        self._measuring = asyncio.Lock()  # tasks that start together need only one measurement
        self.by_check = self._read(job.baseline.results) if job.baseline else {}

    def red(self) -> Red:
        """Returns what fails before the work, so that an agent can be told."""
        labels = [check.label for check in self._job.shared_checks if check.ratchet and check.label in self.by_check]
        failing = {label: having("failed", self.by_check[label].outcomes) for label in labels}
        checks = [label for label in labels if self.by_check[label].was_red and not failing[label]]
        return Red(unique(test for tests in failing.values() for test in tests), checks)

    def allow(self, verdict: Verdict) -> bool:
        """Says whether the verdict's results are no worse than what is known by now."""
        results = self._read(verdict.results)
        return all(
            label in results and ratchet.is_no_worse(results[label], known, verdict.owed)
            for label, known in self.by_check.items()
            if label in verdict.checks
        )

    # Measuring

    def suites(self) -> list[Check]:
        """Returns the shared checks that give results per test, or all of them if the file of results is lost."""
        is_lost = bool(self._job.baseline and self._job.baseline.results and not self.by_check)
        return [check for check in self._job.shared_checks if check.label in self.by_check or is_lost]

    async def measure(
        self, checks: Sequence[Check], workspace: Workspace, env: Mapping[str, str] = {}
    ) -> list[CheckRun]:
        """Runs checks with nobody to blame for a failure. A test that was not red before gets a second run."""

        def of_a_first_run(run: CheckRun) -> Collection[str]:
            return () if run.check.label in self.by_check else run.outcomes

        async def every_test(run: CheckRun) -> Collection[str]:
            return run.outcomes

        tolerance = Tolerance(self.by_check, may_fail=of_a_first_run)
        return await self._checker.run_all("baseline", checks, workspace, tolerance, excuse=every_test, env=env)

    async def refresh(self, work: Work, workspace: Workspace) -> bool:
        """Measures again if someone else has changed the project, so that no task is blamed. Says if it did."""
        if work.paths or not self.suites():
            return False
        async with self._measuring:
            earlier = self._job.baseline
            is_behind = not work.is_in_place and work.base != self._workspaces.target.tip
            if is_behind or (earlier and self.by_check and await workspace.trees.are_same(earlier.commit, work.base)):
                return False
            self._journal.say("  The project has changed since the tests last ran, so they run again first")
            runs = await self.measure(distinct(self.suites()), workspace)
            if self._job.baseline is earlier:  # otherwise a task has landed meanwhile, whose results are newer
                self.adopt_runs(runs, work)
        return True

    # Moving the baseline

    def adopt_runs(self, runs: Sequence[CheckRun], found: Work) -> None:
        passed = tuple(run.check.label for run in runs if run.result.passed)
        self.adopt(Baseline(found.commit, passed, self.write(runs)))

    def adopt(self, baseline: Baseline, owed: Collection[str] = ()) -> None:
        """Holds tasks to these results from now on. The caller saves the job."""
        job, before, earlier = self._job, self.by_check, self._job.baseline
        job.baseline = baseline
        if not (earlier and earlier.results == baseline.results and before):
            self.by_check = self._read(baseline.results)
            self._note_what_broke(before, self.by_check, owed)
            self._settle_owed_tests(before, self.by_check)
            self._remove_unused_files(earlier)
        job.has_unchecked_steering = False

    def _note_what_broke(self, before: _ByCheck, now: _ByCheck, owed: Collection[str]) -> None:
        """No task lands with a test that it has broken, so the cause is a revert, a skip or the user."""
        job, broken = self._job, []
        for label in before.keys() & now.keys():
            old = ratchet.old_failures(now[label].outcomes, before[label].outcomes).union(owed)
            broken += [test for test in having("failed", now[label].outcomes) if test not in old]
        if broken:
            self._journal.say(f"  These tests are red now, and no task broke them: {some(broken)}", "notice")
        if job.has_unchecked_steering:
            job.tests_to_repair += tuple(broken)
        else:
            job.tests_broken_by_user += tuple(broken)
        outcomes = _all_outcomes(now)
        job.tests_to_repair = unique(test for test in job.tests_to_repair if is_broken(test, outcomes))
        job.tests_broken_by_user = unique(test for test in job.tests_broken_by_user if is_broken(test, outcomes))

    def _settle_owed_tests(self, before: _ByCheck, now: _ByCheck) -> None:
        debtors = [task for task in self._job.tasks if task.owed_tests]
        if not (debtors and now):
            return
        outcomes_before, outcomes_now = _all_outcomes(before), _all_outcomes(now)
        for task in debtors:
            left, dropped = ratchet.debt(task.owed_tests, outcomes_before, outcomes_now)
            if dropped:
                text = f"Tests that it added were deleted or skipped before they passed: {some(dropped)}."
                self._journal.flag(task, Flag(text))
            transitions.settle_debt(task, tuple(left), is_paid=not dropped)
            if task.verified:
                self._journal.say(f"  {task.id} verified: the tests that it added now pass", "good")

    # The files of results. Each is named after its content, so that one which an agent has edited is not believed.

    def write(self, runs: Iterable[CheckRun]) -> str:
        """Stores these results on top of the known ones, and returns the name for a `Baseline`."""
        in_force = {check.label for check in self._job.shared_checks}
        by_check = {label: known for label, known in self.by_check.items() if label in in_force}
        for run in (run for run in runs if run.is_per_test):
            before = self.by_check.get(run.check.label, Known({})).outcomes
            by_check[run.check.label] = Known(ratchet.carried_over(before, run.outcomes), was_red=not run.exited_0)
        if not by_check:
            return ""
        content = json.dumps({label: _encode(known) for label, known in by_check.items()}, indent=0).encode()
        self._journal.store.hold(self._path(_name_of(content)), content)
        return _name_of(content)

    def _read(self, name: str) -> _ByCheck:
        path = self._path(name)
        content = path.read_bytes() if name.isalnum() and path.is_file() else b""
        if _name_of(content) != name:
            return {}
        self._journal.store.hold(path, content)
        return {
            label: Known({test: outcome for outcome in OUTCOMES for test in row[outcome]}, row["wasRed"])
            for label, row in json.loads(content).items()
        }

    def _remove_unused_files(self, earlier: Baseline | None) -> None:
        """The earlier baseline's file stays too, since tasks.json names it until the job is saved."""
        verdicts = (task.work.verdict for task in self._job.tasks if task.work)
        used = {each.results for each in (self._job.baseline, earlier, *verdicts) if each}
        for path in self._folder.glob("*.json"):
            if path.stem not in used:
                self._journal.store.release(path)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


def _all_outcomes(by_check: _ByCheck) -> Outcomes:
    return ratchet.merged(known.outcomes for known in by_check.values())


def _encode(known: Known) -> dict[str, object]:
    return {"wasRed": known.was_red, **{outcome: sorted(having(outcome, known.outcomes)) for outcome in OUTCOMES}}


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
