"""Shells and batch files. Text stays text through both."""

import json
import random
import re
import subprocess

import pytest
from harness import story
from on_windows import GIT_FOLDER, TRICKY_TEXT, checked, in_both_shells

from ralph.system import shell as shells

# It stands in for Claude Code, whose command line has JSON in it.
CLAUDE = """#!/usr/bin/env node
const fs = require("fs");
fs.writeFileSync(process.env.OUT + "/argv", JSON.stringify(process.argv.slice(2)));
fs.writeFileSync(process.env.OUT + "/stdin", fs.readFileSync(0));
fs.writeFileSync("US-1.txt", "");
console.log(JSON.stringify({type: "result", is_error: false, structured_output: {status: "completed", summary: "%OS% & more"}}));
"""
NOTES_ITS_ARGUMENTS = '(OUT / "argv").write_text(json.dumps(sys.argv[1:])); finish()'


def arguments_seen(project):
    return json.loads((project.out / "argv").read_bytes())


def shell_in_doctor(project, *options):
    return next(found for found in project.json("doctor", *options)["findings"] if found["name"] == "shell")


def test_gits_sh_is_the_shell_where_there_is_one_and_doctor_says_so(project):
    assert shell_in_doctor(project)["detail"].endswith(r"Git\usr\bin\sh.exe")
    assert shell_in_doctor(project, "--shell", "cmd")["detail"].endswith("cmd.exe")
    assert shell_in_doctor(project, "--shell", "fish")["status"] == "problem"
    project.prd(story(1, validateCommands=['[ -f "$RALPH_WORKSPACE_PATH/US-1.txt" -o -f US-1.txt ]']))
    project.ralph("run")


def test_without_gits_sh_it_is_cmd(project):
    (project.bin / "git.exe").write_bytes((GIT_FOLDER / "git.exe").read_bytes())
    assert shell_in_doctor(project)["detail"].endswith("cmd.exe")
    project.prd(story(1, validateCommands=["type US-1.txt"]))
    project.ralph("run")


@pytest.mark.parametrize(("shell", "first"), [("sh", "echo first"), ("cmd", "if exist none echo first")])
def test_a_check_that_fails_on_its_last_line_fails(project, shell, first):
    project.prd(story(1, validateCommands=[f"{first}\nexit 3"]))
    project.ralph("run", "--shell", shell, "--max-retries", 0, status=1)
    assert project.ticks() == [False]
    log = (project.job / "validations/validation-001.log").read_text()
    assert ("put them in a batch file" in log) == (shell == "cmd")


def test_a_check_that_calls_cmd_from_sh_runs_its_batch_file(project):
    project.write("gate.cmd", "@if not exist US-1.txt exit /b 1\r\n")
    project.prd(story(1, validateCommands=["cmd.exe /d /c gate.cmd"]))
    project.agent('write("other.txt"); answer() if A == "1" else finish()')
    assert project.json("run")["retry_counts"] == {"US-1": 1}


def test_gits_tools_come_after_the_projects_and_before_those_of_windows(project):
    project.write(
        "show.py", "import os; open(os.environ['OUT'] + '/path', 'w', encoding='utf-8').write(os.environ['PATH'])"
    )
    project.write("node_modules/.bin/tool.cmd", "")
    project.prd(story(1, validateCommands=["python show.py"]))
    project.ralph("run")
    path = (project.out / "path").read_text("utf-8").lower()
    assert path.index(r"node_modules\.bin") < path.index(r"git\usr\bin") < path.index("system32")


def test_the_next_steps_can_be_typed_into_cmd(project):
    project.prd(story(1, id="Task 1", validateCommands=["exit 0"]), checked(2))
    project.agent('block() if T == "Task 1" else finish()')
    project.ralph("run", status=3)
    project.run(re.search(r'python -m ralph skip "Task 1"', project.summary)[0])
    assert project.statuses()[0] == "cancelled"


def test_the_editor_may_be_a_path_with_backslashes(project):
    editor = project.top / "my editor.cmd"
    editor.write_text("@python -c \"import sys, os; open(os.environ['OUT'] + '/edited', 'w')\" %*\n")
    project.prd(checked(1))
    project.ralph("start", "prd.json")
    (project.bin / "git.exe").write_bytes((GIT_FOLDER / "git.exe").read_bytes())  # under Wine, sh cannot start it
    project.env["EDITOR"] = str(editor)
    project.ralph("edit")
    assert (project.out / "edited").exists()


@in_both_shells
def test_an_agent_that_is_not_installed_costs_no_retry(project, shell):
    project.prd(checked(1))
    project.ralph("run", "--shell", shell, "--agent-cmd", "no-such-agent --yes", status=3)
    assert project.json("status")["retry_counts"] in ({}, {"US-1": 0})


def test_text_stays_text_through_a_shim_of_npm(project):
    package = project.top / "package"
    package.mkdir()
    (package / "cli.js").write_bytes(CLAUDE.encode())
    (package / "package.json").write_text('{"name": "stand-in", "version": "1.0.0", "bin": {"claude": "cli.js"}}')
    project.run(f'npm install --offline --no-audit --install-links --global --prefix "{project.bin}" "{package}"')
    assert "%*" in (project.bin / "claude.cmd").read_text()
    project.prd(checked(1, title=TRICKY_TEXT))
    long_argument = "x" * 10_000  # more than cmd.exe takes
    project.ralph(
        "run", "--agent", "claude", "--no-accept", f"--agent-arg={TRICKY_TEXT}", f"--agent-arg={long_argument}"
    )
    argv = arguments_seen(project)
    assert {TRICKY_TEXT, long_argument} <= set(argv)
    assert json.loads(argv[argv.index("--json-schema") + 1])["type"] == "object"
    assert TRICKY_TEXT in (project.out / "stdin").read_text("utf-8")
    assert project.subjects == [f"feat: US-1 - {TRICKY_TEXT}"]
    assert "%OS% & more" in project.summary
    assert not project.has("made.txt")


def test_text_stays_text_through_a_batch_file_of_one_line(project):
    (project.bin / "agent.cmd").write_text('@echo off\npython "%~dp0..\\agent.py" %*\n')
    project.agent(NOTES_ITS_ARGUMENTS)
    project.prd(checked(1, title=TRICKY_TEXT))
    project.ralph("run", "--shell", "cmd", "--agent-cmd", "agent", f"--agent-arg={TRICKY_TEXT}")
    assert arguments_seen(project) == [TRICKY_TEXT]
    assert TRICKY_TEXT in project.prompt("US-1")
    assert project.subjects == [f"feat: US-1 - {TRICKY_TEXT}"]


def test_any_other_batch_file_gets_a_title_but_no_argument_that_it_would_change(project):
    (project.bin / "agent.cmd").write_text('@echo off\nset MODE=night\npython "%~dp0..\\agent.py" %*\n')
    project.agent(NOTES_ITS_ARGUMENTS)
    project.prd(checked(1, title=TRICKY_TEXT))
    refused = project.ralph("run", "--shell", "cmd", "--agent-cmd", "agent", "--agent-arg=%PATH%", status=3)
    assert "cmd.exe would change the argument `%PATH%`" in refused.stdout
    assert not project.runs
    project.ralph("resume", '--agent-arg=a & "x" > made.txt')
    assert arguments_seen(project) == ['a & "x" > made.txt']
    assert project.subjects == [f"feat: US-1 - {TRICKY_TEXT}"]
    assert not project.has("made.txt")


@in_both_shells
def test_random_arguments_arrive_as_they_are(project, shell, monkeypatch):
    monkeypatch.setenv("PATH", project.env["PATH"])
    (project.path / "show.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    pieces = [*"\"'\\ %&|<>^!$`*?~#;(){}[]=,\tä漢", "%OS%", "$HOME", "\\\\", "C:\\", "/c", "a"]
    choose = random.Random(1)
    words = ["", *("".join(choose.choices(pieces, k=choose.randint(1, 6))) for _ in range(200))]
    argv = shells.argv(shell, "python show.py", words)
    with open(project.out / "argv", "wb") as shown:  # under Wine, sh hangs on a pipe
        shells.run_program(
            argv,
            project.env,
            cwd=project.path,
            stdin=subprocess.DEVNULL,
            stdout=shown,
            stderr=subprocess.DEVNULL,
            timeout=60,
        )
    assert arguments_seen(project) == words


@in_both_shells
def test_a_check_that_is_too_long_is_never_cut_short(project, shell):
    project.prd(story(1, validateCommands=[f"echo {'x' * 9000} && exit 1"]))
    project.ralph("run", "--shell", shell, "--max-retries", 0, status=None)
    assert project.ticks() == [False]
    assert "over the limit of 8,000 characters" in (project.job / "validations/validation-001.log").read_text()


def test_more_files_than_fit_on_a_command_line(project):
    names = [f"{'folder/' * 10}file-{number}.txt" for number in range(500)]
    project.prd(checked(1))
    for name in names:
        project.write(f"mine/{name}", "mine")
    project.agent(f'for name in {names}: write(name)\ngit("clean", "-fdq", "mine"); finish()')
    project.ralph("run")
    assert set(names) <= set(project.files_in())
    assert all(project.read(f"mine/{name}") == "mine" for name in names)


def test_a_program_in_the_project_does_not_stand_in_for_git(project):
    project.prd(checked(1), checked(2))
    project.agent('write("git.cmd", b"exit 1"); write("git.exe", b"no program"); finish()')
    project.ralph("run")
    assert project.ticks() == [True, True]
