"""Running commands outside a job, for `doctor` and `verify`, in the sandbox or through the launcher as a job would."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import AgentError
from ..git.repository import Repository
from ..loop.wrappers import scratch_parent, wrapper_for
from ..state.job import Job
from ..state.settings import Options
from ..system import shell
from ..system.command import Access, Command
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import Step, current_step
from ..text import one_line
from .location import Location

_SECONDS = 60


class WrapperReport(NamedTuple):
    fault: AgentError | None
    programs: list[str]  # those that start there
    shown: list[Path]  # what the sandbox shows of the folders that it hides


def try_wrapper(
    location: Location, repository: Repository | None, options: Options, programs: Sequence[str]
) -> WrapperReport:
    """Runs a command in the sandbox or through the launcher, and sees which of these programs start there."""
    with executor_without_a_job(location, repository, replace(options, max_wait=_SECONDS)) as executor:
        return asyncio.run(_probe(executor, Access(location.workspace), programs))


@contextlib.contextmanager
def executor_without_a_job(location: Location, repository: Repository | None, options: Options) -> Iterator[Executor]:
    """Yields an executor with the wrapper that these options ask for. All that it starts ends with the block."""
    folder = location.workspace
    state = location.state if location.state.exists() else folder
    job = Job(
        id="none",
        title="",
        key="",
        created_at="",
        workspace_path=str(folder),
        state_directory_path=str(state),
        options=replace(options, tasks=""),
        defaults={},
        phases=[],
        tasks=[],
        status="draft",
    )
    with Executor(scratch_parent(options, repository.root if repository else folder)) as executor:
        executor.wrapper = wrapper_for(job, repository, executor.scratch, warn=lambda text: None)
        yield executor


async def _probe(executor: Executor, access: Access, programs: Sequence[str]) -> WrapperReport:
    current_step.set(Step("doctor"))
    script = (
        '[ -w . ] || { echo "$PWD is not writable there."; exit 1; }\n'
        f'for name in {shlex.join(programs)}; do "$name" --version >/dev/null 2>&1 && echo "has $name"; done; exit 0'
    )
    with Log(executor.scratch / "log") as log:
        ended = await executor.run(
            Command(shell.argv("sh", script), access.folder, {}, _SECONDS, 0, access), None, [log]
        )
        output = log.tail()
    fault = ended.fault
    if ended.code != 0 and not fault:
        fault = AgentError("misconfigured", one_line(output, 400) or "A command does not finish there.")
    found = [name for name in programs if f"has {name}" in output.splitlines()]
    return WrapperReport(fault, found, executor.wrapper.shown)
