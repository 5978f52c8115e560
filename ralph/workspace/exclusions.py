"""Telling files apart by their paths: what is never committed, what is a cache or build output, what is protected."""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Container, Iterable, Iterator
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path
from typing import Callable, NamedTuple

from ..git.work_tree import Status
from ..system import files
from ..system.paths import relative_path, slashed

LARGE_FILE_BYTES = 50 * 1024 * 1024
CACHE_TAG = "CACHEDIR.TAG"
_MOST_FILES_SEARCHED = 2000  # in each ignored folder

_CACHE_FOLDERS = r"__pycache__|\.(pytest|mypy|ruff)_cache|\.ralph-cache"
_DEPENDENCY_FOLDERS = (
    r"node_modules|bower_components|\.venv|^venv|\.tox|\.nox|\.gradle|\.next|\.nuxt|\.turbo|\.parcel-cache"
    r"|\.pnpm-store|[^/]+\.egg-info"
)
_EDITOR_FILES = r"\.DS_Store|\.[^/]+\.sw[a-p]|\.#[^/]+"
_NOT_SOURCE = re.compile(rf"(^|/)({_CACHE_FOLDERS}|{_DEPENDENCY_FOLDERS}|\.cache|{_EDITOR_FILES}|[^/]+\.pyc)(/|$)")
_SECRET = re.compile(r"(^|/)\.env(?!.*\.(example|sample|template|dist|d\.ts)$)(\.[^/]+)?$")
# These come and go by themselves. A copy of a pid file or a database journal would do harm.
_TRANSIENT = re.compile(
    rf"(^|/)({_CACHE_FOLDERS}|{_EDITOR_FILES}|\.coverage|\.nyc_output|\.tap|\.eslintcache)(/|$)"
    r"|(\.(pyc|o|class|pid|sock|tsbuildinfo)|-wal|-shm|-journal)$"
)
_REBUILT = re.compile(rf"(^|/)({_DEPENDENCY_FOLDERS}|dist|build|target|coverage|htmlcov|\.idea)/|\.log$")
_SOURCE = re.compile(
    r"\.(py|pyi|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|c|cc|cpp|h|hpp|java|kt|scala|cs|rb|php|swift|exs?|sh|sql|ini|cfg|toml)$"
)
_COMPILED = re.compile(r"\.([cm]?js|d\.[cm]?ts|pb\.go)$|_pb2(_grpc)?\.pyi?$")
# An agent's sandbox mounts these names read-only, and leaves an empty file at each.
_SANDBOX_NAMES = re.compile(
    r"\.(bashrc|bash_profile|profile|zshrc|zprofile|gitconfig|ripgreprc|mcp\.json)|HEAD|config|hooks|objects|refs"
)


class LeftOut(Enum):
    """Why a file that git does not ignore is in no commit. The value is what its flag says."""

    NESTED = "Changes in nested git repositories are not committed"
    LARGE = "Over 50 MB, and not committed"
    PLACEHOLDER = "Empty placeholders, as an agent's sandbox leaves them, are not committed"
    UNREADABLE = "Not readable, and not committed"
    ONCE_IGNORED = "No longer ignored by git, and not committed"


class Differences(NamedTuple):
    """How the files on disk differ from an index."""

    edited: list[str]
    deleted: list[str]
    new: list[str]
    ignored: list[str]  # by git or by Ralph; a folder ends in a slash
    left_out: dict[str, LeftOut]

    @property
    def paths(self) -> list[str]:
        """The differences that a commit can hold."""
        return [*self.edited, *self.deleted, *self.new]

    @property
    def unversioned(self) -> list[str]:
        return [*self.ignored, *self.left_out]


def classify(
    root: Path, status: Status, is_skipped: Callable[[str], bool], once_ignored: Container[str] = ()
) -> Differences:
    """Sorts what `git status` lists into what a commit may have, and what stays out whatever .gitignore says."""
    edited, deleted, untracked, ignored = (
        [path for path in paths if not is_skipped(path)]
        for paths in (status.edited, status.deleted, status.untracked, status.ignored)
    )
    # A virtualenv or a cache is known by a file in it. git lists it piece by piece, and here it becomes one entry.
    marks = (path for path in (*untracked, *ignored) if path.endswith(("/pyvenv.cfg", f"/{CACHE_TAG}")))
    marked = {f"{os.path.dirname(path)}/" for path in marks}
    new, left_out = [], {}
    for path in (path for path in untracked if not is_within(path, marked)):
        if name := treated_as_ignored(path):
            ignored.append(name)
        elif is_within(path, once_ignored):
            left_out[path] = LeftOut.ONCE_IGNORED
        elif reason := _reason_to_leave_out(root, path):
            left_out[path] = reason
        else:
            new.append(path)
    ignored = sorted(marked.union(path for path in ignored if not is_within(path, marked)))
    return Differences(edited, deleted, new, ignored, left_out)


def treated_as_ignored(path: str) -> str:
    """Secrets, dependencies and caches need no .gitignore. Returns the file or folder that is one, or nothing."""
    if is_secret(path):
        return path
    found = _NOT_SOURCE.search(path)
    return path[: found.end()] if found else ""


def _reason_to_leave_out(root: Path, path: str) -> LeftOut | None:
    if path.endswith("/"):
        return LeftOut.NESTED
    try:
        status = os.lstat(root / path)
    except OSError:
        return None  # it has gone since git listed it
    if stat.S_ISLNK(status.st_mode):
        return None
    if status.st_size > LARGE_FILE_BYTES:
        return LeftOut.LARGE
    if not status.st_size and (not status.st_mode & 0o222 or _SANDBOX_NAMES.fullmatch(path)):
        return LeftOut.PLACEHOLDER
    return None if os.access(root / path, os.R_OK) else LeftOut.UNREADABLE


def is_secret(path: str) -> bool:
    return bool(_SECRET.search(path))


def is_transient(path: str) -> bool:
    return bool(_TRANSIENT.search(path))


def is_dependency_folder(path: str) -> bool:
    return bool(re.search(rf"(^|/)({_DEPENDENCY_FOLDERS}|vendor|\.yarn)/$", path))


def is_build(root: Path, path: str) -> bool:
    """Whether an ignored path holds dependencies, build output or a log."""
    is_lib = path.endswith("/") and (root / path).name in ("lib", "out")
    is_of_a_package = is_lib and (root / path).with_name("package.json").exists()
    is_tagged = os.path.isfile(root / path / CACHE_TAG)
    return bool(_REBUILT.search(path)) or is_tagged or is_of_a_package


def is_within(path: str, entries: Container[str]) -> bool:
    """Whether the path is one of the entries, or in one that is a folder and so ends in a slash."""
    return path in entries or any(path[: slash.end()] in entries for slash in re.finditer("/", path))


def sources_written_since(moment: float, root: Path, ignored: Iterable[str]) -> list[str]:
    """Finds new source code among the ignored paths. A rule such as `lib/` may hide code that a commit needs."""
    found = []
    for name in ignored:
        is_built = is_build(root, name) and (is_dependency_folder(name) or not re.search(r"(^|/)src/", name))
        if is_built or is_transient(name) or name.startswith(".") or os.path.isfile(root / name / "pyvenv.cfg"):
            continue
        for path in itertools.islice(files_under(root / name), _MOST_FILES_SEARCHED):
            if _SOURCE.search(path.name) and (signature := files.signature(path)) and signature[2] / 1e9 >= moment:
                found.append(relative_path(path, root))
    return [path for path in found if not is_transient(path)]


def without_compiled(paths: Iterable[str], tracked: Iterable[str]) -> list[str]:
    """Leaves out what a compiler has probably made: a script outside src/ that is named like a tracked file."""

    def stem(path: str) -> str:
        return os.path.basename(path).partition(".")[0].removesuffix("_pb2").removesuffix("_pb2_grpc")

    stems = set(map(stem, tracked))
    return [path for path in paths if not (_COMPILED.search(path) and "src/" not in path and stem(path) in stems)]


def files_under(path: Path, follows_links: bool = False) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    for parent, _, names in os.walk(path, followlinks=follows_links):
        yield from (Path(parent, name) for name in names)


def from_workspace(glob: str, workspace: Path) -> str:
    """Spells a glob of --protect with slashes, and from the workspace."""
    if Path(glob).is_relative_to(workspace):
        return f"./{relative_path(glob, workspace)}"
    return slashed(glob)


def matches(path: str, globs: Iterable[str]) -> bool:
    """A glob covers what is under a folder that it names. Without a slash it matches at any depth."""
    for glob in globs:
        pattern = glob.removeprefix("./").strip("/")
        anywhere = "/" not in glob.rstrip("/") or pattern.startswith("**/")
        forms = {pattern, pattern.replace("/**/", "/"), pattern.removeprefix("**/")}
        forms |= {f"*/{form}" for form in forms if anywhere}
        if any(fnmatch(path, form) or fnmatch(path, f"{form}/*") for form in forms):
            return True
    return False
