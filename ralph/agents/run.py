"""One run: a fresh agent process, from its prompt to its checked answer, and its record in the job's folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..errors import AgentError
from ..state.job import Job, run_name
from ..state.journal import Journal
from ..state.records import ModelUsage, Role, RunRecord
from ..state.task import Task
from ..system import files
from ..system.codec import encode
from ..system.command import Access, Command, Exit
from ..system.executor import Executor
from ..system.logs import LineReader, Log
from ..system.steps import show_activity
from ..taskfile.job_files import JobFiles
from ..text import one_line, timestamp, unique
from ..verify.environment import project_environment, users_program
from ..workspace.workspace import Workspace
from .clis import Agent, parse_agents
from .clis.adapter import Adapter, Launch, Unanswered
from .handout import Handout
from .output import RunOutput, usage_of

# The run's own logs have the output in full, so its readable form need not.
MAX_READABLE_LOG_BYTES = 1024 * 1024
_QUESTION_SECONDS = 60


class Assignment(NamedTuple):
    agent: Agent
    role: Role
    task: Task | None
    attempt: int
    workspace: Workspace
    prompt: str
    parse: Callable[[dict[str, Any]], Any]  # reads the answer, or raises BadAnswer
    budget: float | None  # the run's share of --max-cost
    attached: Sequence[Path] = ()  # files of the job's folder that the prompt names, such as a patch or a log


class Run:
    """Once `execute` has returned, the run has either an `answer` or an `error`."""

    def __init__(self, assignment: Assignment, journal: Journal, executor: Executor, job_files: JobFiles) -> None:
        journal.job.run_count += 1
        self.id = run_name(journal.job.run_count)
        self.adapter = assignment.agent.adapter()
        self.answer: Any = None
        self.error: AgentError | None = None
        self._assignment = assignment
        self._journal = journal
        self._job = journal.job
        self._executor = executor
        self._paths = job_files.paths
        self._folder = journal.folder.run(self.id)
        # The agent gets a folder outside the checkout. What it leaves there is copied to the job's afterwards.
        self._agents_folder = executor.scratch / self.id
        self._handout = Handout(job_files, assignment.workspace, self._agents_folder)
        self._launch: Launch

    async def execute(self) -> None:
        """Runs the agent and records the run."""
        agent, role, task, attempt, workspace, *_ = self._assignment
        record = RunRecord(self.id, "running", task.id if task else None, role, str(agent), attempt, timestamp())
        files.remove_folder(self._agents_folder)  # an earlier agent may have left an answer here
        await self._hand_out_files()
        self._launch = self._make_launch()
        self._launch.scratch.mkdir(exist_ok=True)

        ended = await self._run_process(record)
        await self.adapter.after_run(self._launch, self._ask_cli)
        self._keep_files()
        if role == "work":
            self._handout.take_back_task_file(task)
        files.remove_folder(self._launch.scratch)
        files.remove_folder(self._agents_folder)

        record = record._replace(status=self._status(ended), exit_code=ended.code, signal=ended.signal)
        _close_record(self._journal, _with_usage(record, self.adapter, self._folder), self.error)
        if self.error:
            files.raise_if_disk_is_full(workspace.folder, self._folder, self._executor.scratch)

    async def _hand_out_files(self) -> None:
        if self._assignment.role == "accept":
            self._handout.hide_progress()
        else:
            self._handout.give([self._paths.job_folder / "plan.md", self._paths.progress])
        self._handout.give([*self._assignment.attached, *(Path(item.path) for item in self._job.inputs)])
        self._handout.give_task_file()
        if self.adapter.FACTS.refuses_ignored_files:
            await self._handout.copy_ignored()

    def _make_launch(self) -> Launch:
        job, agent, workspace = self._job, self._assignment.agent, self._assignment.workspace
        inputs = [item._replace(path=self._handout.for_agent(item.path)) for item in job.inputs]
        folders = [Path(item.path) for item in inputs if item.kind == "directory"]
        folders.append(workspace.root)  # the workspace may be one package of a monorepo
        outside = [folder for folder in folders if folder.is_dir() and not folder.is_relative_to(workspace.folder)]
        return Launch(
            role=self._assignment.role,
            options=job.options,
            folder=workspace.folder,
            run_folder=self._agents_folder,
            model=agent.model,
            arguments=job.options.agent_arg if agent.name == parse_agents(job.agent)[0].name else (),
            images=[item.path for item in inputs if item.kind == "image"],
            budget=self._assignment.budget,
            other_folders=unique(map(str, [self._agents_folder, *outside])),
            own_git=None if workspace.root == self._paths.root else workspace.root / ".git",
        )

    async def _run_process(self, record: RunRecord) -> Exit:
        agent, role, task, *_ = self._assignment
        self._write_prompt()
        log_paths = [self._folder / "stdout.log", self._folder / "stderr.log"]
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(open(self._launch.prompt_path, "rb"))
            logs = [stack.enter_context(Log(path)) for path in log_paths]
            output = RunOutput(self.adapter, self._launch, logs, self._parse)
            if readable_path := self._paths.next_readable_log():
                output.readable_log = stack.enter_context(Log(readable_path, MAX_READABLE_LOG_BYTES))
            output.write_readable(
                f"{self._job.id} {self.id}: {role} by {agent} on {task.label if task else self._job.title}"
            )
            self._open_record(record, log_paths)
            show_activity(f"{agent} is starting")
            try:
                await self.adapter.before_run(self._launch, self._ask_cli)
                ended = await self._executor.run(self._command(), stdin, logs, output)
            except Unanswered as failure:
                ended = Exit(fault=failure.error)
            self.answer, self.error = output.conclude(ended)
            if self._journal.store.repair(*log_paths):
                self._journal.say("The state folder was changed during the run, and has been restored.", "notice")
        return ended

    def _write_prompt(self) -> None:
        prompt = f"{self._handout.for_agent(self._assignment.prompt)}\n{self.adapter.how_to_answer(self._launch)}\n"
        files.write(self._launch.prompt_path, prompt, synced=False)
        self._journal.store.record(self._folder / "prompt.md", files.to_bytes(prompt))

    def _command(self) -> Command:
        _, role, task, attempt, workspace, *_ = self._assignment
        launch, facts = self._launch, self.adapter.FACTS
        env = {
            **project_environment(workspace.folder, workspace.environment(for_agent=True)),
            **facts.environment,
            **self.adapter.environment(launch),
            "RALPH_WORKSPACE_PATH": str(workspace.folder),
            "RALPH_PROMPT_PATH": str(self._launch.prompt_path),
            "RALPH_OUTPUT_PATH": str(launch.output_path),
            "RALPH_RUN_DIRECTORY_PATH": str(launch.run_folder),
            "RALPH_JOB_ID": self._job.id,
            "RALPH_TASK_ID": task.id if task else "",
            "RALPH_ATTEMPT": str(attempt),
            "RALPH_ROLE": role,
        }
        program, *arguments = self.adapter.argv(launch)
        argv = [users_program(program, workspace.folder), *arguments]
        access = workspace.access().with_own(launch.run_folder, launch.scratch)
        access = access._replace(is_read_only=launch.is_read_only, sign_in=facts.sign_in_files)
        return Command(argv, workspace.folder, env, self._job.options.timeout, access=access)

    async def _ask_cli(self, arguments: Sequence[str]) -> bytes:
        """Calls the CLI with other arguments, such as --version. Returns what it prints, or raises Unanswered."""
        facts, folder, path = self.adapter.FACTS, self._launch.folder, self._launch.scratch / "printed.json"
        argv = [users_program(facts.program, folder), *arguments]
        access = Access(folder, is_read_only=True, sign_in=facts.sign_in_files)
        command = Command(argv, folder, facts.environment, _QUESTION_SECONDS, access=access)
        files.write(path, "", synced=False)
        with Log(path) as printed, Log(self._launch.scratch / "errors.log") as errors:
            ended = await self._executor.run(command, None, [printed, errors])
            if ended.code != 0:
                raise Unanswered(ended.fault or _why_unanswered([facts.program, *arguments], ended, errors.tail()))
        return path.read_bytes()

    def _parse(self, answer: dict[str, Any]) -> Any:
        return self._assignment.parse(self._handout.for_user(answer, self._journal.secrets))

    def _status(self, ended: Exit) -> str:
        if self.error:
            return "interrupted" if ended.ended_for == "interrupted" else "failed"
        return getattr(self.answer, "status", "completed")

    def _keep_files(self) -> None:
        """Copies the agent's files to the job's folder, except links, which may lead to what the sandbox hides."""
        if self.adapter.answer is not None:
            files.write(self._launch.output_path, self.adapter.answer, synced=False)
        for path in self._agents_folder.rglob("*"):
            copy = self._folder / path.relative_to(self._agents_folder)
            is_ralphs = copy.exists() or path.is_relative_to(self._handout.copies)
            if path.is_file() and path.resolve() == path and not is_ralphs:
                files.copy(path, copy)
                self._journal.store.keep(copy)

    def _open_record(self, record: RunRecord, log_paths: Sequence[Path]) -> None:
        _write_record(self._journal, record)
        for path in log_paths:
            self._journal.store.keep(path)
        self._job.open_runs += (self.id,)
        if task := self._assignment.task:
            task.runs += (self.id,)
        self._journal.save()


def first_command(job: Job, run_folder: Path) -> list[str]:
    """Returns the command that `--dry-run` shows."""
    agent, options = parse_agents(job.agent)[0], job.options
    images = [item.path for item in job.inputs if item.kind == "image"]
    role: Role = "work" if job.tasks else "plan"
    folder = Path(job.workspace_path)
    launch = Launch(role, options, folder, run_folder, agent.model, options.agent_arg, images, options.max_cost)
    return agent.adapter().argv(launch)


def close_abandoned(journal: Journal) -> None:
    """Finishes the records of runs that a killed runner left open, and counts what they cost."""
    for run_id in journal.job.open_runs:
        folder = journal.folder.run(run_id)
        if not (record := files.read_record(RunRecord, folder / "run-record.json")):
            continue
        record = record._replace(id=run_id)
        if record.finished_at:
            _close_record(journal, record, None)
            continue
        task = _close_record(journal, _as_far_as_it_got(record, folder), AgentError("interrupted", "Ralph was killed"))
        if task and record.role == "work":
            task.note_setback("", "It was interrupted.")
    journal.job.open_runs = ()


def _as_far_as_it_got(record: RunRecord, folder: Path) -> RunRecord:
    adapter = parse_agents(record.agent)[0].adapter()
    with Log(folder / "stdout.log") as log, Log(folder / "stderr.log"):
        for block in LineReader(log.reader).blocks(final=True):
            list(adapter.read(block))
        last_sign_of_life = timestamp(os.fstat(log.file.fileno()).st_mtime)
    return _with_usage(record._replace(status="interrupted", finished_at=last_sign_of_life), adapter, folder)


def _with_usage(record: RunRecord, adapter: Adapter, folder: Path) -> RunRecord:
    name = parse_agents(record.agent)[0].name
    by_model = (ModelUsage(f"{name}:{one_line(model)}", usage) for model, usage in adapter.usage_by_model.items())
    return record._replace(usage=usage_of(adapter, folder / "result.json"), usage_by_model=tuple(by_model))


def _close_record(journal: Journal, record: RunRecord, error: AgentError | None) -> Task | None:
    """Counts the run's usage towards its job and its task. Returns that task."""
    job = journal.job
    if error:
        record = record._replace(error_code=error.code, error_message=error.message)
    _write_record(journal, record._replace(finished_at=record.finished_at or timestamp()))
    job.open_runs = tuple(run_id for run_id in job.open_runs if run_id != record.id)
    job.count_usage(record)
    task = next((task for task in job.tasks if task.id == record.task_id), None)
    if task:
        task.usage = task.usage.plus(record.usage)
    return task


def _write_record(journal: Journal, record: RunRecord) -> None:
    journal.store.record(journal.folder.run(record.id) / "run-record.json", files.to_json(encode(record)))


def _why_unanswered(argv: Sequence[str], ended: Exit, said: str) -> AgentError:
    message = f"`{' '.join(argv)}` failed: {one_line(said[-400:], 400) or ended.ended_for or ended.code}"
    if ended.ended_for:
        return AgentError("interrupted" if ended.ended_for == "interrupted" else "timeout", message)
    if ended.code in (126, 127):
        return AgentError("cli_missing", message)
    return AgentError("misconfigured", message, fix="make that command work, since the run is not safe without it")
