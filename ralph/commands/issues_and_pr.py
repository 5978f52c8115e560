"""`--issues LABEL` and `ralph pr`. The talking to GitHub is in extras/, which a vendored copy may have deleted."""

from __future__ import annotations

import zlib
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from ..errors import MissingExtras
from ..state.folder import ISSUES_FOLDER, readable_jobs
from ..system import files
from ..system.paths import file_name
from ..taskfile.entries import TaskFile
from ..text import slug
from .location import Location
from .show_status import follow_branch, status
from .steer import refuse_agents


def fetch_issues(location: Location, label: str) -> tuple[Path, TaskFile, Callable[[], None]]:
    """Returns the path and the content of a task file with this label's issues, and a function that writes it."""
    name = label if file_name(label) == label else f"{slug(label)}-{zlib.crc32(files.to_bytes(label)):08x}"
    path = location.state / ISSUES_FOLDER / name / "issues.json"
    task_file, save = _github("--issues").fetch_issues(location.workspace, label, path)
    return path, task_file, save


def pull_request_for(location: Location) -> dict[str, Any]:
    """Pushes the job's branch, and opens or updates its pull request. Returns what `pr --json` prints."""
    github = _github("`ralph pr`")
    folder = location.find()
    refuse_agents(folder, "open a pull request")
    job = status(location).job
    others_on_branch = [
        follow_branch(other)
        for other in readable_jobs(folder.state)
        if other.id != job.id and other.options.branch == job.options.branch
    ]
    return dict(github.publish(job, others_on_branch, folder.path / "pull-request.md")._asdict())


def _github(needed_by: str) -> ModuleType:
    try:
        from ..extras import github
    except ImportError:
        raise MissingExtras(needed_by) from None
    return github
