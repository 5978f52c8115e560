"""Every change of status, as tables."""

import ast

import pytest
from harness import ROOT

from ralph.errors import AgentError
from ralph.state import transitions
from ralph.state.job import Job, Phase
from ralph.state.records import WorkResult
from ralph.state.settings import Options
from ralph.state.task import Story, Task
from ralph.state.transitions import Outcome, decide


def result(status, *follow_ups):
    return WorkResult(status, "", follow_up_tasks=follow_ups, blockers=("why",))


@pytest.mark.parametrize(
    ("outcome", "with_retries", "without"),
    [
        (Outcome(result("completed")), "completed", "completed"),
        (Outcome(result("partial", "more")), "partial", "partial"),
        (Outcome(result("partial", "too", "many")), "blocked", "blocked"),
        (Outcome(result("blocked"), problem="protected"), "blocked", "blocked"),
        (Outcome(result("partial")), "retry", "failed"),
        (Outcome(result("failed")), "retry", "failed"),
        (Outcome(result("completed"), problem="red"), "retry", "failed"),
        (Outcome(result("partial", "more"), problem="red"), "retry", "failed"),
        (Outcome(result("completed"), problem="conflict", fails_on_newer_work=True), "pending", "pending"),
        *(
            (Outcome(error=AgentError(code, "")), "retry", "blocked")
            for code in ("malformed_result", "timeout", "execution_failed")
        ),
        *(
            (Outcome(error=AgentError(code, "")), "pending", "pending")
            for code in ("cli_missing", "auth_required", "misconfigured", "rate_limited", "interrupted")
        ),
    ],
)
def test_the_decision(outcome, with_retries, without):
    job = job_with("running")
    job.options.max_retries = job.options.max_follow_ups = 1
    decisions = [decide(outcome, job, Task(job.tasks[0].story, retries=retries)) for retries in (0, 1)]
    assert ["retry" if each.spends_retry else each.status for each in decisions] == [with_retries, without]


def job_with(statuses, gate="pending"):
    tasks = [Task(Story(f"T{number}", "Title"), status) for number, status in enumerate(statuses.split())]
    phases = [Phase("PHASE-1", "Tasks", gate)] if tasks else []
    return Job("job", "Title", "0" * 8, "", "/w", "/w/state", Options(), {}, phases, tasks, "running")


def statuses(job):
    return " ".join(task.status for task in job.tasks)


@pytest.mark.parametrize(
    ("tasks", "gate", "stop_reason", "status", "reported_reason"),
    [
        ("completed cancelled", "passed", "", "completed", "completed"),
        ("completed", "passed", "max_iterations", "completed", "completed"),
        ("completed", "failed", "", "failed", "failed"),
        ("failed blocked", "pending", "", "failed", "failed"),
        ("blocked pending", "pending", "", "blocked", "blocked"),
        ("failed pending", "pending", "too_many_failures", "failed", "too_many_failures"),
        ("failed pending", "pending", "blocked", "blocked", "blocked"),
        ("failed pending", "pending", "interrupted", "planned", "interrupted"),
        ("pending", "pending", "max_cost", "planned", "max_cost"),
        ("", "pending", "stopped", "draft", "stopped"),
    ],
)
def test_how_a_call_ends(tasks, gate, stop_reason, status, reported_reason):
    job = job_with(tasks, gate)
    transitions.end_call(job, stop_reason)
    assert (job.status, job.stop_reason) == (status, reported_reason)


@pytest.mark.parametrize(
    ("event", "job_status", "after"),
    [
        (transitions.lose_runner, "planned", "pending pending partial blocked failed completed"),
        (transitions.cancel_job, "cancelled", "cancelled cancelled cancelled blocked failed completed"),
        (
            lambda job: transitions.reopen_for_call(job, job.tasks, False),
            "running",
            "pending running partial pending failed completed",
        ),
        (
            lambda job: transitions.reopen_for_call(job, job.tasks, True),
            "running",
            "pending running partial pending pending completed",
        ),
    ],
)
def test_what_an_event_of_the_job_does_to_its_tasks(event, job_status, after):
    job = job_with("pending running partial blocked failed completed")
    event(job)
    assert (job.status, statuses(job)) == (job_status, after)


def test_no_other_module_assigns_a_status():
    assigning = {
        path.name
        for path in (ROOT / "ralph").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in ("status", "gate")
    }
    assert assigning == {"transitions.py"}
