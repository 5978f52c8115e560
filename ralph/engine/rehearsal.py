"""Before any agent is paid to work in a slot: finding out whether the shared checks can be believed there."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..checks import straying
from ..checks.applicable import distinct
from ..checks.results import having, is_broken
from ..checks.running import CheckRun, scratch_of_checks
from ..model.errors import JobBlocked
from ..model.records import Check
from ..model.text import one_line, some, unique
from ..model.work import Work
from ..system import files
from ..workspace.slot import Slot
from .parts import Parts

_MOST_LINES_OF_OUTPUT = 15
_RED_ON_THE_BRANCH = (
    "Red before any work, on a branch that differs from your checkout and may need other dependencies: {}."
)


class Rehearsal:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._journal = parts.journal
        self._job = parts.journal.job
        self._starting_point = parts.starting_point
        self._checkout = parts.workspaces.required_checkout

    @property
    def is_due(self) -> bool:
        job = self._job
        if job.tasks and not job.remaining_task_count:
            return False
        return job.rehearsed is None or bool(self._unrehearsed or self._starting_point.untried_checks(self._checkout))

    @property
    def _unrehearsed(self) -> list[Check]:
        return [check for check in self._job.shared_checks if check.label not in (self._job.rehearsed or ())]

    async def run(self) -> None:
        """The results in the slot are those that tasks are then held to."""
        async with self._parts.slots.borrowed() as slot, self._parts.rounds.between_attempts(slot) as found:
            is_comparable = await self._checkout.is_same_tree(await self._checkout.git.commit_of("HEAD"), found.head)
            untried = self._starting_point.untried_checks(slot)
            if is_comparable:  # a check that only the checkout has needs a file that the slot lacks
                kinds = {check.detected_as for check in untried}
                in_checkout = self._starting_point.untried_checks(self._checkout)
                untried += [check for check in in_checkout if check.detected_as not in kinds]
            checks = distinct([*untried, *self._unrehearsed])
            if checks:
                self._journal.say("Rehearsing the checks in a slot, before any work", "heading")
                runs = await self._run_in_slot(self._starting_point.along_with_the_known(checks), slot, found)
                if is_comparable:
                    runs = await self._compare_with_checkout(runs, slot, found)
                elif red := [run.check.label for run in runs if not run.exited_0]:
                    self._journal.remark(_RED_ON_THE_BRANCH.format(some(red)))
                self._starting_point.start_from(untried, runs, found, slot)
            self._job.rehearsed = unique((*(self._job.rehearsed or ()), *(check.label for check in checks)))

    async def _run_in_slot(self, checks: Sequence[Check], slot: Slot, found: Work) -> list[CheckRun]:
        root, tracked = self._checkout.git.root, set(await slot.trees.paths(found.head))
        with files.temporary_folder(scratch_of_checks(slot.git.executor)) as recorded:
            runs = await self._starting_point.measure(checks, slot, straying.recording_imports(recorded))
            imported = straying.imported_from(root, tracked, recorded)
        if imported:
            raise JobBlocked(
                f"In a slot, the checks import your checkout's code instead of the slot's: {_in(root, imported)}. "
                "Install the project in a virtualenv in its own folder (.venv), which each slot gets a copy of, "
                "or have --setup-cmd install it in the slot. Then resume."
            )
        for run in runs:
            if named := straying.named_by(run, self._parts.rounds.place(slot), root, tracked):
                raise JobBlocked(
                    f"In a slot, `{one_line(run.check.label)}` uses your checkout instead of the slot: "
                    f"{_in(root, named)}. Make that path relative and commit the change, then resume.{_output(run)}"
                )
        return runs

    async def _compare_with_checkout(self, runs: list[CheckRun], slot: Slot, found: Work) -> list[CheckRun]:
        """Returns the slot's runs. What is red in both places is the project's own state."""
        red = [run.check for run in runs if not run.exited_0]
        if not red:
            return runs
        if self._job.options.worktree and await self._would_change_the_checkout(red, slot, found):
            self._journal.remark("What was red before any work was not tried in your checkout, since it changes files.")
            return runs
        self._journal.say("  What is red in the slot is tried in your checkout too")
        in_checkout = {run.check.label: run for run in await self._run_in_checkout(red)}
        worse = [run.check for run in runs if run.check in red and _is_worse(run, in_checkout[run.check.label])]
        if worse:
            self._journal.say("  It does better there, which may be chance, so the slot gets a second try")
        again = {run.check.label: run for run in await self._starting_point.measure(worse, slot)}
        for label, run in again.items():
            if _is_worse(run, in_checkout[label]):
                raise JobBlocked(self._advice_on_what_is_missing(run))
        return [again.get(run.check.label, run) for run in runs]

    async def _would_change_the_checkout(self, checks: Sequence[Check], slot: Slot, found: Work) -> bool:
        """A formatter may leave committed files alone, so the checks also get a slot with the uncommitted ones."""
        if await _has_changed_files(slot, found):
            return True
        users = await self._checkout.look(Work("", "", ""))
        if await self._checkout.is_same_tree(users.commit, found.head):
            return False
        self._journal.say("  What is red in the slot is tried with a copy of your uncommitted files")
        async with (
            self._parts.slots.borrowed(users.commit) as other,
            self._parts.rounds.between_attempts(other) as copy,
        ):
            await self._starting_point.measure(checks, other)
            return await _has_changed_files(other, copy)

    async def _run_in_checkout(self, checks: Sequence[Check]) -> list[CheckRun]:
        if self._job.options.worktree:
            cache = shlex.quote(f"cache_dir={scratch_of_checks(self._checkout.git.executor)}/pytest")
            env = {"PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} -o {cache}", "UV_NO_SYNC": "1"}
            return await self._starting_point.measure(checks, self._checkout, env)
        async with self._parts.rounds.between_attempts(self._checkout):
            return await self._starting_point.measure(checks, self._checkout)

    def _advice_on_what_is_missing(self, run: CheckRun) -> str:
        return (
            f"`{one_line(run.check.label)}` does worse in a slot than in your checkout, so no agent was started. "
            "A slot has what is committed, your dependencies, and small files that git ignores. Commit what the "
            "check needs, name other ignored files with --copy GLOB, or make them with --setup-cmd CMD. "
            f"Then resume.{_output(run)}"
        )


async def _has_changed_files(slot: Slot, found: Work) -> bool:
    return bool((await slot.snapshot_against(found.commit)).touched)


def _is_worse(in_slot: CheckRun, in_checkout: CheckRun) -> bool:
    if in_slot.exited_0:
        return False
    if in_checkout.exited_0 or (in_checkout.can_be_enforced and not in_slot.can_be_enforced):
        return True
    return any(is_broken(test, in_slot.outcomes) for test in having("passed", in_checkout.outcomes))


def _in(root: Path, paths: Sequence[str]) -> str:
    return some([str(root / path) for path in paths], 3)


def _output(run: CheckRun) -> str:
    lines = [line for line in run.result.output_tail.splitlines() if line.strip()][-_MOST_LINES_OF_OUTPUT:]
    return "".join([" Its output in the slot:" if lines else "", *(f"\n    {one_line(line, 300)}" for line in lines)])
