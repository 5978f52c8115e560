"""Fitting parked work onto a folder that has changed since. No conflict marker is ever written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.text import some
from ..model.work import Change, Work
from .capture import Capture
from .disk import Disk
from .kept import KeptFiles
from .trees import Trees


class Unparking(NamedTuple):
    changes: list[Change]  # the task's, as they apply now
    to_write: dict[str, str]  # entries by path
    of_users_files: list[Change]  # those that go on top of something uncommitted
    conflicts: list[Change]  # their files stay as they are


async def plan_unparking(work: Work, head: str, found: str, capture: Capture, trees: Trees, disk: Disk) -> Unparking:
    """`found` is a commit of the folder as it is."""
    parked = await capture.changes(work.base, work.commit)
    in_head = await trees.entries(head, work.paths)
    on_disk = await trees.entries(found, work.paths)
    applied, conflicts = await trees.apply(parked, in_head if capture.takes_whole_files else on_disk)
    in_the_way = set(await disk.obstacles([change._replace(old=on_disk[change.path]) for change in applied]))
    originals = {change.path: change for change in parked}
    plan = Unparking([], {}, [], conflicts)
    for change in applied:
        path = change.path
        if path in in_the_way:
            plan.conflicts.append(originals[path])
        elif change.old == change.new and originals[path].old == in_head[path]:
            plan.changes.append(originals[path]._replace(new=change.new))  # the user has restored it already
        else:
            plan.changes.append(change)
            if on_disk[path] != change.new:
                plan.to_write[path] = change.new
            if change.old != in_head[path]:
                plan.of_users_files.append(change)
    return plan


async def with_conflict_patch(
    work: Work, conflicts: Sequence[Change], trees: Trees, patch: Path, kept: KeptFiles
) -> Work:
    """The work goes back to an agent, which gets what conflicts as a patch."""
    await trees.write_patch_of(conflicts, patch)
    kept.on_kept(patch)
    notice = (
        f"Your earlier changes are in the tree, except those to {some([change.path for change in conflicts], 30)}, "
        "which changed in the meantime. Make them again on top of what is there now, and keep what others added. "
        f"They are in this patch: {patch}"
    )
    return replace(work.back_to("working"), conflict_notice=notice)
