"""`git status`, parsed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..system.command import Access
from .client import Git

_OF_A_SUBMODULE = re.compile("1 .. S")


@dataclass
class Status:
    staged: list[str] = field(default_factory=list)  # from HEAD to the index
    edited: list[str] = field(default_factory=list)  # this and the rest: from the index to the disk
    deleted: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)  # a nested repository ends in a slash
    ignored: list[str] = field(default_factory=list)  # a folder ends in a slash


async def read_status(git: Git) -> Status:
    status = Status()
    for row in await _rows(git, "status", "--porcelain=v2", "-z", "--no-renames", "-uall", "--ignored=matching"):
        kind, _, rest = row.partition(" ")
        if kind == "1":
            _read_change(status, rest)
        elif kind == "u":
            status.edited.append(rest.split(" ", 9)[9])
        elif kind == "?":
            status.untracked.append(rest)
        elif kind == "!":
            status.ignored.append(rest)
    return status


async def _rows(git: Git, *command: str) -> list[str]:
    """To look into a submodule, git goes by that one's config, which an agent may have written."""
    if not git.executor.wrapper.is_sandbox:
        return (await git.run(*command, "--ignore-submodules=none")).split("\0")
    rows = (await git.run(*command, "--ignore-submodules=dirty")).split("\0")
    if not (git.root / ".gitmodules").exists():
        return rows
    needed = (git.objects, Path(git.env.get("GIT_INDEX_FILE", git.root)))
    confined = replace(git, access=Access(git.root, is_read_only=True, needed=needed))
    inside = (await confined.run(*command, "--ignore-submodules=none")).split("\0")
    return [*(row for row in rows if not _OF_A_SUBMODULE.match(row)), *filter(_OF_A_SUBMODULE.match, inside)]


def _read_change(status: Status, row: str) -> None:
    states, submodule, *_, path = row.split(" ", 7)
    in_the_index, on_disk = states[0], states[1]
    if in_the_index != ".":
        status.staged.append(path)
    if on_disk == "D":
        status.deleted.append(path)
    elif on_disk != ".":
        status.edited.append(path)
    if submodule[2:] != "..":  # it has edits inside, which are another repository's
        status.untracked.append(f"{path}/")
