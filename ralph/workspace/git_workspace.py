"""What the checkout and a worktree have in common: opening, collecting and closing."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.codec import encode
from ..model.text import one_line, some, unique
from ..model.work import Change, Location, Work
from ..system import files
from ..system.command import Access
from ..system.git import Git
from ..system.paths import relative_path
from ..system.repository import GitError
from . import commits, stash
from .base import MOST_USERS_FILES, Collected, Owner, Rules
from .baseline import Baseline, StashEntry
from .branch import list_branches, unfinished_operation
from .branch_repair import Repaired, restore_other_branches
from .capture import BASE_MESSAGE, Capture, Captured
from .disk import Disk
from .exclusions import LeftOut, is_within
from .git_locks import remove_childrens_locks
from .ignored import sources_written_since, without_compiled
from .kept import keep_blobs
from .saved_files import SavedFiles
from .snapshots import Snapshot, Snapshots
from .status import Status
from .trace import GitTrace
from .trees import SUBMODULE_MODE, Trees, is_regular_file
from .unparking import plan_unparking, with_conflict_patch
from .user_files import Circumstances, UserFiles

_MOST_OPEN_TIMES = 400


class Found(NamedTuple):
    """A folder as it is, before it is opened."""

    head: str
    commit: str
    snapshot: Snapshot


class GitWorkspace(ABC):
    location: Location

    def __init__(self, git: Git, rules: Rules) -> None:
        self.rules = rules
        self.private = git.repository.folder / "ralph" / rules.job_key
        self.trace = GitTrace(self.private / "trace.jsonl", git.root)
        self.git = git
        self.trees = Trees(git, self.private)
        self.disk = Disk(git, self.trees)
        self.saved = SavedFiles(git.root, self.private, rules.is_ralphs)
        self.capture = Capture(git, self.trees, rules, takes_whole_files=self.location == "worktree")
        self.baseline = files.read_record(Baseline, self.private / "baseline.json") or Baseline()
        self.owner: Owner
        self.unversioned: list[str] = []  # what the last snapshot found, and no commit can hold
        self._prefix = git.repository.prefix
        self._snapshots = Snapshots(git, self.private / "index", rules.is_ralphs)
        self._user_files = UserFiles(git.root, self._prefix, self.saved, self.trees, self.disk, rules)

    @abstractmethod
    async def _repair_refs(self, is_read_only: bool) -> Repaired:
        """Folds the agent's commits, and takes its staging out of the index."""

    @abstractmethod
    async def _files_to_save(self, snapshot: Snapshot) -> tuple[list[str], list[str]]:
        """The uncommitted ones, and the ignored ones."""

    @abstractmethod
    async def raise_if_obstructed(self) -> None: ...

    @property
    def folder(self) -> Path:
        return self.git.root / self._prefix

    @property
    def is_open(self) -> bool:
        return self.baseline.is_open

    @property
    def users_files(self) -> Sequence[str]:
        return [path for path in self.baseline.users_paths if not self.rules.is_ralphs(path)][:MOST_USERS_FILES]

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        if for_agent:
            return {**self.trace.environment, "GIT_REFLOG_ACTION": commits.AGENT_ACTION}
        return self.trace.environment_for_checks

    def access(self) -> Access:
        return Access(
            self.git.root if self.location == "worktree" else self.folder, self.git.repository, (self.trace.file(),)
        )

    # Opening

    async def open(self, work: Work | None, owner: Owner) -> Work:
        self.owner = owner
        if work and work.location == "parked":
            work = await self._unpark(work)
        work = work or Work("", "", "")
        found = await self.look(work)
        adopted = await self.capture.after_pause(work, found.head, found.commit, owner.label)
        work = self._placed_here(adopted.work)
        if adopted.discarded:
            work = work.back_to("working")
        elif adopted.edited:
            owner.flag(f"You edited files of its unfinished work, so those edits go with it: {some(adopted.edited)}.")
            work = work.back_to("claimed")
        self._snapshots.mark_as(work.commit)
        work = await self.hold(work)
        owner.save(work)  # first, or after a kill all that differs from the older work would count as the task's
        await self._take_baseline(found, work, adopted.edited)
        return work

    async def _unpark(self, work: Work) -> Work:
        found = await self.look(Work("", "", ""))
        plan = await plan_unparking(work, found.head, found.commit, self.capture, self.trees, self.disk)
        if plan.conflicts:
            work = await with_conflict_patch(
                work, plan.conflicts, self.trees, Path(f"{self.owner.artifacts}.patch"), self.rules.kept
            )
        for change in plan.of_users_files:
            if self.disk.has_file(change.path):
                self.saved.remember_original(change.path, change.old, self.git.root / change.path)
        work = await self.capture.from_changes(work, found.head, found.commit, plan.changes, self.owner.label)
        work = self._placed_here(await self.hold(work))
        self.owner.save(replace(work, location="moving" if self.location == "checkout" else "parked"))
        await self.disk.put(plan.to_write)
        self.baseline = replace(self.baseline, ignored=tuple(found.snapshot.ignored))
        return work

    def _placed_here(self, work: Work) -> Work:
        return replace(work, location=self.location, worktree=str(self.git.root) if self.location == "worktree" else "")

    async def look(self, work: Work) -> Found:
        snapshot = await self._snapshots.against_head(self._still_ignored(work), set(work.paths))
        self.unversioned = [*snapshot.ignored, *snapshot.left_out]
        head = snapshot.status.head or await self.empty_commit()
        commit = await self.git.commit_tree(snapshot.tree, BASE_MESSAGE, head) if snapshot.tree else head
        return Found(head, commit, snapshot)

    async def empty_commit(self) -> str:
        """Stands in for HEAD in a repository without commits. It is on no branch."""
        return await self.git.commit_tree(await self.git.run("mktree"), "No commit yet")

    def _still_ignored(self, work: Work) -> set[str]:
        """What git ignored when the task began stays out of it, even if the task has rewritten .gitignore."""
        return set(self.baseline.ignored if work.paths else ())

    async def _take_baseline(self, found: Found, work: Work, edited: Sequence[str]) -> None:
        """`edited` has the paths of the work in which the user has written."""
        others = await self.capture.changes(work.head, work.base)
        status, open_times = found.snapshot.status, self.baseline.open_times[-_MOST_OPEN_TIMES:]
        uncommitted, ignored = await self._files_to_save(found.snapshot)
        landed = {(change.path, change.new) for change in self.baseline.landed}
        by_earlier_tasks = {change.path for change in others if (change.path, change.new) in landed}
        shared = {change.path for change in others}.union(edited) - by_earlier_tasks
        never_byproducts = {*work.paths, *by_earlier_tasks, *self.baseline.users_paths}
        tasks_alone = by_earlier_tasks.union(work.paths) - shared
        old_byproducts = {(file.path, file.signature) for file in self.baseline.byproducts}
        saved = [
            file._replace(is_byproduct=False, is_tasks=file.path in tasks_alone)
            if file.path in never_byproducts
            else file._replace(is_byproduct=file.is_byproduct or (file.path, file.signature) in old_byproducts)
            for file in self.saved.save(uncommitted, ignored, open_times)
        ]
        baseline = Baseline(
            is_open=True,
            owner_ref=self.owner.ref,
            head=status.head,
            branch=status.branch,
            snapshot=found.commit,
            staged=tuple(status.staged),
            files=tuple(saved),
            stashes=await self._users_stash(),
            ignored=unique([*found.snapshot.ignored, *self._still_ignored(work)]),
            left_out=tuple(found.snapshot.left_out),
            branches=await list_branches(self.git),
            users_paths=tuple(
                file.path for file in saved if not (file.is_ignored or file.is_byproduct or file.is_tasks)
            ),
            landed=self.baseline.landed,
            byproducts=tuple(file._replace(copy="") for file in saved if file.is_byproduct and not file.is_ignored),
            ignored_sources=self.baseline.ignored_sources if self.location == "worktree" else (),
            open_times=(*open_times, time.time()),
        )
        await self.begin(baseline)

    async def _users_stash(self) -> tuple[StashEntry, ...]:
        return await stash.list_stash(self.git)

    async def begin(self, baseline: Baseline) -> None:
        self.trace.reset()
        await self._hold_baseline(baseline)
        self._write_baseline(baseline)

    async def _hold_baseline(self, baseline: Baseline) -> None:
        """One ref keeps what was staged and stashed from `git gc`, whatever an agent does to either."""
        if baseline.snapshot == baseline.head and not baseline.stashes:
            return
        staged = {change.path: change.new for change in baseline.staged if is_regular_file(change.new)}
        tree = await self.trees.tree_with(baseline.snapshot, staged) if staged else f"{baseline.snapshot}^{{tree}}"
        parents = unique([baseline.snapshot, *(entry.commit for entry in baseline.stashes)])
        commit = await self.git.commit_tree(tree, "What was uncommitted, staged and stashed before a run", *parents)
        await self.git.run("update-ref", self.saved_ref, commit)

    @property
    def saved_ref(self) -> str:
        name = self.git.root.name if self.location == "worktree" else "checkout"
        return f"{self.rules.ref_prefix}/_saved/{name}"

    def _write_baseline(self, baseline: Baseline) -> None:
        files.write(self.private / "baseline.json", files.to_json(encode(baseline)))
        self.baseline = baseline

    async def note_landed(self, work: Work) -> None:
        """With commits off the work stays uncommitted, and must not pass for the user's."""
        users = set(self.baseline.users_paths)
        changes = (*self.baseline.landed, *await self.capture.changes(work.base, work.commit))
        landed = {change.path: change for change in changes if change.path not in users}
        self._write_baseline(replace(self.baseline, landed=tuple(landed.values())))

    def close(self) -> None:
        if self.is_open:
            open_times = (*self.baseline.open_times, time.time())
            self._write_baseline(replace(self.baseline, is_open=False, files=(), open_times=open_times))

    async def hold(self, work: Work) -> Work:
        if work.commit == work.head or not self.owner.ref:
            return work
        await self.git.run("update-ref", "--create-reflog", self.owner.ref, work.commit)
        return replace(work, ref=self.owner.ref)

    # After a run

    async def collect(self, work: Work, by_checks: bool) -> Collected:
        captured, snapshot = await self.capture_work(work, work.head, by_checks)
        repaired, violations = Repaired(work.head), []
        if await self._may_need_repair(snapshot.status, work):
            repaired = await self._repair_git(is_read_only=False)
            if repaired.has_others_commits and not by_checks:
                self.owner.flag(
                    f"Commits that are not the agent's were made during the run, and stay: {repaired.head}."
                )
            violations = await self.repair_files(repaired, protects=True)
            captured, snapshot = await self.capture_work(work, repaired.head, by_checks)
        if repaired.is_on_branch and (undone := await self._undo_protected(captured.work, snapshot)):
            violations += undone
            captured, snapshot = await self.capture_work(work, repaired.head, by_checks)
        self._flag_what_is_left_out(captured, snapshot)
        if not by_checks:
            await self._note_ignored_sources(snapshot)
        await self._flag_losses_in_submodules(work, snapshot)
        if by_checks and captured.work.head == work.head:
            await self._keep_what_checks_removed(work, captured.work)
        held = captured.work if captured.work == work else await self.hold(captured.work)
        return Collected(held, [path.removeprefix(self._prefix) for path in violations])

    async def _may_need_repair(self, now: Status, work: Work) -> bool:
        baseline = self.baseline
        has_head_moved = (now.head, now.branch) != (baseline.head, baseline.branch) or now.head != work.head
        if has_head_moved or self.trace.has_run_any() or baseline.stashes or await unfinished_operation(self.git):
            return True
        return any(map(self.saved.has_changed, baseline.files))

    async def capture_work(self, work: Work, head: str, by_checks: bool) -> tuple[Captured, Snapshot]:
        snapshot = await self.snapshot_against(work.commit)
        self.unversioned = [*snapshot.ignored, *snapshot.left_out]
        captured = await self.capture.after_run(work, snapshot, head, by_checks, self.owner.label)
        self._snapshots.mark_as(captured.work.commit)
        return captured, snapshot

    async def snapshot_against(self, commit: str) -> Snapshot:
        nested = [path for path in self.baseline.left_out if path.endswith("/")]  # even if an agent removes their .git
        ignored, left_out = {*self.baseline.ignored, *nested}, set(self.baseline.left_out)
        return await self._snapshots.against(commit, ignored, left_out, set(self.baseline.users_paths))

    async def repair(self) -> None:
        await self.repair_files(await self._repair_git(is_read_only=False), protects=False)

    async def undo_run(self, before: Work) -> None:
        repaired = await self._repair_git(is_read_only=True)
        if repaired.is_on_branch:
            snapshot = await self.snapshot_against(before.commit)
            expected = await self.capture.base_on(replace(before, base=before.commit), repaired.head)
            found = await self.capture.changes(expected, snapshot.tree or before.commit)
            changes = [each for each in found if each.path in snapshot.touched and each.path.startswith(self._prefix)]
            copies = await self.undo(changes)
            if changes:
                kept = f" The changed versions are kept: {self.rules.kept.describe(copies)}." if copies else ""
                paths = some([change.path for change in changes])
                self.owner.flag(f"Changes made during a read-only run were undone: {paths}.{kept}")
        await self.repair_files(repaired, protects=False)

    async def _repair_git(self, is_read_only: bool) -> Repaired:
        remove_childrens_locks(self.git.repository, self.trace)
        repaired = await self._repair_refs(is_read_only)
        await stash.repair(self.git, self.trees, self.disk, self.trace, self.baseline, self.owner.flag, self.rules.say)
        if self.trace.has_run_any():
            await restore_other_branches(self.git, self.trace, self.baseline, self.rules.ref_prefix, self.owner.flag)
        return repaired

    async def repair_files(self, repaired: Repaired, protects: bool) -> list[str]:
        """Returns the protected ones that had been changed."""
        circumstances = Circumstances(
            repaired.head, repaired.is_on_branch, protects, self.trace.has_written_the_index()
        )
        repairs = await self._user_files.repair(self.baseline, circumstances)
        for flag in self._user_files.flags(repairs):
            self.owner.flag(flag)
        if repairs.reverted:
            self.rules.say(f"  Earlier work was reverted, and is kept: {self.rules.kept.describe(repairs.reverted)}.")
        return repairs.violations

    def is_protected(self, path: str) -> bool:
        return path.startswith(self._prefix) and self.rules.is_protected(path.removeprefix(self._prefix))

    async def _undo_protected(self, work: Work, snapshot: Snapshot) -> list[str]:
        changes = []
        if any(map(self.is_protected, work.paths)):
            changes = [
                each for each in await self.capture.changes(work.base, work.commit) if self.is_protected(each.path)
            ]
        # Of new ignored files only these: the rest are caches that a test run leaves in a protected folder.
        known = set(self.baseline.ignored)
        for path in snapshot.ignored:
            is_setting = os.path.basename(path).startswith((".env", "ralph.json"))
            if is_setting and self.is_protected(path) and not is_within(path, known):
                changes.append(Change(path, "", "ignored"))
        await self.undo(changes)
        return [change.path for change in changes]

    async def undo(self, changes: Sequence[Change]) -> dict[str, Path]:
        """Returns where the versions that this replaces are kept."""
        root = self.git.root
        copies = {path: self.rules.kept.keep(path, root / path) for path, _, _ in changes if self.disk.has_file(path)}
        olds = {change.path: change.old for change in changes}
        saved = [file for file in self.baseline.files if file.path in olds]
        at_opening = await self.trees.entries(self.baseline.snapshot, [file.path for file in saved])
        for file in saved:
            if copy := self.saved.copy_of(file):
                self.saved.remember_original(file.path, at_opening[file.path], copy)
        await self.put_back(olds)
        return copies

    async def put_back(self, entries: Mapping[str, str]) -> None:
        """A version of the user's comes back byte for byte, and any other from git."""
        originals = {path: copy for path, entry in entries.items() if (copy := self.saved.original(path, entry))}
        await self.disk.put(entries, originals)

    def _flag_what_is_left_out(self, captured: Captured, snapshot: Snapshot) -> None:
        if captured.outside:
            self.owner.flag(f"Changed outside the workspace, and not committed: {some(captured.outside)}.")
        known = set(self.baseline.left_out)
        for reason in LeftOut:
            if paths := [path for path, why in snapshot.left_out.items() if why is reason and path not in known]:
                self.owner.flag(f"{reason.value}: {some(paths)}.")

    async def _note_ignored_sources(self, snapshot: Snapshot) -> None:
        opened_at = self.baseline.open_times[-1] if self.baseline.open_times else 0
        written = sources_written_since(opened_at, self.git.root, snapshot.ignored) if self.rules.commits else []
        as_it_was = {
            file.path for file in self.baseline.files if file.path in written and not self.saved.has_changed(file)
        }
        written = [path for path in written if path not in as_it_was]
        if paths := written and without_compiled(
            written, await self.trees.paths(snapshot.tree or self.baseline.snapshot)
        ):
            self._write_baseline(
                replace(self.baseline, ignored_sources=unique([*self.baseline.ignored_sources, *paths]))
            )
            self.owner.flag(f"Written, but ignored by git, so the checks see it and no commit has it: {some(paths)}.")

    async def _flag_losses_in_submodules(self, before: Work, snapshot: Snapshot) -> None:
        """They are other repositories, so Ralph has saved nothing of theirs."""
        for path, _, entry in await self.capture.changes(before.head, before.base):
            if entry.startswith(SUBMODULE_MODE) and path in snapshot.touched:
                self.owner.flag(f"The submodule {one_line(path)} was moved off your commit {entry.split()[1]}.")
        had_edits = [path for path in self.baseline.left_out if path.endswith("/") and (self.git.root / path).is_dir()]
        if cleaned := [path for path in had_edits if path not in snapshot.left_out and path not in snapshot.ignored]:
            self.owner.flag(f"Your uncommitted edits are no longer there, and Ralph has no copy, in: {some(cleaned)}.")

    async def _keep_what_checks_removed(self, before: Work, after: Work) -> None:
        gone = set(before.paths).difference(after.paths)
        changes = [each for each in await self.capture.changes(before.base, before.commit) if each.path in gone]
        if copies := await keep_blobs(self.trees, self.rules.kept, changes, suffix=""):
            self.owner.flag(
                f"The checks took files out of the work, which are kept: {self.rules.kept.describe(copies)}."
            )

    # For the verifier and the reviewer

    async def changes(self, old: str, new: str) -> list[Change]:
        found = await self.capture.changes(old, new)
        return [change._replace(path=relative_path(change.path, self._prefix or ".")) for change in found]

    async def paths_that_differ(self, old: str, new: str) -> list[str]:
        return [change.path for change in await self.capture.changes(old, new)]

    async def has_commit(self, commit: str) -> bool:
        return bool(commit and await self.git.commit_of(commit))

    async def is_same_tree(self, old: str, new: str) -> bool:
        """`old` may be empty, or a commit that git has since pruned."""
        try:
            return old == new or bool(old and not await self.capture.changes(old, new))
        except GitError:
            if await self.has_commit(old):
                raise
            return False

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        return await self.trees.contents(entries)

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        await self.trees.write_patch(ranges, path)
