"""Requests to a job from other processes. Each is a file, so it survives a crash until it has been applied."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path

from ..system import files
from ..system.codec import encode
from .folder import JobFolder
from .records import Request


def new_id() -> str:
    return f"{time.time_ns()}-{os.urandom(4).hex()}"


def send(folder: JobFolder, request: Request) -> Path:
    path = folder.path / "requests" / f"{request.id}.json"
    files.write(path, files.to_json(encode(request)))
    return path


def are_waiting(folder: JobFolder) -> bool:
    return any(folder.path.glob("requests/*.json"))


def receive(folder: JobFolder) -> Iterator[Request]:
    """Oldest first. A request is removed when the caller, having saved its effect, asks for the next."""
    try:
        names = sorted(os.listdir(f"{folder.path}/requests"))
    except OSError:
        return
    for path in (folder.path / "requests" / name for name in names if name.endswith(".json")):
        if request := files.read_record(Request, path):
            yield request
        files.unlink(path)
