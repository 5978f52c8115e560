"""A slot: a worktree that works like the checkout, and is loaded with one commit after another."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.work import Work
from ..system import files
from ..system.git import Git
from ..system.paths import folders_above
from .base import Collected, Owner, Rules
from .dependencies import Layers, Stock
from .exclusions import is_within
from .ignored import dependency_folders, is_small, needed_in_a_slot
from .mirror import Mirror
from .slot_environment import slot_environment, without_stash
from .submodules import Submodules
from .trees import SUBMODULE_MODE, index_entries
from .worktree import Worktree

_LINK_MODE = "120000"
# These leave state behind that a checkout does not clear.
_SPOILING_COMMANDS = (
    "am",
    "bisect",
    "cherry-pick",
    "merge",
    "pull",
    "rebase",
    "revert",
    "sparse-checkout",
    "submodule",
    "update-index",
)


class Source(NamedTuple):
    """The work tree whose ignored files a slot gets."""

    root: Path
    unversioned: Sequence[str]


class Slot(Worktree):
    def __init__(self, main: Git, root: Path, rules: Rules, number: int = 0) -> None:
        super().__init__(main, root, rules)
        self.number = number
        self.is_reusable = False  # not until it has been loaded, nor once something in it is beyond cleaning
        self._layers = Layers(main, rules.job_key)
        self._submodules = Submodules(main, self._layers, rules.ref_prefix)
        self._stock = Stock(root, self.private / "stock")
        self._applied_layers: list[str] = []
        self._tracked: dict[str, str] = {}

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        moved = slot_environment(self._main.root, self.git.root, self.folder, for_agent)
        if for_agent:
            moved = without_stash(moved, self.private / "bin", self.git.repository.folder)
        target = str(self.git.root / self._cargo_target)
        own = {"RALPH_SLOT": str(self.number), "CARGO_TARGET_DIR": target, "CARGO_BUILD_BUILD_DIR": target}
        return {**moved, **own, **super().environment(for_agent)}

    @property
    def _cargo_target(self) -> str:
        """Slots must not share one. It stays from one commit to the next, since Cargo knows what to build again."""
        manifests = sorted((path for path in self._tracked if os.path.basename(path) == "Cargo.toml"), key=len)
        return (manifests[0].removesuffix("Cargo.toml") if manifests else self._prefix) + "target/"

    @property
    def _has_cargo(self) -> bool:
        return self._cargo_target.removesuffix("target/") + "Cargo.toml" in self._tracked

    # Loading

    async def load(self, commit: str, source: Source) -> None:
        """Leaves nothing of what the slot was used for before."""
        self.is_reusable = False
        self.forget_all_runs()
        self._applied_layers = []
        files.unlink(self.git.repository.folder / "index.lock")  # only an earlier check can have left it
        await self.git.run("checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit, "--")
        self._tracked = await index_entries(self.git)
        needed = self._needed_from(source)
        await self._remove_untracked({*needed, self._cargo_target} if self._has_cargo else set(needed))
        if self._has_cargo:
            files.write(self.git.root / self._cargo_target / ".gitignore", "*\n", synced=False)
        await self._submodules.check_out(self.git.root, self._tracked)
        await self._copy(source.root, needed)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.is_reusable = True

    async def load_bare(self, commit: str) -> None:
        """With only what git has. Its submodules are empty."""
        await self.load(commit, Source(self._main.root, ()))
        self._submodules.empty(self.git.root, self._tracked)

    async def add_what_is_missing(self, source: Source) -> None:
        await self._submodules.check_out(
            self.git.root, await self._submodules.out_of_place(self.git.root, self._tracked)
        )
        await self._copy(
            source.root, [path for path in self._needed_from(source) if not os.path.lexists(self.git.root / path)]
        )

    def _needed_from(self, source: Source) -> list[str]:
        """Nothing that the slot's own commit has, which may be another than the source's."""
        wanted = needed_in_a_slot(source.root, source.unversioned, source.root / self._prefix, self.rules.copy_globs)
        nearest = set(map(os.path.dirname, self._tracked))
        folders = {above for folder in nearest for above in (f"{folder}/", *folders_above(folder))}
        taken = {f"{path}/" for path in self._tracked}.union([self._cargo_target] if self._has_cargo else [])
        return [path for path in wanted if not (path in self._tracked or path in folders or is_within(path, taken))]

    async def _remove_untracked(self, kept: set[str]) -> None:
        above_kept = {folder for path in kept for folder in folders_above(path)}
        paths = (await self.git.run("ls-files", "--others", "--directory", "-z")).split("\0")[:-1]
        while paths:
            path = paths.pop()
            if path in above_kept:
                paths += [
                    path + each.name + ("/" if each.is_dir(follow_symlinks=False) else "")
                    for each in os.scandir(self.git.root / path)
                ]
            elif not (is_within(path, kept) or path.rstrip("/") in kept):
                files.remove(self.git.root / path)

    async def _copy(self, source: Path, paths: Sequence[str]) -> None:
        if paths:
            await asyncio.to_thread(Mirror(source, self.git.root, paths, self.git.executor.wrapper.can_read).update)

    async def replace_links_that_lead_out(self, source: Path) -> None:
        """Tracked ones, by copies. A check of old code must not change the user's files through them."""
        root = self.git.root
        links = [path for path, entry in self._tracked.items() if entry.startswith(_LINK_MODE)]
        outward = [link for link in links if not Path(os.path.realpath(root / link)).is_relative_to(root)]
        for link in outward:
            files.unlink(root / link)
        await self._copy(source, [link for link in outward if is_small(source / link)])

    # Dependencies that tasks have installed

    async def add_layers(self, names: Sequence[str]) -> None:
        """In order, so that later ones win. A task that installed nothing has no layer."""
        present = [name for name in names if self._layers.has(name)]
        if present != self._applied_layers:
            is_extension = present[: len(self._applied_layers)] == self._applied_layers
            for name in present[len(self._applied_layers) if is_extension else 0 :]:
                await asyncio.to_thread(self._layers.apply, name, self.git.root)
            self._applied_layers = present

    async def open(self, work: Work | None, owner: Owner) -> Work:
        work = await super().open(work, owner)
        if work.stage == "working" and owner.layer:
            await asyncio.to_thread(self._stock.take, dependency_folders(self.git.root, self.unversioned))
        return work

    async def collect(self, work: Work, by_checks: bool) -> Collected:
        collected = await super().collect(work, by_checks)
        if self._prefix and not by_checks and await self._undo_outside(collected.work):
            collected = collected._replace(work=(await super().collect(collected.work, by_checks)).work)
        if any(map(self.trace.has_run, _SPOILING_COMMANDS)):
            self.is_reusable = False
        if not by_checks and self.owner.layer:
            await self._keep_dependencies()
            await self._keep_submodule_commits(collected.work)
        return collected

    async def _undo_outside(self, work: Work) -> bool:
        """What is outside the workspace goes in no commit, so the checks must not see it. Returns whether any was."""
        changes = await self.capture.changes(work.head, work.base)
        outside = [change for change in changes if not change.path.startswith(self._prefix)]
        if copies := await self.undo(outside):
            self.owner.flag(f"What it wrote outside the workspace is kept: {self.rules.kept.describe(copies)}.")
        return bool(outside)

    async def _keep_dependencies(self) -> None:
        name = self.owner.layer
        changes = await asyncio.to_thread(self._stock.changes, dependency_folders(self.git.root, self.unversioned))
        if changes.written or changes.removed:
            await asyncio.to_thread(self._layers.add, name, self.git.root, changes)
            self._applied_layers = [*(other for other in self._applied_layers if other != name), name]

    async def _keep_submodule_commits(self, work: Work) -> None:
        for path, _, new in await self.capture.changes(work.base, work.commit):
            if new.startswith(SUBMODULE_MODE):
                self.is_reusable = False  # the clone may have new branches too
                await self._submodules.keep_commit(self.git.root, path, self.owner)

    # Showing work on another commit than it began on

    async def _unpark(self, work: Work) -> Work:
        work = await super()._unpark(work)
        await self._follow_submodules(work.head, work.commit)
        return work

    async def show(self, work: Work, instead_of: Work, owner: Owner) -> Work:
        """Opens the slot with other work in it. What git ignores stays as it is."""
        self.close()
        for path in instead_of.paths:
            self.disk.remove(path)
        await self.reset("--hard", work.commit)
        await self.reset("--mixed", work.head)
        await self._follow_submodules(instead_of.commit, work.commit)
        return await self.open(replace(work, location="worktree"), owner)

    async def _follow_submodules(self, old: str, new: str) -> None:
        changes = await self.trees.changes(old, new)
        await self._submodules.check_out(self.git.root, {change.path: change.new for change in changes})
