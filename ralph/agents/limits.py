"""Whether a run may start now: fallback agents for usage limits and outages, and shares of --max-cost."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from ..errors import OUTAGES, UNAVAILABLE, AgentError, Interrupted, JobBlocked
from ..state.control import Control, backoff
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Flag, Role
from ..state.task import Task
from ..system.steps import pause, show_activity
from ..text import duration, local_time, one_line
from .clis import Agent, parse_agents

_SMALLEST_SHARE = 0.01


class _Outage(NamedTuple):
    until: float  # by the wall clock; infinite where only the user can mend it
    error: AgentError


class Fallbacks:
    """Knows which agents are unavailable and until when, picks the next in line, and waits if there is none."""

    def __init__(self, journal: Journal, control: Control) -> None:
        job = journal.job
        self._workers = parse_agents(job.agent)
        self._stronger = parse_agents(job.options.escalate) if job.options.escalate else []
        self._journal = journal
        self._control = control
        self._outages: dict[Agent, _Outage] = {}
        self._strikes = Counter[Agent]()
        self._waited: dict[Agent, float] = defaultdict(float)
        self._counted_until = 0.0  # tasks that wait together count once

    def for_role(self, role: Role) -> list[Agent]:
        job = self._journal.job
        chosen = {"review": job.options.review, "accept": job.acceptor}.get(role)
        return parse_agents(chosen) if chosen else self._workers

    def for_task(self, task: Task) -> list[Agent]:
        """Returns who may work the task's next attempt, first choice first."""
        first, *fallbacks = self._workers
        # A story waits out a limit on its model. A model that does not exist must not end the night.
        if task.story.model and not self._is_out_for_good(own := first._replace(model=task.story.model)):
            first = own
        return list(dict.fromkeys([*(self._stronger if task.retries else []), first, *fallbacks]))

    def note_choice(self, task: Task, agent: Agent) -> None:
        """Flags a task that did not get the model that the user asked for."""
        if task.retries and self._stronger:
            wanted = self._stronger
        elif task.story.model:
            wanted = [self._workers[0]._replace(model=task.story.model)]
        else:
            return
        if agent not in wanted and wanted[0] in self._outages:
            why = one_line(self._outages[wanted[0]].error.message)
            self._journal.flag(
                task, Flag(f"{agent} worked on it in place of {wanted[0]}, which was unavailable: {why}")
            )

    def _is_out_for_good(self, agent: Agent) -> bool:
        return agent in self._outages and self._outages[agent].until == math.inf

    def pick(self, agents: Sequence[Agent]) -> Agent | None:
        """Returns the first that can work now."""
        return next((agent for agent in agents if self._can_work(agent)), None)

    def _can_work(self, agent: Agent) -> bool:
        return agent not in self._outages or self._outages[agent].until <= time.time()

    def note_result(self, agent: Agent, error: AgentError | None) -> None:
        """Sets an agent aside if it could not work: until its limit ends, or for good if only the user can mend it."""
        if not error or error.code not in UNAVAILABLE:
            self._strikes[agent] = self._waited[agent] = 0
        elif error.code not in OUTAGES:
            self._outages[agent] = _Outage(math.inf, error)
        elif self._can_work(agent):  # several tasks that meet the same limit are one strike
            self._strikes[agent] += 1
            self._outages[agent] = _Outage(_back_at(error, self._strikes[agent]), error)
        if error and error.code in UNAVAILABLE and error.code != "launcher_failed":
            self._journal.say(f"{agent} is unavailable ({error.code}): {error.message}", "notice")

    def note_paid_credits(self, agent: Agent, resets_at: float | None) -> None:
        """Pauses all models of a CLI that has begun to bill. To try it before the reset would cost money."""
        message = "Its plan's limit is reached, and it has begun to bill extra usage. Give --max-cost to allow that."
        self._journal.flag(None, Flag(f"{agent.name} was paused. {message}"))
        outage = _Outage(resets_at + 1 if resets_at else math.inf, AgentError("rate_limited", message, resets_at))
        of_tasks = [each for task in self._journal.job.tasks for each in self.for_task(task)]
        for each in (*self._workers, *self._stronger, *self.for_role("review"), *self.for_role("accept"), *of_tasks):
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
        """Returns when the first of them is back, and why it is away. Raises JobBlocked if that is too long to wait."""
        agent = min(agents, key=lambda agent: self._outages[agent].until)
        (until, error), options = self._outages[agent], self._journal.job.options
        if until == math.inf:
            raise JobBlocked(" ".join(_advice(agent, self._outages[agent].error) for agent in agents))
        self._waited[agent] += max(0, until - max(time.time(), self._counted_until))
        self._counted_until = until
        if self._waited[agent] > options.max_wait:
            when = f"until {local_time(until)}" if error.resets_at else "for now"
            raise JobBlocked(
                f"{_advice(agent, error)} It is unavailable {when}, and the wait would pass --max-wait "
                f"({duration(options.max_wait)}). Resume later, or raise that limit."
            )
        return until, f"{agent}: {error.message}"


def _back_at(error: AgentError, strikes: int) -> float:
    now = time.time()
    # A CLI that keeps naming a moment just ahead must not be run in a tight loop.
    if error.resets_at and error.resets_at > now and strikes <= 3:
        return error.resets_at + 1
    return max((error.resets_at or 0) + 1, now + backoff(strikes))


def _advice(agent: Agent, error: AgentError) -> str:
    problem = f"{agent} cannot run ({error.code}): {error.message.rstrip('.')}."
    if error.code in OUTAGES:
        return problem
    return f"{problem} To fix it, {error.fix or _usual_fix(agent, error)}."


def _usual_fix(agent: Agent, error: AgentError) -> str:
    facts = agent.adapter.FACTS
    if not facts.program:
        return "check --agent-cmd; in the sandbox, a script outside the project needs --sandbox-allow"
    return {
        "cli_missing": f"install it with `{facts.install}`, or choose another with --agent",
        "auth_required": facts.sign_in,
        "misconfigured": "check the model in --agent, and any --agent-arg",
    }[error.code]


class Budget:
    """Shares out what is left of --max-cost among the runs that are in flight."""

    def __init__(self, job: Job, control: Control) -> None:
        self._job = job
        self._control = control
        self._shares: list[float] = []

    @contextlib.asynccontextmanager
    async def share(self) -> AsyncIterator[float | None]:
        """Waits until a run may start, and gives the most that it may cost, or None if there is no limit."""
        if self._job.options.max_cost is None:
            yield None
            return
        while self._shares and self._unshared < self._usual_cost:
            show_activity("waiting for a share of --max-cost")
            await pause()
            if self._control.stop_reason:
                raise Interrupted
        if self._job.budget_is_spent:
            self._control.halt("max_cost")
            raise Interrupted
        share = round(self._unshared / self._number_of_shares(), 8)
        self._shares.append(share)
        try:
            yield share
        finally:
            self._shares.remove(share)

    @property
    def _unshared(self) -> float:
        return (self._job.budget_left or 0) - sum(self._shares)

    @property
    def _usual_cost(self) -> float:
        """The average cost of a run. A smaller share would most likely be spent on a run that cannot finish."""
        job = self._job
        return max((job.usage.cost_usd or 0) / max(job.run_count - len(job.open_runs), 1), _SMALLEST_SHARE)

    def _number_of_shares(self) -> int:
        without_a_share = sum(task.status == "running" for task in self._job.tasks) - len(self._shares)
        return max(1, min(without_a_share, int(self._unshared / self._usual_cost)))
