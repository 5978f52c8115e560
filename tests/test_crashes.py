"""Kills, signals, a full disk and a wiped state folder."""

import json
import os
import random
import signal
import subprocess

import crashes
import pytest
import reworking
import sharing
from harness import checked, is_running, story, wait_for


@pytest.mark.long
@pytest.mark.parametrize("mode", crashes.MODES)
def test_a_kill_at_a_sample_of_the_state_writes_and_git_steps(tmp_path, mode):
    """`make soak` kills at every one of them."""
    assert crashes.kill_at(tmp_path / "job", mode, random.Random(mode).randrange(30, 80))


@pytest.mark.long
@pytest.mark.parametrize(("seed", "mode"), list(enumerate(sharing.MODES)))
def test_nothing_of_a_busy_users_is_lost_and_every_task_lands_once(tmp_path, seed, mode):
    """`make soak` tries many more seeds."""
    sharing.play(tmp_path, seed, mode)


def start_hanging(project, *options):
    project.prd(checked(1), checked(2))
    project.agent("[ $T$A = US-21 ] && { echo before-the-end; echo half > half.txt; hang; }; finish")
    runner = project.spawn("run", *options)
    project.wait_for("hanging-US-2")
    return runner


def test_resume_after_a_kill_ends_the_orphan_and_keeps_the_work_and_logs(project):
    runner = start_hanging(project)
    runner.kill()
    runner.wait()
    view = project.json("status")
    assert (view["status"], view["runner_alive"], view["tasks"][1]["status"]) == ("planned", False, "pending")
    assert project.json("resume")["retry_counts"] == {"US-1": 0, "US-2": 0}
    assert (project.survivors, project.runs) == ([], ["work US-1 1", "work US-2 1", "work US-2 2"])
    assert "half.txt" in project.files_in()
    assert "before-the-end" in project.ralph("logs", "2").stdout
    assert project.state("runs/run-002/run-record.json")["errorCode"] == "interrupted"


def test_a_check_that_the_user_adds_to_ralph_json_after_a_kill_counts(project):
    runner = start_hanging(project)
    runner.kill()
    runner.wait()
    project.write("ralph.json", {"validate-cmd": ["test 1"]})
    assert project.json("resume")["checks"] == ["test 1"]


@pytest.mark.long
def test_a_commit_that_the_user_makes_after_a_kill_stays(project):
    runner = start_hanging(project)
    runner.kill()
    runner.wait()
    project.write("mine.txt", "x")
    project.git("add", "mine.txt")
    project.git("commit", "-qm", "mine")
    project.ralph("resume")
    assert project.subjects == ["feat: US-1 - Story 1", "mine", "feat: US-2 - Story 2"]
    assert project.files_in() == ["US-2.txt", "half.txt", "prd.json", "progress.txt"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_cleanly(project, number):
    runner = start_hanging(project)
    runner.send_signal(number)
    assert runner.wait() == 128 + number
    assert (project.survivors, project.state("job.json")["status"]) == ([], "planned")
    assert "resume" in project.summary
    assert project.json("resume")["retry_counts"]["US-2"] == 0
    assert "half.txt" in project.files_in()


def test_a_closed_pipe_does_not_stop_the_job(project):
    project.prd(checked(1))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*project.launcher, "run"], cwd=project.path, env=project.env, stdout=writer, stderr=writer)
    os.close(writer)
    assert (done.returncode, project.ticks()) == (0, [True])


@pytest.mark.long
def test_a_full_disk_that_several_steps_meet_is_said_once(project):
    project.prd(*(checked(number, dependsOn=[]) for number in (1, 2, 3)))
    project.patch(
        "from ralph.loop import loop\n"
        "async def attempt(*arguments): raise OSError(28, 'No space left on device')\n"
        "loop.Loop._attempt = attempt"
    )
    [line] = project.ralph("run", "--parallel", 3, status=4).stderr.splitlines()
    assert "disk is full" in line
    project.patch("")
    assert project.json("run")["status"] == "completed"


def test_a_full_disk_stops_the_job_with_readable_state(project):
    project.prd(checked(1), checked(2))
    project.agent('[ $T$A = US-21 ] && touch "$OUT/full"; finish')
    project.patch(
        "import os\nreplace = os.replace\n"
        "def failing(*paths):\n"
        "    if os.path.exists(os.environ['OUT'] + '/full'): raise OSError(28, 'No space left on device')\n"
        "    replace(*paths)\n"
        "os.replace = failing"
    )
    assert "disk is full" in project.ralph("run", status=4).stderr
    assert project.statuses() == ["completed", "pending"]
    (project.out / "full").unlink()
    assert project.json("resume")["retry_counts"] == {"US-1": 0, "US-2": 0}
    assert len(project.subjects) == 2


def test_a_wiped_state_folder_is_restored(project):
    wipe = 'git -C "$CHECKOUT" clean -fdxq .ralph-cache'
    project.prd(story(0), name="other.json")
    project.ralph("start", "--tasks", "other.json")
    project.prd(checked(1), checked(2), commit=False)
    project.agent(f'echo "output of $T"; [ $T = US-2 ] && {wipe}; finish')
    project.ralph("run")
    assert (project.ticks(), len(project.json("list")["jobs"])) == ([True, True], 2)
    for run in ("1", "2"):
        assert f"output of US-{run}" in project.ralph("logs", run).stdout
    links = [link for links in project.state("tasks.json")["evidenceLinks"].values() for link in links]
    assert all(os.path.exists(link) for link in links if not link.startswith("commit:"))
    assert "US-1" in project.read("progress.txt")
    assert ".ralph-cache" not in project.git("status", "--porcelain")


def test_the_lock_and_the_status_survive_a_wipe(project):
    project.prd(story(1))
    project.agent('git -C "$CHECKOUT" clean -fdxq; hang')
    project.spawn("run")
    project.wait_for("hanging-US-1")
    assert project.json("run", status=2)["error"]["code"] == "busy"
    wait_for(lambda: project.json("status", status=None).get("runner_alive"))


def test_of_two_runners_started_together_one_is_refused(project):
    project.prd(story(1))
    project.agent("await go; finish")
    runners = [project.spawn("run") for _ in range(2)]
    wait_for(lambda: any(runner.poll() is not None for runner in runners) and project.runs)
    winner = next(runner for runner in runners if runner.poll() is None)
    assert f"pid {winner.pid}" in project.ralph("run", status=2).stderr
    assert (
        project.json("run", "--title", "x", "--state-dir", project.top / "other", status=2)["error"]["code"] == "busy"
    )
    project.signal("go")
    assert sorted(runner.wait() for runner in runners) == [0, 2]
    assert (len(project.runs), len(project.json("list")["jobs"])) == (1, 1)


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_a_reused_pid_is_neither_trusted_nor_signalled(project, command):
    runner = start_hanging(project)
    runner.kill()
    runner.wait()
    stranger = subprocess.Popen(["sleep", "600"], start_new_session=True)
    project.started.append(stranger)
    record = project.state("runner.json")
    record["process"]["pid"] = stranger.pid
    record["children"] = [record["process"]]
    (project.job / "runner.json").write_text(json.dumps(record))
    assert project.json("status")["runner_alive"] is False
    project.ralph(command)
    assert (is_running(stranger.pid), project.survivors) == (True, [])


@pytest.mark.long
@pytest.mark.parametrize(("command", "mode"), [("redo", "checkout"), ("edit", "worktree"), ("revert", "checkout")])
def test_a_kill_at_a_sample_of_the_steps_of_reworking(tmp_path, command, mode):
    steps = reworking.count_steps(tmp_path / "counting", command, mode)
    assert reworking.kill_at(tmp_path / "job", command, mode, random.Random(1).randrange(steps // 2, steps))


def test_a_kill_just_as_a_switch_of_branch_is_noticed_unticks_nothing(project):
    project.prd(checked(1), checked(2))
    project.agent("[ $T$A = US-21 ] && hang; finish")
    project.patch(
        "import os\nreplace = os.replace\n"
        "def dying(source, target):\n"
        "    if str(target).endswith('.seen') and os.path.exists(os.environ['OUT'] + '/hanging-US-2'):\n"
        "        os.kill(os.getpid(), 9)\n"
        "    replace(source, target)\n"
        "os.replace = dying"
    )
    runner = project.spawn("run")
    project.wait_for("hanging-US-2")
    project.git("switch", "-q", "main")
    assert runner.wait(60) == -9
    project.patch("")
    project.ralph("resume")
    assert project.runs == ["work US-1 1", "work US-2 1", "work US-2 2"]
