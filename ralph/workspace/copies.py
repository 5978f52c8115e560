"""Which of the user's untracked and ignored files a slot gets copies of, and noticing when an agent changes one."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..git.work_tree import has_file, remove_path
from ..system import files
from ..system.paths import relative_path
from .exclusions import files_under, is_build, is_dependency_folder, is_secret, is_transient, is_within
from .mirror import Mirror
from .storage import same_file

MOST_FILES = 2000
MOST_BYTES = 50 * 1024 * 1024
LARGE_COPY_FACTOR = 20  # how much more a slot may get, to find out why a check fails in it

# A compiler trusts what it finds here, so a copy could make it test other code.
_NOT_FOR_A_SLOT = re.compile(r"(^|/)(target|\.next|\.nuxt|\.turbo|\.parcel-cache|\.gradle|\.cache|\.idea)/$|\.log$")
_MANIFESTS = (
    *("package.json", "pnpm-workspace.yaml", "pyproject.toml", "requirements*.txt", "Pipfile", "Cargo.toml", "go.mod"),
    *("go.work", "Gemfile", "composer.json", "pubspec.yaml", "mix.exs", "settings.gradle*"),
)
_PATH_UPWARDS = re.compile(r"(?<![\w./])(?:\.\./)+[\w@][\w.@/-]*")


class Source(NamedTuple):
    """A folder from which a slot gets what its commit lacks."""

    root: Path
    unversioned: Sequence[str] = ()  # what no commit can hold; a folder ends in a slash
    untracked: Sequence[str] = ()

    @property
    def usable(self) -> list[str]:
        """The unversioned paths, apart from caches and logs."""
        return [path for path in self.unversioned if not (is_transient(path) or _NOT_FOR_A_SLOT.search(path))]

    @property
    def dependencies(self) -> list[str]:
        return [path for path in self.usable if _holds_dependencies(self.root, path)]

    def without_what_is_in(self, slot: Path) -> Source:
        return self._replace(unversioned=[path for path in self.unversioned if not os.path.lexists(slot / path)])

    def wanted_in(self, slot: Path, prefix: str, copy_globs: Iterable[str]) -> tuple[list[str], list[str]]:
        """Returns the build output and the other files that the slot lacks, and that are small or named by --copy."""
        paths = {*self._small(), *self._named_by(prefix, copy_globs)}
        outermost = {path for path in paths if not is_within(os.path.dirname(path.rstrip("/")) + "/", paths)}
        builds = {path for path in outermost.intersection(self.unversioned) if is_build(self.root, path)}
        others = _absent(self.root, slot, outermost - builds)
        return sorted(path for path in builds if not os.path.lexists(slot / path)), sorted(others)

    def left_out_of(self, slot: Path) -> list[str]:
        """Returns all usable paths that the slot lacks, up to a higher limit on size."""
        absent = _absent(self.root, slot, [*self.usable, *self.untracked])
        return [path for path in absent if is_small(self.root / path, LARGE_COPY_FACTOR)]

    def _small(self) -> list[str]:
        """Build output is left out, since the checkout's was built from other code."""
        others = set(self.usable).difference(self.dependencies)
        usual = [path for path in others if not is_build(self.root, path)]
        untracked = sorted(self.untracked, key=lambda path: path.count("/"))[:MOST_FILES]
        return [*(path for path in usual if is_small(self.root / path)), *untracked]

    def _named_by(self, prefix: str, globs: Iterable[str]) -> list[str]:
        """A glob never brings a file that git has, or the new code would stand in for the old."""
        patterns = (os.path.join(glob.escape(str(self.root / prefix)), pattern) for pattern in globs)
        named = {_entry(name, self.root) for pattern in patterns for name in glob.glob(pattern, recursive=True)}
        unversioned = set(self.unversioned)
        return [
            *(path for path in named if is_within(path, unversioned)),
            *(path for path in (*unversioned, *self.untracked) if is_within(path, named)),
        ]


def is_small(path: Path, factor: int = 1) -> bool:
    found = list(itertools.islice(files_under(path, follows_links=True), MOST_FILES * factor + 1))
    size = sum(os.path.getsize(each) for each in found if each.exists())
    return len(found) <= MOST_FILES * factor and size <= MOST_BYTES * factor


def _holds_dependencies(root: Path, path: str) -> bool:
    return is_dependency_folder(f"{path.rstrip('/')}/") or os.path.isfile(root / path / "pyvenv.cfg")


def _absent(root: Path, slot: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yields the paths that the slot lacks, or where it has the folder, what it lacks in there."""
    for path in paths:
        if not os.path.lexists(slot / path):
            if not any(map(files.is_file_or_link, (slot / path).parents)):
                yield path
        elif path.endswith("/") and (slot / path).is_dir() and not os.path.lexists(root / path / ".git"):
            yield from _absent(root, slot, (_entry(str(each), root) for each in (root / path).iterdir()))


class Copies:
    """The copies of the user's uncommitted files in one slot. A task's change to one goes into no commit."""

    def __init__(self, slot: Path, can_read: Callable[[Path], bool]) -> None:
        self._slot = slot
        self._can_read = can_read
        self.entries: Sequence[str] = ()
        self.signatures: dict[str, Any] = {}

    def make(self, source: Path, builds: Sequence[str], others: Sequence[str]) -> None:
        """Copies both lists, but watches only the `others`, since a slot may do with build output as it likes."""
        Mirror(source, self._slot, [*builds, *others], self._can_read).update()
        self.entries, self.signatures = others, {}
        self._note(others)

    def _note(self, entries: Iterable[str]) -> None:
        for file in (file for entry in entries for file in files_under(self._slot / entry)):
            self.signatures[relative_path(file, self._slot)] = list(files.signature(file))

    def changed(self) -> list[str]:
        return [path for path, was in self.signatures.items() if was != list(files.signature(self._slot / path))]

    def renamed_among(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that are copied files under a new name, as after a folder was renamed."""
        lent = {tuple(signature[:3]) for signature in self.signatures.values()}
        return [path for path in paths if files.signature(self._slot / path)[:3] in lent]

    def renew(self, source: Path, paths: Sequence[str]) -> None:
        for path in paths:
            remove_path(self._slot, path)
        Mirror(source, self._slot, paths, self._can_read).update()
        self._note(paths)

    def restore(self, changed: Sequence[str], source: Path, artifacts: Path) -> list[str]:
        """Copies what has changed again. Returns the paths whose changed versions it has saved in `artifacts`.

        A nested repository is saved whole, and its path ends in a slash.
        """
        repositories = self._changed_repositories(changed)
        loose = [path for path in changed if not is_within(path, repositories)]
        written = [
            path for path in loose if has_file(self._slot, path) and not ("/.git/" in path or is_transient(path))
        ]
        copy_out(self._slot, [*written, *repositories], artifacts)
        self.renew(source, [*loose, *repositories])
        for path in [path for path in written if same_file(artifacts / path, self._slot / path)]:
            remove_path(artifacts, path)
            written.remove(path)
        return [*written, *repositories]

    def _changed_repositories(self, changed: Sequence[str]) -> list[str]:
        def has_changed(folder: str) -> bool:
            now = (relative_path(file, self._slot) for file in files_under(self._slot / folder))
            paths = [path for path in now if path in changed or path not in self.signatures]
            # Even `git status` writes in .git, but only a commit or a switch writes its log.
            return any(
                path.endswith("/.git/logs/HEAD") or not ("/.git/" in path or is_transient(path)) for path in paths
            )

        folders = [path.removesuffix(".git/HEAD") for path in self.signatures if path.endswith("/.git/HEAD")]
        return list(filter(has_changed, folders))


def copy_neighbours(checkout: Path, prefix: str, slot: Path, home: Path, can_read: Callable[[Path], bool]) -> None:
    """Copies into `home` the folders that a manifest names by a path such as ../lib, and those that theirs name."""
    levels = len(slot.relative_to(home).parts)
    above = checkout.parents[levels - 1] if checkout.parents else checkout  # `home` stands for this folder
    seen, unread = {checkout}, [(slot / folder, checkout / folder) for folder in {"", prefix}]
    while unread:
        for real in _named_in_manifests(*unread.pop()):
            is_new = not any(real.is_relative_to(each) or each.is_relative_to(real) for each in seen)
            if is_new and real.is_relative_to(above) and real.is_dir() and can_read(real):
                entries = [_entry(str(each), above) for each in real.iterdir() if each.name != ".git"]
                needed = [path for path in Source(above, entries).usable if not is_secret(path)]
                Mirror(above, home, needed, can_read).update()
                seen.add(real)
                unread.append((real, real))


def _named_in_manifests(folder: Path, real_folder: Path) -> Iterator[Path]:
    for manifest in (path for name in _MANIFESTS for path in folder.glob(name) if path.is_file()):
        for name in _PATH_UPWARDS.findall(manifest.read_text("utf-8", "replace")):
            yield Path(os.path.normpath(real_folder / name))


def copy_out(slot: Path, paths: Iterable[str], target: Path) -> None:
    """Copies these paths out of a slot. A link stays a link, since an agent's may lead to what the sandbox hides."""
    for path in paths:
        files.remove(target / path)
        if (slot / path).is_dir() and not (slot / path).is_symlink():
            shutil.copytree(slot / path, target / path, symlinks=True)
        elif has_file(slot, path):
            files.copy(slot / path, target / path)


def _entry(path: str, root: Path) -> str:
    """Spells the path as git lists it."""
    return relative_path(path, root) + ("/" if os.path.isdir(path) and not os.path.islink(path) else "")
