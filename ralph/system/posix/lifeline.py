"""A shell command that reads from a pipe, which closes however Ralph ends."""

from __future__ import annotations

import os
import subprocess

from .programs import SH


def start(command: str, *arguments: str) -> int:
    """Returns the end to write to. The command's `arguments` begin with $0."""
    reader, writer = os.pipe()
    # It goes into the background at once, so that it is not the runner's child.
    subprocess.run(
        [SH, "-c", f"exec 3<&0\n({command}) <&3 &", *arguments],
        cwd="/",
        stdin=reader,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reader)
    return writer
