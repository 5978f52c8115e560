"""Which acceptance criteria are shown: those for which all that the author names has run and passed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..state.records import Shown
from ..text import unique
from . import ratchet
from .claim import Claim
from .one_check import CheckRun
from .results import Outcomes, having

_MOST_NAMED = 10


def shown_criteria(claim: Claim, runs: Sequence[CheckRun]) -> tuple[Shown, ...]:
    if not claim.evidence:
        return ()
    tests = ratchet.merged(run.outcomes for run in runs)
    checks: Outcomes = {run.check.label: "passed" if _has_passed_whole(run) else "failed" for run in runs}
    before = ratchet.merged(each.outcomes for each in claim.before.values())
    passed_before = {*claim.passed_before, *having("passed", before)}
    shown = []
    for number, text in enumerate(claim.criteria, 1):
        names = [name for each in claim.evidence if each.criterion == number for name in each.tests]
        if passed := _passed_evidence(names, tests, checks):
            shown.append(Shown(text, passed, tuple(name for name in passed if name in passed_before)))
    return tuple(shown)


def _passed_evidence(names: Sequence[str], tests: Outcomes, checks: Outcomes) -> tuple[str, ...]:
    """Returns the tests and checks that the names stand for, or none if any name is unknown, skipped or failed."""
    meant = [_meant_by(name, tests, checks) for name in names]
    if not all("passed" in each.values() and "failed" not in each.values() for each in meant):
        return ()
    return unique(name for each in meant for name in having("passed", each))[:_MOST_NAMED]


def _has_passed_whole(run: CheckRun) -> bool:
    return run.result.passed and not (run.ran_no_test or having("failed", run.outcomes))


def _meant_by(name: str, tests: Outcomes, checks: Outcomes) -> Outcomes:
    """Returns what matches the name most closely: `test_add` does not also mean `test_add_tax`."""
    for exact in (checks, tests):
        if name in exact:
            return {name: exact[name]}
    whole_word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    in_part = {test: outcome for test, outcome in tests.items() if name in test}
    as_a_word = {test: outcome for test, outcome in in_part.items() if whole_word.search(test)}
    return as_a_word or in_part or {label: outcome for label, outcome in checks.items() if whole_word.search(label)}
