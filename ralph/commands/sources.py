"""Whether the file that the user hands over is a task file or a spec."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..errors import RalphError
from ..taskfile import read as taskfile
from ..taskfile import yaml_lists
from ..taskfile.entries import NoTasks, TaskFile

_MAY_HOLD_TASKS = (".md", ".markdown", ".jsonl")
_FORM = "The checkboxes of {} are those of an issue form"


def read_tasks(path: Path) -> TaskFile:
    """The user has said that it is a task file."""
    task_file = _read(path)
    if task_file.is_issue_form and all(entry.finished for entry in task_file.entries):
        raise RalphError("no_tasks", f"{_FORM.format(path)}; `ralph run` takes it as a spec, without --tasks.")
    if task_file.is_issue_form:
        task_file.notices.append(f"{_FORM.format(path.name)}; without --tasks, it is read as a spec.")
    return task_file


def _read(path: Path) -> TaskFile:
    try:
        return taskfile.read_task_file(path, taskfile.current_tag(path))
    except NoTasks:
        if yaml_lists.is_yaml(path):
            raise RalphError("no_tasks", f"{path} is YAML. {yaml_lists.advice(path)}") from None
        raise


def tasks_or_spec(path: Path, plan: bool | None, notices: list[str]) -> TaskFile | None:
    """None for a spec."""
    if taskfile.is_json(path):
        return _read(path)
    if path.is_file() and not path.stat().st_size:
        raise RalphError("no_tasks", f"{path} is empty; write the spec or the tasks in it first.")
    if plan or path.suffix.lower() not in _MAY_HOLD_TASKS:
        return None
    try:
        task_file = _read(path)
    except NoTasks as error:
        if path.suffix.lower() == ".jsonl":
            notices.append(f"{error} It is read as a spec.")
        return None
    if task_file.is_issue_form:
        notices.append(f"{_FORM.format(path.name)}, so it is read as a spec.")
        return None
    return task_file


def unread_task_lists(inputs: list[Path]) -> Iterator[str]:
    for path in filter(yaml_lists.holds_tasks, inputs):
        problem = f"{path.name} looks like a task list, but is read as a spec, so finished tasks may be done again."
        yield f"{problem} {yaml_lists.advice(path)}"
