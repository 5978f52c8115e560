"""How projects name and write their tests."""

from __future__ import annotations

import re

SCRIPT_ENDINGS = r"[cm]?[jt]sx?"
SHELL_ENDINGS = "sh|bash|cmd|bat|ps1"

# Files that a test runner picks up by their name.
COLLECTED = re.compile(
    rf"(^|/)(test_[^/]*\.(py|sh|rb)|[^/]*_test\.(py|go|sh|rb|exs|dart)|[^/]*_spec\.(rb|sh)|tests?\.py"
    rf"|[^/]*Tests?\.(java|kt|cs|php|swift|scala)|[^/]*\.(test|spec)\.{SCRIPT_ENDINGS}"
    rf"|__tests__/.*\.{SCRIPT_ENDINGS}|test/[^/]*\.{SCRIPT_ENDINGS}|tests?/[^/]*\.(sh|rs))$"
)
# Helpers, data and expected output, and tests that a runner finds by other rules.
SUPPORT = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata|__snapshots__|__fixtures__|goldens?|expected|snapshots|[^/]+\.Tests?)/"
    rf"|\.(snap|bats|feature|golden|expected|approved\.\w+)$"
    rf"|(^|/|[-_])test\.(c|cc|cpp|{SCRIPT_ENDINGS})$|(^|/)test[-_][^/]*\.(c|cc|cpp|{SCRIPT_ENDINGS})$"
)
# Files that change how other tests run, even by being added.
SET_UP = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml|py)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|(site|user)customize\.py"
    r"|(jest|vitest|ava|playwright|karma)\.(config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+|__mocks__/.*"
    r"|\.(mocharc|nycrc|c8rc)(\.\w+)?|\.taprc|\.npmrc|\.rspec|phpunit\.xml(\.dist)?|\.cargo/config(\.toml)?)$"
)
DEPENDENCIES = re.compile(
    r"(^|/)(package(-lock)?\.json|pnpm-lock\.yaml|\w+\.lockb?|pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt)$"
)

_QUOTED = r"""\(\s*['"`]([^\n]{1,200}?)['"`]\s*[,)]"""
TEST_NAME = re.compile(
    r"\bdef (test\w*)|\bfunc (Test\w*)\("
    r"|#\[(?:\w+::)?test\b[^\]]*\]\s*(?:#\[[^\]]*\]\s*){0,50}(?:pub |async )*fn (\w+)"
    rf"|(?<![\w.])[xf]?(?:it|test)(?:\.\w+)*(?:(?<=\.each)(?s:.{{1,5000}}?)[)`])?{_QUOTED}"
)
# Comments, and fixtures, whose names may look like a test's.
_NOT_TESTS = re.compile(r"^[ \t]*(#(?![\[!])|//(?!go:)).*|@(pytest\.)?fixture\b.*\s*(async )?def \w+", re.MULTILINE)
_CHECK_WORD = re.compile(r"(^|[/._-])(checks?|tests?|runtests|verify|validate|lint|ci|gate)([._/-]|$)")

# Programs that look at files and run no test, and those that only lead to other commands.
_STATIC = re.compile(
    r"(test|\[|true|false|exit|echo|cd|set|ls|cat|wc|head|tail|e?grep|rg|jq|git|tsc|vue-tsc|eslint|biome|oxlint|prettier"
    r"|standard|xo|ruff|flake8|pylint|black|isort|mypy|pyright|shellcheck|gofmt|golangci-lint|staticcheck|rubocop"
    r"|go (vet|build|fmt)|cargo (clippy|fmt|check|build))(\s|$)"
)
_LEADS_ON = re.compile(r"(npm|pnpm|yarn|bun) run (lint|typecheck|format|build)\b|make (lint|typecheck|format)$")
_WRAPPERS = re.compile(r"^([\s@!(]|\w+=\S* |npx |(uv|poetry) run |\S*python3? -m |\S*/(?=[\w-]+(\s|$)))+")


def without_comments(text: str) -> str:
    return _NOT_TESTS.sub("", text)


def names_of_tests(text: str) -> list[str]:
    return ["".join(groups) for groups in TEST_NAME.findall(without_comments(text))]


def is_named_like_a_check(path: str) -> bool:
    """Such as scripts/verify.sh."""
    return bool(_CHECK_WORD.search(path.lower())) and not path.startswith(("src/", "lib/", "app/"))


def runs_no_tests(commands: str) -> bool:
    """Such a check may well be meant to judge the new tests, as a linter is."""
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\d?>&\d""", "", commands)
    calls = (_WRAPPERS.sub("", call).strip() for call in re.split(r"[;&|\n`]|\$\(", unquoted))
    return all(_STATIC.match(call) or _LEADS_ON.match(call) for call in calls if call)
