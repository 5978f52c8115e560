"""What the engine needs of a workspace. The kinds are in checkout.py, slot.py and folder.py.

A workspace is *open* while an agent or a check may be changing it. What changes then is the task's. What changes while
it is closed is the user's.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple, Protocol

from ..model.work import Change, Work
from ..system.command import Access
from .kept import KeptFiles

MOST_USERS_FILES = 200


class Rules(NamedTuple):
    """What holds in every workspace of a job."""

    job_key: str
    commits: bool
    is_ralphs: Callable[[str], bool]  # of a path from the repository's root: the task file, progress.txt or state
    is_protected: Callable[[str], bool]  # of a path from the workspace
    progress_file: str  # from the root; the one file of Ralph's in which the user writes too
    ref_prefix: str
    copy_globs: Sequence[str]  # ignored files that a slot needs besides the usual ones
    worktrees_lock: asyncio.Lock  # `git worktree add` fails if it meets another worktree that is half made
    kept: KeptFiles
    say: Callable[[str], None]


class Owner(NamedTuple):
    """Whom a workspace is opened for: a task, or the job itself while it plans or runs a gate."""

    label: str
    ref: str
    artifacts: Path  # a name, not yet taken, for what no commit can hold
    flag: Callable[[str], None]
    save: Callable[[Work], None]  # writes the work to the job's state, before files are moved
    layer: str = ""  # the name under which the dependencies that it installs in a slot are kept


class Collected(NamedTuple):
    work: Work
    violations: Sequence[str] = ()  # protected paths that were changed, and have been put back


class Workspace(Protocol):
    @property
    def folder(self) -> Path:
        """Where agents and checks run."""

    @property
    def is_open(self) -> bool: ...

    @property
    def users_files(self) -> Sequence[str]:
        """The first of their uncommitted ones, as of the last opening. What a check left is not among them."""

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        """What a child needs so that it works on this folder, and its git commands can be told from the user's."""

    def access(self) -> Access:
        """What of it a child needs in a sandbox, or on the other side of a launcher."""

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """Saves the user's files, and puts the work so far in the folder. The owner saves it as it stands there."""

    async def collect(self, work: Work, by_checks: bool) -> Collected:
        """After an agent or the checks: repairs what they may not do, and captures the rest. It stays open."""

    async def repair(self) -> None:
        """After checks that belong to no attempt: puts back what they took of the user's."""

    async def undo_run(self, before: Work) -> None:
        """After a planning or review run: takes back all that it changed."""

    def close(self) -> None: ...

    async def raise_if_obstructed(self) -> None:
        """Raises JobBlocked if a repair found HEAD off the job's branch. For after the work has been saved."""

    async def changes(self, old: str, new: str) -> list[Change]:
        """Between two commits, with paths from the workspace's folder, and without Ralph's own files."""

    async def paths_that_differ(self, old: str, new: str) -> list[str]:
        """From the repository's root, as in `users_files`."""

    async def has_commit(self, commit: str) -> bool: ...

    async def is_same_tree(self, old: str, new: str) -> bool:
        """Whether two commits differ in no more than Ralph's own files."""

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]: ...

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        """The diffs between these pairs of commits, for a reviewer."""
