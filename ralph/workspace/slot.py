"""A slot: a copy of the project outside the checkout, with a git of its own. It holds one commit after another."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from . import copies
from .checkout import Checkout
from .copies import Loans, Source
from .exclusions import Differences, classify, is_secret, is_within
from .layers import Dependencies, Layers
from .slot_environment import cargo_target, slot_environment, stand_in_for_virtualenv
from .submodules import Submodules
from .workspace import CONTENTS_RECORD, Before, Captured, Contents, Owner, WorkTree

_MOST_NAMED = 20


class Slot(WorkTree):
    def __init__(self, home: Path, number: int, root: Path, checkout: Checkout, trees: Trees, layers: Layers) -> None:
        """`home` has its work tree `root`, the copies of the folders beside that, and its private files."""
        super().__init__(trees, root, home / ".private", checkout.rules)
        self.home = home
        self.number = number
        self.last_use = files.read_record(Contents, self._private / CONTENTS_RECORD) or Contents()
        self._checkout = checkout
        self._source = Source(checkout.git.root)
        can_read = trees.git.executor.wrapper.can_read
        self._loans = Loans(root, can_read)
        self.dependencies = Dependencies(root, self._private / "stock", layers, can_read)
        self._submodules = Submodules(checkout.git, layers, checkout.rules.ref_prefix)

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        moved = slot_environment(self._checkout.git.root, self.root, self.folder, for_agent)
        return {**moved, "RALPH_SLOT": str(self.number)}

    def access(self) -> Access:
        return Access(self.root, needed=(self.home, self.trees.git.objects), is_slot=True)

    def remember(self, contents: Contents) -> None:
        self.last_use = contents
        files.write(self._private / CONTENTS_RECORD, files.to_json(encode(contents)), synced=False)

    # Loading

    async def load(self, work: Work, owner: Owner, source: Source, is_warm: bool) -> None:
        """With only what git has and, if it `is_warm`, what was built here before. `furnish` adds the rest."""
        self.owner, self.is_warm, self._before = owner, is_warm, Before()
        goes_on = is_warm and bool(owner.ref) and self.last_use.ref == owner.ref
        passing = tuple(path for path in self.last_use.passing if goes_on and path not in self._loans.entries)
        self._remove(set(self.last_use.passing).difference(passing))
        self.remember(Contents(passing=passing))
        self.folder.mkdir(parents=True, exist_ok=True)
        await self._snapshots.check_out(work.commit)
        found = classify(self.root, await self._snapshots.status(), lambda path: False)
        staying = {f"{path.rstrip('/')}/" for path in (*source.dependencies, *passing)}
        if not owner.ref and source.root != self._checkout.git.root:
            staying.add(cargo_target(self.root, self.folder))  # Cargo knows what to build again
        doomed = [*found.new, *found.left_out, *([] if is_warm else found.ignored)]
        self._remove([path for path in doomed if not is_within(f"{path.rstrip('/')}/", staying)])
        self._before.as_found = {path: list(files.signature(self.root / path)) for path in found.paths}
        self._write_git(self._head_of(work))
        self.folder.mkdir(parents=True, exist_ok=True)
        self.remember(Contents(work.base, owner.ref, passing))

    async def load_bare(self, work: Work, owner: Owner) -> None:
        await self.load(work, owner, Source(self._checkout.git.root), is_warm=False)
        await self._submodules.empty_all(self.root, self._snapshots.git)

    async def copy_from(self, source: Source, with_builds: bool = False) -> None:
        """With the submodules, dependencies and other files of the source that it lacks."""
        self._source, folder = source, self.folder
        await self._submodules.check_out_all(self.root, self._snapshots.git)
        await asyncio.to_thread(self.dependencies.copy_from, source, self.is_warm)
        builds, others = copies.wanted(source, self.root, self._prefix, self.rules.copy_globs, with_builds)
        self.remember(replace(self.last_use, passing=unique([*self.last_use.passing, *others])))
        await asyncio.to_thread(self._loans.lend, source.root, builds, others)
        await asyncio.to_thread(self._loans.copy_neighbours, self._checkout.git.root, self._prefix, self.home)
        self._before.lent = self._loans.signatures
        self.uncommitted = [path for path in source.untracked if path in self._before.lent]
        if self.trees.git.executor.wrapper.is_local:
            await stand_in_for_virtualenv(self.trees.git.executor, self._checkout.git.root, self.root, folder)
        if (target := self.root / cargo_target(self.root, folder)).with_name("Cargo.toml").exists():
            files.write(target / ".gitignore", "*\n", synced=False)

    def copy_large_files(self, source: Source, named: Sequence[str]) -> list[str]:
        """For a trial: the source's `named` files, and those that were too large to lend. Returns them all."""
        paths = list(unique([*named, *copies.withheld(source, self.root)]))
        self.remember(replace(self.last_use, passing=unique([*self.last_use.passing, *paths])))
        self._loans.renew(source.root, paths)
        return paths

    async def replace_links_that_lead_out(self, source: Path) -> None:
        """Tracked ones, by copies. A check of old code must not change the user's files through them."""
        links = [path for path, entry in (await index_entries(self._snapshots.git)).items() if entry.startswith("12")]
        outward = [link for link in links if not Path(os.path.realpath(self.root / link)).is_relative_to(self.root)]
        self._remove(outward)
        self._loans.renew(source, [link for link in outward if copies.is_small(source / link)])

    def note_landed(self, commit: str) -> None:
        self.remember(replace(self.last_use, commit=commit, ref=""))

    def forget_builds(self) -> None:
        self.remember(Contents(passing=self.last_use.passing))

    def write_own_file(self, path: str, text: bytes) -> None:
        """For a file of Ralph's own, which may be newer than the commit's."""
        if has_file(self.root, path) and (self.root / path).read_bytes() == text:
            return
        remove_path(self.root, path)
        self.remember(replace(self.last_use, passing=unique([*self.last_use.passing, path])))
        files.write(self.root / path, text, synced=False)

    def put_away(self) -> None:
        """When the call ends, no copy of the user's own files stays. Dependencies and builds do."""
        self._remove([*self.last_use.passing, ".git", self._prefix + OUTSIDE_VIRTUALENV])
        self.remember(replace(self.last_use, passing=()))

    def _remove(self, paths: Sequence[str] | set[str]) -> None:
        for path in paths:
            remove_path(self.root, path)

    def _head_of(self, work: Work) -> scratch.Head:
        return scratch.Head(self._checkout.name_in_slots, work.base, work.merged)

    def _write_git(self, head: scratch.Head) -> Git:
        """The work is staged in it."""
        scratch.write(self.root / ".git", self.root, self.trees.git, self._checkout.refs, head)
        files.clone(self._snapshots.index, self.root / ".git/index")
        return self.trees.git.in_repository(self.root)

    async def _git_for_hooks(self, head: scratch.Head, tree: str) -> Git:
        await self._snapshots.check_out(tree)
        return self._write_git(head)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """It has been loaded with that work. Whatever has run here since is taken back, apart from what git ignores."""
        assert work
        found = await self._differences(work)
        await self._snapshots.put_back(found.new, [*found.edited, *found.deleted])
        self._loans.renew(self._source.root, self._loans.changed())
        self.owner = owner
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write_git(self._head_of(work))
        return work

    # Capturing

    async def begin_run(self, work: Work) -> Work:
        work = await super().begin_run(work)
        await asyncio.to_thread(self.dependencies.take_stock, self._before.ignored)
        return work

    def resume_run(self, work: Work, owner: Owner) -> bool:
        is_there = super().resume_run(work, owner)
        self._loans.signatures = self._before.lent
        return is_there

    def _edits_by_checks(self, work: Work, edited: Sequence[str]) -> list[str]:
        return list(edited)

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        if by_checks:
            return await super().capture(work, by_checks)
        if self._loans.changed():
            self._remove(self._loans.moved_to((await self._differences(work)).new))
        changed, repositories = await asyncio.to_thread(self._take_back_loans)
        work, violations, _ = await super().capture(work, by_checks)
        if scratch.has_moved(self.root / ".git"):
            work = await self._with_agents_history(work)
        for path, _, new in await self.trees.changes(work.base, work.commit):
            if new.startswith(SUBMODULE_MODE):
                await self._submodules.keep_commit(self.root, path, self.owner)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._write_git(self._head_of(work))
        protected = [path.removeprefix(self._prefix) for path in changed if self._is_protected(path)]
        return Captured(work, [*violations, *protected], copies.advice_on(repositories))

    def _take_back_loans(self) -> tuple[list[str], list[str]]:
        """No commit can have a change to a lent file, so the checks must not see it."""
        changed, repositories = self._loans.take_back(self._source.root, self.owner.artifacts)
        if changed:
            self.owner.flag(
                Flag(
                    "kept",
                    f"It changed files that you have not committed. Its versions are kept in {self.owner.artifacts}, "
                    f"and the checks did not see them: {some(changed)}.",
                    tuple(changed),
                )
            )
        return changed, repositories

    async def _deal_with_the_rest(self, work: Work, found: Differences) -> Work:
        """It is kept, and taken away before the checks. Only settings such as a new .env stay for those."""
        left_out = [path for path in await self._left_out(work, found) if os.path.lexists(self.root / path)]
        settings = [path for path in self._new_settings(found) if is_secret(path) and os.path.lexists(self.root / path)]
        if paths := [*left_out, *settings]:
            await asyncio.to_thread(copies.copy_out, self.root, paths, self.owner.artifacts)
            self.remember(replace(self.last_use, passing=unique([*self.last_use.passing, *paths])))
            self.owner.flag(
                Flag(
                    "kept",
                    f"Written in its slot and not committed, so kept in {self.owner.artifacts}: {some(paths)}.",
                    tuple(paths),
                )
            )
        tracked = await index_entries(self._snapshots.git) if left_out else {}
        self._remove([path for path in left_out if path.rstrip("/") not in tracked])  # a submodule stays
        if any(os.path.basename(path) == ".gitignore" for path in found.paths):
            await self._flag_what_it_only_untracked()
        installed = await asyncio.to_thread(
            self.dependencies.keep_changes, self.owner.layer, found.ignored, self._source
        )
        return replace(
            work, left_out=tuple(left_out[:_MOST_NAMED]), installed=unique([*work.installed, *installed])[:_MOST_NAMED]
        )

    async def _flag_what_it_only_untracked(self) -> None:
        """Work is captured from the disk. A commit that removed these would delete the user's copies too."""
        git, listing = self._snapshots.git, ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        in_its_index = (await git.with_index(self.root / ".git/index").ask(*listing)).split("\0")
        paths = set((await git.run(*listing)).split("\0")).difference(in_its_index)
        if paths := {path for path in paths if has_file(self.root, path)}:
            self.owner.flag(
                Flag(
                    "left_out",
                    f"Still tracked; run `git rm --cached` yourself: {some(sorted(paths))}.",
                    tuple(sorted(paths)),
                )
            )

    async def _with_agents_history(self, work: Work) -> Work:
        """The agent has used its git. Its commits count only by their files, but a merge stays one."""
        users = self.trees.git
        own = users.in_repository(self.root)
        if users.executor.wrapper.is_sandbox:  # outside it, git must not go by a config that the agent could edit
            own = replace(own, access=self.access()._replace(is_read_only=True))
        if patch := await scratch.left_behind(own, {work.base, *self._checkout.refs.values()}):
            files.write(path := self.owner.artifacts / "stashes-and-branches.diff", patch)
            self.owner.flag(
                Flag("kept", f"What it left in its stash or on another branch is not in its work, and is kept: {path}.")
            )
        fork, merged = await scratch.built_on(own, users, work.base)
        if fork != work.base:
            # It went back to an older commit, and must not undo the tasks that landed since.
            own_files = {change.path: change.old for change in await self.trees.all_changes(fork, work.commit)}
            own_files = {path: old for path, old in own_files.items() if self.trees.is_ralphs(path)}
            theirs = await self.trees.tree_with(work.commit, own_files)
            tree, conflicts = await merge(self.trees, fork, work.base, theirs)
            tree = await self.trees.tree_with(tree, await self.trees.entries(work.commit, conflicts))
            work = await self.trees.as_work(work, work.base, tree)
            await self._snapshots.check_out(work.commit)
        return replace(work, merged=merged)
