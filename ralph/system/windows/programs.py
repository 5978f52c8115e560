"""Finding and starting programs. Each gets one line of text, which it splits into words by its own rules.

A batch file expands %NAME% in its arguments, and no quoting is sure to stop that, so Ralph calls what is behind one.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from ctypes.wintypes import BOOL, DWORD
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, TextIO

from ...text import one_line
from . import api, disk

assert sys.platform == "win32"

SH = "sh"
DOES_NOTHING = ("cmd", "/c", "exit")
PYTHON = "python"
VIRTUALENV_FOLDER = "Scripts"

_ENDINGS = (".exe", ".com", ".cmd", ".bat")
_NOT_PATHS = "MSYS2_ARG_CONV_EXCL"
# sh would turn its /c into C:/, and cmd.exe would then run nothing, with success.
_CALLS_CMD = re.compile(r"((?:^|[;&|(\n])\s*)(?=cmd(?:\.exe)? +/\w)", re.IGNORECASE)
_LONGEST_LINE = 32_000
_LONGEST_LINE_FOR_A_SHELL = 8000  # past about that, cmd.exe fails and sh cuts the command short
NAME = "windows"
EDITOR = "notepad"
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1
_VIRTUAL_TERMINAL_PROCESSING = 0x4
_OWN_FOLDER = re.compile(r"(%dp0%|%~dp0)\\?", re.IGNORECASE)
_IDLE_BATCH_LINE = re.compile(r"echo off|rem\b.*|::.*|", re.IGNORECASE)
_PLAIN_WORD = r'"[^"%\n]*"|[^\s"%&|<>^()]+'


def find(name: str, search_path: str | None = None) -> str | None:
    """Searches by hand, since `shutil.which` tries the current folder first, where an agent may have put a git.bat."""
    entries = (os.environ.get("PATH", "") if search_path is None else search_path).split(os.pathsep)
    folders = [""] if os.path.dirname(name) else [entry.strip('"') for entry in entries if entry]
    names = [name] if name.lower().endswith(_ENDINGS) else [name + ending for ending in _ENDINGS]
    return next(filter(os.path.isfile, (os.path.join(folder, each) for folder in folders for each in names)), None)


def find_shell(name: str) -> str | None:
    if not name:
        return find_shell("sh") or find_shell("cmd")
    if name.lower() in ("cmd", "cmd.exe"):
        return os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
    # git.exe is in cmd, bin or mingw64/bin of Git's folder. The bash on PATH is often WSL's.
    above_git = list(Path(find("git") or "").parents)[1:3]
    return find(name, os.pathsep.join(str(folder / "usr/bin") for folder in above_git)) or find(name)


def command_line(argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, Mapping[str, str]]:
    name, *arguments = argv
    program = find(name, env.get("PATH", ""))
    if not program:
        raise FileNotFoundError(errno.ENOENT, "No such program", name)
    stem, option = Path(program).stem.lower(), arguments[0] if arguments else ""
    if _is_batch_file(program):
        if called := _called_by(Path(program)):
            return command_line([*called, *arguments], env)
        return _for_cmd(_quoted_for_cmd(os.path.normpath(program)), arguments), env
    if (stem, option) == ("cmd", "/c"):
        _, script, *words = arguments
        plain = _plain_words(script) if words else []
        if plain and find(plain[0], env.get("PATH", "")):
            return command_line([*plain, *words], env)  # so that no word has to pass through cmd.exe
        return _for_cmd(script, words), env
    if stem in ("sh", "bash") and option == "-c":
        words = arguments[3:]
        return _for_sh(program, arguments[1], words), _environment_for_sh(program, words, env)
    return _within(_LONGEST_LINE, subprocess.list2cmdline([program, *arguments])), env


def quoted(path: str) -> str:
    """sh and cmd.exe both take slashes in double quotes."""
    return path if re.fullmatch(r"[\w.-]+", path) else f'"{path.replace(os.sep, "/")}"'


def quoted_word(word: str) -> str:
    """No quoting keeps every shell from expanding some characters, so those are not shown."""
    return word if re.fullmatch(r"[\w./:-]+", word) else '"{}"'.format(re.sub(r'["%$`!\\]', "?", word))


def own_python() -> str:
    """Python's installer puts only `py` on PATH. The `python` in WindowsApps then opens the Microsoft Store."""
    found = find("python")
    is_real = found and ("WindowsApps" not in found or "WindowsApps" in sys.executable)
    return "python" if is_real or not find("py") else "py"


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    api.SetThreadExecutionState(_CONTINUOUS | _SYSTEM_REQUIRED)
    try:
        yield
    finally:
        api.SetThreadExecutionState(_CONTINUOUS)


def understands_escapes(stream: TextIO) -> bool:
    """A console understands escape sequences only once it has been asked to."""
    import msvcrt

    if not stream.isatty():
        return False
    console, mode = msvcrt.get_osfhandle(stream.fileno()), DWORD()
    is_console = api.GetConsoleMode(console, ctypes.byref(mode))
    return bool(is_console and api.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL_PROCESSING))


def start_watchdog(argv: Sequence[str]) -> int:
    reader, writer = os.pipe()
    # A folder cannot be deleted while a process is in it.
    _start_detached(
        argv, cwd=os.environ["SYSTEMROOT"], stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    os.close(reader)
    return writer


def start_runner(argv: Sequence[str], log: IO[bytes], lock: disk.Lock) -> tuple[subprocess.Popen[bytes], bool]:
    child = _start_detached(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
    # It may have left only the innermost Job Object, such as that of a virtualenv's python.exe.
    is_held = BOOL()
    api.IsProcessInJob(child._handle, None, ctypes.byref(is_held))  # type: ignore[attr-defined]
    return child, not is_held


def _start_detached(argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a process with a hidden console. If it had none, each of its children would open a window."""
    flags = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(argv, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    except PermissionError:  # whoever started Ralph keeps all that it starts in their Job Object
        return subprocess.Popen(argv, creationflags=flags, **options)


def _for_sh(program: str, script: str, words: Sequence[str]) -> str:
    """Git's sh takes a backslash for an escape, except in a word that begins with a drive. Hence the first space."""
    script = _CALLS_CMD.sub(rf"\1{_NOT_PATHS}='*' ", script)
    whole = f" set -- {shlex.join(words)}; {script}" if words else f" {script}"
    escaped = re.sub(r'["\\]', r"\\\g<0>", whole)
    return _within(_LONGEST_LINE_FOR_A_SHELL, f'"{program}" -c "{escaped}" sh')


def _environment_for_sh(program: str, words: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    # Its own tools come before those of Windows, which has another `find` and `sort`.
    folders = env.get("PATH", "").split(os.pathsep)
    earlier = list(takewhile(lambda folder: not Path(folder).is_relative_to(os.environ["SYSTEMROOT"]), folders))
    changed = {**env, "PATH": os.pathsep.join([*earlier, os.path.dirname(program), *folders[len(earlier) :]])}
    # It takes a word such as /review for a path of its own, and rewrites it unless it begins with one of these.
    beginnings = [word.partition(";")[0] for word in words if "/" in word]
    if beginnings and env.get(_NOT_PATHS) != "*":
        changed[_NOT_PATHS] = ";".join(filter(None, [env.get(_NOT_PATHS), *beginnings]))
    return changed


def _for_cmd(script: str, words: Sequence[str]) -> str:
    if "\n" in script.strip():  # it would take the first line's success for the whole, and an `if` swallows any `&&`
        raise ValueError("cmd.exe runs one line, and this command has several; put them in a batch file")
    command = " ".join([script.strip(), *map(_quoted_for_cmd, words)])
    return _within(_LONGEST_LINE_FOR_A_SHELL, f'"{find_shell("cmd")}" /d /v:off /s /c "{command}"')


def _quoted_for_cmd(word: str) -> str:
    """Quotes are doubled, so that cmd.exe takes no part of the word for a command."""
    if re.search(r"[%!\r\n]", word):
        raise ValueError(f"cmd.exe would change the argument `{one_line(word, 60)}`, which has %, ! or a line break")
    return '"{}"'.format(re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""'))


def _within(limit: int, line: str) -> str:
    if len(line) > limit:
        raise ValueError(f"its command line is over the limit of {limit:,} characters")
    return line


def _is_batch_file(program: str) -> bool:
    return program.lower().endswith((".cmd", ".bat"))


def _called_by(shim: Path) -> list[str]:
    """The command to which a batch file only hands its arguments on, as npm's do. Empty if it does more."""
    text = shim.read_text("utf-8-sig", "replace")
    lines = [line.strip().lstrip("@") for line in text.splitlines()]
    steps = [line for line in lines if not _IDLE_BATCH_LINE.fullmatch(line)]
    is_npms = ":find_dp0" in lines and "@SET " not in text
    if not (is_npms or len(steps) == 1) or not steps[-1].endswith(" %*") or "\ufffd" in steps[-1]:
        return []
    call = steps[-1].rpartition("title %COMSPEC% & ")[2].removesuffix("%*")
    if interpreter := re.search(r'SET "_prog=(\w+)"', text):
        beside = f"{interpreter[1]}.exe"
        call = call.replace("%_prog%", f"%dp0%{beside}" if shim.with_name(beside).exists() else interpreter[1])
    # NUL stands for the folder, whose own name may hold anything.
    words = [word.replace("\0", f"{shim.parent}\\") for word in _plain_words(_OWN_FOLDER.sub("\0", call))]
    return words if words and words[0].lower() not in ("call", "echo", "start", shim.stem.lower()) else []


def _plain_words(command: str) -> list[str]:
    """Splits a command into words. Empty if cmd.exe would do more with it than that."""
    if not re.fullmatch(rf" *(?:(?:{_PLAIN_WORD})(?: +|$))+", command):
        return []
    return [word.strip('"') for word in re.findall(_PLAIN_WORD, command)]
