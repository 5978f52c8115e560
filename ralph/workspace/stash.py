"""The user's stash. An agent's `git stash pop` takes their entry if its own `git stash` had nothing to save."""

from __future__ import annotations

from typing import Callable

from ..model.text import one_line, some
from ..model.work import Change
from ..system.git import Git
from .baseline import Baseline, StashEntry
from .disk import Disk
from .trace import GitTrace
from .trees import Trees


async def list_stash(git: Git) -> tuple[StashEntry, ...]:
    """Oldest first."""
    common = git.repository.common
    if not ((common / "logs/refs/stash").exists() or (common / "reftable").is_dir()):
        return ()
    lines = (await git.ask("log", "-g", "--format=%H %gs", "refs/stash", "--")).splitlines()
    return tuple(StashEntry(*line.partition(" ")[::2]) for line in reversed(lines))


async def repair(
    git: Git,
    trees: Trees,
    disk: Disk,
    trace: GitTrace,
    baseline: Baseline,
    flag: Callable[[str], None],
    say: Callable[[str], None],
) -> None:
    """Puts back the entries that an agent took, and takes their changes out of the files again."""
    present = {entry.commit for entry in await list_stash(git)} if baseline.stashes else set()
    for entry in baseline.stashes:
        if not trace.has_run("stash"):
            if entry.commit not in present:
                say(f"An entry has left your stash. If you did not take it: git stash store {entry.commit}")
            continue
        changes = await _changes_in(git, trees, entry)
        applied = await _applied_during_run(trees, disk, changes, baseline.snapshot)
        name = f'Your stash "{one_line(entry.subject)}" ({some([change.path for change in changes])})'
        if entry.commit not in present:
            await disk.apply([change.reversed() for change in applied])
            await git.run("update-ref", "--create-reflog", "-m", entry.subject or "stash", "refs/stash", entry.commit)
            flag(f"{name} was taken, and Ralph put it back in `git stash list`.")
        elif applied and applied == changes:
            await disk.apply([change.reversed() for change in applied])
            flag(f"{name} was applied, and Ralph took its changes out of the files again.")


async def _applied_during_run(trees: Trees, disk: Disk, changes: list[Change], snapshot: str) -> list[Change]:
    paths = [change.path for change in changes]
    before, now = await trees.entries(snapshot, paths), await disk.entries(paths)
    touched = [change for change in changes if before[change.path] != now[change.path]]
    missing_before = [change for change in touched if not await _is_in(trees, change, before[change.path])]
    return [change for change in missing_before if await _is_in(trees, change, now[change.path])]


async def _is_in(trees: Trees, change: Change, entry: str) -> bool:
    return await trees.merge(change, entry) == entry


async def _changes_in(git: Git, trees: Trees, entry: StashEntry) -> list[Change]:
    changes = await trees.changes(f"{entry.commit}^1", entry.commit)
    if untracked := await git.commit_of(f"{entry.commit}^3"):
        return changes + await trees.changes(await git.run("mktree"), untracked)
    return changes
