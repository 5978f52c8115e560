"""What is known of each test on the tree that tasks build on, and which tests are owed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..state import transitions
from ..state.journal import Journal
from ..state.records import Flag, Standing
from ..state.work import Verdict, Work
from ..system import files
from ..text import some, unique
from ..verify import ratchet
from ..verify.one_check import CheckRun
from ..verify.ratchet import Known
from ..verify.results import OUTCOMES, TestOutcome, having, is_broken
from ..workspace.workspace import Workspace

_ByCheck = dict[str, Known]


class Red(NamedTuple):
    """What fails already."""

    tests: Sequence[str]
    checks: Sequence[str]  # that fail although none of their tests does


class KnownTests:
    """The outcomes are in a file of their own, since tasks.json is written too often to hold thousands of them."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._job = journal.job
        self._folder = journal.folder.path / "tests"
        self._known: _ByCheck | None = None

    @property
    def by_check(self) -> _ByCheck:
        if self._known is None:
            self._known = self._read(self._job.standing.results if self._job.standing else "")
        return self._known

    def of(self, label: str) -> Known:
        return self.by_check.get(label, Known({}))

    def tolerated(self, run: CheckRun) -> set[str]:
        return ratchet.tolerated(run, self.by_check)

    def has_results(self, label: str) -> bool:
        return label in self.by_check

    @property
    def are_lost(self) -> bool:
        return bool(self._job.standing and self._job.standing.results and not self.by_check)

    async def are_of(self, work: Work, workspace: Workspace) -> bool:
        """Whether they were measured on the work's base."""
        standing = self._job.standing
        return bool(standing and self.by_check and await workspace.is_same_tree(standing.commit, work.base))

    def allow(self, verdict: Verdict) -> bool:
        """Whether its results are no worse than what is known by now."""
        results = self._read(verdict.results)
        return all(
            label in results and ratchet.is_no_worse(results[label], known, verdict.owed)
            for label, known in self.by_check.items()
            if label in verdict.checks
        )

    def red(self) -> Red:
        shared = {check.label: self.of(check.label) for check in self._job.shared_checks if check.ratchet}
        tests = unique(test for known in shared.values() for test in having("failed", known.outcomes))
        otherwise = [
            label for label, known in shared.items() if known.was_red and "failed" not in known.outcomes.values()
        ]
        return Red(tests, otherwise)

    def write(self, runs: Iterable[CheckRun]) -> str:
        """Returns the name for a `Standing`. What a run does not tell stays as it was known."""
        in_force = {check.label for check in self._job.shared_checks}
        by_check = {label: known for label, known in self.by_check.items() if label in in_force}
        for run in (run for run in runs if run.is_per_test):
            outcomes = ratchet.carried_over(self.of(run.check.label).outcomes, run.outcomes)
            by_check[run.check.label] = Known(outcomes, was_red=not run.exited_0)
        return self._store(by_check)

    def _store(self, by_check: _ByCheck) -> str:
        if not by_check:
            return ""
        document = {
            label: {
                "wasRed": known.was_red,
                **{outcome: sorted(having(outcome, known.outcomes)) for outcome in OUTCOMES},
            }
            for label, known in by_check.items()
        }
        content = json.dumps(document, indent=0).encode()
        self._journal.store.hold(self._path(_name_of(content)), content)
        return _name_of(content)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _read(self, name: str) -> _ByCheck:
        """A file is named after its content, so one that an agent has edited is not believed."""
        content = self._path(name).read_bytes() if name.isalnum() and self._path(name).is_file() else b""
        if _name_of(content) != name:
            return {}
        self._journal.store.hold(self._path(name), content)
        by_check = {}
        for label, row in files.json_or_none(content).items():
            outcomes: dict[str, TestOutcome] = {test: outcome for outcome in OUTCOMES for test in row[outcome]}
            by_check[label] = Known(outcomes, row["wasRed"])
        return by_check

    def adopt(self, standing: Standing, owed: Collection[str] = ()) -> None:
        """From now on, tasks are held to these results. The caller saves the job."""
        job, before, earlier = self._job, self.by_check, self._job.standing
        job.standing = standing
        if not (earlier and earlier.results == standing.results and before):
            self._known = self._read(standing.results)
            self._note_what_broke(before, self._known, owed)
            self._settle_debts(before, self._known)
            self._remove_unused(earlier)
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
        outcomes = ratchet.merged(known.outcomes for known in now.values())
        job.tests_to_repair = unique(test for test in job.tests_to_repair if is_broken(test, outcomes))
        job.tests_broken_by_user = unique(test for test in job.tests_broken_by_user if is_broken(test, outcomes))

    def _settle_debts(self, before: _ByCheck, now: _ByCheck) -> None:
        debtors = [task for task in self._job.tasks if task.owed_tests]
        if not (debtors and now):
            return
        outcomes_before, outcomes_now = (
            ratchet.merged(known.outcomes for known in each.values()) for each in (before, now)
        )
        for task in debtors:
            left, dropped = ratchet.debt(task.owed_tests, outcomes_before, outcomes_now)
            if dropped:
                self._journal.flag(
                    task,
                    Flag("checks", f"Tests that it added were deleted or skipped before they passed: {some(dropped)}."),
                )
            transitions.settle_debt(task, tuple(left), is_paid=not dropped)
            if task.verified:
                self._journal.say(f"  {task.id} verified: the tests that it added now pass", "good")

    def _remove_unused(self, earlier: Standing | None) -> None:
        """The last one stays too, since tasks.json names it until it is saved."""
        verdicts = (task.work.verdict for task in self._job.tasks if task.work)
        used = {each.results for each in (self._job.standing, earlier, *verdicts) if each}
        for path in self._folder.glob("*.json"):
            if path.stem not in used:
                self._journal.store.release(path)


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
