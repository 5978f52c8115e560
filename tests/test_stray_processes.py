"""Agents that hang, processes that are left behind, and keeping the machine awake."""

import shutil
import sys

import pytest
from harness import checked, story

QUICK_KILL = "from ralph.system.posix import processes; processes.GRACE_SECONDS = 0.3"
NO_PROC = f"{QUICK_KILL}; processes.PROC = '/nonexistent'"
STRAYS = """
sh -c 'trap "" TERM; echo $$ >> "$OUT/pids"; touch "$OUT/deaf"; while :; do sleep 1; done' &
python3 -c "import os, time; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), file=open(os.environ['OUT'] + '/pids', 'a'), flush=True); open(os.environ['OUT'] + '/alone', 'w'); time.sleep(600)"
sleep 600 & echo $! >> "$OUT/pids"
await deaf; await alone
"""


def test_nothing_outlives_an_agent_or_a_check(project):
    project.patch(QUICK_KILL)
    project.prd(checked(1))
    project.agent(STRAYS + "finish")
    # Only Linux hands Ralph an orphan that has dropped its environment.
    hiding = f"env -i {shutil.which('setsid')}" if sys.platform == "linux" else ""
    project.ralph("run", "--validate-cmd", f'{hiding} {project.bin}/sleep 600 & echo $! >> "$OUT/pids"; sleep 0.2')
    assert len((project.out / "pids").read_text().split()) >= 4
    assert project.survivors == []


@pytest.mark.long
def test_without_proc_a_timeout_ends_all_that_the_agent_started(project):
    project.patch(NO_PROC)
    project.prd(story(1))
    project.agent(STRAYS + "hang")
    project.ralph("run", "--timeout", "3s", "--max-retries", 0, status=3)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "timeout"
    assert len((project.out / "pids").read_text().split()) >= 3
    assert project.survivors == []


@pytest.mark.long
def test_without_proc_a_resume_clears_up_after_a_killed_runner(project):
    project.patch(NO_PROC)
    project.prd(story(1))
    project.agent(f"[ $A = 2 ] && finish; {STRAYS} kill -9 $PPID; hang")
    project.ralph("run", status=-9)
    project.write(".git/index.lock", "Held by Ralph 0123")
    project.ralph("resume")
    assert (project.survivors, project.has(".git/index.lock")) == ([], False)


def test_a_runs_strays_are_ended_while_another_slot_works(project):
    project.patch(QUICK_KILL)
    project.prd(story(1, dependsOn=[], validateCommands=['test -f US-1.txt && touch "$OUT/checked"']), checked(2))
    project.agent(f"[ $T = US-2 ] && await go && finish; {STRAYS} finish")
    runner = project.spawn("run", "--parallel", "2")
    project.wait_for("checked")
    assert project.survivors == []
    project.signal("go")
    assert runner.wait(60) == 0


@pytest.mark.long
def test_a_silent_agent_is_ended_but_not_one_that_talks_and_an_answer_before_a_hang_counts(project):
    project.patch("from ralph.agents import output; output.SILENCE_AFTER_ANSWER_SECONDS = 0.3")
    project.prd(story(1))
    talk = "for i in 1 2 3 4 5 6 7 8; do echo $i; sleep 0.25; done"
    project.agent(f"[ $A = 1 ] && hang; {talk}; work; answer completed; hang")
    view = project.json("run", "--idle-timeout", "1.5s")
    assert (view["retry_counts"], view["iterations"], project.survivors) == ({"US-1": 1}, 2, [])
    assert "--idle-timeout" in project.prompt("US-1", 2)


@pytest.mark.parametrize("program", ["caffeinate", "systemd-inhibit"])
def test_the_machine_stays_awake_until_the_runner_is_gone(project, program):
    project.program(program, 'echo "$@" > "$OUT/awake"; cat; touch "$OUT/released"')
    project.prd(story(1))
    with project.during_a_run(status=-9) as runner:
        project.wait_for("awake")
        assert not (project.out / "released").exists()
        runner.kill()
        project.wait_for("released")


def test_a_machine_that_refuses_to_stay_awake_still_works(project):
    project.program("systemd-inhibit", "echo 'Access denied' >&2; exit 1")
    project.prd(story(1))
    assert "denied" not in project.ralph("run").stderr
