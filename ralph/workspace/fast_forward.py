"""Moving the job's branch to a commit that was made in a slot, and the user's checkout along with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

from ..model.work import Change
from . import branch, git_locks
from .base import Owner
from .checkout import Checkout
from .landing import Behind, Landed, refuse_unresolved_conflicts
from .status import Status, read_status
from .submodules import move_users_clones
from .untouched import UntouchedCheckout


class Clash(NamedTuple):
    """Work from a slot would overwrite files of the user's."""

    paths: Sequence[str]


async def fast_forward(
    checkout: Checkout, made: Landed, subject: str, owner: Owner, before_moving: Callable[[], None]
) -> Landed | Clash | Behind:
    """Ralph's own files on disk are the caller's to write. If it is cut off, it can be repeated."""
    if isinstance(checkout, UntouchedCheckout):
        if await checkout.wait_until_free() != made.parent:
            return Behind()
        before_moving()
        await checkout.move_branch(made.parent, made.commit, subject)
        return made
    with git_locks.trying_index_lock(checkout.git) as has_lock:
        if not has_lock:
            return Behind()
        status = await read_status(checkout.git, with_untracked=False)
        is_at_parent = (status.head, status.branch) == (made.parent, checkout.job_branch)
        if not is_at_parent or await branch.unfinished_operation(checkout.git):
            return Behind()
        refuse_unresolved_conflicts(status)
        changes = await checkout.capture.changes(made.parent, made.commit)
        if clashes := await _clashes(checkout, changes, status):
            return Clash(clashes)
        before_moving()
        # The files and the index go first, so that at no instant would a commit of the user's undo the new one.
        committed = {change.path: change.new for change in await checkout.trees.changes(made.parent, made.commit)}
        replaced = [each for each in status.staged if committed.get(each.path, each.new) != each.new]
        await checkout.staging.keep_versions(replaced)
        await checkout.disk.put({change.path: change.new for change in changes})
        await move_users_clones(checkout.git, changes, owner)
        await checkout.staging.publish(None, committed)
        await checkout.move_branch(made.parent, made.commit, subject)
    return made


async def _clashes(checkout: Checkout, changes: Sequence[Change], status: Status) -> list[str]:
    new = {change.path: change.new for change in changes}
    staged = [change.path for change in status.staged if new.get(change.path, change.new) != change.new]
    disk = checkout.disk
    # A sparse checkout lacks files that the user has not deleted.
    present = [each for each in changes if not each.old or each.path in status.deleted or disk.has_file(each.path)]
    return sorted({*staged, *await disk.obstacles(present)})
