"""The steps that the loop runs side by side, each in an asyncio task, and how one is told to end.

A step is not cancelled, which could cut it off between two git commands. It is marked as interrupted. Agents, checks
and waits then end at once, and the step still gets to save its work.
"""

from __future__ import annotations

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass

from ..errors import Interrupted
from ..text import one_line

TICK_SECONDS = 0.25


@dataclass(eq=False)
class Step:
    subject: str  # a task's id, or a word such as "gate"
    doing: str = ""
    interrupted_at: float | None = None
    slot: int | None = None  # in which its task works

    def interrupt(self) -> None:
        if self.interrupted_at is None:
            self.interrupted_at = time.monotonic()


current_step: ContextVar[Step] = ContextVar("step")


def show_activity(text: str) -> None:
    """Sets what `status` and the live view say that this step is doing."""
    current_step.get().doing = one_line(text)


def is_interrupted() -> bool:
    return current_step.get().interrupted_at is not None


def raise_if_interrupted() -> None:
    if is_interrupted():
        raise Interrupted


async def pause(seconds: float = TICK_SECONDS) -> None:
    """Sleeps for a moment, or raises Interrupted if this step has been told to end."""
    raise_if_interrupted()
    await asyncio.sleep(seconds)
