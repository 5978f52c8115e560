"""What the executor is asked to run and what it answers, and how a sandbox or a launcher wraps a command."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..errors import AgentError

GRACE_SECONDS = 2  # between SIGTERM and SIGKILL
POLL_SECONDS = 0.02


class Command(NamedTuple):
    argv: Sequence[str]
    folder: Path
    env: Mapping[str, str] = {}
    timeout: float = 0  # 0 is none
    grace: float = 0  # how long it may go on once its step is interrupted
    access: Access | None = None  # None for Ralph's own commands, which are never wrapped


class Access(NamedTuple):
    """What an agent, a check or a hook works on. The sandbox turns this into mounts."""

    folder: Path
    own: tuple[Path, ...] = ()  # files and folders that it writes for Ralph to read
    is_read_only: bool = False  # apart from `own`
    needed: tuple[Path, ...] = ()  # what else it has to read
    sign_in: Sequence[SignInFile] | None = None  # None for all but an agent
    is_slot: bool = False  # then the folder is Ralph's, and no process of the user's belongs there

    def with_own(self, *paths: Path) -> Access:
        return self._replace(own=(*self.own, *paths))


class SignInFile(NamedTuple):
    """A file by which an agent's CLI signs in."""

    variable: str  # the environment variable that moves its folder
    usual_folder: str
    name: str
    # The settings in the file that say where and how to sign in. Empty if it holds only tokens.
    keys: tuple[str, ...] = ()


class Exit(NamedTuple):
    """How a command ended."""

    code: int | None = None
    signal: str | None = None
    ended_for: str = ""  # "timeout", "interrupted", "launcher" or the follower's reason; empty if it ended by itself
    fault: AgentError | None = None  # the launcher's, so that the command has no result


class Wrapper:
    """Decides how the project's commands are run. This base class runs them as they are."""

    is_local = True
    is_sandbox = False

    def wrap(self, command: Command, inherited: Mapping[str, str], stdin: IO[bytes] | None) -> Wrapped:
        """Prepares the process for a command. `inherited` is the environment that every child of Ralph's gets."""
        env = {**inherited, "PWD": str(command.folder), **command.env}
        wrapped = Wrapped(command.argv, command.folder, env, stdin)
        if command.access and command.access.is_slot:
            wrapped.slot = command.access.folder
        return wrapped

    def can_read(self, path: Path) -> bool:
        """Whether commands can read that path."""
        return True

    @property
    def shown(self) -> list[Path]:
        """What commands can see of the folders that are hidden from them."""
        return []


class Wrapped:
    """The process that is started for one command. A sandbox or a launcher overrides the methods that it needs."""

    # Set where the process only stands for the command, which SIGTERM to it would cut off without a grace period.
    is_spared_sigterm = False
    # Set where its daemons are not Ralph's to end. Other commands share ssh's connection, and podman's namespace.
    may_leave_daemons = False
    # Set where it runs in a slot, with no wrapper. An orphan that works there is then its own.
    slot: Path | None = None

    def __init__(self, argv: Sequence[str], folder: Path, env: Mapping[str, str], stdin: IO[bytes] | None) -> None:
        self.argv = argv
        self.folder = folder
        self.env = env
        self.stdin = stdin
        self.inherited: Sequence[int] = ()  # file descriptors to pass on

    @property
    def is_queued(self) -> bool:
        """Whether a launcher has yet to start the command. No timeout counts that time."""
        return False

    def poll(self) -> str:
        """Called again and again while the process runs. Returns a reason to end it, if there is one."""
        return ""

    async def wind_down(self, process: subprocess.Popen[bytes]) -> None:
        """Ends what the executor cannot reach, such as a command on another machine."""

    def conclude(self, ended: Exit, last_words: str) -> Exit:
        """Works out how the command ended from how the process did, and from the end of its output."""
        return ended

    def close(self) -> None:
        """Cleans up once the process is over, or could not be started."""


class ProcessId(NamedTuple):
    """A pid with its start time, which tells the process from a later one with the same pid."""

    pid: int
    started: str


def marker_name(token: str) -> str:
    """Names the environment variable by which all descendants of a runner are recognised."""
    # The token is in the name, so that a Ralph started by an agent adds its own marker and keeps ours.
    return f"RALPH_OWNER_{token}"
