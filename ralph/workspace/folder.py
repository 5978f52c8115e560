"""A folder that is not in a git repository, and so gets no commits."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..model.work import Change, Work
from ..system import files
from ..system.command import Access
from ..system.git import Git
from ..system.repository import Repository
from .base import Collected, Owner, Rules
from .checkout import Checkout
from .exclusions import treated_as_ignored

MOST_FILES = 20_000
MOST_BYTES = 500 * 1024 * 1024


class PlainFolder(Checkout):
    """Watched through a repository that is kept elsewhere, so that the guard and --protect work here too."""

    def __init__(self, git: Git, repository_folder: Path, rules: Rules) -> None:
        self._outside_git = git
        super().__init__(git.at(Repository(git.root, repository_folder, repository_folder, "")), rules, job_branch="")

    async def prepare(self) -> None:
        """Commits the files as they are found, unless an earlier call has."""
        folder = self.git.repository.folder
        if await self.git.commit_of("HEAD"):
            return
        await self._outside_git.run("init", "--quiet", "--bare", "--template=", "--", str(folder))
        found = await self.look(Work("", "", ""))
        await self.git.run("read-tree", found.commit)
        await self.git.call("update-index", "-q", "--refresh")
        await self.git.run("update-ref", "HEAD", found.commit)

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        return {}

    def access(self) -> Access:
        return Access(self.folder)

    async def clean_up(self, has_work: bool, job_is_over: bool) -> None:
        if has_work and not job_is_over:
            await super().clean_up(has_work, job_is_over)
        elif not self.is_open:
            files.remove_folder(self.git.repository.folder)


class UnwatchedFolder:
    """Without git, or too large to watch. Ralph cannot see what changes here."""

    is_open = False
    users_files = ()

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        return {}

    def access(self) -> Access:
        return Access(self.folder)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        work = replace(work, head="", base="", commit="", paths=()) if work else Work("", "", "")
        owner.save(work)
        return work

    async def collect(self, work: Work, by_checks: bool) -> Collected:
        return Collected(work)

    async def repair(self) -> None:
        """Nothing was saved."""

    async def undo_run(self, before: Work) -> None:
        """Nothing was saved."""

    def close(self) -> None:
        """It is never open."""

    async def raise_if_obstructed(self) -> None:
        """It has no branch to leave."""

    async def changes(self, old: str, new: str) -> list[Change]:
        return []

    async def paths_that_differ(self, old: str, new: str) -> list[str]:
        return []

    async def has_commit(self, commit: str) -> bool:
        return False

    async def is_same_tree(self, old: str, new: str) -> bool:
        return old == new

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        return {}

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        """Without a patch, the reviewer judges the folder as it is."""


def is_small_enough_to_watch(folder: Path) -> bool:
    file_count, size = 0, 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not treated_as_ignored(f"{name}/")]
        file_count += len(names)
        size += sum(signature[1] for name in names if (signature := files.signature(Path(parent, name))))
        if file_count > MOST_FILES or size > MOST_BYTES:
            return False
    return True
