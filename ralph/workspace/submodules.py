"""A slot's submodules. They are cloned from those that the user has, so that nothing is fetched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..git.client import Git
from ..git.trees import SUBMODULE_MODE, index_entries
from ..state.records import Flag
from ..state.work import Change
from ..system import files
from ..text import one_line
from .layers import Layers
from .workspace import Owner


class Submodules:
    def __init__(self, main: Git, layers: Layers, ref_prefix: str) -> None:
        self._git = replace(main, env={})
        self._checkout = main.root
        self._layers = layers
        self._ref_prefix = ref_prefix

    def _has_users_clone(self, path: str) -> bool:
        return (self._checkout / path / ".git").exists()

    def _origin(self, path: str) -> Path:
        """The user's clone. For a submodule that they lack, Ralph keeps one while the job lasts."""
        return self._checkout / path if self._has_users_clone(path) else self._layers.folder / "_submodules" / path

    async def check_out_all(self, slot: Path, git: Git) -> None:
        """Checks out the submodules in the index that `git` uses."""
        if (slot / ".gitmodules").exists():
            await self._check_out(slot, await index_entries(git))

    async def empty_all(self, slot: Path, git: Git) -> None:
        for path in _submodules_among(await index_entries(git)):
            _empty(slot / path)

    async def _check_out(self, slot: Path, entries: Mapping[str, str]) -> None:
        """Checks out the submodules among the entries. One whose commit is not on this machine stays empty."""
        for path, commit in _submodules_among(entries).items():
            if not await self._check_out_one(slot / path, self._origin(path), commit):
                _empty(slot / path)
                continue
            if (slot / path / ".gitmodules").exists():
                inner = await index_entries(self._git.in_repository(slot / path))
                await self._check_out(slot, {f"{path}/{name}": entry for name, entry in inner.items()})

    async def _check_out_one(self, root: Path, origin: Path, commit: str) -> bool:
        git, is_sandbox = self._git.in_repository(root), self._git.executor.wrapper.is_sandbox
        # Out of the sandbox, git must not go by a config that a command in it could edit.
        if (origin / ".git").exists() and (is_sandbox or not (root / ".git/objects/info/alternates").exists()):
            files.remove(root)
            await self._git.run("clone", "--quiet", "--shared", "--no-checkout", "--", str(origin), str(root))
            if upstream := await self._git.ask("-C", str(origin), "config", "remote.origin.url"):
                await git.run("config", "--", "remote.origin.url", upstream)
        elif is_sandbox or not (root / ".git").exists():
            return (root / ".git").exists()  # --setup-cmd may have fetched it
        is_there = await git.succeeds("checkout", "--quiet", "--force", "--detach", commit, "--")
        return is_there and await git.succeeds("clean", "-ffdxq")

    async def keep_commit(self, slot: Path, path: str, owner: Owner) -> None:
        """Saves the commit that a task has moved a submodule to, since the slot's clone may have the only copy."""
        if not (slot / path / ".git").exists():
            return
        origin, commit = self._origin(path), await self._git.run("-C", str(slot / path), "rev-parse", "HEAD")
        if not (origin / ".git").exists():
            await self._git.run("init", "--quiet", "--template=", "--", str(origin))
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--", str(slot / path))
        await self._git.run("-C", str(origin), *fetch, f"HEAD:{self._ref_prefix}/{commit}")
        start = f"If the new commit {commit[:12]} of the submodule {one_line(path)} is not upstream"
        if self._has_users_clone(path):
            owner.flag(Flag(f"{start}, push it from your clone, which has it."))
        else:
            bundle = owner.artifacts / f"{path}.bundle"
            bundle.parent.mkdir(parents=True, exist_ok=True)
            await self._git.run("-C", str(slot / path), "bundle", "create", str(bundle), "HEAD")
            owner.flag(Flag(f"{start}, fetch it from {bundle}.", "kept"))


async def move_users_clones(git: Git, changes: Sequence[Change], flag: Callable[[Flag], None]) -> None:
    """Checks out the new commits in the user's submodules, or their next `git commit -a` would move them back."""
    for path, commit in _submodules_among({change.path: change.new for change in changes}).items():
        checkout = ("-C", str(git.root / path), "checkout", "--quiet", "--detach", commit, "--")
        if (git.root / path / ".git").exists() and not await git.succeeds(*checkout):
            text = f"Your clone of {one_line(path)} could not be moved to its new commit; run `git submodule update`."
            flag(Flag(text))


def _empty(folder: Path) -> None:
    files.remove(folder)
    folder.mkdir(parents=True)


def _submodules_among(entries: Mapping[str, str]) -> dict[str, str]:
    """Returns the commit of each submodule, by its path."""
    return {path: entry.split()[1] for path, entry in entries.items() if entry.startswith(SUBMODULE_MODE)}
