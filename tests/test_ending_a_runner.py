"""Whose a process is: a runner's end, a runner in a container or in a copy, and the user's own tmux."""

import shutil
import subprocess
import sys
import tempfile

import pytest
from harness import checked, is_running, wait_for

CONTAINER = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


def can_make_a_container():
    return shutil.which("unshare") and not subprocess.run([*CONTAINER, "true"], capture_output=True).returncode


@pytest.mark.long
@pytest.mark.parametrize("during", ["run", "hook"])
def test_all_that_a_runner_started_ends_when_it_is_killed(project, during):
    daemon = f'(env -i {shutil.which("setsid")} {project.bin}/sleep 600 & echo $! >> "$OUT/pids"); sleep 0.7;'
    hang = f'{daemon if sys.platform == "linux" else ""} trap "" TERM; sleep 600 & echo $$ $! >> "$OUT/pids"; touch "$OUT/there"; wait'
    project.prd(checked(1))
    project.agent(hang if during == "run" else "finish")
    project.hook("pre-commit", hang)
    runner = project.spawn("run")
    project.wait_for("there")
    runner.kill()
    runner.wait()
    wait_for(lambda: not project.survivors and not project.watchdogs())
    assert (list((project.top / "tmp").iterdir()), project.has(".git/index.lock")) == ([], False)


@pytest.mark.long
@pytest.mark.skipif(not can_make_a_container(), reason="this machine allows no pid namespace")
def test_steering_reaches_a_runner_in_a_container(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent('touch "$OUT/began-$T"; await go-$T; finish')
    project.launcher = [
        shutil.which(CONTAINER[0]),
        *CONTAINER[1:],
        "sh",
        "-c",
        '"$@"; exit $?',
        "sh",
        *project.launcher,
    ]
    runner = project.spawn("run")
    project.patch("")
    project.wait_for("began-US-1")
    assert project.json("note", "Use tabs")["runner_alive"]
    project.ralph("skip", "US-3")
    project.ralph("stop")
    project.signal("go-US-1")
    assert (runner.wait(), project.statuses()) == (4, ["completed", "pending", "cancelled"])


def test_cancel_in_a_copy_leaves_the_original_at_work(project):
    project.prd(checked(1))
    original = project.path
    with project.during_a_run():
        wait_for(lambda: project.state("runner.json")["children"])
        project.path = shutil.copytree(original, project.top / "copy", symlinks=True)
        assert project.json("status")["runner_alive"] is False
        assert project.json("cancel")["status"] == "cancelled"
        project.path = original
    assert (project.subjects, project.runs) == (["feat: US-1 - Story 1"], ["work US-1 1"])


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_the_agents_tmux_session_ends_and_the_users_goes_on(project):
    (project.bin / "tmux").symlink_to(shutil.which("tmux"))
    project.prd(checked(1))
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited to about 100 bytes
        project.env.update(TMPDIR=short, TMUX_TMPDIR=short, SHELL="/bin/sh")
        agent = """tmux new -d 'echo $$ >> "$OUT/pids"; touch "$OUT/began"; exec sleep 600'; await go; finish"""
        with project.during_a_run(agent=agent):
            mine = subprocess.check_output(
                ["tmux", "new", "-dPF", "#{pane_pid}", "sleep 600"], env=project.env, text=True
            )
        try:
            assert (is_running(int(mine)), project.survivors) == (True, [])
        finally:
            subprocess.run(["tmux", "kill-server"], env=project.env)


@pytest.mark.parametrize(("ending", "status"), [("--check-timeout", 3), ("--max-time", 4)])
def test_a_git_call_that_hangs_is_ended(project, ending, status):
    project.patch("from ralph.git import client as git; git.GRACE_SECONDS = 0.5; git.SHORTEST_TIMEOUT_SECONDS = 2")
    project.write(".gitattributes", "*.bin filter=slow\n")
    project.write("a.bin", "data\n")
    project.prd(checked(1))
    project.git("config", "filter.slow.smudge", 'echo $$ >> "$OUT/pids"; touch "$OUT/hanging"; exec sleep 600')
    runner = project.spawn("run", "--parallel", "2", ending, "2")
    assert (runner.wait(60), project.survivors, project.slots_in_use) == (status, [], [])
    assert project.json("status")["retry_counts"] == {"US-1": 0}


def test_simultaneous_starts_leave_whole_jobs(project):
    project.prd(checked(1))
    # Each has chosen its id before any has written its job.
    project.patch(
        "import os, time; from ralph.commands import start_job as registering; register = registering.register; out = os.environ['OUT']\n"
        "def together(*arguments):\n"
        "    open(f'{out}/ready-{os.getpid()}', 'w').close()\n"
        "    while sum(name.startswith('ready') for name in os.listdir(out)) < 3: time.sleep(0.01)\n"
        "    return register(*arguments)\n"
        "registering.register = together"
    )
    assert [start.wait() for start in [project.spawn("start", "prd.json") for _ in range(3)]] == [0, 0, 0]
    jobs = project.json("list")["jobs"]
    assert ([job["status"] for job in jobs], sum(job["current"] for job in jobs)) == (["planned"] * 3, 1)
