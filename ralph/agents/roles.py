"""What the loop asks of agents: to plan, to work a task, to review the work, and to try the finished product."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..checks.job_checks import Checks
from ..errors import UNAVAILABLE, Interrupted, JobBlocked
from ..state.control import Control
from ..state.folder import JobFolder
from ..state.journal import Journal
from ..state.records import CheckResult, Role, Setback
from ..state.task import Task
from ..state.transitions import Outcome
from ..state.work import Work
from ..system import files
from ..system.executor import Executor
from ..taskfile.job_files import JobFiles
from ..taskfile.plan import read_plan
from ..text import count, one_line, some, unique
from ..workspace.workspace import Workspace, owner_of
from . import answers, prompts
from .clis import Agent
from .limits import Budget, Fallbacks
from .run import Assignment, Run

_TRIES = 2  # for a usable answer from a review or an acceptance run

T = TypeVar("T")


class Agents:
    """The job's agents, in their four roles. Every run goes through `_run`, within its share of the budget."""

    def __init__(
        self, journal: Journal, control: Control, executor: Executor, job_files: JobFiles, checks: Checks
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._control = control
        self._executor = executor
        self._job_files = job_files
        self._files = job_files.paths
        self._checks = checks
        self.fallbacks = Fallbacks(journal, control)
        self._budget = Budget(journal.job, control)
        self.denials: dict[str, str] = {}  # by task id: what its agent was last refused, and how to allow that

    async def work(self, agent: Agent, task: Task, workspace: Workspace) -> Outcome:
        """Runs the agent on the task once. What it changes stays in the workspace, for the caller to capture."""
        assert task.work
        async with self._budget.share() as share:
            task.attempts += 1
            self._journal.say(f"  {task.id} attempt {task.attempts} with {agent}")
            workspace.owner = owner_of(self._journal, task)
            task.work = await workspace.begin_run(task.work)
            logs = {each.attempt: _logs_of(each, self._journal.folder) for each in task.setbacks}
            prompt = prompts.work(self._job, task, workspace, self._files, self._checks.known.red(), logs)
            attached = [path for paths in logs.values() for path in paths]
            attached += [Path(task.work.conflict_patch)] if task.work.conflict_patch else []
            parse = partial(answers.work_result, task_id=task.id)
            run = await self._run(
                Assignment(agent, "work", task, task.attempts, workspace, prompt, parse, share, attached)
            )
        if run.error and run.error.code in UNAVAILABLE:
            self._control.iterations -= 1
        else:
            self.fallbacks.note_choice(task, agent)
        if run.adapter.denied_calls:
            self.denials[task.id] = _denial(run.adapter.denied_calls, workspace.folder)
        if result := run.answer:
            task.summary = result.summary[:4000]
            task.user_checks = unique((*task.user_checks, *(text[:2000] for text in result.user_checks[:50])))
            task.evidence = result.evidence or task.evidence
            task.hints = tuple(text[:500] for text in result.validation_hints[:20])
        await self._job_files.undo_edits_in_place(task)
        return Outcome(run.answer, run.error)

    async def plan(self, workspace: Workspace, found: Work) -> None:
        """Has an agent turn the job's inputs into phases and tasks. `found` is the project as it stands."""
        job, tries = self._job, self._job.options.max_retries + 1
        prompt = partial(prompts.plan, job, workspace.folder, self._checks.known.red())
        plan, failure = await self._ask("plan", None, workspace, found, tries, prompt, read_plan)
        if not plan:
            raise JobBlocked(
                f"No usable plan after {count(tries, 'attempt')}. {failure} Clarify the inputs, then resume."
            )
        job.phases, stories, job.conventions, job.assumptions = plan
        job.tasks = [Task(story) for story in stories]
        self._journal.save()
        self._journal.say(
            f"Planned {count(len(job.tasks), 'task')}; see {self._journal.folder.path / 'plan.md'}", "heading"
        )
        for task in job.tasks:
            checks = [f"    check: {command}" for command in task.story.validate_commands]
            self._journal.say("\n".join([f"  {task.label}", *checks]))

    async def review(self, task: Task, work: Work, workspace: Workspace) -> CheckResult:
        """Has an agent judge the task's work, and records its verdict like that of a check."""
        patch = self._journal.folder.run(task.runs[-1]) / "changes.patch"
        if ranges := self._ranges_to_review(task, work):
            files.write(patch, b"".join([await workspace.trees.patch(*each) for each in ranges]))

        def prompt(failure: str) -> str:
            return prompts.review(self._job, task, workspace.folder, patch, failure)

        answer, failure = await self._ask(
            "review", task, workspace, work, _TRIES, prompt, answers.review_result, [patch]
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

    async def accept(self, workspace: Workspace, tip: Work) -> tuple[answers.Tried | None, str]:
        """Has an agent try the product against the request. Returns what it found, or why it gave no answer."""
        # A Markdown file may ask for more than its stories. A JSON one adds only ticks and agents' notes.
        task_file = None if self._files.json_folder else self._files.task_file
        prompt = partial(prompts.accept, self._job, workspace.folder, task_file)
        parse = partial(answers.acceptance_result, phase=self._job.phases[-1])
        tried, failure = await self._ask("accept", None, workspace, tip, _TRIES, prompt, parse)
        return tried, f"The acceptance run gave no usable answer. {failure}"

    def _ranges_to_review(self, task: Task, work: Work) -> list[tuple[str, str]]:
        if not task.awaits_follow_ups:
            return [(work.base, work.commit)] if work.paths else []
        # Its work has landed by now, in its own commit and in those of its follow-ups.
        family = [other for other in self._job.tasks if task.id in (other.id, other.story.parent_id)]
        return [(f"{other.commit}^", other.commit) for other in family if other.commit]

    async def _ask(
        self,
        role: Role,
        task: Task | None,
        workspace: Workspace,
        work: Work,
        tries: int,
        prompt: Callable[[str], str],
        parse: Callable[[dict[str, Any]], T],
        attached: Sequence[Path] = (),
    ) -> tuple[T | None, str]:
        """Runs agents until one gives a usable answer. Returns that, or what was wrong with the last try."""
        doing = f"  {task.id} review by" if task else "Planning with" if role == "plan" else "  Acceptance run by"
        failure, failed_tries, attempt = "", 0, 0
        while failed_tries < tries:
            agent = await self.fallbacks.wait_for_one(self.fallbacks.for_role(role))
            async with self._budget.share() as share:
                before = await workspace.open(work, owner_of(self._journal, task))
                attempt += 1
                self._journal.say(f"{doing} {agent}" + (f", attempt {attempt}" if attempt > 1 else ""))
                run = await self._run(
                    Assignment(agent, role, task, attempt, workspace, prompt(failure), parse, share, attached)
                )
            if role != "accept":  # an acceptance run has a slot of its own, which is thrown away
                await workspace.undo_run(before)
            if not run.error:
                return run.answer, ""
            if run.error.code == "interrupted":
                raise Interrupted
            if run.error.code not in UNAVAILABLE:
                failure, failed_tries = run.error.message, failed_tries + 1
                self._journal.say(f"  {run.error.code}: {failure}", "bad")
        return None, failure

    async def _run(self, assignment: Assignment) -> Run:
        """Runs the agent once, and notes what that has shown of its limits."""
        run = Run(assignment, self._journal, self._executor, self._job_files)
        await run.execute()
        self.fallbacks.note_result(assignment.agent, run.error)
        if run.adapter.is_on_paid_credits and self._job.options.max_cost is None:
            self.fallbacks.note_paid_credits(assignment.agent, run.adapter.resets_at)
        return run


def _logs_of(setback: Setback, folder: JobFolder) -> list[Path]:
    """Returns the logs of an earlier attempt that have anything in them."""
    logs = [folder.run(setback.run_id) / "stdout.log", folder.run(setback.run_id) / "stderr.log"]
    logs.append(folder.validation(setback.validation_id).with_suffix(".log"))
    return [path for path in logs if path.is_file() and path.stat().st_size]


def _denial(calls: Sequence[str], folder: Path) -> str:
    short = unique(one_line(call.replace(f"{folder}{os.sep}", ""), 60) for call in calls)
    advice = "To allow that, use --permissions full, and remove any rule against it from the CLI's own settings."
    return f"The agent was denied: {some(short)}. {advice} "
