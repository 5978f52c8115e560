"""One run: a fresh agent process, from its placeholders on disk to its checked answer."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path
from typing import IO, Any, Callable, TypeVar

from ..adapters import CUSTOM, Agent, parse_agents
from ..adapters.base import Launch, Transcript, read_stream
from ..model import answers
from ..model.answers import BadAnswer
from ..model.codec import encode
from ..model.job import Task
from ..model.records import UNAVAILABLE, AgentError, Role, RunRecord, Usage
from ..model.text import duration, one_line, printable, some, timestamp, unique
from ..state.folder import read_record
from ..system import files
from ..system.git import AGENT_REFLOG_ACTION
from ..system.processes import Exit
from .session import Session

SILENCE_AFTER_ANSWER_SECONDS = 30
DEFAULT_IDLE_SECONDS = 20 * 60
_PIECE_CHARACTERS = 65536

T = TypeVar("T")


def _read_answer(transcript: Transcript, path: Path) -> dict[str, Any]:
    if transcript.answer is not None:
        data = files.to_bytes(transcript.answer)
    elif path.is_file():
        with open(path, "rb") as file:
            data = file.read(answers.MAX_ANSWER_BYTES + 1)
    else:
        raise BadAnswer("there is none")
    if len(data) > answers.MAX_ANSWER_BYTES:
        raise BadAnswer("it is over the limit of 1 MB")
    answer = files.json_or_none(data)
    if not isinstance(answer, dict):
        raise BadAnswer("it is not a JSON object" if data.strip() else "there is none")
    return answer


def _usage(transcript: Transcript, path: Path) -> Usage:
    """The CLI's own figures, else those in the answer."""
    with contextlib.suppress(BadAnswer, AttributeError):
        if not transcript.events:
            return answers.usage(*map(_read_answer(transcript, path).get("usage", {}).get, Usage._fields))
    return transcript.usage


class _Follower:
    """Reads a run's output as it comes, and says when the run should be ended."""

    def __init__(self, session: Session, agent: Agent, logs: list[IO[bytes]], has_answer: Callable[[], bool]) -> None:
        self.transcript = Transcript()
        self._session = session
        self._adapter = agent.adapter
        self._logs = logs
        self._lines = files.LineReader(logs[0])
        self._has_answer = has_answer
        idle = session.options.idle_timeout
        self.idle_limit = (0 if agent.name == CUSTOM else DEFAULT_IDLE_SECONDS) if idle is None else idle
        self._size, self._last_output, self._answered = 0, time.monotonic(), False
        self.readable: IO[bytes] | None = None

    def read(self, final: bool = False) -> None:
        for block in self._lines.blocks(final):
            for text in filter(None, read_stream(self._adapter, block, self.transcript)):
                self._session.doing(text[-2000:].rstrip().rpartition("\n")[2])
                self.write(text)

    def write(self, text: str) -> None:
        if self.readable and text:
            # In pieces, because cleaning up a line of megabytes would take many times its size.
            for start in range(0, len(text), _PIECE_CHARACTERS):
                self.readable.write(files.to_bytes(printable(text[start : start + _PIECE_CHARACTERS])))
            self.readable.write(b"\n")

    def __call__(self) -> str:
        size = sum(os.fstat(log.fileno()).st_size for log in self._logs)
        if size != self._size:
            self._size, self._last_output = size, time.monotonic()
            self.read()
        if not self._answered and self._has_answer():
            self._answered, self._last_output = True, time.monotonic()
        silence = time.monotonic() - self._last_output
        if self._answered and silence > SILENCE_AFTER_ANSWER_SECONDS:
            return "answered"
        return "hopeless" if self.transcript.hopeless else "idle" if 0 < self.idle_limit < silence else ""


async def run_agent(
    session: Session,
    agent: Agent,
    role: Role,
    task: Task | None,
    folder: Path,
    attempt: int,
    prompt: str,
    parse: Callable[[dict[str, Any]], T],
) -> tuple[T | None, AgentError | None]:
    """Either the answer or why there is none."""
    job, store, options = session.job, session.store, session.options
    job.run_count += 1
    record = RunRecord(
        str(job.last_run_id), "running", task.id if task else None, role, str(agent), attempt, timestamp()
    )
    run_folder = session.folder.run(record.id)
    shutil.rmtree(run_folder, ignore_errors=True)  # an earlier agent may have left a result here
    launch = Launch(
        role,
        run_folder,
        agent.model,
        options.permissions == "full",
        options.agent_arg if agent.name == session.workers[0].name else (),
        job.inputs,
        _other_folders(session, folder),
        session.budget_left,
        options.agent_cmd,
    )
    invocation = agent.adapter.execute(launch)
    prompt_path, stdout_path, stderr_path = (run_folder / name for name in ("prompt.md", "stdout.log", "stderr.log"))
    placeholders = {prompt_path: agent.adapter.prepare_prompt(prompt, launch), **invocation.files}
    for path, content in placeholders.items():
        store.record(path, content)
    files.write(run_folder / "run-record.json", files.to_json(encode(record)))
    env = {
        **invocation.env,
        "RALPH_WORKSPACE_PATH": str(folder),
        "RALPH_PROMPT_PATH": str(prompt_path),
        "RALPH_OUTPUT_PATH": str(launch.output_path),
        "RALPH_RUN_DIRECTORY_PATH": str(run_folder),
        "RALPH_JOB_ID": job.id,
        "RALPH_TASK_ID": task.id if task else "",
        "RALPH_ATTEMPT": str(attempt),
        "RALPH_ROLE": role,
        "GIT_REFLOG_ACTION": AGENT_REFLOG_ACTION,
    }

    def answer() -> T:
        return parse(_read_answer(follower.transcript, launch.output_path))

    def has_answer() -> bool:
        with contextlib.suppress(BadAnswer):
            return answer() is not None
        return False

    with contextlib.ExitStack() as stack:
        stdin = stack.enter_context(open(prompt_path, "rb"))
        logs: list[IO[bytes]] = [
            stack.enter_context(open(path, "a+b", buffering=0)) for path in (stdout_path, stderr_path)
        ]
        store.keep(stdout_path)
        store.keep(stderr_path)
        follower = _Follower(session, agent, logs, has_answer)
        if readable := session.paperwork.open_readable_log():
            follower.readable = stack.enter_context(readable)
        follower.write(f"{job.id} {record.id}: {role} by {agent} on {task.label if task else job.title}")
        job.open_runs += (record.id,)
        if task:
            task.runs += (record.id,)
        session.save()
        session.doing(f"{agent} is starting")
        streams = (stdin, logs[0], logs[1])
        ended = await session.supervisor.run(invocation.argv, folder, env, streams, options.timeout, follower)
        follower.read(final=True)
        errors = files.tail(logs[1])
        output = errors if follower.transcript.events or errors.strip() else files.tail(logs[0])
        follower.write(errors.strip())
        if store.repair(prompt_path, stdout_path):
            session.say("The state folder was changed during the run, and has been restored.", "notice")
        value, error = None, None
        try:
            value = answer()
        except BadAnswer as flaw:
            error = _diagnose(session, agent, follower, ended, output, str(flaw))
        if ended.ended_for == "interrupted":
            value, error = None, AgentError("interrupted", "Ralph was stopped")
        follower.write(f"Result: {error.code}: {error.message}" if error else "Result: answered")
    if follower.transcript.answer is not None:
        files.write(launch.output_path, follower.transcript.answer)
    store.keep(launch.output_path)
    session.availability.report(agent, error)
    unanswered = "interrupted" if ended.ended_for == "interrupted" else "failed"
    status = unanswered if error else getattr(value, "status", "completed")
    record = record._replace(status=status, exit_code=ended.code, signal=ended.signal)
    _close(session, record._replace(usage=_usage(follower.transcript, launch.output_path)), error)
    if error and error.code in UNAVAILABLE:
        session.say(f"{agent} is unavailable ({error.code}): {error.message}", "notice")
    return value, error


def _other_folders(session: Session, folder: Path) -> tuple[str, ...]:
    inputs = (Path(item.path) if item.kind == "directory" else Path(item.path).parent for item in session.job.inputs)
    task_file = session.paperwork.task_file
    places = [session.folder.path, *inputs, *([task_file.parent] if task_file else [])]
    return unique(str(place) for place in places if not place.is_relative_to(folder) and place.is_dir())


def _diagnose(session: Session, agent: Agent, follower: _Follower, ended: Exit, output: str, flaw: str) -> AgentError:
    transcript = follower.transcript
    error = agent.adapter.normalize_error(transcript, None if ended.ended_for else ended.code, output)
    if ended.code in (126, 127) and agent.adapter.FACTS.program and not transcript.events:
        return AgentError("cli_missing", f"`{agent.adapter.FACTS.program}` is not on PATH, or cannot be started")
    if error and error.code == "cli_missing" and session.options.parallel > 1:
        return error._replace(message=f"{error.message} (a worktree of --parallel holds only committed files)")
    if error and error.code in UNAVAILABLE:
        return error
    if session.options.max_cost is not None and error and "maximum budget" in error.message:
        session.halt("max_cost")
        return AgentError("interrupted", "the budget ran out")
    if ended.ended_for == "timeout":
        error = AgentError("timeout", f"The run was ended after {duration(session.options.timeout)} (--timeout).")
    elif ended.ended_for == "idle":
        error = AgentError("timeout", f"The run printed nothing for {duration(follower.idle_limit)} (--idle-timeout).")
    elif not error and ended.code != 0:
        how = f"died of {ended.signal}" if ended.signal else f"exited with status {ended.code}"
        error = AgentError("execution_failed", f"The agent {how}. {one_line(output[-400:], 400)}".strip())
    where = " in the file that RALPH_OUTPUT_PATH names" if agent.name == CUSTOM else ""
    error = error or AgentError("malformed_result", f"The run ended without a valid result{where}: {flaw}.")
    denied = f" These tools were denied: {some(unique(transcript.denied_tools))}." if transcript.denied_tools else ""
    return error._replace(message=error.message + denied)


def _close(session: Session, record: RunRecord, error: AgentError | None) -> None:
    job = session.job
    if error:
        record = record._replace(error_code=error.code, error_message=error.message)
    record = record._replace(finished_at=record.finished_at or timestamp())
    session.store.record(session.folder.run(record.id) / "run-record.json", files.to_json(encode(record)))
    job.open_runs = tuple(name for name in job.open_runs if name != record.id)
    job.usage = job.usage.plus(record.usage)
    for task in job.tasks if any(record.usage) else ():
        if task.id == record.task_id:
            task.usage = task.usage.plus(record.usage)


def close_abandoned(session: Session) -> None:
    """Finishes the records of runs that a killed runner left open, and counts what they cost."""
    for run_id in session.job.open_runs:
        folder = session.folder.run(run_id)
        record = read_record(RunRecord, folder / "run-record.json")
        if record and record.finished_at:
            _close(session, record._replace(id=run_id), None)
        elif record:
            transcript = Transcript()
            with open(folder / "stdout.log", "a+b") as log:
                for block in files.LineReader(log).blocks(final=True):
                    list(read_stream(parse_agents(record.agent)[0].adapter, block, transcript))
                last_sign_of_life = timestamp(os.fstat(log.fileno()).st_mtime)
            spent = _usage(transcript, folder / "result.json")
            record = record._replace(id=run_id, status="interrupted", finished_at=last_sign_of_life, usage=spent)
            _close(session, record, AgentError("interrupted", "Ralph was killed"))
    session.job.open_runs = ()
