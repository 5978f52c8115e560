"""--issues LABEL: a task file that Ralph fetches from GitHub and keeps in its state folder."""

from __future__ import annotations

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...commands.location import Location
from ...errors import RalphError
from ...state.folder import ISSUES_FOLDER
from ...system import files
from ...system.paths import file_name
from ...taskfile import issues
from ...taskfile.entries import TaskFile
from ...taskfile.read import parse_task_file
from ...text import one_line, slug
from . import gh as forge

# GitHub's search, which gh uses for a label, stops there.
_MOST_ISSUES = 1000
_LISTING = "fetched.json"

_Item = dict[str, Any]


def path_for(location: Location, label: str) -> Path:
    name = label if file_name(label) == label else f"{slug(label)}-{zlib.crc32(files.to_bytes(label)):08x}"
    return location.state / ISSUES_FOLDER / name / "issues.json"


class Fetched(NamedTuple):
    listing: str  # as GitHub gave it
    task_file: TaskFile


def fetch(location: Location, label: str) -> Fetched:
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
    found.sort(key=lambda issue: issues.number_of(issue) or 0)
    items = _with_local_changes(found, _read(path.with_name(_LISTING)), _read(path))
    task_file = replace(parse_task_file(files.to_json(items), path), title=f"Issues labelled {label}")
    return Fetched(files.to_json(found), task_file)


def _as_csv(label: str) -> str:
    """gh splits the value at commas."""
    return '"' + label.replace('"', '""') + '"' if "," in label or '"' in label else label


def _read(path: Path) -> list[_Item]:
    items = files.json_or_none(files.read_user_text(path).removeprefix("\ufeff")) if path.exists() else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _with_local_changes(found: list[_Item], last_found: list[_Item], local: list[_Item]) -> list[_Item]:
    """Ticks above all: on GitHub an issue stays open until its pull request is merged. Also what `edit` has changed."""
    if not (last_found and local):
        return found
    before, here = ({issues.number_of(item): item for item in items} for items in (last_found, local))
    merged = []
    for item in found:
        number = issues.number_of(item)
        if number not in before:
            merged.append(item)
        elif number in here:
            merged.append(
                item | {key: value for key, value in here[number].items() if before[number].get(key) != value}
            )
    known = {*before, *map(issues.number_of, found)} - {None}
    return merged + [item for item in local if issues.number_of(item) not in known]


def store(path: Path, fetched: Fetched) -> None:
    files.write(path.parent.parent / ".gitignore", "*\n")
    files.write(path, fetched.task_file.text)
    files.write(path.with_name(_LISTING), fetched.listing)
