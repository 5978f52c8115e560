"""Finding and starting programs, and spelling commands for the user's shell and terminal."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TextIO

from . import disk

assert sys.platform != "win32"

SH = "/bin/sh"
DOES_NOTHING = ("true",)
PYTHON = "python3"
VIRTUALENV_FOLDER = "bin"
NAME = "macos" if sys.platform == "darwin" else "linux"
EDITOR = "vi"
# Each holds the machine awake until `cat` has read to the end of its pipe. Over SSH, systemd often allows only the
# weaker of its two locks.
_INHIBIT = "systemd-inhibit --what={} --who=Ralph --why='A job is running' cat"
_KEEP_AWAKE = {
    "caffeinate": "caffeinate -i -s cat",
    "systemd-inhibit": f"{_INHIBIT.format('idle:sleep')} || {_INHIBIT.format('idle')}",
}
# Runs its arguments with the last line that it has read, unless that is "done".
_WAIT = 'while IFS= read -r line; do last=$line; done; [ "$last" = done ] || printf "%s\\n" "$last" | "$@"'


def find(name: str, search_path: str | None = None) -> str | None:
    """Searches for a program on that path, or on the user's. A name with a folder is taken as it is."""
    return shutil.which(name, path=search_path)


def find_shell(name: str) -> str | None:
    """Finds the shell that --shell names. An empty name means the usual one."""
    return SH if name in ("", "sh") else find(name)


def command_line(argv: Sequence[str], env: Mapping[str, str]) -> tuple[Sequence[str], Mapping[str, str]]:
    """Returns what `subprocess` needs for each word to arrive as it is, or raises OSError or ValueError."""
    return argv, env


def quoted(path: str) -> str:
    """Quotes a path as one word of a command, for any of this system's shells."""
    return shlex.quote(path)


def quoted_word(word: str) -> str:
    """Quotes any other word, such as a task's id, for a command that the user is shown."""
    return shlex.quote(word)


def own_python() -> str:
    """What the user types for the Python that runs Ralph."""
    return os.path.basename(sys.executable)


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keeps the machine from going to sleep, where it has a program for that and allows it."""
    command = next((command for program, command in _KEEP_AWAKE.items() if shutil.which(program)), None)
    if not command:
        yield
        return
    pipe = _start_pipe_reader(command)
    try:
        yield
    finally:
        os.close(pipe)


def understands_escapes(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def start_watchdog(argv: Sequence[str]) -> int:
    """Returns the pipe to the watchdog's stdin. A shell waits in its place, which costs less than a Python."""
    return _start_pipe_reader(_WAIT, "ralph-watchdog", *argv)


def start_runner(argv: Sequence[str], log: IO[bytes], lock: disk.Lock) -> tuple[subprocess.Popen[bytes], bool]:
    """Starts a background runner with a pipe for stdout, and also returns whether it can outlive its caller."""
    runner = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=log,
        pass_fds=[lock.number],
        start_new_session=True,
    )
    return runner, True


def _start_pipe_reader(command: str, *arguments: str) -> int:
    """Starts a shell command that reads a pipe, and returns the end to write to, which closes however Ralph ends."""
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
