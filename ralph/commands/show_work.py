"""Reading the work: a task's diff, and the report as a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..git import diffs
from ..git.repository import Repository, find_repository
from ..report import html, summary, views
from ..state.job import Job
from ..state.records import Validation
from ..state.task import Task
from ..state.work import Diff
from ..system import files
from ..taskfile.project_files import ProjectFiles
from ..workspace.secrets import find_secrets, masked
from ..workspace.storage import store_of
from .location import Location, absolute
from .show_status import status

_MOST_DIFF_CHARACTERS_A_PAGE = 3_000_000
_MOST_DIFF_CHARACTERS_A_TASK = 200_000


def task_result(
    location: Location, task_id: str, room: int = _MOST_DIFF_CHARACTERS_A_TASK
) -> tuple[dict[str, Any], str]:
    """Returns one task's part of the report, as JSON and as text, with about `room` characters of patches."""
    job = status(location).job
    task, repository = job.task(task_id), _repository(job)
    found = _diffs_of(job, task, repository, room)
    data = {**views.task_row(task), "summary": task.summary, "proof": list(task.proof), **_as_json(found)}
    secrets = find_secrets(Path(job.workspace_path), repository)  # Work that was rejected for one still has it.
    return json.loads(masked(json.dumps(data), secrets)), masked(summary.one_task(job, task, found), secrets)


def write_html(location: Location, target: str) -> str:
    """Writes the report as a page, and returns its path."""
    path, folder = absolute(target), location.find()
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise RalphError("exists", f"{path} exists and is not an .html file; name another for the report.")
    job = status(location).job
    validations = (files.read_record(Validation, each) for each in folder.path.glob("validations/*.json"))
    worked, repository = [task for task in job.tasks if task.runs], _repository(job)
    room = min(_MOST_DIFF_CHARACTERS_A_TASK, _MOST_DIFF_CHARACTERS_A_PAGE // max(len(worked), 1))
    in_order = sorted(filter(None, validations), key=lambda each: (len(each.id), each.id))
    page = html.report(job, in_order, {task.id: _diffs_of(job, task, repository, room) for task in worked})
    secrets = find_secrets(Path(job.workspace_path), repository)
    files.write(path, masked(page, {escape(value): name for value, name in secrets.items()}))
    return str(path)


def _repository(job: Job) -> Repository | None:
    workspace = Path(job.workspace_path)
    return find_repository(workspace) if workspace.is_dir() else None


def _diffs_of(job: Job, task: Task, repository: Repository | None, room: int) -> list[Diff]:
    """Reads a task's commits, and then its work that has not landed. Ralph's own files are left out."""
    if not repository:
        return []
    wanted = [(repository, Diff(f"{commit}^", commit, has_landed=True)) for commit in task.commits_in_effect]
    if task.work and task.work.paths and task.work.commit:
        store = store_of(repository.root, job.key)
        holder = Repository(store, store, store, "") if store.is_dir() else repository
        wanted.append((holder, Diff(task.work.base, task.work.commit, has_landed=False)))
    is_ralphs = ProjectFiles(job, repository.root).is_ralphs
    return [diffs.read(holder, diff, room // len(wanted), is_ralphs) for holder, diff in wanted]


def _as_json(found: Sequence[Diff]) -> dict[str, Any]:
    return {
        "commits": [each.commit for each in found if each.has_landed],
        "files": [{**file._asdict(), "has_landed": each.has_landed} for each in found for file in each.files],
        "commands": [each.command for each in found],
    }
