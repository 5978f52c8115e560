"""Taking the files of a folder from one commit to another, without writing over anything that git does not have."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..state.work import Change
from ..system import files
from ..system.paths import folders_above, relative_path
from .client import Git
from .trees import SUBMODULE_MODE, Trees, index_entries, set_entries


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
        remove(git.root, path)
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


def remove(root: Path, path: str) -> None:
    """Whatever is there, and the folders that this leaves empty. Nothing is reached through a link."""
    target = root / path
    if target.parent.is_dir() and target.parent.resolve() == target.parent and root in target.parents:
        files.remove(target)
        with contextlib.suppress(OSError):
            for folder in folders_above(path)[:-1]:
                (root / folder).rmdir()
