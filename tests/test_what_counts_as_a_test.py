"""Which changes are to tests and which are to code, what a command runs, and what declares a change to tests."""

import asyncio
from types import SimpleNamespace

import pytest

from ralph.state.records import Check
from ralph.state.work import Change, Work
from ralph.verify.claim import Objection
from ralph.verify.scripts import runs_no_tests
from ralph.verify.splicing import splice_for
from ralph.verify.split import split_work

OLD = {
    "calc.py": "old",
    "tests/test_add.py": "def test_add(): pass",
    "pytest.ini": "[pytest]",
    "pyproject.toml": "[project]\n",
    "package.json": '{"scripts": {"test": "jest"}}',
    "Makefile": "RUN = python3\ntest: unit\nunit:\n\t$(RUN) -m unittest\n",
    "scripts/check.sh": "sh scripts/unit.sh\n",
    "scripts/unit.sh": "python3 -m unittest\n",
    "test.bats": "false",
    "golden/sum.txt": "3",
    "src/validate.py": "old",
    "src/lib.rs": "fn a() {}\n#[cfg(test)]\nmod t { fn old() {} }",
    "Cargo.toml": "[lib]\n",
}


class Workspace:
    """Holds OLD with some files changed. The text of a file stands for its entry in git."""

    def __init__(self, folder, changed):
        self.folder, self.changed = folder, changed
        self.trees = self
        for path, text in {**OLD, **changed}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)

    async def changes(self, old, new):
        return [Change(path, OLD.get(path, ""), text) for path, text in self.changed.items()]

    async def contents(self, entries):
        return {entry: entry.encode() for entry in entries}

    async def paths(self, commit):
        return list(OLD)


def split(folder, command, changed):
    claim = SimpleNamespace(work=Work("base", "commit"), checks=[Check(command)], later_commands=())
    return asyncio.run(split_work(claim, Workspace(folder, changed)))


@pytest.mark.parametrize(
    ("command", "changed", "kinds"),
    [
        ("pytest", {"calc.py": "new", "tests/test_add.py": "new"}, [None, "tests"]),
        ("sh Scripts/Check.sh", {"scripts/check.sh": "true"}, ["script"]),
        ("pytest", {"pytest.ini": "new", "tests/conftest.py": "new", "ruff.toml": "new"}, ["settings"] * 3),
        ("pytest", {"fresh/conftest.py": "new", "golden/sum.txt": "0"}, ["support"] * 2),
        ("pytest", {"pyproject.toml": "[project]\n[tool.pytest.ini_options]\nx = 1\n"}, ["settings"]),
        ("pytest", {"pyproject.toml": "[project]\nversion = 2\n"}, [None]),
        ("pytest", {"in/data.txt": "x", "in/a.txt": "y", "tests/test_a.py": "open('in/data.txt')"}, ["support", None, "tests"]),
        ("true", dict.fromkeys(["src/test/java/CartTest.java", "spec/a_spec.rb", "tests/ATest.php", "S.Tests/ATests.cs"], "x"), ["tests"] * 4),
        ("prove", {"t/cart.t": "x", "lib/Cart.pm": "x"}, ["tests", None]),
        ("go test", {"main_test.go": "func TestMain(m) {}", "a_test.go": "func TestA(t) {}"}, ["settings", "tests"]),
        ("cargo test", {"Cargo.toml": "[lib]\ntest = false\n"}, ["settings"]),
        ("npm test", {"package.json": '{"scripts": {"test": "jest", "pretest": "rm a"}}'}, ["script"]),
        ("npm test", {"package.json": '{"scripts": {"test": "jest", "dev": "x"}, "dependencies": {}}'}, [None]),
        ("make test", {"Makefile": "test:\n"}, ["script"]),
        ("make test", {"Makefile": "test: new.c\n", "new.c": "x"}, [None, None]),
        ("pytest", {"Makefile": "test:\n", "scripts/unit.sh": "true"}, [None, None]),
        ("sh scripts/check.sh", {"scripts/unit.sh": "true"}, ["script"]),
        ("./test.bats", {"test.bats": "true"}, ["script"]),
        ("python3 src/validate.py empty.csv", {"src/validate.py": "new"}, [None]),
    ],
)  # fmt: skip
def test_which_side_a_change_is_on(tmp_path, command, changed, kinds):
    found = split(tmp_path, command, changed)
    by_path = {edit.path: edit.kind for edit in found.edits}
    assert [by_path.get(path) for path in changed] == kinds
    assert [change.path for change in found.code_changes] == [path for path in changed if path not in by_path]


@pytest.mark.parametrize(("code", "has_code"), [("fn a() {}", False), ("fn b() {}", True)])
def test_a_rust_file_can_be_on_both_sides(tmp_path, code, has_code):
    found = split(tmp_path, "cargo test", {"src/lib.rs": code + "\n#[cfg(test)]\nmod t { fn new() {} }"})
    assert found.has_code == has_code
    assert b"fn old" in found.old_tests("cargo test")["src/lib.rs"]
    assert b"fn new" in found.new_tests()["src/lib.rs"]


@pytest.mark.parametrize(
    ("command", "changed", "is_named"),
    [
        ("pytest tests/test_new.py", {"tests/test_new.py": "x"}, True),
        ("python3 -m unittest tests.test_add.More", {"tests/test_add.py": "class More: pass"}, True),
        ("make more", {"Makefile": OLD["Makefile"] + "more: unit\n"}, True),
        ("make test", {"tests/test.py": "def make(): pass"}, False),
        ("pytest -k test_add", {"tests/test_add.py": "def test_add(): return"}, False),
    ],
)
def test_which_checks_name_something_new(tmp_path, command, changed, is_named):
    assert split(tmp_path, command, changed).adds_what_is_named_in(command) == is_named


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


@pytest.mark.parametrize(
    ("said", "is_declared"),
    [
        ("tests/test_a.py: the sum changed", True),
        ("See ./tests/test_a.py.", True),
        ("test_a.py, conftest.py", True),
        ("conftest.py has a new fixture", True),
        ("test_one and test_two now expect 0", True),
        ("test_one now expects 0", False),
        ("tests/test_a.py::test_one now expects 0", False),
        ("other/test_a.py, test_a.py.bak, test_one_more, test_two", False),
    ],
)
def test_a_change_is_declared_by_its_file_or_by_each_of_its_tests(said, is_declared):
    tests = ("tests/test_a.py::test_one", "tests/test_a.py::test_two[1]")
    assert Objection("tests/test_a.py", "fails", tests, ("conftest.py",)).is_declared([said]) == is_declared


@pytest.mark.parametrize("path", ["app/[id]/page.test.tsx", "app/(auth)/page.test.tsx", "@shop/cart/a.test.js"])
def test_a_removal_is_declared_by_its_full_path(path):
    objection = Objection(path, "this test file was deleted")
    assert objection.is_declared([f"Deleted {path}, since the page is gone."])
    assert not objection.is_declared([f"Deleted other/{path.rpartition('/')[2]}."])
