"""The operations that only read: status, result and list."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..git import users_commits
from ..git.repository import find_repository
from ..report import summary
from ..report.views import View
from ..state import transitions
from ..state.folder import JobFolder, current_job_id, job_folders
from ..state.job import Job, validation_name
from ..system import files
from .location import Location


def status(location: Location) -> View:
    """Returns the job as a reader should see it, with what has happened to its runner and its branch."""
    view = observe(location.find())
    if not view.runner:
        follow_branch(view.job)
    return view


def observe(folder: JobFolder) -> View:
    """Loads a job with its runner. After a kill, its files still say that it is running, so that is corrected."""
    runner, job = folder.live_runner(), folder.load()
    if job.status == "running":
        runner = runner or folder.live_runner()  # one may have started between the two reads
        if not runner:
            transitions.lose_runner(job)
    return View(job, runner)


def follow_branch(job: Job) -> Job:
    """Takes in what the user has done to the branch since the last call. Nothing is saved."""
    with contextlib.suppress(RalphError, OSError):  # a report is worth having without its repository
        if any(task.commit for task in job.tasks) and (repository := find_repository(Path(job.workspace_path))):
            users_commits.notice_commits(job, repository)
            if job.side_branch and repository.branch() == job.options.branch:
                job.catch_up_notice, job.is_checked_out = "", True
            if not job.over:
                users_commits.notice_lag(job, repository)
    return job


def result(location: Location) -> dict[str, Any]:
    from ..agents.answers import MAX_ANSWER_BYTES  # late, so that `status` stays quick

    folder, job = location.find(), status(location).job
    answer = folder.run(job.last_run_id or "none") / "result.json"
    agent_result = files.read_json(answer) if answer.is_file() and answer.stat().st_size <= MAX_ANSWER_BYTES else None
    # The newest may still be running, and have no record yet.
    validations = (files.read_json(folder.validation(validation_name(n))) for n in range(job.validation_count, 0, -1))
    return {
        "job_id": job.id,
        "status": job.status,
        "final_summary": summary.final_summary(job),
        "user_checks": summary.user_checks(job),
        "latest_run_record": files.read_json(answer.with_name("run-record.json")),
        "latest_agent_result": agent_result if isinstance(agent_result, dict) else None,
        "latest_validation": next(filter(None, validations), None),
    }


def list_jobs(location: Location) -> dict[str, Any]:
    state, rows = location.state, []
    current = current_job_id(state)
    for folder in job_folders(state):
        row: dict[str, Any] = {"job_id": folder.path.name, "current": folder.path.name == current}
        try:
            job = observe(folder).job
        except RalphError as error:
            rows.append({**row, "title": str(error), "status": "unreadable", "created_at": ""})
            continue
        counts = {"task_count": len(job.tasks), "remaining_task_count": job.remaining_task_count}
        rows.append({**row, "title": job.title, "status": job.status, "created_at": job.created_at, **counts})
    return {"jobs": sorted(rows, key=lambda row: row["created_at"], reverse=True)}
