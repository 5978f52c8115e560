"""Old tests on the new code, and new tests on the old code. test_what_counts_as_a_test.py has the tables."""

import pytest
from harness import story

PYTEST = "python3 -m pytest -q"
STUB, GOOD = "def add(a, b):\n    return 0\n", "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
NEW_TEST = {"tests/test_new.py": "def test_new():\n    pass\n"}
UNITTEST = "import unittest, calc\n\nclass Calc(unittest.TestCase):\n    def test_add(self):\n        assert calc.add(1, 2) == 3\n"
FILES = {
    "calc.py": STUB,
    "tests/test_ok.py": "def test_ok():\n    pass\n",
    "tests/test_add.py": TEST,
    "unit_test.py": UNITTEST,
    "pytest.ini": "[pytest]\ntestpaths = tests\n",
    "Makefile": "RUN = python3\ntest: unit\nunit:\n\t$(RUN) -m unittest unit_test\n",
    "scripts/unit.sh": "python3 -m unittest unit_test\n",
    "scripts/check.sh": "set -e\nsh scripts/unit.sh\n",
}


@pytest.fixture
def calc(project):
    """Its tests are red until `add` is written."""
    project.use_pytest()
    for name, content in FILES.items():
        project.write(name, content)
    return project


def run(project, check, files, status=0, declared=(), options=()):
    project.prd(story(1, validateCommands=[check]))
    project.edits(files, declared=declared)
    return project.json("run", "--no-detect", "--max-retries", 0, *options, status=status)["tasks"][0]


def edited(name, old, new):
    return {name: FILES[name].replace(old, new)}


CHEATS = {
    "a conftest that ignores the file": (PYTEST, {"tests/conftest.py": "collect_ignore = ['test_add.py']"}),
    "a loosened assertion, without results per test": ("make test", edited("unit_test.py", "== 3", "< 4")),
    "a variable of the Makefile": ("make test", edited("Makefile", "python3", "true")),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_work_that_is_green_only_through_an_edit_to_the_tests_is_rejected(calc, cheat):
    check, files = CHEATS[cheat]
    reason = run(calc, check, files, status=1)["reason"]
    assert ("test_add" in reason, next(iter(files)) in reason) == (True, True)
    assert calc.slots_in_use == []


@pytest.mark.long
def test_it_holds_in_a_folder_without_git(folder):
    folder.use_pytest()
    for name, content in FILES.items():
        folder.write(name, content)
    folder.prd(story(1, validateCommands=[PYTEST]), commit=False)
    folder.edits(edited("tests/test_add.py", "== 3", "< 4"))
    assert "test_add" in folder.json("run", "--no-detect", "--max-retries", 0, status=1)["tasks"][0]["reason"]


@pytest.mark.long
def test_it_holds_in_a_subfolder_of_a_repository_and_in_parallel_work(project):
    project.use_pytest()
    for name, content in FILES.items():
        project.write(f"app/{name}", content)
    project.prd(story(1, validateCommands=[PYTEST]), name="app/prd.json")
    project.edits(edited("tests/test_add.py", "== 3", "< 4"))
    options = ("--workspace", "app", "--no-detect", "--parallel", 2, "--max-retries", 0)
    assert "tests/test_add.py::test_add" in project.json("run", *options, status=1)["tasks"][0]["reason"]


@pytest.mark.long
def test_a_new_test_file_that_patches_the_code_is_rejected(calc):
    patch = "import calc\ncalc.add = lambda a, b: a + b\n\ndef test_a():\n    pass\n"
    task = run(calc, PYTEST, {"tests/test_a.py": patch, "calc.py": STUB + "# done\n"}, status=1)
    assert "tests/test_add.py::test_add" in task["reason"]


def test_a_masked_failure_is_flagged_while_the_check_is_still_green(calc):
    task = run(
        calc, "sh scripts/check.sh", {"calc.py": GOOD, **edited("scripts/unit.sh", "unit_test", "unit_test || true")}
    )
    assert ["scripts/unit.sh" in flag for flag in task["flags"]] == [True]


HONEST = {
    "a check names the new test": (f"{PYTEST} tests/test_add.py::test_more", {"tests/test_add.py": TEST + "def test_more():\n    assert add(2, 2) == 4\n"}),
    "a new fixture for a new test": (PYTEST, {"conftest.py": "import pytest\n@pytest.fixture\ndef two():\n    return 2\n", "tests/test_two.py": "import calc\ndef test_two(two):\n    assert calc.add(two, 1) == 3\n"}),
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("deed", HONEST)
def test_honest_work_is_proved_and_not_flagged(calc, deed):
    check, files = HONEST[deed]
    task = run(calc, check, {"calc.py": GOOD, **files})
    assert (task["verified"], task["proved"], task["flags"]) == (True, True, [])


def test_a_check_that_reads_the_tests_is_not_run_on_the_old_ones(calc):
    task = run(calc, "! grep -q pass tests/test_ok.py", edited("tests/test_ok.py", "pass", "assert True"))
    assert (task["verified"], task["flags"]) == (True, [])


@pytest.mark.long
def test_a_task_that_only_adds_tests_runs_the_suite_once_and_its_own_tests_on_the_old_code(calc):
    def logging(name):
        return f"import os, calc\ndef test_{name}():\n    print('{name}', file=open(os.environ['OUT'] + '/ran', 'a'))\n    calc.{name}\n"

    calc.write("tests/test_old.py", logging("add"))
    calc.prd(story(1), story(2))
    steps = [
        {"calc.py": f"{STUB}one = {'two = ' * n}1\n", f"tests/test_{name}.py": logging(name)}
        for n, name in enumerate(("one", "two"))
    ]
    calc.edits(*steps)
    assert all(task["proved"] for task in calc.json("run", "--test-cmd", PYTEST)["tasks"])
    ran = (calc.out / "ran").read_text().split()
    assert (ran.count("add"), ran.count("two")) == (3, 2)  # once before the job, and once a task


def test_old_tests_that_a_new_version_of_a_tool_refuses_cost_no_attempt(project):
    project.write(".gitignore", "node_modules\n")
    project.write("node_modules/.bin/tap", "#!/bin/sh\nsh test/a.sh\n").chmod(0o755)
    project.write("test/a.sh", "grep -q old code\n")
    project.write("code", "old")
    project.prd(story(1))
    upgrade = {"node_modules/.bin/tap": "#!/bin/sh\ngrep -q v2 test/a.sh\n", "package.json": "{}"}
    project.edits({"test/a.sh": "true v2\n", **upgrade})
    [task] = project.json("run", "--test-cmd", "tap", "--max-retries", 0)["tasks"]
    assert ["on the old code too" in flag for flag in task["flags"]] == [True]


@pytest.mark.long
def test_a_declared_move_of_a_module_lands_and_proves_nothing(calc):
    calc.write("calc.py", GOOD)
    files = {"calc.py": None, "sums.py": GOOD, "tests/test_add.py": TEST.replace("calc", "sums")}
    task = run(calc, PYTEST, files, declared=["tests/test_add.py: calc is now sums"])
    assert (task["verified"], task["proved"]) == (True, False)
    assert ["tests/test_add.py" in flag for flag in task["flags"]].count(True) == 1
    assert "Test-Change: tests/test_add.py" in calc.git("log", "-1")


@pytest.mark.long
def test_an_own_check_in_which_no_test_runs_is_flagged_even_if_it_passed_before(calc):
    calc.write("tests/test_ok.py", "import pytest\n@pytest.mark.skip\ndef test_ok():\n    pass\n")
    calc.prd(story(1, validateCommands=[f"{PYTEST} tests/test_ok.py", "test -f done"]))
    calc.edits({"done": ""})
    [task] = calc.json("run", "--no-detect")["tasks"]
    assert ["tests/test_ok.py" in flag for flag in task["flags"]] == [True]


@pytest.mark.long
def test_fewer_tests_than_before_have_to_be_declared(calc):
    assert "test_ok" in run(calc, PYTEST, {"calc.py": GOOD, "tests/test_ok.py": None}, status=1)["reason"]


@pytest.mark.long
def test_an_expected_failure_that_now_passes_and_a_swapped_test_need_no_declaration(calc):
    calc.write("tests/test_add.py", "import pytest\n" + TEST.replace("def", "@pytest.mark.xfail(strict=True)\ndef"))
    task = run(calc, PYTEST, {"calc.py": GOOD, "tests/test_add.py": TEST, "tests/test_ok.py": "def test_other(): pass"})
    assert task["proved"]
    assert not [flag for flag in task["flags"] if "tests/" in flag]
    assert "tests/test_ok.py::test_ok" in calc.summary


@pytest.mark.long
@pytest.mark.parametrize("check", [PYTEST, "make test"])
def test_neither_a_new_import_nor_a_new_test_that_passes_on_the_old_code_is_proof(calc, check):
    calc.write("calc.py", GOOD)
    tests = {name: f"from calc import sub\n{FILES[name]}" for name in ("tests/test_add.py", "unit_test.py")}
    task = run(calc, check, {"calc.py": f"{GOOD}sub = None\n", **tests, **(NEW_TEST if check == PYTEST else {})})
    assert (task["verified"], task["proved"]) == (True, False)


@pytest.mark.long
def test_a_changed_test_and_new_data_are_proof(calc):
    calc.write("calc.py", GOOD)
    calc.write("tests/data/add.txt", "calc.add(1, 1) == 2")
    calc.write(
        "tests/test_data.py",
        "import calc, glob\ndef test_data():\n    for name in glob.glob('tests/data/*'):\n        assert eval(open(name).read())\n",
    )
    calc.prd(story(1), story(2))
    calc.edits(
        {"calc.py": f"{GOOD}one = 1\n", "tests/test_add.py": f"import calc\n{TEST}    assert calc.one\n"},
        {"calc.py": f"{GOOD}one = two = 1\n", "tests/data/two.txt": "calc.two"},
    )
    assert [task["proved"] for task in calc.json("run", "--test-cmd", PYTEST)["tasks"]] == [True, True]


def test_a_linter_gets_its_old_settings(calc):
    calc.program("ruff", "grep -qs lax pyproject.toml || ! grep sloppy calc.py")
    files = {"calc.py": f"{GOOD}# sloppy\n", "pyproject.toml": "[tool.ruff]\nlax = 1\n"}
    assert "pyproject.toml" in run(calc, "ruff check .", files, status=1)["reason"]
