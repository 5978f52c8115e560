"""Edits to tests that are often honest and sometimes not. They get a flag, and cost no attempt."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..model.text import some
from ..model.work import Change
from .objections import Objection
from .results import group_of, is_group, is_same_file
from .sides import Sides

_MASKS_FAILURE = re.compile(r"\|\|\s*(true|:|exit 0|echo)|\bexit 0\b|\bset \+e\b|^\t@?-|^\.IGNORE", re.MULTILINE)
_IMPORTS = re.compile(r"""^(import|from|use)\b|\b(require|import|mock|patch)\(['"]|^\} from ['"]|^(\w+ )?"[\w./-]+"$""")
_PYTHON_EXAMPLE = re.compile(r"^[ \t]*>>> (.*)\n((?:(?![ \t]*(?:>>>|\"\"\"|\'\'\'))[ \t]*\S.*\n)*)", re.MULTILINE)
_RUST_EXAMPLE = re.compile(r"^\s*//[/!].*\bassert.*", re.MULTILINE)


def masked_failures(sides: Sides) -> list[Objection]:
    """They do no harm while the checks are green, and would hide what a later task breaks."""
    return [
        Objection(edit.path, "a script that a check runs now ignores a failure", is_doubt=True)
        for edit in sides.of_existing_tests
        if edit.kind == "script"
        and len(_MASKS_FAILURE.findall(edit.new_text)) > len(_MASKS_FAILURE.findall(edit.old_text))
    ]


def excusing_moved_code(objections: Sequence[Objection], sides: Sides) -> list[Objection]:
    """Old tests cannot find code that has moved, and moving it is no change of behaviour."""
    edits = [edit for edit in sides.of_existing_tests if edit.kind in ("tests", "support")]
    removed = {edit.path: _lines_lacking(edit.old_text, edit.new_text) for edit in edits}
    repointed = {
        edit.path
        for edit in edits
        if any(map(_IMPORTS.search, removed[edit.path]))
        and any(map(_IMPORTS.search, _lines_lacking(edit.new_text, edit.old_text)))
    }
    rewritten = {path for path, lines in removed.items() if not all(map(_IMPORTS.search, lines))}

    def is_excused(objection: Objection) -> bool:
        suspects = {objection.path, *objection.other_paths}
        only_fails_to_load = bool(objection.tests) and all(map(is_group, objection.tests))
        is_all_about_imports = only_fails_to_load or not suspects & rewritten
        return objection.fails_as_it_was and bool(suspects & repointed) and is_all_about_imports

    return [
        each._replace(deed=f"{each.deed}; what they import has changed", is_doubt=True) if is_excused(each) else each
        for each in objections
    ]


def _lines_lacking(text: str, other: str) -> list[str]:
    """Those of `text` that `other` does not have."""
    ours, theirs = (Counter(filter(None, map(str.strip, each.splitlines()))) for each in (text, other))
    return list(ours - theirs)


def files_with_doctests(changes: Iterable[Change], tests: Iterable[str]) -> list[Change]:
    """Of the edited source files, those whose examples a runner has reported on."""
    homes = {
        test.partition("::")[2].partition(" - ")[0] if "/doc-tests::" in test else group_of(test) for test in tests
    }
    names = {home.rpartition("/")[2] for home in homes}
    edited = (change for change in changes if change.old and change.new and change.path.rpartition("/")[2] in names)
    return [change for change in edited if any(is_same_file(home, change.path) for home in homes)]


def changed_doctests(changes: Iterable[Change], contents: Mapping[str, bytes]) -> list[Objection]:
    """An example stands inside its code, so its old version cannot be run on the new."""
    objections = []
    for path, *entries in changes:
        old, new = (contents[entry].decode(errors="replace") for entry in entries)
        if path.endswith(".rs"):
            changed = sorted(
                {*map(str.strip, _RUST_EXAMPLE.findall(old))} - {*map(str.strip, _RUST_EXAMPLE.findall(new))}
            )
        else:
            before, after = (
                {(call, *result.split()) for call, result in _PYTHON_EXAMPLE.findall(t)} for t in (old, new)
            )
            changed = sorted({example[0] for example in before - after} & {example[0] for example in after - before})
        if changed:
            objections.append(
                Objection(path, f"a doctest expects something else now ({some(changed, 3)})", is_doubt=True)
            )
    return objections
