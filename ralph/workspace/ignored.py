"""Among the files that git ignores: those that a slot needs, and those that are source code."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..system import files
from ..system.paths import relative_path
from .exclusions import is_dependency_folder, is_rebuilt, is_transient, is_within

MOST_FILES = 2000
MOST_BYTES = 50 * 1024 * 1024

_SOURCE = re.compile(
    r"\.(py|pyi|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|c|cc|cpp|h|hpp|java|kt|scala|cs|rb|php|swift|exs?|sh|sql|ini|cfg|toml)$"
)
_COMPILED = re.compile(r"\.([cm]?js|d\.[cm]?ts|pb\.go)$|_pb2(_grpc)?\.pyi?$")
# A compiler trusts what it finds here, so a copy could make it test other code.
_NOT_FOR_A_SLOT = re.compile(r"(^|/)(target|\.next|\.nuxt|\.turbo|\.parcel-cache|\.gradle|\.cache|\.idea)/$|\.log$")


def needed_in_a_slot(root: Path, ignored: Sequence[str], folder: Path, copy_globs: Iterable[str]) -> list[str]:
    """Dependencies of any size, other things if they are small, and what --copy names. Paths are from `root`."""
    found = [path for path in _usable_in_a_slot(ignored) if _holds_dependencies(root, path) or is_small(root / path)]
    patterns = (os.path.join(glob.escape(str(folder)), pattern) for pattern in copy_globs)
    named = {_entry(name, root) for pattern in patterns for name in glob.glob(pattern, recursive=True)}
    # Never a file that git has, or the new code would stand in for the old.
    entries = set(ignored)
    wanted = {
        *found,
        *(path for path in named if is_within(path, entries)),
        *(e for e in entries if is_within(e, named)),
    }
    return sorted(path for path in wanted if not is_within(os.path.dirname(path.rstrip("/")) + "/", wanted))


def dependency_folders(root: Path, ignored: Sequence[str]) -> list[str]:
    return [path for path in _usable_in_a_slot(ignored) if path.endswith("/") and _holds_dependencies(root, path)]


def _usable_in_a_slot(ignored: Sequence[str]) -> list[str]:
    """A virtualenv that only its own .gitignore hides is listed piece by piece, and here becomes one entry."""
    virtualenvs = {path.removesuffix("pyvenv.cfg") for path in ignored if path.endswith("/pyvenv.cfg")}
    paths = [*sorted(virtualenvs), *(path for path in ignored if not is_within(path, virtualenvs))]
    return [path for path in paths if not (is_transient(path) or _NOT_FOR_A_SLOT.search(path))]


def _holds_dependencies(root: Path, path: str) -> bool:
    return is_dependency_folder(f"{path.rstrip('/')}/") or os.path.isfile(root / path / "pyvenv.cfg")


def _entry(path: str, root: Path) -> str:
    """As git lists it."""
    return relative_path(path, root) + ("/" if os.path.isdir(path) and not os.path.islink(path) else "")


def _files_under(path: Path, follows_links: bool = False) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    for parent, _, names in os.walk(path, followlinks=follows_links):
        yield from (Path(parent, name) for name in names)


def is_small(path: Path) -> bool:
    found = list(itertools.islice(_files_under(path, follows_links=True), MOST_FILES + 1))
    return len(found) <= MOST_FILES and sum(os.path.getsize(each) for each in found if each.exists()) <= MOST_BYTES


def sources_written_since(moment: float, root: Path, ignored: Iterable[str]) -> list[str]:
    """A rule such as `lib/` may hide code that the rest of a commit needs."""
    found = []
    for name in ignored:
        is_built = is_rebuilt(name) and (is_dependency_folder(name) or not re.search(r"(^|/)src/", name))
        if is_built or is_transient(name) or name.startswith(".") or os.path.isfile(root / name / "pyvenv.cfg"):
            continue
        for path in itertools.islice(_files_under(root / name), MOST_FILES):
            if _SOURCE.search(path.name) and (signature := files.signature(path)) and signature[2] / 1e9 >= moment:
                found.append(relative_path(path, root))
    return [path for path in found if not is_transient(path)]


def without_compiled(paths: Iterable[str], tracked: Iterable[str]) -> list[str]:
    """Outside src/, a script that is named like a source file is taken for what a compiler made of that."""

    def stem(path: str) -> str:
        return os.path.basename(path).partition(".")[0].removesuffix("_pb2").removesuffix("_pb2_grpc")

    stems = set(map(stem, tracked))
    return [path for path in paths if not (_COMPILED.search(path) and "src/" not in path and stem(path) in stems)]
