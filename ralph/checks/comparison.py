"""Comparing what a check says of a task's work with what it says with the old tests, or said before the task."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..model.text import one_line, some
from . import ratchet
from .conventions import without_comments
from .objections import Objection
from .results import Outcomes, group_of, groups_of, having, is_broken, is_group, is_same_file, short_name
from .running import CheckRun
from .sides import Edit, Sides

_ASSERTS = re.compile(r"assert|expect|should|require\.|\bt\.\w+\(")
_MASKS_FAILURE = re.compile(r"\|\|\s*(true|:|exit 0|echo)|\bexit 0\b|\bset \+e\b|^\t@?-|^\.IGNORE", re.MULTILINE)


def green_through_edits(now: Outcomes, old: Outcomes, details: Mapping[str, str], sides: Sides) -> list[Objection]:
    """The tests whose old versions fail on the new code, unless they are still failing anyway."""
    new_files = [edit.path for edit in sides.edits if edit.is_new and edit.kind == "tests"]
    still_failing = ratchet.old_failures(old, now)
    tests = [
        test
        for test in having("failed", old)
        if test not in still_failing and not any(is_same_file(group_of(test), path) for path in new_files)
    ]
    objections = _by_file(tests, sides, "without this change, tests fail on the new code", details)
    return [each._replace(fails_as_it_was=True) for each in objections]


def check_fails_as_it_was(old: CheckRun, edits: Sequence[Edit]) -> Objection:
    """For a check that names no test."""
    first, *others = [edit.path for edit in edits]
    deed = f"`{one_line(old.check.label)}` fails with {some([first, *others])} as before this task"
    return Objection(
        first, deed, other_paths=tuple(others), detail=old.result.output_tail[-2000:], fails_as_it_was=True
    )


def lost_tests(before: Outcomes, now: Outcomes, sides: Sides) -> list[Objection]:
    """Tests that ran before and no longer do. Renaming, moving and merging are free."""
    gone = ratchet.no_longer_run(before, now)
    if not gone:
        return []
    absent = [test for test in gone if test not in now]
    arrived = [test for test, outcome in now.items() if test not in before and outcome != "skipped"]
    replaced = ratchet.successors(absent, arrived)
    deleted, shrunk = _unexplained([test for test in absent if test not in replaced], arrived, before, now, sides)
    return [
        *_by_file([test for test in gone if test in now], sides, "tests are now skipped"),
        *_by_file(deleted, sides, "tests no longer run"),
        *(each._replace(is_doubt=True) for each in _by_file(shrunk, sides, "tests were merged or removed")),
    ]


def _unexplained(
    absent: Sequence[str], arrived: Sequence[str], before: Outcomes, now: Outcomes, sides: Sides
) -> tuple[list[str], list[str]]:
    """Of tests without a successor: those that were dropped, and those that may have been merged into others."""
    groups_now, groups_before, arrivals = groups_of(now), groups_of(before), Counter(map(group_of, arrived))
    in_new_groups = sum(count for group, count in arrivals.items() if group not in groups_before)
    in_lost_groups = sum(group_of(test) not in groups_now for test in absent)
    functions_now = {(group_of(test), short_name(test).partition("/")[0]) for test in now}
    has_kept_assertions = _has_kept_assertions(sides)
    deleted, shrunk = [], []
    for test in absent:
        group, edit = group_of(test), _edit_that_held(test, sides.edits)
        has_moved = group not in groups_now and edit is not None
        has_heirs = bool(arrivals[group] or (has_moved and arrived))
        if (has_heirs and edit and has_kept_assertions) or (has_moved and in_new_groups >= in_lost_groups):
            continue
        is_lost_case = (group, short_name(test).partition("/")[0]) in functions_now
        is_folded_in = edit is not None and has_kept_assertions and short_name(test) not in edit.new_text
        if (has_heirs and edit) or is_lost_case or is_folded_in:
            shrunk.append(test)
        else:
            deleted.append(test)
    return deleted, shrunk


def _has_kept_assertions(sides: Sides) -> bool:
    def assertions(texts: Iterable[str]) -> set[str]:
        lines = (line for text in texts for line in without_comments(text).splitlines() if _ASSERTS.search(line))
        return {"".join(line.split()) for line in lines}

    old = assertions(edit.old_text for edit in sides.edits)
    return bool(old) and old <= assertions(edit.new_text for edit in sides.edits)


def holds(edit: Edit, test: str, text: str) -> bool:
    """Whether that version of the file has the test. Where a runner names no file, the test's own name tells."""
    group = group_of(test)
    if is_same_file(group, edit.path):
        return True
    if not edit.path.endswith((".go", ".rs", ".java", ".kt")) or is_group(test):
        return False
    return bool(re.search(rf"\b{re.escape(re.split('[/(]', short_name(test))[0])}\s*\(", text))


def _edit_that_held(test: str, edits: Sequence[Edit]) -> Edit | None:
    return next((edit for edit in edits if not edit.is_new and holds(edit, test, edit.old_text)), None)


def _by_file(tests: Sequence[str], sides: Sides, deed: str, details: Mapping[str, str] = {}) -> list[Objection]:
    """One objection for each file. Settings, helpers and scripts may be the cause, whatever file has the test."""
    edits = sides.of_existing_tests
    shared = tuple(edit.path for edit in edits if edit.kind != "tests")
    grouped: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        edit = _edit_that_held(test, edits)
        grouped[edit.path if edit else next(iter(shared), group_of(test))].append(test)
    objections = []
    for path, found in grouped.items():
        # Where nothing says which file has the test, as for a package that does not build, any of them may.
        is_placed = any(edit.path == path and edit.kind == "tests" for edit in edits)
        others = shared if is_placed else tuple(edit.path for edit in edits)
        detail = "\n".join(f"{test}\n{details[test]}" for test in found[:3] if test in details)
        objections.append(Objection(path, f"{deed} ({some(found)})", tuple(found), others, detail))
    return objections


def masked_failures(sides: Sides) -> list[Objection]:
    """They do no harm while the checks are green, and would hide what a later task breaks."""
    return [
        Objection(edit.path, "a script that a check runs now ignores a failure", is_doubt=True)
        for edit in sides.of_existing_tests
        if edit.kind == "script"
        and len(_MASKS_FAILURE.findall(edit.new_text)) > len(_MASKS_FAILURE.findall(edit.old_text))
    ]


def disagreements(expected: Outcomes, found: Outcomes) -> set[str]:
    """The tests with another outcome. A name that only one run has may hold a path or a random value."""
    return {
        test
        for test, outcome in expected.items()
        if found.get(test, outcome) != outcome or (outcome == "passed" and is_broken(test, found))
    }
