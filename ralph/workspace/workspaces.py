"""All that one job works in and on: the checkout, the branch or the files on which work lands, and the slots."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..git.client import Git
from ..git.merge import stack
from ..git.move_files import move_files
from ..git.repository import Repository
from ..git.trees import Trees
from ..state.records import Flag
from ..state.work import Work
from ..system import files
from ..system.paths import encoded, slashed
from ..text import some
from .branch import Branch
from .checkout import Checkout, Files
from .dependencies import Layers
from .in_place import InPlace
from .lasting import lasting_folder
from .slot_pool import SlotPool
from .workspace import Owner


def store_of(project: Path, job_key: str) -> Path:
    """The repository for snapshots with uncommitted files. It is beside the slots, which borrow its objects."""
    return lasting_folder(project, "slots") / ".stores" / job_key


async def open_store(git: Git, store: Path, repository: Repository | None) -> Git:
    """Returns a git that writes its objects there, and reads the user's too."""
    if not (store / "HEAD").exists():
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        await git.run("init", "--quiet", "--bare", "--template=", "--", str(store))
    if not repository:
        return replace(git, repository=Repository(git.root, store, store, "")).at(git.root)
    files.write(store / "objects/info/alternates", encoded(f"{slashed(git.objects)}\n"))
    return git.with_env({"GIT_OBJECT_DIRECTORY": os.fspath(store / "objects")})


class Workspaces:
    def __init__(self, checkout: Checkout, trees: Trees, branch: Branch | None, in_place: InPlace | None) -> None:
        """`trees` is where work is kept: the user's repository, unless work holds uncommitted files of theirs."""
        self.checkout = checkout
        self.trees = trees
        self.branch = branch  # None with commits off
        self.in_place = in_place
        self.layers = Layers(checkout.git, checkout.rules.job_key)
        self.slots = SlotPool(checkout, trees, self.layers)
        self.is_private = in_place is not None or branch is None
        self.files = in_place.files if in_place else Files(checkout, trees, trees.git.executor.scratch / "index")
        self.target: Branch | Files = branch or self.files  # on which work lands

    async def hold(self, work: Work, owner: Owner) -> Work:
        """Against git's garbage collection, which never runs in a private store."""
        if self.is_private or not (work.paths or work.ref):
            return work
        await self.trees.git.run("update-ref", "--create-reflog", owner.ref, work.commit)
        return replace(work, ref=owner.ref)

    async def let_go(self, refs: Sequence[str]) -> None:
        if refs:
            await self.checkout.git.run("update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in refs).encode())

    async def take_out(self, work: Work, owner: Owner) -> Work:
        """Of the user's folder, so that no other task builds on it. Can be repeated."""
        snapshots = self.files.snapshots
        await snapshots.hold(work.commit)
        snapshots.commit = ""
        if edited := await move_files(snapshots.git, self.trees, work.commit, work.base):
            owner.flag(
                Flag(
                    "other",
                    f"Its work stays in your folder, since it has been edited there: {some(edited)}.",
                    tuple(edited),
                )
            )
            return work
        return replace(work, is_in_place=False)

    async def bring_onto(self, work: Work, onto: str, owner: Owner) -> Work:
        """If any of its changes conflict there, it goes back to an agent, which gets those as a patch."""
        stacked, conflicts = await stack(self.trees, replace(work, patch=""), onto)
        if not conflicts:
            return stacked
        patch = Path(f"{owner.artifacts}.patch")
        changes = {change.path: change.new for change in await self.trees.changes(work.base, work.commit)}
        lost = {path: new for path, new in changes.items() if path in conflicts or path not in stacked.paths}
        await self.trees.write_patch([(work.base, await self.trees.tree_with(work.base, lost))], patch)
        self.checkout.rules.kept.on_kept(patch)
        notice = (
            f"Your earlier changes are in the tree, except those to {some(conflicts, 30)}, which changed in the "
            "meantime. Make them again on top of what is there now, and keep what others added. "
            f"They are in this patch: {patch}"
        )
        return replace(stacked.back_to("working"), conflict_notice=notice, conflict_patch=str(patch))
