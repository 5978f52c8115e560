"""Batch files. They expand %NAME% in their arguments, and no quoting is sure to keep them from it."""

from __future__ import annotations

import re
from pathlib import Path

from ...text import one_line

_OWN_FOLDER = re.compile(r"(%dp0%|%~dp0)\\?", re.IGNORECASE)
_DOES_NOTHING = re.compile(r"echo off|rem\b.*|::.*|", re.IGNORECASE)
_PLAIN_WORD = r'"[^"%\n]*"|[^\s"%&|<>^()]+'


def is_batch_file(program: str) -> bool:
    return program.lower().endswith((".cmd", ".bat"))


def called_by(shim: Path) -> list[str]:
    """The command to which it only hands its arguments on, as npm's do. Empty if it does anything else."""
    text = shim.read_text("utf-8-sig", "replace")
    lines = [line.strip().lstrip("@") for line in text.splitlines()]
    steps = [line for line in lines if not _DOES_NOTHING.fullmatch(line)]
    is_npms = ":find_dp0" in lines and "@SET " not in text
    if not (is_npms or len(steps) == 1) or not steps[-1].endswith(" %*") or "\ufffd" in steps[-1]:
        return []
    call = steps[-1].rpartition("title %COMSPEC% & ")[2].removesuffix("%*")
    if interpreter := re.search(r'SET "_prog=(\w+)"', text):
        beside = f"{interpreter[1]}.exe"
        call = call.replace("%_prog%", f"%dp0%{beside}" if shim.with_name(beside).exists() else interpreter[1])
    # NUL stands for the folder, whose own name may hold anything.
    words = [word.replace("\0", f"{shim.parent}\\") for word in plain_words(_OWN_FOLDER.sub("\0", call))]
    return words if words and words[0].lower() not in ("call", "echo", "start", shim.stem.lower()) else []


def plain_words(command: str) -> list[str]:
    """Empty if cmd.exe would do more with it than split it."""
    if not re.fullmatch(rf" *(?:(?:{_PLAIN_WORD})(?: +|$))+", command):
        return []
    return [word.strip('"') for word in re.findall(_PLAIN_WORD, command)]


def quoted(word: str) -> str:
    """Quotes are doubled, so that cmd.exe takes no part of the word for a command."""
    if re.search(r"[%!\r\n]", word):
        raise ValueError(f"cmd.exe would change the argument `{one_line(word, 60)}`, which has %, ! or a line break")
    return '"{}"'.format(re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""'))
