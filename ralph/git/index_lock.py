"""The lock on the user's index. While Ralph has it, no git can stage, commit or switch in that work tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..system import files
from .repository import Repository

_OWN_LOCK = b"Held by Ralph "


def index_lock_path(repository: Repository) -> Path:
    return repository.folder / "index.lock"


@contextlib.contextmanager
def trying_index_lock(repository: Repository, token: str) -> Iterator[bool]:
    """Gives whether it got the lock. The runner's token in it tells the watchdog whose it is."""
    path = index_lock_path(repository)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        yield False
        return
    try:
        path.write_bytes(_OWN_LOCK + token.encode())
        yield True
    finally:
        files.unlink(path)


def remove_dead_runners_locks(repository: Repository, ref_prefix: str) -> None:
    """For the runner that has the work tree now, before it takes any lock itself."""
    with contextlib.suppress(FileNotFoundError):
        with open(index_lock_path(repository), "rb") as lock:
            is_ralphs = lock.read(len(_OWN_LOCK)) == _OWN_LOCK
        if is_ralphs:
            files.unlink(index_lock_path(repository))
    for path in repository.common.glob(f"{ref_prefix}/**/*.lock"):
        files.unlink(path)  # nobody but this job's runner writes these refs
