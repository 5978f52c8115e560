"""Old tests on the new code. What fails, is newly skipped or leaves fewer tests than before has to be declared.

Throughout, `now` is the run of a check on the work, and `old` is its run on the new code with the old tests.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..state.records import Flag
from ..text import one_line, some
from . import ratchet
from .claim import Claim, Objection
from .one_check import CheckRun
from .results import Outcomes, group_of, groups_of, having, is_broken, is_group
from .scripts import expand_command, linters_in, runs_no_tests
from .spare import Spare
from .split import Split

# How pytest, unittest, Vitest and Jest say that an expected failure has passed.
_UNEXPECTED_PASS = re.compile(
    r"(Error: |Failed: )?(\[XPASS|Unexpected success|Expect test to fail|Failing test passed)"
)
_MOST_NAMED = 50


@dataclass
class Findings:
    objections: list[Objection] = field(default_factory=list)  # each rejects the work, unless it is declared
    gone: list[str] = field(default_factory=list)  # tests that ran before, and are not there under their name now
    flags: list[Flag] = field(default_factory=list)


async def run_old_tests(claim: Claim, split: Split, runs: Sequence[CheckRun], spare: Spare) -> Findings:
    """Finds out whether the checks pass only because the work changed them. `runs` are their runs on the work."""
    comparison = _Comparison(claim, split, spare)
    of_old_checks = [run for run in runs if run.check.kind == "command" and run.check.label not in claim.new_checks]
    for now in of_old_checks:
        if now.result.passed:
            await comparison.compare(now)
    if not any(run.is_per_test for run in runs):
        comparison.count_test_files()
    comparison.flag_edited_scripts(of_old_checks)
    return comparison.found


class _Comparison:
    """Compares each check with what it was before the work, and collects what it finds."""

    def __init__(self, claim: Claim, split: Split, spare: Spare) -> None:
        self.claim = claim
        self.split = split
        self.spare = spare
        self.found = Findings()

    async def compare(self, now: CheckRun) -> None:
        old = await self._run_with_old_tests(now)
        for objection in await self._failures(now, old) if old else ():
            if objection.is_declared(self.claim.declared) or not await self._fails_on_the_base_too(now, objection):
                self.found.objections.append(objection)
            else:
                text = f"{objection}. That happens on the old code too, with the new dependencies or in a slot."
                self.found.flags.append(Flag(text))
        if now.tests.is_whole:
            self._count_tests(await self._outcomes_before(now, old), now.outcomes)

    async def _run_with_old_tests(self, now: CheckRun) -> CheckRun | None:
        """Returns None if the work changes nothing that the check depends on."""
        claim, split, check = self.claim, self.split, now.check
        commands = expand_command(split.folder, check.target)
        only: list[str] = []
        if runs_no_tests(commands):  # such a check is meant to judge the new tests
            versions = split.old_versions("script")
            if linters_in(commands):
                versions.update(split.old_versions("settings"))
        elif split.edits_to_old_tests:
            versions = split.old_tests(check.target)
        else:
            # A new test file could patch the code as it is loaded, and so turn old tests green.
            were_red = (test for test in having("passed", now.outcomes) if claim.was_red(test, check))
            only = [test for test in were_red if not split.edit_with(test)]
            versions = split.old_tests(check.target) if only else {}
        if not versions:
            return None

        def harmless(old: CheckRun) -> set[str]:
            """Only a failure that would reject the work is worth a second run."""
            undeclared = [each for each in self._failing_tests(now, old) if not each.is_declared(claim.declared)]
            return set(old.outcomes).difference(*(each.tests for each in undeclared))

        return await self.spare.run("Old tests on the new code", check, claim.work.commit, versions, only, harmless)

    async def _failures(self, now: CheckRun, old: CheckRun) -> list[Objection]:
        check, failing = now.check, having("failed", old.outcomes)
        is_new = check.label not in self.claim.passed_before and self.split.adds_what_is_named_in(check.target)
        if is_new and all(map(is_group, failing)):
            return []
        if old.is_per_test and failing:
            return self._failing_tests(now, old)
        if old.exited_0 or not (self.split.edits_to_old_tests and now.exited_0):
            return []
        if old.is_per_test:
            return await self._failure_with_old_settings(old)
        return [_failing_check(old, [edit.path for edit in self.split.edits_to_old_tests])]

    def _failing_tests(self, now: CheckRun, old: CheckRun) -> list[Objection]:
        still_red, details = ratchet.old_failures(old.outcomes, now.outcomes), old.tests.details
        tests = [
            test
            for test in having("failed", old.outcomes)
            if test not in still_red
            and not self.split.is_in_a_new_file(test)
            and not _UNEXPECTED_PASS.match(details.get(test, ""))
        ]
        return self._by_file(tests, "with this file as it was, tests fail on the new code", details)

    async def _failure_with_old_settings(self, old: CheckRun) -> list[Objection]:
        """Explains a check that fails although no old test does. A coverage limit only needs the new tests back."""
        versions = self.split.old_versions("script", "settings")
        if old.ran_no_test or not versions:
            return []
        title = "New tests and code, with the old settings"
        run = await self.spare.run(title, old.check, self.claim.work.commit, versions)
        return [] if run.exited_0 or having("failed", run.outcomes) else [_failing_check(run, list(versions))]

    async def _fails_on_the_base_too(self, now: CheckRun, objection: Objection) -> bool:
        """Says whether what passed before the work fails in the spare slot even without it, as after an upgrade."""
        before = self.claim.outcomes_before(now.check)
        passed = having("passed", before)
        was_green = set(objection.tests) <= {*passed, *groups_of(passed)}
        if not (was_green and now.check.label in self.claim.passed_before):
            return False
        base = await self.spare.run_on_base(now.check, self.claim.work)
        if base.is_per_test and objection.tests:
            return all(is_broken(test, base.outcomes) for test in objection.tests)
        return not (base.exited_0 or having("failed", before))

    async def _outcomes_before(self, now: CheckRun, old: CheckRun | None) -> Outcomes:
        """Returns the tests that the check had before the work. Stale results are not held against it."""
        before = self.claim.outcomes_before(now.check)
        if not self.claim.is_before_of_base and ratchet.no_longer_run(before, now.outcomes):
            return (await self.spare.run_on_base(now.check, self.claim.work)).outcomes
        if not before and old and old.is_per_test and self.split.edits_to_old_tests:
            return old.outcomes
        return before

    def _count_tests(self, before: Outcomes, now: Outcomes) -> None:
        """Objects to newly skipped tests, and to absent ones unless as many have been added."""
        lost = ratchet.no_longer_run(before, now)
        skipped = [test for test in lost if test in now]
        absent = [test for test in lost if test not in now]
        added = [test for test, outcome in now.items() if test not in before and outcome != "skipped"]
        moved = ratchet.moves(absent, added)
        gone = [test for test in absent if test not in moved]
        self.found.gone += gone
        self.found.objections += self._by_file(skipped, "tests are now skipped")
        if len(absent) > len(added):
            self.found.objections += self._by_file(gone, "there are fewer tests, and these no longer run")

    def count_test_files(self) -> None:
        """Objects to deleted test files unless as many have been added. This serves where no check names its tests."""
        test_files = [edit for edit in self.split.edits if edit.kind == "tests"]
        deleted = [edit.path for edit in test_files if edit.old_text.strip() and not edit.new_text.strip()]
        self.found.gone += deleted
        if len(deleted) > sum(edit.is_new for edit in test_files):
            self.found.objections += [Objection(path, "this test file was deleted") for path in deleted]

    def flag_edited_scripts(self, runs: Sequence[CheckRun]) -> None:
        """Flags an edit to the script of a check that names no tests, or that only runs later."""
        commands = {*(run.check.target for run in runs), *self.claim.later_commands}
        commands -= {run.check.target for run in runs if run.is_per_test}
        if scripts := sorted({path for command in commands for path in self.split.edited_scripts(command)}):
            text = f"It edits what a check runs, and no results show that as much is checked: {some(scripts)}."
            self.found.flags.append(Flag(text))

    def _by_file(self, tests: Sequence[str], reason: str, details: Mapping[str, str] = {}) -> list[Objection]:
        """Returns one objection for each file. Settings, helpers and scripts may be the cause of any failure."""
        edits = self.split.edits_to_old_tests
        shared = tuple(edit.path for edit in edits if edit.kind != "tests")
        test_files = {edit.path for edit in edits if edit.kind == "tests"}
        by_path: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            edit = self.split.edit_with(test)
            by_path[edit.path if edit else next(iter(shared), group_of(test))].append(test)
        objections = []
        for path, found in by_path.items():
            # Where nothing says which file has the test, as for a package that does not build, any of them may.
            others = shared if path in test_files else tuple(edit.path for edit in edits)
            detail = "\n".join(f"{test}\n{details[test]}" for test in found[:3] if test in details)
            objections.append(Objection(path, f"{reason} ({some(found, _MOST_NAMED)})", tuple(found), others, detail))
        return objections


def _failing_check(run: CheckRun, paths: Sequence[str]) -> Objection:
    reason = f"`{one_line(run.check.label)}` fails with {some(paths)} as before this work"
    return Objection(paths[0], reason, other_paths=tuple(paths[1:]), detail=run.result.output_tail[-2000:])
