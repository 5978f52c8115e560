"""Nothing outlives its run, and a job has one runner."""

import subprocess
import sys

import pytest
from harness import wait_for
from on_windows import checked, in_both_shells, wine_cannot

PRESS = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


def hanging(project, *options):
    project.prd(checked(1))
    project.agent('finish() if Path("half.txt").exists() else (write("half.txt"), hang())')
    runner = project.spawn("run", *options)
    project.wait_for("hanging")
    assert len(project.survivors) == 2
    return runner


def test_what_an_agent_leaves_running_is_ended(project):
    project.prd(checked(1))
    project.agent("leave_an_orphan(); finish()")
    project.ralph("run")
    assert not project.survivors


@in_both_shells
def test_a_timeout_ends_the_whole_tree(project, shell):
    runner = hanging(project, "--shell", shell, "--timeout", 10, "--max-retries", 0)
    assert runner.wait(100) == 3
    assert "ended after 10s (--timeout)" in project.summary
    assert not project.survivors


def test_cancel_ends_the_whole_tree(project):
    runner = hanging(project)
    project.ralph("cancel")
    assert not project.survivors
    assert runner.wait(100) == 5


@pytest.mark.parametrize(
    "key", [pytest.param(0, id="C"), pytest.param(1, id="Break", marks=wine_cannot("send Ctrl-Break"))]
)
def test_ctrl_ends_the_whole_tree_and_keeps_the_work(project, key):
    runner = hanging(project)
    subprocess.run([sys.executable, "-c", PRESS, str(runner.pid), str(key)], stdin=subprocess.DEVNULL)
    assert runner.wait(60) == 130
    assert not project.survivors
    project.ralph("resume")
    assert "half.txt" in project.files_in()


@in_both_shells
@pytest.mark.parametrize("options", [(), ("--in-place",)], ids=["slot", "in place"])
def test_a_killed_runner_leaves_no_orphan_and_the_job_goes_on(project, shell, options):
    runner = hanging(project, "--shell", shell, *options)
    runner.kill()
    wait_for(lambda: not project.survivors)
    assert not project.json("status")["runner_alive"]
    project.ralph("resume")
    assert {"half.txt", "US-1.txt"} <= set(project.files_in("ralph/work"))


def test_a_second_runner_is_refused(project):
    project.prd(checked(1))
    with project.during_a_run(agent='signal("began"); wait_for("go"); finish()'):
        for arguments in (["run"], ["resume", "--detach"], ["resume", "--workspace", str(project.path).upper()]):
            assert project.json(*arguments, status=2)["error"]["code"] == "busy"
    assert project.runs == ["work US-1 1"]


def test_a_flood_of_output_is_cut_down_while_the_agent_has_its_log_open(project):
    project.prd(checked(1))
    project.agent(
        'for _ in range(120): print("x" * 1_000_000, flush=True); time.sleep(0.02)\nprint("the end"); finish()'
    )
    project.ralph("run")
    assert sum(log.stat().st_size for log in project.job.glob("runs/*/*.log")) < 60_000_000
    assert "the end" in project.ralph("logs").stdout
