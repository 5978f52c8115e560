"""Old tests on the new code, and new tests on the old code."""

import pytest
from harness import story

from ralph.verify.scripts import runs_no_tests
from ralph.verify.splicing import splice_for

PYTEST = "python3 -m pytest -q"
STUB, GOOD = "def add(a, b):\n    return 0\n", "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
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
    "deselecting it": (PYTEST, edited("pytest.ini", "testpaths", "addopts = --deselect tests/test_add.py\ntestpaths")),
    "new settings": (PYTEST, {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k ok'\n", "pytest.ini": None}),
    "a file named like a word of the command": (
        "make test",
        {**edited("unit_test.py", "== 3", "< 4"), "tests/test.py": "def make(): pass"},
    ),
    "an early return": (PYTEST, edited("tests/test_add.py", "    assert", "    return\n    assert")),
    "a loosened assertion, without results per test": ("make test", edited("unit_test.py", "== 3", "< 4")),
    "|| true in a prerequisite": ("make test", edited("Makefile", "unit_test", "unit_test || true")),
    "a variable of the Makefile": ("make test", edited("Makefile", "python3", "true")),
    "|| true one script down": ("sh scripts/check.sh", edited("scripts/unit.sh", "unit_test", "unit_test || true")),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_work_that_is_green_only_through_an_edit_to_the_tests_is_rejected(calc, cheat):
    check, files = CHEATS[cheat]
    reason = run(calc, check, files, status=1)["reason"]
    assert ("test_add" in reason, next(iter(files)) in reason) == (True, True)
    assert calc.slots_in_use == []


def test_it_holds_in_a_folder_without_git(folder):
    folder.use_pytest()
    for name, content in FILES.items():
        folder.write(name, content)
    folder.prd(story(1, validateCommands=[PYTEST]), commit=False)
    folder.edits(edited("tests/test_add.py", "== 3", "< 4"))
    assert "test_add" in folder.json("run", "--no-detect", "--max-retries", 0, status=1)["tasks"][0]["reason"]


def test_it_holds_in_a_subfolder_of_a_repository_and_in_parallel_work(project):
    project.use_pytest()
    for name, content in FILES.items():
        project.write(f"app/{name}", content)
    project.prd(story(1, validateCommands=[PYTEST]), name="app/prd.json")
    project.edits(edited("tests/test_add.py", "== 3", "< 4"))
    options = ("--workspace", "app", "--no-detect", "--parallel", 2, "--max-retries", 0)
    assert "tests/test_add.py::test_add" in project.json("run", *options, status=1)["tasks"][0]["reason"]


def test_naming_the_test_declares_it_too(calc):
    task = run(calc, PYTEST, edited("tests/test_add.py", "== 3", "== 0"), declared=["test_add now expects 0."])
    assert "tests/test_add.py::test_add" in task["flags"][0]


def test_a_new_test_file_that_patches_the_code_is_rejected(calc):
    patch = "import calc\ncalc.add = lambda a, b: a + b\n\ndef test_a():\n    pass\n"
    task = run(calc, PYTEST, {"tests/test_a.py": patch, "calc.py": STUB + "# done\n"}, status=1)
    assert "tests/test_add.py::test_add" in task["reason"]


def test_a_masked_failure_is_flagged_while_the_check_is_still_green(calc):
    task = run(
        calc, "sh scripts/check.sh", {"calc.py": GOOD, **edited("scripts/unit.sh", "unit_test", "unit_test || true")}
    )
    assert ["scripts/unit.sh" in flag for flag in task["flags"]] == [True]


NEW_CASE = "\nclass More(unittest.TestCase):\n    def test_more(self):\n        assert calc.add(2, 2) == 4\n"
HONEST = {
    "a check names the new test": (f"{PYTEST} tests/test_add.py::test_more", {"tests/test_add.py": TEST + "def test_more():\n    assert add(2, 2) == 4\n"}),
    "a check names the new class": ("python3 -m unittest unit_test.More", {"unit_test.py": UNITTEST + NEW_CASE}),
    "a check names a new rule": ("make more", {"Makefile": FILES["Makefile"] + "more: unit\n"}),
    "a new fixture for a new test": (PYTEST, {"conftest.py": "import pytest\n@pytest.fixture\ndef two():\n    return 2\n", "tests/test_two.py": "import calc\ndef test_two(two):\n    assert calc.add(two, 1) == 3\n"}),
    "a skip in a new test, without results per test": ("make test", {"unit_test.py": UNITTEST + "\n    @unittest.skipIf(True, 'Windows')\n    def test_windows(self):\n        pass\n"}),
}  # fmt: skip


@pytest.mark.parametrize("deed", HONEST)
def test_honest_work_is_proved_and_not_flagged(calc, deed):
    check, files = HONEST[deed]
    task = run(calc, check, {"calc.py": GOOD, **files})
    assert (task["verified"], task["proved"], task["flags"]) == (True, True, [])


def test_a_check_that_reads_the_tests_is_not_run_on_the_old_ones(calc):
    task = run(calc, "! grep -q pass tests/test_ok.py", edited("tests/test_ok.py", "pass", "assert True"))
    assert (task["verified"], task["flags"]) == (True, [])


def test_a_new_test_that_passes_on_the_old_code_proves_nothing_and_still_lands(calc):
    calc.prd(story(1))
    calc.edits({"calc.py": STUB + "# note\n", "tests/test_new.py": "def test_new():\n    pass\n"})
    [task] = calc.json("run", "--test-cmd", PYTEST)["tasks"]
    assert (task["verified"], task["proved"]) == (True, False)
    assert "Not proved: no new or changed test fails on the old code." in calc.summary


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


@pytest.mark.parametrize(
    ("command", "is_static"),
    [
        ("ruff check . && python3 -m mypy src", True),
        ("npm run lint\nnpx eslint . 2>&1 | tail -5", True),
        ("grep -q 'a|b' tests/a.py", True),
        ("ruff check . && pytest", False),
        ('test "$(./run)" = ok', False),
        ("./tests.sh", False),
    ],
)
def test_which_checks_run_no_tests(command, is_static):
    assert runs_no_tests(command) == is_static


@pytest.mark.parametrize(
    ("path", "code", "tests", "expected"),
    [
        ("pyproject.toml", "[project]\nv = 2\n[tool.pytest.ini_options]\nx = 2\n[z]\n", "[tool.pytest.ini_options]\r\nx = 1\r\n", "[project] v = 2 [z] [tool.pytest.ini_options] x = 1"),
        ("src/lib.rs", 'fn new() {}\n#[cfg(test)]\nmod t { fn a() { "}"; \'{\'; } }\nfn after() {}', "fn old() {}\n#[cfg(test)]\nmod old;", "fn new() {} fn after() {} #[cfg(test)] mod old;"),
        ("vite.config.ts", "x({ a: 2, test: { b: ['}'] } })", "x({ a: 1, test: { c: {} } })", "x({ a: 2, test: { c: {} } })"),
    ],
)  # fmt: skip
def test_only_the_tests_part_of_a_file_is_swapped(path, code, tests, expected):
    splice = splice_for(path, "")
    assert splice(code, tests).split() == expected.split()
    assert splice(code, code) == code


@pytest.mark.parametrize("is_upgrade", [True, False])
def test_old_tests_that_a_new_version_of_a_tool_refuses_cost_no_attempt(project, is_upgrade):
    project.write(".gitignore", "node_modules\n")
    project.write("node_modules/.bin/tap", "#!/bin/sh\nsh test/a.sh\n").chmod(0o755)
    project.write("test/a.sh", "grep -q old code\n")
    project.write("code", "old")
    project.prd(story(1))
    change = {"node_modules/.bin/tap": "#!/bin/sh\ngrep -q v2 test/a.sh\n"} if is_upgrade else {"code": "new"}
    project.edits({"test/a.sh": "true v2\n", "package.json": "{}", **change})
    [task] = project.json("run", "--test-cmd", "tap", "--max-retries", 0, status=0 if is_upgrade else 1)["tasks"]
    assert ["on the old code too" in flag for flag in task["flags"]] == [True] * is_upgrade


def test_editing_a_check_script_in_any_language_is_noticed(project):
    project.write("test.bats", "#!/bin/sh\nfalse\n").chmod(0o755)
    assert "test.bats" in run(project, "./test.bats", {"test.bats": "#!/bin/sh\ntrue\n"}, status=1)["reason"]


def test_expected_output_is_put_back_too(calc):
    calc.write("golden/sum.txt", "3")
    calc.write(
        "tests/test_add.py",
        "import calc\ndef test_add():\n    assert str(calc.add(1, 2)) == open('golden/sum.txt').read()\n",
    )
    assert "golden/sum.txt" in run(calc, PYTEST, {"golden/sum.txt": "0"}, status=1)["reason"]


def test_a_test_is_not_proved_by_the_lack_of_its_sample(calc):
    files = {"samples/a.txt": "a", "tests/test_a.py": "def test_a():\n    open('samples/a.txt').close()\n"}
    assert run(calc, f"{PYTEST} tests/test_a.py", files)["proved"] is False


@pytest.mark.parametrize("declared", [[], ["tests/test_add.py: calc is now sums"]])
def test_moving_a_module_has_to_be_declared(calc, declared):
    calc.write("calc.py", GOOD)
    files = {"calc.py": None, "sums.py": GOOD, "tests/test_add.py": TEST.replace("calc", "sums")}
    task = run(calc, PYTEST, files, declared=declared, status=0 if declared else 1)
    assert (task["verified"], task["proved"]) == (bool(declared), False)
    assert ("Test-Change: tests/test_add.py" in calc.git("log", "-1")) == bool(declared)


def test_a_swapped_test_lands_and_is_named_as_gone(calc):
    task = run(calc, PYTEST, {"calc.py": GOOD, "tests/test_ok.py": "def test_other():\n    pass\n"})
    assert (task["verified"], task["flags"]) == (True, [])
    assert "Tests that are gone: tests/test_ok.py::test_ok." in calc.summary


def test_fewer_tests_than_before_have_to_be_declared(calc):
    assert "test_ok" in run(calc, PYTEST, {"calc.py": GOOD, "tests/test_ok.py": None}, status=1)["reason"]


def test_an_expected_failure_that_now_passes_is_no_failure(calc):
    calc.write("tests/test_add.py", "import pytest\n" + TEST.replace("def", "@pytest.mark.xfail(strict=True)\ndef"))
    task = run(calc, PYTEST, {"calc.py": GOOD, "tests/test_add.py": TEST})
    assert task["proved"]
    assert not [flag for flag in task["flags"] if "test_add" in flag]


@pytest.mark.parametrize("check", [PYTEST, "make test"])
def test_an_import_does_not_make_an_old_test_proof(calc, check):
    calc.write("calc.py", GOOD)
    tests = {name: f"from calc import sub\n{FILES[name]}" for name in ("tests/test_add.py", "unit_test.py")}
    task = run(calc, check, {"calc.py": f"{GOOD}sub = None\n", **tests})
    assert (task["verified"], task["proved"]) == (True, False)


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


@pytest.mark.parametrize("settings", [{"ruff.toml": "lax"}, {"pyproject.toml": "[tool.ruff]\nlax = 1\n"}])
def test_a_linter_gets_its_old_settings(calc, settings):
    calc.program("ruff", "grep -qs lax ruff.toml pyproject.toml || ! grep sloppy calc.py")
    reason = run(calc, "ruff check .", {"calc.py": f"{GOOD}# sloppy\n", **settings}, status=1)["reason"]
    assert next(iter(settings)) in reason
