"""Sharing out what is left of --max-cost among the runs that are in flight."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from ..errors import Interrupted
from ..state.control import Control
from ..state.job import Job
from ..system.steps import pause, show_activity

_SMALLEST_SHARE = 0.01


class Budget:
    def __init__(self, job: Job, control: Control) -> None:
        self._job = job
        self._control = control
        self._shares: list[float] = []
        self._has_cut_a_run_short = False

    @contextlib.asynccontextmanager
    async def share(self) -> AsyncIterator[float | None]:
        """The most that one run may cost. None if there is no limit."""
        if self._job.options.max_cost is None:
            yield None
            return
        while self._shares and (self._has_cut_a_run_short or self._unshared < self._usual_cost):
            show_activity("waiting for a share of --max-cost")
            await pause()
            if self._control.stop_reason:
                raise Interrupted
        if self._job.budget_is_spent:
            self._control.halt("max_cost")
            raise Interrupted
        share = round(self._unshared / self._ways(), 8)
        self._shares.append(share)
        try:
            yield share
        finally:
            self._shares.remove(share)

    def note_used_up(self, share: float | None, whole: float | None) -> None:
        """A run has reached its share of the `whole` that was left at its start. Later ones get all, one at a time."""
        self._has_cut_a_run_short = True
        if share == whole:
            self._control.halt("max_cost")

    @property
    def _unshared(self) -> float:
        return (self._job.budget_left or 0) - sum(self._shares)

    @property
    def _usual_cost(self) -> float:
        """A smaller share would most likely be spent on a run that cannot finish."""
        job = self._job
        return max((job.usage.cost_usd or 0) / max(job.run_count - len(job.open_runs), 1), _SMALLEST_SHARE)

    def _ways(self) -> int:
        if self._has_cut_a_run_short:
            return 1
        without_a_share = sum(task.status == "running" for task in self._job.tasks) - len(self._shares)
        return max(1, min(without_a_share, int(self._unshared / self._usual_cost)))
