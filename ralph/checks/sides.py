"""The two sides of a task's work: its code, and whatever defines, configures or runs tests."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Callable, Literal, NamedTuple, Union

from ..model.work import Change
from . import runners, splicing
from .conventions import COLLECTED, SET_UP, SHELL_ENDINGS, SUPPORT, is_named_like_a_check
from .scripts import MAKEFILES, Reach, reach, read_script

# What a path holds in a mixed tree: one of git's entries, or new content.
Version = Union[str, bytes]
Kind = Literal["tests", "support", "set-up", "script"]

_MIXED_OR_SCRIPT = re.compile(
    rf"(^|/)([^./]+|package\.json|(pyproject|Cargo)\.toml|setup\.cfg|vite\.config\.\w+)$|\.(rs|mk|{SHELL_ENDINGS})$"
)
_SHELL_SCRIPT = re.compile(rf"(^|/)[^./]+$|\.({SHELL_ENDINGS})$")
_PROGRAM = re.compile(r"\.(py|go|rb|pl|php|[cm]?[jt]sx?)$")
_COMMON_WORDS = {
    "test",
    "tests",
    "spec",
    "check",
    "run",
    "make",
    "npm",
    "sh",
    "python",
    "python3",
    "pytest",
    "unittest",
}
_DATA = re.compile(r"\.(txt|csv|tsv|out|dat|bin|png|jpe?g|pdf|zip|gz)$")
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|m|s|S|f|f90)$")
_GO_SET_UP = re.compile(r"^func (TestMain|init)\(", re.MULTILINE)
_DEFINES = re.compile(r"""\b(?:def|class|func|fn|function) +(\w+)|^([\w.-]+) *:(?!=)|^(\w+) *\(\)""", re.MULTILINE)


class Edit(NamedTuple):
    """A change on the tests' side."""

    path: str
    kind: Kind
    is_new: bool
    old_text: str
    new_text: str
    with_old_tests: Version  # on the new code
    with_new_tests: Version  # on the old code


class Sides(NamedTuple):
    edits: list[Edit]
    has_code: bool  # the work changes something else too

    @property
    def of_existing_tests(self) -> list[Edit]:
        """A new test changes no other. New settings may."""
        return [edit for edit in self.edits if not edit.is_new or edit.kind == "set-up"]

    def old_tests(self, commands: Iterable[str]) -> dict[str, Version]:
        """What turns the work's commit into the new code with the old tests. A new test that a command names stays."""
        named = " ".join(commands)
        new_tests = [edit for edit in self.edits if edit.is_new and edit.kind == "tests" and edit.path not in named]
        return {edit.path: edit.with_old_tests for edit in (*self.of_existing_tests, *new_tests)}

    def old_set_up(self) -> dict[str, Version]:
        """The same, but only for settings and scripts."""
        return {edit.path: edit.with_old_tests for edit in self.of_existing_tests if edit.kind in ("set-up", "script")}

    def new_tests(self) -> dict[str, Version]:
        """What turns the work's base into the old code with the new tests."""
        return {edit.path: edit.with_new_tests for edit in self.edits}

    def brings_what_is_named_in(self, command: str) -> bool:
        """Then the command cannot pass with the tests as they were, and is not meant to."""
        words = {*re.findall(r"\w+", command), *re.findall(r"[\w.-]+", command)} - _COMMON_WORDS
        for edit in self.edits:
            if edit.is_new and (edit.path in command or (edit.kind == "tests" and Path(edit.path).stem in words)):
                return True
            # A Makefile may well have lacked a rule `test`, but a function of that name means nothing.
            named = words.union(command.split()) if edit.kind == "script" else words
            if named & (_definitions(edit.new_text) - _definitions(edit.old_text)):
                return True
        return False


def _definitions(text: str) -> set[str]:
    return {"".join(groups) for groups in _DEFINES.findall(text)}


def is_worth_reading(change: Change) -> bool:
    """Whether `split` or the guard may ask for its content."""
    path = change.path
    if _MIXED_OR_SCRIPT.search(path) or COLLECTED.search(path):
        return True
    return bool(_PROGRAM.search(path) and (SUPPORT.search(path) or SET_UP.search(path) or is_named_like_a_check(path)))


def split(changes: Sequence[Change], commands: Sequence[str], folder: Path, contents: Mapping[str, bytes]) -> Sides:
    """`folder` holds the work, and `contents` has both sides of each change that is worth reading."""

    def text(entry: str) -> str:
        return contents.get(entry, b"").decode(errors="surrogateescape")

    reached = reach_before(changes, commands, folder, contents)
    scripts = _check_scripts(reached.files, changes)
    new_tests = "\n".join(text(change.new) for change in changes if COLLECTED.search(change.path))
    data = {path for path, old, _ in changes if not old and _DATA.search(path)}
    words = set(re.findall(r"[\w.-]+", new_tests)) if data else set()
    edits, has_code = [], False
    for path, old, new in changes:
        if kind := _kind(path, text(new), is_script=path in scripts):
            edits.append(Edit(path, kind, not old, text(old), text(new), old, new))
        elif path in data and posixpath.basename(path) in words:  # or a test would "fail" for want of its sample
            edits.append(Edit(path, "support", True, "", "", old, new))
        elif edit := _spliced(Change(path, old, new), text(old), text(new), [reached.text]):
            edits.append(edit)
            has_code = has_code or _has_code_too(edit)
        else:
            has_code = has_code or not path.endswith((".md", ".rst"))
    return Sides(edits, has_code)


def reach_before(
    changes: Sequence[Change], commands: Sequence[str], folder: Path, contents: Mapping[str, bytes]
) -> Reach:
    """What the commands ran before the work, and any script that it adds for them."""
    olds = {change.path: contents.get(change.old, b"").decode(errors="replace") for change in changes}
    return reach(commands, lambda path: olds.get(path) or read_script(folder / path))


def _check_scripts(found: Mapping[str, str], changes: Sequence[Change]) -> set[str]:
    """Of the files that the checks run, those that do the checking rather than being what is checked."""
    makefiles = {path for path in found if posixpath.basename(path) in MAKEFILES or path.endswith(".mk")}
    others = {path for path in found if is_named_like_a_check(path) or _calls_tests(path, found[path])} - makefiles
    # The old Makefile cannot build code whose source files have come or gone.
    is_needed_to_build = any(_COMPILED.search(change.path) and not (change.old and change.new) for change in changes)
    return others if is_needed_to_build else others | makefiles


def _calls_tests(path: str, script: str) -> bool:
    is_shell = bool(_SHELL_SCRIPT.search(path))
    return is_shell and bool(runners.called_in(script) or re.search(r"unittest|(npm|make|yarn|pnpm) .*test", script))


def _kind(path: str, new_text: str, is_script: bool) -> Kind | None:
    if SET_UP.search(path) or (path.endswith("_test.go") and _GO_SET_UP.search(new_text)):
        return "set-up"
    if COLLECTED.search(path):
        return "tests"
    if is_script:
        return "script"
    return "support" if SUPPORT.search(path) or path.endswith("/tests.rs") else None


def _spliced(change: Change, old: str, new: str, commands: Sequence[str]) -> Edit | None:
    path, name = change.path, posixpath.basename(change.path)
    splice: Callable[[str, str], str]
    kind: Kind = "set-up"
    if name == "package.json":
        splice, kind = partial(splicing.package_json, commands=commands), "script"
    elif name in ("pyproject.toml", "setup.cfg"):
        splice = splicing.sections
    elif name == "Cargo.toml":
        splice = splicing.cargo_manifest
    elif name.startswith("vite.config."):
        splice = splicing.vite_config
    elif name.endswith(".rs"):
        splice, kind = splicing.rust, "tests"
    else:
        return None
    if splice(new, old) == new and splice(old, new) == old:
        return None
    if not (change.old and change.new):
        return _added_or_deleted(change, old, new, splice) if kind == "set-up" else None
    mixed = (text.encode(errors="surrogateescape") for text in (splice(new, old), splice(old, new)))
    return Edit(path, kind, False, old, new, *mixed)


def _added_or_deleted(change: Change, old: str, new: str, splice: Callable[[str, str], str]) -> Edit:
    """A file of settings. The rest of a new one may be what the new code needs."""
    with_old_tests = change.old or splice(new, "").encode(errors="surrogateescape")
    return Edit(change.path, "set-up", not change.old, old, new, with_old_tests, change.new or change.old)


def _has_code_too(edit: Edit) -> bool:
    """Of a Rust file. A manifest that names a new test tool is still on the tests' side."""
    return edit.kind == "tests" and splicing.rust(edit.old_text, "").split() != splicing.rust(edit.new_text, "").split()
