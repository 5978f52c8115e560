"""The user's stash. An agent's `git stash pop` takes their entry if its own `git stash` had nothing to save."""

from __future__ import annotations

from typing import Callable

from ..model.text import one_line, some
from ..model.work import Change
from ..system.git import Git
from .baseline import Baseline, StashEntry
from .disk import Disk
from .trees import Trees


async def list_stash(git: Git) -> tuple[StashEntry, ...]:
    """Oldest first."""
    common = git.repository.common
    if not ((common / "logs/refs/stash").exists() or (common / "reftable").is_dir()):
        return ()
    lines = (await git.ask("log", "-g", "--format=%H %gs", "refs/stash", "--")).splitlines()
    return tuple(StashEntry(*line.partition(" ")[::2]) for line in reversed(lines))


async def missing_entries(git: Git, baseline: Baseline) -> list[StashEntry]:
    if not baseline.stashes:
        return []
    present = {entry.commit for entry in await list_stash(git)}
    return [entry for entry in baseline.stashes if entry.commit not in present]


async def put_back(
    git: Git, trees: Trees, disk: Disk, entry: StashEntry, snapshot: str, flag: Callable[[str], None]
) -> None:
    """Also takes its changes out of the files again, so that they are not committed as the task's."""
    changes = await _changes_in(git, trees, entry)
    paths = [change.path for change in changes]
    untouched = await disk.matching(await trees.entries(snapshot, paths))
    await disk.apply([change.reversed() for change in changes if change.path not in untouched])
    await git.run("update-ref", "--create-reflog", "-m", entry.subject or "stash", "refs/stash", entry.commit)
    flag(
        f'Your stash "{one_line(entry.subject)}" ({some(paths)}) was taken, and Ralph put it back in `git stash list`.'
    )


async def _changes_in(git: Git, trees: Trees, entry: StashEntry) -> list[Change]:
    changes = await trees.changes(f"{entry.commit}^1", entry.commit)
    if untracked := await git.commit_of(f"{entry.commit}^3"):
        return changes + await trees.changes(await git.run("mktree"), untracked)
    return changes
