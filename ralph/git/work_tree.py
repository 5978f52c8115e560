"""The files of a work tree: what differs from a commit, storing that, and moving the files to another commit."""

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

_STATUS = ("status", "--porcelain=v2", "-z", "--no-renames", "-uall", "--ignored=matching")
_SUBMODULE_ROW = re.compile("1 .. S")


@dataclass
class Status:
    staged: list[str] = field(default_factory=list)  # from HEAD to the index
    edited: list[str] = field(default_factory=list)  # this and the rest: from the index to the disk
    deleted: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)  # a nested repository ends in a slash
    ignored: list[str] = field(default_factory=list)  # a folder ends in a slash


async def read_status(git: Git) -> Status:
    status = Status()
    for row in await _status_rows(git):
        kind, _, rest = row.partition(" ")
        if kind == "1":
            _add_change(status, rest)
        elif kind == "u":
            status.edited.append(rest.split(" ", 9)[9])
        elif kind == "?":
            status.untracked.append(rest)
        elif kind == "!":
            status.ignored.append(rest)
    return status


async def _status_rows(git: Git) -> list[str]:
    """git obeys a submodule's config to look inside it. An agent may have written that, so a sandbox does that part."""
    if not git.executor.wrapper.is_sandbox:
        return await git.listing(*_STATUS, "--ignore-submodules=none")
    rows = await git.listing(*_STATUS, "--ignore-submodules=dirty")
    if not (git.root / ".gitmodules").exists():
        return rows
    needed = (git.objects, Path(git.env.get("GIT_INDEX_FILE", git.root)))
    confined = replace(git, access=Access(git.root, is_read_only=True, needed=needed))
    inside = await confined.listing(*_STATUS, "--ignore-submodules=none")
    return [*(row for row in rows if not _SUBMODULE_ROW.match(row)), *filter(_SUBMODULE_ROW.match, inside)]


def _add_change(status: Status, row: str) -> None:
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


class Snapshots:
    """A work tree as seen through an index of Ralph's own. What anybody stages or hides in the real one has no say."""

    def __init__(self, git: Git, index: Path) -> None:
        self.git = git.with_index(index)
        self.index = index
        self.commit = ""  # that the index is known to hold

    async def read_tree(self, commit: str, *options: str) -> None:
        """Makes the index hold the commit. It keeps what it knows of the files' times, which saves reading them."""
        self.commit = ""
        self.index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.unlink(self.index.with_name(f"{self.index.name}.lock"))
        if not await self.git.succeeds("read-tree", "--reset", *options, commit):
            files.unlink(self.index)  # a power cut may have damaged it
            await self.git.run("read-tree", "--reset", *options, commit)
        self.commit = commit

    async def check_out(self, commit: str) -> None:
        """Writes the commit's files over whatever is in the way."""
        await self.read_tree(commit, "-u")

    async def compare(self, commit: str) -> Status:
        if commit != self.commit:
            await self.read_tree(commit)
        return await self.status()

    async def status(self) -> Status:
        """Compares the disk with the index. A change of letter case shows as a rename, even with core.ignorecase."""
        status = await read_status(self.git)
        if not self.git.config.ignores_case:
            return status
        exact = await self.git.listing("-c", "core.ignorecase=false", "ls-files", "-z", "-o", "--exclude-standard")
        if hidden := sorted(set(exact).difference(status.untracked)):
            tracked = {path.casefold(): path for path in await self.git.listing("ls-files", "-z")}
            respelled = {tracked[path.casefold()]: path for path in hidden if path.casefold() in tracked}
            status.edited = [path for path in status.edited if path not in respelled]
            status.deleted += respelled
            status.untracked += respelled.values()
        return status

    async def store(self, present: Collection[str], absent: Collection[str]) -> str:
        """Stages these paths as they are on disk, and returns the index as a tree."""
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


async def move_files(git: Git, trees: Trees, old: str, new: str, expendable: Collection[str] = ()) -> list[str]:
    """Takes the files and the index from one commit to another, and writes over no edit except the `expendable`.

    If any paths are in the way it returns those, and no file has changed. A file that is as `new` has it already is
    not in the way, so a move that was cut off can be repeated.
    """
    changes = await trees.all_changes(old, new)
    overlooked = _occupied(git.root, changes) | await _deleted(git, changes)
    if not overlooked and await git.succeeds("read-tree", "-m", "-u", old, new):
        return []

    wanted = {change.path: change.new for change in changes}
    arrived = await matching(git, trees, wanted)
    edited = (overlooked | await _edited(git, trees, changes)) - arrived
    if clashes := (edited | await _staged(git, changes)).difference(expendable):
        return sorted(clashes)

    # git leaves a file alone if the index has its new version already.
    replaced = {path: wanted[path] for path in expendable if path in wanted}
    await set_entries(git, {**{path: wanted[path] for path in arrived}, **replaced})
    for path in (path for path, entry in replaced.items() if not entry):
        remove_path(git.root, path)
    await git.call("update-index", "-q", "--ignore-submodules", "--refresh")
    if not await git.succeeds("read-tree", "-m", "-u", old, new):
        return list(wanted)
    await _rewrite(git.root, trees, new, replaced)
    return []


async def _rewrite(root: Path, trees: Trees, commit: str, entries: Mapping[str, str]) -> None:
    """Writes into the existing files, since on Windows git cannot replace one that is open elsewhere."""
    for path, entry in entries.items():
        if entry:
            files.rewrite(root / path, await trees.read_file(commit, path) or b"")


def _occupied(root: Path, changes: Sequence[Change]) -> set[str]:
    """The added paths with a file in their way. git itself would write over one that is ignored."""
    removed = {change.path.casefold() for change in changes if not change.new}

    def is_occupied(path: str) -> bool:
        nearby = [root / path, *(root / folder for folder in folders_above(path)[:-1])]
        if not (root / path).is_symlink():
            nearby += (root / path).rglob("*")
        return any(
            relative_path(file, root).casefold() not in removed for file in filter(files.is_file_or_link, nearby)
        )

    return {path for path, old, _ in changes if not old and path.casefold() not in removed and is_occupied(path)}


async def _deleted(git: Git, changes: Sequence[Change]) -> set[str]:
    """The changed paths that the user has deleted, which git itself would bring back. A sparse checkout's are not."""
    missing = {path for path, old, new in changes if old and new and not os.path.lexists(git.root / path)}
    return missing.intersection(await git.listing("ls-files", "--deleted", "-z")) if missing else set()


async def _edited(git: Git, trees: Trees, changes: Sequence[Change]) -> set[str]:
    olds = {path: old for path, old, _ in changes if old and not old.startswith(SUBMODULE_MODE)}
    present = {path: old for path, old in olds.items() if os.path.lexists(git.root / path)}
    return set(present) - await matching(git, trees, present)


async def _staged(git: Git, changes: Sequence[Change]) -> set[str]:
    in_index = await index_entries(git)
    return {path for path, old, new in changes if in_index.get(path, "") not in (old, new)}


async def matching(git: Git, trees: Trees, entries: Mapping[str, str]) -> set[str]:
    """The paths at which the disk has just that entry."""
    found = {path for path, entry in entries.items() if not entry and not has_file(git.root, path)}
    if expected := {path: entry for path, entry in entries.items() if entry}:
        # A new index has no skip-worktree or assume-unchanged bit to hide an edit.
        with trees.scratch() as scratch:
            await set_entries(scratch, expected)
            found |= set(expected).difference(await scratch.at(git.root).listing("ls-files", "-m", "-z"))
    return found


def has_file(root: Path, path: str) -> bool:
    """Whether a file or a link is there. One that is reached through a link could be anywhere, and does not count."""
    file = root / path
    return files.is_file_or_link(file) and file.parent.resolve() == file.parent


def remove_path(root: Path, path: str) -> None:
    """Removes whatever is there, and the folders that this leaves empty, but nothing that is reached through a link."""
    target = root / path
    if target.parent.is_dir() and target.parent.resolve() == target.parent and root in target.parents:
        files.remove(target)
        with contextlib.suppress(OSError):
            for folder in folders_above(path)[:-1]:
                (root / folder).rmdir()
