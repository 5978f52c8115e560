"""One small module per agent CLI, and the table of them."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import RalphError
from ...text import one_line
from .adapter import Adapter
from .claude import Claude
from .codex import Codex
from .copilot import Copilot
from .custom import CustomCommand
from .gemini import Gemini
from .opencode import OpenCode

CUSTOM = "custom-command"
# Without --agent, Ralph takes the first that is installed.
ADAPTERS: dict[str, type[Adapter]] = {
    "claude-code": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
    "copilot": Copilot,
    CUSTOM: CustomCommand,
}
_ALIASES = {"claude": "claude-code"}


class Agent(NamedTuple):
    name: str
    model: str = ""

    @property
    def adapter(self) -> type[Adapter]:
        return ADAPTERS[self.name]

    def __str__(self) -> str:
        return f"{self.name}:{self.model}" if self.model else self.name


def parse_agents(text: str) -> list[Agent]:
    """Reads a list of agents as --agent takes it: NAME[:MODEL][,...]."""
    agents = []
    for part in text.split(","):
        name, _, model = part.strip().partition(":")
        name = _ALIASES.get(name.lower(), name.lower())
        if name not in ADAPTERS:
            raise RalphError(
                "unknown_agent", f"There is no agent '{one_line(name)}'; use one of {', '.join(ADAPTERS)}."
            )
        if model.startswith("-"):
            raise RalphError("bad_option", f"'{one_line(model)}' is not a model's name; pass flags with --agent-arg.")
        agents.append(Agent(name, model))
    return agents
