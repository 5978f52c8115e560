"""The user's own checkout, in which they may be working too."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from ..model.errors import JobBlocked, RalphError
from ..model.text import some
from ..model.work import Work
from ..system.git import Git
from . import branch, commits, git_locks
from .base import Owner, Rules
from .branch import branch_ref
from .git_workspace import Found, GitWorkspace, Repaired
from .snapshots import Snapshot
from .staging import Staging, without_unmerged
from .status import UNMERGED, read_status


class Checkout(GitWorkspace):
    location = "checkout"

    def __init__(self, git: Git, rules: Rules, job_branch: str) -> None:
        """`job_branch` is empty with commits off."""
        super().__init__(git, rules)
        self.job_branch = job_branch
        self.staging = Staging(git, self.trees, rules.kept)
        self._traced_git = git.with_env(self.trace.environment)
        self._obstacle = ""

    # The branch

    async def enter_branch(self) -> bool:
        """Returns False if the branch exists and has yet to be switched to."""
        if operation := await branch.unfinished_operation(self.git):
            raise RalphError(
                "git_busy", f"A git {operation} is in progress in {self.git.root}; finish or abort it first."
            )
        if not await self.git.commit_of("HEAD"):
            await branch.make_first_commit(self.git)
        now = await branch.position(self.git)
        if now.branch == self.job_branch:
            return True
        if await self.tip():
            return False
        await branch.create_and_enter(self._traced_git, self.job_branch, now)
        return True

    async def switch_to_branch(self) -> None:
        await branch.switch_to(self._traced_git, self.job_branch)

    async def tip(self) -> str:
        return await self.git.commit_of(branch_ref(self.job_branch))

    async def is_off_branch(self) -> bool:
        return bool(self.job_branch) and await self.git.branch() != self.job_branch

    async def require_branch(self) -> None:
        if self._obstacle:
            raise JobBlocked(self._obstacle)

    async def wait_for_branch(self) -> None:
        """A rebase or a pull of the user's leaves the branch for a moment. Anything longer blocks the job."""
        if self.job_branch:
            operation = await self._wait_for_operation()
            self._note_obstacle(await self.git.branch(), operation)
            await self.require_branch()

    async def wait_until_free(self) -> str:
        """Until no git of the user's is at work here. Returns the branch's commit."""
        await git_locks.wait_for_index(self.git, self.rules.say)
        await self.wait_for_branch()
        return await self.tip()

    async def _wait_for_operation(self) -> str:
        """Returns the merge or rebase that is still in progress, if any."""
        operation = await branch.unfinished_operation(self.git)
        if operation and not (self.is_open and self.trace.has_run(operation)):  # the agent's own will never finish
            async for _ in git_locks.waiting(self.git, f"Waiting for your git {operation} to finish", self.rules.say):
                if not (operation := await branch.unfinished_operation(self.git)):
                    break
        return operation

    def _note_obstacle(self, current_branch: str, operation: str) -> None:
        if not self.job_branch:
            return
        if operation:
            self._obstacle = f"A git {operation} is in progress. Finish or abort it, then resume."
        elif current_branch != self.job_branch:
            self._obstacle = (
                f"HEAD has left the branch {self.job_branch} for {current_branch or 'a detached commit'}, so nothing "
                "was committed. Look at what is there; resuming goes on with the job's branch."
            )

    def forget_obstacle(self) -> None:
        self._obstacle = ""

    async def versions_on_branch(self, path: Path) -> list[str]:
        """A file's text on the job's branch, and where that forked from HEAD."""
        tip = await self.tip()
        fork = await self.git.ask("merge-base", "HEAD", tip)
        name = self.git.repository.relative(path)
        return [await self.git.ask("cat-file", "blob", f"{commit}:{name}") for commit in (tip, fork) if commit]

    async def tracks(self, path: Path) -> bool:
        return bool(await self.git.ask("ls-files", "--", f":(literal){self.git.repository.relative(path)}"))

    async def ignores(self, path: Path) -> bool:
        return await self.git.succeeds("check-ignore", "--", f"./{self.git.repository.relative(path)}")

    async def is_as_committed(self, path: Path) -> bool:
        name = self.git.repository.relative(path)
        return bool(await self.disk.matching(await self.trees.entries("HEAD", [name])))

    # Opening and repairing

    async def look(self, work: Work) -> Found:
        while True:
            found = await super().look(work)
            is_on_branch = found.snapshot.status.branch == self.job_branch
            if not self.job_branch or (is_on_branch and not await branch.unfinished_operation(self.git)):
                return found
            await self.wait_for_branch()

    async def _files_to_save(self, snapshot: Snapshot) -> tuple[list[str], list[str]]:
        overlooked = await self.staging.overlooked_paths()
        uncommitted = [path for path in sorted(snapshot.touched.union(overlooked)) if not self.rules.is_ralphs(path)]
        if self.rules.progress_file in (*snapshot.status.edited, *snapshot.status.untracked):
            uncommitted.append(self.rules.progress_file)
        return uncommitted, [*snapshot.ignored, *snapshot.left_out]

    async def _repair_refs(self, is_read_only: bool) -> Repaired:
        operation = await self._wait_for_operation()
        now = await branch.position(self.git)
        self._note_obstacle(now.branch, operation)
        if not self.baseline.head:
            return Repaired(now.head or await self.empty_commit())
        if now.branch != self.baseline.branch and not operation and await self._agent_has_branched_off():
            now = await self._return_to_branch()
        if now.branch != self.baseline.branch or operation:
            await self._fold_from_another_branch(operation)
            return Repaired(now.head or await self.empty_commit(), is_on_branch=False)
        start, moves = await self._moves(now.head)
        if not (any(move.by_agent for move in moves) or self.trace.has_written_the_index()):
            return Repaired(now.head, has_others_commits=now.head != start)
        async with git_locks.holding_index_lock(self.git, self.rules.say):
            return await self._fold(is_read_only)

    async def _moves(self, now: str) -> tuple[str, list[commits.Move]]:
        return await commits.moves_since(self.git, branch_ref(self.baseline.branch), self.baseline.head, now)

    async def _agent_has_branched_off(self) -> bool:
        if not (self.job_branch and await commits.agent_moved_last(self.git, "HEAD")):
            return False
        return await self.git.is_ancestor(branch_ref(self.job_branch), "HEAD")

    async def _return_to_branch(self) -> branch.Position:
        """Leaves the files as they are. A checkout would remove what the agent committed, the user's files included."""
        reason = f"{commits.RALPH_ACTION}: back from an agent's branch"
        await self._traced_git.run("symbolic-ref", "-m", reason, "HEAD", branch_ref(self.job_branch))
        self.trace.assume("checkout")
        return await branch.position(self.git)

    async def _fold(self, is_read_only: bool) -> Repaired:
        """The caller holds the index's lock, so nobody commits meanwhile."""
        head = await self.git.commit_of("HEAD")
        start, moves = await self._moves(head)
        tip, is_folded = head, self.rules.commits or is_read_only
        if any(move.by_agent for move in moves):
            folding = await commits.plan_folding(self.git, self.trees, start, moves)
            tip, is_folded = folding.tip, is_folded or folding.has_dropped
            if is_folded:
                await self.disk.apply(folding.restored)
                await self._move_branch(head, folding)
                self.trace.assume("reset")
        await self._restore_staging(tip if is_folded else head, unstage_others=is_folded)
        return Repaired(tip, has_others_commits=any(not move.by_agent for move in moves))

    async def _move_branch(self, head: str, folding: commits.Folding) -> None:
        reason = f"{commits.RALPH_ACTION}: fold the agent's commits"
        await self._traced_git.run("update-ref", "-m", reason, branch_ref(self.baseline.branch), folding.tip, head)
        if folding.has_dropped:
            self.owner.flag("The agent took commits off the branch that were not its own, and Ralph put them back.")
        if folding.is_corrected:
            self.owner.flag(
                "Someone committed on top of the agent's unverified commits or resets, so those stay in the history. "
                f"Ralph undid them in {folding.tip[:12]}."
            )

    async def _fold_from_another_branch(self, operation: str) -> None:
        """The agent's commits must not stay on the job's branch, but their files are no longer on disk to capture."""
        tip = await self.tip() if self.job_branch and not operation else ""
        start, moves = await self._moves(tip) if tip else ("", [])
        if any(move.by_agent for move in moves):
            ref = f"{self.rules.ref_prefix}/_commits/{tip[:12]}"
            await self.git.run("update-ref", ref, tip)
            await self._move_branch(tip, await commits.plan_folding(self.git, self.trees, start, moves))
            self.owner.flag(f"What the agent committed before HEAD left the branch is kept as {ref}.")

    async def _restore_staging(self, head: str, unstage_others: bool) -> None:
        """What the user had staged comes back, unless the file has been committed since."""
        users = without_unmerged(self.baseline.staged)
        now = {change.path: change.new for change in (await read_status(self.git, with_untracked=False)).staged}
        in_head = await self.trees.entries(head, [*now, *(change.path for change in users)])
        conflicted = {change.path for change in self.baseline.staged if change.new == UNMERGED}
        wanted = {path: in_head[path] for path in now if unstage_others and path not in conflicted}
        wanted.update({change.path: change.new for change in users if in_head[change.path] == change.old})
        if self.trace.has_run("rm"):
            self._flag_untracking([path for path in wanted if now.get(path) == "" and wanted[path]], now)
        superseded = [change for change in users if in_head[change.path] not in (change.old, change.new)]
        on_disk = await self.trees.entries(self.baseline.snapshot, [change.path for change in superseded])
        if copies := await self.staging.keep_versions([each for each in superseded if each.new != on_disk[each.path]]):
            self.owner.flag(self.staging.flag_for(copies))
        if entries := {path: entry for path, entry in wanted.items() if now.get(path, in_head[path]) != entry}:
            await self.staging.publish(None, entries)

    def _flag_untracking(self, unstaged_deletions: list[str], staged: dict[str, str]) -> None:
        """Work is captured from the disk, which does not show a `git rm --cached`."""
        renamed = {path.casefold() for path, entry in staged.items() if entry}
        paths = [path for path in unstaged_deletions if os.path.lexists(self.git.root / path)]
        if paths := [path for path in paths if path.casefold() not in renamed]:
            self.owner.flag(f"Still tracked; run `git rm --cached` yourself: {some(paths)}.")

    # Putting work away

    async def park(self, work: Work, owner: Owner) -> Work:
        """Takes the work's files out of the checkout, unless the user has edited or committed them. Can be repeated."""
        owner.save(replace(work, location="moving"))
        in_old_head = await self.trees.entries(work.head, work.paths)
        in_head = await self.trees.entries("HEAD", work.paths)
        changes = await self.capture.changes(work.base, work.commit)
        changes = [change for change in changes if in_head[change.path] == in_old_head[change.path]]
        in_place = await self.disk.matching({change.path: change.new for change in changes})
        await self.put_back({change.path: change.old for change in changes if change.path in in_place})
        others = {change.path: change.old for change in changes if change.path not in in_place}
        if edited := sorted(set(others) - await self.disk.matching(others)):
            owner.flag(f"Left in the checkout when its work was parked, because they were edited: {some(edited)}.")
        return replace(work, location="parked")

    async def clean_up(self, has_work: bool, job_is_over: bool) -> None:
        """At the end of a call, the copies of the user's files have done their job."""
        if self.is_open:
            return
        await self.git.run("update-ref", "-d", self.saved_ref)
        self.saved.forget(originals_too=not has_work)
        self.trace.reset()
        for cache in (*self.private.glob("index*"), *self.private.glob("scratch-*")):
            cache.unlink()
        if job_is_over:
            shutil.rmtree(self.private, ignore_errors=True)
