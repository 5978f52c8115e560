"""Which agents can work right now, and waiting for those that cannot."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import OUTAGES, UNAVAILABLE, AgentError, Interrupted, JobBlocked
from ..state.control import Control, backoff
from ..state.journal import Journal
from ..state.records import Flag, Role
from ..state.task import Task
from ..text import duration, local_time, one_line
from .clis import Agent, parse_agents


class _Outage(NamedTuple):
    until: float  # by the wall clock; infinite where only the user can mend it
    error: AgentError


class Fallbacks:
    def __init__(self, journal: Journal, control: Control) -> None:
        job = journal.job
        self.workers = parse_agents(job.agent)
        self.stronger = parse_agents(job.options.escalate) if job.options.escalate else []
        self._journal = journal
        self._control = control
        self._outages: dict[Agent, _Outage] = {}
        self._strikes = Counter[Agent]()
        self._waited: dict[Agent, float] = defaultdict(float)
        self._counted_until = 0.0  # tasks that wait together count once

    def for_role(self, role: Role) -> list[Agent]:
        job = self._journal.job
        chosen = {"review": job.options.review, "accept": job.acceptor}.get(role)
        return parse_agents(chosen) if chosen else self.workers

    def for_task(self, task: Task) -> list[Agent]:
        """Who may work its next attempt, first choice first."""
        first, *fallbacks = self.workers
        # A story waits out a limit on its model. A model that does not exist must not end the night.
        if task.story.model and not self._is_out_for_good(own := first._replace(model=task.story.model)):
            first = own
        return list(dict.fromkeys([*(self.stronger if task.retries else []), first, *fallbacks]))

    def note_choice(self, task: Task, agent: Agent) -> None:
        """The user is told in the morning if a task did not get the model that they asked for."""
        if task.retries and self.stronger:
            wanted = self.stronger
        elif task.story.model:
            wanted = [self.workers[0]._replace(model=task.story.model)]
        else:
            return
        if agent not in wanted and wanted[0] in self._outages:
            why = one_line(self._outages[wanted[0]].error.message)
            self._journal.flag(
                task, Flag("other", f"{agent} worked on it in place of {wanted[0]}, which was unavailable: {why}")
            )

    def _is_out_for_good(self, agent: Agent) -> bool:
        return agent in self._outages and self._outages[agent].until == math.inf

    def pick(self, agents: Sequence[Agent]) -> Agent | None:
        """The first that can work now."""
        return next((agent for agent in agents if self._can_work(agent)), None)

    def _can_work(self, agent: Agent) -> bool:
        return agent not in self._outages or self._outages[agent].until <= time.time()

    def note_result(self, agent: Agent, error: AgentError | None) -> None:
        if not error or error.code not in UNAVAILABLE:
            self._strikes[agent] = self._waited[agent] = 0
        elif error.code not in OUTAGES:
            self._outages[agent] = _Outage(math.inf, error)
        elif self._can_work(agent):  # several tasks that meet the same limit are one strike
            self._strikes[agent] += 1
            self._outages[agent] = _Outage(_back_at(error, self._strikes[agent]), error)

    def note_paid_credits(self, agent: Agent, resets_at: float | None) -> None:
        """It counts as the usage limit, for all models of that CLI. To try whether the limit is over costs money."""
        message = "Its plan's limit is reached, and it has begun to bill extra usage. Give --max-cost to allow that."
        self._journal.flag(None, Flag("other", f"{agent.name} was paused. {message}"))
        outage = _Outage(resets_at + 1 if resets_at else math.inf, AgentError("rate_limited", message, resets_at))
        of_tasks = [each for task in self._journal.job.tasks for each in self.for_task(task)]
        for each in (*self.workers, *self.stronger, *self.for_role("review"), *self.for_role("accept"), *of_tasks):
            if each.name == agent.name and not self._is_out_for_good(each):
                self._outages[each] = outage

    async def wait_for_one(self, agents: Sequence[Agent]) -> Agent:
        if self._journal.job.budget_is_spent:
            self._control.halt("max_cost")
            raise Interrupted
        while not (agent := self.pick(agents)):
            await self._control.wait_until(*self._plan_wait(agents))
        return agent

    def _plan_wait(self, agents: Sequence[Agent]) -> tuple[float, str]:
        """When the first of them is back, and what it waits for."""
        agent = min(agents, key=lambda agent: self._outages[agent].until)
        until, error = self._outages[agent]
        if until == math.inf:
            raise JobBlocked(" ".join(_advice(agent, self._outages[agent].error) for agent in agents))
        self._waited[agent] += max(0, until - max(time.time(), self._counted_until))
        self._counted_until = until
        max_wait = self._journal.job.options.max_wait
        if self._waited[agent] > max_wait:
            when = f"until {local_time(until)}" if error.resets_at else "for now"
            raise JobBlocked(
                f"{_advice(agent, error)} It is unavailable {when}, and the wait would pass --max-wait "
                f"({duration(max_wait)}). Resume later, or raise that limit."
            )
        return until, f"{agent}: {error.message}"


def _back_at(error: AgentError, strikes: int) -> float:
    now = time.time()
    # A CLI that keeps naming a moment just ahead must not be run in a tight loop.
    if error.resets_at and error.resets_at > now and strikes <= 3:
        return error.resets_at + 1
    return max((error.resets_at or 0) + 1, now + backoff(strikes))


def _advice(agent: Agent, error: AgentError) -> str:
    facts = agent.adapter.FACTS
    problem = f"{agent} cannot run ({error.code}): {error.message.rstrip('.')}."
    if error.code in OUTAGES:
        return problem
    if error.fix:
        return f"{problem} To fix it, {error.fix}."
    fixes = {
        "cli_missing": f"install it with `{facts.install}`, or choose another with --agent",
        "auth_required": facts.sign_in,
        "misconfigured": "check the model in --agent, and any --agent-arg",
    }
    return f"{problem} To fix it, {fixes[error.code] if facts.program else 'check --agent-cmd'}."
