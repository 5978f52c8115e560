"""What is known of each test on the tree that tasks build on, and which tests are owed."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..checks import ratchet
from ..checks.ratchet import Known
from ..checks.results import OUTCOMES, TestOutcome, having
from ..checks.running import CheckRun
from ..model.records import Standing
from ..model.text import some, unique
from ..model.work import Verdict, Work
from ..system import files
from ..workspace.base import Workspace
from . import transitions
from .journal import Journal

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
        self._once_red: dict[str, set[str]] = defaultdict(set)  # in this call

    @property
    def _by_check(self) -> _ByCheck:
        if self._known is None:
            self._known = self._read(self._job.standing.results if self._job.standing else "")
        return self._known

    def of(self, label: str) -> Known:
        return self._by_check.get(label, Known({}))

    def has_results(self, label: str) -> bool:
        return label in self._by_check

    def once_red(self, label: str) -> set[str]:
        return self._once_red[label]

    @property
    def are_lost(self) -> bool:
        return bool(self._job.standing and self._job.standing.results and not self._by_check)

    async def are_of(self, work: Work, workspace: Workspace) -> bool:
        """Whether they were measured on the work's base."""
        standing = self._job.standing
        return bool(standing and self._by_check and await workspace.is_same_tree(standing.commit, work.base))

    def are_still_of(self, standing: Standing | None) -> bool:
        """Another task may land at any time, and its results then take their place."""
        return standing is not None and standing == self._job.standing

    def allow(self, verdict: Verdict) -> bool:
        """Whether its results are no worse than what is known by now."""
        results = self._read(verdict.results)
        return all(
            label in results and ratchet.is_no_worse(results[label], known, verdict.owed)
            for label, known in self._by_check.items()
            if label in verdict.checks
        )

    def red(self) -> Red:
        shared = {check.label: self.of(check.label) for check in self._job.shared_checks if check.ratchet}
        tests = unique(test for known in shared.values() for test in having("failed", known.outcomes))
        otherwise = [
            label for label, known in shared.items() if known.was_red and "failed" not in known.outcomes.values()
        ]
        return Red(tests, otherwise)

    def flag_broken_by_others(self, label: str, failing: Iterable[str]) -> None:
        if broken := [test for test in failing if self.of(label).outcomes.get(test) == "passed"]:
            finding = "Changes that are no task's broke these tests, which are tolerated since"
            self._journal.flag(None, f"{finding}: {some(broken)}.")

    def write(self, runs: Iterable[CheckRun]) -> str:
        """Returns the name for a `Standing`. What a run does not tell stays as it was known."""
        in_force = {check.label for check in self._job.shared_checks}
        by_check = {label: known for label, known in self._by_check.items() if label in in_force}
        for run in (run for run in runs if run.is_per_test):
            outcomes = ratchet.carried_over(self.of(run.check.label).outcomes, run.outcomes)
            by_check[run.check.label] = Known(outcomes, was_red=not run.exited_0)
        return self._store(by_check)

    def allow_to_fail(self, tests: Sequence[str]) -> None:
        """For those that a task turned green, once its work is taken out. The caller saves the job."""
        standing, by_check = self._job.standing, {}
        for label, known in self._by_check.items():
            red: dict[str, TestOutcome] = {test: "failed" for test in tests if test in known.outcomes}
            by_check[label] = Known({**known.outcomes, **red}, known.was_red or bool(red))
        if standing and by_check:
            self._job.standing, self._known = standing._replace(results=self._store(by_check)), by_check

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

    def adopt(self, standing: Standing) -> None:
        """From now on, tasks are held to these results. The caller saves the job."""
        before, earlier = self._by_check, self._job.standing
        self._job.standing = standing
        if earlier and earlier.results == standing.results and before:
            return
        self._known = self._read(standing.results)
        for label, known in before.items():
            self._once_red[label].update(having("failed", known.outcomes))
        self._settle_debts(before, self._known)
        self._remove_unused(earlier)

    def _settle_debts(self, before: _ByCheck, now: _ByCheck) -> None:
        debtors = [task for task in self._job.tasks if task.owed_tests]
        if not (debtors and now):
            return
        outcomes_before, outcomes_now = _merged(before.values()), _merged(now.values())
        for task in debtors:
            left, dropped = ratchet.debt(task.owed_tests, outcomes_before, outcomes_now)
            if dropped:
                self._journal.flag(
                    task, f"Tests that it added were deleted or skipped before they passed: {some(dropped)}."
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


def _merged(knowns: Iterable[Known]) -> dict[str, TestOutcome]:
    """Where two checks run the same test, a failure counts."""
    merged: dict[str, TestOutcome] = {}
    for known in knowns:
        merged.update({test: outcome for test, outcome in known.outcomes.items() if merged.get(test) != "failed"})
    return merged
