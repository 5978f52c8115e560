"""The slot: a worktree that works like the checkout, for running checks on trees that are in nobody's folder."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.text import relocated
from ..system import files, processes
from ..system.git import Git
from ..system.repository import Repository
from .base import Workspace
from .exclusions import is_within
from .git_workspace import GitWorkspace
from .ignored import is_small, needed_in_a_slot
from .mirror import Mirror
from .trees import SUBMODULE_MODE
from .worktree import Worktree

# It stays from one tree to the next, since Cargo knows what to build again.
_CARGO_TARGET = ".cargo-target"
_LINK_MODE = "120000"


class SlotFailed(Exception):
    """It could not be made. The message says why."""


class Loaded(NamedTuple):
    folder: Path  # where checks run
    env: dict[str, str]


class Slot:
    def __init__(self, checkout: GitWorkspace) -> None:
        self._main = checkout.git
        self._trees = checkout.trees
        self._rules = checkout.rules
        self._turn = asyncio.Lock()
        self._worktree: Worktree | None = None

    async def paths_in(self, commit: str) -> list[str]:
        return await self._trees.paths(commit)

    async def mix(self, commit: str, versions: Mapping[str, str | bytes]) -> str:
        """A commit like that one, but with these entries or contents at these paths from the workspace's folder."""
        entries = {}
        for path, version in versions.items():
            entry = await self._trees.store(version) if isinstance(version, bytes) else version
            entries[os.path.normpath(self._main.repository.prefix + path)] = entry
        return await self._trees.commit_with(commit, entries, "Tests and code of different commits")

    @contextlib.asynccontextmanager
    async def holding(self, commit: str, source: Workspace, env: Mapping[str, str]) -> AsyncIterator[Loaded]:
        """With the ignored things of `source`, where checks get `env` on top of Ralph's own environment."""
        assert isinstance(source, GitWorkspace)
        async with self._turn:
            try:
                worktree = await self._load(commit, source)
            except (RalphError, OSError) as error:
                if self._worktree:
                    await self._worktree.remove()  # it may be what has filled the disk
                raise SlotFailed(str(error)) from None
            yield Loaded(worktree.folder, _environment(source.git.root, worktree, {**processes.environment(), **env}))

    async def _load(self, commit: str, source: GitWorkspace) -> Worktree:
        if not (self._worktree and self._worktree.exists):
            self._worktree = await Worktree.create(self._main, commit, self._rules)
        git = self._worktree.git
        needed = needed_in_a_slot(source.git.root, source.unversioned, source.folder, self._rules.copy_globs)
        (git.repository.folder / "index.lock").unlink(missing_ok=True)  # only an earlier check can have left it
        await git.run("checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit, "--")
        await _remove_untracked(git, {*needed, f"{_CARGO_TARGET}/"})
        submodules = await self._load_submodules(git, source.git.root)
        needed = [path for path in needed if not is_within(path, submodules)]
        for link in await _links_that_lead_out(git):
            (git.root / link).unlink()
            if is_small(source.git.root / link):
                needed.append(link)
        await asyncio.to_thread(Mirror(source.git.root, git.root, needed).update)
        self._worktree.folder.mkdir(parents=True, exist_ok=True)
        return self._worktree

    async def _load_submodules(self, git: Git, source: Path) -> set[str]:
        """From the clones that the user has, so that nothing is fetched. Returns their folders."""
        entries = await _entries_of_mode(git, SUBMODULE_MODE) if (git.root / ".gitmodules").exists() else {}
        plain = replace(self._main, env={})
        for path, commit in entries.items():
            if not (source / path / ".git").exists():
                continue
            root = git.root / path
            if not (root / ".git").is_dir():
                files.remove(root)
                await plain.run("clone", "--quiet", "--shared", "--no-checkout", "--", str(source / path), str(root))
            inner = plain.at(Repository(root, root / ".git", root / ".git", ""))
            await inner.run("checkout", "--quiet", "--force", "--detach", commit, "--")
            await inner.run("clean", "-ffdxq")
            await self._load_submodules(inner, source / path)
        return {f"{path}/" for path in entries}


async def _entries_of_mode(git: Git, mode: str) -> dict[str, str]:
    """The object at each such path."""
    rows = (row.partition("\t") for row in (await git.run("ls-files", "--stage", "-z")).split("\0"))
    return {path: header.split()[1] for header, _, path in rows if header.startswith(mode)}


async def _links_that_lead_out(git: Git) -> list[str]:
    """Tracked ones. A check could change the user's files through them."""
    links = (git.root / path for path in await _entries_of_mode(git, _LINK_MODE))
    outward = (
        link for link in links if link.is_symlink() and not Path(os.path.realpath(link)).is_relative_to(git.root)
    )
    return [os.path.relpath(link, git.root) for link in outward]


def _environment(source: Path, slot: Worktree, base: Mapping[str, str]) -> dict[str, str]:
    """What has to differ from `base` for a check to use the slot's code, and to change nothing outside it."""
    root = slot.git.root
    env = {name: relocated(value, {str(source): str(root)}) for name, value in base.items() if name != "HOME"}
    env.update(dict.fromkeys(("CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"), str(root / _CARGO_TARGET)))
    if Path(env.get("VIRTUAL_ENV", "/")).is_relative_to(root):
        env["UV_NO_SYNC"] = "1"  # or the old code's lock file would have uv install other packages
    elif code := _python_code_in(slot.folder):
        # An editable install in an environment elsewhere leads to the checkout.
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *code]))
    return {name: value for name, value in env.items() if value != os.environ.get(name)}


def _python_code_in(folder: Path) -> Sequence[str]:
    if not any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
        return []
    return [str(folder / "src" if (folder / "src").is_dir() else folder)]


async def _remove_untracked(git: Git, kept: set[str]) -> None:
    above_kept = {f"{parent}/" for path in kept for parent in Path(path).parents}
    for path in filter(None, (await git.run("ls-files", "--others", "--directory", "-z")).split("\0")):
        if not (is_within(path, kept) or path.rstrip("/") in kept or path in above_kept):
            files.remove(git.root / path)
