"""Splitting work into its code and its tests' side: whatever defines, configures or runs tests.

Once the two are apart, Ralph can put the old tests on the new code, and the new tests on the old.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Union

from ..state.work import Change
from ..workspace.workspace import Workspace
from . import runners
from .claim import Claim
from .conventions import CHECK_SCRIPT, PROGRAM, SHELL_SCRIPT, TEST_FILE, TEST_SETTINGS, TEST_SUPPORT
from .results import function_name, group_of, is_group, is_same_file
from .scripts import MAKEFILES, Expansion, expand, expand_command, is_shell_or_make, read_script
from .splicing import Splice, splice_for

# What a path holds in a mixed tree: one of git's entries, "" for no file, or new content.
Version = Union[str, bytes]
# "support" is helpers and data. A "script" is what a check runs on its way to the tests.
Kind = Literal["tests", "support", "settings", "script"]

_COMMON_WORD = re.compile(r"tests?|spec|check|run|make|npm|sh|python3?|pytest|unittest")
_DATA = re.compile(r"\.(txt|csv|tsv|out|dat|bin|png|jpe?g|pdf|zip|gz)$")
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|m|s|S|f|f90)$")
_GO_SET_UP = re.compile(r"^func (TestMain|init)\(", re.MULTILINE)
_FUNCTION = re.compile(r"\b(?:func|fn|fun|void) +(\w+)")
_DEFINES = re.compile(r"""\b(?:def|class|func|fn|function) +(\w+)|^([\w.-]+) *:(?!=)|^(\w+) *\(\)""", re.MULTILINE)


class Edit(NamedTuple):
    """A change to one file on the tests' side."""

    path: str
    kind: Kind
    is_new: bool
    old_text: str  # both texts are empty for data, which Ralph does not read
    new_text: str
    with_old_tests: Version  # the file as it goes with the new code and the old tests
    with_new_tests: Version  # the file as it goes with the old code and the new tests


class Split:
    """The changes of one piece of work, by side. Paths are relative to `folder`, which holds the work."""

    def __init__(self, changes: Sequence[Change], contents: Mapping[str, bytes], folder: Path) -> None:
        self.changes = changes
        self.folder = folder
        self.edits: list[Edit] = []
        self.code_changes: list[Change] = []  # a Rust file can be on both sides
        self._old_contents = {change.path: contents.get(change.old, b"") for change in changes}
        self._by_function: dict[str, Edit] = {}

    def add(self, edit: Edit) -> None:
        self.edits.append(edit)
        if edit.path.endswith((".go", ".rs", ".java", ".kt")):
            self._by_function.update(dict.fromkeys(_FUNCTION.findall(f"{edit.old_text}\n{edit.new_text}"), edit))

    @property
    def has_code(self) -> bool:
        return not all(change.path.endswith((".md", ".rst")) for change in self.code_changes)

    @property
    def edits_to_old_tests(self) -> list[Edit]:
        """New settings are among these, since they can change how old tests run."""
        return [edit for edit in self.edits if not edit.is_new or edit.kind == "settings"]

    def old_tests(self, command: str) -> dict[str, Version]:
        """Returns what turns the work into the new code with the old tests. A new test that the command names stays."""
        new_tests = [edit for edit in self.edits if edit.is_new and edit.kind == "tests" and edit.path not in command]
        return {edit.path: edit.with_old_tests for edit in (*self.edits_to_old_tests, *new_tests)}

    def old_versions(self, *kinds: Kind) -> dict[str, Version]:
        """Returns what puts back only these kinds of file."""
        return {edit.path: edit.with_old_tests for edit in self.edits_to_old_tests if edit.kind in kinds}

    def new_tests(self) -> dict[str, Version]:
        """Returns what turns the work's base into the old code with the new tests."""
        return {edit.path: edit.with_new_tests for edit in self.edits}

    def edit_with(self, test: str) -> Edit | None:
        """Returns the edited file that has the test. Where a runner names no file, the test's own name tells."""
        by_name = None if is_group(test) else self._by_function.get(function_name(test))
        return by_name or self._file_of(test)

    def _file_of(self, test: str) -> Edit | None:
        group = group_of(test)
        return next((edit for edit in self.edits if is_same_file(group, edit.path)), None)

    def is_in_a_new_file(self, test: str) -> bool:
        edit = self._file_of(test)
        return edit is not None and edit.is_new

    def is_in_new_code(self, test: str) -> bool:
        """Says whether the test stands in a new source file, as in Rust, and so cannot exist on the old code."""
        edit = self.edit_with(test)
        return edit is not None and edit.is_new and not edit.with_new_tests

    def expand_before(self, commands: Iterable[str]) -> Expansion:
        """Returns what the commands ran before the work, and any script that the work adds for them."""

        def read(path: str) -> str:
            return _text(self._old_contents.get(self._as_git_spells(path))) or read_script(self.folder / path)

        found = expand(commands, read)
        return found._replace(files={self._as_git_spells(path): text for path, text in found.files.items()})

    def _as_git_spells(self, path: str) -> str:
        """On Windows and macOS, a command may name a changed file in another letter case."""
        alike = [changed for changed in self._old_contents if changed.lower() == path.lower()]
        return alike[0] if alike and path not in alike else path

    def edited_scripts(self, command: str) -> list[str]:
        """Returns the scripts through which the command runs something else now."""
        scripts = [edit.path for edit in self.edits_to_old_tests if edit.kind == "script"]
        if not scripts:
            return []
        before = self.expand_before([command])
        runs_other_lines = before.text not in (command, expand_command(self.folder, command))
        # A package.json or a Makefile holds many commands, and the edit may be to another one.
        shared = [path for path in scripts if posixpath.basename(path) in ("package.json", *MAKEFILES)]
        return [path for path in scripts if (runs_other_lines if path in shared else path in before.files)]

    def adds_what_is_named_in(self, command: str) -> bool:
        """Says whether the command names a new file, test or rule. If so, it is not meant to pass on the old tests."""
        found = (*re.findall(r"\w+", command), *re.findall(r"[\w.-]+", command))
        words = {word for word in found if not _COMMON_WORD.fullmatch(word)}
        for edit in self.edits:
            if edit.is_new and (edit.path in command or (edit.kind == "tests" and Path(edit.path).stem in words)):
                return True
            # A Makefile may well have lacked a rule `test`, but a function of that name means nothing.
            named = words.union(command.split()) if edit.kind == "script" else words
            if named & (_definitions(edit.new_text) - _definitions(edit.old_text)):
                return True
        return False


async def split_work(claim: Claim, workspace: Workspace) -> Split:
    """Decides for each changed file which side it is on."""
    changes = await workspace.changes(claim.work.base, claim.work.commit)
    commands = [*(check.target for check in claim.checks if check.kind == "command"), *claim.later_commands]
    contents = await workspace.trees.contents(_worth_reading(changes, " ".join(commands)))
    split = Split(changes, contents, workspace.folder)
    before = split.expand_before(commands)
    scripts, samples = _check_scripts(before.files, changes), _samples(changes, contents)

    for change in changes:
        path, old, new = change.path, _text(contents.get(change.old)), _text(contents.get(change.new))
        edit, is_code = None, True
        if kind := "support" if path in samples else _kind(path, new, scripts):
            edit, is_code = Edit(path, kind, not change.old, old, new, change.old, change.new), False
        elif (splice := splice_for(path, before.text)) and (edit := _mixed_edit(change, old, new, splice)):
            # A manifest that names a new test tool is still on the tests' side alone.
            is_code = edit.kind == "tests" and splice(old, "").split() != splice(new, "").split()
        if edit:
            split.add(await _as_support_if_first(edit, workspace, claim.work.base))
        if is_code:
            split.code_changes.append(change)
    return split


def _worth_reading(changes: Sequence[Change], commands: str) -> list[str]:
    """Returns git's entries for the changed tests, programs and scripts. Any other file may be large data."""
    entries = []
    for path, old, new in changes:
        is_script = is_shell_or_make(path) or (CHECK_SCRIPT.search(path) and path in commands)
        if is_script or TEST_FILE.search(path) or PROGRAM.search(path) or splice_for(path, commands):
            entries += [old, new]
    return entries


def _kind(path: str, new_text: str, scripts: set[str]) -> Kind | None:
    """Returns None for a file that is not wholly on the tests' side."""
    if TEST_SETTINGS.search(path) or (path.endswith("_test.go") and _GO_SET_UP.search(new_text)):
        return "settings"
    if TEST_FILE.search(path):
        return "tests"
    if path in scripts:
        return "script"
    return "support" if TEST_SUPPORT.search(path) or path.endswith("/tests.rs") else None


def _check_scripts(run_by_checks: Mapping[str, str], changes: Sequence[Change]) -> set[str]:
    """Returns the files that do the checking, as opposed to those that a check runs in order to try them."""
    makefiles = {path for path in run_by_checks if posixpath.basename(path) in MAKEFILES or path.endswith(".mk")}
    scripts = {path for path, text in run_by_checks.items() if CHECK_SCRIPT.search(path) or _calls_tests(path, text)}
    # The old Makefile cannot build code whose source files have come or gone.
    is_needed_to_build = any(_COMPILED.search(change.path) and not (change.old and change.new) for change in changes)
    return scripts - makefiles if is_needed_to_build else scripts | makefiles


def _calls_tests(path: str, script: str) -> bool:
    if not SHELL_SCRIPT.search(path):
        return False
    return bool(runners.called_in(script) or re.search(r"(npm|make|yarn|pnpm) .*test", script))


def _samples(changes: Sequence[Change], contents: Mapping[str, bytes]) -> set[str]:
    """Returns the new data that the tests name. Without it, they would fail on the old code for the wrong reason."""
    tests = "\n".join(_text(contents.get(change.new)) for change in changes if TEST_FILE.search(change.path))
    new_data = [path for path, old, _ in changes if not old and _DATA.search(path)]
    return {path for path in new_data if _has_word(tests, posixpath.basename(path))}


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![\w.-]){re.escape(word)}\b", text))


def _mixed_edit(change: Change, old: str, new: str, splice: Splice) -> Edit | None:
    """Returns the change to the tests' part of a file that has other parts too, if there is such a change."""
    path = change.path
    if splice(new, old) == new and splice(old, new) == old:
        return None
    kind: Kind = "tests" if path.endswith(".rs") else "script" if path.endswith("package.json") else "settings"
    with_old_tests = splice(new, old).encode(errors="surrogateescape")
    if change.old and change.new:
        return Edit(path, kind, False, old, new, with_old_tests, splice(old, new).encode(errors="surrogateescape"))
    if kind == "settings":  # the rest of a new one may be what the new code needs
        return Edit(path, kind, not change.old, old, new, change.old or with_old_tests, change.new or change.old)
    if kind == "tests" and change.new:  # a new source file has no place in the old code
        return Edit(path, kind, True, old, new, with_old_tests, "")
    return None


async def _as_support_if_first(edit: Edit, workspace: Workspace, base: str) -> Edit:
    """Takes new settings for a mere helper if their folder had no tests that they could change."""
    if not (edit.is_new and edit.kind == "settings"):
        return edit
    folder = re.sub(r"(\.cargo/|__mocks__/.*)?[^/]*$", "", edit.path, count=1)
    below = (path for path in await workspace.paths(base) if path.startswith(folder))
    had_tests = any(TEST_FILE.search(path) or TEST_SUPPORT.search(path) or path.endswith(".rs") for path in below)
    return edit if had_tests else edit._replace(kind="support")


def _definitions(text: str) -> set[str]:
    """Returns the names of the functions, classes and rules that the text defines."""
    return {"".join(groups) for groups in _DEFINES.findall(text)}


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="surrogateescape")
