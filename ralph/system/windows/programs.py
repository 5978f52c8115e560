"""Finding programs, and spelling commands. A program gets one line of text, which each splits by its own rules."""

from __future__ import annotations

import errno
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from . import batch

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


def find(name: str, search_path: str | None = None) -> str | None:
    """Not `shutil.which`, which tries the current folder first, where an agent may have put a git.bat."""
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
    if batch.is_batch_file(program):
        if called := batch.called_by(Path(program)):
            return command_line([*called, *arguments], env)
        return _for_cmd(batch.quoted(os.path.normpath(program)), arguments), env
    if (stem, option) == ("cmd", "/c"):
        _, script, *words = arguments
        plain = batch.plain_words(script) if words else []
        if plain and find(plain[0], env.get("PATH", "")):
            return command_line([*plain, *words], env)  # so that no word has to pass through cmd.exe
        return _for_cmd(script, words), env
    if stem in ("sh", "bash") and option == "-c":
        words = arguments[3:]
        return _for_sh(program, arguments[1], words), _environment_for_sh(program, words, env)
    return _within(_LONGEST_LINE, subprocess.list2cmdline([program, *arguments])), env


def _for_cmd(script: str, words: Sequence[str]) -> str:
    if "\n" in script.strip():  # it would take the first line's success for the whole, and an `if` swallows any `&&`
        raise ValueError("cmd.exe runs one line, and this command has several; put them in a batch file")
    command = " ".join([script.strip(), *map(batch.quoted, words)])
    return _within(_LONGEST_LINE_FOR_A_SHELL, f'"{find_shell("cmd")}" /d /v:off /s /c "{command}"')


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


def _within(limit: int, line: str) -> str:
    if len(line) > limit:
        raise ValueError(f"its command line is over the limit of {limit:,} characters")
    return line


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
