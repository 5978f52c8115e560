"""One small module per agent CLI, and the table of them."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import RalphError
from ...text import one_line
from . import claude, codex, copilot, custom, gemini, opencode
from .adapter import Adapter

CUSTOM = "custom-command"
ADAPTERS: dict[str, Adapter] = {
    "claude-code": claude,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
    "copilot": copilot,
    CUSTOM: custom,
}
_ALIASES = {"claude": "claude-code"}


class Agent(NamedTuple):
    name: str
    model: str = ""

    @property
    def adapter(self) -> Adapter:
        return ADAPTERS[self.name]

    def __str__(self) -> str:
        return f"{self.name}:{self.model}" if self.model else self.name


def parse_agents(text: str) -> list[Agent]:
    """NAME[:MODEL][,...]"""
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
