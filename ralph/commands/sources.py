"""Decides whether the file that the user hands over is a task file or a spec."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ..errors import RalphError
from ..taskfile.entries import NoTasks, TaskFile
from ..taskfile.read import current_tag, is_json, read_task_file

_MAY_HOLD_TASKS = (".md", ".markdown", ".jsonl")
_YAML = (".yaml", ".yml")
_YAML_TASKS = re.compile(r"(?im)^[ \t]*(?:tasks|(?:user_?)?stories|features|phases|- +(?:id|title|task)):")
_FORM = "The checkboxes of {} are those of an issue form"


def read_tasks(path: Path) -> TaskFile:
    """Reads a file that the user has called a task file."""
    try:
        task_file = read_task_file(path, current_tag(path))
    except NoTasks:
        if path.suffix.lower() in _YAML:
            raise RalphError("no_tasks", f"{path} is YAML. {_how_to_convert(path)}") from None
        raise
    if task_file.is_issue_form and all(entry.finished for entry in task_file.entries):
        raise RalphError("no_tasks", f"{_FORM.format(path)}; `ralph run` takes it as a spec, without --tasks.")
    if task_file.is_issue_form:
        task_file.notices.append(f"{_FORM.format(path.name)}; without --tasks, it is read as a spec.")
    return task_file


def tasks_or_spec(path: Path, plan: bool | None, notices: list[str]) -> TaskFile | None:
    """Returns the file's tasks, or None if it is a spec."""
    if is_json(path):
        return read_tasks(path)
    if path.is_file() and not path.stat().st_size:
        raise RalphError("no_tasks", f"{path} is empty; write the spec or the tasks in it first.")
    if plan or path.suffix.lower() not in _MAY_HOLD_TASKS:
        return None
    try:
        task_file = read_task_file(path)
    except NoTasks as error:
        if path.suffix.lower() == ".jsonl":
            notices.append(f"{error} It is read as a spec.")
        return None
    if task_file.is_issue_form:
        notices.append(f"{_FORM.format(path.name)}, so it is read as a spec. With --tasks, they are its tasks.")
        return None
    return task_file


def unread_task_lists(inputs: list[Path]) -> Iterator[str]:
    """Yields a notice for each task list in YAML, which the standard library cannot read."""
    for path in (path for path in inputs if path.suffix.lower() in _YAML and path.is_file()):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(200_000)
        if _YAML_TASKS.search(start):
            problem = f"{path.name} looks like a task list, but is read as a spec, so finished tasks may be done again."
            yield f"{problem} {_how_to_convert(path)}"


def _how_to_convert(path: Path) -> str:
    source, target = (shlex.quote(str(each)) for each in (path, path.with_suffix(".json")))
    return f"Ralph does not read YAML: convert it to JSON, as with `yq -o=json {source} > {target}`, and run that."
