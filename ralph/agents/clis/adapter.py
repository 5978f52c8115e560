"""What every adapter is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Awaitable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple, Protocol

from ...errors import AgentError
from ...state.records import READ_ONLY_ROLES, Input, Role, Usage
from ...system import files
from ...system.command import SignInFile

FINAL_MESSAGE = "End with a message that is only that JSON object, with no other text. Do not write it to a file."
# What reading JSON of a shape that this version does not know raises. That must not end the night.
UNKNOWN_SHAPE = (LookupError, TypeError, AttributeError)


class Facts(NamedTuple):
    program: str  # empty where the user supplies the command
    install: str
    sign_in: str
    reports_cost: bool
    oldest_version: tuple[int, ...] = ()  # that has every flag which Ralph passes
    sign_in_check: tuple[str, ...] = ()
    unseen_key: str = ""  # a variable that signs the CLI in, though its own check says that it is not
    full_refuses_root: bool = False
    sandbox_checks: tuple[tuple[str, ...], ...] = ()  # one of them exits 0 if the CLI's sandbox can start
    refuses_ignored_files: bool = False  # it does not read what git ignores
    environment: Mapping[str, str] = {}  # for every call of the CLI
    sign_in_files: tuple[SignInFile, ...] = ()  # all that it gets of the user's home in Ralph's sandbox


class Launch(NamedTuple):
    role: Role
    run_folder: Path
    scratch: Path  # a temporary folder of the run's own, outside the project
    model: str
    full_permissions: bool
    arguments: tuple[str, ...]
    inputs: tuple[Input, ...]
    other_folders: tuple[str, ...]  # outside the workspace, yet the prompt points into them
    budget: float | None
    custom_command: str
    ignored_paths: tuple[Path, ...] = ()  # the prompt points at them, and git ignores them
    mcp_servers: tuple[str, ...] = ()  # the user's own, where the adapter has to know them
    is_standalone: bool = False  # the CLI has a shared service, and must be told not to use it
    obstacle: AgentError | None = None  # why the run must not start
    shell: str = ""  # for the custom command
    is_in_sandbox: bool = False  # Ralph's, in which the CLI's own cannot start
    own_git: Path | None = None  # a slot's git folder, in which the agent may do as it likes

    @property
    def is_read_only(self) -> bool:
        return self.role in READ_ONLY_ROLES

    @property
    def prompt_path(self) -> Path:
        return self.run_folder / "prompt.md"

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
    """A process, and what has to be there before it starts."""

    argv: list[str]
    env: Mapping[str, str] = {}
    files: Mapping[Path, str] = {}
    copies: Mapping[Path, Path] = {}  # by their originals
    folders: Sequence[Path] = ()


class Unanswered(Exception):
    """A question to the CLI has failed."""

    def __init__(self, error: AgentError) -> None:
        super().__init__()
        self.error = error


# Calls the CLI with other arguments, in the run's workspace. Gives what it prints, or raises Unanswered.
Ask = Callable[[Sequence[str]], Awaitable[bytes]]


class Transcript:
    """What has been learned from a run's event stream so far."""

    def __init__(self) -> None:
        self.events = 0
        self.answer: str | None = None
        self.message = ""  # the text that the agent is writing, where it arrives in pieces
        self.usage = Usage()
        self.usage_by_model: dict[str, Usage] = {}  # where the CLI splits it up
        self.subagent_ids: set[str] = set()  # of those that `usage` leaves out
        self.error: AgentError | None = None
        self.defect: AgentError | None = None  # the agent had no means to work, so its answer is void
        self.has_run_a_command = False
        self.resets_at: float | None = None
        self.is_on_paid_credits = False  # the plan's limit is reached, and the CLI goes on at a price
        self.hopeless = False  # the CLI would go on retrying in vain
        self.retry_notices = 0
        self.denied_calls: list[str] = []


class Adapter(Protocol):
    FACTS: Facts

    async def before_run(self, launch: Launch, ask: Ask) -> Launch:
        """Adds what only the CLI knows. If that raises Unanswered, the run does not start."""

    def prepare_prompt(self, prompt: str, launch: Launch) -> str:
        """Adds how this CLI delivers the answer."""

    def execute(self, launch: Launch) -> Invocation:
        """The process to start. Ralph supervises it and feeds it the prompt."""

    def read_event(self, event: dict[str, Any], transcript: Transcript) -> str:
        """Notes one event of the output stream, and returns it as readable text, if it is worth showing."""

    async def after_run(self, launch: Launch, transcript: Transcript, ask: Ask) -> None:
        """Notes the usage that the stream left out."""

    def normalize_error(self, transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
        """Why a run gave no answer, if the CLI says. `output` is the end of what it printed besides events."""


async def nothing_before(launch: Launch, ask: Ask) -> Launch:
    return launch


async def nothing_after(launch: Launch, transcript: Transcript, ask: Ask) -> None:
    pass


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
            except UNKNOWN_SHAPE:
                continue


def stand_ins(launch: Launch, paths: Sequence[Path]) -> dict[Path, Path]:
    """Where to copy files that a CLI cannot open in their place. No comma is in the new path."""
    return {path: launch.scratch / f"{number}-{path.name.replace(',', '_')}" for number, path in enumerate(paths, 1)}


def tool_call(name: str, arguments: Mapping[str, Any]) -> str:
    keys = ("command", "file_path", "filePath", "path", "pattern", "url", "description")
    return f"> {name} {next((arguments[key] for key in keys if key in arguments), '')}".rstrip()


def object_in(message: str) -> str | None:
    """The JSON object that a final message ends with, bare or in a code fence."""
    text = message.rstrip().removesuffix("```").rstrip()
    starts = [index for index, character in enumerate(text) if character == "{"] if text.endswith("}") else []
    return next((text[start:] for start in starts[:100] if isinstance(files.json_or_none(text[start:]), dict)), None)
