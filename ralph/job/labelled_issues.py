"""--issues LABEL: a task file that Ralph fetches from GitHub and keeps in its state folder."""

from __future__ import annotations

import zlib
from dataclasses import replace
from pathlib import Path

from ..model.errors import RalphError
from ..model.text import one_line, slug
from ..state.folder import ISSUES_FOLDER, readable_jobs
from ..system import files, forge
from ..tasks import issues
from ..tasks.entries import TaskFile
from ..tasks.taskfile import parse_task_file, with_ticks
from .location import Location

# GitHub's search, which gh uses for a label, stops there.
_MOST_ISSUES = 1000


def path_for(location: Location, label: str) -> Path:
    name = label if slug(label) == label else f"{slug(label)}-{zlib.crc32(files.to_bytes(label)):08x}"
    return location.state / ISSUES_FOLDER / name / "issues.json"


def fetch(location: Location, label: str) -> TaskFile:
    """Oldest first. Writes nothing."""
    if not forge.has_gh():
        raise RalphError("gh_missing", "--issues needs GitHub's `gh`; install it, and run `gh auth login`.")
    selection = ("--label", _as_csv(label), "--state", "all")
    found = forge.gh_list(
        location.workspace, "issue", "list", *selection, "--limit", str(_MOST_ISSUES), "--json", issues.FIELDS
    )
    if not found:
        raise RalphError("no_tasks", f"No issue has the label {one_line(label)}; check it with `gh label list`.")
    if len(found) >= _MOST_ISSUES:
        advice = "GitHub lists no more, so use a new label"
        raise RalphError("too_large", f"{_MOST_ISSUES:,} issues or more have the label {one_line(label)}; {advice}.")
    path = path_for(location, label)
    task_file = parse_task_file(files.to_json(sorted(found, key=lambda issue: issues.number_of(issue) or 0)), path)
    ticked = parse_task_file(with_ticks(task_file, _done_by_earlier_jobs(location, path)), path)
    return replace(ticked, title=f"Issues labelled {label}")


def _as_csv(label: str) -> str:
    """gh splits the value at commas."""
    return '"' + label.replace('"', '""') + '"' if "," in label or '"' in label else label


def _done_by_earlier_jobs(location: Location, path: Path) -> list[str]:
    """On GitHub they stay open until their pull request is merged."""
    jobs = sorted(readable_jobs(location.state), key=lambda job: job.created_at)
    tasks = [task for job in jobs if job.source_path == str(path) for task in job.tasks if task.settled_by != "file"]
    latest = {task.story.key: task for task in tasks}
    return [key for key, task in latest.items() if task.status == "completed"]


def store(path: Path, task_file: TaskFile) -> None:
    files.write(path.parent.parent / ".gitignore", "*\n")
    files.write(path, task_file.text)
