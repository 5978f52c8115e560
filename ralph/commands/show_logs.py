"""logs: the output of an agent's run, as readable lines."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator

from ..agents.clis import parse_agents
from ..errors import RalphError
from ..state.folder import JobFolder
from ..state.job import run_name
from ..state.records import RunRecord
from ..state.task import Task
from ..system import files
from ..system.logs import LineReader
from ..text import one_line
from .location import Location

_POLL_SECONDS = 0.2
_RUN = r"(?:run-)?([0-9]{1,9})"


def read(location: Location, run: str | None, follow: bool) -> Iterator[str]:
    """Yields the lines of a run, or of all runs of a task. With no name, `follow` goes on to later runs."""
    folder = location.find()
    if run and (task := _task_named(folder, run)):
        yield from _runs_of(folder, task, follow)
        return
    number = _first_run_number(folder, run, follow)
    while True:
        alive = folder.live_runner()
        if record := _record(folder, run_name(number)):
            yield from _one_run(folder, record, follow)
            number += 1
        if run or not follow or not (record or alive):
            return
        if not record:
            time.sleep(_POLL_SECONDS)


def _task_named(folder: JobFolder, name: str) -> Task | None:
    """The number of a run outranks an id that looks like one."""
    job, named = folder.load(), re.fullmatch(_RUN, name)
    if named and int(named[1]) <= job.run_count:
        return None
    try:
        return job.task(name)
    except RalphError:
        return None


def _runs_of(folder: JobFolder, task: Task, follow: bool) -> Iterator[str]:
    """Yields the lines of a task's runs. `follow` goes on for as long as the task may get more."""
    shown = 0
    while True:
        goes_on = follow and not (task.finished or task.stuck) and folder.live_runner()
        for record in filter(None, (_record(folder, run_id) for run_id in task.runs[shown:])):
            yield from _one_run(folder, record, follow)
        if not goes_on:
            break
        shown = len(task.runs)
        time.sleep(_POLL_SECONDS)
        task = folder.load().task(task.id)
    if not task.runs:
        raise RalphError("no_such_run", f"Task {task.id} has had no run yet.")


def _first_run_number(folder: JobFolder, run: str | None, follow: bool) -> int:
    latest = folder.load().run_count
    if not (run or latest) and follow and folder.live_runner():
        return 1  # it is about to begin
    named = re.fullmatch(_RUN, run or str(latest))
    if named and 0 < int(named[1]) <= latest:
        return int(named[1])
    known = f"its runs are {run_name(1)} to {run_name(latest)}" if latest else "it has had no run yet"
    raise RalphError("no_such_run", f"Job {folder.path.name} has no run or task {one_line(run or 'to show')}; {known}.")


def _record(folder: JobFolder, run_id: str) -> RunRecord | None:
    record = files.read_record(RunRecord, folder.run(run_id) / "run-record.json")
    return record._replace(id=run_id) if record and (folder.run(run_id) / "stderr.log").exists() else None


def _one_run(folder: JobFolder, record: RunRecord, follow: bool) -> Iterator[str]:
    yield f"== {record.id}: {record.role} by {record.agent}" + (f" on {record.task_id}" if record.task_id else "")
    adapter, path = parse_agents(record.agent)[0].adapter(), folder.run(record.id)
    with open(path / "stdout.log", "rb") as stdout, open(path / "stderr.log", "rb") as stderr:
        output, errors = LineReader(stdout), LineReader(stderr)
        while True:
            record = _record(folder, record.id) or record
            final = bool(record.finished_at or not follow or not folder.live_runner())
            for block in output.blocks(final):
                yield from filter(None, adapter.read(block))
            yield from (block.decode(errors="replace") for block in errors.blocks(final))
            if final:
                break
            time.sleep(_POLL_SECONDS)
    yield f"== {record.id}: " + (f"{record.error_code}: {record.error_message}" if record.error_code else record.status)
