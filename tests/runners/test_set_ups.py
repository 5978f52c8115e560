"""Test runners behind other tools, with options of their own, and with what a real project keeps beside them."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
from harness import story
from languages import CASES, FUNCTIONS, LANGUAGES, TOOLS, Case, link

BROKEN = {**FUNCTIONS, "add": "a - b"}
FEATURE = ({**FUNCTIONS, "div": "a / b"}, [*CASES, Case("divides", {"div": 2})])
FIXED = {**FUNCTIONS, "sub": "a - b"}
PYTHON = shlex.quote(sys.executable)


def start(project, name, files=(), functions=FUNCTIONS):
    language = LANGUAGES[name]
    language.set_up(project)
    for path, content in {**language.files(functions, CASES), **dict(files)}.items():
        project.write(path, content)
    project.prd(story(1), story(2))
    return language


def assert_proves_and_catches(project, language, *options):
    """In spite of the old red test."""
    project.edits(language.files(*FEATURE), language.files({**FEATURE[0], **BROKEN}, FEATURE[1]))
    view = project.json("run", "--max-retries", 0, *options, status=1)
    first, second = view["tasks"]
    assert (first["proved"], first["flags"], view["notices"]) == (True, [], [])
    assert "adds" in second["reason"].partition("The tests that fail, and count")[2]


TOX = f"[tox]\nenv_list = a,b\nskipsdist = true\n[testenv]\nallowlist_externals = *\ncommands = {PYTHON} -m pytest -p no:xdist\n"
WRAPPERS = {
    "make": ("make test", {"Makefile": "test: unit\nunit:\n\tsh run.sh\n", "run.sh": "python3 -m pytest"}),
    "tox": ("tox", {"tox.ini": TOX, ".gitignore": ".tox\n"}),
    "uv": (f"uv run --no-project --offline --python {PYTHON} python -m pytest", {}),
    "xdist": ("python3 -m pytest -p xdist.plugin -n 2", {}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_pytest_behind_another_tool(project, wrapper):
    link(project, "tox", "uv")
    command, files = WRAPPERS[wrapper]
    assert_proves_and_catches(project, start(project, "pytest", files), "--test-cmd", command)


@pytest.mark.parametrize(
    ("name", "command"),
    [("jest", "jest --ci --coverage=false --reporters=default"), ("vitest", "vitest run --globals --reporter=dot"), ("go", "go test -count=1 ./..."), ("cargo", "cargo test --all-targets")],
)  # fmt: skip
def test_options_of_the_users_own(project, name, command):
    assert_proves_and_catches(project, start(project, name), "--test-cmd", command)


def test_jest_that_watches_with_a_real_node_modules(project):
    package = json.dumps({"name": "calc", "scripts": {"test": "jest --watchAll=true"}})
    language = start(project, "jest", {"package.json": package})
    project.env["PATH"] = str(project.bin)
    shutil.copytree(TOOLS / "node_modules", project.path / "node_modules", symlinks=True)
    assert_proves_and_catches(project, language)


def test_the_packages_of_a_workspace_keep_their_tests_apart(project):
    vitest = LANGUAGES["vitest"]
    vitest.set_up(project)
    project.write("package.json", {"workspaces": ["packages/*"]})
    for name, functions in (("a", FUNCTIONS), ("b", FIXED)):
        project.write(f"packages/{name}/package.json", {"name": name, "scripts": {"test": "vitest --globals"}})
        for path, content in vitest.files(functions, CASES).items():
            project.write(f"packages/{name}/{path}", content)
    project.prd(story(1))
    project.edits({"packages/b/calc.js": vitest.code(FUNCTIONS)})
    reason = project.json("run", "--max-retries", 0, status=1)["tasks"][0]["reason"]
    assert reason.endswith("and count:\npackages/b/test/calc.test.js::subtracts")


@pytest.mark.parametrize(
    ("name", "command"),
    [("node", "node --test --test-reporter=tap"), ("cargo", "cargo test -q"), ("pytest", "python3 -m pytest -p no:junitxml"), ("go", "go test ./... | head -99"), ("go", "go test -json ./...")],
)  # fmt: skip
def test_a_runner_that_cannot_report_counts_by_its_exit_status_with_a_notice(project, name, command):
    language = start(project, name, functions=FIXED)
    project.edits({"a.txt": "a"}, language.files({**FIXED, "add": "a - b"}, CASES))
    view = project.json("run", "--test-cmd", command, "--max-retries", 0, status=1)
    assert [task["verified"] for task in view["tasks"]] == [True, False]
    assert "counts by its exit status" in view["notices"][0]


def test_lfs_files_are_in_the_slot(project):
    link(project, "git-lfs")
    subprocess.run(["git", "lfs", "install", "--local"], cwd=project.path, env=project.env, check=True)
    files = {
        ".gitattributes": "*.bin filter=lfs -text\n",
        "data.bin": "payload",
        "tests/conftest.py": "assert open('data.bin').read() == 'payload'\n",
    }
    assert_proves_and_catches(project, start(project, "pytest", files))
    assert "git-lfs" in project.git("show", "HEAD:data.bin")


def test_a_new_rust_module_with_its_test_in_the_same_file_is_proved(project):
    cargo = start(project, "cargo")
    library = f"pub mod more;\n{cargo.files(FUNCTIONS, CASES)[cargo.source]}"
    module = cargo.files({"div": "a / b"}, [Case("divides", {"div": 2})])[cargo.source]
    project.edits({cargo.source: library, "src/more.rs": module})
    assert project.json("run", "--max-iterations", 1, status=4)["tasks"][0]["proved"]


def test_vitest_with_an_output_file_of_its_own(project):
    config = {"vitest.config.mjs": "export default {test: {reporters: ['junit'], outputFile: 'out/report.xml'}};"}
    assert_proves_and_catches(project, start(project, "vitest", config))


def test_the_flags_that_go_has_stored_hold(project):
    go = start(
        project,
        "go",
        {
            "tagged_test.go": '//go:build mine\n\npackage calc\nimport "testing"\nfunc TestTagged(t *testing.T) { if mul(1, 1) != 1 { t.Fail() } }\n'
        },
    )
    del project.env["GOFLAGS"]
    subprocess.run(["go", "env", "-w", "GOFLAGS=-trimpath -tags=mine"], env=project.env, check=True)
    project.edits({go.source: go.code({**FUNCTIONS, "mul": "8"})})
    assert "TestTagged" in project.json("run", "--max-retries", 0, status=1)["tasks"][0]["reason"]
