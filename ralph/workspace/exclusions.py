"""Files that are never committed, whatever .gitignore says, and those that are not worth keeping."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Container, Iterable
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path
from typing import Callable, NamedTuple

from ..git.work_tree import Status
from ..system.paths import relative_path, slashed

LARGE_FILE_BYTES = 50 * 1024 * 1024
CACHE_TAG = "CACHEDIR.TAG"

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
    """From an index to the files on disk."""

    edited: list[str]
    deleted: list[str]
    new: list[str]
    ignored: list[str]  # by git or by Ralph; a folder ends in a slash
    left_out: dict[str, LeftOut]

    @property
    def paths(self) -> list[str]:
        """Those that a commit can hold."""
        return [*self.edited, *self.deleted, *self.new]

    @property
    def unversioned(self) -> list[str]:
        return [*self.ignored, *self.left_out]


def classify(
    root: Path, status: Status, is_skipped: Callable[[str], bool], once_ignored: Container[str] = ()
) -> Differences:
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
    """For a secret, a dependency or a cache that git does not ignore: the file, or the folder that it is in."""
    if is_secret(path):
        return path
    found = _NOT_SOURCE.search(path)
    return path[: found.end()] if found else ""


def _reason_to_leave_out(root: Path, path: str) -> LeftOut | None:
    """For an untracked path."""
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


def is_rebuilt(path: str) -> bool:
    """Dependencies, build output and logs."""
    return bool(_REBUILT.search(path))


def is_within(path: str, entries: Container[str]) -> bool:
    """Entries are files, or folders with a closing slash."""
    return path in entries or any(path[: slash.end()] in entries for slash in re.finditer("/", path))


def from_workspace(glob: str, workspace: Path) -> str:
    """With slashes, however the user has spelled it. A whole path is made one from the workspace."""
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
