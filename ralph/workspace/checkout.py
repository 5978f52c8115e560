"""The user's own work tree, and where verified work arrives: on the job's branch, or in the files themselves."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable

from ..errors import JobBlocked, RalphError
from ..git.client import Git
from ..git.repository import find_repository, trying_index_lock
from ..git.trees import Trees
from ..git.work_tree import Snapshots, Status, move_files, read_status
from ..report.summary import how_to_catch_up
from ..state.journal import Journal
from ..state.records import Landing
from ..system import files
from ..system.paths import decoded, encoded
from ..system.steps import pause
from ..text import numbered, one_line, some
from .copies import Source
from .exclusions import classify
from .submodules import move_users_clones
from .workspace import Rules

# An editor's `git status` or a quick `git pull --rebase` is over by then.
PATIENCE_SECONDS = 5
_OPERATION_FILES = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_OPERATION_REFS = {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}


class Checkout:
    """Reads the user's work tree and refs, and changes neither."""

    def __init__(self, trees: Trees, rules: Rules, job_branch: str) -> None:
        self.git: Git = trees.git
        self.trees = trees
        self.rules = rules
        self.job_branch = job_branch  # empty with commits off
        # These are as `read_refs` last found them.
        self.refs: dict[str, str] = {}  # the commit of each branch and tag
        self.branch = ""  # that it is on
        self.job_branch_home = ""  # the work tree that is on the job's branch

    @property
    def name_in_slots(self) -> str:
        return self.job_branch or self.branch or "main"

    async def read_refs(self) -> None:
        fields = "--format=%(objectname) %(refname) %(if)%(HEAD)%(then)*%(end) %(worktreepath)"
        listing = await self.git.run("for-each-ref", fields, "refs/heads", "refs/tags", "refs/remotes")
        rows = [row.split(" ", 3) for row in listing.split("\n") if row.count(" ") >= 3]
        self.refs = {ref: commit for commit, ref, _, _ in rows}
        self.branch = next((ref.removeprefix("refs/heads/") for _, ref, is_head, _ in rows if is_head), "")
        self.job_branch_home = next((home for _, ref, _, home in rows if ref == f"refs/heads/{self.job_branch}"), "")

    async def status(self) -> Status:
        return await read_status(self.git)

    async def source(self) -> Source:
        found = classify(self.git.root, await self.status(), self.trees.is_ralphs)
        return Source(self.git.root, found.unversioned, found.new)

    async def uncommitted(self) -> tuple[list[str], list[str]]:
        """The tracked paths that differ from HEAD, and the untracked ones."""
        status = await self.status()
        found = classify(self.git.root, status, self.trees.is_ralphs)
        staged = [path for path in status.staged if not self.trees.is_ralphs(path)]
        edited = sorted({*staged, *found.edited, *found.deleted})
        return edited, [path for path in (*found.new, *found.left_out) if path.rstrip("/") not in edited]


class Branch:
    """The job's branch. A checkout that is on it follows each commit, or steps aside if that would harm a file."""

    def __init__(self, checkout: Checkout, journal: Journal) -> None:
        self.name = checkout.job_branch
        self.tip = ""  # as it was last seen or set
        self._ref = f"refs/heads/{self.name}"
        self.checkout = checkout
        self._git = checkout.git
        self._journal = journal

    @property
    def is_checked_out(self) -> bool:
        return self.checkout.branch == self.name

    async def look(self) -> str:
        """Reads the refs again, and returns the tip, or nothing if there is no such branch."""
        await self.checkout.read_refs()
        self.tip = self.checkout.refs.get(self._ref, "")
        return self.tip

    async def refresh(self) -> str:
        if not await self.look():
            raise JobBlocked(f"The branch {self.name} is gone. Bring it back, then resume.")
        return self.tip

    async def create(self, head: str, is_also_for_head: bool) -> None:
        """Creates the branch at `head`. A repository without commits gets an empty first one."""
        if not head:
            head = await self._git.commit_tree(await self._git.run("mktree"), "chore: start the repository")
            if is_also_for_head:
                await self._git.run("update-ref", "HEAD", head, "")
        await self._git.run("update-ref", "--create-reflog", "-m", "branch: Created from HEAD", self._ref, head)
        await self.look()

    async def switch_to(self) -> None:
        if operation := await unfinished_operation(self._git):
            raise RalphError(
                "git_busy", f"A git {operation} is in progress in {self._git.root}; finish or abort it first."
            )
        if await self._git.commit_of("HEAD") == self.tip and not self.checkout.job_branch_home:
            await _point_head_at(self._git, self.name)  # which leaves the index as it is
        elif (done := await self._git.call("checkout", "--quiet", "--no-overwrite-ignore", self.name, "--")).code:
            why = one_line(decoded(done.stderr).removeprefix("error: "), 500)
            raise RalphError(
                "branch_clash", f"Cannot switch to the branch {self.name}, so nothing was run. git says: {why}"
            )
        await self.look()

    async def advance(self, landing: Landing, expendable: Callable[[], Collection[str]] = tuple) -> bool:
        """Moves the branch, unless it or the checkout has moved since it was last seen. Can be repeated after a kill.

        The commit has all that the user wrote in the `expendable` files, so following may write over those.
        """
        old, git = landing.parent, self._follower()
        was_checked_out, deadline = self.is_checked_out, time.monotonic() + PATIENCE_SECONDS
        while True:
            with trying_index_lock(git.repository, git.executor.token) if git else nullcontext() as has_lock:
                if await self.refresh() != old or self.is_checked_out != was_checked_out or self._follower() != git:
                    return False
                if not git:
                    return await self._move(landing)
                busy_with = await unfinished_operation(git) if has_lock else "command"
                if not busy_with:
                    return await self._follow(git, landing, expendable() if was_checked_out else ())
                if time.monotonic() > deadline:
                    await self._step_off(git, old, f"a git {busy_with} of yours was in progress")
                    return await self._move(landing)
            await pause(0.1)

    def _follower(self) -> Git | None:
        """The work tree that is on the branch, or is rebasing it."""
        home = self.checkout.job_branch_home
        if self.is_checked_out or self._rebase_note(self._git):
            return self._git
        repository = find_repository(Path(home)) if os.path.isdir(home) else None
        return replace(self._git, repository=repository) if repository else None

    def _rebase_note(self, git: Git) -> Path | None:
        """The file that tells a rebase to end on this branch."""
        notes = git.repository.folder.glob("rebase-*/head-name")
        return next((note for note in notes if note.read_bytes().strip() == encoded(self._ref)), None)

    async def _follow(self, git: Git, landing: Landing, expendable: Collection[str]) -> bool:
        """Moves the files and then the branch, under the index lock, so that no commit of the user's can undo it."""
        old, new = landing.parent, landing.commit
        trees, real_index = self.checkout.trees, git.repository.folder / "index"
        with files.temporary_folder(git.executor.scratch) as folder:
            if real_index.exists():
                files.clone(real_index, folder / "index")
            on_a_copy = git.with_env({"GIT_INDEX_FILE": str(folder / "index")})
            if clashes := await move_files(on_a_copy, trees, old, new, expendable):
                await self._step_off(git, old, f"you have uncommitted changes to {some(clashes)}")
            else:
                files.copy(folder / "index", real_index)
                await move_users_clones(git, await trees.all_changes(old, new), partial(self._journal.flag, None))
            return await self._move(landing)

    async def _step_off(self, git: Git, commit: str, why: str) -> None:
        """Puts the checkout on a branch of its own, since commits on a detached HEAD are easily lost."""
        name = next(name for name in numbered(f"{self.name}-mine") if f"refs/heads/{name}" not in self.checkout.refs)
        job = self._journal.job
        job.side_branch, job.catch_up_notice = name, how_to_catch_up(job, name, why)
        self._journal.say(f"  {job.catch_up_notice}", "notice")
        self._journal.save()
        await git.run("update-ref", "--create-reflog", "-m", "branch: Created by Ralph", f"refs/heads/{name}", commit)
        if note := self._rebase_note(git):
            files.write(note, encoded(f"refs/heads/{name}\n"))
        elif await git.branch() == self.name:
            await _point_head_at(git, name)
        await self.checkout.read_refs()

    async def _move(self, landing: Landing) -> bool:
        old, new = landing.parent, landing.commit
        done = await self._git.call(
            "update-ref", "--create-reflog", "-m", f"ralph: {landing.task_id or 'update'}", self._ref, new, old
        )
        if done.code and await self.refresh() == old:
            raise JobBlocked(f"git cannot move the branch {self.name}: {one_line(decoded(done.stderr), 500)}")
        self.tip = self.tip if done.code else new
        return not done.code

    async def commits_since(self, start: str) -> dict[str, str]:
        """The subject of each commit of the branch after that one, oldest first. A merge stands for what it brought."""
        log = await self._git.ask("log", "--first-parent", "--reverse", "--format=%H %s", f"{start}..{self._ref}", "--")
        return {commit: subject for commit, _, subject in (line.partition(" ") for line in log.split("\n") if line)}


async def _point_head_at(git: Git, name: str) -> None:
    # `git switch -` finds the previous branch by this very wording.
    reason = f"checkout: moving from {await git.branch() or await git.commit_of('HEAD')} to {name}"
    await git.run("symbolic-ref", "-m", reason, "HEAD", f"refs/heads/{name}")


async def unfinished_operation(git: Git) -> str:
    """Names the operation that the user is in the middle of, such as "rebase". Empty if there is none."""
    folder = git.repository.folder
    for file, name in {**_OPERATION_FILES, **_OPERATION_REFS}.items():
        if os.path.exists(folder / file):
            return name
    if (folder / "reftable").is_dir():  # there, refs are not files
        for ref, name in _OPERATION_REFS.items():
            if await git.commit_of(ref):
                return name
    return ""


class Files:
    """Stands in for the branch with commits off. Its tip is the user's files, as a commit in a private repository."""

    def __init__(self, checkout: Checkout, trees: Trees, index: Path) -> None:
        self._checkout = checkout
        self._trees = trees
        self.snapshots = Snapshots(trees.git, index)
        self.tip = ""
        self._using_the_index = asyncio.Lock()

    async def refresh(self) -> str:
        async with self._using_the_index:
            return await self._refresh()

    async def _refresh(self) -> str:
        git, snapshots = self._trees.git, self.snapshots
        await self._checkout.read_refs()
        snapshots.index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.unlink(snapshots.index.with_suffix(".lock"))  # a killed runner's
        if (real_index := git.repository.folder / "index").exists():
            # With its time, which git compares with each file's to notice an edit within the same second.
            files.clone(real_index, snapshots.index)
        status = await snapshots.status()
        found = classify(git.root, status, lambda path: self._trees.is_ralphs(path) and path not in status.edited)
        tree = await snapshots.store([*found.edited, *found.new], found.deleted)
        if not self.tip or await self._trees.all_changes(self.tip, tree):
            head = await git.commit_of("HEAD")
            is_clean = head and not await self._trees.all_changes(head, tree)
            self.tip = head if is_clean else await git.commit_tree(tree, "Uncommitted files", *filter(None, [head]))
        snapshots.commit = self.tip
        return self.tip

    async def advance(self, landing: Landing, expendable: object = None) -> bool:
        """Makes the commit's changes in the files. False if the user has changed one of those since."""
        async with self._using_the_index:
            await self._refresh()
            self.snapshots.commit = ""
            if await move_files(self.snapshots.git, self._trees, landing.parent, landing.commit):
                return False
            self.tip = landing.commit
            return True
