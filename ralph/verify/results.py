"""What a run of a check says, test by test.

A test is known as `GROUP::NAME`, where the group is its file or its package. A group alone stands for a file that could
not be loaded, or a package that could not be built, so that none of its tests ran.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from ..state.records import CheckResult
from ..text import one_line, printable

TestOutcome = Literal["passed", "skipped", "failed"]
Outcomes = Mapping[str, TestOutcome]

OUTCOMES: tuple[TestOutcome, ...] = ("passed", "skipped", "failed")
# The group for a failure that kept every test from running.
WHOLE_SUITE = "(the build)"

MOST_TESTS = 500_000
_MOST_DETAILS = 5000
_DETAIL_CHARACTERS = 600
_LONGEST_NAME = 1000


class UnusableReport(Exception):
    """The message says why, as a clause."""


class Results:
    def __init__(self) -> None:
        self.outcomes: dict[str, TestOutcome] = {}
        self.details: dict[str, str] = {}  # why a test failed
        self.is_reported = False  # a test runner has spoken, if only to say that it found no test
        self.is_whole = True  # False where only part of the output was seen, so that only failures mean anything

    def add(self, group: str, name: str, outcome: TestOutcome, detail: str = "") -> None:
        """Adds a test. If several share a name, a failure counts over a pass, and a pass over a skip."""
        test = (f"{group}::{name}" if name else group)[:_LONGEST_NAME]
        self.is_reported = True
        if self.outcomes.get(test, "skipped") == "skipped" or outcome == "failed":
            self.outcomes[test] = outcome
        if outcome == "failed" and detail and len(self.details) < _MOST_DETAILS:
            self.details.setdefault(test, _shortened(detail.strip()))
        if len(self.outcomes) > MOST_TESTS:
            raise UnusableReport(f"it has over {MOST_TESTS:,} tests")


def _shortened(text: str) -> str:
    half = _DETAIL_CHARACTERS // 2
    return text if len(text) <= _DETAIL_CHARACTERS else f"{text[:half]}\n...\n{text[-half:]}"


def having(outcome: TestOutcome, outcomes: Outcomes) -> list[str]:
    return [test for test, found in outcomes.items() if found == outcome]


def group_of(test: str) -> str:
    return test.partition("::")[0]


def is_group(test: str) -> bool:
    return "::" not in test


def short_name(test: str) -> str:
    """Returns the name as it is written in its file: without its group, class, suite or parameters."""
    name = re.sub(r"(?<=\w)\[.*\]$", "", test.partition("::")[2] or test, flags=re.DOTALL)
    return re.split(r"::| > ", name)[-1]


def function_name(test: str) -> str:
    """A subtest of Go's, and a case of JUnit's, is written in the function that it is named after."""
    name = short_name(test)
    return name if " " in name.partition("(")[0] else re.split("[/(]", name)[0]


def is_broken(test: str, outcomes: Outcomes) -> bool:
    """Says whether the test failed, or could not run because its file or package did."""
    if test in outcomes:
        return outcomes[test] == "failed"
    return "failed" in (outcomes.get(group_of(test)), outcomes.get(WHOLE_SUITE))


def is_same_file(group: str, path: str) -> bool:
    """A runner names a file from its own root, which may be above or below the workspace."""
    return f"/{path}".endswith(f"/{group}") or f"/{group}".endswith(f"/{path}")


def groups_of(tests: Iterable[str]) -> set[str]:
    return set(map(group_of, tests))


def failures(results: Sequence[CheckResult]) -> str:
    """Returns what failed, for the next attempt and for the user. Checks often run the same tests, which come once."""
    failed = [result for result in results if result.enforced and not result.passed]
    reports, told = [], set[str]()
    for result in failed:
        how = f" with exit status {result.exit_code}" if result.exit_code else ""
        causes = {test.name for test in result.failed_tests} or {result.output_tail}
        evidence = _evidence(result, room=max(12_000 // len(failed), 300))
        reports.append(f"{result.command} failed{how}" + (", in the same way." if causes <= told else f":\n{evidence}"))
        told |= causes - {""}
    return "\n\n".join(reports)


def _evidence(result: CheckResult, room: int) -> str:
    """Returns why a check failed. The tests that count come last, since the output may be full of old red ones."""
    if not (result.tests and result.failed_tests):
        return result.output_tail[-room:] or "(no output)"
    details = "\n".join(f"{test.name}\n{test.detail}" for test in result.failed_tests[:5] if test.detail)
    is_output_misleading = bool(result.tests.tolerated and details)
    counted = result.tests.failed - result.tests.tolerated
    names = [one_line(test.name) for test in result.failed_tests]
    more = [f"and {counted - len(names)} more"] if counted > len(names) else []
    shown = details if is_output_misleading else result.output_tail
    return "\n".join([printable(shown)[-room:], "The tests that fail, and count:", *names, *more])
