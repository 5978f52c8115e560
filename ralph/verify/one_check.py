"""Running one check, and reading what it says test by test."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import AgentError
from ..state.records import Check, CheckResult
from ..state.settings import Options
from ..system import files, shell
from ..system.command import Access, Command, Exit
from ..system.executor import Executor
from ..system.logs import Log
from ..system.paths import slashed, spellings
from ..text import duration, printable, relocated
from . import runners
from .environment import project_environment
from .results import Outcomes, Results, UnusableReport
from .runners import junit
from .runners.interface import Invocation, TestRunner
from .scripts import expand_command

_ENVIRONMENT = {
    "CI": "true",  # it keeps test runners out of watch mode
    "NO_COLOR": "1",
    "GIT_TERMINAL_PROMPT": "0",
    # No cache may answer for this tree: not a .pyc of a file that was edited within the same second, nor a replay.
    "PYTHONDONTWRITEBYTECODE": "1",
    "TURBO_FORCE": "true",
    "NX_SKIP_NX_CACHE": "true",
}
_FILTERS_OUTPUT = re.compile(r"(?<!\|)\|&?\s*(tail|head|e?grep|awk|sed)\b")
_TIDY_SECONDS = 0.05


class Place(NamedTuple):
    """Where checks run."""

    folder: Path
    env: Mapping[str, str]
    access: Access
    moved_from: str = ""  # in a slot: the folder whose path in a command stands for this one
    failed_builds: str = ""  # what they printed

    def localized(self, command: str) -> str:
        """Points a command that names the user's folder at this one, since it would not test the slot otherwise."""
        here = str(self.folder)
        if not self.moved_from or not re.fullmatch(r"(\w:)?[\w./-]+", slashed(here)):
            return command
        return relocated(command, spellings(self.moved_from, here))


class CheckRun(NamedTuple):
    check: Check
    result: CheckResult  # `passed` is by the exit status alone, until the ratchet has judged it
    tests: Results  # empty unless a test runner has reported
    is_cut_short: bool = False  # by a timeout or a signal
    no_report: str = ""  # why there are no results, where there should be
    fault: AgentError | None = None  # the launcher's, so that there is no result

    @property
    def outcomes(self) -> Outcomes:
        return self.tests.outcomes

    @property
    def exited_0(self) -> bool:
        return self.result.exit_code == 0 and not self.is_cut_short

    @property
    def is_per_test(self) -> bool:
        return self.tests.is_reported and self.tests.is_whole and not self.is_cut_short

    @property
    def is_red_otherwise(self) -> bool:
        """Says whether the check fails although its tests pass, as under a coverage limit."""
        return self.is_per_test and not (self.exited_0 or self.ran_no_test or "failed" in self.outcomes.values())

    @property
    def can_be_enforced(self) -> bool:
        """Even a red check can be enforced, if it says which of its tests pass."""
        return self.result.passed or (self.is_per_test and bool(self.outcomes))

    @property
    def ran_no_test(self) -> bool:
        return self.is_per_test and "passed" not in self.outcomes.values()


class CheckRunner:
    def __init__(self, executor: Executor, options: Options) -> None:
        self._executor = executor
        self._shell = options.shell
        self._timeout = options.check_timeout
        self._report_globs = options.test_report
        self._refusals: set[tuple[str, str]] = set()  # the check, and the runner whose set-up it cannot bear

    async def run(self, check: Check, place: Place, log: Log, only: Sequence[str] = ()) -> CheckRun:
        """Runs the check. A test runner that can select tests runs `only` those, if any are given."""
        if check.kind == "file":
            exists = os.path.exists(place.folder / check.target)
            output = "" if exists else f"{check.target} does not exist"
            return CheckRun(check, CheckResult(check.label, exists, output, enforced=check.enforced), Results())
        while True:
            usable = [runner for runner in runners.RUNNERS if (check.label, runner.name) not in self._refusals]
            with files.temporary_folder(scratch_of_checks(self._executor)) as reports:
                run = await self._run_command(check, place, log, only, reports, usable)
            refusing = [runner for runner in usable if re.search(runner.refusal, run.result.output_tail)]
            if run.tests.is_reported or not refusing:
                return run
            self._refusals.update((check.label, runner.name) for runner in refusing)

    async def _run_command(
        self, check: Check, place: Place, log: Log, only: Sequence[str], reports: Path, usable: Sequence[TestRunner]
    ) -> CheckRun:
        log.write(files.to_bytes(f"$ {check.target}\n"))
        start, began = log.written, time.monotonic()
        command = place.localized(check.target)
        invocation = Invocation(command, place.folder, reports, only, lambda: log.lines(start), check.ratchet)
        globs = [*self._report_globs, *(glob for runner in usable for glob in runner.report_globs(invocation))]
        stale = junit.find_reports(globs, place.folder)
        ended = await self._execute(invocation, place, log, usable)
        result = CheckResult(
            command=check.label,
            passed=ended.code == 0 and not ended.ended_for,
            output_tail=self._output(ended, log.tail(since=start), place),
            exit_code=ended.code,
            duration_seconds=round(time.monotonic() - began, 3),
            enforced=check.enforced,
        )
        run = CheckRun(
            check, result, Results(), is_cut_short=ended.code is None or bool(ended.ended_for), fault=ended.fault
        )
        fresh = [path for path, now in junit.find_reports(globs, place.folder).items() if now != stale.get(path)]
        try:
            tests = _read(invocation, usable, fresh, has_all_output=log.has_all(start))
        except UnusableReport as flaw:
            return run._replace(no_report=str(flaw))
        return run._replace(tests=tests, no_report=_why_no_report(run._replace(tests=tests), place.folder))

    async def _execute(self, invocation: Invocation, place: Place, log: Log, usable: Sequence[TestRunner]) -> Exit:
        env = {**_ENVIRONMENT, **project_environment(place.folder, place.env)}
        for name, value in dict.fromkeys(each for runner in usable for each in runner.environment(invocation).items()):
            env[name] = f"{env.get(name, os.environ.get(name, ''))} {value}".lstrip()
        arguments = [word for runner in usable for word in runner.arguments(invocation)]
        argv = shell.argv(self._shell, invocation.command, arguments)

        async def keep_tidy() -> None:
            while True:
                await asyncio.sleep(_TIDY_SECONDS)
                for runner in usable:
                    runner.tidy(invocation)

        tidying = asyncio.create_task(keep_tidy())
        try:
            access = place.access.with_own(scratch_of_checks(self._executor))
            command = Command(argv, place.folder, env, self._timeout, access=access)
            return await self._executor.run(command, None, [log])
        finally:
            tidying.cancel()

    def _output(self, ended: Exit, tail: str, place: Place) -> str:
        output = printable(tail).strip()
        if ended.ended_for == "timeout":
            output += f"\nRalph ended this check after {duration(self._timeout)} (--check-timeout)."
        elif ended.signal:
            output += f"\nThe check died of {ended.signal}."
        if ended.code and place.failed_builds:
            output += f"\n\nBefore that, {place.failed_builds}"
        return output.strip()


def scratch_of_checks(executor: Executor) -> Path:
    """Returns the temporary folder that Ralph shares with checks."""
    folder = executor.scratch / "checks"
    folder.mkdir(exist_ok=True)
    return folder


def _read(
    invocation: Invocation, usable: Sequence[TestRunner], reports: Sequence[Path], has_all_output: bool
) -> Results:
    """Collects the results of every runner. `reports` is the JUnit XML that the check has written in the project."""
    results = Results()
    for runner in (runner for runner in usable if not runner.reads_output):
        runner.read(invocation, results)
    for report in () if results.is_reported else reports:
        junit.read_report(report, results)
    text, had_reports = expand_command(invocation.folder, invocation.command), results.is_reported
    for runner in (runner for runner in usable if runner.reads_output):
        if not had_reports or re.search(runner.call, text):  # a test may print what looks like another runner's output
            runner.read(invocation, results)
    if not had_reports and (not has_all_output or _FILTERS_OUTPUT.search(text)):
        results.is_whole = False
    return results


def _why_no_report(run: CheckRun, folder: Path) -> str:
    """Returns why results are missing. A check that fails without any most likely never got as far as its tests."""
    if run.is_per_test or run.is_cut_short:
        return ""
    if run.tests.is_reported:
        return "its output does not show every test"
    called = runners.called_in(expand_command(folder, run.check.target)) if run.result.passed else []
    called = [runner for runner in called if runner.always_reports]
    return f"{called[0].name} left no report" if called else ""
