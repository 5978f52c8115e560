"""The two files by which a later runner knows what a workspace holds."""

from dataclasses import dataclass, field
from typing import Any

RUN_RECORD = "run.json"
CONTENTS_RECORD = "contents.json"


@dataclass
class Before:
    """What a folder held when an agent began. It is on disk until that run's work is saved."""

    ref: str = ""  # tells whose run it is, together with `commit`
    commit: str = ""
    began_at: float = 0
    ignored: tuple[str, ...] = ()  # these stay out of the work, even if the agent rewrites .gitignore
    # Both have a signature for each path.
    as_found: dict[str, Any] = field(default_factory=dict)  # differ from the commit, and are the task's once changed
    lent: dict[str, Any] = field(default_factory=dict)  # are never the task's


@dataclass(frozen=True)
class Contents:
    """What a slot was last used for. It tells whether what was built there may stay."""

    commit: str = ""  # empty if that is not known
    ref: str = ""  # of a task that has worked on top of that commit, and has not landed
    passing: tuple[str, ...] = ()  # paths that go when the slot is used for something else, or the call ends
