"""Before any agent is paid: finding out how the shared checks stand, and whether they can be believed in a slot."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import JobBlocked
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Check
from ..state.work import Work
from ..system import files
from ..system.paths import folders_above, relative_path, slashed
from ..taskfile.project_files import ProjectFiles
from ..text import one_line, some, unique
from ..verify import runners
from ..verify.environment import missing_program
from ..verify.one_check import CheckRun, Place, scratch_of_checks
from ..verify.results import having, is_broken
from ..verify.run_checks import Checker
from ..verify.scripts import expand_command
from ..verify.spare import Spare
from ..workspace.copies import LARGE_COPY_FACTOR, is_small
from ..workspace.exclusions import is_transient
from ..workspace.slot import Slot
from ..workspace.workspaces import Workspaces
from .applicable import add_detected, distinct, undetected
from .known_tests import KnownTests

_MOST_LINES_OF_OUTPUT = 15
_IN_PLACE = "To work in your own folder instead, use `resume --in-place`."
_RELATIVE_PATH = re.compile(r"(?<![\w./:-])[\w.@-]+(?:/[\w.@-]+)*")


class Rehearsal:
    def __init__(
        self, journal: Journal, checker: Checker, known: KnownTests, workspaces: Workspaces, files: ProjectFiles
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._checker = checker
        self._known = known
        self._workspaces = workspaces
        self._files = files

    def is_due(self) -> bool:
        job = self._job
        if job.tasks and not job.remaining_task_count:
            return False
        is_first_slot = job.rehearsed is None and not job.is_in_place
        return is_first_slot or bool(_untried(job, Path(job.workspace_path)) or _new_to_slots(job))

    async def run(self) -> None:
        """Runs the checks that have not run yet, and makes their results the baseline."""
        job = self._job
        async with self._workspaces.workspace_for(None) as (workspace, found):
            untried = _untried(job, workspace.folder)
            checks = [*untried, *_new_to_slots(job)]
            if checks:
                verb = "Running" if job.is_in_place else "Rehearsing"
                self._journal.say(f"{verb} the checks before any work", "heading")
                checks = distinct([*checks, *self._known.suites()])  # so that all results are of one tree
                if isinstance(workspace, Slot):
                    runs = await self._rehearse(checks, workspace, found)
                else:
                    runs = await self._known.measure(checks, workspace)
                self._known.adopt_runs(runs, found)
                self._remark_on_missing_programs(runs, workspace.folder)
                enforceable = {run.check.label for run in runs if run.can_be_enforced}
                add_detected(job, [check._replace(enforced=check.label in enforceable) for check in untried])
            if not job.is_in_place:
                job.rehearsed = unique((*(job.rehearsed or ()), *(check.label for check in checks)))

    def _remark_on_missing_programs(self, runs: Sequence[CheckRun], folder: Path) -> None:
        """This is no reason to block yet, since the first task may be the one that installs the program."""
        for run in (run for run in runs if not run.exited_0):
            if program := missing_program(run.result.output_tail, folder, expand_command(folder, run.check.target)):
                self._journal.remark(f"Before any work, `{one_line(run.check.label)}` found no `{program}` on PATH.")

    async def _rehearse(self, checks: Sequence[Check], slot: Slot, found: Work) -> list[CheckRun]:
        """Blocks the job if a check tests other code than the slot's, or fails only because it runs in a slot."""
        checkout, tracked = self._files.root, set(await slot.trees.paths(found.commit))
        with files.temporary_folder(scratch_of_checks(slot.trees.git.executor)) as compiled:
            # Python then leaves a file in that folder for each module that it loads.
            env = {"PYTHONPYCACHEPREFIX": str(compiled), "PYTHONDONTWRITEBYTECODE": ""}
            runs = await self._known.measure(checks, slot, env)
            _refuse_imports_from(checkout, tracked, compiled)
        for run in runs:
            _refuse_paths_into(checkout, tracked, run, self._checker.place(slot))
        await Spare(self._workspaces.slots, slot, self._checker).refuse_servers(runs, found.commit)
        if red := [run for run in runs if not run.exited_0]:
            await self._refuse_missing_files(red, slot, found)
        return runs

    async def _refuse_missing_files(self, red: list[CheckRun], slot: Slot, found: Work) -> None:
        """Blocks the job if a red check does better once the slot has everything that the checkout has."""
        checkout, paths = self._workspaces.checkout, list[str]()
        if self._job.options.commit:
            if await checkout.git.commit_of("HEAD") != found.commit:
                return  # the checkout has other code, so nothing can be learned from it
            paths, _ = await checkout.uncommitted()
        for run in red:
            missing = self._named_and_missing(run, slot)
            out_of_reach = [path for path in missing if not _can_be_copied(checkout.git.root, path)]
            if out_of_reach and not run.can_be_enforced:
                raise _lack_of(out_of_reach, run)
            paths += [path for path in missing if path not in out_of_reach]

        added = await asyncio.to_thread(slot.copy_large_files, await checkout.source(), paths)
        if not added:
            return
        self._journal.say("  What is red is tried again with the rest of what your checkout has")
        again = await self._known.measure([run.check for run in red], slot)
        slot.forget_builds()
        for run, with_everything in zip(red, again):
            if _is_better(with_everything, run):
                raise _lack_of(added, run)

    def _named_and_missing(self, run: CheckRun, slot: Slot) -> list[str]:
        """Returns the paths, from the root, that a check or its output names and that only the checkout has."""
        own, text = self._files, f"{expand_command(slot.folder, run.check.target)}\n{run.result.output_tail}"
        names = {relative_path(slot.folder / name.rstrip("."), slot.root) for name in _RELATIVE_PATH.findall(text)}
        missing = (name for name in names if os.path.exists(own.root / name) and not os.path.exists(slot.root / name))
        return sorted(
            name for name in missing if not (name.startswith(".git/") or is_transient(name) or own.is_ralphs(name))
        )


def _untried(job: Job, folder: Path) -> list[Check]:
    """Returns the checks that still need a baseline. Once a task's work is in the folder, it is too late for one."""
    if any(task.work and task.work.paths and task.work.is_in_place for task in job.tasks):
        return []
    tried_kinds = {"", *(check.detected_as for check in job.detected_checks)}
    accepted = job.baseline.checks if job.baseline else ()

    def may_report_tests(check: Check) -> bool:
        return bool(job.options.test_report or runners.called_in(expand_command(folder, check.target)))

    untried = [
        check
        for check in job.shared_checks
        if check.detected_as not in tried_kinds
        or (check.enforced and check.label not in accepted and may_report_tests(check))
    ]
    return [*untried, *job.in_force(undetected(job, folder))]


def _new_to_slots(job: Job) -> list[Check]:
    if job.is_in_place:
        return []
    return [check for check in job.shared_checks if check.label not in (job.rehearsed or ())]


def _refuse_imports_from(checkout: Path, tracked: Collection[str], compiled: Path) -> None:
    mirror = compiled / checkout.relative_to(checkout.anchor)
    modules = (path.relative_to(mirror) for path in mirror.rglob("*.pyc"))
    sources = {slashed(path.with_name(f"{path.name.partition('.')[0]}.py")) for path in modules}
    if imported := sources.intersection(tracked):
        raise JobBlocked(
            f"In a slot, the checks import your checkout's code instead of the slot's: {_in(checkout, imported)}. "
            "Activate the project's environment before you start Ralph, keep it in .venv, or have --setup-cmd "
            f"install the project in the slot. Then resume. {_IN_PLACE}"
        )


def _refuse_paths_into(checkout: Path, tracked: Collection[str], run: CheckRun, place: Place) -> None:
    """Blocks the job if the check's output names a tracked file of the checkout, or its scripts a file or folder."""
    full_path = re.compile(rf"(?<![\w./-]){re.escape(slashed(checkout))}(/[\w./@+-]*|(?![\w.-]))")

    def named_in(text: str) -> set[str]:
        return {path.strip("/") for path in full_path.findall(slashed(text))}

    in_scripts = named_in(expand_command(place.folder, place.localized(run.check.target)))
    folders = {"", *(folder[:-1] for path in tracked for folder in folders_above(path))} if in_scripts else set()
    if named := (named_in(run.result.output_tail) | in_scripts).intersection(tracked) | (in_scripts & folders):
        raise JobBlocked(
            f"In a slot, `{one_line(run.check.label)}` uses your checkout instead of the slot: "
            f"{_in(checkout, named)}. Make that path relative and commit the change, then resume. "
            f"{_IN_PLACE}{_output(run)}"
        )


def _can_be_copied(root: Path, path: str) -> bool:
    return not path.startswith("../") and is_small(root / path, LARGE_COPY_FACTOR)


def _is_better(run: CheckRun, than: CheckRun) -> bool:
    if run.exited_0 or (run.can_be_enforced and not than.can_be_enforced):
        return True
    return any(is_broken(test, than.outcomes) for test in having("passed", run.outcomes))


def _lack_of(paths: Sequence[str], run: CheckRun) -> JobBlocked:
    return JobBlocked(
        f"`{one_line(run.check.label)}` fails in a slot, which lacks what your checkout has of: {some(paths)}. "
        "So no agent was started. Commit what the check needs, name other ignored files with --copy GLOB, or make "
        f"them with --setup-cmd CMD. Then resume. {_IN_PLACE}{_output(run)}"
    )


def _in(root: Path, paths: Collection[str]) -> str:
    return some([str(root / path) for path in sorted(paths)], 3)


def _output(run: CheckRun) -> str:
    lines = [line for line in run.result.output_tail.splitlines() if line.strip()][-_MOST_LINES_OF_OUTPUT:]
    return "".join([" Its output in the slot:" if lines else "", *(f"\n    {one_line(line, 300)}" for line in lines)])
