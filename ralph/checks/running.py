"""Which checks apply, and running one."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..model.job import Job, Phase, Task
from ..model.records import Check, CheckResult
from ..model.text import duration, printable
from ..system import files
from ..system.executor import Command, Executor
from ..system.logs import Log
from ..system.processes import SHELL

# CI keeps test runners out of watch mode. The rest keeps output plain, and keeps a cached .pyc
# from standing in for a file that was edited within the same second.
_ENVIRONMENT = {"CI": "true", "NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0", "PYTHONDONTWRITEBYTECODE": "1"}


def distinct(checks: Iterable[Check]) -> list[Check]:
    """Each once, and enforced if any mention of it is."""
    found: dict[str, Check] = {}
    for check in checks:
        first = found.setdefault(check.label, check)
        found[check.label] = first._replace(enforced=first.enforced or check.enforced)
    return list(found.values())


def gate_checks(job: Job, phase: Phase) -> list[Check]:
    # What the user ticked or accepted stands on their word, and may never have passed its checks.
    done = (task for task in job.tasks if task.status == "completed" and task.settled_by == "ralph")
    so_far = {earlier.id for earlier in job.phases[: job.phases.index(phase) + 1]}
    checks = [check for task in done if task.story.phase_id in so_far for check in task.story.own_checks]
    if phase is job.phases[-1]:
        checks += job.final_checks
    return distinct(checks)


def later_checks(job: Job) -> list[Check]:
    """What gates and other tasks will run. Weakening those is no better than weakening one's own."""
    return [*map(Check, {command for task in job.tasks for command in task.story.validate_commands}), *job.final_checks]


def task_checks(job: Job, task: Task, with_own: bool = True) -> list[Check]:
    own = gate_checks(job, job.phase(task.story.phase_id)) if task.story.origin == "repair" else task.story.own_checks
    gained = (check for check in task.gained_checks if job.options.detects or not check.detected_as)
    return distinct([*job.shared_checks, *gained, *(own if with_own else ())])


async def run_check(executor: Executor, check: Check, shell: Command, log: Log) -> CheckResult:
    """`shell` has the folder, the environment and the timeout."""
    if check.kind == "file":
        exists = os.path.exists(shell.folder / check.target)
        return CheckResult(
            check.label, exists, "" if exists else f"{check.target} does not exist", enforced=check.enforced
        )
    log.write(files.to_bytes(f"$ {check.target}\n"))
    start, began = log.written, time.monotonic()
    ended = await executor.run(shell._replace(argv=[*shell.argv, check.target]), None, [log])
    output = printable(log.tail(since=start)).strip()
    if ended.ended_for == "timeout":
        output += f"\nRalph ended this check after {duration(shell.timeout)} (--check-timeout)."
    elif ended.signal:
        output += f"\nThe check died of {ended.signal}."
    passed = ended.code == 0 and not ended.ended_for
    return CheckResult(
        check.label, passed, output.strip(), ended.code, round(time.monotonic() - began, 3), check.enforced
    )


def check_shell(folder: Path, env: Mapping[str, str], timeout: float) -> Command:
    return Command([SHELL, "-c"], folder, {**env, **_ENVIRONMENT}, timeout)
