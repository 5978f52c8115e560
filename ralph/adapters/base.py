"""What every adapter is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..model.records import AgentError, Input, Role, Usage
from ..system import files

FINAL_MESSAGE = "End with a message that is only that JSON object, with no other text. Do not write it to a file."


class Facts(NamedTuple):
    program: str  # empty where the user supplies the command
    install: str
    sign_in: str
    reports_cost: bool
    sign_in_check: tuple[str, ...] = ()
    unseen_key: str = ""  # a variable that signs the CLI in, though its own check says that it is not
    full_refuses_root: bool = False


class Launch(NamedTuple):
    role: Role
    run_folder: Path
    model: str
    full_permissions: bool
    arguments: tuple[str, ...]
    inputs: tuple[Input, ...]
    other_folders: tuple[str, ...]  # outside the workspace, yet the prompt points into them
    budget: float | None
    custom_command: str

    @property
    def prompt_path(self) -> Path:
        return self.run_folder / "prompt.md"

    @property
    def log_paths(self) -> tuple[Path, Path]:
        return self.run_folder / "stdout.log", self.run_folder / "stderr.log"

    @property
    def output_path(self) -> Path:
        return self.run_folder / "result.json"

    @property
    def images(self) -> list[str]:
        return [item.path for item in self.inputs if item.kind == "image"]

    @property
    def model_and_arguments(self) -> list[str]:
        return [*(["--model", self.model] if self.model else []), *self.arguments]


class Invocation(NamedTuple):
    argv: list[str]
    env: Mapping[str, str] = {}
    files: Mapping[Path, str] = {}  # to be written first


class Transcript:
    """What has been learned from a run's event stream so far."""

    def __init__(self) -> None:
        self.events = 0
        self.answer: str | None = None
        self.message = ""  # the text that the agent is writing, where it arrives in pieces
        self.usage = Usage()
        self.error: AgentError | None = None
        self.resets_at: float | None = None
        self.hopeless = False  # the CLI would go on retrying in vain
        self.retry_notices = 0
        self.denied_tools: list[str] = []


class Adapter(Protocol):
    FACTS: Facts

    def prepare_prompt(self, prompt: str, launch: Launch) -> str:
        """Adds how this CLI delivers the answer."""

    def execute(self, launch: Launch) -> Invocation:
        """The process to start. Ralph supervises it and feeds it the prompt."""

    def read_event(self, event: dict[str, Any], transcript: Transcript) -> str:
        """Notes one event of the output stream, and returns it as readable text, if it is worth showing."""

    def normalize_error(self, transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
        """Why a run gave no answer, if the CLI says. `output` is the end of what it printed besides events."""


def read_stream(adapter: Adapter, block: bytearray, transcript: Transcript) -> Iterator[str]:
    """Feeds lines of output to the adapter, and yields them in readable form."""
    if not adapter.FACTS.program or b'{"' not in block:
        yield block.decode(errors="replace")
        return
    for line in block.split(b"\n") if b"\n" in block else [block]:
        parsed = files.json_or_none(line) if line.startswith((b"{", b"[{")) else None
        for event in parsed if isinstance(parsed, list) else [parsed]:
            if not isinstance(event, dict):
                yield line.decode(errors="replace")
                continue
            transcript.events += 1
            try:
                yield adapter.read_event(event, transcript)
            except (LookupError, TypeError, AttributeError):
                continue  # an event of a shape that this version does not know must not end the night


def tool_call(name: str, arguments: Mapping[str, Any]) -> str:
    keys = ("command", "file_path", "filePath", "path", "pattern", "url", "description")
    return f"> {name} {next((arguments[key] for key in keys if key in arguments), '')}".rstrip()


def object_in(message: str) -> str | None:
    """The JSON object that a final message ends with, bare or in a code fence."""
    text = message.rstrip().removesuffix("```").rstrip()
    starts = [index for index, character in enumerate(text) if character == "{"] if text.endswith("}") else []
    return next((text[start:] for start in starts[:100] if isinstance(files.json_or_none(text[start:]), dict)), None)
