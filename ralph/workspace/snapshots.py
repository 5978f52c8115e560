"""A work tree as a git tree. Taking a snapshot changes no file, no ref and not the real index.

Snapshots use a private index, so nothing that an agent stages or hides in the real one has a say. That index is only a
cache: it is made anew whenever it is not known to be good.
"""

from __future__ import annotations

from collections.abc import Container
from pathlib import Path
from typing import Callable, NamedTuple

from ..system import files
from ..system.git import Git, records
from .exclusions import LeftOut, is_within, reason_to_leave_out, treated_as_ignored
from .status import Status, read_status


class Snapshot(NamedTuple):
    tree: str  # empty if it is the tree that it was compared with
    status: Status
    touched: frozenset[str]  # the paths that differ from that tree
    ignored: list[str]  # by git or by Ralph
    left_out: dict[str, LeftOut]


class Snapshots:
    def __init__(self, git: Git, index: Path, is_ralphs: Callable[[str], bool]) -> None:
        self._git = git.with_index(index)
        self._index = index
        self._real_index = git.repository.folder / "index"
        self._is_ralphs = is_ralphs
        self._holds: tuple[str, files.Signature] = ("", ())

    async def against_head(self, once_ignored: Container[str], own_paths: Container[str]) -> Snapshot:
        """With what is staged. `own_paths` are those of the task's work so far."""
        self._copy_real_index()
        status = await read_status(self._git)
        return await self._take(status, once_ignored, lambda _, new: new in own_paths, with_staged=True)

    async def against(
        self, commit: str, once_ignored: Container[str], left_out_before: Container[str], users_paths: Container[str]
    ) -> Snapshot:
        if self._holds != (commit, files.signature(self._index)):
            self._copy_real_index()  # for what it knows of the files' times, which saves reading them all
            if not await self._git.succeeds("read-tree", "--reset", commit):
                files.unlink(self._index)
                await self._git.run("read-tree", commit)
        status = await read_status(self._git)
        # In another spelling, such a file would pass for a new one of the task's.
        untracked = {change.path for change in status.staged if not change.old and change.path in users_paths}
        return await self._take(
            status,
            once_ignored,
            lambda old, new: old not in untracked and new not in left_out_before,
            with_staged=False,
        )

    async def unversioned(self) -> list[str]:
        """What a snapshot would not hold. This stores nothing."""
        status = await read_status(self._git.with_index(self._real_index))
        _, ignored, left_out = self._sort_untracked(status, once_ignored=())
        return [*ignored, *left_out]

    def mark_as(self, commit: str) -> None:
        """Says that the last snapshot has become this commit, so that the next can start from it."""
        self._holds = commit, files.signature(self._index)

    def _copy_real_index(self) -> None:
        self._index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.unlink(self._index)
        files.unlink(self._index.with_name(f"{self._index.name}.lock"))
        if self._real_index.exists():
            # With its time, which git compares with each file's to notice an edit within the same second.
            files.clone(self._real_index, self._index)

    async def _take(
        self, status: Status, once_ignored: Container[str], is_renamed: Callable[[str, str], bool], with_staged: bool
    ) -> Snapshot:
        new, ignored, left_out = self._sort_untracked(status, once_ignored)
        present = [path for path in (*status.edited, *new) if not self._is_ralphs(path)]
        absent = [path for path in status.deleted if not self._is_ralphs(path)]
        for on_disk, in_git in await self._respellings(status):
            if is_renamed(in_git, on_disk):
                present.append(on_disk)
                absent.append(in_git)
            else:
                left_out[on_disk] = LeftOut.RESPELLED
        await self._update(absent, "--force-remove")
        # If a respelled file was also edited, status has listed it under its old name.
        await self._update(sorted(set(present).difference(absent)), "--add", "--remove", "--replace")
        staged = [change.path for change in status.staged if with_staged]
        touched = frozenset((*present, *absent, *staged))
        tree = await self._git.run("write-tree") if touched else ""
        return Snapshot(tree, status, touched, ignored, left_out)

    async def _update(self, paths: list[str], *options: str) -> None:
        if paths:
            await self._git.run(
                "-c", "core.ignorecase=false", "update-index", *options, "-z", "--stdin", stdin=records(paths)
            )

    def _sort_untracked(
        self, status: Status, once_ignored: Container[str]
    ) -> tuple[list[str], list[str], dict[str, LeftOut]]:
        """Into those that go into the snapshot, those that count as ignored, and those that are left out."""
        new, left_out = [], {}
        ignored = {path for path in status.ignored if not self._is_ralphs(path)}
        virtualenvs = {path.removesuffix("pyvenv.cfg") for path in status.untracked if path.endswith("/pyvenv.cfg")}
        for path in status.untracked:
            if self._is_ralphs(path) or is_within(path, virtualenvs):
                continue
            if name := treated_as_ignored(path):
                ignored.add(name)
            elif is_within(path, once_ignored):
                left_out[path] = LeftOut.ONCE_IGNORED
            elif reason := reason_to_leave_out(self._git.root, path):
                left_out[path] = reason
            else:
                new.append(path)
        return new, sorted(ignored | virtualenvs), left_out

    async def _respellings(self, status: Status) -> list[tuple[str, str]]:
        """Names on disk and in git that differ only in letter case. With core.ignorecase, status hides those."""
        if not self._git.config.ignores_case:
            return []
        exact = await self._git.run("-c", "core.ignorecase=false", "ls-files", "-z", "--others", "--exclude-standard")
        hidden = set(exact.split("\0")).difference(status.untracked, [""])
        if not hidden:
            return []
        tracked = {path.casefold(): path for path in (await self._git.run("ls-files", "-z")).split("\0")}
        return [(path, tracked[path.casefold()]) for path in sorted(hidden) if path.casefold() in tracked]
