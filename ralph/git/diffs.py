"""Reading the diff between two commits, however large, in bounded time and memory."""

from __future__ import annotations

import subprocess
from typing import Callable

from ..state.work import Diff, FileDiff
from ..system.shell import environment
from .repository import Repository, git_program

# git takes a larger file for binary, and so never compares its lines.
_COMMAND = ("-c", "core.bigFileThreshold=2m", "diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-color")
_MOST_BYTES_READ = 8 * 1024 * 1024
_LONGEST_LINE = 2000


def read(repository: Repository, diff: Diff, room: int, is_left_out: Callable[[str], bool]) -> Diff:
    """Fills in the files, with about `room` characters of patches. Small files are shown whole before large ones."""
    if not (diff.commit.isalnum() and diff.base.rstrip("^").isalnum()):  # an edited tasks.json must pass no option
        return diff
    listing = repository.ask(*_COMMAND, "-z", "--numstat", diff.base, diff.commit, "--")
    rows = [row.split("\t", 2) for row in listing.split("\0")[:-1]]
    patches = _patches(repository, diff, room) if rows else []
    patches += [""] * (len(rows) - len(patches))
    shown = [(row, patch) for row, patch in zip(rows, patches) if not is_left_out(row[2])]
    most = _fair_share([len(patch) for _, patch in shown], room)
    return diff._replace(files=tuple(_file_diff(row, patch, most) for row, patch in shown))


def _file_diff(row: list[str], patch: str, most: int) -> FileDiff:
    added, removed = (int(number) if number.isdigit() else 0 for number in row[:2])
    text = patch if len(patch) <= most else patch[:most].rpartition("\n")[0]
    changed_lines = sum(line.startswith(("+", "-")) for line in text.split("\n"))
    return FileDiff(row[2], added, removed, text, is_cut=changed_lines < added + removed)


def _fair_share(sizes: list[int], room: int) -> int:
    """Returns the most that one patch may take, if the smaller ones get all that they need."""
    for served, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - served)):
            return share
        room -= size
    return max(sizes, default=0)


def _patches(repository: Repository, diff: Diff, most: int) -> list[str]:
    """Returns a patch for each file, in git's order, for as many as can be read."""
    argv = [git_program() or "git", *_COMMAND, "-p", diff.base, diff.commit, "--"]
    with subprocess.Popen(
        argv, cwd=repository.root, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as git:
        assert git.stdout
        output = git.stdout.read(_MOST_BYTES_READ)
        git.kill()
    patches: list[str] = []
    previous = b""
    for part in (b"\n" + output).split(b"\ndiff --git ")[1:]:
        names, _, rest = part.partition(b"\n")
        text = _without_header(rest[: most + _LONGEST_LINE].decode(errors="replace"))
        if names == previous:  # a file that became a link comes twice
            patches[-1] += f"\n{text}"
        else:
            patches.append(text)
        previous = names
    return patches


def _without_header(text: str) -> str:
    header, marker, hunks = f"\n{text}".partition("\n@@")
    remarks = [line for line in header.split("\n") if line and not line.startswith(("index ", "--- ", "+++ "))]
    lines = [*remarks, *f"{marker}{hunks}".split("\n")[1:]]
    lines = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} [cut]" for line in lines]
    return "\n".join(lines).rstrip("\n")
