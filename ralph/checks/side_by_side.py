"""Running a gate's checks in several slots at once."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..state.records import Check
from ..verify.one_check import CheckRun

if TYPE_CHECKING:
    from .job_checks import Checks


async def pass_side_by_side(parts: Checks, checks: Sequence[Check]) -> bool:
    """A failure here says little, since checks may disturb or need each other. So only a success is recorded."""
    journal, checker = parts.journal, parts.checker
    if not checks:
        return True
    validation_id, waiting = journal.next_validation_id(), list(reversed(checks))
    runs: dict[Check, CheckRun] = {}

    async def work_through(number: int) -> None:
        async with parts.workspaces.workspace_for(None) as (slot, _):
            with checker.recorder.log(f"{validation_id}-slot-{number}") as log:
                place = await checker.prepare(slot, checks, log)
                while waiting and all(run.result.passed for run in runs.values()):
                    check = waiting.pop()
                    runs[check] = await checker.run_once(check, place, log, parts.known_tests.tolerated)

    workers = [work_through(number) for number in range(min(journal.job.options.parallel, len(checks)))]
    for error in await asyncio.gather(*workers, return_exceptions=True):
        if error:
            raise error
    if not all(run.result.passed for run in runs.values()):
        journal.say("  A check did not pass by itself, so all run again in order")
        return False
    for check in checks:
        checker.recorder.show("gate", "", runs[check])
    checker.record("gate", [runs[check] for check in checks], "", validation_id)
    return True
