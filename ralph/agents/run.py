"""One run: a fresh agent process, from its placeholders on disk to its checked answer."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..errors import UNAVAILABLE, AgentError, BadAnswer
from ..state.job import run_name
from ..state.journal import Journal
from ..state.records import ModelUsage, RunRecord
from ..state.task import Task
from ..system import files
from ..system.codec import encode
from ..system.command import Exit
from ..system.executor import Executor
from ..system.logs import LineReader, Log
from ..system.steps import show_activity
from ..taskfile.project_files import ProjectFiles
from ..text import one_line, some, timestamp, unique
from ..workspace.workspace import Workspace
from .budget import Budget
from .clis import parse_agents
from .clis.adapter import Transcript, read_stream
from .fallbacks import Fallbacks
from .handout import HANDOUTS, Handouts
from .launch import AgentCommands, Assignment
from .output import RunOutput, usage_of

# The run's own logs have the output in full, so its readable form need not.
MAX_READABLE_LOG_BYTES = 1024 * 1024

T = TypeVar("T")


class Runs:
    def __init__(
        self,
        journal: Journal,
        budget: Budget,
        executor: Executor,
        fallbacks: Fallbacks,
        files: ProjectFiles,
        commands: AgentCommands,
        handouts: Handouts,
    ) -> None:
        self._journal = journal
        self._job = journal.job
        self._store = journal.store
        self._secrets = journal.secrets
        self._budget = budget
        self._executor = executor
        self._fallbacks = fallbacks
        self._files = files
        self._commands = commands
        self._handouts = handouts
        self.denials: dict[str, str] = {}  # by task: what the CLI last refused its agent, and how to allow that

    async def run(
        self, assignment: Assignment, workspace: Workspace, parse: Callable[[dict[str, Any]], T]
    ) -> tuple[T | None, AgentError | None]:
        """Either the answer or why there is none."""
        agent, role, task, attempt, _, share, records = assignment
        whole_budget = self._job.budget_left
        self._job.run_count += 1
        run_id = run_name(self._job.run_count)
        record = RunRecord(run_id, "running", task.id if task else None, role, str(agent), attempt, timestamp())
        # The agent's own folder is outside the checkout. What it leaves there is copied to the job's afterwards.
        own_folder, folder = self._executor.scratch / run_id, self._journal.folder.run(run_id)
        files.remove_folder(own_folder)  # an earlier agent may have left a result here
        handout = self._handouts.give(workspace, own_folder, records, with_progress=role != "accept")
        launch = await self._commands.launch(assignment, own_folder, workspace.folder, handout)
        command = self._commands.prepare(assignment, launch, workspace, handout)
        log_paths = [folder / "stdout.log", folder / "stderr.log"]
        self._store.record(folder / "prompt.md", launch.prompt_path.read_bytes())
        self._write_record(record)
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(open(launch.prompt_path, "rb"))
            logs = [stack.enter_context(Log(path)) for path in log_paths]
            output = RunOutput(
                agent,
                self._job.options,
                logs,
                launch.output_path,
                lambda answer: parse(handout.in_checkout(answer, self._secrets)),
            )
            if readable_path := self._files.next_readable_log():
                output.readable_log = stack.enter_context(Log(readable_path, MAX_READABLE_LOG_BYTES))
            output.write_readable(
                f"{self._job.id} {run_id}: {role} by {agent} on {task.label if task else self._job.title}"
            )
            self._open_record(run_id, log_paths, task)
            show_activity(f"{agent} is starting")
            if launch.obstacle:
                ended = Exit(fault=launch.obstacle)
            else:
                ended = await self._executor.run(command, stdin, logs, output)
            output.finish()
            if self._store.repair(*log_paths):
                self._journal.say("The state folder was changed during the run, and has been restored.", "notice")
            answer, error = _conclude(output, ended)
            if error and share is not None and error.code not in UNAVAILABLE and "maximum budget" in error.message:
                self._budget.note_used_up(share, whole_budget)
                error = AgentError("interrupted", "the budget ran out")
            output.write_readable(f"Result: {error.code}: {error.message}" if error else "Result: answered")
        if output.transcript.answer is not None:
            files.write(launch.output_path, output.transcript.answer, synced=False)
        await agent.adapter.after_run(launch, output.transcript, self._commands.asking(agent, launch, workspace.folder))
        self._keep_files(own_folder, folder)
        if role == "work":
            self._handouts.take_back(handout, task)
        if role == "work" and task and output.transcript.denied_calls:
            self.denials[task.id] = _denial(output.transcript, workspace.folder)
        files.remove_folder(launch.scratch)
        files.remove_folder(own_folder)
        record = record._replace(status=_status(answer, ended), exit_code=ended.code, signal=ended.signal)
        self._close_record(_with_usage(record, output.transcript, folder / "result.json"), error, task)
        if error:
            files.raise_if_disk_is_full(workspace.folder, folder, self._executor.scratch)
        self._fallbacks.note_result(agent, error)
        if output.transcript.is_on_paid_credits and self._job.options.max_cost is None:
            self._fallbacks.note_paid_credits(agent, output.transcript.resets_at)
        if error and error.code in UNAVAILABLE and error.code != "launcher_failed":
            self._journal.say(f"{agent} is unavailable ({error.code}): {error.message}", "notice")
        return answer, error

    def _keep_files(self, own_folder: Path, folder: Path) -> None:
        """A link may lead to what the sandbox hides, and Ralph's own files are not an agent's to replace."""
        for path in own_folder.rglob("*"):
            copy, is_handout = folder / path.relative_to(own_folder), path.is_relative_to(own_folder / HANDOUTS)
            if path.is_file() and path.resolve() == path and not (is_handout or copy.exists()):
                files.copy(path, copy)
                self._store.keep(copy)

    def _write_record(self, record: RunRecord) -> None:
        self._store.record(self._journal.folder.run(record.id) / "run-record.json", files.to_json(encode(record)))

    def _open_record(self, run_id: str, log_paths: list[Path], task: Task | None) -> None:
        for path in log_paths:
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
        self._job.count_usage(record)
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
                if task and record.role == "work":
                    task.note_setback("", "It was interrupted.")
        self._job.open_runs = ()


def _conclude(output: RunOutput[Any], ended: Exit) -> tuple[Any, AgentError | None]:
    if ended.ended_for == "interrupted":
        return None, AgentError("interrupted", "Ralph was stopped")
    if output.transcript.defect:
        return None, output.transcript.defect
    try:
        return output.answer(), None
    except BadAnswer as flaw:
        return None, ended.fault or output.diagnose(ended, flaw)


def _denial(transcript: Transcript, folder: Path) -> str:
    calls = unique(one_line(call.replace(f"{folder}{os.sep}", ""), 60) for call in transcript.denied_calls)
    advice = "To allow that, use --permissions full, and remove any rule against it from the CLI's own settings."
    return f"The agent was denied: {some(calls)}. {advice} "


def _with_usage(record: RunRecord, transcript: Transcript, answer_path: Path) -> RunRecord:
    name = parse_agents(record.agent)[0].name
    by_model = (ModelUsage(f"{name}:{one_line(model)}", usage) for model, usage in transcript.usage_by_model.items())
    return record._replace(usage=usage_of(transcript, answer_path), usage_by_model=tuple(by_model))


def _status(answer: object, ended: Exit) -> str:
    if answer is None:
        return "interrupted" if ended.ended_for == "interrupted" else "failed"
    return getattr(answer, "status", "completed")


def _as_far_as_it_got(record: RunRecord, folder: Path) -> RunRecord:
    adapter, transcript = parse_agents(record.agent)[0].adapter, Transcript()
    with Log(folder / "stdout.log") as log, Log(folder / "stderr.log"):
        for block in LineReader(log.reader).blocks(final=True):
            list(read_stream(adapter, block, transcript))
        last_sign_of_life = timestamp(os.fstat(log.file.fileno()).st_mtime)
    record = record._replace(status="interrupted", finished_at=last_sign_of_life)
    return _with_usage(record, transcript, folder / "result.json")
