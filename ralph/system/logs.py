"""Log files that children write to directly. They are capped on disk, and read with bounded memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

MAX_LOG_BYTES = 20 * 1024 * 1024
MAX_LINE_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 256 * 1024


class Log:
    """A log file. Once it is over its cap it is cut down to its start and its end, a quarter of the cap each."""

    def __init__(self, path: Path, cap: int = 0) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file: IO[bytes] = open(path, "ab", buffering=0)  # noqa: SIM115 - closed by __exit__
        # Its own descriptor, since a child on Windows writes wherever the shared one was last moved to.
        self.reader: IO[bytes] = open(path, "rb", buffering=0)  # noqa: SIM115
        self._cap = cap or MAX_LOG_BYTES
        self._removed = 0
        self._written_at_cut = 0

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *error: object) -> None:
        with self.file, self.reader:
            self.cut()

    @property
    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    @property
    def written(self) -> int:
        """The size that it would have if it had never been cut."""
        return self._size + self._removed

    @property
    def is_too_large(self) -> bool:
        return self._size > self._cap

    def write(self, data: bytes) -> None:
        self.file.write(data)
        self.cut()

    def tail(self, since: int = 0, limit: int = 4000) -> str:
        """The end of what has been added since `written` had that value."""
        start = max(since - self._removed, self._size - limit, 0)
        return _read_at(self.reader, start, limit).decode(errors="replace")

    def has_all(self, since: int) -> bool:
        """Whether nothing has been cut out since `written` had that value."""
        return since >= self._written_at_cut

    def lines(self, since: int) -> Iterator[str]:
        """Yields the lines that have been added since `written` had that value, as far as they are still there."""
        start = max(since, self._written_at_cut - self._cap // 4) - self._removed
        for block in LineReader(self.reader, max(start, 0)).blocks(final=True):
            yield from block.decode(errors="replace").split("\n")

    def cut(self) -> None:
        """Cuts the middle out of a log that is too large. Nobody may write to it meanwhile."""
        if not self.is_too_large:
            return
        written, part = self.written, self._cap // 4
        with tempfile.TemporaryFile() as end:
            end.writelines(_chunks(self.reader, self._size - part))
            end.flush()
            self.file.truncate(part)
            self.file.write(f"\n[Ralph cut {written - 2 * part:,} bytes out of this log here.]\n".encode())
            self.file.writelines(_chunks(end, 0))
        self._removed, self._written_at_cut = written - self._size, written


class LineReader:
    """Follows a growing file. A line over MAX_LINE_BYTES is cut short."""

    def __init__(self, file: IO[bytes], offset: int = 0) -> None:
        self._file = file
        self._offset = offset
        self._partial = bytearray()

    def blocks(self, final: bool = False) -> Iterator[bytearray]:
        """Yields runs of whole lines, up to the file's present end. `final` adds a last line that has no newline."""
        if os.fstat(self._file.fileno()).st_size < self._offset:
            self.skip_to_end()
        for chunk in _chunks(self._file, self._offset):
            self._offset += len(chunk)
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                # The line that was under way goes by itself, so that nobody has to copy a long one to split it off.
                first, has_more, others = lines.partition(b"\n")
                self._partial += first
                yield self._take_partial()
                if has_more:
                    yield bytearray(others)
            if len(self._partial) < MAX_LINE_BYTES:
                self._partial += rest
        if final and self._partial:
            yield self._take_partial()

    def skip_to_end(self) -> None:
        """Goes on from the file's present end, which is needed after the file has been cut."""
        self._offset = os.fstat(self._file.fileno()).st_size

    def _take_partial(self) -> bytearray:
        partial, self._partial = self._partial, bytearray()
        return partial


def _chunks(file: IO[bytes], offset: int) -> Iterator[bytes]:
    """Reads from the offset up to the end that the file has now."""
    end = os.fstat(file.fileno()).st_size
    while offset < end and (chunk := _read_at(file, offset, _CHUNK_BYTES)):
        offset += len(chunk)
        yield chunk


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
