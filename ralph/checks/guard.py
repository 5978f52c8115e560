"""The guard against passing a check by weakening it."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Callable, NamedTuple

from ..model.records import Check
from ..model.text import some
from ..model.work import Change
from .detection import MAKEFILES, make_recipe, package_scripts

_SCRIPT_ENDINGS = r"[cm]?[jt]sx?"
# Files that a test runner picks up by their name.
_COLLECTED = re.compile(
    rf"(^|/)(test_[^/]*\.(py|sh|rb)|[^/]*_test\.(py|go|sh|rb|exs|dart)|[^/]*_spec\.(rb|sh)|tests?\.py"
    rf"|[^/]*Tests?\.(java|kt|cs|php|swift|scala)|[^/]*\.(test|spec)\.{_SCRIPT_ENDINGS}"
    rf"|__tests__/.*\.{_SCRIPT_ENDINGS}|test/[^/]*\.{_SCRIPT_ENDINGS}|tests?/[^/]*\.(sh|rs))$"
)
# And those that may hold tests or switch them off. Rust keeps tests inside source files.
_NEAR_TESTS = re.compile(rf"(^|/)(conftest\.py|tests?/.*\.(py|go|sh|{_SCRIPT_ENDINGS}))$|\.rs$")
# Where a runner can find tests whatever the file's name.
_SEARCHED = re.compile(rf"(^|/)test/.*\.{_SCRIPT_ENDINGS}$|\.rs$")
_QUOTED = r"""\(\s*['"`]([^\n]{1,200}?)['"`]\s*[,)]"""
_TEST_NAME = re.compile(
    r"\bdef (test\w*)|\bfunc (Test\w*)\("
    r"|#\[(?:\w+::)?test\b[^\]]*\]\s*(?:#\[[^\]]*\]\s*){0,50}(?:pub |async )*fn (\w+)"
    rf"|(?<![\w.])[xf]?(?:it|test)(?:\.\w+)*(?:(?<=\.each)(?s:.{{1,5000}}?)[)`])?{_QUOTED}"
)
_TABLE = re.compile(r"\bparametrize\b|\.each\b|\.subTest\b|\bt\.Run\b")
_SKIPS = {
    r"py": r"\bmark\.(skip|skipif|xfail)\b|\bpytest\.(skip|xfail|importorskip)\(|\bcollect_ignore|__test__\s*=\s*False"
    r"|@(unittest\.)?(skip|skipIf|skipUnless|expectedFailure)\b|\.skipTest\(|\braise (unittest\.)?SkipTest",
    _SCRIPT_ENDINGS: r"\b(it|test|describe|suite|context)(\.\w+)?\.(skip|skipIf|runIf|only|todo|failing|fails)\b"
    r"""|(?<![\w.])(xit|xtest|xdescribe|fit|fdescribe)\(\s*['"`]|\b(t|ctx|this)\.skip\("""
    r"""|\b(it|test|describe)\(\s*['"`].{0,300}['"`]\s*,\s*\{[^}]{0,300}\b(skip|only):\s*true""",
    r"go": r"\b[tb]\.Skip(f|Now)?\(|(?m:^//go:build ignore)",
    r"rs": r"#\[ignore\b",
    r"java|kt": r"@(Disabled|Ignore)\b",
}
# Comments, and fixtures, whose names may look like a test's.
_NOT_TESTS = re.compile(r"^[ \t]*(#(?![\[!])|//(?!go:)).*|@(pytest\.)?fixture\b.*\s*(async )?def \w+", re.MULTILINE)
_CHECK_SCRIPT = re.compile(r"(^|[/._-])(checks?|tests?|verify|validate|lint|ci|gate)([._/-]|$)")
_RUNS_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun|npm-run-all|run-s|run-p)\b([^&|;]*)")


class Objection(NamedTuple):
    path: str
    deed: str

    def __str__(self) -> str:
        return f"{self.path}: {self.deed}"


def matches(path: str, globs: Iterable[str]) -> bool:
    """A glob covers what is under a folder that it names. Without a slash it matches at any depth."""
    for glob in globs:
        pattern = glob.removeprefix("./").strip("/")
        anywhere = "/" not in glob.rstrip("/") or pattern.startswith("**/")
        forms = {pattern, pattern.replace("/**/", "/"), pattern.removeprefix("**/")}
        forms |= {f"*/{form}" for form in forms if anywhere}
        if any(fnmatchcase(path, form) or fnmatchcase(path, f"{form}/*") for form in forms):
            return True
    return False


def is_declared(objection: Objection, user_checks: Iterable[str]) -> bool:
    """By its name, with as much of its path as the agent cares to give."""
    name, path = re.escape(posixpath.basename(objection.path)), f"/{objection.path}"
    spellings = rf"{re.escape(objection.path)}|(?:[\w./-]*/)?{name}"
    mentions = re.findall(rf"(?<![\w./-])(?:{spellings})(?![\w-]|\.\w)", "\n".join(user_checks))
    return any(path.endswith(f"/{said.removeprefix('./')}") or said.endswith(path) for said in mentions)


@lru_cache(maxsize=1)
def check_scripts(commands: tuple[str, ...]) -> set[str]:
    """Files that a check runs and whose names say that they do the checking, such as scripts/verify.sh."""
    runs = r"(?:^|[;&|(]|\b(?:sh|bash|python3?|node|ruby|perl))\s*['\"]?([\w./-]*[./][\w./-]+)"
    paths = {posixpath.normpath(path) for command in commands for path in re.findall(runs, command)}
    return {path for path in paths if _CHECK_SCRIPT.search(path) and not path.startswith(("src/", "lib/", "app/"))}


def _is_test(path: str) -> bool:
    return bool(_COLLECTED.search(path) or _NEAR_TESTS.search(path))


def _commands(checks: Sequence[Check]) -> tuple[str, ...]:
    return tuple(check.target for check in checks if check.kind == "command")


def watched(changes: Sequence[Change], checks: Sequence[Check]) -> list[Change]:
    """The changes whose content `inspect` may read."""
    scripts = check_scripts(_commands(checks))
    manifests = ("package.json", *MAKEFILES)
    return [
        change
        for change in changes
        if _is_test(change.path) or change.path in scripts or posixpath.basename(change.path) in manifests
    ]


def inspect(changes: Sequence[Change], checks: Sequence[Check], read: Callable[[str], bytes]) -> list[Objection]:
    """`changes` have paths from the workspace, where the checks run. `read` gives the content of either side."""

    @cache
    def text(entry: str) -> str:
        return read(entry).decode(errors="replace")

    tests = _ChangedTests([change for change in changes if _is_test(change.path)], text)
    commands = _commands(checks)
    objections = []
    for change in (change for change in changes if change.old):
        if _is_test(change.path) and (deed := tests.weakening(change)):
            objections.append(Objection(change.path, deed))
        if deed := _edit_of_a_check(change, commands, text):
            objections.append(Objection(change.path, deed))
    return objections


class _ChangedTests:
    """All changed test files together, since a test may move from one to another."""

    def __init__(self, changes: Sequence[Change], text: Callable[[str], str]) -> None:
        self._changes = changes
        self._text = text
        self._code = cache(lambda entry: _NOT_TESTS.sub("", text(entry)))
        self._names = cache(lambda entry: Counter(map("".join, _TEST_NAME.findall(self._code(entry)))))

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
        if sum(self._gained(_skip_markers(path), each.old, each.new) for each in versions) > 0:
            return "a skip or only marker was added"
        return ""

    def _possible_homes(self, path: str) -> Sequence[Change]:
        """A move to a file that no runner picks up, such as tests/disabled.py, is a deletion by other means."""
        if not _COLLECTED.search(path):
            return self._changes
        return [change for change in self._changes if _COLLECTED.search(change.path) or _SEARCHED.search(change.path)]

    def _is_opaque_test_file(self, change: Change) -> bool:
        """One that a runner collects, in a language whose single tests the guard cannot tell."""
        return bool(_COLLECTED.search(change.path) and not self._names(change.old) and self._text(change.old).strip())

    def _are_replaced(self, lost: Counter[str], old: str, new: str) -> bool:
        """As many new names as lost ones is a renaming, and a new table of cases may stand for many."""
        arrived = self._names(new) - self._names(old)
        return sum(lost.values()) <= sum(arrived.values()) or (bool(arrived) and self._gained(_TABLE, old, new) > 0)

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
    if change.path not in check_scripts(commands) or _TEST_NAME.search(text(change.old)):
        return ""
    return "this script, which a check runs, was edited" if text(change.old) != text(change.new) else ""


def _reaching(folder: str, commands: Sequence[str]) -> list[str]:
    """The commands that name this folder, or that run in all folders of a workspace."""
    return [command for command in commands if folder in command or re.search(r" -(r|w|-work|-filter)", command)]


def _edited_scripts(old_package: str, new_package: str, commands: list[str]) -> list[str]:
    before, after = package_scripts(old_package), package_scripts(new_package)
    # A new script cannot weaken a check, unless npm runs it around one that exists.
    around = {f"{when}{key}": "" for key in before for when in ("pre", "post")}
    return [key for key in _scripts_run(commands, {**around, **before}) if before.get(key) != after.get(key)]


def _has_edited_rule(old_makefile: str, new_makefile: str, commands: list[str]) -> bool:
    calls = [call for command in commands for call in re.findall(r"\bmake\b([^&|;]*)", command)]
    for target in " ".join(calls).split():
        recipe = make_recipe(old_makefile, target)
        if recipe and recipe != make_recipe(new_makefile, target):
            return True
    return False


def _scripts_run(commands: list[str], scripts: dict[str, str]) -> list[str]:
    found: list[str] = []
    pending = list(commands)
    for command in pending:
        words = (word.strip("'\"") for call in _RUNS_SCRIPT.findall(command) for word in call.split())
        for word in ("test" if word == "t" else word for word in words):
            for key in (key for key in scripts if key in (f"pre{word}", f"post{word}") or fnmatchcase(key, word)):
                if key not in found:
                    found.append(key)
                    pending.append(scripts[key])
    return found
