"""One run: a fresh agent process, from its placeholders on disk to its checked answer."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, Callable, NamedTuple, TypeVar

from ..adapters import Agent, custom, parse_agents
from ..adapters.base import Launch, Transcript, read_stream
from ..checks.environment import project_environment, users_program
from ..model.answers import BadAnswer
from ..model.codec import encode
from ..model.job import Task, run_name
from ..model.records import UNAVAILABLE, AgentError, Role, RunRecord
from ..model.text import timestamp, unique
from ..system import files
from ..system.executor import Command, Executor, Exit
from ..system.logs import LineReader, Log
from ..system.steps import show_activity
from ..workspace.base import Workspace
from .agents import Agents
from .budget import Budget
from .journal import Journal
from .project_files import ProjectFiles
from .run_output import RunOutput, usage_of

# The run's own logs have the output in full, so its readable form need not.
MAX_READABLE_LOG_BYTES = 1024 * 1024

T = TypeVar("T")


class Assignment(NamedTuple):
    agent: Agent
    role: Role
    task: Task | None
    attempt: int
    prompt: str
    budget: float | None  # its share of --max-cost


class Runs:
    def __init__(
        self, journal: Journal, budget: Budget, executor: Executor, agents: Agents, files: ProjectFiles
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._store = journal.store
        self._budget = budget
        self._executor = executor
        self._agents = agents
        self._files = files

    async def run(
        self, assignment: Assignment, workspace: Workspace, parse: Callable[[dict[str, Any]], T]
    ) -> tuple[T | None, AgentError | None]:
        """Either the answer or why there is none."""
        agent, role, task, attempt, _, share = assignment
        whole_budget = self._job.budget_left
        self._job.run_count += 1
        run_id = run_name(self._job.run_count)
        record = RunRecord(run_id, "running", task.id if task else None, role, str(agent), attempt, timestamp())
        launch = self._launch(assignment, self._journal.folder.run(run_id), workspace.folder)
        command = self._prepare(assignment, launch, record, workspace)
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(open(launch.prompt_path, "rb"))
            logs = [stack.enter_context(Log(path)) for path in launch.log_paths]
            output = RunOutput(agent, self._job.options, logs, launch.output_path, parse)
            if readable_path := self._files.next_readable_log():
                output.readable_log = stack.enter_context(Log(readable_path, MAX_READABLE_LOG_BYTES))
            output.write_readable(
                f"{self._job.id} {run_id}: {role} by {agent} on {task.label if task else self._job.title}"
            )
            self._open_record(run_id, launch, task)
            show_activity(f"{agent} is starting")
            ended = await self._executor.run(command, stdin, logs, output)
            output.finish()
            if self._store.repair(launch.prompt_path, *launch.log_paths):
                self._journal.say("The state folder was changed during the run, and has been restored.", "notice")
            answer, error = _conclude(output, ended)
            if error and share is not None and error.code not in UNAVAILABLE and "maximum budget" in error.message:
                self._budget.note_used_up(share, whole_budget)
                error = AgentError("interrupted", "the budget ran out")
            output.write_readable(f"Result: {error.code}: {error.message}" if error else "Result: answered")
        if output.transcript.answer is not None:
            files.write(launch.output_path, output.transcript.answer)
        self._store.keep(launch.output_path)
        usage = usage_of(output.transcript, launch.output_path)
        record = record._replace(status=_status(answer, ended), exit_code=ended.code, signal=ended.signal, usage=usage)
        self._close_record(record, error, task)
        if error:
            files.raise_if_disk_is_full(workspace.folder, launch.run_folder)
        self._agents.note_result(agent, error)
        if error and error.code in UNAVAILABLE:
            self._journal.say(f"{agent} is unavailable ({error.code}): {error.message}", "notice")
        return answer, error

    def _launch(self, assignment: Assignment, run_folder: Path, folder: Path) -> Launch:
        options, agent = self._job.options, assignment.agent
        return Launch(
            role=assignment.role,
            run_folder=run_folder,
            model=agent.model,
            full_permissions=options.permissions == "full",
            arguments=options.agent_arg if agent.name == self._agents.workers[0].name else (),
            inputs=self._job.inputs,
            other_folders=self._folders_outside(folder),
            budget=assignment.budget,
            custom_command=_with_users_program(options.agent_cmd or os.environ.get(custom.VARIABLE, ""), folder),
        )

    def _folders_outside(self, workspace: Path) -> tuple[str, ...]:
        """Those that the prompt points into."""
        folders = [self._journal.folder.path]
        inputs = [item for item in self._job.inputs if item.path != self._job.options.tasks]
        folders += [Path(item.path) if item.kind == "directory" else Path(item.path).parent for item in inputs]
        if self._files.task_file:
            folders.append(self._files.task_file.parent)
        return unique(str(folder) for folder in folders if not folder.is_relative_to(workspace) and folder.is_dir())

    def _prepare(self, assignment: Assignment, launch: Launch, record: RunRecord, workspace: Workspace) -> Command:
        adapter = assignment.agent.adapter
        invocation = adapter.execute(launch)
        shutil.rmtree(launch.run_folder, ignore_errors=True)  # an earlier agent may have left a result here
        self._store.record(launch.prompt_path, adapter.prepare_prompt(assignment.prompt, launch))
        for path, content in invocation.files.items():
            self._store.record(path, content)
        self._write_record(record)
        env = {
            **project_environment(workspace.folder, workspace.environment(for_agent=True)),
            **invocation.env,
            "RALPH_WORKSPACE_PATH": str(workspace.folder),
            "RALPH_PROMPT_PATH": str(launch.prompt_path),
            "RALPH_OUTPUT_PATH": str(launch.output_path),
            "RALPH_RUN_DIRECTORY_PATH": str(launch.run_folder),
            "RALPH_JOB_ID": self._job.id,
            "RALPH_TASK_ID": record.task_id or "",
            "RALPH_ATTEMPT": str(record.attempt),
            "RALPH_ROLE": record.role,
        }
        program, *arguments = invocation.argv
        argv = [users_program(program, workspace.folder), *arguments]
        return Command(argv, workspace.folder, env, self._job.options.timeout)

    def _write_record(self, record: RunRecord) -> None:
        self._store.record(self._journal.folder.run(record.id) / "run-record.json", files.to_json(encode(record)))

    def _open_record(self, run_id: str, launch: Launch, task: Task | None) -> None:
        for path in launch.log_paths:
            self._store.keep(path)
        self._job.open_runs += (run_id,)
        if task:
            task.runs += (run_id,)
        self._journal.save()

    def _close_record(self, record: RunRecord, error: AgentError | None, task: Task | None) -> None:
        if error:
            record = record._replace(error_code=error.code, error_message=error.message)
        self._write_record(record._replace(finished_at=record.finished_at or timestamp()))
        self._job.open_runs = tuple(run_id for run_id in self._job.open_runs if run_id != record.id)
        self._job.usage = self._job.usage.plus(record.usage)
        if task:
            task.usage = task.usage.plus(record.usage)

    def close_abandoned(self) -> None:
        """Finishes the records of runs that a killed runner left open, and counts what they cost."""
        for run_id in self._job.open_runs:
            folder = self._journal.folder.run(run_id)
            if not (record := files.read_record(RunRecord, folder / "run-record.json")):
                continue
            task = next((task for task in self._job.tasks if task.id == record.task_id), None)
            if record.finished_at:
                self._close_record(record._replace(id=run_id), None, task)
            else:
                error = AgentError("interrupted", "Ralph was killed")
                self._close_record(_as_far_as_it_got(record._replace(id=run_id), folder), error, task)
        self._job.open_runs = ()


def _conclude(output: RunOutput[Any], ended: Exit) -> tuple[Any, AgentError | None]:
    if ended.ended_for == "interrupted":
        return None, AgentError("interrupted", "Ralph was stopped")
    try:
        return output.answer(), None
    except BadAnswer as flaw:
        return None, output.diagnose(ended, flaw)


def _with_users_program(command: str, folder: Path) -> str:
    """The agent is the first word of the command, and the project's own programs must not stand in for it."""
    first_word = r"^(\s*(?:exec +)?)([\w.+-]+)(?=\s|$)"
    return re.sub(first_word, lambda found: found[1] + shlex.quote(users_program(found[2], folder)), command)


def _status(answer: object, ended: Exit) -> str:
    if answer is None:
        return "interrupted" if ended.ended_for == "interrupted" else "failed"
    return getattr(answer, "status", "completed")


def _as_far_as_it_got(record: RunRecord, folder: Path) -> RunRecord:
    adapter, transcript = parse_agents(record.agent)[0].adapter, Transcript()
    with Log(folder / "stdout.log") as log, Log(folder / "stderr.log"):
        for block in LineReader(log.file).blocks(final=True):
            list(read_stream(adapter, block, transcript))
        last_sign_of_life = timestamp(os.fstat(log.file.fileno()).st_mtime)
    usage = usage_of(transcript, folder / "result.json")
    return record._replace(status="interrupted", finished_at=last_sign_of_life, usage=usage)
