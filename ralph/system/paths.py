"""Paths as git spells them, with slashes on every system, and git's bytes as text."""

from __future__ import annotations

import os
import sys
from pathlib import Path, PurePosixPath

from ..text import slug
from .host import disk


def slashed(path: str | Path) -> str:
    return str(path).replace(os.sep, "/")


def relative_path(path: str | Path, start: str | Path) -> str:
    """The whole path if there is no way from `start`, as to another drive."""
    try:
        return slashed(os.path.relpath(path, start))
    except ValueError:
        return slashed(path)


def folders_above(path: str) -> list[str]:
    """Of a relative path, each with a closing slash. The last is `./`."""
    return [f"{parent}/" for parent in PurePosixPath(path).parents]


def spellings(old: str | Path, new: str | Path) -> dict[str, str]:
    """For `relocated`: each way in which a text may name the old folder, with the new one spelled alike."""
    in_code = [str(each).replace(os.sep, os.sep * 2 if os.altsep else os.sep) for each in (old, new)]
    return {str(old): str(new), slashed(old): slashed(new), in_code[0]: in_code[1]}


def decoded(data: bytes) -> str:
    """As `os.fsdecode`, which on Windows would refuse bytes that are not UTF-8."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def file_name(text: str) -> str:
    """Its slug, unless this system forbids that, as Windows does `con` and `nul`."""
    return f"{slug(text)}_" if disk.is_reserved(slug(text)) else slug(text)
