"""New tests on the old code. A test proves the work if it fails without the work's code, and passes with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from . import ratchet
from .claim import Claim
from .conventions import PROGRAM
from .one_check import CheckRun
from .results import function_name, having, is_broken
from .scripts import expand_command, runs_no_tests
from .spare import Spare
from .split import Edit, Split

_MOST_NAMED = 20
_TITLE = "New tests on the old code"
_IMPORT = re.compile(r"""^(import|from|use|source)\b|\b(require|import)\(['"]|^\} from ['"]|^(\w+ )?"[\w./-]+"$""")


async def find_proof(claim: Claim, split: Split, runs: Sequence[CheckRun], spare: Spare) -> list[str]:
    """Returns the tests or checks that prove the work. The first check that gives any is enough."""
    passed = [run for run in runs if run.result.passed and not run.ran_no_test]
    for run in sorted(passed, key=lambda run: not run.is_per_test):
        if run.is_per_test:
            found = await _by_tests(claim, split, run, spare) or await _by_data(claim, split, run, spare)
        else:
            found = await _by_exit_status(claim, split, run, spare)
        if found:
            return found[:_MOST_NAMED]
    return []


async def _by_tests(claim: Claim, split: Split, run: CheckRun, spare: Spare) -> list[str]:
    """Returns the new or changed tests that fail on the old code."""
    candidates = _new_or_changed_tests(claim, split, run)
    if in_new_code := [test for test in candidates if split.is_in_new_code(test)]:
        return in_new_code
    if not candidates:
        return []
    old = await spare.run(_TITLE, run.check, claim.work.base, split.new_tests(), candidates)
    did_not_start = not (old.tests.is_reported or old.result.passed or old.is_cut_short)
    failing = [test for test in candidates if did_not_start or is_broken(test, old.outcomes)]
    return failing if failing and await spare.works_like_the_workspace(run, claim.work, failing) else []


async def _by_data(claim: Claim, split: Split, run: CheckRun, spare: Spare) -> list[str]:
    """Returns the tests that fail on the old code with the work's test data. Any test may read that, so all run."""
    if not any(edit.kind == "support" and not PROGRAM.search(edit.path) for edit in split.edits):
        return []
    old = await spare.run(_TITLE, run.check, claim.work.base, split.new_tests())
    # A test that only fails to load has not got as far as the data.
    failing = [test for test in having("passed", run.outcomes) if old.outcomes.get(test) == "failed"]
    return failing if failing and await spare.works_like_the_workspace(run, claim.work, failing) else []


async def _by_exit_status(claim: Claim, split: Split, run: CheckRun, spare: Spare) -> list[str]:
    """Returns the check itself if it proves the work, for a check that names no tests."""
    label = run.check.label
    if not split.edits:  # then the old code with the new tests is what was seen before the work
        return [label] if claim.work.paths and label in claim.failed_before else []
    if label not in claim.failed_before:
        commands = expand_command(split.folder, run.check.target)
        is_a_suite = not runs_no_tests(commands) and re.search("test|spec|check", commands)
        if not (is_a_suite and any(map(_adds_more_than_imports, split.edits))):
            return []
    old = await spare.run(_TITLE, run.check, claim.work.base, split.new_tests())
    has_failed = not (old.result.passed or old.is_cut_short)
    return [label] if has_failed and await spare.works_like_the_workspace(run, claim.work) else []


def _new_or_changed_tests(claim: Claim, split: Split, run: CheckRun) -> list[str]:
    """Returns the passing tests that could be proof: those that are new, edited, or were red before."""
    passing, before = having("passed", run.outcomes), claim.outcomes_before(run.check)
    new = [test for test in passing if before and before.get(test) != "passed"]
    moved = ratchet.moves((test for test in before if test not in run.outcomes), new).values()
    written = {*new, *_edited(split, passing)}.difference(moved)
    return [test for test in passing if test in written or claim.was_red(test, run.check)]


def _edited(split: Split, tests: Iterable[str]) -> Iterator[str]:
    """Yields the tests whose own lines are new. Those of a test that has only moved are not."""
    old_text = "\n".join(edit.old_text for edit in split.edits if edit.kind == "tests")
    lines_of = cache(_lines_of)
    for test in tests:
        if edit := split.edit_with(test):
            name = function_name(test)
            if not lines_of(name, edit.new_text) <= lines_of(name, old_text):
                yield test


def _lines_of(name: str, text: str) -> set[str]:
    """Returns each line that has the name, with its decorators and all that is indented under it."""
    block = rf"(?m)^(?:[ \t]*(?:@|#\[).*\n)*([ \t]*)(?=\S).*(?<!\w){re.escape(name)}(?!\w).*(?:\s*\n\1[ \t]+\S.*)*"
    return {"".join(found[0].split()) for found in re.finditer(block, text)}


def _adds_more_than_imports(edit: Edit) -> bool:
    """A new import alone fails on the old code too, and yet tests nothing."""
    added = set(map(str.strip, edit.new_text.splitlines())).difference(map(str.strip, edit.old_text.splitlines()), [""])
    return not edit.new_text or not all(map(_IMPORT.search, added))
