"""What an agent run prints and answers, and what went wrong if it gave no answer."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, Generic, TypeVar

from ..errors import UNAVAILABLE, AgentError, BadAnswer
from ..state.records import Usage
from ..state.settings import Options
from ..system import files
from ..system.command import Exit
from ..system.executor import Follower
from ..system.logs import LineReader, Log
from ..system.steps import show_activity
from ..text import duration, one_line, printable
from . import answers
from .clis import CUSTOM, Agent
from .clis.adapter import Transcript, read_stream

SILENCE_AFTER_ANSWER_SECONDS = 30
DEFAULT_IDLE_SECONDS = 20 * 60
_PIECE_CHARACTERS = 65536

T = TypeVar("T")


def read_answer(transcript: Transcript, path: Path) -> dict[str, Any]:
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


def usage_of(transcript: Transcript, answer_path: Path) -> Usage:
    """The CLI's own figures, else those in the answer."""
    with contextlib.suppress(BadAnswer, AttributeError):
        if not transcript.events:
            stated = read_answer(transcript, answer_path).get("usage", {})
            return answers.usage(stated.get("cost_usd"), stated.get("input_tokens"), stated.get("output_tokens"))
    return transcript.usage


class RunOutput(Follower, Generic[T]):
    def __init__(
        self,
        agent: Agent,
        options: Options,
        logs: Sequence[Log],
        answer_path: Path,
        parse: Callable[[dict[str, Any]], T],
    ) -> None:
        self.transcript = Transcript()
        self.readable_log: Log | None = None
        self._agent = agent
        self._options = options
        self._stdout, self._stderr = logs
        self._lines = LineReader(self._stdout.reader)
        self._answer_path = answer_path
        self._parse = parse
        self._written = 0
        self._last_output_at = time.monotonic()
        self._has_answered = False

    @property
    def _idle_limit(self) -> float:
        if self._options.idle_timeout is not None:
            return self._options.idle_timeout
        return 0 if self._agent.name == CUSTOM else DEFAULT_IDLE_SECONDS

    def catch_up(self) -> str:
        written = self._stdout.written + self._stderr.written
        if written != self._written:
            self._written = written
            self._read(final=False)
            self._last_output_at = time.monotonic()
        if not self._has_answered and self._has_answer():
            self._has_answered, self._last_output_at = True, time.monotonic()
        silence = time.monotonic() - self._last_output_at
        if self._has_answered and silence > SILENCE_AFTER_ANSWER_SECONDS:
            return "answered"
        if self.transcript.hopeless or self.transcript.defect:
            return "hopeless"
        return "idle" if 0 < self._idle_limit < silence else ""

    def still_queued(self) -> None:
        self._last_output_at = time.monotonic()

    def after_cut(self) -> None:
        self._lines.skip_to_end()

    def finish(self) -> None:
        self._read(final=True)
        self.write_readable(self._stderr.tail().strip())

    def _read(self, final: bool) -> None:
        for block in self._lines.blocks(final):
            for text in filter(None, read_stream(self._agent.adapter, block, self.transcript)):
                show_activity(text[-2000:].rstrip().rpartition("\n")[2])
                self.write_readable(text)

    def write_readable(self, text: str) -> None:
        if self.readable_log and text:
            # In pieces, because cleaning up a line of megabytes would take many times its size.
            for start in range(0, len(text), _PIECE_CHARACTERS):
                self.readable_log.write(files.to_bytes(printable(text[start : start + _PIECE_CHARACTERS])))
            self.readable_log.write(b"\n")

    def answer(self) -> T:
        return self._parse(read_answer(self.transcript, self._answer_path))

    def _has_answer(self) -> bool:
        try:
            self.answer()
        except BadAnswer:
            return False
        return True

    def diagnose(self, ended: Exit, flaw: BadAnswer) -> AgentError:
        """Why there is no usable answer."""
        adapter, transcript, output = self._agent.adapter, self.transcript, self._last_words()
        if ended.code in (126, 127) and adapter.FACTS.program and not transcript.events:
            return AgentError("cli_missing", f"`{adapter.FACTS.program}` is not on PATH, or cannot be started")
        error = adapter.normalize_error(transcript, None if ended.ended_for else ended.code, output)
        if error and error.code == "cli_missing" and self._options.sandbox:
            return error._replace(fix="check --agent-cmd, and name a script outside the project with --sandbox-allow")
        if error and error.code == "cli_missing" and self._options.launcher:
            return error._replace(fix="check --agent-cmd, which has to work on the other side of the launcher")
        if error and error.code in UNAVAILABLE:
            return error
        return self._timeout(ended) or error or self._plain_failure(ended, output, flaw)

    def _last_words(self) -> str:
        """The end of what the CLI printed besides events."""
        errors = self._stderr.tail()
        return errors if self.transcript.events or errors.strip() else self._stdout.tail()

    def _timeout(self, ended: Exit) -> AgentError | None:
        if ended.ended_for == "timeout":
            return AgentError("timeout", f"The run was ended after {duration(self._options.timeout)} (--timeout).")
        if ended.ended_for == "idle":
            return AgentError("timeout", f"The run printed nothing for {duration(self._idle_limit)} (--idle-timeout).")
        return None

    def _plain_failure(self, ended: Exit, output: str, flaw: BadAnswer) -> AgentError:
        if ended.code != 0:
            how = f"died of {ended.signal}" if ended.signal else f"exited with status {ended.code}"
            return AgentError("execution_failed", f"The agent {how}. {one_line(output[-400:], 400)}".strip())
        where = " in the file that RALPH_OUTPUT_PATH names" if self._agent.name == CUSTOM else ""
        return AgentError("malformed_result", f"The run ended without a valid result{where}: {flaw}.")
