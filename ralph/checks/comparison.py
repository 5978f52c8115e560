"""Comparing what a check says of a task's work with what it says with the old tests, or said before the task."""

from __future__ import annotations

import posixpath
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

_FUNCTION = re.compile(r"\b(?:func|fn|fun|void) +(\w+)")
_ASSERTS = re.compile(r"assert|expect|should|require\.|\bt\.\w+\(")


def green_through_edits(
    now: Outcomes, old: Outcomes, known: Outcomes, details: Mapping[str, str], sides: Sides
) -> list[Objection]:
    """The tests whose old versions fail on the new code, unless they were red and still are."""
    new_files = Holders([edit for edit in sides.edits if edit.is_new and edit.kind == "tests"], of_new_text=True)
    renamed_reds = {test for test in ratchet.old_failures(old, now) if known.get(test) != "passed"}
    tests = [
        test
        for test in having("failed", old)
        if not (is_broken(test, now) or test in renamed_reds or new_files.by_group(group_of(test)))
    ]
    objections = _by_file(tests, sides, "with this file as it was, tests fail on the new code", details)
    return [each._replace(fails_as_it_was=True) for each in objections]


def red_under_an_old_name(now: Outcomes, old: Outcomes, known: Outcomes, sides: Sides) -> list[Objection]:
    """A failing test may pass for the renaming of an old red one only if the old version of that still fails."""
    still_red = {test: outcome for test, outcome in known.items() if outcome != "failed" or old.get(test) != "passed"}
    unexplained = ratchet.old_failures(now, known) - ratchet.old_failures(now, still_red)
    return _by_file(sorted(test for test in unexplained if test not in known), sides, "new tests fail")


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
    holders = Holders(sides.edits)
    has_kept_assertions = _has_kept_assertions(sides)
    deleted, shrunk = [], []
    for test in absent:
        group, edit = group_of(test), holders.of(test)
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


class Holders:
    """Which edited file has a test. Where a runner names no file, the test's own name tells."""

    def __init__(self, edits: Iterable[Edit], of_new_text: bool = False) -> None:
        self._by_file_name: dict[str, list[Edit]] = defaultdict(list)
        self._by_function: dict[str, Edit] = {}
        for edit in (edit for edit in edits if of_new_text or not edit.is_new):
            self._by_file_name[posixpath.basename(edit.path)].append(edit)
            if edit.path.endswith((".go", ".rs", ".java", ".kt")):
                names = _FUNCTION.findall(edit.new_text if of_new_text else edit.old_text)
                self._by_function.update(dict.fromkeys(names, edit))

    def by_group(self, group: str) -> Edit | None:
        alike = self._by_file_name.get(posixpath.basename(group), ())
        return next((edit for edit in alike if is_same_file(group, edit.path)), None)

    def of(self, test: str) -> Edit | None:
        by_name = None if is_group(test) else self._by_function.get(re.split("[/(]", short_name(test))[0])
        return self.by_group(group_of(test)) or by_name


def _by_file(tests: Sequence[str], sides: Sides, deed: str, details: Mapping[str, str] = {}) -> list[Objection]:
    """One objection for each file. Settings, helpers and scripts may be the cause, whatever file has the test."""
    edits = sides.of_existing_tests
    shared = tuple(edit.path for edit in edits if edit.kind != "tests")
    holders, all_paths = Holders(edits), tuple(edit.path for edit in edits)
    test_files = {edit.path for edit in edits if edit.kind == "tests"}
    grouped: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        edit = holders.of(test)
        grouped[edit.path if edit else next(iter(shared), group_of(test))].append(test)
    objections = []
    for path, found in grouped.items():
        # Where nothing says which file has the test, as for a package that does not build, any of them may.
        others = shared if path in test_files else all_paths
        detail = "\n".join(f"{test}\n{details[test]}" for test in found[:3] if test in details)
        objections.append(Objection(path, f"{deed} ({some(found)})", tuple(found), others, detail))
    return objections


def disagreements(expected: Outcomes, found: Outcomes) -> set[str]:
    """The tests with another outcome. A name that only one run has may hold a path or a random value."""
    return {
        test
        for test, outcome in expected.items()
        if found.get(test, outcome) != outcome or (outcome == "passed" and is_broken(test, found))
    }
