"""Decides whether the file that the user hands over is a task file or a spec."""

from __future__ import annotations

from pathlib import Path

from ..errors import RalphError
from ..taskfile.entries import NoTasks, TaskFile
from ..taskfile.read import current_tag, is_json, read_task_file

_MAY_HOLD_TASKS = (".md", ".markdown", ".jsonl")
_YAML = (".yaml", ".yml")
_ON_YAML = "Ralph reads no tasks or ticks from YAML. Convert a task list first, as with `yq -o=json`."
_FORM = "The checkboxes of {} are those of an issue form"


def read_tasks(path: Path) -> TaskFile:
    """Reads a file that the user has called a task file."""
    if path.suffix.lower() in _YAML:
        raise RalphError("no_tasks", f"{path} is no task file: {_ON_YAML}")
    task_file = read_task_file(path, current_tag(path))
    if task_file.is_issue_form and all(entry.finished for entry in task_file.entries):
        raise RalphError("no_tasks", f"{_FORM.format(path)}; `ralph run` takes it as a spec, without --tasks.")
    return task_file


def tasks_or_spec(path: Path, plan: bool | None, notices: list[str]) -> TaskFile | None:
    """Returns the file's tasks, or None if it is a spec."""
    if is_json(path):
        return read_tasks(path)
    if path.is_file() and not path.stat().st_size:
        raise RalphError("no_tasks", f"{path} is empty; write the spec or the tasks in it first.")
    if path.suffix.lower() in _YAML:
        notices.append(f"{path.name} is read as a spec. {_ON_YAML}")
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
