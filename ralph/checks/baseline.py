"""Finding out how the checks stand before a task is held to them."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..state.journal import Journal
from ..state.records import Check, Flag, Standing
from ..state.task import Task
from ..state.work import Work
from ..text import one_line
from ..verify import runners
from ..verify.one_check import CheckRun
from ..verify.results import having
from ..verify.run_checks import Checker
from ..verify.scripts import expand_command
from ..workspace.workspace import Workspace
from ..workspace.workspaces import Workspaces
from .applicable import distinct, undetected
from .known_tests import KnownTests

_MOST_RED_TESTS_NOTED = 100


class StartingPoint:
    def __init__(self, journal: Journal, workspaces: Workspaces, checker: Checker, known: KnownTests) -> None:
        self._journal = journal
        self._job = journal.job
        self._checker = checker
        self._known = known
        self._workspaces = workspaces
        self._measuring = asyncio.Lock()  # tasks that start together need it only once

    def untried_checks(self, folder: Path) -> list[Check]:
        """Those that have yet to run before any work. With work in the folder it is too late."""
        job = self._job
        has_work = any(task.work and task.work.paths and task.work.is_in_place for task in job.tasks)
        if (job.tasks and not job.remaining_task_count) or has_work:
            return []
        found = undetected(job, folder)
        tried = {check.detected_as for check in job.detected_checks}
        accepted = job.standing.checks if job.standing else ()
        untried = [
            check
            for check in job.shared_checks
            if (check.detected_as and check.detected_as not in tried)
            or (check.enforced and check.label not in accepted and self._may_report_tests(check, folder))
        ]
        return [*untried, *job.in_force(found)]

    def _may_report_tests(self, check: Check, folder: Path) -> bool:
        return bool(self._job.options.test_report or runners.called_in(expand_command(folder, check.target)))

    def along_with_the_known(self, checks: Sequence[Check]) -> list[Check]:
        """So that all results are of one tree."""
        known = self._known
        with_results = (check for check in self._job.shared_checks if known.has_results(check.label) or known.are_lost)
        return distinct([*checks, *with_results])

    async def measure(
        self, checks: Sequence[Check], workspace: Workspace, env: Mapping[str, str] = {}
    ) -> list[CheckRun]:
        """Nothing that fails counts against anybody. But a test that has passed before gets a second run."""

        def tolerated(run: CheckRun) -> Collection[str]:
            return self._known.tolerated(run) if self._known.has_results(run.check.label) else run.outcomes

        async def all_the_rest(run: CheckRun) -> Collection[str]:
            return run.outcomes

        return await self._checker.run_round("baseline", checks, workspace, tolerated, appeal=all_the_rest, env=env)

    def start_from(self, checks: Sequence[Check], runs: Sequence[CheckRun], found: Work, workspace: Workspace) -> None:
        """Of the `checks` that are the project's own, those are enforced from now on whose runs allow it."""
        self._adopt(runs, found, workspace)
        is_enforced = {run.check.label: run.can_be_enforced for run in runs}
        tried = (check._replace(enforced=is_enforced[check.label]) for check in checks if check.detected_as)
        by_kind = {check.detected_as: check for check in (*self._job.detected_checks, *tried)}
        self._job.detected_checks = tuple(by_kind.values())

    def _adopt(self, runs: Sequence[CheckRun], found: Work, workspace: Workspace) -> None:
        for run in (run for run in runs if run.check.ratchet):
            self._remark_if_it_stops_early(run, workspace)
        labels = tuple(run.check.label for run in runs if run.result.passed)
        self._known.adopt(Standing(found.base, found.commit, labels, self._known.write(runs)))

    def _remark_if_it_stops_early(self, run: CheckRun, workspace: Workspace) -> None:
        if "failed" in run.outcomes.values() and runners.has_more_after_a_call(
            expand_command(workspace.folder, run.check.target)
        ):
            self._journal.remark(
                f"`{one_line(run.check.label)}` may stop at its old red tests, and then its later steps check nothing. "
                "Give each step as a check of its own."
            )

    async def refresh(self, work: Work, workspace: Workspace) -> bool:
        """If someone else has changed the project, their failing tests are not the task's. Says if any check ran."""
        checks = self.along_with_the_known([])
        if not checks or work.paths:
            return False
        async with self._measuring:
            is_behind = not work.is_in_place and work.base != self._workspaces.target.tip
            if is_behind or await self._known.are_of(work, workspace):
                return False
            self._journal.say("  The project has changed since the tests last ran, so they run again first")
            earlier = self._job.standing
            runs = await self.measure(checks, workspace)
            if self._job.standing is earlier:  # else a task has landed meanwhile, whose results are newer
                self._adopt(runs, work, workspace)
        return True

    async def try_own_checks(self, task: Task, workspace: Workspace) -> list[CheckRun]:
        """What passes already can prove nothing."""
        runs = await self._checker.run_round("before", task.story.own_checks, workspace, subject=task.id)
        failed = [run for run in runs if not run.result.passed]
        task.failed_before = tuple(run.check.label for run in failed)
        red = [test for run in failed for test in having("failed", run.outcomes)]
        task.red_before = tuple(red[:_MOST_RED_TESTS_NOTED])
        if not failed:
            task.flag(Flag("checks", "Its own checks passed before any work, so they prove nothing."))
        return runs
