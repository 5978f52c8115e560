"""What the loop asks of agents: to plan, to work a task, to review the work, and to try the finished product."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..checks.job_checks import Checks
from ..errors import UNAVAILABLE, Interrupted, JobBlocked
from ..state.control import Control
from ..state.job import SPARE_TASKS
from ..state.journal import Journal
from ..state.records import READ_ONLY_ROLES, CheckResult, Role
from ..state.task import Task
from ..state.transitions import Outcome
from ..state.work import Work
from ..system.executor import Executor
from ..taskfile.job_files import JobFiles
from ..taskfile.plan import read_plan
from ..taskfile.project_files import ProjectFiles
from ..text import count, one_line, unique
from ..workspace.workspace import Workspace, owner_of
from ..workspace.workspaces import Workspaces
from . import answers, prompts
from .budget import Budget
from .clis import Agent
from .fallbacks import Fallbacks
from .handout import Handouts
from .launch import AgentCommands, Assignment
from .run import Runs

_TRIES = 2  # for a usable answer from a review or an acceptance run

T = TypeVar("T")


class Agents:
    def __init__(
        self,
        journal: Journal,
        control: Control,
        executor: Executor,
        files: ProjectFiles,
        job_files: JobFiles,
        workspaces: Workspaces,
        checks: Checks,
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._control = control
        self._files = files
        self._checks = checks
        self._fallbacks = Fallbacks(journal, control)
        self._budget = Budget(journal.job, control)
        commands, handouts = AgentCommands(journal, executor, workspaces), Handouts(journal.job, job_files)
        self._runs = Runs(journal, self._budget, executor, self._fallbacks, files, commands, handouts)

    def available_for(self, task: Task) -> Agent | None:
        """Returns the best agent that can work the task now."""
        return self._fallbacks.pick(self._fallbacks.for_task(task))

    async def wait_for(self, task: Task) -> None:
        """Waits until an agent can work the task. Raises JobBlocked if none will be back in time."""
        await self._fallbacks.wait_for_one(self._fallbacks.for_task(task))

    def close_abandoned_runs(self) -> None:
        """Finishes the records of runs that a killed runner left open, and counts what they cost."""
        self._runs.close_abandoned()

    def take_denials(self, task: Task) -> str:
        """Returns what the CLI last refused the task's agent and how to allow it, or an empty string."""
        return self._runs.denials.pop(task.id, "")

    async def work(self, agent: Agent, task: Task, workspace: Workspace) -> Outcome:
        """Runs the agent on the task once. What it changes stays in the workspace, for the caller to capture."""
        assert task.work
        async with self._budget.share() as share:
            task.attempts += 1
            self._journal.say(f"  {task.id} attempt {task.attempts} with {agent}")
            workspace.owner = owner_of(self._journal, task)
            task.work = await workspace.begin_run(task.work)
            prompt = prompts.work(self._job, task, workspace, self._files, self._checks.already_red())
            records = [log for each in task.setbacks for log in prompts.logs_of(each, self._files.job_folder)]
            records += [Path(task.work.conflict_patch)] if task.work.conflict_patch else []
            assignment = Assignment(agent, "work", task, task.attempts, prompt, share, records)
            result, error = await self._runs.run(assignment, workspace, partial(answers.work_result, task_id=task.id))
        if error and error.code in UNAVAILABLE:
            self._control.iterations -= 1
        else:
            self._fallbacks.note_choice(task, agent)
        if result:
            task.summary = result.summary[:4000]
            task.user_checks = unique((*task.user_checks, *(text[:2000] for text in result.user_checks[:50])))
            task.evidence = result.evidence or task.evidence
            task.hints = tuple(text[:500] for text in result.validation_hints[:20])
        return Outcome(result, error)

    async def accept(self, workspace: Workspace, tip: Work) -> tuple[answers.Tried | None, str]:
        """Has an agent try the product against the request. Returns what it found, or why it gave no answer."""
        # A Markdown file may ask for more than its stories. A JSON one adds only ticks and agents' notes.
        task_file = None if self._files.json_folder else self._files.task_file
        prompt = partial(prompts.accept, self._job, workspace.folder, task_file)
        parse = partial(answers.acceptance_result, phase=self._job.phases[-1])
        tried, failure = await self._ask("accept", None, workspace, tip, _TRIES, prompt, parse)
        return tried, f"The acceptance run gave no usable answer. {failure}"

    async def plan(self, workspace: Workspace, found: Work) -> None:
        job, tries = self._job, self._job.options.max_retries + 1
        prompt = partial(prompts.plan, job, workspace.folder, self._checks.already_red())
        plan, failure = await self._ask("plan", None, workspace, found, tries, prompt, read_plan)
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
            await workspace.trees.write_patch(ranges, patch)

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
        records: Sequence[Path] = (),
    ) -> tuple[T | None, str]:
        """Returns the answer, or what was wrong with the last try."""
        failure, failed_tries, attempt = "", 0, 0
        while failed_tries < tries:
            agent = await self._fallbacks.wait_for_one(self._fallbacks.for_role(role))
            async with self._budget.share() as share:
                before = await workspace.open(work, owner_of(self._journal, task))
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
