"""Which of the project's own checks run besides those that are given."""

import os

import pytest
from harness import story

from ralph.state.settings import Options
from ralph.verify import detect

JEST = {"scripts": {"test": "jest"}}
PYTEST = "python3 -m pytest -q"
UNITTEST = 'import unittest, calc\n\nclass Calc(unittest.TestCase):\n    def test_one(self):\n        """It is one."""\n        assert calc.one == 1\n\n    def test_red(self):\n        assert 0\n\n    @unittest.skip(\'no\')\n    def test_skipped(self):\n        pass\n'


@pytest.fixture
def detected(folder, monkeypatch):
    """Detects checks among these files, on a PATH that has pytest and no linter."""
    folder.use_pytest()
    monkeypatch.setattr(os, "environ", folder.env)
    detect._imports_pytest.cache_clear()

    def commands(files, **options):
        for name, content in files.items():
            folder.write(name, content)
        return [check.target for check in detect.detect(folder.path, Options(**options))]

    return commands


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        ({"package.json": {"scripts": {"test": "vitest", "lint": "x", "build": "x"}}, "pnpm-lock.yaml": ""}, ["pnpm run lint", "pnpm run test"]),
        ({"package.json": {"scripts": {"test": "jest --watch", "typecheck": "tsc --watch"}}}, ["npm test -- --watch=false --watchAll=false"]),
        ({"package.json": {"scripts": {"test": 'echo "Error: no test specified" && exit 1'}}}, []),
        ({"package.json": "{broken"}, []),
        ({"tests/test_a.py": ""}, ["python3 -m pytest -q"]),
        ({"Cargo.toml": "", "go.mod": "", "Makefile": "all:\ntest: all\n\tx"}, ["cargo test", "go test ./...", "make test"]),
        ({"package.json": {"scripts": {"test": "jest --watchAll=true", "lint": "x --watch=false"}}}, ["npm run lint", "npm test -- --watch=false --watchAll=false"]),
        ({"package.json": {"scripts": {"test": "vitest -w"}}}, ["npm test -- --run"]),
        ({"package.json": {"workspaces": ["p/*"]}, "p/a/package.json": JEST, "p/b/package.json": {}}, ["npm run test --workspaces --if-present"]),
        ({"package.json": {"workspaces": ["p/*"], "scripts": {"test": "x"}}, "p/a/package.json": JEST}, ["npm test"]),
        ({"package.json": {}, "pnpm-workspace.yaml": "packages:", "p/a/package.json": JEST}, ["pnpm -r --no-bail --if-present run test"]),
        ({"web/package.json": JEST, "api/pyproject.toml": "", "api/tests/test_a.py": ""}, ["cd api && python3 -m pytest -q", "cd web && npm test"]),
        ({"examples/a/package.json": JEST, "node_modules/a/package.json": JEST, "a;b/package.json": JEST, "-a/go.mod": ""}, []),
        ({"Cargo.toml": "[workspace]", "crates/a/Cargo.toml": ""}, ["cargo test --workspace"]),
        ({"go.mod": "", "tools/go.mod": ""}, ["go test ./...", "cd tools && go test ./..."]),
        ({"shop/__init__.py": "", "shop/tests/test_a.py": ""}, ["python3 -m pytest -q"]),
        ({"manage.py": "import django", "shop/tests.py": ""}, ["python3 manage.py test --noinput"]),
        ({"pom.xml": "", "core/pom.xml": "", "app/build.gradle": "", "app/gradlew": ""}, ["mvn -B test", "cd app && ./gradlew cleanTest test --continue"]),
        ({"ruff.toml": ""}, []),
        ({"package.json": {"scripts": {"test": "turbo run test"}}}, ["npm test -- --continue"]),
    ],
)  # fmt: skip
def test_which_checks_are_found(detected, files, checks):
    assert detected(files) == checks


@pytest.mark.parametrize(
    ("options", "checks"),
    [
        ({}, ["ruff check --no-fix .", "mypy .", PYTEST]),
        ({"validate_cmd": ("ruff check src",)}, ["mypy .", PYTEST]),
        ({"validate_cmd": ("ruff format --check",)}, ["ruff check --no-fix .", "mypy .", PYTEST]),
        ({"test_cmd": ("sh all.sh",)}, ["ruff check --no-fix ."]),
        ({"test_cmd": ("cd other && pytest",)}, ["ruff check --no-fix .", "mypy .", PYTEST]),
        ({"detect": False}, []),
    ],
)
def test_a_detected_check_is_left_out_only_if_a_given_one_runs_its_tool(folder, detected, options, checks):
    folder.program("ruff", "true")
    folder.program("mypy", "true")
    files = {
        "pyproject.toml": "\ufeff[tool.ruff]\r\n[tool.mypy]\r\nstrict = true\r\n",
        "test_a.py": "",
        "all.sh": "mypy src\npytest -x\n",
    }
    assert detected(files, **options) == checks


def test_a_dry_run_lists_the_given_checks_and_then_the_detected_ones(folder):
    folder.write("go.mod", "")
    folder.prd(story(1), commit=False)
    assert folder.json("run", "--dry-run", "--validate-cmd", "mine")["checks"] == ["mine", "go test ./..."]
    assert folder.json("run", "--dry-run", "--no-detect")["checks"] == []


@pytest.mark.long
def test_without_pytest_unittest_is_the_suite_test_by_test(project):
    path = "tests/test_calc.py"
    project.write("calc.py", "one = 1")
    project.write(path, UNITTEST)
    project.prd(story(1), story(2))
    more = "\n    def test_two(self):\n        assert calc.two\n"
    project.edits({"calc.py": "one = two = 1", path: UNITTEST + more}, {"calc.py": "one = two = 2"})
    first, second = project.json("run", "--max-retries", 0, status=1)["tasks"]
    assert first["proved"]
    assert second["reason"].endswith("and count:\ntest_calc.py::Calc::test_one")
