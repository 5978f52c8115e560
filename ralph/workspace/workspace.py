"""What the engine needs of a folder in which agents, checks and hooks run. The kinds are in slot.py and in_place.py."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple

from ..state.journal import Journal
from ..state.records import Flag
from ..state.task import Task
from ..state.work import Change, Work
from ..system.command import Access
from ..system.paths import file_name
from .kept import KeptFiles


class Rules(NamedTuple):
    """What holds in every workspace of a job."""

    job_key: str
    is_protected: Callable[[str], bool]  # of a path from the workspace
    ref_prefix: str
    copy_globs: Sequence[str]  # ignored files that a slot needs besides the usual ones
    kept: KeptFiles


class Owner(NamedTuple):
    """Whom a workspace is used for: a task, or the job itself while it plans or runs a gate."""

    ref: str  # empty for the job
    artifacts: Path  # a name, not yet taken, for what no commit can hold
    flag: Callable[[Flag], None]
    layer: str = ""  # the name under which the dependencies that it installs in a slot are kept


def owner_of(journal: Journal, task: Task | None) -> Owner:
    artifacts = journal.folder.path / "artifacts"
    if task is None:
        return Owner("", artifacts / "job", partial(journal.flag, None))
    name = _safe_name(task.id)
    artifacts /= f"{name}-attempt-{task.attempts}"
    return Owner(f"{journal.job.ref_prefix}/{name}", artifacts, partial(journal.flag, task), layer_of(task))


def layer_of(task: Task) -> str:
    """The name of the layer with the dependencies that the task installs for its next commit."""
    return f"{_safe_name(task.id)}-{len(task.commits)}"


def _safe_name(task_id: str) -> str:
    """A name that is safe in a path and a ref, and different for every id."""
    name = file_name(task_id)
    return name if name.upper() == task_id else f"{name}-{zlib.crc32(task_id.encode()):08x}"


class Captured(NamedTuple):
    work: Work
    violations: Sequence[str] = ()  # protected paths that were changed, and have been put back
    blocker: str = ""  # why no run in this workspace can do the task


class Workspace:
    """By itself it is a folder in which Ralph cannot see what changes: there is no git, or it is too large."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # where agents and checks run
        self.root = folder  # of the project
        self.uncommitted: Sequence[str] = ()  # files of the user's that are here and in no commit
        self.owner: Owner  # for whom it was last opened
        self.is_warm = True  # it has what was built for the commit that it holds

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        """What a child needs so that it works on this folder."""
        return {}

    def access(self) -> Access:
        """What of it a child needs in a sandbox, or on the other side of a launcher."""
        return Access(self.folder)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """Readies the folder for the next step on that work, and returns the work as it stands there."""
        return work or Work("", "", is_in_place=True)

    async def begin_run(self, work: Work) -> Work:
        """Before an agent works. Once the result is saved, what it does can be captured even after a kill."""
        return work

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        """The work with what has changed in the folder. No ref is moved."""
        return Captured(work)

    def end_run(self) -> None:
        """The captured work has been saved."""

    def note_landed(self, commit: str) -> None:
        """Its work has become that commit."""

    async def undo_run(self, work: Work) -> None:
        """After a planning or review run: takes back all that it changed."""

    async def changes(self, old: str, new: str) -> list[Change]:
        """Between two commits, with paths from the workspace's folder, and without Ralph's own files."""
        return []

    async def paths(self, commit: str) -> list[str]:
        """Returns those of the commit's files that are in the workspace's folder, with paths from there."""
        return []

    async def is_same_tree(self, old: str, new: str) -> bool:
        """Whether two commits differ in no more than Ralph's own files."""
        return old == new

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        return {}

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        """The diffs between these pairs of commits, for a reviewer."""
