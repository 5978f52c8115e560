"""Making a task's one commit in its slot, where the hooks find what it installed, and moving the branch there."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Callable

from ..model.text import some
from ..model.work import Change, Work
from ..system import files
from ..system.git import Git
from .checkout import Checkout
from .fast_forward import Clash, fast_forward
from .hooks import Refused, commit_with_hooks
from .landing import Behind, CommitSpec, Landed
from .slot import Slot
from .trees import set_entries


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
        self, texts: Mapping[str, bytes], before_moving: Callable[[Landed], None]
    ) -> Landed | Refused | Clash | Behind:
        """`texts` is what Ralph's files are to hold in the commit."""
        tip = await self._checkout.tip()
        if not (tip and await self._checkout.is_same_tree(self._work.head, tip)):
            return Behind()
        changes = await self._slot.capture.changes(self._work.base, self._work.commit)
        made = await self._commit(tip, changes, texts)
        outcome: Landed | Refused | Clash | Behind = made
        if isinstance(made, Landed):
            subject, owner = self._spec.message.partition("\n")[0], self._slot.owner
            outcome = await fast_forward(self._checkout, made, subject, owner, partial(before_moving, made))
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
