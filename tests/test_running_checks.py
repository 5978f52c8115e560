"""How a check is run and read, and what the gates add. tests/runners/ has the tables for every test runner."""

import json
import shutil

import pytest
from harness import checked, story

from ralph.verify.environment import missing_program
from ralph.verify.results import Results, UnusableReport
from ralph.verify.runners import junit
from ralph.verify.scripts import expand_command

PYTEST = "python3 -m pytest -q"


def test_checks_get_no_input_and_are_told_not_to_watch(project):
    project.prd(story(1, expectFiles=["US-1.txt"]))
    project.ralph("run", "--validate-cmd", 'cat && test "$CI" = true')
    checks = project.json("result")["latest_validation"]["checks"]
    assert [(check["command"], check["passed"]) for check in checks] == [("file exists: US-1.txt", True)]


def test_a_hanging_check_times_out(project):
    project.prd(story(1))
    check = 'echo $$ >> "$OUT/pids"; exec sleep 600'
    project.ralph("run", "--validate-cmd", check, "--check-timeout", "0.5s", "--max-retries", 0, status=1)
    assert "--check-timeout" in project.summary
    assert project.survivors == []


def test_the_projects_programs_come_first_but_not_for_the_agent_itself_or_git(project):
    project.write(".gitignore", ".venv\nnode_modules\n")
    project.write(".venv/pyvenv.cfg", "")
    for name in (".venv/bin/pip", "node_modules/.bin/tsc", ".venv/bin/my-agent", ".venv/bin/git"):
        project.write(name, f'#!/bin/sh\necho {name} >> "$OUT/called"\n').chmod(0o755)
    project.program("pip", "exit 1")
    project.program("my-agent", f"exec sh {project.top}/agent.sh")
    project.prd(story(1))
    project.agent("pip; finish")
    project.ralph("run", "--agent-cmd", "my-agent", "--validate-cmd", 'tsc && test -f "$VIRTUAL_ENV/pyvenv.cfg"')
    assert (project.out / "called").read_text().split() == [
        "node_modules/.bin/tsc",
        ".venv/bin/pip",
        "node_modules/.bin/tsc",
    ]


def test_a_suite_whose_program_is_missing_is_named_before_any_work_and_in_the_report(project):
    project.prd(story(1))
    printed = project.ralph("run", "--test-cmd", "pytset -q").stdout
    assert "no `pytset` on PATH" in printed.partition("Task 1 of 1")[0]
    assert "no `pytset` on PATH" in project.summary


@pytest.mark.parametrize("is_own", [True, False])
def test_a_missing_program_blocks_with_its_name_and_costs_no_second_run(project, is_own):
    project.prd(story(1, validateCommands=["rg -q US-1 US-1.txt"] * is_own))
    view = project.json("run", *["--validate-cmd", "rg -q US-1 US-1.txt"] * (not is_own), status=3)
    assert "needs `rg`, which is not on PATH" in view["blocked_reason"]
    project.program("rg", 'exec grep "$@"')
    assert (project.json("resume")["tasks"][0]["verified"], len(project.runs)) == (True, 1)


@pytest.mark.parametrize(
    ("output", "commands", "manifest", "program"),
    [
        ("sh: 1: no-such-tool: not found", "no-such-tool -q", {}, "no-such-tool"),
        ("make: no-such-tool: No such file or directory", "no-such-tool", {}, "no-such-tool"),
        ("sh: 1: no-such-tool: not found", "no-such-tool", {"devDependencies": {"no-such-tool": "1"}}, ""),
        ("run.sh: 1: no-such-tool: not found", "sh run.sh", {}, ""),  # the agent has added that call
        ("sh: 1: git: not found", "git", {}, ""),
    ],
)
def test_only_a_program_that_the_machine_lacks_is_missing(tmp_path, output, commands, manifest, program):
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    assert missing_program(output, tmp_path, commands) == program


def test_a_program_in_the_project_is_not_read_as_a_script(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/runner").write_text("#!/bin/sh\n\0 && more")
    assert "more" not in expand_command(tmp_path, "bin/runner pytest")


def test_a_check_that_finds_its_port_taken_is_repeated_alone_and_costs_no_retry(project):
    project.prd(story(1))
    taken = 'test ! -f US-1.txt -o -e "$OUT/failed" || { touch "$OUT/failed"; echo EADDRINUSE; false; }'
    view = project.json("run", "--parallel", 2, "--validate-cmd", taken, "--max-retries", 0)
    assert ["$RALPH_SLOT" in notice for notice in view["notices"]] == [True]


@pytest.mark.parametrize(("output", "options"), [("dist", ()), ("lib", ("--in-place",))])
def test_checks_see_a_build_of_the_commit_and_no_older_one(project, output, options):
    project.program("npm", f'[ "$2" = build ] && mkdir -p {output} && cp code.js {output}/')
    project.write(".gitignore", f"{output}/\n")
    project.write("package.json", {"scripts": {"build": "bundle"}})
    project.write("code.js", "good")
    project.write(f"{output}/code.js", "good")
    project.prd(story(1))
    project.edits({"code.js": "bad"}, {"code.js": "good and more"})
    view = project.json("run", "--validate-cmd", f"grep -q good {output}/code.js", *options)
    assert (view["retry_counts"], view["tasks"][0]["flags"]) == ({"US-1": 1}, [])


@pytest.mark.parametrize("script", ["compile", "build"])
def test_a_build_that_ralph_cannot_make_again_is_not_lent(project, script):
    project.program("npm", "true")
    project.write(".gitignore", "lib/\n")
    project.write("package.json", {"scripts": {script: "something else"}})
    project.write("lib/app", "old")
    project.prd(story(1))
    assert "lib/" in project.json("run", "--validate-cmd", "test -f lib/app", status=3)["blocked_reason"]
    assert project.runs == []


# Results per test


@pytest.mark.long
def test_every_call_of_pytest_counts_even_through_a_pipe_but_not_one_that_a_test_starts(project):
    project.use_pytest()
    (project.bin / "tail").symlink_to(shutil.which("tail"))
    project.write("test_first.py", "def test_piped():\n    assert 0\n")
    project.write("inner.py", "def test_inner():\n    assert 0\n")
    start = "subprocess.call([sys.executable, '-m', 'pytest', 'inner.py'])"
    project.write("test_second.py", f"import subprocess, sys\n\ndef test_outer():\n    assert {start}\n")
    project.prd(story(1))
    check = f"{PYTEST} test_first.py | tail -1; {PYTEST} test_second.py"
    [task] = project.json("run", "--validate-cmd", check, "--max-retries", 0, status=1)["tasks"]
    assert ("test_first.py::test_piped" in task["reason"], "test_inner" in task["reason"]) == (True, False)


@pytest.mark.long
def test_a_runner_that_ran_no_test_verifies_nothing(project):
    project.use_pytest()
    project.prd(story(1, validateCommands=[f"{PYTEST} test_new.py"]))
    project.edits({"test_new.py": "import pytest\n\n@pytest.mark.skip\ndef test_new():\n    assert 0\n"})
    [task] = project.json("run", "--no-detect")["tasks"]
    assert (task["verified"], "No test ran" in task["flags"][0]) == (False, True)


def report(**outcomes):
    cases = "".join(f'<testcase classname="Cart" name="{name}">{child}</testcase>' for name, child in outcomes.items())
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_as_it_is_really_saved(tmp_path, encoding):
    text = report(a="", b="<skipped/>", c="<system-out>x</system-out><failure>é</failure>").replace("><", ">\r\n<")
    (tmp_path / "r.xml").write_bytes(text.encode(encoding))
    junit.read_report(tmp_path / "r.xml", results := Results())
    assert results.outcomes == {"Cart::a": "passed", "Cart::b": "skipped", "Cart::c": "failed"}


def test_a_report_that_is_cut_anywhere_is_refused(tmp_path):
    text = report(a="", b="<failure>x</failure>")
    for length in range(len(text)):
        (tmp_path / "r.xml").write_text(text[:length])
        with pytest.raises(UnusableReport):
            junit.read_report(tmp_path / "r.xml", Results())


def test_junit_xml_gives_any_runner_the_ratchet(project):
    project.write(".gitignore", "out/\n")
    project.write("canned.xml", report(total="", old="<failure/>"))
    project.prd(story(1), story(2))
    project.edits(*({"canned.xml": report(total=total, old="<failure/>", new="")} for total in ("", "<error/>")))
    options = ("--test-cmd", "mkdir -p out; cp canned.xml out/a.xml; false", "--test-report", "out/*.xml")
    first, second = project.json("run", *options, "--max-retries", 0, status=1)["tasks"]
    assert (first["verified"], "Cart::total" in second["reason"]) == (True, True)


def test_a_stale_report_is_not_read(project):
    project.write(".gitignore", "r.xml\n")
    project.write("r.xml", report(stale="<failure/>"))
    project.prd(story(1))
    view = project.json("run", "--validate-cmd", "true", "--test-report", "r.xml")
    assert (view["tasks"][0]["verified"], ["r.xml" in notice for notice in view["notices"]]) == (True, [True])


def test_a_broken_or_huge_report_falls_back_to_the_exit_status(project):
    project.write(".gitignore", "*.xml\n")
    project.prd(story(1))
    huge = """python3 -c "open('c.xml', 'w').truncate(101 * 2**20)" """
    checks = ("echo '<testsuite><testcase' > a.xml", "echo '<html/>' > b.xml", huge)
    view = project.json("run", "--test-report", "*.xml", *(f"--validate-cmd={check}" for check in checks))
    assert view["tasks"][0]["verified"]
    assert [f"{name}.xml" in notice for name, notice in zip("abc", view["notices"])] == [True] * 3


# Gates


def test_the_last_gate_adds_gate_commands_and_expected_files(project):
    project.prd(checked(1))
    project.agent("[ $T = TASK-001 ] && touch CHANGELOG; finish")
    view = project.json("run", "--gate-cmd", 'echo gate >> "$OUT/gate"', "--expect-file", "CHANGELOG")
    assert [entry["status"] for entry in view["tasks"]] == ["completed", "completed"]
    assert "CHANGELOG does not exist" in project.prompt("TASK-001")
    assert (project.out / "gate").read_text().count("gate") == 3


def test_a_gate_that_fails_again_after_its_repair_fails_the_job(project):
    project.prd(story(1))
    passes_only_the_second_time = 'echo >> "$OUT/n"; test "$(grep -c "" "$OUT/n")" = 2'
    assert len(project.json("run", "--gate-cmd", passes_only_the_second_time, status=1)["tasks"]) == 2


def test_removing_the_last_phase_does_not_drop_the_final_gate(project):
    phases = [{"title": "A", "stories": [checked(1)]}, {"title": "B", "stories": [checked(2)]}]
    project.write("prd.json", {"phases": phases})
    project.commit()
    project.agent("[ $T = US-1 ] && finish; block")
    project.ralph("run", "--gate-cmd", "false", "--expect-file", "never.txt", status=3)
    data = json.loads(project.read("prd.json"))
    data["phases"].pop()
    project.write("prd.json", data)
    assert project.json("run", status=3)["tasks"][-1]["title"] == "Repair the failing gate"


def test_the_last_gate_does_not_pay_for_a_tree_that_has_passed(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--validate-cmd", 'echo >> "$OUT/count"; touch leftover')
    assert (project.out / "count").read_text() == "\n" * 3  # before any work, and for each task


@pytest.mark.parametrize(("needed", "flags"), [("mine.txt", 1), ("prd.json", 0)])
def test_a_branch_that_is_green_only_with_the_users_files_is_flagged(project, needed, flags):
    project.prd(checked(1))
    project.write("mine.txt", "mine")
    notices = project.json("run", "--validate-cmd", f"test -f {needed}")["notices"]
    assert ["mine.txt" in notice for notice in notices] == [True] * flags


def test_the_last_gate_checks_a_tip_that_the_user_has_moved(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--validate-cmd", "test ! -e bug", "--max-iterations", 1, status=4)
    project.write("bug", "")
    project.commit()
    project.ralph("skip", "US-2")
    project.agent("rm bug; answer completed")
    project.ralph("resume")
    assert project.subjects[-1] == "feat: TASK-001 - Repair the failing gate"
