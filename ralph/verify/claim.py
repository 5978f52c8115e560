"""What is put to `verify`, what Ralph may hold against it, and whether its author has declared that."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..state.records import Check, Evidence, Occasion
from ..state.work import Work
from ..text import one_line
from ..workspace.secrets import Secrets
from .ratchet import Known
from .results import WHOLE_SUITE, Outcomes, group_of, is_broken, is_group, short_name

# In a commit's message, this declares a change to tests to `ralph verify`.
DECLARING_TRAILER = "Test-Change"


class Claim(NamedTuple):
    """Work that its author says is done, and all that is known of its checks. Checks go by their labels."""

    work: Work
    checks: Sequence[Check]
    before: Mapping[str, Known]  # the outcome of each test, by check, as it was last measured
    is_before_of_base: bool  # if not, the base is measured before anything is held against the work
    how_to_declare: str  # told to an author who has changed tests without saying so
    passed_before: Collection[str] = ()  # checks that accepted the base
    failed_before: Collection[str] = ()  # checks, and tests outside `before`, that failed on the base
    new_checks: Collection[str] = ()  # checks that the work has brought, and that have no old version
    later_commands: Sequence[str] = ()  # the commands of checks that will judge later work
    declared: Sequence[str] = ()  # sentences that name the tests or files which were changed on purpose
    criteria: Sequence[str] = ()  # the task's acceptance criteria
    evidence: Sequence[Evidence] = ()  # the tests that the author names for each criterion
    may_add_red_tests: bool = False  # more work is to come, which can make them pass
    must_pass: Collection[str] = ()  # tests that count although they were red before
    proof: Sequence[str] | None = None  # the tests that prove the work, if an earlier verdict has found them
    occasion: Occasion = "attempt"
    subject: str = ""  # what the user calls the work
    secrets: Secrets | None = None  # values that the work may not add to any file

    def outcomes_before(self, check: Check) -> Outcomes:
        return self.before.get(check.label, Known({})).outcomes

    def was_red(self, test: str, check: Check) -> bool:
        """Says whether the test failed before the work, or could not run because its file or the build did."""
        has_failed = any(name in self.failed_before for name in (test, group_of(test), WHOLE_SUITE))
        return has_failed or is_broken(test, self.outcomes_before(check))


class Objection(NamedTuple):
    """Something that Ralph holds against the work, and the file that is to blame."""

    path: str
    reason: str
    tests: tuple[str, ...] = ()  # the tests that it concerns, where a runner has named them
    other_paths: tuple[str, ...] = ()  # edited files that may be the cause instead
    detail: str = ""  # what the old test printed, for the agent

    def __str__(self) -> str:
        return f"{one_line(self.path, 1000)}: {self.reason}"

    def is_declared(self, declared: Iterable[str]) -> bool:
        """Says whether the author's sentences name a file that is to blame, or each of the tests."""
        said = "\n".join(declared)
        if any(_names_file(said, path) for path in (self.path, *self.other_paths)):
            return True
        return bool(self.tests) and all(_names_test(said, test) for test in self.tests)


def for_protected(paths: Iterable[str]) -> list[Objection]:
    return [Objection(path, "this path is protected, so the change was undone") for path in paths]


def _names_file(said: str, file: str) -> bool:
    """The file's name is enough, but whatever folders are given with it must be right."""
    name, path = re.escape(posixpath.basename(file)), f"/{file}"
    spellings = rf"{re.escape(file)}|(?:[\w./-]*/)?{name}"
    mentions = re.findall(rf"(?<![\w./-])(?:{spellings})(?![\w-]|\.\w|::)", said)
    return any(path.endswith(f"/{each.removeprefix('./')}") or each.endswith(path) for each in mentions)


def _names_test(said: str, test: str) -> bool:
    if is_group(test):
        return _names_file(said, test)
    name = short_name(test)
    return any(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", said) for each in {name, name.partition("/")[0]} if each)
