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
        return found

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

    async def put(self, entries: Mapping[str, str]) -> None:
        """The caller has saved whatever this replaces."""
        for path in (path for path, entry in entries.items() if not entry):
            self.remove(path)
        if present := {path: entry for path, entry in entries.items() if entry}:
            with self._trees.empty_index() as git:
                await set_entries(git, present)
                await git.run("checkout-index", "--force", "--all")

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
