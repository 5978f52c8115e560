"""Reading, comparing and making commits, without touching a work tree, the real index or a ref.

An *entry* is what a commit has at a path: git's "MODE OBJECT", or the empty string where there is no file.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from ..model.work import Change
from ..system import files
from ..system.git import Git, records

SUBMODULE_MODE = "160000"
RAW_DIFF = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
_MOST_CHARACTERS_OF_PATHS = 10_000  # a command line has room for those everywhere
_REMEMBERED_DIFFS = 8


def entry(mode: str, name: str) -> str:
    return "" if mode == "000000" else f"{mode} {name}"


def parse_raw_diff(parts: Sequence[str]) -> list[Change]:
    """`parts` is git's output with RAW_DIFF, split at its NUL bytes."""
    changes = []
    for header, path in zip(parts[::2], parts[1::2]):
        old_mode, new_mode, old_name, new_name, _ = header.strip().removeprefix(":").split()
        changes.append(Change(path, entry(old_mode, old_name), entry(new_mode, new_name)))
    return changes


def as_arguments(paths: Iterable[str]) -> list[str]:
    """For git. Only as many as fit on a command line."""
    words = [f":(literal){path}" for path in paths]
    return [word for word, total in zip(words, accumulate(map(len, words))) if total <= _MOST_CHARACTERS_OF_PATHS]


def is_regular_file(file_entry: str) -> bool:
    return file_entry.startswith("100")


async def index_entries(git: Git) -> dict[str, str]:
    """By path, all that is in the index that `git` uses."""
    rows = (row.partition("\t") for row in (await git.run("ls-files", "--stage", "-z")).split("\0")[:-1])
    return {path: header.rpartition(" ")[0] for header, _, path in rows}


async def set_entries(git: Git, entries: Mapping[str, str], from_disk: Sequence[str] = ()) -> None:
    """In the index that `git` uses. The paths `from_disk` get what their files hold."""
    if not (entries or from_disk):
        return
    names = [file_entry.split()[1] for file_entry in entries.values() if file_entry]
    no_file = "0 " + "0" * len(names[0] if names else await git.run("mktree"))
    # Removals go first, so that a file can take the place of a folder.
    lines = [f"{entries[path] or no_file}\t{path}" for path in sorted(entries, key=entries.__getitem__)]
    arguments = ("--add", "--replace", *(f"./{path}" for path in from_disk), "-z", "--index-info")
    await git.run("-c", "core.ignorecase=false", "update-index", *arguments, stdin=records(lines))


class Trees:
    def __init__(self, git: Git, scratch: Path) -> None:
        self._git = git
        self._scratch = scratch
        self._diffs: dict[tuple[str, str], list[Change]] = {}

    @contextlib.contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """It has a folder to itself, which a hook in the sandbox can be given."""
        self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.temporary_folder(self._scratch, "scratch-") as folder:
            yield folder / "file"

    @contextlib.contextmanager
    def empty_index(self) -> Iterator[Git]:
        with self.scratch_file() as index:
            yield self._git.with_index(index)

    async def changes(self, old: str, new: str) -> list[Change]:
        """`old` and `new` are ids of commits or trees, so the answer never changes."""
        if old == new:
            return []
        if (old, new) not in self._diffs:
            listing = await self._git.run("diff-tree", "-r", *RAW_DIFF, old, new, "--")
            self.remember(old, new, parse_raw_diff(listing.split("\0")))
        return self._diffs[old, new]

    def remember(self, old: str, new: str, changes: list[Change]) -> None:
        """An attempt asks for the same few diffs again and again."""
        self._diffs = dict(list(self._diffs.items())[-_REMEMBERED_DIFFS:])
        self._diffs[old, new] = changes

    async def entries(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        found = dict.fromkeys(paths, "")
        if not found:
            return found
        named = as_arguments(found)
        selection = named if len(named) == len(found) else []
        for row in (await self._git.run("ls-tree", "-r", "-z", commit, "--", *selection)).split("\0"):
            header, _, path = row.partition("\t")
            if path in found:
                mode, _, name = header.split()
                found[path] = entry(mode, name)
        return found

    async def paths(self, commit: str) -> list[str]:
        return (await self._git.run("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")[:-1]

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        """Empty for no file, and for a submodule."""
        found = dict.fromkeys(entries, b"")
        blobs = [each for each in found if each and not each.startswith(SUBMODULE_MODE)]
        if not blobs:
            return found
        output = await self._git.read("cat-file", "--batch", stdin="".join(f"{b.split()[1]}\n" for b in blobs).encode())
        position = 0
        for blob in blobs:
            start = output.index(b"\n", position) + 1
            size = int(output[position:start].split()[2])
            found[blob] = output[start : start + size]
            position = start + size + 1
        return found

    async def store(self, content: bytes) -> str:
        """The entry of a plain file with this content."""
        return entry("100644", await self._git.run("hash-object", "-w", "--stdin", stdin=content))

    async def tree_with(self, tree: str, entries: Mapping[str, str]) -> str:
        with self.empty_index() as git:
            await git.run("read-tree", tree)
            await set_entries(git, entries)
            return await git.run("write-tree")

    async def commit_with(self, parent: str, entries: Mapping[str, str], message: str) -> str:
        """`parent` itself if there is nothing to change."""
        if not entries:
            return parent
        return await self._git.commit_tree(await self.tree_with(parent, entries), message, parent)

    async def merge(self, change: Change, current: str) -> str | None:
        """The entry with `change` applied on top of `current`, or None if they conflict."""
        if current in (change.old, change.new):
            return change.new
        sides = (current, change.old, change.new)
        if not all(map(is_regular_file, sides)):
            return None
        contents = await self.contents(sides)
        with self.scratch_file() as ours, self.scratch_file() as ancestor, self.scratch_file() as theirs:
            for path, side in zip((ours, ancestor, theirs), sides):
                path.write_bytes(contents[side])
            merged = await self._git.call("merge-file", "--stdout", str(ours), str(ancestor), str(theirs))
        if merged.code != 0:
            return None
        current_mode, old_mode, new_mode = (side.split()[0] for side in sides)
        name = await self._git.run("hash-object", "-w", "--stdin", stdin=merged.stdout)
        return entry(current_mode if old_mode == new_mode else new_mode, name)

    async def apply(self, changes: Sequence[Change], current: Mapping[str, str]) -> tuple[list[Change], list[Change]]:
        """The changes as they apply to files that are now `current`, and those that conflict."""
        applied, conflicts = [], []
        for change in changes:
            merged = await self.merge(change, current[change.path])
            if merged is None:
                conflicts.append(change)
            else:
                applied.append(Change(change.path, current[change.path], merged))
        return applied, conflicts

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as patch, self.scratch_file() as part:
            for old, new in ranges:
                await self._git.run("diff-tree", "-p", "-M", "--binary", f"--output={part}", old, new, "--")
                with open(part, "rb") as lines:
                    patch.writelines(lines)

    async def write_patch_of(self, changes: Sequence[Change], path: Path) -> None:
        nothing = await self._git.run("mktree")
        old = await self.tree_with(nothing, {change.path: change.old for change in changes if change.old})
        new = await self.tree_with(nothing, {change.path: change.new for change in changes if change.new})
        await self.write_patch([(old, new)], path)
