"""A round of checks: each is run, judged, run once more if a test fails, shown and recorded."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Collection, Sequence
from typing import Callable

from ..checks import ratchet
from ..checks.results import having
from ..checks.running import CheckRun, CheckRunner, Place
from ..model.errors import Interrupted
from ..model.job import Task
from ..model.records import Check, Occasion
from ..model.text import one_line, some
from ..model.work import Work
from ..reporting.announcements import check_line
from ..system import files
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import raise_if_interrupted, show_activity
from ..workspace.base import Workspace
from .journal import Journal
from .known_tests import KnownTests

# Which of a run's failing tests do not count, if its check has the ratchet.
Tolerance = Callable[[CheckRun], Collection[str]]

_ONLY_TO_LOOK = ("baseline", "before", "setup")


class Rounds:
    def __init__(self, journal: Journal, executor: Executor, known: KnownTests) -> None:
        options = journal.job.options
        self._journal = journal
        self._known = known
        self._runner = CheckRunner(executor, options.check_timeout, options.test_report)

    def old_failures(self, run: CheckRun) -> set[str]:
        """The usual `Tolerance`."""
        return ratchet.old_failures(run.outcomes, self._known.of(run.check.label).outcomes)

    @contextlib.asynccontextmanager
    async def between_attempts(self, workspace: Workspace) -> AsyncIterator[Work]:
        """Opens a closed workspace for checks. The user's files are looked after as they are in an attempt."""
        found = await workspace.open(None, self._journal.owner(None))
        with contextlib.suppress(Interrupted):
            yield found
        await workspace.repair()
        workspace.close()
        raise_if_interrupted()

    async def run(
        self,
        occasion: Occasion,
        checks: Sequence[Check],
        workspace: Workspace,
        task: Task | None,
        tolerance: Tolerance | None = None,
        appeal: Callable[[CheckRun], Awaitable[CheckRun]] | None = None,
    ) -> list[CheckRun]:
        """Runs all the checks, and records them. `appeal` gets a run in which a test has failed twice."""
        if not checks:
            return []
        validation_id = self._journal.next_validation_id()
        place, runs = Place(workspace.folder, workspace.environment(for_agent=False)), []
        with self.log(validation_id) as log:
            for check in checks:
                run = await self.run_once(check, place, log, tolerance or self.old_failures)
                if run.result.failed_tests and check.enforced and occasion not in _ONLY_TO_LOOK:
                    run = await self.run_again(run, place, log, tolerance or self.old_failures)
                    run = await appeal(run) if appeal and run.result.failed_tests else run
                runs.append(run)
                self._journal.say(*check_line(occasion, task, check, run.result))
        self._remark_on_reports(occasion, runs)
        self._journal.record(occasion, [run.result for run in runs], task, validation_id)
        return runs

    def log(self, name: str) -> Log:
        path = self._journal.folder.validation(name).with_suffix(".log")
        log = Log(path)
        self._journal.store.keep(path)
        return log

    async def run_once(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = ()
    ) -> CheckRun:
        show_activity(f"check: {check.label}")
        run = await self._runner.run(check, place, log, only)
        raise_if_interrupted()
        if not run.result.passed:
            files.raise_if_disk_is_full(place.folder, self._journal.folder.path)
        return ratchet.judge(run, tolerance(run), self._known.of(check.label).was_red)

    async def run_again(
        self, first: CheckRun, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = ()
    ) -> CheckRun:
        """A test that passes in one of the two runs is flaky, and has passed."""
        passed_first = set(having("passed", first.outcomes))
        second = await self.run_once(first.check, place, log, lambda run: {*tolerance(run), *passed_first}, only)
        flaky = [test for test in having("failed", first.outcomes) if second.outcomes.get(test) == "passed"]
        flaky += [test for test in having("failed", second.outcomes) if test in passed_first]
        if flaky:
            self._journal.remark(f"Flaky, since it both failed and passed on the same code: {some(sorted(flaky))}.")
            second.tests.outcomes.update(dict.fromkeys(flaky, "passed"))
        return second

    def _remark_on_reports(self, occasion: Occasion, runs: Sequence[CheckRun]) -> None:
        for run in (run for run in runs if run.no_report):
            self._journal.remark(f"`{one_line(run.check.label)}` counts by its exit status alone: {run.no_report}.")
        for run in (run for run in runs if run.is_red_otherwise and run.result.passed):
            self._journal.remark(f"`{one_line(run.check.label)}` fails although no test does, so only its tests count.")
        globs = self._journal.job.options.test_report
        if globs and occasion == "attempt" and not any(run.tests.is_reported or run.no_report for run in runs):
            self._journal.remark(
                f"No check wrote a new report at {some(globs)} (--test-report), so each counts by its exit status."
            )
