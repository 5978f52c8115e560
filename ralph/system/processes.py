"""What every child process of Ralph's gets."""

from __future__ import annotations

import os
from typing import NamedTuple

GRACE_SECONDS = 2
POLL_SECONDS = 0.02
# Set when Ralph is called from a git hook or alias. They would point every git command at the wrong repository.
_GIT_LOCATION = ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX", "NAMESPACE")


def environment() -> dict[str, str]:
    dropped = {f"GIT_{name}" for name in _GIT_LOCATION}
    return {name: value for name, value in os.environ.items() if name not in dropped}


def marker_name(token: str) -> str:
    """The variable that all descendants of a runner inherit."""
    # The token is in the name, so that a Ralph started by an agent adds its own marker and keeps ours.
    return f"RALPH_OWNER_{token}"


class ProcessId(NamedTuple):
    """The start time tells a process from a later one with the same pid."""

    pid: int
    started: str
