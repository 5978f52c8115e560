"""A folder and a private index: what differs on disk, storing that, and making the disk match a commit.

Nothing that an agent or the user stages or hides in a real index has a say, and no ref or real index is changed.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ..system import files
from . import move_files as disk
from .client import Git, records
from .status import Status, read_status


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
            disk.remove(self.git.root, path)
        if changed:
            await self.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=records(changed))
