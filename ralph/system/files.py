"""Atomic writes, and reads whose memory is bounded."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..model.errors import RalphError

TEMPORARY_SUFFIX = ".ralph-tmp"
MAX_LINE_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 256 * 1024

Signature = tuple[int, ...]


def to_bytes(text: str) -> bytes:
    # A lone surrogate becomes \udXXX, which JSON reads back unchanged.
    return text.encode("utf-8", "backslashreplace")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def write(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Replaces the file in one step, making its folder if need be."""
    temporary = f"{os.path.dirname(path)}/.{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}"
    try:
        if not os.path.isdir(os.path.dirname(temporary)):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            file.write(content if isinstance(content, bytes) else to_bytes(content))
        if mode is not None:
            os.chmod(temporary, mode)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def rewrite(path: Path, content: str | bytes) -> None:
    """Like `write`, for a file of the user's: its permissions stay."""
    write(path, content, path.stat().st_mode & 0o777 if path.exists() else None)


def remove_temporaries(*folders: Path) -> None:
    for folder in folders:
        for path in folder.glob(f".*{TEMPORARY_SUFFIX}"):
            path.unlink(missing_ok=True)


def signature(path: Path) -> Signature:
    """Differs after any change to the file. Empty if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_user_text(path: Path, limit_mb: int = 10) -> str:
    """A file that a person wrote. A BOM stays in the text, so that writing it back changes nothing."""
    if not path.is_file():
        raise RalphError("no_such_file", f"{path} is not a file; check the path.")
    if path.stat().st_size > limit_mb * 1024 * 1024:
        raise RalphError("too_large", f"{path} is over the limit of {limit_mb} MB; split it.")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RalphError("bad_encoding", f"{path} is not UTF-8 (line {line}); save it as UTF-8.") from None
    if "\0" in text:
        raise RalphError("bad_encoding", f"{path} holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8.")
    return text


def json_or_none(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def tail(file: IO[bytes], start: int = 0, limit: int = 4000) -> str:
    """The end of what was written after `start`."""
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), limit, max(start, size - limit)).decode(errors="replace")


class LineReader:
    """Follows a growing file. A line over MAX_LINE_BYTES is cut short."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self._offset = 0
        self._partial = bytearray()

    def blocks(self, final: bool = False) -> Iterator[bytes]:
        """Runs of whole lines, up to the file's present end. `final` adds a last line that has no newline."""
        end = os.fstat(self._descriptor).st_size
        while self._offset < end and (chunk := os.pread(self._descriptor, _CHUNK_BYTES, self._offset)):
            self._offset += len(chunk)
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                yield b"".join((self._partial, lines))
                self._partial.clear()
            if len(self._partial) < MAX_LINE_BYTES:
                self._partial += rest
        if final and self._partial:
            yield bytes(self._partial)
            self._partial.clear()
