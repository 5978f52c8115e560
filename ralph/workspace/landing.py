"""Making the one commit of a task that was worked in the user's checkout, with their hooks.

The index's lock is held throughout. The real index gets the task's changes before the branch does, so at no instant
would a commit of the user's undo the task.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Callable, NamedTuple

from ..model.errors import JobBlocked
from ..model.text import some
from ..model.work import Change, Work
from ..system.git import Git
from . import branch, git_locks
from .base import Owner
from .checkout import Checkout
from .commits import RALPH_ACTION
from .hooks import Refused, commit_with_hooks
from .status import UNMERGED, Status, read_status
from .trees import set_entries
from .untouched import UntouchedCheckout
from .user_files import edits_survive


class CommitSpec(NamedTuple):
    """What goes into a commit besides the work."""

    message: str
    trailers: Sequence[str]  # lines of the message, by which the commit can be found again
    ralphs_files: Sequence[str]  # the task file and progress.txt, where git tracks them
    skips_pre_commit_hook: bool = False  # that hook has made the work what it is, and passed it


class Landed(NamedTuple):
    commit: str = ""  # empty where there was nothing to commit
    diff_stat: str = ""
    parent: str = ""


class Behind:
    """The checkout is busy or has moved on, so the work has to catch up first."""


class Landing:
    def __init__(self, checkout: Checkout, work: Work, owner: Owner, spec: CommitSpec) -> None:
        self._checkout = checkout
        self._git = checkout.git
        self._trees = checkout.trees
        self._staging = checkout.staging
        self._work = work
        self._owner = owner
        self._spec = spec
        self._paths = {*work.paths, *spec.ralphs_files}

    async def run(self, write_ralphs_files: Callable[[], None]) -> Landed | Refused | Behind:
        with git_locks.trying_index_lock(self._git) as has_lock:
            if not has_lock:
                return Behind()
            status = await read_status(self._git, with_untracked=False)
            is_at_base = (status.head, status.branch) == (self._work.head, self._checkout.job_branch)
            if not is_at_base or await branch.unfinished_operation(self._git):
                return Behind()
            refuse_unresolved_conflicts(status)
            changes = await self._checkout.capture.changes(self._work.base, self._work.commit)
            return await self._commit(changes, status, write_ralphs_files)

    async def _commit(
        self, changes: Sequence[Change], status: Status, write_ralphs_files: Callable[[], None]
    ) -> Landed | Refused | Behind:
        await self._keep_replaced_staging(changes, status)
        write_ralphs_files()
        users_staging = {change.path: change.new for change in status.staged if change.path not in self._paths}
        with self._staging.copy() as original, self._staging.copy() as index:
            git = self._git.with_index(index)
            entries = {change.path: change.old for change in status.staged if change.path in users_staging}
            entries.update({change.path: change.new for change in changes})
            await set_entries(git, entries, from_disk=self._spec.ralphs_files)
            await self._staging.publish(index, users_staging)
            users_paths = {*status.edited, *status.deleted, *users_staging}
            refusal = await commit_with_hooks(self._checkout, git, self._spec.message, self._spec.skips_pre_commit_hook)
            landed = await self._find("HEAD", self._spec.trailers)
            if not (landed or refusal):
                landed = await self._find("HEAD", trailers=())  # a hook has rewritten the message
            if not landed:
                await self._staging.publish(original, {})
                if not refusal or await git.commit_of("HEAD") != self._work.head:
                    return Behind()
                return await self._staged_by_hook(refusal, git, users_paths)
            landed = await self._without_extras(landed, git, users_paths)
            await self._staging.publish(index, users_staging)
        await self._flag_shared_files(changes)
        await self._flag_unchecked_changes(landed, changes)
        await self._checkout.repair_after_hooks(landed.commit, self._paths)
        return landed

    async def _keep_replaced_staging(self, changes: Sequence[Change], status: Status) -> None:
        versions = {(change.path, entry) for change in changes for entry in (change.old, change.new)}
        replaced = [
            each for each in status.staged if each.path in self._paths and (each.path, each.new) not in versions
        ]
        copies = await self._staging.keep_versions(replaced)
        if copies := {path: copy for path, copy in copies.items() if path not in self._spec.ralphs_files}:
            self._owner.flag(self._staging.flag_for(copies))

    async def _staged_by_hook(self, refusal: Refused, git: Git, users_paths: set[str]) -> Refused:
        if not refusal.checked_tree:
            return refusal
        staged = await self._checkout.capture.changes(refusal.checked_tree, await git.run("write-tree"))
        return refusal._replace(rewritten=[change for change in staged if not self._is_extra(change, users_paths)])

    def _is_extra(self, change: Change, not_ours: set[str]) -> bool:
        """A hook may run `git add -A`. Of what it staged, only edits to files that were tracked and clean stay."""
        path = change.path
        is_inside = path.startswith(self._git.repository.prefix)
        return path not in self._paths and (path in not_ours or not change.old or not is_inside)

    async def _find(self, tip: str, trailers: Sequence[str]) -> Landed | None:
        """The newest commit since the work's own `head` that has these trailers."""
        search = ("--fixed-strings", "--all-match", *(f"--grep={trailer}" for trailer in trailers))
        found = await self._git.ask(
            "log", "-1", "--format=%H %P", "--shortstat", *search, f"{self._work.head}..{tip}", "--"
        )
        ids, _, diff_stat = found.partition("\n")
        return Landed(ids.split()[0], diff_stat.strip(), ids.split()[1]) if found else None

    async def _without_extras(self, landed: Landed, git: Git, users_paths: set[str]) -> Landed:
        # The parent is another than expected if a commit of the user's came out of its editor just in time.
        not_ours = users_paths.union(
            change.path for change in await self._trees.changes(self._work.head, landed.parent)
        )
        committed = await self._trees.changes(landed.parent, landed.commit)
        extras = {change.path: change.old for change in committed if self._is_extra(change, not_ours)}
        if not extras or await git.commit_of("HEAD") != landed.commit:
            return landed
        await set_entries(git, extras)
        amending = git.with_env({"GIT_REFLOG_ACTION": RALPH_ACTION})
        await amending.run("commit", "--amend", "--no-edit", "--allow-empty", "--cleanup=verbatim")
        return await self._find("HEAD", trailers=()) or landed

    async def _flag_unchecked_changes(self, landed: Landed, checked: Sequence[Change]) -> None:
        """A post-commit hook can amend the commit. The last gate then checks the branch."""
        expected = {(change.path, change.new) for change in checked}
        committed = await self._checkout.capture.changes(landed.parent, landed.commit)
        if paths := [change.path for change in committed if (change.path, change.new) not in expected]:
            self._owner.flag(f"A hook changed its commit after the checks: {some(paths)}.")

    async def _flag_shared_files(self, changes: Sequence[Change]) -> None:
        uncommitted = await self._trees.changes(self._work.head, self._work.base)
        left_by_checks = {file.path for file in self._checkout.baseline.byproducts}
        users = {change.path: change for change in uncommitted if change.path not in left_by_checks}
        versions = {path: (users[path].old, old, new) for path, old, new in changes if path in users}
        contents = await self._trees.contents(entry for entries in versions.values() for entry in entries)
        paths = [path for path, entries in versions.items() if edits_survive(*(contents[each] for each in entries))]
        users_versions = {change.new for change in users.values() if change.new and not _is_empty_file(change.new)}
        paths += [path for path, old, new in changes if not old and new in users_versions]  # renamed or copied
        if paths:
            self._owner.flag(f"Committed with your uncommitted edits in it: {some(paths)}.")

    async def recover(self) -> Landed | None:
        """After a landing was cut off: finishes it if its commit exists, and else takes it out of the index."""
        landed = await self._find(f"refs/heads/{self._checkout.job_branch}", self._spec.trailers)
        if isinstance(self._checkout, UntouchedCheckout) or await self._checkout.is_off_branch():
            return landed
        async with git_locks.holding_index_lock(self._git, self._checkout.rules.say):
            status = await read_status(self._git, with_untracked=False)
            if landed:
                return await self._finish(landed, status)
            in_work = await self._trees.entries(self._work.commit, self._work.paths)
            ours = [
                each
                for each in status.staged
                if each.path in self._paths and in_work.get(each.path, each.new) == each.new
            ]
            await self._staging.keep_versions([each for each in ours if each.path not in in_work])
            await self._staging.publish(None, {change.path: change.old for change in ours})
        return None

    async def _finish(self, landed: Landed, status: Status) -> Landed:
        """The index may lack what a hook added, and a hook may have added too much."""
        committed = {change.path: change.old for change in await self._trees.changes(landed.parent, landed.commit)}
        in_work = await self._trees.entries(self._work.commit, self._work.paths)
        users_staging = {
            path: new
            for path, _, new in status.staged
            if new != UNMERGED and new not in (committed.get(path), in_work.get(path))
        }
        users_paths = {change.path for change in await self._trees.changes(self._work.head, self._work.base)}
        with self._staging.copy() as index:
            git = self._git.with_index(index)
            await set_entries(git, {change.path: change.old for change in status.staged if change.new != UNMERGED})
            landed = await self._without_extras(landed, git, users_paths.union(users_staging))
            await self._staging.publish(index, users_staging)
        await self._flag_shared_files(await self._checkout.capture.changes(self._work.base, self._work.commit))
        return landed


def refuse_unresolved_conflicts(status: Status) -> None:
    if conflicted := [change.path for change in status.staged if change.new == UNMERGED]:
        raise JobBlocked(f"git has unresolved conflicts in {some(conflicted)}. Resolve them, then resume.")


def _is_empty_file(entry: str) -> bool:
    return entry.split()[1] in (hashlib.sha1(b"blob 0\0").hexdigest(), hashlib.sha256(b"blob 0\0").hexdigest())
