"""What is put to `verify`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..state.records import Check, Evidence, Occasion
from ..state.work import Work
from ..workspace.secrets import Secrets
from .ratchet import Known
from .results import WHOLE_SUITE, Outcomes, group_of, is_broken


class Claim(NamedTuple):
    """Somebody says that this work is done. Checks go by their labels."""

    work: Work
    checks: Sequence[Check]
    before: Mapping[str, Known]  # the outcome of each test, by check, as it was last measured
    is_before_of_base: bool  # if not, the base is measured before anything is held against the work
    passed_before: Collection[str] = ()  # checks that accepted the base
    failed_before: Collection[str] = ()  # checks, and tests outside `before`, that failed on the base
    new_checks: Collection[str] = ()  # which the work has brought, so that they have no old version
    later_commands: Sequence[str] = ()  # of checks that will judge later work
    declared: Sequence[str] = ()  # sentences that name the tests or files which were changed on purpose
    criteria: Sequence[str] = ()
    evidence: Sequence[Evidence] = ()
    may_add_red_tests: bool = False  # their code is still to come
    must_pass: Collection[str] = ()  # tests that count although they were red before
    proof: Sequence[str] | None = None  # if that is known already
    occasion: Occasion = "attempt"
    subject: str = ""  # what the user calls the work
    secrets: Secrets | None = None  # which it may not add to any file

    def outcomes_before(self, check: Check) -> Outcomes:
        return self.before.get(check.label, Known({})).outcomes

    def was_red(self, test: str, check: Check) -> bool:
        return is_broken(test, self.outcomes_before(check)) or any(
            name in self.failed_before for name in (test, group_of(test), WHOLE_SUITE)
        )
