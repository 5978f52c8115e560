"""Hangs, stray processes, usage limits and budgets."""

import shutil
import sys
import time

import pytest
from harness import APPROVE, checked, story, wait_for

from ralph.text import epoch_of

NO_PROC = "from ralph.system.posix import processes; processes.PROC = '/nonexistent'"
QUICK_BACKOFF = "from ralph.state import control; control.FIRST_BACKOFF_SECONDS = 0.1"
STRAYS = """
sh -c 'trap "" TERM; echo $$ >> "$OUT/pids"; touch "$OUT/deaf"; while :; do sleep 1; done' &
python3 -c "import os, time; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), file=open(os.environ['OUT'] + '/pids', 'a'), flush=True); open(os.environ['OUT'] + '/alone', 'w'); time.sleep(600)"
sleep 600 & echo $! >> "$OUT/pids"
await deaf; await alone
"""


@pytest.mark.parametrize("patch", ["", NO_PROC], ids=["proc", "ps"])
@pytest.mark.parametrize(("ending", "status"), [("finish", 0), ("hang", 3)])
def test_nothing_outlives_a_run(project, patch, ending, status):
    project.patch(patch)
    project.prd(checked(1))
    project.agent(STRAYS + ending)
    project.ralph("run", "--timeout", "3s" if status else "0", "--max-retries", 0, status=status)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == ("timeout" if status else None)
    assert len((project.out / "pids").read_text().split()) >= 3
    assert project.survivors == []


def test_without_proc_a_resume_ends_what_a_killed_runner_left(project):
    project.patch(NO_PROC)
    project.prd(checked(1))
    project.agent(f"[ $A = 2 ] && finish; {STRAYS} kill -9 $PPID; hang")
    project.ralph("run", status=-9)
    project.ralph("resume")
    assert project.survivors == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to Ralph")
def test_a_daemon_that_drops_its_environment_does_not_outlive_a_check(project):
    project.prd(story(1))
    project.ralph(
        "run",
        "--validate-cmd",
        f'env -i {shutil.which("setsid")} {project.bin}/sleep 600 & echo $! > "$OUT/pids"; sleep 0.2',
    )
    assert project.survivors == []


def test_a_runs_strays_are_ended_while_another_slot_works(project):
    project.prd(story(1, dependsOn=[], validateCommands=['test -f US-1.txt && touch "$OUT/checked"']), checked(2))
    project.agent(f"[ $T = US-2 ] && await go && finish; {STRAYS} finish")
    runner = project.spawn("run", "--parallel", "2")
    project.wait_for("checked")
    assert project.survivors == []
    project.signal("go")
    assert runner.wait(60) == 0


def test_the_idle_timeout_spares_an_agent_that_keeps_talking(project):
    project.prd(checked(1))
    project.agent("[ $A = 1 ] && hang; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do echo $i; sleep 0.25; done; finish")
    assert project.json("run", "--idle-timeout", "2s")["retry_counts"] == {"US-1": 1}
    assert "--idle-timeout" in project.prompt("US-1", 2)


def test_an_agent_that_answers_and_then_hangs_is_ended_and_its_result_counts(project):
    project.patch("from ralph.agents import output; output.SILENCE_AFTER_ANSWER_SECONDS = 0.3")
    project.prd(checked(1))
    project.agent("work; answer completed; hang")
    assert (project.json("run")["iterations"], project.survivors) == (1, [])


def test_a_limit_is_waited_out_until_its_stated_reset(project):
    project.prd(checked(1))
    reset = int(time.time()) + 5
    project.agent(f"[ $A = 1 ] && {{ echo 'usage limit reached|{reset}' >&2; exit 75; }}; finish")
    project.ralph("start", "--tasks", "prd.json")
    runner = project.spawn("resume", "--max-iterations", "1")
    until = wait_for(lambda: project.json("status")["waiting_until"])
    assert runner.wait() == 0
    assert reset <= epoch_of(until) <= epoch_of(project.state("runs/run-002/run-record.json")["startedAt"])
    assert project.json("status")["retry_counts"] == {"US-1": 0}


def test_a_wait_follows_the_wall_clock_across_a_sleep(project):
    project.patch(
        "import os, time; now = time.time; time.time = lambda: now() + 7200 * os.path.exists(os.environ['OUT'] + '/slept')"
    )
    project.prd(checked(1))
    project.agent("[ $A = 1 ] && { echo 'try again in 2 hours' >&2; exit 75; }; finish")
    project.ralph("start", "--tasks", "prd.json")
    runner = project.spawn("resume")
    wait_for(lambda: project.json("status")["waiting_until"])
    project.signal("slept")
    assert runner.wait(60) == 0


def test_backoff_grows_and_ends_at_max_wait(project):
    project.patch(QUICK_BACKOFF)
    project.prd(checked(1))
    project.agent("exit 75")
    view = project.json("run", "--max-wait", "2s", status=3)
    assert "--max-wait" in view["blocked_reason"]
    assert (view["retry_counts"], view["tasks"][0]["status"]) == ({"US-1": 0}, "pending")
    assert 4 <= view["iterations"] <= 8


def test_a_fallback_takes_over_and_the_first_agent_returns_after_its_reset(project):
    project.prd(checked(1), checked(2))
    project.agent("""echo "$RALPH_MODEL" >> "$OUT/models"
        once limit && { echo 'try again in 2s' >&2; exit 75; }
        [ "$RALPH_MODEL" = second ] && sleep 3.2; finish""")
    project.ralph("run", "--agent", "codex,custom-command:first,custom-command:second")
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "cli_missing"
    assert (project.out / "models").read_text().split() == ["first", "second", "first"]


def test_a_missing_cli_blocks_the_job_at_once_with_the_fix(project):
    project.prd(checked(1), checked(2))
    view = project.json("run", "--agent", "claude", status=3)
    assert "npm install -g @anthropic-ai/claude-code" in view["blocked_reason"]
    assert (view["iterations"], view["retry_counts"]["US-1"]) == (1, 0)
    assert project.json("resume", "--agent", "custom-command")["status"] == "completed"


def test_a_rate_limited_review_is_waited_for_and_the_work_is_not_redone(project):
    project.patch(QUICK_BACKOFF)
    project.prd(checked(1))
    project.agent(review=f"once limit && exit 75; {APPROVE}")
    project.ralph("run", "--review")
    assert project.runs == ["work US-1 1", "review US-1 1", "review US-1 2"]


def test_max_cost_holds_across_resumes_and_counts_failed_runs(project):
    project.prd(*map(checked, range(1, 6)))
    project.agent("""[ $T$A = US-11 ] && { answer nonsense '"usage": {"cost_usd": 0.4}'; exit; }
        echo "$RALPH_BUDGET_USD" > "$OUT/left"; finish '"usage": {"cost_usd": 0.4}'""")
    view = project.json("run", "--max-cost", 1, status=4)
    assert (view["status"], view["stop_reason"], view["usage"]["cost_usd"]) == ("planned", "max_cost", 1.2)
    assert "resume --max-cost" in project.ralph("resume", status=4).stdout
    assert (len(project.runs), (project.out / "left").read_text()) == (3, "0.2000\n")
    project.ralph("resume", "--max-cost", 5)


def test_planning_and_review_count_towards_max_cost(project):
    project.write("spec.md", "x")
    cost = '"usage": {"cost_usd": 0.4}'
    plan = '"phases": [{"title": "P", "tasks": [{"title": "A"}, {"title": "B"}]}]'
    project.agent(
        f"finish '{cost}'", review=f"""reply '{{"approved": true, {cost}}}'""", plan=f"reply '{{{plan}, {cost}}}'"
    )
    project.ralph("run", "spec.md", "--plan", "--review", "--max-cost", 1, status=4)
    assert [run.split()[0] for run in project.runs] == ["plan", "work", "review"]


def test_max_time_ends_the_run_in_flight_and_spends_no_retry(project):
    project.prd(checked(1))
    project.agent("hang")
    view = project.json("run", "--max-time", "2s", status=4)
    assert (view["status"], view["stop_reason"], view["retry_counts"], project.survivors) == (
        "planned",
        "max_time",
        {"US-1": 0},
        [],
    )


def test_max_iterations_that_just_suffice_complete_the_job(project):
    project.prd(checked(1), checked(2))
    assert project.json("run", "--max-iterations", 2)["status"] == "completed"


def test_three_hopeless_tasks_in_a_row_end_the_call(project):
    project.prd(*map(story, range(1, 9)))
    view = project.json("run", "--validate-cmd", "false", status=1)
    assert (view["iterations"], view["stop_reason"]) == (9, "too_many_failures")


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
