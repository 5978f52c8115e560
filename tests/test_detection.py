"""Which of the project's own checks run besides those that are given."""

import pytest
from harness import story

PYTEST = "python3 -m pytest -q"
UNITTEST = 'import unittest, calc\n\nclass Calc(unittest.TestCase):\n    def test_one(self):\n        """It is one."""\n        assert calc.one == 1\n\n    def test_red(self):\n        assert 0\n\n    @unittest.skip(\'no\')\n    def test_skipped(self):\n        pass\n'


@pytest.mark.parametrize(
    ("options", "detected"),
    [
        ((), ["ruff check --no-fix .", "mypy .", PYTEST]),
        (("--validate-cmd", "ruff check src"), ["mypy .", PYTEST]),
        (("--validate-cmd", "ruff format --check"), ["ruff check --no-fix .", "mypy .", PYTEST]),
        (("--test-cmd", "sh all.sh"), ["ruff check --no-fix ."]),
        (("--test-cmd", "cd other && pytest"), ["ruff check --no-fix .", "mypy .", PYTEST]),
        (("--validate-cmd", "true", "--no-detect"), []),
    ],
)
def test_a_detected_check_is_left_out_only_if_a_given_one_runs_its_tool(project, options, detected):
    project.use_pytest()
    project.program("ruff", "true")
    project.program("mypy", "true")
    project.write("pyproject.toml", "\ufeff[tool.ruff]\r\n[tool.mypy]\r\nstrict = true\r\n")
    project.write("test_a.py", "def test_a(): pass\n")
    project.write("all.sh", "mypy src\npytest -x\n")
    project.prd(story(1))
    assert project.json("run", "--dry-run", *options)["checks"] == [*options[1:2], *detected]


def test_a_linter_that_is_not_installed_is_no_check(project):
    project.write("ruff.toml", "")
    project.prd(story(1))
    assert project.json("run", "--dry-run")["checks"] == []


@pytest.mark.parametrize("path", ["test_calc.py", "tests/test_calc.py"])
def test_without_pytest_unittest_is_the_suite_test_by_test(project, path):
    project.write("calc.py", "one = 1")
    project.write(path, UNITTEST)
    project.prd(story(1), story(2))
    more = "\n    def test_two(self):\n        assert calc.two\n"
    project.edits({"calc.py": "one = two = 1", path: UNITTEST + more}, {"calc.py": "one = two = 2"})
    first, second = project.json("run", "--max-retries", 0, status=1)["tasks"]
    assert first["proved"]
    assert second["reason"].endswith("and count:\ntest_calc.py::Calc::test_one")
