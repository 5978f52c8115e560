"""Spelling paths as git does, with slashes on every system, and where package managers keep their downloads."""

from __future__ import annotations

import os
import sys
from pathlib import Path, PurePosixPath

from ..text import slug
from .host import disk, programs

_CACHE = {"macos": "~/Library/Caches"}.get(programs.NAME, "~/.cache")
_NPM = {"windows": "~/AppData/Local/npm-cache"}.get(programs.NAME, "~/.npm")
_DATA = {"macos": "~/Library", "windows": "~/AppData/Local"}.get(programs.NAME, "~/.local/share")
# The variable that moves a store, its name in Ralph's sandbox, and its usual place unless that is inside another.
_STORES = (
    ("XDG_CACHE_HOME", "", _CACHE),
    ("PIP_CACHE_DIR", "pip", ""),
    ("UV_CACHE_DIR", "uv", "~/.cache/uv"),
    ("UV_PYTHON_INSTALL_DIR", "uv-python", "~/.local/share/uv/python"),
    ("npm_config_cache", "npm", _NPM),
    ("npm_config_store_dir", "pnpm", f"{_DATA}/pnpm/store"),
    ("YARN_GLOBAL_FOLDER", "yarn", "~/.yarn/berry"),
    ("BUN_INSTALL_CACHE_DIR", "bun", "~/.bun/install/cache"),
    ("CARGO_HOME", "cargo", "~/.cargo"),
    ("GOPATH", "go", "~/go"),
    ("GOMODCACHE", "go/pkg/mod", ""),
    ("GOCACHE", "go-build", ""),
    ("GRADLE_USER_HOME", "gradle", "~/.gradle"),
    ("MAVEN_USER_HOME", "maven", "~/.m2"),
    ("NUGET_PACKAGES", "nuget", "~/.nuget/packages"),
)


def slashed(path: str | Path) -> str:
    return str(path).replace(os.sep, "/")


def relative_path(path: str | Path, start: str | Path) -> str:
    """Returns the slashed way from `start`, or the whole path if there is none, as to another drive."""
    try:
        return slashed(os.path.relpath(path, start))
    except ValueError:
        return slashed(path)


def folders_above(path: str) -> list[str]:
    """Lists the folders above a relative path, each with a closing slash. The last is `./`."""
    return [f"{parent}/" for parent in PurePosixPath(path).parents]


def spellings(old: str | Path, new: str | Path) -> dict[str, str]:
    """Maps each way in which a text may spell the old folder to the new one spelled alike, for `text.relocated`."""
    in_code = [str(each).replace(os.sep, os.sep * 2 if os.altsep else os.sep) for each in (old, new)]
    return {str(old): str(new), slashed(old): slashed(new), in_code[0]: in_code[1]}


def decoded(data: bytes) -> str:
    """Turns git's bytes into text. On Windows, `os.fsdecode` would refuse bytes that are not UTF-8."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def file_name(text: str) -> str:
    """Returns the text's slug, with `_` added if this system forbids the name, as Windows does `con` and `nul`."""
    return f"{slug(text)}_" if disk.is_reserved(slug(text)) else slug(text)


def package_stores() -> list[Path]:
    """The folders that the user's package managers write to, which Codex's own sandbox has to open."""
    places = (os.environ.get(variable, "").split(os.pathsep)[0] or usual for variable, _, usual in _STORES)
    return [folder for folder in (Path(os.path.expanduser(place)) for place in places) if folder.is_absolute()]


def package_stores_in(folder: Path) -> dict[str, str]:
    """The variables that move every package store into that folder, as Ralph's sandbox does."""
    return {variable: str(folder / name) for variable, name, _ in _STORES}
