"""What an agent run prints and answers, and what went wrong if it gave no answer."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable

from ..errors import UNAVAILABLE, AgentError, BadAnswer
from ..state.records import Usage
from ..system import files
from ..system.command import Exit
from ..system.executor import Follower
from ..system.logs import LineReader, Log
from ..system.steps import show_activity
from ..text import duration, one_line, printable
from . import answers
from .clis.adapter import Adapter, Launch

SILENCE_AFTER_ANSWER_SECONDS = 30
DEFAULT_IDLE_SECONDS = 20 * 60
_PIECE_CHARACTERS = 65536


class RunOutput(Follower):
    """Reads a run's logs as they grow, and tells the executor when to end the agent."""

    def __init__(
        self, adapter: Adapter, launch: Launch, logs: Sequence[Log], parse: Callable[[dict[str, Any]], Any]
    ) -> None:
        self.readable_log: Log | None = None
        self._adapter = adapter
        self._launch = launch
        self._stdout, self._stderr = logs
        self._lines = LineReader(self._stdout.reader)
        self._parse = parse
        self._written = 0
        self._last_output_at = time.monotonic()
        self._has_answered = False
        # A custom command may well print nothing until it is done.
        usual = DEFAULT_IDLE_SECONDS if adapter.FACTS.program else 0
        self._idle_limit = usual if launch.options.idle_timeout is None else launch.options.idle_timeout

    def catch_up(self) -> str:
        written = self._stdout.written + self._stderr.written
        if written != self._written:
            self._written = written
            self._read(final=False)
            self._last_output_at = time.monotonic()
        if not self._has_answered:
            with contextlib.suppress(BadAnswer):
                self._answer()
                self._has_answered, self._last_output_at = True, time.monotonic()
        silence = time.monotonic() - self._last_output_at
        if self._has_answered and silence > SILENCE_AFTER_ANSWER_SECONDS:
            return "answered"
        if self._adapter.is_hopeless or self._adapter.defect:
            return "hopeless"
        return "idle" if 0 < self._idle_limit < silence else ""

    def still_queued(self) -> None:
        self._last_output_at = time.monotonic()

    def after_cut(self) -> None:
        self._lines.skip_to_end()

    def conclude(self, ended: Exit) -> tuple[Any, AgentError | None]:
        """Reads the rest of the output. Returns either the answer or why there is none."""
        self._read(final=True)
        self.write_readable(self._stderr.tail().strip())
        answer, error = None, self._adapter.defect
        if ended.ended_for == "interrupted":
            error = AgentError("interrupted", "Ralph was stopped")
        try:
            answer = None if error else self._answer()
        except BadAnswer as flaw:
            error = ended.fault or self._diagnose(ended, flaw)
        if error and self._has_used_up_its_budget(error):
            error = AgentError("interrupted", "the budget ran out")  # That spends no retry.
        self.write_readable(f"Result: {error.code}: {error.message}" if error else "Result: answered")
        return answer, error

    def write_readable(self, text: str) -> None:
        if self.readable_log and text:
            # Cleaning up a line of megabytes in one piece would take many times its size in memory.
            for start in range(0, len(text), _PIECE_CHARACTERS):
                self.readable_log.write(files.to_bytes(printable(text[start : start + _PIECE_CHARACTERS])))
            self.readable_log.write(b"\n")

    def _read(self, final: bool) -> None:
        for block in self._lines.blocks(final):
            for text in filter(None, self._adapter.read(block)):
                show_activity(text[-2000:].rstrip().rpartition("\n")[2])
                self.write_readable(text)

    def _answer(self) -> Any:
        return self._parse(_answer_json(self._adapter, self._launch.output_path))

    def _diagnose(self, ended: Exit, flaw: BadAnswer) -> AgentError:
        """Returns why there is no usable answer. What keeps the agent from working at all comes first."""
        adapter, program = self._adapter, self._adapter.FACTS.program
        if ended.code in (126, 127) and program and not adapter.events:
            return AgentError("cli_missing", f"`{program}` is not on PATH, or cannot be started")
        errors = self._stderr.tail()
        output = errors if adapter.events or errors.strip() else self._stdout.tail()
        error = adapter.failure(None if ended.ended_for else ended.code, output)
        if error and error.code in UNAVAILABLE:
            return error
        if ended.ended_for == "timeout":
            limit = duration(self._launch.options.timeout)
            return AgentError("timeout", f"The run was ended after {limit} (--timeout).")
        if ended.ended_for == "idle":
            return AgentError("timeout", f"The run printed nothing for {duration(self._idle_limit)} (--idle-timeout).")
        return error or self._plain_failure(ended, output, flaw)

    def _plain_failure(self, ended: Exit, output: str, flaw: BadAnswer) -> AgentError:
        if ended.code != 0:
            how = f"died of {ended.signal}" if ended.signal else f"exited with status {ended.code}"
            return AgentError("execution_failed", f"The agent {how}. {one_line(output[-400:], 400)}".strip())
        where = "" if self._adapter.FACTS.program else " in the file that RALPH_OUTPUT_PATH names"
        return AgentError("malformed_result", f"The run ended without a valid result{where}: {flaw}.")

    def _has_used_up_its_budget(self, error: AgentError) -> bool:
        if error.code != "execution_failed" or self._launch.budget is None:
            return False
        cost = usage_of(self._adapter, self._launch.output_path).cost_usd
        return cost is not None and cost >= round(self._launch.budget, 4)  # agents are told it to four decimals


def usage_of(adapter: Adapter, answer_path: Path) -> Usage:
    """Returns the figures from the CLI's events, or if it has no events, those in the answer."""
    with contextlib.suppress(BadAnswer, AttributeError):
        if not adapter.events:
            stated = _answer_json(adapter, answer_path).get("usage", {})
            return answers.usage(stated.get("cost_usd"), stated.get("input_tokens"), stated.get("output_tokens"))
    return adapter.usage


def _answer_json(adapter: Adapter, path: Path) -> dict[str, Any]:
    if adapter.answer is not None:
        data = files.to_bytes(adapter.answer)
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
