"""Who may work in a work tree: one runner at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..git.repository import Repository
from ..state.folder import JobFolder, job_folders
from ..system.host import disk, processes


class LockedJob(NamedTuple):
    """A job, and the lock on its work tree. The runner releases the lock."""

    folder: JobFolder
    repository: Repository | None
    lock: disk.Lock


@contextlib.contextmanager
def locking_work_tree(workspace: Path, repository: Repository | None, state: Path) -> Iterator[disk.Lock]:
    """Takes the workspace's lock, and keeps it beyond the block unless that fails."""
    root = repository.root if repository else workspace
    lock = disk.try_lock(root)
    if lock is None:
        who = _holder(state)
        raise RalphError("busy", f"Another runner is working in {root} ({who}); wait for it, or use `ralph stop`.")
    try:
        yield lock
    except BaseException:
        lock.release()
        raise


def _holder(state: Path) -> str:
    for folder in job_folders(state):
        if (live := folder.live_runner()) and live.token:
            return f"job {folder.path.name}, pid {live.process.pid}"
    return "it is just starting, or has another state folder"


def end_leftovers(folder: JobFolder) -> None:
    """Ends the processes that a dead runner has left, in case its watchdog has died too or is not through yet."""
    dead = folder.last_runner()
    if dead and folder.is_home_of(dead):
        processes.end_all(dead.token, dead.children)
