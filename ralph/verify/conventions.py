"""How projects name and write their tests."""

from __future__ import annotations

import re

SCRIPT_ENDINGS = r"[cm]?[jt]sx?"
SHELL_ENDINGS = "sh|bash|cmd|bat|ps1"

# Files that a test runner picks up by their name.
TEST_FILE = re.compile(
    rf"(^|/)(test_[^/]*\.(py|sh|rb)|[^/]*_test\.(py|go|sh|rb|exs|dart)|[^/]*_spec\.(rb|sh)|tests?\.py"
    rf"|[^/]*Tests?\.(java|kt|cs|php|swift|scala)|[^/]*\.(test|spec)\.{SCRIPT_ENDINGS}"
    rf"|__tests__/.*\.{SCRIPT_ENDINGS}|test/[^/]*\.{SCRIPT_ENDINGS}|tests?/[^/]*\.(sh|rs))$"
)
# Helpers, data and expected output, and tests that a runner finds by other rules.
TEST_SUPPORT = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata|__snapshots__|__fixtures__|goldens?|expected|snapshots|[^/]+\.Tests?)/"
    rf"|\.(snap|bats|feature|golden|expected|approved\.\w+)$"
    rf"|(^|/|[-_])test\.(c|cc|cpp|{SCRIPT_ENDINGS})$|(^|/)test[-_][^/]*\.(c|cc|cpp|{SCRIPT_ENDINGS})$"
)
# Files that change how tests run or what a linter accepts, even by being added.
TEST_SETTINGS = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml|py)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|(site|user)customize\.py"
    r"|(jest|vitest|ava|playwright|karma|eslint)\.(config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+|__mocks__/.*"
    r"|\.(mocharc|nycrc|c8rc|eslintrc|oxlintrc|prettierrc|golangci|rubocop)(\.\w+)?|\.(eslint|prettier)ignore"
    r"|\.taprc|\.npmrc|\.rspec|phpunit\.xml(\.dist)?|\.cargo/config(\.toml)?|\.?(ruff|clippy)\.toml|\.?mypy\.ini"
    r"|\.flake8|\.?pylintrc|\.shellcheckrc|pyrightconfig\.json|tsconfig(\.[\w.-]+)?\.json|biome\.jsonc?)$"
)
MANIFEST = re.compile(
    r"(^|/)(package(-lock)?\.json|pnpm-(lock|workspace)\.yaml|\w+\.lockb?|pyproject\.toml|setup\.(py|cfg)|Pipfile"
    r"|[^/]*requirements[^/]*(/[^/]+)?\.(txt|in)|environment\.ya?ml|go\.(mod|sum)|composer\.json|Gemfile|[^/]+\.patch)$"
)
PROGRAM = re.compile(rf"\.(py|go|rb|pl|php|{SCRIPT_ENDINGS})$")

_CHECK_WORD = re.compile(r"(^|[/._-])(checks?|tests?|runtests|verify|validate|lint|ci|gate)([._/-]|$)")

_LINTERS = (
    r"tsc|vue-tsc|eslint|biome|oxlint|prettier|standard|xo|ruff|flake8|pylint|black|isort|mypy|pyright|shellcheck|gofmt"
    r"|golangci-lint|staticcheck|rubocop|go (vet|build|fmt)|cargo (clippy|fmt|check|build)"
)
# Programs that look at files and run no test, and those that only lead to other commands.
_STATIC = re.compile(rf"(test|\[|true|false|exit|echo|cd|set|ls|cat|wc|head|tail|e?grep|rg|jq|git|{_LINTERS})(\s|$)")
_LEADS_ON = re.compile(r"(npm|pnpm|yarn|bun) run (lint|typecheck|format|build)\b|make (lint|typecheck|format)$")
_WRAPPERS = re.compile(r"^([\s@!(]|\w+=\S* |npx |(uv|poetry) run |\S*python3? -m |\S*/(?=[\w-]+(\s|$)))+")


def is_named_like_a_check(path: str) -> bool:
    """Such as scripts/verify.sh."""
    return bool(_CHECK_WORD.search(path.lower())) and not path.startswith(("src/", "lib/", "app/"))


def runs_no_tests(commands: str) -> bool:
    """Such a check may well be meant to judge the new tests, as a linter is."""
    return all(_STATIC.match(call) or _LEADS_ON.match(call) for call in _calls(commands))


def linters_in(commands: str) -> set[str]:
    return {found[1] for call in _calls(commands) if (found := re.match(rf"({_LINTERS})(?! format)(\s|$)", call))}


def _calls(commands: str) -> list[str]:
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\d?>&\d""", "", commands)
    return [call for each in re.split(r"[;&|\n`]|\$\(", unquoted) if (call := _WRAPPERS.sub("", each).strip())]
