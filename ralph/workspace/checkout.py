"""The user's own work tree: what it has, and with commits off the place where verified work arrives."""

from __future__ import annotations

import asyncio
from pathlib import Path

from ..git.client import Git
from ..git.move_files import move_files
from ..git.snapshot import Snapshots
from ..git.status import Status, read_status
from ..git.trees import Trees
from ..state.records import Landing
from ..system import files
from .exclusions import sort_out
from .lending import Source
from .workspace import Rules


class Checkout:
    """Nothing here changes it."""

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
        found = sort_out(self.git.root, await self.status(), self.trees.is_ralphs)
        return Source(self.git.root, found.unversioned, found.new)

    async def uncommitted(self) -> tuple[list[str], list[str]]:
        """The tracked paths that differ from HEAD, and the untracked ones."""
        status = await self.status()
        found = sort_out(self.git.root, status, self.trees.is_ralphs)
        staged = [path for path in status.staged if not self.trees.is_ralphs(path)]
        edited = sorted({*staged, *found.edited, *found.deleted})
        return edited, [path for path in (*found.new, *found.left_out) if path.rstrip("/") not in edited]

    async def tracks(self, path: Path) -> bool:
        return bool(await self.git.ask("ls-files", "--", f":(literal){self.git.repository.relative(path)}"))

    async def ignores(self, path: Path) -> bool:
        return await self.git.succeeds("check-ignore", "--", f"./{self.git.repository.relative(path)}")


class Files:
    """The checkout's files as they are, as a commit that only a private store has. It stands in for a branch."""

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
        found = sort_out(git.root, status, lambda path: self._trees.is_ralphs(path) and path not in status.edited)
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
