"""Work in flight from format 1, which listed a task's changes file by file, made into commits."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from typing import Any

from ..model.codec import decode
from ..model.work import Change, Work
from ..system import files
from ..system.paths import decoded
from .base import Owner
from .baseline import Baseline, SavedFile
from .capture import BASE_MESSAGE
from .checkout import Checkout
from .trees import SUBMODULE_MODE, is_regular_file


async def upgrade(checkout: Checkout, work: Work, old: dict[str, Any], owner: Owner) -> Work:
    """`old` has the task's fields as format 1 wrote them. Can be repeated."""
    git, baseline = checkout.git, old.get("baseline", {})
    candidates = [baseline.get("head"), work.ref and f"{work.ref}^", "HEAD"]
    heads = [await git.commit_of(name) for name in candidates if name]
    head = next(filter(None, heads), "") or await checkout.empty_commit()
    users = await _with_pruned_replaced(checkout, _changes(baseline, "dirty"), head)
    changes = await _with_pruned_replaced(checkout, _changes(old, "changes"), head)
    found = await checkout.trees.commit_with(head, {change.path: change.new for change in users}, BASE_MESSAGE)
    checkout.owner = owner
    upgraded = await checkout.capture.from_changes(replace(work, ref=""), head, found, changes, owner.label)
    upgraded = await checkout.hold(upgraded)
    if work.ref and await git.commit_of(work.ref):
        parked = await checkout.trees.entries(work.ref, work.paths)
        if all(parked[change.path] == change.new for change in changes):  # else another job's has overwritten it
            await git.run("update-ref", "-d", work.ref)
    if old.get("inFlight") and work.location == "checkout" and "landing" not in old:
        await _reopen(checkout, upgraded, baseline, users)
    for index in git.repository.folder.glob("ralph/*.index"):
        files.unlink(index)
    return upgraded


def _changes(holder: dict[str, Any], key: str) -> list[Change]:
    return decode(list[Change], holder.get(key, []))


async def _is_stored(checkout: Checkout, entry: str) -> bool:
    if " " not in entry or entry.startswith(SUBMODULE_MODE):
        return True
    return await checkout.git.succeeds("cat-file", "-e", entry.split()[1])


async def _with_pruned_replaced(checkout: Checkout, changes: list[Change], head: str) -> list[Change]:
    """No ref held these versions, so `git gc` may have pruned them. Then the branch's and the disk's stand in."""
    result = []
    for path, old, new in changes:
        if not await _is_stored(checkout, old):
            old = (await checkout.trees.entries(head, [path]))[path]
        if not await _is_stored(checkout, new):
            new = (await checkout.disk.entries([path]))[path]
        result.append(Change(path, old, new))
    return result


async def _reopen(checkout: Checkout, work: Work, old: dict[str, Any], users: list[Change]) -> None:
    """Writes the baseline that the run which was cut off would have today."""
    branch = "" if old["branch"] == "(detached)" else old["branch"]
    intact = await checkout.disk.matching({change.path: change.new for change in users})
    saved = checkout.saved.save(intact, (), ())
    saved += [await _saved_from_git(checkout, change) for change in users if change.path not in intact]
    baseline = Baseline(
        is_open=True,
        owner_ref=checkout.owner.ref,
        head=work.head,
        branch=branch,
        snapshot=work.base,
        staged=tuple([change for change in _changes(old, "staged") if await _is_stored(checkout, change.new)]),
        files=tuple(saved),
        ignored=tuple(old.get("leftAlone", ())),
        open_times=(time.time(),),
    )
    await checkout.begin(baseline)
    checkout.trace.assume("reset")  # nothing recorded what the agent ran


async def _saved_from_git(checkout: Checkout, change: Change) -> SavedFile:
    if not change.new:
        return SavedFile(change.path)
    if change.new.startswith(SUBMODULE_MODE):
        return SavedFile(f"{change.path}/", signature=(0, 0, 0, 0))
    mode, name = change.new.split()
    content = await checkout.git.read("cat-file", "--filters", f"--path={change.path}", name)
    with checkout.trees.scratch_file() as file:
        if is_regular_file(change.new):
            file.write_bytes(content)
            file.chmod(int(mode, 8) & 0o777)
        else:
            os.symlink(decoded(content), file)
        return checkout.saved.add_copy(change.path, file)
