"""Which agents can work right now, and until when the others cannot."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence

from ..adapters import Agent
from ..model.errors import JobBlocked
from ..model.records import UNAVAILABLE, AgentError
from ..model.text import duration, local_time

FIRST_BACKOFF_SECONDS = 5
LONGEST_BACKOFF_SECONDS = 600


class Availability:
    def __init__(self, max_wait: float) -> None:
        self._max_wait = max_wait
        self._down: dict[Agent, tuple[float, AgentError]] = {}
        self._strikes = Counter[Agent]()
        self._waited: dict[Agent, float] = {}
        self._counted_until = 0.0  # slots that wait together count once

    def pick(self, agents: Sequence[Agent]) -> Agent | None:
        return next((agent for agent in agents if agent not in self._down or self._down[agent][0] <= time.time()), None)

    def report(self, agent: Agent, error: AgentError | None) -> None:
        now = time.time()
        if not error or error.code not in UNAVAILABLE:
            self._strikes[agent], self._waited[agent] = 0, 0
        elif error.code != "rate_limited":
            self._down[agent] = math.inf, error
        elif self.pick([agent]):  # several slots that meet the same limit are one strike
            backoff = min(FIRST_BACKOFF_SECONDS * 2 ** self._strikes[agent], LONGEST_BACKOFF_SECONDS)
            self._strikes[agent] += 1
            stated = error.resets_at and error.resets_at > now
            # A CLI that keeps naming a moment just ahead must not be run in a tight loop.
            floor = now + backoff if not stated or self._strikes[agent] > 3 else 0
            self._down[agent] = max((error.resets_at or 0) + 1, floor), error

    def plan_wait(self, agents: Sequence[Agent]) -> tuple[float, str]:
        """When the first of them is back, by the wall clock, and what it waits for."""
        agent = min(agents, key=lambda agent: self._down[agent][0])
        until, error = self._down[agent]
        if until == math.inf:
            raise JobBlocked(" ".join(advice(agent, self._down[agent][1]) for agent in agents))
        self._waited[agent] = self._waited.get(agent, 0) + max(0, until - max(time.time(), self._counted_until))
        self._counted_until = until
        if self._waited[agent] > self._max_wait:
            when = f"until {local_time(until)}" if error.resets_at else "for now"
            raise JobBlocked(
                f"{advice(agent, error)} It is unavailable {when}, and the wait would pass --max-wait "
                f"({duration(self._max_wait)}). Resume later, or raise that limit."
            )
        return until, f"{agent}: {error.message}"


def advice(agent: Agent, error: AgentError) -> str:
    facts = agent.adapter.FACTS
    fixes = {
        "cli_missing": f"install it with `{facts.install}`, or choose another with --agent",
        "auth_required": facts.sign_in,
        "misconfigured": "check the model in --agent, and any --agent-arg",
    }
    fix = fixes.get(error.code) if facts.program else error.code != "rate_limited" and "check --agent-cmd"
    return f"{agent} cannot run ({error.code}): {error.message.rstrip('.')}." + (f" To fix it, {fix}." if fix else "")
