"""A job's status: as the JSON that the CLI and the MCP server share, and as text."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from ..state import schedule
from ..state.job import Job
from ..state.records import Activity, Runner
from ..state.task import Task
from ..text import dollars, duration, local_time, one_line, timestamp
from . import summary

_MOST_LISTED = 40


class View(NamedTuple):
    job: Job
    runner: Runner | None = None


def as_json(view: View) -> dict[str, Any]:
    job, runner = view
    phase, upcoming = job.current_phase, schedule.next_task(job)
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
        "slots": [{"slot": each.slot, "task_id": each.subject, "doing": each.doing} for each in _in_slots(runner)],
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
    data = as_json(view)
    return {**data, "notices": [*notices, *data["notices"]], "job_status": view.job.status, "iterations": iterations}


def as_text(view: View) -> str:
    job, runner = view
    lines = [
        f"{one_line(job.title)} ({job.id})",
        summary.alarm(job),
        summary.outcome(job),
        summary.why_stopped(job),
        summary.totals(job),
    ]
    if runner and runner.waiting_until:
        lines.append(f"Waiting until {local_time(runner.waiting_until)}. {job.waits[-1].reason if job.waits else ''}")
    lines += [summary.unchecked_commits(job), job.catch_up_notice, job.branch_notice]
    doing = {each.subject: each.doing for each in _activities(view) if each.slot is None}
    slots = [*(_activity_line(each) for each in _activities(view) if each.slot is not None), *_queue_line(view)]
    steps = [f"{label}: {command}" for label, command in summary.next_steps(job)]
    return "\n\n".join(
        "\n".join(filter(None, block)) for block in (lines, _task_rows(job, doing), slots, steps) if block
    )


def _in_slots(runner: Runner | None) -> list[Activity]:
    activities = runner.activities if runner else ()
    return sorted((each for each in activities if each.slot is not None), key=lambda each: each.slot or 0)


def _activity_line(activity: Activity) -> str:
    where = "" if activity.slot is None else f"Slot {activity.slot}: "
    return f"{where}{activity.subject}: {one_line(activity.doing, 300)}"


def _activities(view: View) -> list[Activity]:
    """With one slot, its number is no news."""
    found = sorted(view.runner.activities, key=lambda each: each.slot or 0) if view.runner else []
    return found if view.job.options.parallel > 1 else [each._replace(slot=None) for each in found]


def _queue_line(view: View) -> list[str]:
    queue = view.runner.queue if view.runner and view.job.options.parallel > 1 else ()
    return [f"Queue: {', '.join(queue)}"] if queue else []


def _task_rows(job: Job, doing: dict[str, str]) -> list[str]:
    shown = job.tasks
    if len(shown) > _MOST_LISTED:
        shown = [task for task in job.tasks if not task.finished][:_MOST_LISTED]
    rows = []
    for task in shown:
        rows.append(f"  {summary.verdict(task) if task.finished else task.status:13}{task.label}")
        if detail := task.reason if task.stuck else doing.get(task.id):
            rows.append(f"{'':15}  {one_line(detail, 300)}")
    if len(shown) < len(job.tasks):
        rows.append(f"  and {len(job.tasks) - len(shown)} more")
    return rows


def live_lines(view: View, width: int) -> list[str]:
    """A progress bar, then what each slot is doing. Plain ASCII, so any locale can show it."""
    job, runner = view
    total, done = len(job.tasks), len(job.tasks) - job.remaining_task_count
    elapsed = [duration(int(time.time() - runner.started_at))] if runner else [job.status]
    stuck = sum(task.stuck for task in job.tasks)
    cost = [] if job.usage.cost_usd is None else [dollars(job.usage.cost_usd)]
    figures = "  ".join([f"{done}/{total}", *elapsed, *cost, *([f"{stuck} stuck"] if stuck else [])])
    cells = max(4, min(30, width - len(figures) - 4, width // 3))
    filled = cells * done // max(total, 1)
    bar = f"[{'#' * filled}{'-' * (cells - filled)}] {figures}"
    return [bar, *map(_activity_line, _activities(view)), *_queue_line(view)]
