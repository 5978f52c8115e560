"""logs: the output of an agent's run, as readable lines."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence

from ..agents.clis import parse_agents
from ..errors import RalphError
from ..state.folder import JobFolder
from ..state.job import Job, run_name
from ..state.records import RunRecord
from ..system import files
from ..system.logs import LineReader
from ..text import one_line
from .location import Location

_POLL_SECONDS = 0.2


def read(location: Location, name: str | None, follow: bool) -> Iterator[str]:
    """Yields the lines of a run, or of all runs of a task. With no name, `follow` goes on to later runs."""
    folder, shown = location.find(), set[str]()
    latest = max(folder.load().run_count, 1)
    while True:
        is_alive = folder.live_runner()
        run_ids, may_get_more = _runs_named(folder.load(), name, latest)
        for run_id in run_ids:
            if run_id not in shown and (record := _record(folder, run_id)):
                shown.add(run_id)
                yield from _one_run(folder, record, follow)
        if not (follow and is_alive and may_get_more):
            break
        time.sleep(_POLL_SECONDS)
    if not shown:
        raise RalphError("no_such_run", f"{one_line(name or folder.path.name)} has had no run yet.")


def _runs_named(job: Job, name: str | None, latest: int) -> tuple[Sequence[str], bool]:
    """Returns the ids of the runs so far, and whether more may come. A run's number outranks a task's id."""
    if not name:
        return [run_name(number) for number in range(latest, job.run_count + 1)], True
    numbered = re.fullmatch(r"(?:run-)?([0-9]{1,9})", name)
    if numbered and 0 < int(numbered[1]) <= job.run_count:
        return [run_name(int(numbered[1]))], False
    try:
        task = job.task(name)
    except RalphError:
        problem = f"Job {job.id} has no run or task {one_line(name)}; its latest run is {job.last_run_id or 'to come'}."
        raise RalphError("no_such_run", problem) from None
    return task.runs, not (task.finished or task.stuck)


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
