"""Runs that give an answer and no work: planning, review and the acceptance run. Whatever one changes is dropped."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..checks.known_tests import KnownTests
from ..errors import UNAVAILABLE, Interrupted, JobBlocked
from ..state.job import SPARE_TASKS
from ..state.journal import Journal
from ..state.records import READ_ONLY_ROLES, CheckResult, Role
from ..state.task import Task
from ..state.work import Work
from ..text import count, one_line
from ..workspace.workspace import Workspace
from . import answers, prompts
from .budget import Budget
from .fallbacks import Agents
from .launch import Assignment
from .plans import read_plan
from .run import Runs

REVIEW_TRIES = 2

T = TypeVar("T")


class ReadOnlyRuns:
    def __init__(self, journal: Journal, agents: Agents, runs: Runs, budget: Budget, known_tests: KnownTests) -> None:
        self._journal = journal
        self._job = journal.job
        self._agents = agents
        self._runs = runs
        self._budget = budget
        self._known_tests = known_tests

    async def make_plan(self, workspace: Workspace, found: Work) -> None:
        job, tries = self._job, self._job.options.max_retries + 1
        prompt = partial(prompts.plan, job, workspace.folder, self._known_tests.red())
        plan, failure = await self.ask("plan", None, workspace, found, tries, prompt, read_plan)
        if not plan:
            raise JobBlocked(
                f"No usable plan after {count(tries, 'attempt')}. {failure} Clarify the inputs, then resume."
            )
        job.phases, stories, job.conventions, job.assumptions = plan
        job.tasks = [Task(story) for story in stories]
        job.spare_tasks = len(job.tasks) + SPARE_TASKS
        self._journal.save()
        self._journal.say(
            f"Planned {count(len(job.tasks), 'task')}; see {self._journal.folder.path / 'plan.md'}", "heading"
        )
        for task in job.tasks:
            checks = [f"    check: {command}" for command in task.story.validate_commands]
            self._journal.say("\n".join([f"  {task.label}", *checks]))

    async def review(self, task: Task, work: Work, workspace: Workspace) -> CheckResult:
        patch = self._journal.folder.run(task.runs[-1]) / "changes.patch"
        if ranges := self._ranges_to_review(task, work):
            await workspace.write_patch(ranges, patch)

        def prompt(failure: str) -> str:
            return prompts.review(self._job, task, workspace.folder, patch, failure)

        answer, failure = await self.ask(
            "review", task, workspace, work, REVIEW_TRIES, prompt, answers.review_result, [patch]
        )
        approved, findings = answer or (False, (f"The reviewer gave no verdict. {failure}",))
        result = CheckResult("review", approved, "\n".join(f"- {one_line(finding, 2000)}" for finding in findings[:20]))
        self._journal.record("review", [result], task)
        if approved:
            task.findings = tuple(one_line(finding, 1000) for finding in findings[:20])
            self._journal.say(f"  {task.id} review approved it", "good")
        else:
            reasons = [f"      {one_line(finding)}" for finding in findings[:5]]
            self._journal.say("\n".join([f"  {task.id} review rejected it", *reasons]), "bad")
        return result

    def _ranges_to_review(self, task: Task, work: Work) -> list[tuple[str, str]]:
        if not task.awaits_follow_ups:
            return [(work.base, work.commit)] if work.paths else []
        # Its work has landed by now, in its own commit and in those of its follow-ups.
        family = [other for other in self._job.tasks if task.id in (other.id, other.story.parent_id)]
        return [(f"{other.commit}^", other.commit) for other in family if other.commit]

    async def ask(
        self,
        role: Role,
        task: Task | None,
        workspace: Workspace,
        work: Work,
        tries: int,
        prompt: Callable[[str], str],
        parse: Callable[[dict[str, Any]], T],
        records: Sequence[Path] = (),
    ) -> tuple[T | None, str]:
        """Returns the answer, or what was wrong with the last try."""
        failure, failed_tries, attempt = "", 0, 0
        while failed_tries < tries:
            agent = await self._agents.wait_for_one(self._agents.for_role(role))
            async with self._budget.share() as share:
                before = await workspace.open(work, self._journal.owner(task))
                attempt += 1
                doing = (
                    f"  {task.id} review by" if task else "Planning with" if role == "plan" else "  Acceptance run by"
                )
                self._journal.say(f"{doing} {agent}" + (f", attempt {attempt}" if attempt > 1 else ""))
                assignment = Assignment(agent, role, task, attempt, prompt(failure), share, records)
                answer, error = await self._runs.run(assignment, workspace, parse)
            if role in READ_ONLY_ROLES:
                await workspace.undo_run(before)
            if not error:
                return answer, ""
            if error.code == "interrupted":
                raise Interrupted
            if error.code not in UNAVAILABLE:
                failure, failed_tries = error.message, failed_tries + 1
                self._journal.say(f"  {error.code}: {error.message}", "bad")
        return None, failure
