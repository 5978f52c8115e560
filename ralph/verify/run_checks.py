"""Running a list of checks: each is run, judged, repeated if it may have failed by chance, shown and recorded."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import AsyncIterator, Awaitable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Callable, Protocol

from ..errors import AgentError
from ..report.announcements import check_line
from ..state.records import Check, CheckResult, Occasion, Tone
from ..state.settings import Options
from ..system import files
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import pause, raise_if_interrupted, show_activity
from ..text import one_line, some, unique
from ..workspace.workspace import Workspace
from .builds import Builds
from .claim import Objection
from .one_check import CheckRun, CheckRunner, Place
from .ratchet import STRICT, Tolerance, judge
from .results import failures, having

# No agent is blamed for a failure on these occasions, so it needs no second run.
_NEVER_REPEATED = ("before", "setup", "queued")
_ALWAYS_ALONE = ("baseline", "gate")
_POLL_SECONDS = 0.02
_RESOURCE_IS_TAKEN = re.compile(
    r"address (is )?already in use|EADDRINUSE|port\b.{0,30}\b(in use|already allocated)|database is locked"
    r"|being accessed by other users|deadlock detected|database .{1,80} already exists",
    re.IGNORECASE,
)

# Gets a run in which tests have failed twice, and returns those that the work is not to blame for.
Excuse = Callable[[CheckRun], Awaitable[Collection[str]]]


class Recorder(Protocol):
    """Keeps the logs and results of checks, and tells the user. A job has one kind, and `ralph verify` another."""

    def say(self, text: str, tone: Tone = "plain") -> None: ...

    def remark(self, text: str) -> None: ...

    def next_validation_id(self) -> str: ...

    def open_log(self, name: str) -> Log: ...

    def record(self, occasion: Occasion, results: Sequence[CheckResult], subject: str, name: str = "") -> None: ...

    async def wait_for_launcher(self, fault: AgentError, strikes: int) -> None: ...


class Checker:
    """Runs all the checks of one call of Ralph, and remembers what it learns about them."""

    def __init__(self, executor: Executor, options: Options, project: Path, recorder: Recorder) -> None:
        self.recorder = recorder
        self.last_validation_id = "validation-000"
        self.need_the_code: set[str] = set()  # checks that name a server, and have failed without the slot's code
        self._project = project
        self._options = options
        self._runner = CheckRunner(executor, options)
        self._builds = Builds(project, options.copy)
        self._lock = _SharedLock()

    async def run_all(
        self,
        occasion: Occasion,
        checks: Sequence[Check],
        workspace: Workspace,
        tolerance: Tolerance = STRICT,
        subject: str = "",
        excuse: Excuse | None = None,
        env: Mapping[str, str] = {},
    ) -> list[CheckRun]:
        """Runs the checks in order, and records them as one validation. `subject` names the work, as a task's id."""
        if not checks:
            return []
        self.last_validation_id = validation_id = self.recorder.next_validation_id()
        runs = []
        with self.recorder.open_log(validation_id) as log:
            place = self.place(workspace) if occasion == "setup" else await self.build(workspace, checks, log, env)
            for check in checks:
                run = await self.run_once(check, place, log, tolerance, alone=occasion in _ALWAYS_ALONE)
                if self._may_have_failed_by_chance(run, occasion):
                    run = await _with_excuse(await self.run_again(run, place, log, tolerance), tolerance, excuse)
                runs.append(run)
                self.recorder.say(*check_line(occasion, subject, check, run.result))
                if occasion == "queued" and check.enforced and not run.result.passed:
                    break
        self._remark_on_reports(occasion, runs)
        self.recorder.record(occasion, [run.result for run in runs], subject, validation_id)
        return runs

    def reject(self, objections: Sequence[Objection], occasion: Occasion, subject: str) -> str:
        """Records the objections as a failed check, and returns what to tell the work's author."""
        lines = unique(map(str, objections))
        details = unique(objection.detail for objection in objections[:3] if objection.detail)
        result = CheckResult("Ralph's guard", False, "\n".join([*details, *lines[:20]]))
        if occasion != "queued":
            self.recorder.record("guard", [result], subject)
            self.recorder.say("\n".join(f"  {subject} rejected: {line}" for line in lines[:10]), "bad")
        return failures([result])

    def place(self, workspace: Workspace, env: Mapping[str, str] = {}) -> Place:
        moved_from = "" if workspace.folder == self._project else str(self._project)
        env = {**workspace.environment(for_agent=False), **env}
        return Place(workspace.folder, env, workspace.access(), moved_from)

    async def build(self, workspace: Workspace, checks: Sequence[Check], log: Log, env: Mapping[str, str]) -> Place:
        """Builds the project for these checks. A failed build is no failed check, but explains those that follow."""
        place = self.place(workspace, env)
        commands = await self._builds.due_before(checks, workspace)
        builds = [await self.run_once(command, place, log, STRICT) for command in commands]
        if builds and all(build.exited_0 for build in builds):
            self._builds.note_built(workspace.folder)
        return place._replace(failed_builds=failures([build.result for build in builds])[-3000:])

    async def run_once(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = (), alone: bool = False
    ) -> CheckRun:
        """Runs and judges a check. If another task may have taken its port or database, it is repeated alone."""
        alone = alone or self._options.parallel == 1
        run = await self._execute(check, place, log, tolerance, only, alone)
        if alone or not _found_a_resource_taken(run):
            return run
        run = await self._execute(check, place, log, tolerance, only, alone=True)
        if not _found_a_resource_taken(run):
            self._remark_on_collision(check)
        return run

    async def run_again(
        self, first: CheckRun, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = ()
    ) -> CheckRun:
        """Repeats a failed check alone. A test that passes in one of the two runs is flaky, and has passed."""
        passed_first = set(having("passed", first.outcomes))
        second = await self.run_once(first.check, place, log, tolerance, only, alone=True)
        second = judge(second, tolerance, also_tolerated=passed_first)
        if self._options.parallel > 1 and second.result.passed:
            self._remark_on_collision(first.check)

        flaky = [test for test in having("failed", first.outcomes) if second.outcomes.get(test) == "passed"]
        flaky += [test for test in having("failed", second.outcomes) if test in passed_first]
        if flaky:
            self.recorder.remark(f"Flaky, since it both failed and passed on the same code: {some(sorted(flaky))}.")
            second.tests.outcomes.update(dict.fromkeys(flaky, "passed"))
        return second

    async def _execute(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str], alone: bool
    ) -> CheckRun:
        async with self._lock.hold(alone):
            for strikes in itertools.count(1):
                show_activity(f"check: {check.label}")
                run = await self._runner.run(check, place, log, only)
                raise_if_interrupted()
                if not run.fault:
                    break
                await self.recorder.wait_for_launcher(run.fault, strikes)
        if not run.result.passed:
            files.raise_if_disk_is_full(place.folder, Path(log.file.name).parent)
        return judge(run, tolerance)

    def _may_have_failed_by_chance(self, run: CheckRun, occasion: Occasion) -> bool:
        """A test may be flaky, and any check may be disturbed by another task's."""
        if run.result.passed or not run.check.enforced or occasion in _NEVER_REPEATED:
            return False
        if occasion == "baseline" and not run.check.ratchet:
            return False
        return bool(run.result.failed_tests) or (self._options.parallel > 1 and occasion not in _ALWAYS_ALONE)

    def _remark_on_collision(self, check: Check) -> None:
        self.recorder.remark(
            f"`{one_line(check.label)}` failed, and then passed when it ran alone. If it uses a fixed port or "
            "database, let it choose one by $RALPH_SLOT."
        )

    def _remark_on_reports(self, occasion: Occasion, runs: Sequence[CheckRun]) -> None:
        remark, globs = self.recorder.remark, self._options.test_report
        for run in runs:
            if run.no_report:
                remark(f"`{one_line(run.check.label)}` counts by its exit status alone: {run.no_report}.")
            if run.is_red_otherwise and run.result.passed:
                remark(f"`{one_line(run.check.label)}` fails although no test does, so only its tests count.")
        has_reports = any(run.tests.is_reported or run.no_report for run in runs)
        if globs and occasion in ("attempt", "queued") and not has_reports:
            remark(f"No check wrote a new report at {some(globs)} (--test-report), so each counts by its exit status.")


async def _with_excuse(run: CheckRun, tolerance: Tolerance, excuse: Excuse | None) -> CheckRun:
    if excuse and run.result.failed_tests and run.check.ratchet and run.is_per_test:
        return judge(run, tolerance, also_tolerated=await excuse(run))
    return run


def _found_a_resource_taken(run: CheckRun) -> bool:
    evidence = [test.detail for test in run.result.failed_tests] or [run.result.output_tail]
    return not run.result.passed and any(map(_RESOURCE_IS_TAKEN.search, evidence))


class _SharedLock:
    """Lets checks run side by side, until one needs the machine's ports and databases to itself."""

    def __init__(self) -> None:
        self._running = 0
        self._is_reserved = False

    @contextlib.asynccontextmanager
    async def hold(self, alone: bool) -> AsyncIterator[None]:
        while self._is_reserved:
            show_activity("waiting for a check that runs alone")
            await pause(_POLL_SECONDS)
        self._is_reserved = alone
        self._running += 1
        try:
            while alone and self._running > 1:
                show_activity("waiting to run a check alone")
                await pause(_POLL_SECONDS)
            yield
        finally:
            self._running -= 1
            if alone:
                self._is_reserved = False
