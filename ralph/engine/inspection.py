"""What the text of a change gives away, where running the old tests could not tell."""

from __future__ import annotations

from collections.abc import Sequence

from ..checks import doubts, guard
from ..checks.applicable import later_checks
from ..checks.conventions import names_of_tests
from ..checks.objections import Objection
from ..checks.results import groups_of, is_same_file, short_name
from ..checks.running import CheckRun
from ..model.job import Job
from .claim import Claim


async def inspect(claim: Claim, job: Job, runs: Sequence[CheckRun], olds: Sequence[CheckRun]) -> list[Objection]:
    """`runs` are the checks on the work, and `olds` those with the old tests that can be believed."""
    weakened = guard.weakened_tests(claim.changes, claim.contents.__getitem__)
    covered = _files_reported_on(claim, olds) if weakened else set()
    return [
        *(objection for objection in weakened if objection.path not in covered),
        *_edited_checks(claim, job, runs, olds),
        *doubts.masked_failures(claim.sides),
        *await _changed_doctests(claim, runs),
    ]


def _files_reported_on(claim: Claim, olds: Sequence[CheckRun]) -> set[str]:
    """The edited files on whose old tests a runner has reported."""
    tests = [test for old in olds if old.is_per_test for test in old.outcomes]
    groups, names = groups_of(tests), set(map(short_name, tests))
    return {
        edit.path
        for edit in (claim.sides.edits if tests else ())
        if edit.kind == "set-up"
        or any(is_same_file(group, edit.path) for group in groups)
        or (edit.path.endswith((".go", ".rs")) and names.intersection(names_of_tests(edit.old_text)))
    }


def _edited_checks(claim: Claim, job: Job, runs: Sequence[CheckRun], olds: Sequence[CheckRun]) -> list[Objection]:
    read, restored = claim.contents.__getitem__, claim.sides.old_set_up()
    edited = guard.edited_checks(claim.changes, [*(run.check for run in runs), *later_checks(job)], read)
    put_back = [change for change in claim.changes if change.path in restored]
    tried = guard.edited_checks(put_back, [old.check for old in olds], read)
    # The old script has had its say, but without results per test nothing shows that the new one checks as much.
    unseen = guard.edited_checks(put_back, [old.check for old in olds if not old.is_per_test], read)
    return [*(each for each in edited if each not in tried), *(each._replace(is_doubt=True) for each in unseen)]


async def _changed_doctests(claim: Claim, runs: Sequence[CheckRun]) -> list[Objection]:
    of_tests = {edit.path for edit in claim.sides.edits if not edit.path.endswith(".rs")}
    sources = (change for change in claim.changes if change.path not in of_tests)
    changes = doubts.files_with_doctests(sources, (test for run in runs for test in run.outcomes))
    contents = await claim.workspace.contents(entry for change in changes for entry in (change.old, change.new))
    return doubts.changed_doctests(changes, contents)
