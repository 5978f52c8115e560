"""Git's lock files: taking the index's, waiting for someone else's, and removing those that Ralph's children left."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Callable

from ..model.errors import JobBlocked
from ..system import files
from ..system.git import Git
from ..system.host import proctable
from ..system.repository import Repository
from ..system.steps import raise_if_interrupted, show_activity
from .trace import GitTrace

# How long to wait for a lock, a merge or a rebase that no git process can be seen to be working on.
PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.1
_OWN_LOCK = b"Held by Ralph "


def index_lock_path(repository: Repository) -> Path:
    return repository.folder / "index.lock"


@contextlib.contextmanager
def trying_index_lock(git: Git) -> Iterator[bool]:
    """Gives whether it got the lock. While Ralph has it, no git can stage, commit or switch in this work tree."""
    path = index_lock_path(git.repository)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        yield False
        return
    try:
        path.write_bytes(_OWN_LOCK + git.executor.token.encode())
        yield True
    finally:
        files.unlink(path)


@contextlib.asynccontextmanager
async def holding_index_lock(git: Git, say: Callable[[str], None]) -> AsyncIterator[None]:
    while True:
        with trying_index_lock(git) as has_lock:
            if has_lock:
                yield
                return
        await wait_for_index(git, say)


async def wait_for_index(git: Git, say: Callable[[str], None]) -> None:
    path = index_lock_path(git.repository)
    async for _ in waiting(git, f"Waiting for git's lock {path}", say):
        if not path.exists():
            return
    raise JobBlocked(f"{path} exists, and is not Ralph's to remove. If no git is running, delete it. Then resume.")


async def waiting(git: Git, notice: str, say: Callable[[str], None]) -> AsyncIterator[None]:
    """Yields each time that the caller should look, until it is time to give up."""
    began = last_seen_at_work = time.monotonic()
    has_said = False
    while time.monotonic() - last_seen_at_work < PATIENCE_SECONDS:
        yield
        waited = time.monotonic() - began
        await asyncio.sleep(_POLL_SECONDS)
        if waited < 1:
            continue  # an editor's `git status` is over before it is worth a word, or worth giving up for
        raise_if_interrupted()
        if not has_said:
            has_said = True
            say(f"{notice}.")
            show_activity(notice)
        if proctable.git_is_at_work_in(git.root) and not 0 < git.timeout < waited:
            last_seen_at_work = time.monotonic()


def remove_dead_runners_lock(repository: Repository) -> None:
    """For the runner that has the work tree now, before it takes any lock itself."""
    with contextlib.suppress(FileNotFoundError), open(index_lock_path(repository), "rb") as lock:
        if lock.read(len(_OWN_LOCK)) == _OWN_LOCK:
            files.unlink(index_lock_path(repository))


def remove_childrens_locks(repository: Repository, trace: GitTrace) -> None:
    """Agents kill their own commands on a timeout. To be called once all that write to the trace have ended.

    A lock is a child's if it was last written while a git of that child was at work, and that git never exited.
    """
    lifetimes = trace.killed_while()
    if not lifetimes:
        return
    for lock in _locks(repository):
        with contextlib.suppress(FileNotFoundError):
            written = lock.stat().st_mtime
            # File times are coarser than the trace's, and a git may take its lock just after its last event.
            is_childs = any(start - 0.05 <= written <= end + 0.5 for start, end in lifetimes)
            if is_childs and not proctable.git_is_at_work_in(repository.root):
                files.unlink(lock)


def _locks(repository: Repository) -> set[Path]:
    found = {*repository.folder.glob("*.lock"), *repository.folder.glob("reftable/*.lock")}
    for pattern in ("packed-refs.lock", "config.lock", "refs/**/*.lock", "reftable/*.lock"):
        found.update(repository.common.glob(pattern))
    return found
