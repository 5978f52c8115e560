"""What Ralph needs of an agent CLI. To add one, subclass Adapter in a new module, and give it a row in ADAPTERS."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, ClassVar, NamedTuple

from ...errors import AgentError
from ...state.records import Role, Usage
from ...state.settings import Options
from ...system import files
from ...system.command import SignInFile
from .failures import classify

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS_BEFORE_THE_ANSWER = 1000

# Reading JSON of an unknown shape raises one of these. A CLI's new version must not end the night that way.
UNKNOWN_SHAPE = (LookupError, TypeError, AttributeError)

# Calls the CLI with other arguments, in the run's workspace. Returns what it prints, or raises Unanswered.
Ask = Callable[[Sequence[str]], Awaitable[bytes]]


class Facts(NamedTuple):
    """What `ralph doctor`, the options and the sandbox have to know about a CLI."""

    program: str  # empty where the user supplies the command
    install: str
    sign_in: str
    reports_cost: bool
    oldest_version: tuple[int, ...] = ()  # that has every flag which Ralph passes
    sign_in_check: tuple[str, ...] = ()  # arguments with which it exits 0 if it is signed in
    unseen_key: str = ""  # a variable that signs the CLI in, though its own check says that it is not
    full_refuses_root: bool = False  # with --permissions full
    sandbox_checks: tuple[tuple[str, ...], ...] = ()  # one of them exits 0 if the CLI's sandbox can start
    refuses_ignored_files: bool = False  # it does not read what git ignores
    environment: Mapping[str, str] = {}  # for every call of the CLI
    sign_in_files: tuple[SignInFile, ...] = ()  # all that it gets of the user's home in Ralph's sandbox


class Launch(NamedTuple):
    """What one run asks of the CLI."""

    role: Role
    options: Options
    folder: Path  # in which the agent works
    run_folder: Path  # what the run leaves here is kept in the job's folder
    model: str
    arguments: Sequence[str]  # from --agent-arg
    images: Sequence[str]
    budget: float | None
    other_folders: Sequence[str] = ()  # outside the workspace, yet the prompt points into them
    own_git: Path | None = None  # a slot's git folder, in which the agent may do as it likes

    @property
    def is_read_only(self) -> bool:
        return self.role in ("plan", "review")

    @property
    def full_permissions(self) -> bool:
        return self.options.permissions == "full"

    @property
    def scratch(self) -> Path:
        """The run's folder for temporary files, which are not kept."""
        return self.run_folder.with_name(f"{self.run_folder.name}-scratch")

    @property
    def prompt_path(self) -> Path:
        """The file with the prompt, which the CLI also gets on stdin."""
        return self.run_folder / "prompt.md"

    @property
    def output_path(self) -> Path:
        return self.run_folder / "result.json"

    @property
    def model_and_arguments(self) -> list[str]:
        return [*(["--model", self.model] if self.model else []), *self.arguments]


class Unanswered(Exception):
    """A question to the CLI has failed."""

    def __init__(self, error: AgentError) -> None:
        super().__init__()
        self.error = error


class Adapter:
    """One run of a CLI: how to start it, and what its output has said so far.

    A subclass needs FACTS, `argv`, and `read_event` for a CLI that prints JSON events. One that prints plain text
    overrides `read` and `how_to_answer` instead, as custom.py does. The other methods have defaults.

    - `argv` must take away the tools that write if `launch.is_read_only`. Ralph drops what such a run changes in the
      workspace, but nothing else keeps it from acting elsewhere. If the CLI cannot, say so in specs/agents.md.
    - `read_event` sets `self.answer = object_in(text)` for a final message, and `self.error = classify(text)` for an
      error. A valid answer counts even if an error or a bad exit status follows it.
    - If the CLI reports its cost, add that to `self.usage` and set `reports_cost`, which --max-cost needs.
    """

    FACTS: ClassVar[Facts]

    def __init__(self) -> None:
        self.events = 0
        self.message = ""  # the agent's latest
        self.answer: str | None = None  # as JSON; if it stays None, Ralph looks in `Launch.output_path`
        self.usage = Usage()
        self.usage_by_model: dict[str, Usage] = {}  # where the CLI splits it up
        self.error: AgentError | None = None  # the latest that the CLI has not recovered from
        self.is_hopeless = False  # the CLI would go on retrying in vain, so Ralph ends it
        self.defect: AgentError | None = None  # the agent had no means to work, so even an answer is void
        self.is_on_paid_credits = False  # the plan's limit is reached, and the CLI goes on at a price
        self.resets_at: float | None = None  # when that limit ends
        self.denied_calls: list[str] = []

    async def before_run(self, launch: Launch, ask: Ask) -> None:
        """Writes the files and asks the questions that `argv` relies on. Unanswered keeps the run from starting."""

    def argv(self, launch: Launch) -> list[str]:
        """Returns the command, which gets the prompt on stdin. `--dry-run` calls this too, so it changes nothing."""
        raise NotImplementedError

    def environment(self, launch: Launch) -> dict[str, str]:
        return {}

    def how_to_answer(self, launch: Launch) -> str:
        """Returns the last line of the prompt."""
        return "End with a message that is only that JSON object, with no other text. Do not write it to a file."

    def read_event(self, event: dict[str, Any]) -> str:
        """Notes one JSON event of the output in the attributes above. Returns the text to show for it, if any."""
        raise NotImplementedError

    def read(self, block: bytearray) -> Iterator[str]:
        """Takes in whole lines of output, and yields them in readable form."""
        if b'{"' not in block:
            yield block.decode(errors="replace")
            return
        for line in block.split(b"\n") if b"\n" in block else [block]:  # a line may be too long to copy
            parsed = files.json_or_none(line) if line.startswith((b"{", b"[{")) else None
            for event in parsed if isinstance(parsed, list) else [parsed]:
                yield self._read_known(event) if isinstance(event, dict) else line.decode(errors="replace")

    def _read_known(self, event: dict[str, Any]) -> str:
        self.events += 1
        try:
            return self.read_event(event)
        except UNKNOWN_SHAPE:
            return ""

    async def after_run(self, launch: Launch, ask: Ask) -> None:
        """Adds the usage that the events left out."""

    def failure(self, exit_code: int | None, output: str) -> AgentError | None:
        """Returns why the run gave no answer, if the CLI says. `output` ends what it printed besides events."""
        if self.error:
            return self.error
        # Once a CLI has started, its other output is full of harmless errors.
        if exit_code and (not self.events or "input_too_large" in output):
            lines = [line for line in output.splitlines() if not line.startswith(("WARNING", "Warning", "YOLO"))]
            return classify("\n".join(lines).strip() or f"exit status {exit_code}")
        return None


def tool_call(name: str, arguments: Mapping[str, Any]) -> str:
    """Returns the line that the logs show for a call of a tool."""
    keys = ("command", "file_path", "filePath", "path", "pattern", "url", "description")
    return f"> {name} {next((arguments[key] for key in keys if key in arguments), '')}".rstrip()


def object_in(message: str) -> str | None:
    """Returns the JSON object that a final message ends with, bare or in a code fence."""
    text = message.rstrip().removesuffix("```").rstrip()
    starts = [found.start() for found in _OBJECT_START.finditer(text)] if text.endswith("}") else []
    endings = (text[start:] for start in starts[:_MOST_OBJECTS_BEFORE_THE_ANSWER])
    return next((ending for ending in endings if isinstance(files.json_or_none(ending), dict)), None)
