"""The ratchet: what passed must still pass, new tests must pass, and a test that has turned green stays green."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Callable, NamedTuple

from ..state.records import FailedTest, TestCounts
from .one_check import CheckRun
from .results import WHOLE_SUITE, Outcomes, Results, group_of, groups_of, having, is_broken, is_group, short_name

_MOST_FAILURES_NAMED = 20

PickTests = Callable[[CheckRun], Collection[str]]


class Known(NamedTuple):
    """What a check said of the code that a task builds on."""

    outcomes: Outcomes
    was_red: bool = False  # by its exit status, which a coverage limit or a linter in the same script decides too


class Tolerance(NamedTuple):
    """Says which failures do not count against a check that has the ratchet."""

    before: Mapping[str, Known] = {}  # by the check's label; what was red then may stay red
    may_fail: PickTests = lambda run: ()  # picks further tests, such as those that are written ahead of their code
    must_pass: Collection[str] = ()  # tests that count in any case


STRICT = Tolerance()


def judge(run: CheckRun, tolerance: Tolerance, also_tolerated: Collection[str] = ()) -> CheckRun:
    """Decides by its tests whether a run has passed. A failed test counts even if the check exits 0, as in a pipe."""
    if not run.tests.is_reported:
        return run
    counted = failing = having("failed", run.outcomes)
    is_status_fine = run.exited_0
    if run.check.ratchet and run.is_per_test:
        known = tolerance.before.get(run.check.label, Known({}))
        tolerated = old_failures(run.outcomes, known.outcomes).union(tolerance.may_fail(run))
        tolerated = tolerated.difference(tolerance.must_pass).union(also_tolerated)
        counted = [test for test in failing if test not in tolerated]
        # If it exited 0 in spite of red tests, as Maven is told to, then any other status has another cause.
        tests_explain_status = bool(failing) and "failed" not in known.outcomes.values()
        is_status_fine = run.exited_0 or known.was_red or tests_explain_status

    passed, skipped = len(having("passed", run.outcomes)), len(having("skipped", run.outcomes))
    named = (FailedTest(test, run.tests.details.get(test, "")) for test in counted[:_MOST_FAILURES_NAMED])
    result = run.result._replace(
        passed=is_status_fine and not counted,
        tests=TestCounts(passed, len(failing), skipped, len(failing) - len(counted)),
        failed_tests=tuple(named),
    )
    return run._replace(result=result)


def old_failures(now: Outcomes, known: Outcomes) -> set[str]:
    """Returns the failing tests that were failing before, here or in another file."""
    failing = having("failed", now)
    same = {test for test in failing if is_broken(test, known)}
    gone = [test for test in having("failed", known) if test not in now and not is_broken(test, now)]
    arrived = [test for test in failing if test not in known and test not in same]
    return same.union(moves(gone, arrived).values())


def moves(gone: Iterable[str], arrived: Iterable[str]) -> dict[str, str]:
    """Pairs tests that are gone with new ones of the same name."""
    free = defaultdict(list)
    for test in arrived:
        free[short_name(test)].append(test)
    return {test: free[short_name(test)].pop(0) for test in gone if free[short_name(test)]}


def merged(runs: Iterable[Outcomes]) -> Outcomes:
    """Where two checks run the same test, a failure counts over a pass, and a pass over a skip."""
    results = Results()
    for outcomes in runs:
        for test, outcome in outcomes.items():
            results.add(test, "", outcome)
    return results.outcomes


def no_longer_run(before: Outcomes, now: Outcomes) -> list[str]:
    """Returns the tests that are now skipped or absent, though not because their file or package fails."""
    loaded = groups_of(test for test, outcome in now.items() if outcome != "skipped")
    return [
        test
        for test, outcome in before.items()
        if outcome != "skipped" and now.get(test, "skipped") == "skipped" and not is_broken(test, now)
        if test != WHOLE_SUITE and test not in loaded
    ]


def is_no_worse(now: Known, before: Known, owed: Collection[str]) -> bool:
    """Says whether results that were judged against older ones would also pass against `before`."""
    failing = set(having("failed", now.outcomes))
    has_turned_red = now.was_red and not (failing or before.was_red)
    own_debt = [test for test in owed if before.outcomes.get(test) != "passed"]  # else another task has brought it
    has_new_failures = failing.difference(old_failures(now.outcomes, before.outcomes), own_debt)
    return not (has_turned_red or has_new_failures or no_longer_run(before.outcomes, now.outcomes))


def carried_over(before: Outcomes, now: Outcomes) -> Outcomes:
    """While a package cannot be built, its tests keep their old outcomes, to be held to once it can."""
    waiting = {test: before[test] for test in before if test not in now and not is_group(test) and is_broken(test, now)}
    return {**now, **waiting} if waiting else now


class Debt(NamedTuple):
    left: list[str]  # still failing
    dropped: list[str]  # deleted or skipped, and so never to pass


def debt(owed: Collection[str], before: Outcomes, now: Outcomes) -> Debt:
    """Returns what has become of owed tests. The tests of an owed file that now loads are owed in its place."""
    arrived = [test for test in now if test not in before]
    gone = no_longer_run(dict.fromkeys(owed, "failed"), now)
    moved = moves([test for test in gone if test not in now], arrived)
    uncovered = [test for test in arrived if group_of(test) in owed or WHOLE_SUITE in owed]
    candidates = dict.fromkeys([*owed, *moved.values(), *uncovered])
    return Debt([test for test in candidates if is_broken(test, now)], [test for test in gone if test not in moved])
