"""A job's status: as the JSON that the CLI and the MCP server share, and as text."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from ..state import schedule
from ..state.job import Job
from ..state.records import Activity, Runner
from ..state.task import Task
from ..text import dollars, duration, one_line, timestamp
from . import details, summary

_MOST_LISTED = 40
_BAR_CELLS = 20


class View(NamedTuple):
    """A job, and its runner if one is alive."""

    job: Job
    runner: Runner | None = None


def as_json(view: View) -> dict[str, Any]:
    job, runner = view
    phase, upcoming = job.current_phase, schedule.next_task(job)
    in_slots = [each for each in _activities(runner) if each.slot is not None]
    return {
        "job_id": job.id,
        "title": job.title,
        "status": job.status,
        "agent": job.agent,
        "workspace_path": job.workspace_path,
        "state_directory_path": job.state_directory_path,
        "current_phase_id": phase.id if phase else None,
        "current_task_id": job.current_task_id,
        "remaining_task_count": job.remaining_task_count,
        "last_run_id": job.last_run_id,
        "next_action": job.next_action,
        "next_task_id": upcoming.id if upcoming else None,
        "blocked_reason": job.blocked_reason,
        "stop_reason": job.stop_reason,
        "last_validation_status": job.last_validation_status,
        "acceptance": job.acceptance_status,
        "retry_counts": {task.id: task.retries for task in job.tasks},
        "tasks": [task_row(task) for task in job.tasks],
        "checks": [check.label for check in job.shared_checks],
        "branch": job.options.branch if job.options.commit else None,
        "runner_alive": runner is not None,
        "waiting_until": timestamp(runner.waiting_until) if runner and runner.waiting_until else None,
        "slots": [{"slot": each.slot, "task_id": each.subject, "doing": each.doing} for each in in_slots],
        "queue": list(runner.queue) if runner else [],
        "unchecked_commits": list(job.unchecked_commits),
        "usage": job.usage._asdict(),
        "usage_by_model": [{"model": model, **usage._asdict()} for model, usage in job.usage_by_model],
        "notices": [
            *filter(None, [summary.alarm(job)]),
            *job.notices,
            *filter(None, [job.catch_up_notice, job.branch_notice]),
            *job.remarks,
            *(flag.text for flag in job.flags),
        ],
    }


def task_row(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "title": task.story.title,
        "phase_id": task.story.phase_id,
        "status": task.status,
        "verified": task.verified,
        "proved": task.proved,
        "criteria": [{"text": each.text, "shown_by": list(each.by)} for each in task.criteria],
        "flags": [flag.text for flag in task.flags],
        "reason": task.reason or None,
        "commit": task.commit or None,
    }


def after_call(view: View, iterations: int, notices: tuple[str, ...]) -> dict[str, Any]:
    """Returns the JSON of `run` and `resume`."""
    data = as_json(view)
    return {**data, "notices": [*notices, *data["notices"]], "job_status": view.job.status, "iterations": iterations}


def as_text(view: View) -> str:
    job = view.job
    head = [f"{one_line(job.title)} ({job.id})", summary.alarm(job), summary.outcome(job), summary.why_stopped(job)]
    head += [summary.totals(job), summary.unchecked_commits(job), job.catch_up_notice, job.branch_notice]
    steps = [f"{label}: {command}" for label, command in summary.next_steps(job)]
    blocks = (filter(None, head), _task_rows(job), _activity_lines(view), steps)
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _task_rows(job: Job) -> list[str]:
    shown = job.tasks
    if len(shown) > _MOST_LISTED:
        shown = [task for task in job.tasks if not task.finished][:_MOST_LISTED]
    rows = []
    for task in shown:
        rows.append(f"  {details.verdict(task) if task.finished else task.status:13}{task.label}")
        if task.stuck:
            rows.append(f"{'':17}{one_line(task.reason, 300)}")
    if len(shown) < len(job.tasks):
        rows.append(f"  and {len(job.tasks) - len(shown)} more")
    return rows


def live_lines(view: View) -> list[str]:
    """Returns a progress bar and what each slot is doing. The bar is plain ASCII, which any locale can show."""
    job, runner = view
    total, done = len(job.tasks), len(job.tasks) - job.remaining_task_count
    elapsed = [duration(int(time.time() - runner.started_at))] if runner else [job.status]
    stuck = sum(task.stuck for task in job.tasks)
    cost = [] if job.usage.cost_usd is None else [dollars(job.usage.cost_usd)]
    figures = "  ".join([f"{done}/{total}", *elapsed, *cost, *([f"{stuck} stuck"] if stuck else [])])
    filled = "#" * (_BAR_CELLS * done // max(total, 1))
    bar = f"[{filled.ljust(_BAR_CELLS, '-')}] {figures}"
    return [bar, *_activity_lines(view)]


def _activity_lines(view: View) -> list[str]:
    """Slots and the queue are named only in a job that has several slots."""
    is_parallel, lines = view.job.options.parallel > 1, []
    for each in _activities(view.runner):
        where = f"Slot {each.slot}: " if is_parallel and each.slot is not None else ""
        lines.append(f"{where}{each.subject}: {one_line(each.doing, 300)}")
    if is_parallel and view.runner and view.runner.queue:
        lines.append(f"Queue: {', '.join(view.runner.queue)}")
    return lines


def _activities(runner: Runner | None) -> list[Activity]:
    return sorted(runner.activities, key=lambda each: each.slot or 0) if runner else []
