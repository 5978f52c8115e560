"""Old tests on the new code. What fails, is newly skipped or leaves fewer tests than before has to be declared."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..state.records import Flag
from ..text import one_line, some
from . import ratchet
from .claim import Claim
from .conventions import linters_in, runs_no_tests
from .declarations import Objection, is_declared
from .one_check import CheckRun
from .results import group_of, groups_of, having, is_broken, is_group
from .scripts import expand_command
from .spare import Spare
from .split import Split

# How pytest, unittest, Vitest and Jest say that an expected failure has passed.
_UNEXPECTED_PASS = re.compile(
    r"(Error: |Failed: )?(\[XPASS|Unexpected success|Expect test to fail|Failing test passed)"
)
_MOST_NAMED = 50


class Findings(NamedTuple):
    objections: list[Objection]
    gone: list[str]  # tests that ran before, and are not there under their name any more
    flags: list[Flag]


async def compare(claim: Claim, split: Split, runs: Sequence[CheckRun], spare: Spare) -> Findings:
    """`runs` are those of the checks on the work."""
    found = Findings([], [], [])
    held = [run for run in runs if run.check.kind == "command" and run.check.label not in claim.new_checks]
    for now in (run for run in held if run.result.passed):
        old = await _run_as_it_was(claim, split, now, spare)
        for objection in await _failures(claim, split, now, old, spare) if old else ():
            if is_declared(objection, claim.declared) or not await _is_the_slots_fault(claim, now, objection, spare):
                found.objections.append(objection)
            else:
                found.flags.append(
                    Flag(
                        "checks",
                        f"{objection}. That happens on the old code too, with the new dependencies or in a slot.",
                    )
                )
        await _find_lost_tests(claim, split, now, old if split.of_existing_tests else None, spare, found)
    if not any(run.is_per_test for run in runs):
        _find_lost_files(split, found)
    with_results = [run.check.target for run in held if run.is_per_test]
    unseen = [
        command
        for command in (*(run.check.target for run in held), *claim.later_commands)
        if command not in with_results
    ]
    if scripts := split.edited_scripts(unseen):
        found.flags.append(
            Flag(
                "checks",
                f"It edits what a check runs, and no results show that as much is checked: {some(scripts)}.",
                tuple(scripts),
            )
        )
    return found


async def _run_as_it_was(claim: Claim, split: Split, now: CheckRun, spare: Spare) -> CheckRun | None:
    """Returns None if the work changes nothing that the check depends on."""
    check, only = now.check, list[str]()
    commands = expand_command(split.folder, check.target)
    if runs_no_tests(commands):  # a linter is meant to judge the new tests
        versions = split.old_versions("script", "settings") if linters_in(commands) else split.old_versions("script")
    elif split.of_existing_tests:
        versions = split.old_tests(check.target)
    else:
        # A new test file could patch the code as it is loaded, and so turn old tests green.
        were_red = (test for test in having("passed", now.outcomes) if claim.was_red(test, check))
        only = [test for test in were_red if not split.holder_of(test)]
        versions = split.old_tests(check.target) if only else {}
    if not versions:
        return None

    def needs_no_second_run(old: CheckRun) -> set[str]:
        objections = _failing_tests(split, now, old)
        return set(old.outcomes).difference(
            *(each.tests for each in objections if not is_declared(each, claim.declared))
        )

    return await spare.run("Old tests on the new code", check, claim.work.commit, versions, only, needs_no_second_run)


async def _failures(claim: Claim, split: Split, now: CheckRun, old: CheckRun, spare: Spare) -> list[Objection]:
    check, edits = now.check, split.of_existing_tests
    failing = having("failed", old.outcomes)
    is_new = check.label not in claim.passed_before and split.brings_what_is_named_in(check.target)
    if is_new and all(map(is_group, failing)):
        return []
    if old.is_per_test and failing:
        return _failing_tests(split, now, old)
    if old.exited_0 or not (edits and now.exited_0):
        return []
    if old.is_per_test:
        # No old test fails, and yet the check does. A coverage limit does that without the new tests.
        versions = split.old_versions("script", "settings")
        if old.ran_no_test or not versions:
            return []
        old = await spare.run("New tests and code, with the old settings", check, claim.work.commit, versions)
        if old.exited_0 or having("failed", old.outcomes):
            return []
        edits = [edit for edit in edits if edit.path in versions]
    first, *others = [edit.path for edit in edits]
    deed = f"`{one_line(check.label)}` fails with {some([first, *others])} as before this work"
    return [Objection(first, deed, other_paths=tuple(others), detail=old.result.output_tail[-2000:])]


def _failing_tests(split: Split, now: CheckRun, old: CheckRun) -> list[Objection]:
    still_red, details = ratchet.old_failures(old.outcomes, now.outcomes), old.tests.details
    tests = [
        test
        for test in having("failed", old.outcomes)
        if not (test in still_red or split.is_in_a_new_file(test) or _UNEXPECTED_PASS.match(details.get(test, "")))
    ]
    return _by_file(tests, split, "with this file as it was, tests fail on the new code", details)


async def _is_the_slots_fault(claim: Claim, now: CheckRun, objection: Objection, spare: Spare) -> bool:
    """Says whether what passed before the work fails in the spare slot even without it."""
    before = claim.outcomes_before(now.check)
    was_green = all(
        before.get(test) == "passed" or test in groups_of(having("passed", before)) for test in objection.tests
    )
    if not (was_green and now.check.label in claim.passed_before):
        return False
    base = await spare.run_on_base(now.check, claim.work)
    if base.is_per_test and objection.tests:
        return all(is_broken(test, base.outcomes) for test in objection.tests)
    return not (base.exited_0 or having("failed", before))


async def _find_lost_tests(
    claim: Claim, split: Split, now: CheckRun, old: CheckRun | None, spare: Spare, found: Findings
) -> None:
    if not now.tests.is_whole:
        return
    before = claim.outcomes_before(now.check)
    if not claim.is_before_of_base and ratchet.no_longer_run(before, now.outcomes):
        before = (await spare.run_on_base(now.check, claim.work)).outcomes
    elif not before and old and old.is_per_test:
        before = old.outcomes
    lost = ratchet.no_longer_run(before, now.outcomes)
    absent = [test for test in lost if test not in now.outcomes]
    arrived = [test for test, outcome in now.outcomes.items() if test not in before and outcome != "skipped"]
    moved = ratchet.moves(absent, arrived)
    gone = [test for test in absent if test not in moved]
    found.gone.extend(gone)
    found.objections.extend(_by_file([test for test in lost if test in now.outcomes], split, "tests are now skipped"))
    if len(absent) > len(arrived):
        found.objections.extend(_by_file(gone, split, "there are fewer tests, and these no longer run"))


def _find_lost_files(split: Split, found: Findings) -> None:
    """Where no check names its tests, the test files stand for them."""
    test_files = [edit for edit in split.edits if edit.kind == "tests"]
    deleted = [edit.path for edit in test_files if edit.old_text.strip() and not edit.new_text.strip()]
    found.gone.extend(deleted)
    if len(deleted) > sum(edit.is_new for edit in test_files):
        found.objections.extend(Objection(path, "this test file was deleted") for path in deleted)


def _by_file(tests: Sequence[str], split: Split, deed: str, details: Mapping[str, str] = {}) -> list[Objection]:
    """Returns one objection for each file. Settings, helpers and scripts may be the cause of any failure."""
    edits = split.of_existing_tests
    shared = tuple(edit.path for edit in edits if edit.kind != "tests")
    test_files = {edit.path for edit in edits if edit.kind == "tests"}
    grouped: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        holder = split.holder_of(test)
        grouped[holder.path if holder else next(iter(shared), group_of(test))].append(test)
    objections = []
    for path, found in grouped.items():
        # Where nothing says which file has the test, as for a package that does not build, any of them may.
        others = shared if path in test_files else tuple(edit.path for edit in edits)
        detail = "\n".join(f"{test}\n{details[test]}" for test in found[:3] if test in details)
        objections.append(Objection(path, f"{deed} ({some(found, _MOST_NAMED)})", tuple(found), others, detail))
    return objections
