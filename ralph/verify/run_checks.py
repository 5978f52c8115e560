"""A round of checks: each is run, judged, run once more if chance may have failed it, shown and recorded."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Callable, Protocol

from ..errors import AgentError
from ..state.records import Check, CheckResult, Occasion, Tone
from ..state.settings import Options
from ..system import files
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import pause, raise_if_interrupted, show_activity
from ..text import one_line, some, unique
from ..workspace.workspace import Workspace
from . import ratchet
from .builds import Builds
from .claim import Objection
from .collisions import Turns, looks_like_a_collision
from .one_check import CheckRun, CheckRunner, Place
from .ratchet import Tolerance
from .results import failures, having

_RUNS_ONLY_ONCE = ("before", "setup", "queued")


class Recorder(Protocol):
    """Whoever asks for the checks keeps their logs and results, and tells the user. A `subject` names the work."""

    def say(self, text: str, tone: Tone = "plain") -> None: ...

    def remark(self, text: str) -> None: ...

    def begin_round(self) -> str: ...

    def log(self, name: str) -> Log: ...

    def log_of_spare(self, slot_number: int) -> Log: ...

    def show(self, occasion: Occasion, subject: str, run: CheckRun) -> None: ...

    def record(self, occasion: Occasion, results: Sequence[CheckResult], subject: str, name: str = "") -> None: ...

    def agents_at_work(self) -> Collection[str]: ...

    async def wait_for_launcher(self, fault: AgentError, strikes: int) -> None: ...


class Checker:
    """There is one for each call of Ralph, and it remembers what it learns about the checks."""

    def __init__(self, executor: Executor, options: Options, project: Path, recorder: Recorder) -> None:
        self.recorder = recorder
        self.need_the_code: set[str] = set()  # checks that name a server, and fail without the slot's code
        self._project = project
        self._report_globs = options.test_report
        self._runner = CheckRunner(executor, options)
        self._builds = Builds(project, options.copy)
        self._turns = Turns()
        self._colliding: set[str] = set()  # checks that always run alone

    async def run_round(
        self,
        occasion: Occasion,
        checks: Sequence[Check],
        workspace: Workspace,
        tolerance: Tolerance = ratchet.nothing,
        subject: str = "",
        appeal: Callable[[CheckRun], Awaitable[Collection[str]]] | None = None,
        env: Mapping[str, str] = {},
    ) -> list[CheckRun]:
        """`appeal` gets a run in which a test has failed twice, and returns more tests to tolerate."""
        if not checks:
            return []
        name, runs = self.recorder.begin_round(), []
        with self.recorder.log(name) as log:
            place = self.place(workspace) if occasion == "setup" else await self.prepare(workspace, checks, log, env)
            for check in checks:
                run = await self.run_once(check, place, log, tolerance, alone=occasion == "baseline")
                may_be_chance = bool(run.result.failed_tests) or (run.had_company and not run.result.passed)
                counts = check.enforced and (check.ratchet or occasion != "baseline")
                if may_be_chance and counts and occasion not in _RUNS_ONLY_ONCE:
                    run = await self.run_again(run, place, log, tolerance)
                    if appeal and run.result.failed_tests and check.ratchet and run.is_per_test:
                        run = ratchet.judge(run, {*tolerance(run), *await appeal(run)})
                runs.append(run)
                self.recorder.show(occasion, subject, run)
                if occasion == "queued" and check.enforced and not run.result.passed:
                    break
        self.record(occasion, runs, subject, name)
        return runs

    def place(self, workspace: Workspace, env: Mapping[str, str] = {}) -> Place:
        moved_from = "" if workspace.folder == self._project else str(self._project)
        return Place(
            workspace.folder, {**workspace.environment(for_agent=False), **env}, workspace.access(), moved_from
        )

    async def prepare(
        self, workspace: Workspace, checks: Sequence[Check], log: Log, env: Mapping[str, str] = {}
    ) -> Place:
        """A build that fails is no failed check, but it explains those that follow from it."""
        place = self.place(workspace, env)
        builds = [
            await self.run_once(build, place, log, ratchet.nothing)
            for build in await self._builds.due_before(checks, workspace)
        ]
        if builds and all(build.exited_0 for build in builds):
            self._builds.note_built(workspace.folder)
        return place._replace(failed_builds=failures([build.result for build in builds])[-3000:])

    async def run_once(
        self, check: Check, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = (), alone: bool = False
    ) -> CheckRun:
        """A run that another seems to have robbed of a port or a database does not count."""
        async with self._turns.take(alone or check.label in self._colliding) as turn:
            run = await self._execute(check, place, log, tolerance, only)
        if not (looks_like_a_collision(run) and (turn.had_company or self.recorder.agents_at_work())):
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
        """Agents run the checks too. Returns whether any was at work."""
        at_work = set(self.recorder.agents_at_work())
        while at_work.intersection(self.recorder.agents_at_work()):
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
            await self.recorder.wait_for_launcher(run.fault, strikes)
        if not run.result.passed:
            files.raise_if_disk_is_full(place.folder, Path(log.file.name).parent)
        return ratchet.judge(run, tolerance(run))

    async def run_again(
        self, first: CheckRun, place: Place, log: Log, tolerance: Tolerance, only: Sequence[str] = ()
    ) -> CheckRun:
        """It runs alone. A test that passes in one of the two runs is flaky, and has passed."""
        passed_first = set(having("passed", first.outcomes))
        second = await self.run_once(
            first.check, place, log, lambda run: {*tolerance(run), *passed_first}, only, alone=True
        )
        flaky = [test for test in having("failed", first.outcomes) if second.outcomes.get(test) == "passed"]
        flaky += [test for test in having("failed", second.outcomes) if test in passed_first]
        if first.had_company and second.result.passed:
            self._remark_on_collision(first.check)
        if flaky:
            self.recorder.remark(f"Flaky, since it both failed and passed on the same code: {some(sorted(flaky))}.")
            second.tests.outcomes.update(dict.fromkeys(flaky, "passed"))
        return second

    def _remark_on_collision(self, check: Check) -> None:
        self.recorder.remark(
            f"`{one_line(check.label)}` failed beside other work, and not alone. If it uses a fixed port or database, "
            "let it choose one by $RALPH_SLOT."
        )

    def record(self, occasion: Occasion, runs: Sequence[CheckRun], subject: str, name: str) -> None:
        remark = self.recorder.remark
        for run in (run for run in runs if run.no_report):
            remark(f"`{one_line(run.check.label)}` counts by its exit status alone: {run.no_report}.")
        for run in (run for run in runs if run.is_red_otherwise and run.result.passed):
            remark(f"`{one_line(run.check.label)}` fails although no test does, so only its tests count.")
        has_reports = any(run.tests.is_reported or run.no_report for run in runs)
        if self._report_globs and occasion in ("attempt", "queued") and not has_reports:
            remark(
                f"No check wrote a new report at {some(self._report_globs)} (--test-report), "
                "so each counts by its exit status."
            )
        self.recorder.record(occasion, [run.result for run in runs], subject, name)

    def reject(self, objections: Sequence[Objection], occasion: Occasion, subject: str) -> str:
        """Records them as a failed check, and returns what to tell the author."""
        lines = unique(map(str, objections))
        details = unique(objection.detail for objection in objections[:3] if objection.detail)
        result = CheckResult("Ralph's guard", False, "\n".join([*details, *lines[:20]]))
        if occasion != "queued":
            self.recorder.record("guard", [result], subject)
            self.recorder.say("\n".join(f"  {subject} rejected: {line}" for line in lines[:10]), "bad")
        return failures([result])
