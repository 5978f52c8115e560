"""What a slot borrows besides dependencies: the user's untracked and ignored files, and the folders beside theirs."""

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
from ..text import some
from .exclusions import CACHE_TAG, is_dependency_folder, is_rebuilt, is_secret, is_transient, is_within
from .kept import same_file
from .mirror import Mirror

MOST_FILES = 2000
MOST_BYTES = 50 * 1024 * 1024
LARGE_COPY_FACTOR = 20  # how much more a slot may get, to find out why a check fails in it

_SOURCE = re.compile(
    r"\.(py|pyi|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|c|cc|cpp|h|hpp|java|kt|scala|cs|rb|php|swift|exs?|sh|sql|ini|cfg|toml)$"
)
_COMPILED = re.compile(r"\.([cm]?js|d\.[cm]?ts|pb\.go)$|_pb2(_grpc)?\.pyi?$")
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
        return [path for path in self.unversioned if not (is_transient(path) or _NOT_FOR_A_SLOT.search(path))]

    @property
    def dependencies(self) -> list[str]:
        return [path for path in self.usable if _holds_dependencies(self.root, path)]

    def without_what_is_in(self, slot: Path) -> Source:
        return self._replace(unversioned=[path for path in self.unversioned if not os.path.lexists(slot / path)])


def _holds_dependencies(root: Path, path: str) -> bool:
    return is_dependency_folder(f"{path.rstrip('/')}/") or os.path.isfile(root / path / "pyvenv.cfg")


def wanted(
    source: Source, slot: Path, prefix: str, copy_globs: Iterable[str], with_builds: bool
) -> tuple[list[str], list[str]]:
    """Returns the build output and the other files that the slot lacks, and that are small or named by --copy.

    The checkout's build output is of other code, so it comes only if it is named.
    """
    root, unversioned = source.root, set(source.unversioned)
    patterns = (os.path.join(glob.escape(str(root / prefix)), pattern) for pattern in copy_globs)
    named = {_entry(name, root) for pattern in patterns for name in glob.glob(pattern, recursive=True)}
    usual = [
        path for path in set(source.usable).difference(source.dependencies) if with_builds or not _is_build(root, path)
    ]
    paths = {
        *(path for path in usual if is_small(root / path)),
        *sorted(source.untracked, key=lambda path: path.count("/"))[:MOST_FILES],
        # Never a file that git has, or the new code would stand in for the old.
        *(path for path in named if is_within(path, unversioned)),
        *(path for path in (*unversioned, *source.untracked) if is_within(path, named)),
    }
    outermost = sorted(path for path in paths if not is_within(os.path.dirname(path.rstrip("/")) + "/", paths))
    builds = [path for path in outermost if _is_build(root, path) and path in unversioned]
    others = _absent(root, slot, set(outermost).difference(builds))
    return [path for path in builds if not os.path.lexists(slot / path)], sorted(others)


def _is_build(root: Path, path: str) -> bool:
    is_of_a_package = path.endswith("/") and (root / path).name in ("lib", "out")
    is_tagged = os.path.isfile(root / path / CACHE_TAG)
    return is_rebuilt(path) or is_tagged or (is_of_a_package and (root / path).with_name("package.json").exists())


def withheld(source: Source, slot: Path) -> list[str]:
    """What the slot lacks for its size."""
    return [
        path
        for path in _absent(source.root, slot, [*source.usable, *source.untracked])
        if is_small(source.root / path, LARGE_COPY_FACTOR)
    ]


def _absent(root: Path, slot: Path, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if not os.path.lexists(slot / path):
            if not any(map(files.is_file_or_link, (slot / path).parents)):
                yield path
        elif path.endswith("/") and (slot / path).is_dir() and not os.path.lexists(root / path / ".git"):
            yield from _absent(root, slot, (_entry(str(each), root) for each in (root / path).iterdir()))


class Loans:
    """The files that one slot has borrowed. A task's change to one is in no commit."""

    def __init__(self, slot: Path, can_read: Callable[[Path], bool]) -> None:
        self._slot = slot
        self._can_read = can_read
        self.entries: Sequence[str] = ()
        self.signatures: dict[str, Any] = {}

    def lend(self, source: Path, builds: Sequence[str], others: Sequence[str]) -> None:
        """The slot may do with build output as it likes."""
        Mirror(source, self._slot, [*builds, *others], self._can_read).update()
        self.entries, self.signatures = others, {}
        self._note(others)

    def _note(self, entries: Iterable[str]) -> None:
        for file in (file for entry in entries for file in _files_under(self._slot / entry)):
            self.signatures[relative_path(file, self._slot)] = list(files.signature(file))

    def changed(self) -> list[str]:
        return [path for path, was in self.signatures.items() if was != list(files.signature(self._slot / path))]

    def moved_to(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that are lent files under a new name, as after a folder was renamed."""
        lent = {tuple(signature[:3]) for signature in self.signatures.values()}
        return [path for path in paths if files.signature(self._slot / path)[:3] in lent]

    def renew(self, source: Path, paths: Sequence[str]) -> None:
        for path in paths:
            remove_path(self._slot, path)
        Mirror(source, self._slot, paths, self._can_read).update()
        self._note(paths)

    def take_back(self, source: Path, artifacts: Path) -> tuple[list[str], list[str]]:
        """Moves changed versions to `artifacts`. Returns their paths, and which of those are whole repositories."""
        changed = self.changed()
        repositories = self._changed_repositories(changed)
        written = [path for path in changed if not is_within(path, repositories) and "/.git/" not in path]
        written = [path for path in written if has_file(self._slot, path) and not is_transient(path)]
        copy_out(self._slot, [*written, *repositories], artifacts)
        self.renew(source, [*(path for path in changed if not is_within(path, repositories)), *repositories])
        for path in [path for path in written if same_file(artifacts / path, self._slot / path)]:
            remove_path(artifacts, path)
            written.remove(path)
        return [*written, *repositories], repositories

    def _changed_repositories(self, changed: Sequence[str]) -> list[str]:
        def has_changed(folder: str) -> bool:
            now = (relative_path(file, self._slot) for file in _files_under(self._slot / folder))
            paths = [path for path in now if path in changed or path not in self.signatures]
            # Even `git status` writes in .git, but only a commit or a switch writes its log.
            return any(
                path.endswith("/.git/logs/HEAD") or not ("/.git/" in path or is_transient(path)) for path in paths
            )

        folders = [path.removesuffix(".git/HEAD") for path in self.signatures if path.endswith("/.git/HEAD")]
        return list(filter(has_changed, folders))

    def copy_neighbours(self, checkout: Path, prefix: str, home: Path) -> None:
        """The folders that a manifest names by a path such as ../lib, and those that theirs name in turn."""
        levels = len(self._slot.relative_to(home).parts)
        above, seen = checkout.parents[levels - 1] if checkout.parents else checkout, {checkout}
        unread = [(self._slot / folder, checkout / folder) for folder in {"", prefix}]
        while unread:
            for real in _named_in_manifests(*unread.pop()):
                is_new = not any(real.is_relative_to(each) or each.is_relative_to(real) for each in seen)
                if is_new and real.is_relative_to(above) and real.is_dir() and self._can_read(real):
                    seen.add(real)
                    entries = (_entry(str(each), above) for each in real.iterdir() if each.name != ".git")
                    needed = [path for path in Source(above, list(entries)).usable if not is_secret(path)]
                    Mirror(above, home, needed, self._can_read).update()
                    unread.append((real, real))


def _named_in_manifests(folder: Path, real_folder: Path) -> Iterator[Path]:
    for manifest in (path for name in _MANIFESTS for path in folder.glob(name) if path.is_file()):
        for name in _PATH_UPWARDS.findall(manifest.read_text("utf-8", "replace")):
            yield Path(os.path.normpath(real_folder / name))


def advice_on(repositories: Sequence[str]) -> str:
    if not repositories:
        return ""
    return (
        f"It works on {some(repositories)}, which no commit of this repository can hold. "
        "Run Ralph in that repository, or go on in your own folder with `resume --in-place`."
    )


def copy_out(slot: Path, paths: Iterable[str], target: Path) -> None:
    """A link stays a link, since an agent's may lead to what the sandbox hides."""
    for path in paths:
        files.remove(target / path)
        if (slot / path).is_dir() and not (slot / path).is_symlink():
            shutil.copytree(slot / path, target / path, symlinks=True)
        elif has_file(slot, path):
            files.copy(slot / path, target / path)


def _entry(path: str, root: Path) -> str:
    """As git lists it."""
    return relative_path(path, root) + ("/" if os.path.isdir(path) and not os.path.islink(path) else "")


def _files_under(path: Path, follows_links: bool = False) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    for parent, _, names in os.walk(path, followlinks=follows_links):
        yield from (Path(parent, name) for name in names)


def is_small(path: Path, factor: int = 1) -> bool:
    found = list(itertools.islice(_files_under(path, follows_links=True), MOST_FILES * factor + 1))
    size = sum(os.path.getsize(each) for each in found if each.exists())
    return len(found) <= MOST_FILES * factor and size <= MOST_BYTES * factor


def sources_written_since(moment: float, root: Path, ignored: Iterable[str]) -> list[str]:
    """A rule such as `lib/` may hide code that the rest of a commit needs."""
    found = []
    for name in ignored:
        is_built = _is_build(root, name) and (is_dependency_folder(name) or not re.search(r"(^|/)src/", name))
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
