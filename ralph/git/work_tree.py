"""A folder and a private index: what differs on disk, storing that, and making the disk match a commit.

Nothing that an agent or the user stages or hides in a real index has a say, and no ref or real index is changed.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..state.work import Change
from ..system import files
from ..system.command import Access
from ..system.paths import folders_above, relative_path
from .client import Git, records
from .trees import SUBMODULE_MODE, Trees, index_entries, set_entries


class Snapshots:
    def __init__(self, git: Git, index: Path) -> None:
        self.git = git.with_index(index)
        self.index = index
        self.commit = ""  # that the index is known to hold

    async def hold(self, commit: str, *options: str) -> None:
        """The index keeps what it knows of the files' times, which saves reading them all."""
        self.commit = ""
        self.index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.unlink(self.index.with_name(f"{self.index.name}.lock"))
        if not await self.git.succeeds("read-tree", "--reset", *options, commit):
            files.unlink(self.index)  # a power cut may have damaged it
            await self.git.run("read-tree", "--reset", *options, commit)
        self.commit = commit

    async def check_out(self, commit: str) -> None:
        """Writes over whatever is in the way."""
        await self.hold(commit, "-u")

    async def compare(self, commit: str) -> Status:
        if commit != self.commit:
            await self.hold(commit)
        return await self.status()

    async def status(self) -> Status:
        """From the index to the disk. With core.ignorecase, git's own hides a change of letter case."""
        status = await read_status(self.git)
        if self.git.config.ignores_case:
            exact = await self.git.run("-c", "core.ignorecase=false", "ls-files", "-z", "-o", "--exclude-standard")
            if hidden := sorted(set(exact.split("\0")).difference(status.untracked, [""])):
                tracked = {path.casefold(): path for path in (await self.git.run("ls-files", "-z")).split("\0")}
                respelled = {tracked[path.casefold()]: path for path in hidden if path.casefold() in tracked}
                status.edited = [path for path in status.edited if path not in respelled]
                status.deleted += respelled
                status.untracked += respelled.values()
        return status

    async def store(self, present: Collection[str], absent: Collection[str]) -> str:
        """Returns the tree that the index is, once these paths are as on disk."""
        self.commit = ""
        for paths, options in ((absent, ["--force-remove"]), (present, ["--add", "--remove", "--replace"])):
            if paths:
                command = ("-c", "core.ignorecase=false", "update-index", *options, "-z", "--stdin")
                await self.git.run(*command, stdin=records(paths))
        return await self.git.run("write-tree")

    async def put_back(self, new: Collection[str], changed: Collection[str]) -> None:
        """Makes these paths as the index has them."""
        for path in new:
            remove_path(self.git.root, path)
        if changed:
            await self.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=records(changed))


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


async def move_files(git: Git, trees: Trees, old: str, new: str, expendable: Collection[str] = ()) -> list[str]:
    """Also in the index that `git` uses. If any paths are in the way it returns those, and no file has changed.

    A file that is as `new` has it already is not in the way, so a move that was cut off can be repeated.
    """
    changes = await trees.all_changes(old, new)
    removed = {change.path.casefold() for change in changes if not change.new}
    # git itself would write over ignored files.
    added = [change.path for change in changes if not change.old and change.path.casefold() not in removed]
    occupied = [path for path in added if _is_occupied(git.root, path, removed)]
    # And it would bring back a file that the user has deleted.
    missing = {path for path, was, now in changes if was and now and not os.path.lexists(git.root / path)}
    deleted = missing.intersection((await git.run("ls-files", "--deleted", "-z")).split("\0")) if missing else set()
    if not (occupied or deleted) and await git.succeeds("read-tree", "-m", "-u", old, new):
        return []
    arrived = await matching(git, trees, {change.path: change.new for change in changes})
    edited = {*occupied, *deleted, *await _edited(git, trees, changes)}.difference(arrived)
    if clashes := sorted(edited.union(await _staged(git, changes)).difference(expendable)):
        return clashes
    await set_entries(git, {path: new for path, _, new in changes if path in arrived or path in expendable})
    for path in (path for path, _, entry in changes if not entry and path in expendable):
        remove_path(git.root, path)
    await git.call("update-index", "-q", "--ignore-submodules", "--refresh")
    if not await git.succeeds("read-tree", "-m", "-u", old, new):
        return [change.path for change in changes]
    for path in (path for path, _, entry in changes if entry and path in expendable):
        # On Windows, git cannot replace a file that is open elsewhere.
        files.rewrite(git.root / path, await trees.read_file(new, path) or b"")
    return []


async def matching(git: Git, trees: Trees, entries: Mapping[str, str]) -> set[str]:
    """The paths at which the disk has just that entry."""
    found = {path for path, entry in entries.items() if not entry and not has_file(git.root, path)}
    if expected := {path: entry for path, entry in entries.items() if entry}:
        # A new index has no skip-worktree or assume-unchanged bit to hide an edit.
        with trees.scratch() as scratch:
            await set_entries(scratch, expected)
            found |= set(expected).difference((await scratch.at(git.root).run("ls-files", "-m", "-z")).split("\0"))
    return found


async def _edited(git: Git, trees: Trees, changes: Sequence[Change]) -> set[str]:
    olds = {path: old for path, old, _ in changes if old and not old.startswith(SUBMODULE_MODE)}
    present = {path: old for path, old in olds.items() if os.path.lexists(git.root / path)}
    return set(present) - await matching(git, trees, present)


async def _staged(git: Git, changes: Sequence[Change]) -> list[str]:
    in_index = await index_entries(git)
    return [path for path, old, new in changes if in_index.get(path, "") not in (old, new)]


def _is_occupied(root: Path, path: str, removed: Collection[str]) -> bool:
    """Whether a file stays at that path, below it, or where it needs a folder."""
    others = [root / path, *(root / folder for folder in folders_above(path)[:-1])]
    if not (root / path).is_symlink():
        others += (root / path).rglob("*")
    return any(files.is_file_or_link(each) and relative_path(each, root).casefold() not in removed for each in others)


def has_file(root: Path, path: str) -> bool:
    """Or a link. One that is reached through a link does not count, since that could lead anywhere."""
    file = root / path
    return files.is_file_or_link(file) and file.parent.resolve() == file.parent


def remove_path(root: Path, path: str) -> None:
    """Whatever is there, and the folders that this leaves empty. Nothing is reached through a link."""
    target = root / path
    if target.parent.is_dir() and target.parent.resolve() == target.parent and root in target.parents:
        files.remove(target)
        with contextlib.suppress(OSError):
            for folder in folders_above(path)[:-1]:
                (root / folder).rmdir()
