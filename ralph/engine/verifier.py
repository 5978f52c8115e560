"""Running checks, and reaching a `Verdict` on a task's work."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ..checks import guard
from ..checks.detection import detect_new
from ..checks.guard import Objection
from ..checks.running import check_shell, distinct, later_checks, run_check, task_checks
from ..model.errors import Interrupted
from ..model.job import Task
from ..model.records import Check, CheckResult, Occasion
from ..model.work import Verdict, Work
from ..reporting.announcements import check_line, failures
from ..system import files
from ..system.executor import Executor
from ..system.logs import Log
from ..system.steps import raise_if_interrupted, show_activity
from ..workspace.base import Workspace
from .journal import Journal

_HOW_TO_DECLARE = "Undo that. If the task requires it, name the file and the reason in `user_checks`."


class Verifier:
    def __init__(self, journal: Journal, executor: Executor) -> None:
        self._journal = journal
        self._job = journal.job
        self._executor = executor

    async def verify(self, task: Task, work: Work, workspace: Workspace, occasion: Occasion) -> tuple[Work, Verdict]:
        """In an open workspace. Also returns the work as the checks have left it."""
        self._detect_new_checks(task, workspace)
        flags, problem = await self._guard(task, work, workspace)
        if problem:
            return work, Verdict(work.commit, problem=problem)
        checks = self._checks_for(task, work)
        results = await self.run(occasion, checks, workspace, task)
        self._enforce_from_now_on(task, [check for check, result in zip(checks, results) if result.passed])
        checked, violations = await workspace.collect(work, by_checks=True)
        problem = failures(results) or self.reject_violations(task, violations)
        if not problem and checked.commit != work.commit:
            # The checks run the agent's code, which can do what the agent may not.
            flags, problem = await self._guard(task, checked, workspace)
        passed = tuple(result.command for result in results if result.passed)
        # What was checked lacked any commit that others made meanwhile, and had any file that the checks removed.
        judged = checked if checked.head == work.head and set(checked.paths) >= set(work.paths) else work
        return checked, Verdict(judged.commit, tuple(check.label for check in checks), passed, flags, problem)

    async def still_holds(self, task: Task, work: Work, workspace: Workspace) -> bool:
        """Whether the work's verdict is on today's checks, and on a tree that differs in no more than ticks."""
        verdict = work.verdict
        if not verdict or set(verdict.checks) != {check.label for check in self._checks_for(task, work)}:
            return False
        return await workspace.is_same_tree(verdict.commit, work.commit)

    def _checks_for(self, task: Task, work: Work) -> list[Check]:
        is_partial = work.result is not None and work.result.status == "partial"
        return task_checks(self._job, task, with_own=not is_partial)

    def _detect_new_checks(self, task: Task, workspace: Workspace) -> None:
        if self._job.options.detects:
            for check in detect_new(workspace.folder, task_checks(self._job, task)):
                self._journal.say(f"  {task.id} brought a new check: {check.label}", "notice")
                task.gained_checks += (check,)

    def _enforce_from_now_on(self, task: Task, passed: list[Check]) -> None:
        turned_green = [check._replace(enforced=True) for check in passed if not check.enforced]
        task.gained_checks = tuple(distinct([*task.gained_checks, *turned_green]))

    async def _guard(self, task: Task, work: Work, workspace: Workspace) -> tuple[tuple[str, ...], str]:
        """The flags for what the agent has declared, and the problem with what it has not."""
        checks = [*task_checks(self._job, task), *later_checks(self._job)]
        changes = guard.watched(await workspace.changes(work.base, work.commit), checks)
        contents = await workspace.contents(entry for change in changes for entry in (change.old, change.new))
        objections = guard.inspect(changes, checks, contents.__getitem__)
        if undeclared := [each for each in objections if not guard.is_declared(each, task.user_checks)]:
            return (), f"{self._reject(task, undeclared)}\n{_HOW_TO_DECLARE}"
        return tuple(f"{objection}, as the agent declared." for objection in objections), ""

    def reject_violations(self, task: Task, paths: Sequence[str]) -> str:
        """The problem with having changed these protected paths. Empty if there are none."""
        objections = [Objection(path, "this path is protected, so the change was undone") for path in paths]
        return self._reject(task, objections) if objections else ""

    def _reject(self, task: Task, objections: Sequence[Objection]) -> str:
        result = CheckResult("Ralph's guard", False, "\n".join(map(str, objections[:50])))
        self._journal.record("guard", [result], task)
        self._journal.say("\n".join(f"  {task.id} rejected: {each}" for each in objections[:10]), "bad")
        return failures([result])

    async def run_between_attempts(
        self, occasion: Occasion, checks: Sequence[Check], workspace: Workspace, task: Task | None = None
    ) -> list[CheckResult]:
        """In a closed workspace. The user's files are looked after as they are in an attempt."""
        if not checks:
            return []
        await workspace.open(None, self._journal.owner(None))
        results = []
        with contextlib.suppress(Interrupted):
            results = await self.run(occasion, checks, workspace, task)
        await workspace.repair()
        workspace.close()
        raise_if_interrupted()
        return results

    async def run(
        self, occasion: Occasion, checks: Sequence[Check], workspace: Workspace, task: Task | None
    ) -> list[CheckResult]:
        """Runs all the checks, and records them."""
        if not checks:
            return []
        validation_id = self._journal.next_validation_id()
        log_path = self._journal.folder.validation(validation_id).with_suffix(".log")
        shell = check_shell(workspace.folder, workspace.environment(for_agent=False), self._job.options.check_timeout)
        results = []
        with Log(log_path) as log:
            self._journal.store.keep(log_path)
            for check in checks:
                show_activity(f"check: {check.label}")
                result = await run_check(self._executor, check, shell, log)
                raise_if_interrupted()
                if not result.passed:
                    files.raise_if_disk_is_full(workspace.folder, log_path.parent)
                results.append(result)
                self._journal.say(*check_line(occasion, task, result))
        self._journal.record(occasion, results, task, validation_id)
        return results
