"""Making a task's one commit in its slot, where the hooks find what it installed, and moving the branch there."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Callable, NamedTuple

from ..model.text import some
from ..model.work import Change, Work
from ..system import files
from ..system.git import Git
from . import branch, git_locks
from .checkout import Checkout
from .hooks import Refused, commit_with_hooks
from .landing import Behind, CommitSpec, Landed, refuse_unresolved_conflicts
from .slot import Slot
from .status import Status, read_status
from .submodules import move_users_clones
from .trees import set_entries
from .untouched import UntouchedCheckout


class Clash(NamedTuple):
    """Work from a slot would overwrite files of the user's."""

    paths: Sequence[str]


class SlotLanding:
    def __init__(
        self, checkout: Checkout, slot: Slot, work: Work, spec: CommitSpec, hooks_env: Mapping[str, str]
    ) -> None:
        self._checkout = checkout
        self._slot = slot
        self._work = work
        self._spec = spec
        # Without Ralph's GIT_DIR and GIT_WORK_TREE, which would mislead a hook that runs git in another folder.
        self._git_with_hooks = replace(slot.git, env=hooks_env)

    async def run(
        self, texts: Mapping[str, bytes], write_ralphs_files: Callable[[], None]
    ) -> Landed | Refused | Clash | Behind:
        """`texts` is what Ralph's files are to hold. Outside the slot they are written only once the commit exists."""
        tip = await self._checkout.tip()
        if not (tip and await self._checkout.is_same_tree(self._work.head, tip)):
            return Behind()
        changes = await self._slot.capture.changes(self._work.base, self._work.commit)
        made = await self._commit(tip, changes, texts)
        outcome = await self._move_branch(made, changes, write_ralphs_files) if isinstance(made, Landed) else made
        if not isinstance(outcome, Landed):
            await self._slot.reset("--mixed", self._work.head)
            await self._slot.disk.put(await self._slot.trees.entries(self._work.head, self._spec.ralphs_files))
        return outcome

    async def _commit(self, tip: str, changes: Sequence[Change], texts: Mapping[str, bytes]) -> Landed | Refused:
        slot, spec = self._slot, self._spec
        await slot.reset("--mixed", tip)
        for path, text in texts.items():
            mode = 0o755 if os.access(self._checkout.git.root / path, os.X_OK) else 0o644
            files.write(slot.git.root / path, text, mode, synced=False)
        await set_entries(slot.git, {change.path: change.new for change in changes}, from_disk=spec.ralphs_files)
        refusal = await commit_with_hooks(slot, self._git_with_hooks, spec.message, spec.skips_pre_commit_hook)
        if refusal:
            return await self._with_what_the_hook_staged(refusal, slot.git)
        return await self._commit_as_checked(tip, changes)

    async def _with_what_the_hook_staged(self, refusal: Refused, git: Git) -> Refused:
        """A hook may run `git add -A`. New files that it made are no part of the work."""
        if not refusal.checked_tree:
            return refusal
        staged = await self._slot.capture.changes(refusal.checked_tree, await git.run("write-tree"))
        return refusal._replace(rewritten=[change for change in staged if change.old])

    async def _commit_as_checked(self, tip: str, checked: Sequence[Change]) -> Landed | Refused:
        """A post-commit hook may have amended the commit, or added another. The branch gets only what was checked."""
        git, changed_later = self._slot.git, set[str]()
        for name in (await git.run("log", "-g", "-20", "--format=%H", "HEAD", "--")).split() or ["HEAD"]:
            ids, _, diff_stat = (await git.run("log", "-1", "--format=%H %P", "--shortstat", name, "--")).partition(
                "\n"
            )
            commit, *parents = ids.split()
            unchecked = set(await self._slot.capture.changes(tip, commit)).symmetric_difference(checked)
            if parents == [tip] and not unchecked:
                if changed_later:
                    finding = "A hook changed its commit after the checks, and that change was left out"
                    self._slot.owner.flag(f"{finding}: {some(sorted(changed_later))}.")
                return Landed(commit, diff_stat.strip(), tip)
            changed_later.update(change.path for change in unchecked)
        return Refused("A hook changes each commit after its checks.", None, by_pre_commit_hook=False)

    async def _move_branch(
        self, made: Landed, changes: Sequence[Change], write_ralphs_files: Callable[[], None]
    ) -> Landed | Clash | Behind:
        checkout = self._checkout
        if isinstance(checkout, UntouchedCheckout):
            if await checkout.wait_until_free() != made.parent:
                return Behind()
            write_ralphs_files()
            await checkout.move_branch(made.parent, made.commit, self._subject)
            return made
        with git_locks.trying_index_lock(checkout.git) as has_lock:
            if not has_lock:
                return Behind()
            status = await read_status(checkout.git, with_untracked=False)
            is_at_parent = (status.head, status.branch) == (made.parent, checkout.job_branch)
            if not is_at_parent or await branch.unfinished_operation(checkout.git):
                return Behind()
            refuse_unresolved_conflicts(status)
            if clashes := await self._clashes(changes, status):
                return Clash(clashes)
            write_ralphs_files()
            await self._fast_forward(made, changes, status)
        return made

    @property
    def _subject(self) -> str:
        return self._spec.message.partition("\n")[0]

    async def _clashes(self, changes: Sequence[Change], status: Status) -> list[str]:
        new = {change.path: change.new for change in changes}
        staged = [change.path for change in status.staged if new.get(change.path, change.new) != change.new]
        disk = self._checkout.disk
        # A sparse checkout lacks files that the user has not deleted.
        present = [each for each in changes if not each.old or each.path in status.deleted or disk.has_file(each.path)]
        return sorted({*staged, *await disk.obstacles(present)})

    async def _fast_forward(self, made: Landed, changes: Sequence[Change], status: Status) -> None:
        """The files and the index go first, so that at no instant would a commit of the user's undo the task."""
        checkout, owner = self._checkout, self._slot.owner
        owner.save(replace(self._work, location="moving"))
        await checkout.staging.keep_versions([each for each in status.staged if each.path in self._spec.ralphs_files])
        await checkout.disk.put({change.path: change.new for change in changes})
        await move_users_clones(checkout.git, changes, owner)
        committed = {change.path: change.new for change in await self._slot.trees.changes(made.parent, made.commit)}
        await checkout.staging.publish(None, committed)
        await checkout.move_branch(made.parent, made.commit, self._subject)
