"""What the user or the planner asked for."""

from dataclasses import dataclass
from typing import Literal, Optional

from .records import Check, checks_from

Origin = Literal["file", "plan", "request", "follow_up", "repair", "gap"]
# What a task file says of a story. One that is `held` waits for the user, and one that is `skipped` is not worked.
FileState = Literal["open", "done", "held", "skipped"]


@dataclass(frozen=True)
class Story:
    id: str
    title: str
    phase_id: str = "PHASE-1"
    origin: Origin = "file"
    parent_id: Optional[str] = None  # the task that asked for this follow-up

    description: str = ""
    acceptance_criteria: tuple[str, ...] = ()
    notes: str = ""
    other_fields: str = ""
    validate_commands: tuple[str, ...] = ()
    expect_files: tuple[str, ...] = ()

    model: str = ""  # for the job's first agent

    priority: Optional[float] = None
    depends_on: tuple[str, ...] = ()
    wave: Optional[float] = None  # in a file without dependencies, only stories of the same wave run side by side

    issue: Optional[int] = None  # its number on GitHub
    key: str = ""  # finds the story again after the file is edited
    hold: str = ""  # the file's word for why it is not to be worked, such as "deferred"

    @property
    def own_checks(self) -> list[Check]:
        return checks_from(self.validate_commands, self.expect_files)

    @property
    def demands(self) -> tuple[object, ...]:
        """All that decides whether a piece of work satisfies this story."""
        return self.title, self.description, self.acceptance_criteria, self.other_fields, tuple(self.own_checks)
