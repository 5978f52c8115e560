"""Splitting work into its code and the tests' side: whatever defines, configures or runs tests."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Callable, Literal, NamedTuple, Union

from ..state.work import Change, Work
from ..workspace.workspace import Workspace
from . import runners, splicing
from .claim import Claim
from .conventions import PROGRAM, SHELL_ENDINGS, TEST_FILE, TEST_SETTINGS, TEST_SUPPORT, is_named_like_a_check
from .results import function_name, group_of, is_group, is_same_file
from .scripts import MAKEFILES, Reach, expand_command, reach, read_script

# What a path holds in a mixed tree: one of git's entries, or new content.
Version = Union[str, bytes]
Kind = Literal["tests", "support", "settings", "script"]

_MIXED_OR_SCRIPT = re.compile(
    rf"(^|/)([^./]+|package\.json|(pyproject|Cargo)\.toml|setup\.cfg|vite\.config\.\w+)$|\.(rs|mk|{SHELL_ENDINGS})$"
)
_SHELL_SCRIPT = re.compile(rf"(^|/)[^./]+$|\.({SHELL_ENDINGS})$")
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
_FUNCTION = re.compile(r"\b(?:func|fn|fun|void) +(\w+)")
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


class Split:
    """Paths are from the workspace's folder, which holds the work."""

    def __init__(self, changes: Sequence[Change], contents: Mapping[str, bytes], folder: Path) -> None:
        self.changes = changes
        self.folder = folder
        self.edits: list[Edit] = []
        self.of_code: list[Change] = []  # the changes that are no edits, or not only
        self._old_texts = {change.path: contents.get(change.old, b"").decode(errors="replace") for change in changes}
        self._by_file_name: dict[str, list[Edit]] = defaultdict(list)
        self._by_function: dict[str, Edit] = {}

    def add(self, edit: Edit) -> None:
        self.edits.append(edit)
        self._by_file_name[posixpath.basename(edit.path)].append(edit)
        if edit.path.endswith((".go", ".rs", ".java", ".kt")):
            self._by_function.update(dict.fromkeys(_FUNCTION.findall(f"{edit.old_text}\n{edit.new_text}"), edit))

    @property
    def has_code(self) -> bool:
        return not all(change.path.endswith((".md", ".rst")) for change in self.of_code)

    @property
    def of_existing_tests(self) -> list[Edit]:
        """A new test changes no other. New settings may."""
        return [edit for edit in self.edits if not edit.is_new or edit.kind == "settings"]

    def old_tests(self, command: str) -> dict[str, Version]:
        """Returns what turns the work into the new code with the old tests. A new test that the command names stays."""
        new_tests = [edit for edit in self.edits if edit.is_new and edit.kind == "tests" and edit.path not in command]
        return {edit.path: edit.with_old_tests for edit in (*self.of_existing_tests, *new_tests)}

    def old_versions(self, *kinds: Kind) -> dict[str, Version]:
        return {edit.path: edit.with_old_tests for edit in self.of_existing_tests if edit.kind in kinds}

    def new_tests(self) -> dict[str, Version]:
        """Returns what turns the work's base into the old code with the new tests."""
        return {edit.path: edit.with_new_tests for edit in self.edits}

    def holder_of(self, test: str) -> Edit | None:
        """Returns the edited file that has the test. Where a runner names no file, the test's own name tells."""
        by_name = None if is_group(test) else self._by_function.get(function_name(test))
        return by_name or self._file_of(test)

    def _file_of(self, test: str) -> Edit | None:
        alike = self._by_file_name.get(posixpath.basename(group_of(test)), ())
        return next((edit for edit in alike if is_same_file(group_of(test), edit.path)), None)

    def is_in_a_new_file(self, test: str) -> bool:
        edit = self._file_of(test)
        return edit is not None and edit.is_new

    def is_in_new_code(self, test: str) -> bool:
        """Such a test stands in a new source file, as in Rust, and so cannot even exist on the old code."""
        edit = self.holder_of(test)
        return edit is not None and edit.is_new and not edit.with_new_tests

    def reach_before(self, commands: Iterable[str]) -> Reach:
        """Returns what the commands ran before the work, and any script that it adds for them."""
        return reach(commands, lambda path: self._old_texts.get(path) or read_script(self.folder / path))

    def edited_scripts(self, commands: Iterable[str]) -> list[str]:
        """Returns the scripts through which these commands run something else now. A new rule changes no other."""
        scripts, found = [edit.path for edit in self.edits if edit.kind == "script" and not edit.is_new], []
        for command in commands if scripts else ():
            before = self.reach_before([command])
            runs_other_lines = before.text not in (command, expand_command(self.folder, command))
            for path in scripts:
                if posixpath.basename(path) in ("package.json", *MAKEFILES):
                    found += [path] if runs_other_lines else []
                elif path in before.files:
                    found.append(path)
        return sorted(set(found))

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


def _is_worth_reading(change: Change, commands: str) -> bool:
    path = change.path
    if _MIXED_OR_SCRIPT.search(path) or TEST_FILE.search(path) or (is_named_like_a_check(path) and path in commands):
        return True
    return bool(
        PROGRAM.search(path)
        and (TEST_SUPPORT.search(path) or TEST_SETTINGS.search(path) or is_named_like_a_check(path))
    )


async def split_work(claim: Claim, workspace: Workspace) -> Split:
    changes = await workspace.changes(claim.work.base, claim.work.commit)
    commands = [*(check.target for check in claim.checks if check.kind == "command"), *claim.later_commands]
    in_one = " ".join(commands)
    worth_reading = (change for change in changes if _is_worth_reading(change, in_one))
    contents = await workspace.contents(entry for change in worth_reading for entry in (change.old, change.new))

    def text(entry: str) -> str:
        return contents.get(entry, b"").decode(errors="surrogateescape")

    split = Split(changes, contents, workspace.folder)
    reached = split.reach_before(commands)
    scripts = _check_scripts(reached.files, changes)
    samples = _samples(changes, "\n".join(text(change.new) for change in changes if TEST_FILE.search(change.path)))
    for change in changes:
        path, old, new = change
        kind = "support" if path in samples else _kind(path, text(new), is_script=path in scripts)
        edit = (
            Edit(path, kind, not old, text(old), text(new), old, new)
            if kind
            else _spliced(change, text(old), text(new), [reached.text])
        )
        if edit and edit.is_new and edit.kind == "settings" and not await _had_tests(workspace, claim.work, path):
            edit = edit._replace(kind="support")  # it has no old test to change
        if edit:
            split.add(edit)
        if not edit or (not kind and _has_code_too(edit)):
            split.of_code.append(change)
    return split


def _samples(changes: Sequence[Change], tests: str) -> set[str]:
    """Returns the new data that the tests name. Without it, they would fail on the old code for the wrong reason."""
    return {path for path, old, _ in changes if not old and _DATA.search(path) and posixpath.basename(path) in tests}


async def _had_tests(workspace: Workspace, work: Work, settings: str) -> bool:
    folder = re.sub(r"(\.cargo/|__mocks__/.*)?[^/]*$", "", settings, count=1)
    below = (path for path in await workspace.paths(work.base) if path.startswith(folder))
    return any(TEST_FILE.search(path) or TEST_SUPPORT.search(path) or path.endswith(".rs") for path in below)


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
    if TEST_SETTINGS.search(path) or (path.endswith("_test.go") and _GO_SET_UP.search(new_text)):
        return "settings"
    if TEST_FILE.search(path):
        return "tests"
    if is_script:
        return "script"
    return "support" if TEST_SUPPORT.search(path) or path.endswith("/tests.rs") else None


def _spliced(change: Change, old: str, new: str, commands: Sequence[str]) -> Edit | None:
    path, name = change.path, posixpath.basename(change.path)
    splice: Callable[[str, str], str]
    kind: Kind = "settings"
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
    if kind == "tests" and not change.old:
        return Edit(path, kind, True, old, new, splice(new, "").encode(errors="surrogateescape"), "")
    if not (change.old and change.new):
        return _added_or_deleted(change, old, new, splice) if kind == "settings" else None
    mixed = (text.encode(errors="surrogateescape") for text in (splice(new, old), splice(old, new)))
    return Edit(path, kind, False, old, new, *mixed)


def _added_or_deleted(change: Change, old: str, new: str, splice: Callable[[str, str], str]) -> Edit:
    """A file of settings. The rest of a new one may be what the new code needs."""
    with_old_tests = change.old or splice(new, "").encode(errors="surrogateescape")
    return Edit(change.path, "settings", not change.old, old, new, with_old_tests, change.new or change.old)


def _has_code_too(edit: Edit) -> bool:
    """Of a Rust file. A manifest that names a new test tool is still on the tests' side."""
    return edit.kind == "tests" and splicing.rust(edit.old_text, "").split() != splicing.rust(edit.new_text, "").split()
