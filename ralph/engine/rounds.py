"""A round of checks: each is run, judged, run once more if chance may have failed it, shown and recorded."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import Callable

from ..checks import ratchet
from ..checks.results import having
from ..checks.running import CheckRun, CheckRunner, Place
from ..model.job import Task
from ..model.records import Check, Occasion
from ..model.text import one_line, some
from ..reporting.announcements import check_line
from ..system import files
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import pause, raise_if_interrupted, show_activity
from ..workspace.base import Workspace
from .journal import Journal
from .known_tests import KnownTests
from .turns import Turns, looks_like_a_collision
from .waiting import Waits

# Which of a run's failing tests do not count, if its check has the ratchet.
Tolerance = Callable[[CheckRun], Collection[str]]

_BLAMES_NOBODY = ("baseline", "before", "setup", "queued")


class Rounds:
    def __init__(self, journal: Journal, executor: Executor, known: KnownTests, waits: Waits) -> None:
        options = journal.job.options
        self._journal = journal
        self._known = known
        self._waits = waits
        self._runner = CheckRunner(executor, options)
        self._turns = Turns()
        self._colliding: set[str] = set()  # checks that always run alone, in this call

    def old_failures(self, run: CheckRun) -> set[str]:
        """The usual `Tolerance`."""
        return ratchet.old_failures(run.outcomes, self._known.of(run.check.label).outcomes)

    async def run(
        self,
        occasion: Occasion,
        checks: Sequence[Check],
        workspace: Workspace,
        task: Task | None,
        tolerance: Tolerance | None = None,
        appeal: Callable[[CheckRun], Awaitable[CheckRun]] | None = None,
        env: Mapping[str, str] = {},
    ) -> list[CheckRun]:
        """Runs all the checks, and records them. `appeal` gets a run in which a test has failed twice."""
        if not checks:
            return []
        validation_id = self._journal.next_validation_id()
        place, runs, tolerance = self.place(workspace, env), [], tolerance or self.old_failures
        with self.log(validation_id) as log:
            for check in checks:
                run = await self.run_once(check, place, log, tolerance, alone=occasion == "baseline")
                may_be_chance = bool(run.result.failed_tests) or (run.had_company and not run.result.passed)
                if may_be_chance and check.enforced and occasion not in _BLAMES_NOBODY:
                    run = await self.run_again(run, place, log, tolerance)
                    run = await appeal(run) if appeal and run.result.failed_tests else run
                runs.append(run)
                self._journal.say(*check_line(occasion, task, check, run.result))
                if occasion == "queued" and check.enforced and not run.result.passed:
                    break
        self.record(occasion, runs, task, validation_id)
        return runs

    def record(self, occasion: Occasion, runs: Sequence[CheckRun], task: Task | None, validation_id: str) -> None:
        self._remark_on_reports(occasion, runs)
        self._journal.record(occasion, [run.result for run in runs], task, validation_id)

    def place(self, workspace: Workspace, env: Mapping[str, str] = {}) -> Place:
        project = self._journal.job.workspace_path
        moved_from = "" if str(workspace.folder) == project else project
        return Place(
            workspace.folder, {**workspace.environment(for_agent=False), **env}, workspace.access(), moved_from
        )

    def log(self, name: str) -> Log:
        path = self._journal.folder.validation(name).with_suffix(".log")
        log = Log(path)
        self._journal.store.keep(path)
        return log

    async def run_once(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = (), alone: bool = False
    ) -> CheckRun:
        """A run that another seems to have robbed of a port or a database does not count."""
        async with self._turns.take(alone or check.label in self._colliding) as turn:
            run = await self._execute(check, place, log, tolerance, only)
        if not (looks_like_a_collision(run) and (turn.had_company or self._journal.job.open_runs)):
            return run._replace(had_company=turn.had_company)
        async with self._turns.take(alone=True):
            run = await self._execute(check, place, log, tolerance, only)
            if looks_like_a_collision(run) and await self._wait_for_agents():
                run = await self._execute(check, place, log, tolerance, only)
        if not looks_like_a_collision(run):
            self._colliding.add(check.label)
            self._remark_on_collision(check)
        return run

    async def _wait_for_agents(self) -> bool:
        """They run the checks too. Returns whether any was at work."""
        job = self._journal.job
        at_work = set(job.open_runs)
        while at_work.intersection(job.open_runs):
            show_activity("waiting for other tasks' agents, to run a check alone")
            await pause()
        return bool(at_work)

    async def _execute(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str]
    ) -> CheckRun:
        for strikes in itertools.count(1):
            show_activity(f"check: {check.label}")
            run = await self._runner.run(check, place, log, only)
            raise_if_interrupted()
            if not run.fault:
                break
            await self._waits.for_launcher(run.fault, strikes)
        if not run.result.passed:
            files.raise_if_disk_is_full(place.folder, self._journal.folder.path)
        return ratchet.judge(run, tolerance(run), self._known.of(check.label).was_red)

    async def run_again(
        self, first: CheckRun, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = ()
    ) -> CheckRun:
        """Alone. A test that passes in one of the two runs is flaky, and has passed."""
        passed_first = set(having("passed", first.outcomes))
        second = await self.run_once(
            first.check, place, log, lambda run: {*tolerance(run), *passed_first}, only, alone=True
        )
        flaky = [test for test in having("failed", first.outcomes) if second.outcomes.get(test) == "passed"]
        flaky += [test for test in having("failed", second.outcomes) if test in passed_first]
        if first.had_company and second.result.passed:
            self._remark_on_collision(first.check)
        if flaky:
            self._journal.remark(f"Flaky, since it both failed and passed on the same code: {some(sorted(flaky))}.")
            second.tests.outcomes.update(dict.fromkeys(flaky, "passed"))
        return second

    def _remark_on_collision(self, check: Check) -> None:
        self._journal.remark(
            f"`{one_line(check.label)}` failed beside other work, and not alone. If it uses a fixed port or database, "
            "let it choose one by $RALPH_SLOT."
        )

    def _remark_on_reports(self, occasion: Occasion, runs: Sequence[CheckRun]) -> None:
        for run in (run for run in runs if run.no_report):
            self._journal.remark(f"`{one_line(run.check.label)}` counts by its exit status alone: {run.no_report}.")
        for run in (run for run in runs if run.is_red_otherwise and run.result.passed):
            self._journal.remark(f"`{one_line(run.check.label)}` fails although no test does, so only its tests count.")
        globs = self._journal.job.options.test_report
        if (
            globs
            and occasion in ("attempt", "queued")
            and not any(run.tests.is_reported or run.no_report for run in runs)
        ):
            self._journal.remark(
                f"No check wrote a new report at {some(globs)} (--test-report), so each counts by its exit status."
            )
