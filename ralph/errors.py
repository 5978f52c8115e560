"""The ways in which an operation ends early."""

import errno
from typing import Literal, NamedTuple, Optional

from .text import one_line

ErrorCode = Literal[
    "malformed_result",
    "timeout",
    "execution_failed",
    "cli_missing",
    "auth_required",
    "misconfigured",
    "rate_limited",
    "launcher_failed",
    "interrupted",
]
# These pass by themselves, so Ralph waits.
OUTAGES = ("rate_limited", "launcher_failed")
# The agent could not work at all. That says nothing about the task, so these spend no retry.
UNAVAILABLE = ("cli_missing", "auth_required", "misconfigured", *OUTAGES)


class AgentError(NamedTuple):
    """Why an agent's run gave no result. This is a value that is recorded, not an exception."""

    code: ErrorCode
    message: str
    resets_at: Optional[float] = None
    fix: str = ""  # where the usual advice for its code does not apply


class RalphError(Exception):
    """An expected failure: one sentence with the cause and the next step."""

    def __init__(self, code: str, message: str, exit_status: int = 2) -> None:
        super().__init__(message)
        self.code = code
        self.exit_status = exit_status


class JobBlocked(RalphError):
    """Something that only the user can fix stops the whole job. No retry is spent on it."""

    def __init__(self, message: str) -> None:
        super().__init__("blocked", message, 3)


class BadAnswer(Exception):
    """An agent's answer breaks the contract of its role. The message goes back to the agent."""


class MissingExtras(RalphError):
    """A vendored copy has deleted extras/, and is asked for something that was in there."""

    def __init__(self, feature: str) -> None:
        super().__init__("bad_option", f"This copy of Ralph lacks extras/, which {feature} needs; use a whole copy.")


class GitError(RalphError):
    def __init__(self, command: str, output: str) -> None:
        super().__init__("git_failed", f"git {command} failed: {one_line(output, 600)}")


class Interrupted(Exception):
    """The step in flight was told to end: by a signal, a request or a limit."""


def is_out_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def stopped_by(error: OSError) -> RalphError:
    """Explains an error of the system that has stopped a runner."""
    problem = f"Ralph had to stop ({_explain(error)})."
    if is_out_of_space(error):
        return RalphError("disk_full", f"{problem} The disk is full. Free some space, then go on; no work is lost.", 4)
    return RalphError("io_error", f"{problem} Fix that, then run `ralph resume`; no work is lost.", 4)


def refused_by(error: OSError) -> RalphError:
    """Explains an error of the system that has stopped any other command."""
    if is_out_of_space(error):
        return stopped_by(error)
    return RalphError("io_error", f"Ralph could not go on ({_explain(error)}); fix that and try again.")


def _explain(error: OSError) -> str:
    return f"{error.strerror or error}: {error.filename}" if error.filename else str(error.strerror or error)
