"""What the programs on PATH need of the folders that the sandbox hides."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Callable

_MOST_LINKS = 10
# What a program reads besides its installation: the variable that moves it, and its usual place.
_COMPANIONS = {
    "rustup": [("RUSTUP_HOME", "~/.rustup")],
    "volta": [("VOLTA_HOME", "~/.volta")],
    "asdf": [("", "~/.tool-versions")],
    "mise": [("MISE_CONFIG_DIR", "~/.config/mise"), ("", "~/.tool-versions")],
}


def tool_paths(program_folders: Iterable[Path], is_hidden: Callable[[Path], bool]) -> list[Path]:
    """Those folders, what their links lead to, and the installation around each."""
    unread, read, found = list(program_folders), set[Path](), list[Path]()
    while unread:
        folder = unread.pop()
        if folder in read or not os.path.isdir(folder):
            continue
        read.add(folder)
        found += [folder, *_installation(folder), *_companions(folder)]
        for program in filter(is_hidden, _linked_programs(folder)):
            if program.parent.name == "bin":
                unread.append(program.parent)
            else:
                found += [program, *_package_folder(program)]
    return sorted(set(found))


def _linked_programs(folder: Path) -> Iterator[Path]:
    """Each step of each link that ends at a program. A link to any other file must not bring that into view."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                path = entry.path
                for _ in range(_MOST_LINKS):
                    if not os.path.islink(path):
                        break
                    path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path)))
                    yield Path(path)


def _installation(folder: Path) -> list[Path]:
    """A folder such as ~/.cargo or ~/.docker has programs and credentials, but no libraries."""
    prefix = folder.parent
    if packages := _package_folder(folder):
        return packages
    if folder.name == "shims":
        return [prefix]
    libraries = [prefix / name for name in ("lib", "lib64", "libexec") if os.path.isdir(prefix / name)]
    if folder.name not in ("bin", "sbin") or not libraries:
        return []
    is_used_for_more = prefix.name == ".local" or prefix == Path(os.path.expanduser("~"))
    return libraries if is_used_for_more else [prefix]


def _package_folder(path: Path) -> list[Path]:
    return [folder for folder in path.parents if folder.name == "node_modules"][-1:]


def _companions(folder: Path) -> Iterator[Path]:
    for program, places in _COMPANIONS.items():
        if os.path.exists(folder / program):
            yield from (Path(os.environ.get(variable) or os.path.expanduser(usual)) for variable, usual in places)
