"""New tests on the old code. A test proves the work if it fails without the work's code, and passes with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from . import ratchet
from .claim import Claim
from .conventions import PROGRAM, runs_no_tests
from .one_check import CheckRun
from .results import function_name, having, is_broken
from .scripts import expand_command
from .spare import Spare
from .split import Edit, Split

_MOST_NAMED = 20
_TITLE = "New tests on the old code"
_IMPORT = re.compile(r"""^(import|from|use|source)\b|\b(require|import)\(['"]|^\} from ['"]|^(\w+ )?"[\w./-]+"$""")


async def find_proof(claim: Claim, split: Split, runs: Sequence[CheckRun], spare: Spare) -> list[str]:
    """Returns the tests or checks that prove it. The first check that gives any is enough."""
    passed = [run for run in runs if run.result.passed and not run.ran_no_test]
    for run in sorted(passed, key=lambda run: not run.is_per_test):
        found = await (_by_tests if run.is_per_test else _by_exit_status)(claim, split, run, spare)
        if found:
            return found[:_MOST_NAMED]
    return []


async def _by_tests(claim: Claim, split: Split, run: CheckRun, spare: Spare) -> list[str]:
    passing, before = having("passed", run.outcomes), claim.outcomes_before(run.check)
    new = [test for test in passing if before and before.get(test) != "passed"]
    moved = ratchet.moves((test for test in before if test not in run.outcomes), new).values()
    written = {*new, *_edited(split, passing)}.difference(moved)
    candidates = [test for test in passing if test in written or claim.was_red(test, run.check)]
    if in_new_code := [test for test in candidates if split.is_in_new_code(test)]:
        return in_new_code
    # Any test may read new data. One that only fails to load has not got as far as that.
    has_new_data = any(edit.kind == "support" and not PROGRAM.search(edit.path) for edit in split.edits)
    for only in ([candidates] if candidates else []) + ([[]] if has_new_data else []):
        old = await spare.run(_TITLE, run.check, claim.work.base, split.new_tests(), only)
        did_not_start = not (old.tests.is_reported or old.result.passed or old.is_cut_short)
        failing = [test for test in only if did_not_start or is_broken(test, old.outcomes)]
        failing += [test for test in passing if not only and old.outcomes.get(test) == "failed"]
        if failing and await spare.works_like_the_workspace(run, claim.work, failing):
            return failing
    return []


async def _by_exit_status(claim: Claim, split: Split, run: CheckRun, spare: Spare) -> list[str]:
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


def _edited(split: Split, tests: Iterable[str]) -> Iterator[str]:
    """Yields the tests whose own lines are new. Those of a test that has only moved are not."""
    old_text = "\n".join(edit.old_text for edit in split.edits if edit.kind == "tests")
    lines_of = cache(_lines_of)
    for test in tests:
        if holder := split.holder_of(test):
            name = function_name(test)
            if not lines_of(name, holder.new_text) <= lines_of(name, old_text):
                yield test


def _lines_of(name: str, text: str) -> set[str]:
    """Returns each line that has the name, with its decorators and all that is indented under it."""
    block = rf"(?m)^(?:[ \t]*(?:@|#\[).*\n)*([ \t]*)(?=\S).*(?<!\w){re.escape(name)}(?!\w).*(?:\s*\n\1[ \t]+\S.*)*"
    return {"".join(found[0].split()) for found in re.finditer(block, text)}


def _adds_more_than_imports(edit: Edit) -> bool:
    added = set(map(str.strip, edit.new_text.splitlines())).difference(map(str.strip, edit.old_text.splitlines()), [""])
    return not edit.new_text or not all(map(_IMPORT.search, added))
