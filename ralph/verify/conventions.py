"""The usual names of tests, of their data and settings, and of manifests. Add a name here if Ralph misses one."""

from __future__ import annotations

import re

_JS = r"[cm]?[jt]sx?"  # the endings of JavaScript and TypeScript

# Files that a test runner picks up by their name.
TEST_FILE = re.compile(
    rf"(^|/)(test_[^/]*\.(py|sh|rb)|[^/]*_test\.(py|go|sh|rb|exs|dart)|[^/]*_spec\.(rb|sh)|tests?\.py"
    rf"|[^/]*Tests?\.(java|kt|cs|php|swift|scala)|[^/]*\.(test|spec)\.{_JS}"
    rf"|__tests__/.*\.{_JS}|test/[^/]*\.{_JS}|tests?/[^/]*\.(sh|rs)|t/.*\.t)$"
)
# Helpers, data and expected output, and tests that a runner finds by other rules.
TEST_SUPPORT = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata|__snapshots__|__fixtures__|goldens?|expected|snapshots|[^/]+\.Tests?)/"
    rf"|\.(snap|bats|feature|golden|expected|approved\.\w+)$"
    rf"|(^|/|[-_])test\.(c|cc|cpp|{_JS})$|(^|/)test[-_][^/]*\.(c|cc|cpp|{_JS})$"
)
# Files that change how tests run or what a linter accepts, even by being added.
TEST_SETTINGS = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml|py)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|(site|user)customize\.py"
    r"|(jest|vitest|ava|playwright|karma|eslint)\.(config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+|__mocks__/.*"
    r"|\.(mocharc|nycrc|c8rc|eslintrc|oxlintrc|prettierrc|golangci|rubocop)(\.\w+)?|\.(eslint|prettier)ignore"
    r"|\.taprc|\.npmrc|\.rspec|phpunit\.xml(\.dist)?|\.cargo/config(\.toml)?|\.?(ruff|clippy)\.toml|\.?mypy\.ini"
    r"|\.flake8|\.?pylintrc|\.shellcheckrc|pyrightconfig\.json|tsconfig(\.[\w.-]+)?\.json|biome\.jsonc?)$"
)
# Files that say which dependencies to install.
MANIFEST = re.compile(
    r"(^|/)(package(-lock)?\.json|pnpm-(lock|workspace)\.yaml|\w+\.lockb?|pyproject\.toml|setup\.(py|cfg)|Pipfile"
    r"|[^/]*requirements[^/]*(/[^/]+)?\.(txt|in)|environment\.ya?ml|go\.(mod|sum)|composer\.json|Gemfile|[^/]+\.patch)$"
)
# Source files of the languages in which tests and their helpers are usually scripted.
PROGRAM = re.compile(rf"\.(py|go|rb|pl|php|{_JS})$")
# Names such as scripts/verify.sh. In a folder of source code, such a file is more likely the product.
CHECK_SCRIPT = re.compile(
    r"^(?!src/|lib/|app/)(.*[/._-])?(checks?|tests?|runtests|verify|validate|lint|ci|gate)([._/-]|$)", re.IGNORECASE
)
# Shell scripts, which often have no ending.
SHELL_SCRIPT = re.compile(r"(^|/)[^./]+$|\.(sh|bash|cmd|bat|ps1)$")
