"""The user's own checkout, in which they may be working too."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from ..model.errors import JobBlocked, RalphError
from ..model.text import some
from ..model.work import Work
from ..system import files
from ..system.git import Git
from ..system.paths import relative_path
from . import branch, git_locks
from .base import Owner, Rules
from .branch import branch_ref
from .branch_repair import BranchRepair, Repaired
from .commits import RALPH_ACTION
from .git_workspace import Found, GitWorkspace
from .snapshots import Snapshot
from .staging import Staging
from .trees import as_arguments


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
        now = await branch.position(self.git)
        if not now.head:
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

    async def existing_tip(self) -> str:
        if not (tip := await self.tip()):
            raise JobBlocked(f"The branch {self.job_branch} is gone. Bring it back, then resume.")
        return tip

    async def move_branch(self, old: str, new: str, reason: str) -> None:
        """Fails if it is not at `old`."""
        message = f"{RALPH_ACTION}: {reason}"
        await self._traced_git.run(
            "update-ref", "--create-reflog", "-m", message, branch_ref(self.job_branch), new, old
        )

    async def commits_since(self, start: str) -> dict[str, str]:
        """The subject of each commit of the branch after that one, oldest first. A merge stands for what it brought."""
        commits = f"{start}..{branch_ref(self.job_branch)}"
        lines = (await self.git.ask("log", "--first-parent", "--reverse", "--format=%H %s", commits, "--")).split("\n")
        return {commit: subject for commit, _, subject in (line.partition(" ") for line in lines if line)}

    async def commits_to(self, paths: Sequence[str], since: str) -> list[str]:
        """On the job's branch, newest first."""
        names = as_arguments(paths)
        return (await self.git.ask("rev-list", f"{since}..{branch_ref(self.job_branch)}", "--", *names)).split()

    async def is_off_branch(self) -> bool:
        return bool(self.job_branch) and await self.git.branch() != self.job_branch

    async def raise_if_obstructed(self) -> None:
        if self._obstacle:
            raise JobBlocked(self._obstacle)

    async def wait_for_branch(self) -> None:
        """A rebase or a pull of the user's leaves the branch for a moment. Anything longer blocks the job."""
        if self.job_branch:
            operation = await self._wait_for_operation()
            self._note_obstacle(await self.git.branch(), operation)
            await self.raise_if_obstructed()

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

    async def read_at(self, commit: str, path: Path) -> bytes | None:
        """The file as a checkout of that commit would have it."""
        done = await self.git.call("cat-file", "--filters", f"{commit}:{relative_path(path, self.git.root)}")
        return done.stdout if commit and done.code == 0 else None

    async def tracks(self, path: Path) -> bool:
        return bool(await self.git.ask("ls-files", "--", f":(literal){self.git.repository.relative(path)}"))

    async def ignores(self, path: Path) -> bool:
        return await self.git.succeeds("check-ignore", "--", f"./{self.git.repository.relative(path)}")

    async def list_unversioned(self) -> list[str]:
        return await self._snapshots.unversioned()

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
        repair = BranchRepair(
            self._traced_git,
            self.trees,
            self.disk,
            self.staging,
            self.trace,
            self.baseline,
            self.rules,
            self.owner.flag,
        )
        if now.branch != self.baseline.branch and not operation and await repair.return_from_agents_branch():
            now = await branch.position(self.git)
        if now.branch == self.baseline.branch and not operation:
            return await repair.on_branch(now.head, is_read_only)
        if not operation:
            await repair.from_another_branch()
        return Repaired(now.head or await self.empty_commit(), is_on_branch=False)

    async def repair_after_hooks(self, commit: str, committed: Container[str]) -> None:
        """A hook may rewrite or wipe files of the user's, as an agent may."""
        saved = tuple(file for file in self.baseline.files if file.path not in committed and not file.is_tasks)
        self.baseline = replace(
            self.baseline, files=tuple(file for file in saved if file.path != self.rules.progress_file)
        )
        await self.repair_files(Repaired(commit), protects=False)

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
            files.remove(cache)
        if job_is_over:
            files.remove_folder(self.private)
