"""Plain copies of the user's uncommitted and ignored files. Git's own would pass through filters and lose modes."""

from __future__ import annotations

import bisect
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Callable

from ..system import files
from ..system.paths import encoded, relative_path
from .baseline import SavedFile
from .exclusions import LARGE_FILE_BYTES, is_rebuilt, is_transient
from .kept import same_file

MOST_BYTES_OF_AN_IGNORED_FILE = 10 * 1024 * 1024
MOST_FILES_IN_AN_IGNORED_FOLDER = 500
MOST_IGNORED_BYTES = 100 * 1024 * 1024
MOST_IGNORED_FILES = 2000


class SavedFiles:
    def __init__(self, root: Path, private: Path, is_ralphs: Callable[[str], bool]) -> None:
        self._root = root
        self._copies = private / "saved"
        self._originals = private / "originals"
        self._is_ralphs = is_ralphs

    def save(self, uncommitted: Iterable[str], ignored: Iterable[str], open_times: Sequence[float]) -> list[SavedFile]:
        """Ignored files past the limits are only noted, so that their loss can be named."""
        saved = [self._with_copy(self._noted(path, open_times), LARGE_FILE_BYTES) for path in uncommitted]
        bytes_left, files_left = MOST_IGNORED_BYTES, MOST_IGNORED_FILES
        # Single files go first: `.env` matters more than anything in a folder.
        for name in sorted(ignored, key=lambda name: (name.endswith("/"), name.count("/"))):
            for path in self._worth_noting(name):
                file = self._noted(path, open_times)._replace(is_ignored=True, folder=name if name != path else "")
                if files_left and not is_rebuilt(path):
                    file = self._with_copy(file, min(MOST_BYTES_OF_AN_IGNORED_FILE, bytes_left))
                if file.copy:
                    bytes_left, files_left = bytes_left - _size(file), files_left - 1
                saved.append(file)
        self._remove_copies_except({file.copy for file in saved})
        return saved

    def _worth_noting(self, name: str) -> list[str]:
        """The files of a small folder, and else the name itself."""
        if is_transient(name):
            return []
        if (
            not name.endswith("/")
            or is_rebuilt(name)
            or os.path.exists(self._root / name / ".git")
            or not os.access(self._root / name, os.R_OK | os.X_OK)
        ):
            return [name]
        paths = []
        for path in self._walk(name):
            paths.append(path)
            if len(paths) > MOST_FILES_IN_AN_IGNORED_FOLDER:
                return [name]
        return [path for path in paths if not (is_transient(path) or self._is_ralphs(path))]

    def _walk(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(self._root / folder):
            relative = relative_path(parent, self._root)
            yield from (f"{relative}/{name}" for name in names)

    def _noted(self, path: str, open_times: Sequence[float]) -> SavedFile:
        signature = files.signature(self._root / path)
        if not signature or not (path.endswith("/") or files.is_file_or_link(self._root / path)):
            return SavedFile(path)
        if path.endswith("/"):
            return SavedFile(path, signature, name_count=self._name_count(path))
        was_written_while_open = bisect.bisect(open_times, signature[2] / 1e9) % 2 == 1
        return SavedFile(path, signature, is_byproduct=was_written_while_open)

    def _name_count(self, folder: str) -> int:
        try:
            return 0 if is_rebuilt(folder) else len(os.listdir(self._root / folder))
        except OSError:
            return 0

    def _with_copy(self, file: SavedFile, most_bytes: int) -> SavedFile:
        if not file.signature or file.path.endswith("/") or _size(file) > most_bytes:
            return file
        name = "-".join(map(str, file.signature))  # a file that has not changed is not copied again
        if not os.path.lexists(self._copies / name):
            self._copies.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                files.copy(self._root / file.path, self._copies / name)
            except (FileNotFoundError, PermissionError):
                return file
        return file._replace(copy=name)

    def _remove_copies_except(self, names: set[str]) -> None:
        for copy in self._copies.glob("*"):
            if copy.name not in names:
                files.unlink(copy)

    def copy_of(self, file: SavedFile) -> Path | None:
        copy = self._copies / file.copy
        return copy if file.copy and os.path.lexists(copy) else None

    def add_copy(self, path: str, source: Path) -> SavedFile:
        """For a version that is no longer on disk."""
        name = os.urandom(8).hex()
        files.copy(source, self._copies / name)
        return SavedFile(path, signature=(0, 0, 0, 0), copy=name)

    def has_changed(self, file: SavedFile) -> bool:
        path = self._root / file.path
        if not file.signature:
            return files.is_file_or_link(path)
        now = files.signature(path)
        if now == file.signature:
            return False
        if copy := self.copy_of(file):
            return not same_file(copy, path)
        if file.path.endswith("/"):
            return not now or self._name_count(file.path) < file.name_count
        if is_rebuilt(file.path):
            return not now
        return now[1:3] != file.signature[1:3]  # size and time, which a move of the project keeps

    def remember_original(self, path: str, entry: str, source: Path) -> None:
        """Notes which bytes and mode an entry stood for, so that parking a task can give them back."""
        files.copy(source, self._original(path, entry))

    def original(self, path: str, entry: str) -> Path | None:
        copy = self._original(path, entry)
        return copy if entry and os.path.lexists(copy) else None

    def _original(self, path: str, entry: str) -> Path:
        return self._originals / hashlib.sha256(encoded(f"{entry} {path}")).hexdigest()

    def forget(self, originals_too: bool) -> None:
        for folder in (self._copies, self._originals) if originals_too else (self._copies,):
            files.remove_folder(folder)


def _size(file: SavedFile) -> int:
    return file.signature[1]
