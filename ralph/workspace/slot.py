"""A slot: a copy of the project outside the checkout, with a git of its own. It holds one commit after another."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..git import scratch
from ..git.client import Git
from ..git.merge import merge
from ..git.trees import SUBMODULE_MODE, Trees, index_entries
from ..git.work_tree import has_file, remove_path
from ..state.records import Flag
from ..state.work import Work
from ..system import files
from ..system.codec import encode
from ..system.command import Access
from ..system.install import OUTSIDE_VIRTUALENV
from ..text import some, unique
from .checkout import Checkout
from .copies import Copies, Source, copy_neighbours, copy_out, is_small
from .exclusions import Differences, classify, is_secret, is_within
from .layers import Dependencies, Layers
from .slot_environment import cargo_target, slot_environment, stand_in_for_virtualenv
from .submodules import Submodules
from .workspace import TRACKED_BUT_IGNORED, Before, Captured, Owner, WorkTree

_MOST_NAMED = 20
_LAST_USE_RECORD = "contents.json"


@dataclass(frozen=True)
class LastUse:
    """What a slot was last used for, which tells whether what was built there may stay."""

    commit: str = ""  # empty if that is not known
    ref: str = ""  # of a task that has worked on top of that commit, and has not landed
    temporary: tuple[str, ...] = ()  # paths that go when the slot is used for something else, or the call ends


class Slot(WorkTree):
    def __init__(self, home: Path, number: int, root: Path, checkout: Checkout, trees: Trees, layers: Layers) -> None:
        """`home` has the work tree `root`, the copies of the folders beside that, and the slot's records."""
        super().__init__(trees, root, home / ".private", checkout.rules)
        self.home = home
        self.number = number
        self.last_use = files.read_record(LastUse, self._private / _LAST_USE_RECORD) or LastUse()
        self._checkout = checkout
        self._source = Source(checkout.git.root)
        self._executor = trees.git.executor
        self._copies = Copies(root, self._executor.wrapper.can_read)
        self.dependencies = Dependencies(root, self._private / "stock", layers, self._executor.wrapper.can_read)
        self._submodules = Submodules(checkout.git, layers, checkout.rules.ref_prefix)

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        moved = slot_environment(self._checkout.git.root, self.root, self.folder, for_agent)
        return {**moved, "RALPH_SLOT": str(self.number)}

    def access(self) -> Access:
        return Access(self.root, needed=(self.home, self.trees.git.objects), is_slot=True)

    # Loading

    async def load(self, work: Work, owner: Owner, source: Source, is_warm: bool) -> None:
        """Checks the work out. Dependency folders stay, and if the slot `is_warm`, so does what was built here."""
        self.owner, self.is_warm, self._before = owner, is_warm, Before()
        is_same_task = is_warm and bool(owner.ref) and self.last_use.ref == owner.ref
        tasks_own = tuple(path for path in self.last_use.temporary if is_same_task and path not in self._copies.entries)
        self._remove(set(self.last_use.temporary).difference(tasks_own))
        self._remember(LastUse(temporary=tasks_own))  # a load that is cut off leaves a cold slot

        self.folder.mkdir(parents=True, exist_ok=True)
        await self._snapshots.check_out(work.commit)
        found = classify(self.root, await self._snapshots.status(), lambda path: False)
        staying = {f"{path.rstrip('/')}/" for path in (*source.dependencies, *tasks_own)}
        if not owner.ref and source.root != self._checkout.git.root:
            staying.add(cargo_target(self.root, self.folder))  # a spare keeps it, since Cargo knows what to build again
        stale = [*found.new, *found.left_out, *([] if is_warm else found.ignored)]
        self._remove(path for path in stale if not is_within(f"{path.rstrip('/')}/", staying))

        self._before.as_found = {path: list(files.signature(self.root / path)) for path in found.paths}
        self._reset_git(work)
        self._remember(LastUse(work.base, owner.ref, tasks_own))

    async def load_bare(self, work: Work, owner: Owner) -> None:
        """Checks the work out with nothing beside it, not even submodules."""
        await self.load(work, owner, Source(self._checkout.git.root), is_warm=False)
        await self._submodules.empty_all(self.root, self._snapshots.git)

    async def copy_from(self, source: Source) -> None:
        """Adds what no commit has: submodules, dependencies, and the source's other untracked and ignored files."""
        self._source, checkout = source, self._checkout.git.root
        await self._submodules.check_out_all(self.root, self._snapshots.git)
        await asyncio.to_thread(self.dependencies.copy_from, source, self.is_warm)

        builds, others = source.wanted_in(self.root, self._prefix, self.rules.copy_globs)
        self._mark_temporary(others)
        await asyncio.to_thread(self._copies.make, source.root, builds, others)
        self._before.copied = self._copies.signatures
        self.uncommitted = [path for path in source.untracked if path in self._before.copied]

        wrapper = self._executor.wrapper
        await asyncio.to_thread(copy_neighbours, checkout, self._prefix, self.root, self.home, wrapper.can_read)
        if wrapper.is_local:
            await stand_in_for_virtualenv(self._executor, checkout, self.root, self.folder)
        if (target := self.root / cargo_target(self.root, self.folder)).with_name("Cargo.toml").exists():
            files.write(target / ".gitignore", "*\n", synced=False)

    def copy_large_files(self, source: Source, named: Sequence[str]) -> list[str]:
        """Adds the `named` files, and the large files and build output that `copy_from` leaves out. Returns all."""
        paths = list(unique([*named, *source.left_out_of(self.root)]))
        self._mark_temporary(paths)
        self._copies.renew(source.root, paths)
        return paths

    async def replace_links_that_lead_out(self, source: Path) -> None:
        """Turns such tracked links into copies, so that a check of old code cannot change the user's files."""
        links = [path for path, entry in (await index_entries(self._snapshots.git)).items() if entry.startswith("12")]
        outward = [link for link in links if not Path(os.path.realpath(self.root / link)).is_relative_to(self.root)]
        self._remove(outward)
        self._copies.renew(source, [link for link in outward if is_small(source / link)])

    def write_own_file(self, path: str, text: bytes) -> None:
        """Gives the slot today's version of a file of Ralph's own, which may be newer than the commit's."""
        if has_file(self.root, path) and (self.root / path).read_bytes() == text:
            return
        remove_path(self.root, path)
        self._mark_temporary([path])
        files.write(self.root / path, text, synced=False)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """Takes back whatever has run here since the work was loaded, apart from what git ignores."""
        assert work
        found = await self._differences(work)
        await self._snapshots.put_back(found.new, [*found.edited, *found.deleted])
        self._copies.renew(self._source.root, self._copies.changed())
        self.owner = owner
        self._reset_git(work)
        return work

    def _reset_git(self, work: Work) -> None:
        """Writes the slot's git anew, on the work's base and with the work staged."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write_git(scratch.Head(self._checkout.name_in_slots, work.base, work.merged))

    def _write_git(self, head: scratch.Head) -> None:
        scratch.write(self.root / ".git", self.root, self.trees.git, self._checkout.refs, head)
        files.clone(self._snapshots.index, self.root / ".git/index")

    async def _git_for_hooks(self, head: scratch.Head, tree: str) -> Git:
        await self._snapshots.check_out(tree)
        self._write_git(head)
        return self.trees.git.in_repository(self.root)

    # Capturing

    async def begin_run(self, work: Work) -> Work:
        work = await super().begin_run(work)
        await asyncio.to_thread(self.dependencies.take_stock, self._before.ignored)
        return work

    def resume_run(self, work: Work, owner: Owner) -> bool:
        is_there = super().resume_run(work, owner)
        self._copies.signatures = self._before.copied
        return is_there

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        if by_checks:
            return await super().capture(work, by_checks)
        changed_copies = await self._restore_copies(work)
        work, violations, _ = await super().capture(work, by_checks)
        if scratch.has_moved(self.root / ".git"):
            work = await self._with_agents_history(work)
        for path, _, new in await self.trees.changes(work.base, work.commit):
            if new.startswith(SUBMODULE_MODE):
                await self._submodules.keep_commit(self.root, path, self.owner)
        self._reset_git(work)

        protected = [path.removeprefix(self._prefix) for path in changed_copies if self._is_protected(path)]
        blocker = ""
        if repositories := [path for path in changed_copies if path.endswith("/")]:
            blocker = (
                f"It works on {some(repositories)}, which no commit of this repository can hold. "
                "Run Ralph in that repository, or go on in your own folder with `resume --in-place`."
            )
        return Captured(work, [*violations, *protected], blocker)

    async def _restore_copies(self, work: Work) -> list[str]:
        """Sets aside the agent's changes to the user's uncommitted files, which neither commit nor checks may see."""
        changed, artifacts = self._copies.changed(), self.owner.artifacts
        if changed:
            self._remove(self._copies.renamed_among((await self._differences(work)).new))
        if kept := await asyncio.to_thread(self._copies.restore, changed, self._source.root, artifacts):
            text = (
                f"It changed files that you have not committed. Its versions are kept in {artifacts}, "
                f"and the checks did not see them: {some(kept)}."
            )
            self.owner.flag(Flag(text, "kept"))
        return kept

    async def _handle_left_out(self, work: Work, found: Differences) -> Work:
        """Moves it to the artifacts before the checks run. Only dependencies and a new .env stay for those."""
        left_out = self._existing(await self._flag_left_out(work, found))
        if paths := [*left_out, *self._existing(filter(is_secret, self._new_settings(found)))]:
            await asyncio.to_thread(copy_out, self.root, paths, self.owner.artifacts)
            self._mark_temporary(paths)
            text = f"Written in its slot and not committed, so kept in {self.owner.artifacts}: {some(paths)}."
            self.owner.flag(Flag(text, "kept"))
        tracked = await index_entries(self._snapshots.git) if left_out else {}
        self._remove(path for path in left_out if path.rstrip("/") not in tracked)  # a submodule stays
        if any(os.path.basename(path) == ".gitignore" for path in found.paths):
            await self._flag_files_that_stay_tracked()

        new = await asyncio.to_thread(self.dependencies.keep_changes, self.owner.layer, found.ignored, self._source)
        installed = unique([*work.installed, *new])
        return replace(work, left_out=tuple(left_out[:_MOST_NAMED]), installed=installed[:_MOST_NAMED])

    async def _flag_files_that_stay_tracked(self) -> None:
        """An agent's `git rm --cached` is not followed, since that commit would delete the user's own files too."""
        git = self._snapshots.git
        in_agents_index = (await git.with_index(self.root / ".git/index").ask(*TRACKED_BUT_IGNORED)).split("\0")
        untracked = set(await git.listing(*TRACKED_BUT_IGNORED)).difference(in_agents_index)
        if paths := tuple(path for path in sorted(untracked) if has_file(self.root, path)):
            self.owner.flag(Flag(f"Still tracked; run `git rm --cached` yourself: {some(paths)}."))

    async def _with_agents_history(self, work: Work) -> Work:
        """Takes in what the agent did with its git. Its commits count only by their files, but a merge stays one."""
        users = self.trees.git
        own = users.in_repository(self.root)
        if self._executor.wrapper.is_sandbox:  # outside it, git must not go by a config that the agent could edit
            own = replace(own, access=self.access()._replace(is_read_only=True))
        if patch := await scratch.left_behind(own, {work.base, *self._checkout.refs.values()}):
            path = self.owner.artifacts / "stashes-and-branches.diff"
            files.write(path, patch)
            text = f"What it left in its stash or on another branch is not in its work, and is kept: {path}."
            self.owner.flag(Flag(text, "kept"))
        fork, merged = await scratch.built_on(own, users, work.base)
        if fork != work.base:
            work = await self._rebased_from(fork, work)
        return replace(work, merged=merged)

    async def _rebased_from(self, fork: str, work: Work) -> Work:
        """The agent went back to the older commit `fork`, and its work must not undo the tasks that landed since."""
        trees = self.trees
        ralphs = {path: old for path, old, _ in await trees.all_changes(fork, work.commit) if trees.is_ralphs(path)}
        tree, conflicts = await merge(trees, fork, work.base, await trees.tree_with(work.commit, ralphs))
        tree = await trees.tree_with(tree, await trees.entries(work.commit, conflicts))
        work = await trees.as_work(work, work.base, tree)
        await self._snapshots.check_out(work.commit)
        return work

    # What stays for the next use

    def note_landed(self, commit: str) -> None:
        self._remember(replace(self.last_use, commit=commit, ref=""))

    def forget_builds(self) -> None:
        self._remember(LastUse(temporary=self.last_use.temporary))

    def put_away(self) -> None:
        """Removes the copies of the user's own files when a call ends. Dependencies and builds stay."""
        self._remove([*self.last_use.temporary, ".git", self._prefix + OUTSIDE_VIRTUALENV])
        self._remember(replace(self.last_use, temporary=()))

    def _mark_temporary(self, paths: Iterable[str]) -> None:
        self._remember(replace(self.last_use, temporary=unique([*self.last_use.temporary, *paths])))

    def _remember(self, last_use: LastUse) -> None:
        self.last_use = last_use
        files.write(self._private / _LAST_USE_RECORD, files.to_json(encode(last_use)), synced=False)

    def _existing(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if os.path.lexists(self.root / path)]

    def _remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            remove_path(self.root, path)
