"""Putting work on top of another commit, by git's own three-way merge. No folder of anybody's is touched."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import GitError
from ..state.work import Work
from ..system.paths import decoded
from .client import Git
from .trees import Trees, entry, is_regular_file, set_entries

_MARKER_SIZE = 41
_CONFLICT = re.compile(rb"(?ms)^<{41} [^\n]*\n(.*?)^\|{41} [^\n]*\n(.*?)^={41}\r?\n(.*?)^>{41} [^\n]*\n")


class Stacked(NamedTuple):
    work: Work  # without its changes to the paths that conflict
    conflicts: list[str]


async def stack(trees: Trees, work: Work, onto: str) -> Stacked:
    """Rebases the work onto that commit."""
    if onto == work.base:
        return Stacked(work, [])
    tree, conflicts = await merge(trees, work.base, onto, work.commit) if work.paths else (onto, [])
    return Stacked(await trees.as_work(work, onto, tree), conflicts)


async def inverse(trees: Trees, commits: Sequence[str], tip: str) -> Stacked:
    """The work that takes these commits, which are given oldest first, back out of `tip`."""
    tree, conflicts = tip, list[str]()
    for commit in reversed(commits):
        changes = await trees.changes(commit, await trees.git.commit_of(f"{commit}^"))
        undone = await trees.tree_with(commit, {change.path: change.new for change in changes})
        tree, conflicts = await merge(trees, commit, tree, undone, is_revert=True)
        if conflicts:
            break
    return Stacked(await trees.as_work(Work(tip, tip), tip, tree), conflicts)


async def merge(trees: Trees, base: str, ours: str, theirs: str, is_revert: bool = False) -> tuple[str, list[str]]:
    """Returns the tree, and the paths that conflict. Those stay as `ours` has them, so no marker is ever written."""
    with trees.scratch() as git:
        await git.run("read-tree", ours)
        done = await git.call("-c", "merge.directoryRenames=false", "merge-recursive", base, "--", ours, theirs)
        unmerged = await _unmerged(git) if done.code else {}
        if done.code and not unmerged:
            raise GitError("merge-recursive", decoded(done.stderr or done.stdout))
        joined = {path: await _join_additions(trees, git, sides, is_revert) for path, sides in unmerged.items()}
        conflicts = [path for path, result in joined.items() if not result]
        await set_entries(git, dict.fromkeys(unmerged, ""))
        await set_entries(git, {**joined, **await trees.entries(ours, conflicts)})
        return await git.run("write-tree"), conflicts


async def _unmerged(git: Git) -> dict[str, list[str]]:
    """Returns for each conflicting path the entries of the base, of ours and of theirs."""
    found: dict[str, list[str]] = defaultdict(lambda: ["", "", ""])
    for row in await git.listing("ls-files", "--unmerged", "-z"):
        header, _, path = row.partition("\t")
        mode, name, stage = header.split()
        found[path][int(stage) - 1] = entry(mode, name)
    return found


async def _join_additions(trees: Trees, git: Git, sides: Sequence[str], is_revert: bool) -> str:
    """Keeps both sides if they only added lines at one place, as in a changelog. Returns the entry, or nothing."""
    if not all(map(is_regular_file, sides)):
        return ""
    contents = await trees.contents(sides)
    for name, side in zip(("base", "ours", "theirs"), sides):
        (git.root.parent / name).write_bytes(contents[side])
    options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
    merged = await git.call(
        "merge-file", *options, *(str(git.root.parent / name) for name in ("ours", "base", "theirs"))
    )
    text, *rest = _CONFLICT.split(merged.stdout)
    for ours, base, theirs, following in zip(rest[::4], rest[1::4], rest[2::4], rest[3::4]):
        if not base:
            text += ours + theirs + following
        elif is_revert and not theirs and (b"\n" + ours).count(b"\n" + base) == 1:
            text += (b"\n" + ours).replace(b"\n" + base, b"\n")[1:] + following
        else:
            return ""
    return entry(sides[1].split()[0], (await trees.store(text)).split()[1]) if rest else ""
