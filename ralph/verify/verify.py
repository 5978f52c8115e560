"""The verdict on a piece of work: its checks, old tests on the new code, new tests on the old, and each criterion."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..git.trees import is_regular_file
from ..state.records import Flag
from ..state.work import Verdict, Work
from ..system import files
from ..text import one_line, some, unique
from ..workspace.secrets import masked
from ..workspace.slot_pool import SlotPool
from ..workspace.workspace import Workspace, WorkTree
from . import ratchet
from .claim import Claim, Objection, for_protected
from .conventions import MANIFEST
from .criteria import shown_criteria
from .environment import missing_program
from .new_tests import find_proof
from .old_tests import Findings, run_old_tests
from .one_check import CheckRun
from .results import failures, having
from .run_checks import Checker
from .spare import Spare
from .split import Split, split_work

_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
_MOST_BYTES_WITH_MARKERS = 5 * 1024 * 1024
_MOST_GONE_TESTS = 500


class Checked(NamedTuple):
    """A verdict, and what led to it."""

    work: Work  # as the checks have left it
    verdict: Verdict
    runs: Sequence[CheckRun] = ()
    missing_programs: Mapping[str, str] = {}  # by the check that failed for lack of it

    def rejected(self, problem: str) -> Checked:
        return self._replace(verdict=Verdict(self.work.commit, problem=problem))


async def verify(claim: Claim, workspace: Workspace, checker: Checker, slots: SlotPool | None) -> Checked:
    """Judges the work that the workspace holds. Steps 2 and 3 need `slots`, in which to mix old and new files."""
    spare = Spare(slots, workspace, checker) if slots and isinstance(workspace, WorkTree) else None

    # 1. The checks pass.
    split, checked = await _run_checks_until_unchanged(claim, workspace, checker, spare)
    if checked.verdict.problem:
        return checked
    claim, runs = claim._replace(work=checked.work), checked.runs
    if spare:
        await spare.refuse_servers(runs, claim.work.commit)

    # 2. The old tests hold on the new code, or the author has declared which do not.
    findings = await run_old_tests(claim, split, runs, spare) if spare else Findings()
    if undeclared := [each for each in findings.objections if not each.is_declared(claim.declared)]:
        problem = checker.reject(undeclared, claim.occasion, claim.subject)
        return checked.rejected(f"{problem}\n{claim.how_to_declare}")

    # The work is verified by now. The last two steps only decide whether it is also proved.
    # 3. A new test fails on the old code.
    proof = await find_proof(claim, split, runs, spare) if spare and claim.proof is None else claim.proof

    # 4. The tests that the author names for each criterion have passed.
    criteria = shown_criteria(claim, runs)

    verdict = _passing_verdict(claim, split, checked, findings)
    return checked._replace(verdict=verdict._replace(proof=tuple(proof or ()), criteria=criteria))


async def _run_checks_until_unchanged(
    claim: Claim, workspace: Workspace, checker: Checker, spare: Spare | None
) -> tuple[Split, Checked]:
    """A check may change files, as a formatter does. That becomes part of the work, and the checks run once more."""
    split = await split_work(claim, workspace)
    first = await _run_checks(claim, split, workspace, checker, spare)
    if first.verdict.problem or first.work.commit == claim.work.commit:
        return split, first
    if claim.occasion == "queued":
        return split, first.rejected("Its checks change it.")

    checker.recorder.say(f"  {claim.subject} was changed by its checks, so they run again")
    claim = claim._replace(work=first.work)
    split = await split_work(claim, workspace)
    second = await _run_checks(claim, split, workspace, checker, spare)
    if second.verdict.problem or second.work.commit == claim.work.commit:
        return split, second
    flag = Flag("The checks change its files each time they run, so its commit is not quite what they saw.")
    return split, second._replace(verdict=second.verdict._replace(flags=(flag,)))


async def _run_checks(
    claim: Claim, split: Split, workspace: Workspace, checker: Checker, spare: Spare | None
) -> Checked:
    """Runs the checks once. The verdict says no more than what is wrong, if anything is."""
    work = claim.work
    if flaws := await _conflict_markers(split, workspace) + await _added_secrets(claim, split, workspace):
        return Checked(work, Verdict(work.commit, problem=checker.reject(flaws, claim.occasion, claim.subject)))

    tolerance = ratchet.Tolerance(claim.before, partial(_owed, claim, split), claim.must_pass)

    async def red_without_the_work(run: CheckRun) -> set[str]:
        """Returns the tests that fail on the base too, which others may have changed since it was measured."""
        if not spare or (claim.is_before_of_base and run.check.label in claim.before):
            return set()
        base = await spare.run_on_base(run.check, work)
        return ratchet.old_failures(run.outcomes, base.outcomes).difference(claim.must_pass)

    runs = await checker.run_all(
        claim.occasion, claim.checks, workspace, tolerance, claim.subject, red_without_the_work
    )
    checked, violations, _ = await workspace.capture(work, by_checks=True)
    failed = [run for run in runs if run.check.enforced and not run.result.passed]
    problem = failures([run.result for run in failed])
    if problem and work.left_out:
        problem += f"\n\nThe checks see only what git can commit, so these were taken away: {some(work.left_out, 20)}."
    if violations and not problem:
        problem = checker.reject(for_protected(violations), claim.occasion, claim.subject)
    missing = {}
    for run in failed:
        commands = split.expand_before([run.check.target]).text
        if program := missing_program(run.result.output_tail, workspace.folder, commands):
            missing[run.check.label] = program
    return Checked(checked, Verdict(checked.commit, problem=problem), runs, missing)


async def _conflict_markers(split: Split, workspace: Workspace) -> list[Objection]:
    """Finds added conflict markers in the code. Tests may hold some, as those of a tool that merges files do."""
    objections = []
    for path, old, new in split.code_changes:
        file = workspace.folder / path
        if is_regular_file(new) and file.is_file() and file.stat().st_size <= _MOST_BYTES_WITH_MARKERS:
            markers = len(_CONFLICT_MARKER.findall(file.read_bytes()))
            if markers and markers > len(_CONFLICT_MARKER.findall((await workspace.trees.contents([old]))[old])):
                objections.append(Objection(path, "it has conflict markers"))
    return objections


async def _added_secrets(claim: Claim, split: Split, workspace: Workspace) -> list[Objection]:
    """Finds secret values that the work adds to a file or its name."""
    if not claim.secrets:
        return []
    contents = await workspace.trees.contents(
        filter(is_regular_file, (side for _, *sides in split.changes for side in sides))
    )

    def has(value: str, path: str, side: str) -> bool:
        return bool(side) and (value in path or files.to_bytes(value) in contents.get(side, b""))

    return [
        Objection(
            masked(path, claim.secrets),
            f"it has the secret value of {name}; read that from the environment, or make one up",
        )
        for path, old, new in split.changes
        for value, name in claim.secrets.items()
        if has(value, path, new) and not has(value, path, old)
    ]


def _owed(claim: Claim, split: Split, run: CheckRun) -> list[str]:
    """Returns the failing tests that the work adds ahead of their code, for later work to make pass."""
    if split.has_code or not (split.edits and claim.may_add_red_tests and run.check.ratchet and run.is_per_test):
        return []
    before = claim.outcomes_before(run.check)
    old = ratchet.old_failures(run.outcomes, before)
    return [test for test in having("failed", run.outcomes) if test not in before and test not in old]


def _passing_verdict(claim: Claim, split: Split, checked: Checked, findings: Findings) -> Verdict:
    runs = checked.runs
    flags = [*checked.verdict.flags, *_flags_on_runs(claim, runs), *_flags_on_changes(claim.work, split)]
    declared = [Flag(f"{each}, as declared.", "declared", (each.path,)) for each in findings.objections]
    return Verdict(
        commit=claim.work.commit,
        checks=tuple(run.check.label for run in runs),
        passed=tuple(run.check.label for run in runs if run.result.passed and not run.ran_no_test),
        unenforced=tuple(run.check.label for run in runs if not run.result.passed),
        flags=unique([*flags, *findings.flags, *declared]),
        gone_tests=unique(findings.gone)[:_MOST_GONE_TESTS],
        owed=unique(test for run in runs for test in _owed(claim, split, run)),
    )


def _flags_on_runs(claim: Claim, runs: Sequence[CheckRun]) -> Iterator[Flag]:
    for run in runs:
        label = one_line(run.check.label)
        # A shared suite that has no tests yet would otherwise be flagged on every task.
        is_shared = run.check.ratchet or run.check.label in claim.before
        if run.ran_no_test and (not is_shared or run.check.label in claim.failed_before):
            yield Flag(f"No test ran and passed in `{label}`, so that verifies nothing.")
        if run.is_red_otherwise and having("failed", claim.outcomes_before(run.check)):
            yield Flag(f"`{label}` fails although no test does now. The cause may be this work.")


def _flags_on_changes(work: Work, split: Split) -> Iterator[Flag]:
    paths = [change.path for change in split.changes]
    if outside := [path for path in paths if path.startswith("../")]:
        yield Flag(f"It also changes files outside the workspace: {some(outside)}.")
    if work.installed and not any(map(MANIFEST.search, paths)):
        yield Flag(
            f"It changed dependencies, but no manifest or lock file, so a new install lacks: {some(work.installed)}."
        )
