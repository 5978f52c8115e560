"""The user's checkout under --worktree. Its files are read, and the job's branch is only a ref."""

from __future__ import annotations

from pathlib import Path

from ..model.errors import JobBlocked, RalphError
from ..model.work import Work
from .branch import branch_ref
from .checkout import Checkout
from .git_workspace import Found, GitWorkspace


class UntouchedCheckout(Checkout):
    async def enter_branch(self) -> bool:
        """Makes the branch, and leaves HEAD where it is."""
        try:
            tip = await self.wait_until_free()
        except JobBlocked as obstacle:
            raise RalphError("branch_clash", str(obstacle)) from None
        if not tip:
            start = await self.git.commit_of("HEAD") or await self.git.commit_tree(
                await self.git.run("mktree"), "chore: start the repository"
            )
            await self.move_branch("", start, "start the job")
        return True

    async def catch_up_with_head(self) -> None:
        """For a job that has done nothing yet, so that it has what the user committed to get it going."""
        tip, head = await self.tip(), await self.git.commit_of("HEAD")
        if head not in ("", tip) and await self.git.is_ancestor(tip, head):
            await self.move_branch(tip, head, "start the job")

    async def is_off_branch(self) -> bool:
        return False

    async def look(self, work: Work) -> Found:
        """On whichever branch it is."""
        return await GitWorkspace.look(self, work)

    async def wait_until_free(self) -> str:
        """Moving a branch that is checked out would leave that work tree with a stale index."""
        ref = branch_ref(self.job_branch)
        async with self.rules.worktrees_lock:
            rows = await self.git.run("for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", ref)
        for name, commit, work_tree in (row.split(" ", 2) for row in rows.splitlines() if row.count(" ") > 1):
            if name != ref:
                continue
            # An agent that has switched to it in its slot is taken off it again.
            if work_tree and not Path(work_tree).name.startswith(f"ralph-{self.rules.job_key}-"):
                raise JobBlocked(
                    f"The branch {self.job_branch} is checked out in {work_tree}, and --worktree does not touch that. "
                    "Switch to another branch there, then go on."
                )
            return commit
        return ""

    async def last_commit_to(self, path: Path) -> str:
        """On the job's branch."""
        name = f":(literal){self.git.repository.relative(path)}"
        return await self.git.run("log", "-1", "--format=%H", branch_ref(self.job_branch), "--", name)

    async def fork_point(self) -> str:
        return await self.git.ask("merge-base", "HEAD", branch_ref(self.job_branch))
