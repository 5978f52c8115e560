"""Waiting out an agent's usage limit, falling back to another, and the job's own limits."""

import time

import pytest
from harness import APPROVE, checked, story, wait_for

from ralph.text import epoch_of

# Once the file `slept` exists, the wall clock is three hours on, as after a laptop's sleep.
CAN_SLEEP = """import os, time
now = time.time
time.time = lambda: now() + 3 * 3600 * os.path.exists(os.environ["OUT"] + "/slept")"""
QUICK_BACKOFF = "from ralph.state import control; control.FIRST_BACKOFF_SECONDS = 0.1"


def test_a_limit_is_waited_out_until_its_stated_reset_by_the_wall_clock(project):
    project.patch(CAN_SLEEP)
    project.prd(checked(1))
    reset = int(time.time()) + 7200
    project.agent(f"[ $A = 1 ] && {{ echo 'usage limit reached|{reset}' >&2; exit 75; }}; finish")
    project.ralph("start", "--tasks", "prd.json")
    runner = project.spawn("resume", "--max-iterations", "1")
    until = wait_for(lambda: project.json("status")["waiting_until"])
    assert "waiting until" in project.ralph("status").stdout
    project.signal("slept")
    assert runner.wait() == 0
    assert reset <= epoch_of(until) <= epoch_of(project.state("runs/run-002/run-record.json")["startedAt"])
    assert project.json("status")["retry_counts"] == {"US-1": 0}


@pytest.mark.long
def test_backoff_grows_and_ends_at_max_wait(project):
    project.patch(QUICK_BACKOFF)
    project.prd(checked(1))
    project.agent("exit 75")
    view = project.json("run", "--max-wait", "2s", status=3)
    assert "--max-wait" in view["blocked_reason"]
    assert (view["retry_counts"], view["tasks"][0]["status"]) == ({"US-1": 0}, "pending")
    assert 4 <= view["iterations"] <= 8


def test_a_fallback_takes_over_and_the_first_agent_returns_after_its_reset(project):
    project.patch(CAN_SLEEP)
    project.prd(checked(1), checked(2))
    project.agent("""echo "$RALPH_MODEL" >> "$OUT/models"
        once limit && { echo 'try again in 2 hours' >&2; exit 75; }
        [ "$RALPH_MODEL" = second ] && touch "$OUT/slept"; finish""")
    project.ralph("run", "--agent", "codex,custom-command:first,custom-command:second")
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "cli_missing"
    assert (project.out / "models").read_text().split() == ["first", "second", "first"]


def test_a_missing_cli_blocks_the_job_at_once_with_the_fix(project):
    project.prd(story(1))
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


@pytest.mark.long
def test_max_cost_holds_across_resumes_and_counts_failed_runs(project):
    project.prd(*map(checked, range(1, 4)))
    project.agent("""[ $T$A = US-11 ] && { answer nonsense '"usage": {"cost_usd": 0.4}'; exit; }
        echo "$RALPH_BUDGET_USD" > "$OUT/left"; finish '"usage": {"cost_usd": 0.4}'""")
    view = project.json("run", "--max-cost", 1, status=4)
    assert (view["status"], view["stop_reason"], view["usage"]["cost_usd"]) == ("planned", "max_cost", 1.2)
    assert "resume --max-cost" in project.ralph("resume", status=4).stdout
    assert (len(project.runs), (project.out / "left").read_text()) == (3, "0.2000\n")
    assert project.json("resume", "--max-cost", 5, "--max-iterations", 1)["status"] == "completed"


def test_an_agent_that_stops_at_its_budget_is_not_run_again_on_what_rounding_leaves(project):
    project.prd(checked(1))
    project.agent('answer nonsense "\\"usage\\": {\\"cost_usd\\": $RALPH_BUDGET_USD}"; exit 1')
    view = project.json("run", "--max-cost", "0.40004", "--max-iterations", 3, status=4)
    assert (view["stop_reason"], view["retry_counts"], len(project.runs)) == ("max_cost", {"US-1": 0}, 1)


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
    view = project.json("run", "--max-time", "1.5s", status=4)
    assert (view["status"], view["stop_reason"], view["retry_counts"], project.survivors) == (
        "planned",
        "max_time",
        {"US-1": 0},
        [],
    )


def test_three_hopeless_tasks_in_a_row_end_the_call(project):
    project.prd(*map(story, range(1, 5)))
    view = project.json("run", "--validate-cmd", "false", "--max-retries", 0, status=1)
    assert (view["iterations"], view["stop_reason"]) == (3, "too_many_failures")
