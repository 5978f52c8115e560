"""Before any agent is paid: finding out how the shared checks stand, and whether they can be believed in a slot."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import JobBlocked
from ..state.records import Check
from ..state.work import Work
from ..system import files
from ..system.paths import relative_path
from ..text import one_line, some, unique
from ..verify import other_code
from ..verify.one_check import CheckRun, scratch_of_checks
from ..verify.results import having, is_broken
from ..verify.scripts import expand_command
from ..workspace.copies import LARGE_COPY_FACTOR, is_small
from ..workspace.exclusions import is_transient
from ..workspace.slot import Slot
from .applicable import distinct

if TYPE_CHECKING:
    from .job_checks import Checks


_MOST_LINES_OF_OUTPUT = 15
_IN_PLACE = "To work in your own folder instead, use `resume --in-place`."
_RELATIVE_PATH = re.compile(r"(?<![\w./:-])[\w.@-]+(?:/[\w.@-]+)*")


class Rehearsal:
    def __init__(self, parts: Checks) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._starting_point = parts.starting_point

    @property
    def is_due(self) -> bool:
        job = self._job
        if job.tasks and not job.remaining_task_count:
            return False
        is_first = job.rehearsed is None and not job.is_in_place
        return is_first or bool(self._unrehearsed or self._starting_point.untried_checks(Path(job.workspace_path)))

    @property
    def _unrehearsed(self) -> list[Check]:
        job = self._job
        return (
            [] if job.is_in_place else [each for each in job.shared_checks if each.label not in (job.rehearsed or ())]
        )

    async def run(self) -> None:
        """Its results are those that tasks are then held to."""
        job, starting_point = self._job, self._starting_point
        async with self._parts.workspaces.workspace_for(None) as (workspace, found):
            untried = starting_point.untried_checks(workspace.folder)
            checks = distinct([*untried, *self._unrehearsed])
            if checks:
                self._journal.say(
                    f"{'Running' if job.is_in_place else 'Rehearsing'} the checks before any work", "heading"
                )
                checks = starting_point.along_with_the_known(checks)
                if isinstance(workspace, Slot):
                    runs = await self._rehearse(checks, workspace, found)
                else:
                    runs = await starting_point.measure(checks, workspace)
                starting_point.start_from(untried, runs, found, workspace)
            if not job.is_in_place:
                job.rehearsed = unique((*(job.rehearsed or ()), *(check.label for check in checks)))

    async def _rehearse(self, checks: Sequence[Check], slot: Slot, found: Work) -> list[CheckRun]:
        root, tracked = self._parts.files.root, set(await slot.trees.paths(found.commit))
        with files.temporary_folder(scratch_of_checks(slot.trees.git.executor)) as recorded:
            runs = await self._starting_point.measure(checks, slot, other_code.recording_imports(recorded))
            imported = other_code.imported_from(root, tracked, recorded)
        if imported:
            raise JobBlocked(
                f"In a slot, the checks import your checkout's code instead of the slot's: {_in(root, imported)}. "
                "Activate the project's environment before you start Ralph, keep it in .venv, or have --setup-cmd "
                f"install the project in the slot. Then resume. {_IN_PLACE}"
            )
        for run in runs:
            if named := other_code.named_by(run, self._parts.checker.place(slot), root, tracked):
                raise JobBlocked(
                    f"In a slot, `{one_line(run.check.label)}` uses your checkout instead of the slot: "
                    f"{_in(root, named)}. Make that path relative and commit the change, then resume. "
                    f"{_IN_PLACE}{_output(run)}"
                )
        await self._parts.refuse_servers(runs, slot, found)
        if red := [run for run in runs if not run.exited_0]:
            await self._refuse_what_the_slot_causes(red, slot, found)
        return runs

    async def _refuse_what_the_slot_causes(self, red: list[CheckRun], slot: Slot, found: Work) -> None:
        """What is red even with all that the checkout has is the project's own state."""
        checkout = self._parts.workspaces.checkout
        if await checkout.git.commit_of("HEAD") != found.commit and self._job.options.commit:
            return  # the checkout has other code, so nothing can be learned from it
        paths, _ = await checkout.uncommitted() if self._job.options.commit else ([], [])
        for run in red:
            named = self._named_and_missing(run, slot)
            beyond = [
                each
                for each in named
                if each.startswith("../") or not is_small(checkout.git.root / each, LARGE_COPY_FACTOR)
            ]
            if beyond and not run.can_be_enforced:
                raise JobBlocked(_advice_on_what_is_missing(run, beyond))
            paths += [path for path in named if path not in beyond]
        withheld = await asyncio.to_thread(slot.copy_large_files, await checkout.source(), paths)
        if not withheld:
            return
        self._journal.say("  What is red is tried again with the rest of what your checkout has")
        again = await self._starting_point.measure([run.check for run in red], slot)
        slot.forget_builds()
        for run, with_all in zip(red, again):
            if _is_worse(run, with_all):
                raise JobBlocked(_advice_on_what_is_missing(run, withheld))

    def _named_and_missing(self, run: CheckRun, slot: Slot) -> list[str]:
        """The paths that a check or its output names, and that exist only for the checkout. They are from its root."""
        own, text = self._parts.files, f"{expand_command(slot.folder, run.check.target)}\n{run.result.output_tail}"
        names = {relative_path(slot.folder / name.rstrip("."), slot.root) for name in _RELATIVE_PATH.findall(text)}
        missing = (name for name in names if os.path.exists(own.root / name) and not os.path.exists(slot.root / name))
        return sorted(
            name for name in missing if not (name.startswith(".git/") or is_transient(name) or own.is_ralphs(name))
        )


def _advice_on_what_is_missing(run: CheckRun, missing: Sequence[str]) -> str:
    return (
        f"`{one_line(run.check.label)}` fails in a slot, which lacks what your checkout has of: {some(missing)}. "
        "So no agent was started. Commit what the check needs, name other ignored files with --copy GLOB, or make "
        f"them with --setup-cmd CMD. Then resume. {_IN_PLACE}{_output(run)}"
    )


def _is_worse(in_slot: CheckRun, with_all: CheckRun) -> bool:
    if with_all.exited_0 or (with_all.can_be_enforced and not in_slot.can_be_enforced):
        return True
    return any(is_broken(test, in_slot.outcomes) for test in having("passed", with_all.outcomes))


def _in(root: Path, paths: Sequence[str]) -> str:
    return some([str(root / path) for path in paths], 3)


def _output(run: CheckRun) -> str:
    lines = [line for line in run.result.output_tail.splitlines() if line.strip()][-_MOST_LINES_OF_OUTPUT:]
    return "".join([" Its output in the slot:" if lines else "", *(f"\n    {one_line(line, 300)}" for line in lines)])
