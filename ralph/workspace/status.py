"""`git status`, parsed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from ..model.work import Change
from ..system.command import Access
from ..system.git import Git
from .trees import entry

# These stand for the entry of a path that the index holds in a special way.
INTENT_TO_ADD = "intent-to-add"
UNMERGED = "unmerged"
_OF_A_SUBMODULE = re.compile("1 .. S")


@dataclass
class Status:
    head: str = ""  # empty in a repository without commits
    branch: str = ""  # empty if HEAD is detached
    staged: list[Change] = field(default_factory=list)  # from HEAD to the index
    edited: list[str] = field(default_factory=list)  # this and the rest: from the index to the disk
    deleted: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)  # a nested repository ends in a slash
    ignored: list[str] = field(default_factory=list)  # a folder ends in a slash


async def read_status(git: Git, with_untracked: bool = True) -> Status:
    listing = ("-uall", "--ignored=matching") if with_untracked else ("-uno",)
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames")
    status = Status()
    for row in await _rows(git, "status", *options, *listing):
        kind, _, rest = row.partition(" ")
        if kind == "#":
            _read_header(status, *rest.split(" ", 1))
        elif kind == "1":
            _read_change(status, rest)
        elif kind == "u":
            path = rest.split(" ", 9)[9]
            status.staged.append(Change(path, "", UNMERGED))
            status.edited.append(path)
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
    confined = replace(git, access=Access(git.root, git.repository, is_read_only=True))
    inside = (await confined.run(*command, "--ignore-submodules=none")).split("\0")
    return [*(row for row in rows if not _OF_A_SUBMODULE.match(row)), *filter(_OF_A_SUBMODULE.match, inside)]


def _read_header(status: Status, name: str, value: str) -> None:
    if name == "branch.oid" and value != "(initial)":
        status.head = value
    elif name == "branch.head" and value != "(detached)":
        status.branch = value


def _read_change(status: Status, row: str) -> None:
    states, submodule, head_mode, index_mode, _, in_head, in_index, path = row.split(" ", 7)
    in_the_index, on_disk = states[0], states[1]
    if on_disk == "A":
        status.staged.append(Change(path, entry(head_mode, in_head), INTENT_TO_ADD))
    elif in_the_index != ".":
        status.staged.append(Change(path, entry(head_mode, in_head), entry(index_mode, in_index)))
    if on_disk == "D":
        status.deleted.append(path)
    elif on_disk != ".":
        status.edited.append(path)
    if submodule[2:] != "..":  # it has edits inside, which are another repository's
        status.untracked.append(f"{path}/")
