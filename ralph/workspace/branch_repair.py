"""Undoing what a run did to the checkout's branch and index. commits.py works out where the branch belongs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Callable, NamedTuple

from ..model.text import one_line, some
from ..model.work import Change
from ..system.git import Git
from . import commits
from .base import Rules
from .baseline import Baseline
from .branch import branch_ref, list_branches
from .disk import Disk
from .git_locks import holding_index_lock
from .staging import Staging
from .status import UNMERGED, read_status
from .trace import GitTrace
from .trees import Trees


class Repaired(NamedTuple):
    """Where HEAD stands once the agent's commits are folded."""

    head: str
    is_on_branch: bool = True
    has_others_commits: bool = False


@dataclass
class BranchRepair:
    git: Git
    trees: Trees
    disk: Disk
    staging: Staging
    trace: GitTrace
    baseline: Baseline
    rules: Rules
    flag: Callable[[str], None]

    @property
    def _ref(self) -> str:
        return branch_ref(self.baseline.branch)

    async def return_from_agents_branch(self) -> bool:
        """If the agent made a branch and moved to it. A checkout would remove its files, so only HEAD goes back."""
        if not (self.rules.commits and await commits.agent_moved_last(self.git, "HEAD", self.trace)):
            return False
        if not await self.git.is_ancestor(self._ref, "HEAD"):
            return False
        await self.git.run(
            "symbolic-ref", "-m", f"{commits.RALPH_ACTION}: back from an agent's branch", "HEAD", self._ref
        )
        self.trace.assume("checkout")
        return True

    async def on_branch(self, head: str, is_read_only: bool) -> Repaired:
        if head == self.baseline.head and not self.trace.has_run_any():
            return Repaired(head)
        start, moves = await commits.moves_since(self.git, self._ref, self.baseline.head, head, self.trace)
        if not (any(move.by_agent for move in moves) or self.trace.has_written_the_index()):
            return Repaired(head, has_others_commits=head != start)
        async with holding_index_lock(self.git, self.rules.say):
            return await self._fold(is_read_only)

    async def _fold(self, is_read_only: bool) -> Repaired:
        """With commits off, the agent's commits stay, unless it dropped someone else's."""
        head = await self.git.commit_of("HEAD")  # someone may have committed during the wait for the lock
        start, moves = await commits.moves_since(self.git, self._ref, self.baseline.head, head, self.trace)
        tip, folds, folding = head, self.rules.commits or is_read_only, None
        if any(move.by_agent for move in moves):
            folding = await commits.plan_folding(self.git, self.trees, start, moves)
            tip, folds = folding.tip, folds or folding.has_dropped
        if folding and folds:
            await self.disk.apply(folding.restored)
            # The index goes first. After a kill in between, the user's next commit must not redo what the agent did.
            await self._restore_staging(head, tip, unstage_others=True)
            await self._move_branch(head, folding)
            self.trace.assume("reset")
        else:
            await self._restore_staging(head, head, unstage_others=folds)
        return Repaired(tip, has_others_commits=any(not move.by_agent for move in moves))

    async def from_another_branch(self) -> None:
        """The agent's commits must not stay on the job's branch, but their files are no longer on disk to capture."""
        tip = await self.git.commit_of(self._ref)
        if not (tip and self.rules.commits):
            return
        start, moves = await commits.moves_since(self.git, self._ref, self.baseline.head, tip, self.trace)
        if any(move.by_agent for move in moves):
            ref = f"{self.rules.ref_prefix}/_commits/{tip[:12]}"
            await self.git.run("update-ref", ref, tip)
            await self._move_branch(tip, await commits.plan_folding(self.git, self.trees, start, moves))
            self.flag(f"What the agent committed before HEAD left the branch is kept as {ref}.")

    async def _move_branch(self, now: str, folding: commits.Folding) -> None:
        reason = f"{commits.RALPH_ACTION}: fold the agent's commits"
        await self.git.run("update-ref", "-m", reason, self._ref, folding.tip, now)
        if folding.has_dropped:
            self.flag("The agent took commits off the branch that were not its own, and Ralph put them back.")
        if folding.is_corrected:
            self.flag(
                "Someone committed on top of the agent's unverified commits or resets, so those stay in the history. "
                f"Ralph undid them in {folding.tip[:12]}."
            )

    async def _restore_staging(self, head: str, tip: str, unstage_others: bool) -> None:
        """Readies the index for a move from `head` to `tip`. What the user had staged comes back, unless committed."""
        users = {change.path: change for change in self.baseline.staged}
        staged = (await read_status(self.git, with_untracked=False)).staged
        now = {change.path: change.new for change in (*await self.trees.changes(tip, head), *staged)}
        in_head = await self.trees.entries(tip, [*now, *users])
        wanted = {path: in_head[path] for path in now} if unstage_others else {}
        superseded = []
        for path, change in users.items():
            if change.new == UNMERGED:
                wanted.pop(path, None)  # the user's own conflict
            elif in_head[path] == change.old:
                wanted[path] = change.new
            elif in_head[path] != change.new:
                superseded.append(change)
        await self._keep_superseded(superseded)
        entries = {path: entry for path, entry in wanted.items() if now.get(path, in_head[path]) != entry}
        if entries:
            self._flag_untracking(entries, now)
            await self.staging.publish(None, entries)

    async def _keep_superseded(self, staged: list[Change]) -> None:
        on_disk = await self.trees.entries(self.baseline.snapshot, [change.path for change in staged])
        if copies := await self.staging.keep_versions([each for each in staged if each.new != on_disk[each.path]]):
            self.flag(self.staging.flag_for(copies))

    def _flag_untracking(self, restored: Mapping[str, str], staged: Mapping[str, str]) -> None:
        """Work is captured from the disk, which does not show a `git rm --cached`."""
        paths = [path for path in restored if staged.get(path) == "" and os.path.lexists(self.git.root / path)]
        if paths and self.trace.has_run("rm"):
            self.flag(f"Still tracked; run `git rm --cached` yourself: {some(paths)}.")


async def restore_other_branches(
    git: Git, trace: GitTrace, baseline: Baseline, ref_prefix: str, flag: Callable[[str], None]
) -> None:
    """Puts back the user's other branches that an agent has deleted or moved, unless HEAD is on one."""
    now = {branch.ref: branch.commit for branch in await list_branches(git)}
    in_use = {branch_ref(baseline.branch), branch_ref(await git.branch())}
    for commit, ref in baseline.branches:
        if ref in in_use or now.get(ref) == commit:
            continue
        name = one_line(ref.removeprefix("refs/heads/"))
        if ref in now:
            # Else a commit of the user's, in another work tree, would pass for that of a check in the same second.
            of_checks = trace if trace.has_a_check_switched() else None
            start, moves = await commits.moves_since(git, ref, commit, now[ref], of_checks)
            if moves and all(move.by_agent for move in moves):
                kept = f"{ref_prefix}/_commits/{now[ref][:12]}"
                await git.run("update-ref", kept, now[ref])
                reason = f"{commits.RALPH_ACTION}: undo an agent's move"
                if await git.succeeds("update-ref", "-m", reason, ref, start, now[ref]):  # another slot may be first
                    flag(f"The agent moved your branch {name}, and Ralph put it back. Its commits are kept as {kept}.")
        elif trace.has_run("branch") or trace.has_run("update-ref"):
            is_back = await git.succeeds("update-ref", "--create-reflog", ref, commit, "")
            flag(
                f"Your branch {name} ({commit}) was deleted, and Ralph {'put' if is_back else 'could not put'} it back."
            )
