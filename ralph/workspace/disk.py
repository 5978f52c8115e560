"""Comparing the files of a work tree with git's entries, and making them match."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..model.work import Change
from ..system import files
from ..system.git import Git, records
from ..system.paths import relative_path
from .trees import Trees, set_entries


class Disk:
    def __init__(self, git: Git, trees: Trees) -> None:
        self._root = git.root
        self._workspace = git.root / git.repository.prefix
        self._trees = trees

    async def matching(self, entries: Mapping[str, str]) -> set[str]:
        """The paths at which the disk has just that entry."""
        found = {path for path, entry in entries.items() if not entry and not self.has_file(path)}
        if expected := {path: entry for path, entry in entries.items() if entry}:
            # A new index has no skip-worktree or assume-unchanged bit to hide an edit.
            with self._trees.empty_index() as git:
                await set_entries(git, expected)
                found |= set(expected).difference((await git.run("ls-files", "--modified", "-z")).split("\0"))
        return found | {gone for gone, successor in self._respellings(entries).items() if successor in found}

    def _respellings(self, entries: Mapping[str, str]) -> dict[str, str]:
        """For a path without an entry: the same in other letter case, if the disk takes both for one file."""
        present = {path.casefold(): path for path, entry in entries.items() if entry}
        return {
            gone: successor
            for gone, entry in entries.items()
            if not entry and (successor := present.get(gone.casefold())) and self._are_one_file(gone, successor)
        }

    def _are_one_file(self, one: str, other: str) -> bool:
        """Both are found, though their folder lists only one spelling. Some disks give each spelling its own inode."""
        if not (self.has_file(one) and self.has_file(other)):
            return False
        shared = os.path.commonprefix([one.split("/"), other.split("/")])
        names = {path.split("/")[len(shared)] for path in (one, other)}
        return not names.issubset(os.listdir(self._root.joinpath(*shared)))

    async def entries(self, paths: Collection[str]) -> dict[str, str]:
        """Stores the files in git, so it is not for ignored ones."""
        present = [path for path in paths if self.has_file(path)]
        with self._trees.empty_index() as git:
            await git.run("update-index", "--add", "-z", "--stdin", stdin=records(present))
            return await self._trees.entries(await git.run("write-tree"), paths)

    async def obstacles(self, changes: Sequence[Change]) -> list[str]:
        """The paths at which making these changes would destroy something else."""
        removed = {change.path for change in changes if not change.new}
        fitting = await self.matching({change.path: change.old for change in changes})
        fitting |= await self.matching({change.path: change.new for change in changes if change.path not in fitting})
        return [
            change.path
            for change in changes
            if change.path not in fitting or (not change.old and self.is_in_the_way(change.path, removed))
        ]

    def is_in_the_way(self, path: str, removed: Collection[str] = ()) -> bool:
        """Whether a file stands where `path` needs a folder, or a folder with files stands at `path`."""
        others = [self._root / parent for parent in list(Path(path).parents)[:-1]]
        if not (self._root / path).is_symlink():
            others += (self._root / path).rglob("*")
        return any(files.is_file_or_link(other) and relative_path(other, self._root) not in removed for other in others)

    async def put(self, entries: Mapping[str, str], copies: Mapping[str, Path] = {}) -> None:
        """The caller has saved whatever this replaces. A path that has one of the `copies` gets those very bytes."""
        respelled = self._respellings(entries)
        for gone, successor in respelled.items():
            self._respell(gone, successor)
        intact = await self.matching({path: entries[path] for path in respelled.values()})
        for path in (path for path, entry in entries.items() if not entry and path not in respelled):
            self.remove(path)
        wanted = {path: entry for path, entry in entries.items() if entry and path not in intact}
        if from_git := {path: entry for path, entry in wanted.items() if path not in copies}:
            with self._trees.empty_index() as git:
                await set_entries(git, from_git)
                await git.run("checkout-index", "--force", "--all")
        for path in wanted.keys() & copies.keys():
            self.put_copy(path, copies[path])

    def _respell(self, old: str, new: str) -> None:
        """The file, and each folder above it. One that is in use keeps its spelling, and still is the same."""
        folder = self._root
        for old_name, new_name in zip(old.split("/"), new.split("/")):
            if old_name != new_name:
                with contextlib.suppress(OSError):
                    os.rename(folder / old_name, folder / new_name)
            folder /= new_name

    async def apply(self, changes: Sequence[Change]) -> None:
        """Merges the changes into the files as they are. A file that conflicts is left alone."""
        if changes:
            applied, _ = await self._trees.apply(changes, await self.entries([change.path for change in changes]))
            await self.put({path: new for path, old, new in applied if old != new and not self.is_in_the_way(path)})

    def put_copy(self, path: str, copy: Path) -> None:
        if (self._root / path).is_dir() and not (self._root / path).is_symlink():
            for folder, _, _ in os.walk(self._root / path, topdown=False):
                os.rmdir(folder)
        files.copy(copy, self._root / path)

    def remove(self, path: str) -> None:
        """Also removes the folders that this leaves empty."""
        if not self.has_file(path):
            return
        files.unlink(self._root / path)
        with contextlib.suppress(OSError):
            for folder in (self._root / path).parents:
                if self._workspace.is_relative_to(folder):
                    break
                folder.rmdir()

    def has_file(self, path: str) -> bool:
        """Or a link. One that is reached through a link does not count, since that could lead anywhere."""
        file = self._root / path
        return files.is_file_or_link(file) and file.parent.resolve() == file.parent
