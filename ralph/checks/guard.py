"""The guard against passing a check by weakening it."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Callable, NamedTuple

from ..model.records import Change, Check
from ..model.text import some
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


def check_scripts(commands: Iterable[str]) -> set[str]:
    """Files that a check runs and whose names say that they do the checking, such as scripts/verify.sh."""
    runs = r"(?:^|[;&|(]|\b(?:sh|bash|python3?|node|ruby|perl))\s*['\"]?([\w./-]*[./][\w./-]+)"
    paths = {posixpath.normpath(path) for command in commands for path in re.findall(runs, command)}
    return {path for path in paths if _CHECK_SCRIPT.search(path) and not path.startswith(("src/", "lib/", "app/"))}


def inspect(changes: Sequence[Change], checks: Sequence[Check], read: Callable[[str], bytes]) -> list[Objection]:
    """`changes` have paths from the workspace, where the checks run."""

    @cache
    def text(entry: str) -> str:
        return read(entry).decode(errors="replace")

    commands = [check.target for check in checks if check.kind == "command"]
    return [*_weakened_tests(changes, text), *_edited_checks(changes, commands, text)]


def _weakened_tests(changes: Sequence[Change], text: Callable[[str], str]) -> Iterator[Objection]:
    tests = [change for change in changes if _COLLECTED.search(change.path) or _NEAR_TESTS.search(change.path)]
    if not any(change.old for change in tests):
        return

    @cache
    def code(entry: str) -> str:
        return _NOT_TESTS.sub("", text(entry))

    @cache
    def names(entry: str) -> Counter[str]:
        return Counter("".join(groups) for groups in _TEST_NAME.findall(code(entry)))

    def gained(pattern: str | re.Pattern[str], old: str, new: str) -> int:
        return len(re.findall(pattern, code(new))) - len(re.findall(pattern, code(old)))

    reachable = [change for change in tests if _COLLECTED.search(change.path) or _SEARCHED.search(change.path)]
    arrived = {change.path: names(change.new) - names(change.old) for change in tests}
    for path, old, new in (change for change in tests if change.old):
        # A move to a file that no runner picks up, such as tests/disabled.py, is a deletion by other means.
        homes = reachable if _COLLECTED.search(path) else tests
        own_new = arrived[path]
        if not new and (successor := _successor(old, homes, text)):
            new, own_new = successor.new, arrived[successor.path] - names(old)
        lost = names(old) - names(new)
        for home in homes if lost else ():
            lost -= arrived[home.path]
        # As many new names as lost ones is a renaming, and a new table of cases may stand for many.
        replaced = sum(lost.values()) <= sum(own_new.values()) or (own_new and gained(_TABLE, old, new) > 0)
        skip = next((marks for endings, marks in _SKIPS.items() if re.search(rf"\.({endings})$", path)), "(?!)")
        if not new and (lost or (not names(old) and _COLLECTED.search(path) and text(old).strip())):
            yield Objection(path, "this test file was deleted")
        elif not replaced:
            yield Objection(path, f"tests were removed ({some(list(lost))})")
        elif (gained(skip, old, new) if new else sum(gained(skip, home.old, home.new) for home in homes)) > 0:
            yield Objection(path, "a skip or only marker was added")


def _successor(old: str, homes: Sequence[Change], text: Callable[[str], str]) -> Change | None:
    """The new file that a deleted one was renamed to: one that has at least half of its lines."""
    lines = set(text(old).splitlines())
    shared = {change: len(lines & set(text(change.new).splitlines())) for change in homes if not change.old}
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best and 2 * shared[best] >= len(lines) else None


def _edited_checks(changes: Sequence[Change], commands: list[str], text: Callable[[str], str]) -> Iterator[Objection]:
    scripts = check_scripts(commands)
    for path, old, new in (change for change in changes if change.old):
        name, folder = posixpath.basename(path), posixpath.dirname(path)
        reaching = [
            command for command in commands if folder in command or re.search(r" -(r|w|-work|-filter)", command)
        ]
        if name == "package.json":
            before, after = package_scripts(text(old)), package_scripts(text(new))
            # A new script cannot weaken a check, unless npm runs it around one that exists.
            hooks = {f"{when}{key}": "" for key in before for when in ("pre", "post")}
            run = _scripts_run(reaching, {**hooks, **before})
            if edited := [key for key in run if before.get(key) != after.get(key)]:
                yield Objection(path, f"a script that a check runs was edited ({some(edited)})")
        elif name in MAKEFILES:
            targets = [
                word
                for command in reaching
                for call in re.findall(r"\bmake\b([^&|;]*)", command)
                for word in call.split()
            ]
            if any(
                (recipe := make_recipe(text(old), word)) and recipe != make_recipe(text(new), word) for word in targets
            ):
                yield Objection(path, "a rule that a check runs was edited")
        elif path in scripts and text(old) != text(new) and not _TEST_NAME.search(text(old)):
            yield Objection(path, "this script, which a check runs, was edited")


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
