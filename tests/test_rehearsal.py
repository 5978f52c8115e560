"""Before any agent is paid, the checks have to work in a slot, and on the slot's code."""

import shlex
import sys

import pytest
from harness import checked


def test_a_check_that_needs_an_uncommitted_file_blocks_until_that_is_committed(project):
    project.write("Makefile", "test:\n\tgrep new settings.ini\n")
    project.write("settings.ini", "old")
    project.prd(checked(1))
    project.write("settings.ini", "new")
    said = project.ralph("run", status=3).stdout
    assert all(text in said for text in ("has of: settings.ini", "Commit what", "--copy", "--setup-cmd", "--in-place"))
    assert (project.runs, project.slots_in_use) == ([], [])
    project.commit()
    view = project.json("resume")
    assert (view["checks"], view["tasks"][0]["verified"], view["unchecked_commits"]) == (["make test"], True, [])


def test_a_check_that_only_the_checkout_has_is_not_silently_dropped(project):
    project.prd(checked(1))
    project.write("Makefile", "test:\n\ttrue\n")
    assert project.json("run", "--worktree")["checks"] == ["make test"]


@pytest.mark.parametrize(
    "fix", [["--copy", "target"], ["--in-place"], ["--setup-cmd", "mkdir -p target; touch target/data"]]
)
def test_the_fixes_that_it_names_work(project, fix):
    project.write(".gitignore", "target/\n")
    project.write("target/data", "x")
    project.prd(checked(1))
    project.ralph("run", "--worktree", "--validate-cmd", "cat target/data", status=3)
    assert project.json("resume", *fix)["status"] == "completed"


def test_a_failure_by_chance_does_not_block(project):
    project.prd(checked(1))
    check = 'test -e "$OUT/failed" || ! touch "$OUT/failed"'
    assert project.json("run", "--worktree", "--validate-cmd", check)["status"] == "completed"


def test_a_red_check_is_the_tasks_to_mend_and_may_read_ignored_data_in_a_checkout_that_stays_untouched(project):
    project.write(".gitignore", "data\n")
    project.write("data/big", "")
    project.write("a.txt", "untidy")
    project.write("check.sh", f"cat {project.path}/data/big && echo tidy > a.txt && test -f US-1.txt")
    project.prd(checked(1))
    before = project.checkout()
    assert project.json("run", "--worktree", "--validate-cmd", "sh check.sh")["status"] == "completed"
    assert project.checkout() == before


def test_python_that_imports_the_checkouts_code_blocks(project):
    project.write("lib/shop.py", "")
    project.prd(checked(1))
    code = shlex.quote(f"import sys; sys.path.append('{project.path}/lib'); import shop")
    project.program("tests", f"exec {shlex.quote(sys.executable)} -c {code}")
    reason = project.json("run", "--validate-cmd", "tests", status=3)["blocked_reason"]
    assert (f"{project.path}/lib/shop.py" in reason, ".venv" in reason, project.runs) == (True, True, [])


@pytest.mark.parametrize("line", ["cd {} && true", "cat {}/lib/a.txt"])
def test_a_script_that_names_the_checkout_blocks(project, line):
    project.write("lib/a.txt", "")
    project.write("Makefile", f"test:\n\t@{line.format(project.path)}\n")
    project.prd(checked(1))
    assert "uses your checkout instead of the slot" in project.json("run", "--worktree", status=3)["blocked_reason"]


@pytest.mark.parametrize(("line", "status"), [("true", 3), ("test -f app.py", 0)])
def test_a_check_that_names_a_server_has_to_need_the_slots_code(project, line, status):
    project.write("app.py", "")
    project.program("probe", line)
    project.prd(checked(1))
    project.ralph("run", "--validate-cmd", "probe localhost", status=status)
    assert len(project.runs) == (status == 0)


@pytest.mark.long
def test_a_check_is_rehearsed_once_and_a_new_one_when_it_comes(project):
    project.prd(*map(checked, (1, 2, 3)))
    once = ("--worktree", "--max-iterations", 1, "--validate-cmd", "true")
    calls = [once, once, (*once, "--validate-cmd", "true; true")]
    said = [project.ralph("run", *options, status=None).stdout for options in calls]
    assert ["Rehearsing" in text for text in said] == [True, False, True]
