"""The loop, steering and slots, in Windows Python with git.exe."""

import sys
from pathlib import Path

import pytest
from harness import story, wait_for
from on_windows import OLDEST_PYTHON, WindowsProject, checked, in_both_shells, wine_cannot
from test_mcp import with_server

on_a_second_drive = pytest.mark.skipif(not Path("D:/").is_dir(), reason="this Windows has no drive D:")
AWAITS_GO = 'signal("began"); wait_for("go"); finish()'
RED_AND_GREEN = (
    "from shop import total\n\ndef test_total():\n    assert total([]) == 0\n\ndef test_old_red():\n    assert False\n"
)


@pytest.mark.parametrize("drive", ["C:", pytest.param("D:", marks=on_a_second_drive)])
def test_the_demo_completes(project, drive):
    project.path = Path(f"{drive}/")
    said = project.ralph("demo").stdout
    assert "4 of 4" in said
    assert said.count("feat: ") >= 4


def test_the_demo_completes_on_the_oldest_python(project):
    project.launcher = [str(OLDEST_PYTHON), "-m", "ralph"]
    assert [task["verified"] for task in project.json("demo")["tasks"]] == [True] * 4


@in_both_shells
def test_a_failed_check_is_retried_and_each_task_is_one_commit(project, shell):
    project.prd(checked(1), checked(2))
    project.agent('answer() if (T, A) == ("US-2", "1") else finish()')
    project.ralph("run", "--shell", shell, "--review")
    assert [run for run in project.runs if "work" in run] == ["work US-1 1", "work US-2 1", "work US-2 2"]
    assert "FileNotFoundError" in project.prompt("US-2", 2)
    assert project.subjects == ["feat: US-1 - Story 1", "feat: US-2 - Story 2"]
    assert project.ticks() == [True, True]
    assert project.git("status", "--porcelain") == ""
    assert f"Runs and validations: {project.job}\n" in project.summary


def test_a_virtualenv_is_detected_and_its_tests_are_judged_one_by_one(project):
    project.virtualenv()
    project.write("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["."]\n')
    project.write("shop.py", "import only_here\ntotal = sum\n")
    project.write("tests/test_shop.py", RED_AND_GREEN)
    project.prd(checked(1, validateCommands=[]))
    project.agent(r"""
        write("shop.py", b"import only_here\ncount = len\ntotal = " + (b"repr" if A == "1" else b"sum"))
        write("tests/test_count.py", b"import shop\n\ndef test_count():\n    assert shop.count([1]) == 1\n")
        answer()
    """)
    report = project.json("run")
    assert ".venv/Scripts/python" in report["checks"][0]
    assert "test_total" in project.prompt("US-1", 2)
    assert [(task["verified"], bool(task["proved"])) for task in report["tasks"]] == [(True, True)]
    assert "tests/test_count.py::test_count" in project.summary


def test_a_test_may_start_pytest_itself(project):
    project.write("samples/sample.py", "def test_sample(): pass\n")
    nested = "subprocess.run([sys.executable, '-m', 'pytest', 'samples/sample.py'], check=True, stdin=-3)"
    project.write("test_outer.py", f"import subprocess, sys\n\ndef test_outer():\n    {nested}\n")
    project.prd(story(1, validateCommands=["python -m pytest"]))
    assert project.json("run", "--shell", "cmd")["tasks"][0]["verified"]
    assert "test_outer" not in project.summary
    assert "test_sample" not in project.summary


def test_npm_test_is_detected_and_its_tests_are_judged_one_by_one(project):
    def a_test(name, condition):
        return f'require("node:test")("{name}", () => require("node:assert").ok({condition}));\n'

    project.write("package.json", {"scripts": {"test": "node --test"}})
    project.write("shop.js", "exports.old = true;")
    project.write("test/old.test.js", a_test("green", 'require("../shop").old') + a_test("red", "false"))
    project.prd(checked(1, validateCommands=[]))
    project.agent(f"""
        write("shop.js", b"exports.old = exports.added = true;")
        write("test/new.test.js", {a_test("added", 'require("../shop").added').encode()!r})
        answer()
    """)
    report = project.json("run", "--shell", "cmd")  # sh would fork for npm's script
    assert report["checks"] == ["npm test"]
    assert [(task["verified"], bool(task["proved"])) for task in report["tasks"]] == [(True, True)]


def test_a_detached_job_is_steered(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent('signal("began"); wait_for("go"); finish() if T == "US-1" or b"SQLite" in PROMPT else block()')
    project.virtualenv()
    project.launcher = [str(project.path / ".venv/Scripts/python.exe"), "-m", "ralph"]  # as with pipx
    assert "may stop" not in project.ralph("run", "--detach").stdout
    project.wait_for("began")
    assert project.json("status")["runner_alive"]
    project.ralph("skip", "US-3")
    project.ralph("stop")
    project.signal("go")
    wait_for(lambda: not project.json("status")["runner_alive"])
    assert project.statuses() == ["completed", "pending", "cancelled"]
    project.ralph("resume", status=3)
    project.ralph("note", "Use SQLite", "--task", "US-2")
    project.ralph("resume")
    assert project.ticks() == [True, True, False]


def test_the_morning_after(project):
    project.prd(checked(1), checked(2))
    project.ralph("run")
    assert "US-2.txt" in project.page()
    project.ralph("revert", "US-2")
    assert not project.has("US-2.txt")
    project.ralph("redo", "US-1", "Once more")
    project.agent('write("US-1.txt", b"better"); answer()')
    project.ralph("resume", "--only", "US-1", status=None)
    assert project.git("show", "HEAD:US-1.txt") == "better"
    project.ralph("cancel", status=None)
    project.ralph("start", "prd.json")
    assert "job" in [entry["kind"] for entry in project.json("clean", "--force")["removed"]]


@pytest.mark.parametrize("drive", ["", pytest.param("D:/", marks=on_a_second_drive)])
def test_tasks_run_side_by_side_away_from_the_checkout(tmp_path, drive):
    """The slots are in the user's profile, so with D: they are on another drive than the project."""
    project = WindowsProject(Path(drive, tmp_path.name) if drive else tmp_path)
    project.env["LOCALAPPDATA"] = str(tmp_path / "local")
    project.git("config", "core.autocrlf", "true")
    project.virtualenv()
    project.write("in_slot.py", "import only_here, sys\n\ndef test_it():\n    assert 'slots' in sys.prefix\n")
    project.prd(checked(1), checked(2), checked(3, dependsOn=["US-1"]))
    project.write("draft.txt", "mine\r\n")
    project.agent('signal(T); wait_for("US-1"); wait_for("US-2"); finish()')
    before = project.checkout()
    report = project.json("run", "--worktree", "--parallel", 2, "--validate-cmd", "pytest in_slot.py")
    assert [task["verified"] for task in report["tasks"]] == [True] * 3
    assert project.checkout() == before
    assert project.git("diff", "--name-only", "main", "ralph/work", "--", "US-*").split() == [
        "US-1.txt",
        "US-2.txt",
        "US-3.txt",
    ]
    slots = list(tmp_path.glob(f"local/ralph/slots/*/[0-9]*/*/{project.path.name}"))
    assert slots
    assert not [slot for slot in slots if (slot / ".git").exists() or (slot / "draft.txt").exists()]


def test_parallel_tasks_land_in_the_checkout(project):
    project.git("config", "core.autocrlf", "true")
    project.prd(checked(1), checked(2))
    project.agent('signal(T); wait_for("US-1"); wait_for("US-2"); finish()')
    project.ralph("run", "--parallel", 2)
    assert project.ticks() == [True, True]
    assert project.read("US-1.txt") == project.read("US-2.txt") == "new\r\n"
    assert project.git("status", "--porcelain") == ""


@wine_cannot("run a script in Git's sh, which hangs when it forks")
def test_a_hook_that_refuses_sends_the_task_back(project):
    project.prd(checked(1))
    project.hook("pre-commit", "test -f wanted.txt || { echo wanted.txt is missing; exit 1; }")
    project.agent('A == "1" or write("wanted.txt"); finish()')
    project.ralph("run")
    assert "wanted.txt is missing" in project.prompt("US-1", 2)


def test_an_mcp_client_that_lets_nothing_outlive_the_server_is_told_so_and_can_resume(project):
    """The SDK's client is one: it keeps the server in a Job Object."""
    project.prd(checked(1))
    project.agent(AWAITS_GO)

    async def begin(call, client):
        await call("start_job", tasks_file="prd.json")
        return await call("resume_job", wait_seconds=0.2)

    running = with_server(project, begin)
    assert running["job_status"] == "running"
    assert "may stop when that one ends" in running["notices"][0]
    wait_for(lambda: project.json("status")["next_action"] == "resume")
    project.signal("go")

    async def finish(call, client):
        await call("resume_job", wait_seconds=0.2)
        wait_for(lambda: not project.json("status")["runner_alive"])
        return await call("get_result")

    result = with_server(project, finish)
    assert (result["status"], result) == ("completed", project.json("result"))


def test_a_vendored_copy_runs_through_ralph_cmd(project):
    project.ralph("init", "--vendor")
    project.prd(checked(1), checked(2), checked(3), name="scripts/ralph/prd.json")
    del project.env["PYTHONPATH"]
    project.run(r"scripts\ralph\ralph.cmd 1 --quiet", status=4)
    assert project.ticks("scripts/ralph/prd.json") == [True, False, False]
    project.run(r"scripts\ralph\ralph.cmd --only US-2", status=4)
    project.run(r"cd scripts\ralph && ralph.cmd")
    assert project.ticks("scripts/ralph/prd.json") == [True] * 3
    assert project.git("status", "--porcelain") == ""


def test_ralph_cmd_works_where_python_is_a_batch_file(project):
    """As with pyenv."""
    project.ralph("init", "--vendor")
    project.prd(story(1, validateCommands=["exit 0"]), name="scripts/ralph/prd.json")
    (project.bin / "python.bat").write_text(f'@"{sys.executable}" %*\n')
    project.run(r"scripts\ralph\ralph.cmd --shell cmd")
    assert project.ticks("scripts/ralph/prd.json") == [True]


def test_the_sandbox_refuses_and_points_to_a_launcher(project):
    project.prd(checked(1))
    error = project.json("run", "--sandbox", status=2)["error"]
    assert error["code"] == "no_sandbox"
    assert "--launcher" in error["message"]
    assert not project.runs
