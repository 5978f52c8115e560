"""`--issues LABEL` and `ralph pr`. The talking to GitHub is in extras/, which a vendored copy may have deleted."""

from __future__ import annotations

import zlib
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, NamedTuple

from ..errors import MissingExtras
from ..state.folder import ISSUES_FOLDER, readable_jobs
from ..system import files
from ..system.paths import file_name
from ..taskfile.entries import TaskFile
from ..text import slug
from .location import Location
from .show_status import follow_branch, status
from .steer import refuse_agents


class FetchedIssues(NamedTuple):
    task_file: TaskFile
    save: Callable[[], None]  # writes the task file, which a dry run must not do


def issues_path(location: Location, label: str) -> Path:
    """The task file in which Ralph keeps the issues that have this label."""
    name = label if file_name(label) == label else f"{slug(label)}-{zlib.crc32(files.to_bytes(label)):08x}"
    return location.state / ISSUES_FOLDER / name / "issues.json"


def fetch_issues(location: Location, label: str) -> FetchedIssues:
    return FetchedIssues(*_github("--issues").fetch_issues(location.workspace, label, issues_path(location, label)))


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
