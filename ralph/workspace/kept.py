"""Versions of files that would otherwise be lost. They go to kept/ in the job's folder, and stay there."""

from __future__ import annotations

import filecmp
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Callable

from ..git.trees import Trees, is_regular_file
from ..system import files
from ..system.paths import encoded
from ..text import numbered, one_line

_MOST_NAMED = 8
_LONGEST_NAME_BYTES = 230


class KeptFiles:
    def __init__(self, folder: Path, on_kept: Callable[[Path], None]) -> None:
        self._folder = folder
        self.on_kept = on_kept

    def keep(self, path: str, source: Path) -> Path:
        """Keeps `source` as a version of the project's `path`. A version that is there already is not kept twice."""
        # With the added ending, no test runner takes the copy of a test for a test.
        names = (self._folder / name for name in numbered(f"{_with_room_for_an_ending(path)}.orig"))
        target = next(name for name in names if not os.path.lexists(name) or same_file(name, source))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.copy(source, target)
        self.on_kept(target)
        return target

    def describe(self, copies: Mapping[str, Path]) -> str:
        """Names each path with its copy, for a flag."""
        named = [f"{one_line(path)} as {one_line(str(copy), 1000)}" for path, copy in copies.items()]
        if len(named) <= _MOST_NAMED:
            return ", ".join(named)
        return f"{', '.join(named[:_MOST_NAMED])} and {len(named) - _MOST_NAMED} more in {self._folder}"


def same_file(one: Path, other: Path) -> bool:
    """In content and mode."""
    if not (files.is_file_or_link(one) and files.is_file_or_link(other)):
        return False
    if os.lstat(one).st_mode != os.lstat(other).st_mode:
        return False
    if one.is_symlink():
        return os.readlink(one) == os.readlink(other)
    filecmp.clear_cache()  # it goes by size and time, which a file that was put back shares with its former self
    return filecmp.cmp(one, other, shallow=False)


async def keep_blobs(trees: Trees, kept: KeptFiles, entries: Mapping[str, str]) -> dict[str, Path]:
    """For versions that only git has."""
    blobs = {path: entry for path, entry in entries.items() if is_regular_file(entry)}
    contents, copies = await trees.contents(blobs.values()), {}
    with files.temporary_folder(trees.git.executor.scratch) as folder:
        for path, entry in blobs.items():
            (folder / "file").write_bytes(contents[entry])
            copies[path] = kept.keep(path, folder / "file")
    return copies


def _with_room_for_an_ending(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    if len(encoded(name)) <= _LONGEST_NAME_BYTES:
        return path
    return f"{folder}{slash}{name[:40]}-{zlib.crc32(encoded(name)):08x}"
