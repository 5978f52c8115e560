"""Reading, comparing and making commits, without touching a work tree, the real index or a ref.

An *entry* is what a commit has at a path: git's "MODE OBJECT", or the empty string where there is no file.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Callable

from ..errors import GitError
from ..state.work import Change, Work
from ..system import files
from .client import Git, records

SUBMODULE_MODE = "160000"
_RAW_DIFF = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
_MOST_CHARACTERS_OF_PATHS = 10_000  # a command line has room for those everywhere
_REMEMBERED_DIFFS = 32


def entry(mode: str, name: str) -> str:
    return "" if mode == "000000" else f"{mode} {name}"


def _parse_raw_diff(parts: Sequence[str]) -> list[Change]:
    """`parts` is git's output with _RAW_DIFF, split at its NUL bytes."""
    changes = []
    for header, path in zip(parts[::2], parts[1::2]):
        old_mode, new_mode, old_name, new_name, _ = header.strip().removeprefix(":").split()
        changes.append(Change(path, entry(old_mode, old_name), entry(new_mode, new_name)))
    return changes


def is_regular_file(file_entry: str) -> bool:
    return file_entry.startswith("100")


async def index_entries(git: Git) -> dict[str, str]:
    """Returns by path all that is in the index that `git` uses."""
    rows = (row.partition("\t") for row in await git.listing("ls-files", "--stage", "-z"))
    return {path: header.rpartition(" ")[0] for header, _, path in rows}


async def set_entries(git: Git, entries: Mapping[str, str], from_disk: Sequence[str] = ()) -> None:
    """Stages the entries in the index that `git` uses. The paths `from_disk` get what their files hold."""
    if not (entries or from_disk):
        return
    names = [file_entry.split()[1] for file_entry in entries.values() if file_entry]
    no_file = "0 " + "0" * len(names[0] if names else await git.run("mktree")) if entries else ""
    # Removals go first, so that a file can take the place of a folder.
    lines = [f"{entries[path] or no_file}\t{path}" for path in sorted(entries, key=entries.__getitem__)]
    arguments = ("--add", "--replace", *(f"./{path}" for path in from_disk), "-z", "--index-info")
    await git.run("-c", "core.ignorecase=false", "update-index", *arguments, stdin=records(lines))


class Trees:
    def __init__(self, git: Git, is_ralphs: Callable[[str], bool]) -> None:
        """`is_ralphs` tells the task file, progress.txt and Ralph's state, which are no part of any work."""
        self.git = git
        self.is_ralphs = is_ralphs
        self._diffs: dict[tuple[str, str], list[Change]] = {}

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Git]:
        """An empty work tree with an empty index."""
        with files.temporary_folder(self.git.executor.scratch) as folder:
            (folder / "tree").mkdir()
            yield self.git.at(folder / "tree").with_index(folder / "index")

    async def all_changes(self, old: str, new: str) -> list[Change]:
        """Compares two commits or trees. They must be given by their ids, since the answer is remembered."""
        if old != new and (old, new) not in self._diffs:
            listing = await self.git.run("diff-tree", "-r", *_RAW_DIFF, old, new, "--")
            self._remember(old, new, _parse_raw_diff(listing.split("\0")[:-1]))
        return self._diffs.get((old, new), [])

    async def changes(self, old: str, new: str) -> list[Change]:
        """Compares two commits or trees, and leaves out Ralph's own files."""
        return [change for change in await self.all_changes(old, new) if not self.is_ralphs(change.path)]

    def _remember(self, old: str, new: str, changes: list[Change]) -> None:
        """Saves calls of git, since an attempt asks for the same few diffs again and again."""
        self._diffs = dict(list(self._diffs.items())[-_REMEMBERED_DIFFS:])
        self._diffs[old, new] = changes

    async def are_same(self, old: str, new: str) -> bool:
        """Whether they differ in no more than Ralph's own files. `old` may be empty, or pruned by git."""
        try:
            return old == new or bool(old and not await self.changes(old, new))
        except GitError:
            if await self.git.commit_of(old):
                raise
            return False

    async def as_work(self, work: Work, base: str, tree: str) -> Work:
        """The work, now as that tree on that base."""
        changes = await self.all_changes(base, tree)
        commit = await self.git.commit_tree(tree, "Unverified work", base) if changes else base
        self._remember(base, commit, changes)
        return replace(work, base=base, commit=commit, paths=tuple(change.path for change in changes))

    async def entries(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        found = dict.fromkeys(paths, "")
        if not found:
            return found
        named = [f":(literal){path}" for path in found]
        selection = named if sum(map(len, named)) <= _MOST_CHARACTERS_OF_PATHS else []
        for row in await self.git.listing("ls-tree", "-r", "-z", commit, "--", *selection):
            header, _, path = row.partition("\t")
            if path in found:
                mode, _, name = header.split()
                found[path] = entry(mode, name)
        return found

    async def paths(self, commit: str) -> list[str]:
        return await self.git.listing("ls-tree", "-r", "-z", "--name-only", commit)

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        """Reads the content of each entry. That of a missing file or a submodule is empty."""
        found = dict.fromkeys(entries, b"")
        blobs = [each for each in found if each and not each.startswith(SUBMODULE_MODE)]
        if not blobs:
            return found
        output = await self.git.read("cat-file", "--batch", stdin="".join(f"{b.split()[1]}\n" for b in blobs).encode())
        position = 0
        for blob in blobs:
            start = output.index(b"\n", position) + 1
            size = int(output[position:start].split()[2])
            found[blob] = output[start : start + size]
            position = start + size + 1
        return found

    async def store(self, content: bytes) -> str:
        """The entry of a plain file with this content."""
        return entry("100644", await self.git.run("hash-object", "-w", "--stdin", stdin=content))

    async def tree_with(self, tree: str, entries: Mapping[str, str], texts: Mapping[str, bytes] = {}) -> str:
        """Returns the tree with these entries, and with these `texts`, which pass through git's filters."""
        with self.scratch() as git:
            for path, text in texts.items():
                is_program = os.access(self.git.root / path, os.X_OK)
                files.write(git.root / path, text, 0o755 if is_program else 0o644, synced=False)
            await git.run("read-tree", tree)
            await set_entries(git, entries, from_disk=list(texts))
            return await git.run("write-tree")

    async def commit_with(self, parent: str, entries: Mapping[str, str], message: str) -> str:
        """Commits these entries on top of `parent`, or returns that itself if there are none."""
        if not entries:
            return parent
        return await self.git.commit_tree(await self.tree_with(parent, entries), message, parent)

    async def read_file(self, commit: str, path: str) -> bytes | None:
        """Returns the file as a checkout of that commit would have it."""
        done = await self.git.call("cat-file", "--filters", f"{commit}:{path}")
        return done.stdout if commit and done.code == 0 else None

    async def patch(self, old: str, new: str) -> bytes:
        return await self.git.read("diff-tree", "-p", "-M", "--binary", old, new, "--")
