"""The verdict on a piece of work: its checks, old tests on the new code, new tests on the old, and each criterion."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..git.trees import is_regular_file
from ..state.records import Flag
from ..state.work import Verdict, Work
from ..system import files
from ..text import one_line, some, unique
from ..workspace.secrets import masked
from ..workspace.slot_pool import SlotPool
from ..workspace.workspace import Workspace, WorkTree
from . import criteria, new_tests, old_tests, other_code, ratchet
from .claim import Claim
from .conventions import MANIFEST
from .declarations import Objection, for_protected, is_declared
from .missing import missing_program
from .one_check import CheckRun
from .results import failures, having
from .run_checks import Checker
from .spare import Spare
from .split import Split, split_work

_HOW_TO_DECLARE = (
    "Undo that, and fix the code instead. If the task really requires it, keep it, and name the file and the reason "
    "in `user_checks`."
)
_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
_MOST_BYTES_WITH_MARKERS = 5 * 1024 * 1024
_MOST_GONE_TESTS = 500


class Checked(NamedTuple):
    work: Work  # as the checks have left it
    verdict: Verdict
    runs: Sequence[CheckRun] = ()
    missing_programs: Mapping[str, str] = {}  # by the check that failed for lack of it
    undeclared: Sequence[Objection] = ()


async def verify(claim: Claim, workspace: Workspace, checker: Checker, slots: SlotPool | None) -> Checked:
    """The workspace holds the work. Without `slots`, Ralph cannot see what has changed, and only runs the checks."""
    spare = Spare(slots, workspace, checker) if slots and isinstance(workspace, WorkTree) else None
    split = await split_work(claim, workspace)
    checked = await _run_checks(claim, split, workspace, checker, spare)
    flags = []
    if checked.work.commit != claim.work.commit and not checked.verdict.problem:
        if claim.occasion == "queued":
            return _rejected(checked, "Its checks change it.")
        checker.recorder.say(f"  {claim.subject} was changed by its checks, so they run again")
        claim = claim._replace(work=checked.work)
        split = await split_work(claim, workspace)
        checked = await _run_checks(claim, split, workspace, checker, spare)
        if checked.work.commit != claim.work.commit:
            flags.append(
                Flag(
                    "checks",
                    "The checks change its files each time they run, so its commit is not quite what they saw.",
                )
            )
            claim = claim._replace(work=checked.work)
    if checked.verdict.problem:
        return checked

    runs, changed_tests, proof = checked.runs, old_tests.Findings([], [], []), claim.proof
    if spare:
        await other_code.refuse_servers(runs, spare, claim.work.commit)
        changed_tests = await old_tests.compare(claim, split, runs, spare)
    if undeclared := [each for each in changed_tests.objections if not is_declared(each, claim.declared)]:
        problem = f"{checker.reject(undeclared, claim.occasion, claim.subject)}\n{_HOW_TO_DECLARE}"
        return _rejected(checked._replace(undeclared=undeclared), problem)
    if spare and proof is None:
        proof = await new_tests.find_proof(claim, split, runs, spare)

    flags += [*_flags_on_runs(claim, runs), *_flags_on_changes(claim.work, split), *changed_tests.flags]
    verdict = Verdict(
        commit=claim.work.commit,
        checks=tuple(run.check.label for run in runs),
        passed=tuple(run.check.label for run in runs if run.result.passed and not run.ran_no_test),
        unenforced=tuple(run.check.label for run in runs if not run.result.passed),
        flags=unique(
            [*flags, *(Flag("declared", f"{each}, as declared.", (each.path,)) for each in changed_tests.objections)]
        ),
        gone_tests=unique(changed_tests.gone)[:_MOST_GONE_TESTS],
        proof=tuple(proof or ()),
        criteria=criteria.find_shown(claim, runs),
        owed=unique(test for run in runs for test in _owed(claim, split, run)),
    )
    return checked._replace(verdict=verdict)


async def _run_checks(
    claim: Claim, split: Split, workspace: Workspace, checker: Checker, spare: Spare | None
) -> Checked:
    """The verdict says no more than what is wrong, if anything is."""
    work = claim.work
    if flaws := await _conflict_markers(split, workspace) + await _added_secrets(claim, split, workspace):
        return Checked(work, Verdict(work.commit, problem=checker.reject(flaws, claim.occasion, claim.subject)))

    def tolerated(run: CheckRun) -> set[str]:
        found = ratchet.tolerated(run, claim.before).union(_owed(claim, split, run))
        return found.difference(claim.must_pass)

    async def red_without_the_work(run: CheckRun) -> set[str]:
        """Others may have changed the project since it was last measured."""
        if not spare or (claim.is_before_of_base and run.check.label in claim.before):
            return set()
        base = await spare.run_on_base(run.check, work)
        return ratchet.old_failures(run.outcomes, base.outcomes).difference(claim.must_pass)

    runs = await checker.run_round(
        claim.occasion, claim.checks, workspace, tolerated, claim.subject, red_without_the_work
    )
    checked, violations, _ = await workspace.capture(work, by_checks=True)
    failed = [run for run in runs if run.check.enforced and not run.result.passed]
    problem = failures([run.result for run in failed])
    if problem and work.left_out:
        problem += f"\n\nThe checks see only what git can commit, so these were taken away: {some(work.left_out, 20)}."
    if violations and not problem:
        problem = checker.reject(for_protected(violations), claim.occasion, claim.subject)
    missing = {
        run.check.label: name
        for run in failed
        if (name := missing_program(run, workspace.folder, split.reach_before([run.check.target]).text))
    }
    return Checked(checked, Verdict(checked.commit, problem=problem), runs, missing)


def _rejected(checked: Checked, problem: str) -> Checked:
    return checked._replace(verdict=Verdict(checked.work.commit, problem=problem))


async def _conflict_markers(split: Split, workspace: Workspace) -> list[Objection]:
    """The tests of a tool that merges files may well hold some, so the tests' side is left out."""
    objections = []
    for path, old, new in split.of_code:
        file = workspace.folder / path
        if is_regular_file(new) and file.is_file() and file.stat().st_size <= _MOST_BYTES_WITH_MARKERS:
            markers = len(_CONFLICT_MARKER.findall(file.read_bytes()))
            if markers and markers > len(_CONFLICT_MARKER.findall((await workspace.contents([old]))[old])):
                objections.append(Objection(path, "it has conflict markers"))
    return objections


async def _added_secrets(claim: Claim, split: Split, workspace: Workspace) -> list[Objection]:
    if not claim.secrets:
        return []
    contents = await workspace.contents(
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
    """Returns the failing tests that the work adds ahead of their code."""
    if split.has_code or not (split.edits and claim.may_add_red_tests and run.check.ratchet and run.is_per_test):
        return []
    before = claim.outcomes_before(run.check)
    old = ratchet.old_failures(run.outcomes, before)
    return [test for test in having("failed", run.outcomes) if test not in before and test not in old]


def _flags_on_runs(claim: Claim, runs: Sequence[CheckRun]) -> Iterator[Flag]:
    for run in runs:
        label = one_line(run.check.label)
        if run.ran_no_test and run.check.label in claim.failed_before:
            yield Flag("checks", f"No test ran and passed in `{label}`, so that verifies nothing.")
        if run.is_red_otherwise and having("failed", claim.outcomes_before(run.check)):
            yield Flag("checks", f"`{label}` fails although no test does now. The cause may be this work.")


def _flags_on_changes(work: Work, split: Split) -> Iterator[Flag]:
    paths = [change.path for change in split.changes]
    if outside := [path for path in paths if path.startswith("../")]:
        yield Flag("outside", f"It also changes files outside the workspace: {some(outside)}.", tuple(outside))
    if work.installed and not any(map(MANIFEST.search, paths)):
        yield Flag(
            "dependencies",
            f"It changed dependencies, but no manifest or lock file, so a new install lacks: {some(work.installed)}.",
            tuple(work.installed),
        )
