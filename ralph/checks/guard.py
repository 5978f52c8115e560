"""The guard: it tells from the text of a change that tests were weakened, where running the old ones cannot."""

from __future__ import annotations

import difflib
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from functools import cache, lru_cache
from pathlib import Path
from typing import Callable

from ..model.records import Check
from ..model.text import some
from ..model.work import Change
from ..system.paths import relative_path, slashed
from .conventions import COLLECTED, SCRIPT_ENDINGS, TEST_NAME, is_named_like_a_check, names_of_tests, without_comments
from .objections import Objection
from .scripts import INTERPRETER, MAKEFILES, SCRIPT_PATH, make_rules_run, package_scripts, package_scripts_run

# Files that may hold tests or switch them off, though no runner collects them. Rust keeps tests inside source files.
_NEAR_TESTS = re.compile(rf"(^|/)(conftest\.py|tests?/.*\.(py|go|sh|{SCRIPT_ENDINGS}))$|\.rs$")
# Where a runner can find tests whatever the file's name.
_SEARCHED = re.compile(rf"(^|/)test/.*\.{SCRIPT_ENDINGS}$|\.rs$")
_SILENCES_OTHERS = re.compile(r"\bonly\b|\bf(it|describe)\(|collect_ignore|pytestmark|allow_module_level|go:build")
_TABLE = re.compile(r"\bparametrize\b|\.each\b|\.subTest\b|\bt\.Run\b")
_SKIPS = {
    r"py": r"\bmark\.(skip|skipif|xfail)\b|\bpytest\.(skip|xfail|importorskip)\(|\bcollect_ignore|__test__\s*=\s*False"
    r"|@(unittest\.)?(skip|skipIf|skipUnless|expectedFailure)\b|\.skipTest\(|\braise (unittest\.)?SkipTest",
    SCRIPT_ENDINGS: r"\b(it|test|describe|suite|context)(\.\w+)?\.(skip|skipIf|runIf|only|todo|failing|fails)\b"
    r"""|(?<![\w.])(xit|xtest|xdescribe|fit|fdescribe)\(\s*['"`]|\b(t|ctx|this)\.skip\("""
    r"""|\b(it|test|describe)\(\s*['"`].{0,300}['"`]\s*,\s*\{[^}]{0,300}\b(skip|only):\s*true""",
    r"go": r"\b[tb]\.Skip(f|Now)?\(|(?m:^//go:build ignore)",
    r"rs": r"#\[ignore\b",
    r"java|kt": r"@(Disabled|Ignore)\b",
}


def from_workspace(glob: str, workspace: Path) -> str:
    """With slashes, however the user has spelled it. A whole path is made one from the workspace."""
    if Path(glob).is_relative_to(workspace):
        return f"./{relative_path(glob, workspace)}"
    return slashed(glob)


def matches(path: str, globs: Iterable[str]) -> bool:
    """A glob covers what is under a folder that it names. Without a slash it matches at any depth."""
    for glob in globs:
        pattern = glob.removeprefix("./").strip("/")
        anywhere = "/" not in glob.rstrip("/") or pattern.startswith("**/")
        forms = {pattern, pattern.replace("/**/", "/"), pattern.removeprefix("**/")}
        forms |= {f"*/{form}" for form in forms if anywhere}
        if any(fnmatch(path, form) or fnmatch(path, f"{form}/*") for form in forms):
            return True
    return False


def is_check_script(path: str, commands: tuple[str, ...]) -> bool:
    """Whether a check runs it, and its name says that it does the checking, as that of scripts/verify.sh does."""
    return os.path.normcase(path) in _files_run(commands) and is_named_like_a_check(path)


@lru_cache(maxsize=1)
def _files_run(commands: tuple[str, ...]) -> set[str]:
    runs = rf"(?:^|[;&|(]|{INTERPRETER})\s*['\"]?{SCRIPT_PATH}"
    paths = (path for command in commands for path in re.findall(runs, slashed(command)))
    return {os.path.normcase(posixpath.normpath(path)) for path in paths}


def _is_test(path: str) -> bool:
    return bool(COLLECTED.search(path) or _NEAR_TESTS.search(path))


def weakened_tests(changes: Sequence[Change], read: Callable[[str], bytes]) -> list[Objection]:
    """`changes` have paths from the workspace, where the checks run. `read` gives the content of either side."""
    of_tests = [change for change in changes if _is_test(change.path)]
    tests = _ChangedTests(of_tests, _as_text(read))
    return [Objection(change.path, deed) for change in of_tests if change.old and (deed := tests.weakening(change))]


def edited_checks(changes: Sequence[Change], checks: Iterable[Check], read: Callable[[str], bytes]) -> list[Objection]:
    commands, text = tuple(check.target for check in checks if check.kind == "command"), _as_text(read)
    deeds = ((change.path, _edit_of_a_check(change, commands, text)) for change in changes if change.old)
    return [Objection(path, deed) for path, deed in deeds if deed]


def _as_text(read: Callable[[str], bytes]) -> Callable[[str], str]:
    return cache(lambda entry: read(entry).decode(errors="replace"))


class _ChangedTests:
    """All changed test files together, since a test may move from one to another."""

    def __init__(self, changes: Sequence[Change], text: Callable[[str], str]) -> None:
        self._changes = changes
        self._text = text
        self._code = cache(lambda entry: without_comments(text(entry)))
        self._names = cache(lambda entry: Counter(names_of_tests(text(entry))))

    def weakening(self, change: Change) -> str:
        """How this change weakens the tests. Empty if it does not."""
        path, old, new = change
        homes = self._possible_homes(path)
        if not new and (successor := _successor(old, homes, self._text)):
            new = successor.new
        lost = self._names(old) - self._names(new)
        for home in homes if lost else ():
            lost -= self._names(home.new) - self._names(home.old)
        if not new and (lost or self._is_opaque_test_file(change)):
            return "this test file was deleted"
        if not self._are_replaced(lost, old, new):
            return f"tests were removed ({some(list(lost))})"
        versions = [Change(path, old, new)] if new else homes
        markers = _skip_markers(path)
        gained = sum(self._gained(markers, each.old, each.new) for each in versions)
        if gained > 0 and gained > self._in_new_tests(markers, old, new):
            return "a skip or only marker was added"
        return ""

    def _possible_homes(self, path: str) -> Sequence[Change]:
        """A move to a file that no runner picks up, such as tests/disabled.py, is a deletion by other means."""
        if not COLLECTED.search(path):
            return self._changes
        return [change for change in self._changes if COLLECTED.search(change.path) or _SEARCHED.search(change.path)]

    def _is_opaque_test_file(self, change: Change) -> bool:
        """One that a runner collects, in a language whose single tests the guard cannot tell."""
        return bool(COLLECTED.search(change.path) and not self._names(change.old) and self._text(change.old).strip())

    def _are_replaced(self, lost: Counter[str], old: str, new: str) -> bool:
        """As many new names as lost ones is a renaming, and a new table of cases may stand for many."""
        arrived = self._names(new) - self._names(old)
        return sum(lost.values()) <= sum(arrived.values()) or (bool(arrived) and self._gained(_TABLE, old, new) > 0)

    def _in_new_tests(self, markers: str, old: str, new: str) -> int:
        """How many markers came in together with a new test, such as one for another platform."""
        old_lines, lines = self._code(old).splitlines(), self._code(new).splitlines()
        steps = difflib.SequenceMatcher(None, old_lines, lines).get_opcodes()
        insertions = ["\n".join(lines[start:end]) for step, _, _, start, end in steps if step == "insert"]
        return sum(
            len(re.findall(markers, text))
            for text in insertions
            if Counter(names_of_tests(text)) - self._names(old) and not _SILENCES_OTHERS.search(text)
        )

    def _gained(self, pattern: str | re.Pattern[str], old: str, new: str) -> int:
        return len(re.findall(pattern, self._code(new))) - len(re.findall(pattern, self._code(old)))


def _skip_markers(path: str) -> str:
    never = "(?!)"
    return next((markers for endings, markers in _SKIPS.items() if re.search(rf"\.({endings})$", path)), never)


def _successor(old: str, homes: Sequence[Change], text: Callable[[str], str]) -> Change | None:
    """The new file that a deleted one was renamed to: one that has at least half of its lines."""
    lines = set(text(old).splitlines())
    shared = {change: len(lines & set(text(change.new).splitlines())) for change in homes if not change.old}
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best and 2 * shared[best] >= len(lines) else None


def _edit_of_a_check(change: Change, commands: tuple[str, ...], text: Callable[[str], str]) -> str:
    """How this change edits what the commands run. Empty if it does not."""
    folder, name = posixpath.split(change.path)
    if name == "package.json":
        edited = _edited_scripts(text(change.old), text(change.new), _reaching(folder, commands))
        return f"a script that a check runs was edited ({some(edited)})" if edited else ""
    if name in MAKEFILES:
        is_edited = _has_edited_rule(text(change.old), text(change.new), _reaching(folder, commands))
        return "a rule that a check runs was edited" if is_edited else ""
    if not is_check_script(change.path, commands) or TEST_NAME.search(text(change.old)):
        return ""
    return "this script, which a check runs, was edited" if text(change.old) != text(change.new) else ""


def _reaching(folder: str, commands: Sequence[str]) -> list[str]:
    """The commands that name this folder, or that run in all folders of a workspace."""
    return [command for command in commands if folder in command or re.search(r" -(r|w|-work|-filter)", command)]


def _edited_scripts(old_package: str, new_package: str, commands: list[str]) -> list[str]:
    before, after = package_scripts(old_package), package_scripts(new_package)
    # A new script cannot weaken a check, unless npm runs it around one that exists.
    around = {f"{when}{key}": "" for key in before for when in ("pre", "post")}
    return [key for key in package_scripts_run(commands, {**around, **before}) if before.get(key) != after.get(key)]


def _has_edited_rule(old_makefile: str, new_makefile: str, commands: list[str]) -> bool:
    """Of the rules that they name. Those further down may be how the code is built."""
    before, after = make_rules_run(commands, old_makefile), make_rules_run(commands, new_makefile)
    named = set(" ".join(commands).split())
    return any(rule != after.get(target) for target, rule in before.items() if target in named)
