"""What a task installs in its slot. No commit holds that, and yet later tasks need it.

It is kept as a *layer*: the files that the task wrote in dependency folders, and the names of those that it removed.
A slot gets the checkout's dependencies, and on top of them the layers of the tasks that its commit contains.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Callable, NamedTuple

from ..git.client import Git, records
from ..system import files
from ..system.host import disk
from ..system.paths import decoded
from .copies import Source
from .exclusions import is_within
from .mirror import Mirror
from .storage import state_folder

# Tools fill these as they run.
_CACHE_NAMES = re.compile(r"__pycache__|\.(cache|tmp|vite|vite-temp)")
# What comes of installing the project itself, of an install with nothing to do, or of a tool that keeps state there.
_BOOKKEEPING = re.compile(
    r"__editable__|\.(dist-info|egg-info)/|\.(egg-link|pth)$|/(\.?bin|Scripts)/|/\.[^/]+$"
    r"|(^|/)\.(tox|nox|gradle|next|nuxt|turbo|parcel-cache|yarn|pnpm-store)/"
)


class Changes(NamedTuple):
    written: list[str]
    removed: list[str]  # a folder ends in a slash


class Dependencies:
    """The dependency folders of one slot, such as node_modules and .venv."""

    def __init__(self, slot: Path, stock: Path, layers: Layers, can_read: Callable[[Path], bool]) -> None:
        """`stock` lists what there was before an agent ran. It is a file, for a runner that is killed."""
        self._slot = slot
        self._stock = stock
        self._layers = layers
        self._can_read = can_read
        self._copied: object = None  # stands for the state in which the source's were copied
        self._applied: list[str] = []

    def copy_from(self, source: Source, is_warm: bool) -> None:
        """Copies the source's folders. A warm slot skips that unless an install has changed the top of one."""
        folders = [source.root / path for path in source.dependencies]
        folders += [inner for folder in folders for inner in folder.glob("[Ll]ib/*/site-packages")]
        state = [(folder, files.signature(folder.resolve())) for folder in folders]
        if not (is_warm and state == self._copied):
            self._copied, self._applied = None, []
            Mirror(source.root, self._slot, source.dependencies, self._can_read).update()
            self._copied = state

    def add_layers(self, names: Sequence[str]) -> None:
        """Applies the layers in order, so that later ones win. A task that installed nothing has no layer."""
        present = [name for name in names if self._layers.has(name)]
        is_extension = present[: len(self._applied)] == self._applied
        for name in present[len(self._applied) if is_extension else 0 :]:
            self._layers.apply(name, self._slot)
        self._applied = present

    def take_stock(self, ignored: Sequence[str]) -> None:
        folders = Source(self._slot, ignored).dependencies
        files.write(self._stock, records(path for path, _ in _contents(self._slot, folders)), synced=False)

    def keep_changes(self, layer: str, ignored: Sequence[str], source: Source) -> list[str]:
        """Saves in the layer what a run has installed, and returns that. A folder that `git clean` took comes back."""
        gone = {path for path in source.dependencies if not os.path.lexists(self._slot / path)}
        written, removed = self._changes(Source(self._slot, ignored).dependencies)
        removed = [path for path in removed if not is_within(path, gone)]
        if written or removed:
            self._layers.add(layer, self._slot, Changes(written, removed))
            self._applied = [*(other for other in self._applied if other != layer), layer]
        if gone:
            applied = self._applied
            self.copy_from(source, is_warm=False)
            self.add_layers(applied)
        return sorted(path for path in written if not _BOOKKEEPING.search(path))

    def _changes(self, folders: Iterable[str]) -> Changes:
        if not self._stock.exists():
            return Changes([], [])
        unseen, taken_at = set(_read_names(self._stock)), disk.changed_at(self._stock.stat())
        written = []
        for path, entry in _contents(self._slot, folders):
            is_new = path not in unseen
            unseen.discard(path)
            if not path.endswith("/") and (is_new or disk.changed_at(entry.stat(follow_symlinks=False)) > taken_at):
                written.append(path)
        return Changes(written, sorted(path for path in unseen if not _is_still_there(self._slot, path)))


class Layers:
    """The layers of one job, each a folder with the written `files` and a list of the `removed`."""

    def __init__(self, main: Git, job_key: str) -> None:
        self._project = main.root
        self._can_read = main.executor.wrapper.can_read
        self._job_key = job_key

    @cached_property
    def folder(self) -> Path:
        """The layers outlast the job, since the next job may go on with its branch."""
        return state_folder(self._project, "dependencies") / self._job_key

    def has(self, name: str) -> bool:
        return (self.folder / name / "removed").exists()

    def add(self, name: str, slot: Path, changes: Changes) -> None:
        """Adds the changes to what earlier attempts of the task have left in its layer."""
        layer = self.folder / name
        earlier = _read_names(layer / "removed") if self.has(name) else []
        _remove_all(layer / "files", [*changes.removed, *changes.written])
        Mirror(slot, layer / "files", changes.written, self._can_read).update()
        files.write(layer / "removed", records(sorted({*earlier, *changes.removed})))

    def take_over(self, job_key: str, name: str) -> str:
        """Moves a layer here from an earlier job, and returns its new name. Can be repeated."""
        theirs, new_name = self.folder.with_name(job_key) / name, f"{job_key}-{name}"
        if theirs.is_dir() and theirs.parent.parent == self.folder.parent:
            self.folder.mkdir(parents=True, exist_ok=True)
            files.move(theirs, self.folder / new_name)
        return new_name

    def apply(self, name: str, slot: Path) -> None:
        layer = self.folder / name
        _remove_all(slot, _read_names(layer / "removed"))
        written = [path for path, _ in _contents(layer / "files", [""]) if not path.endswith("/")]
        Mirror(layer / "files", slot, written, self._can_read).update()


def _contents(root: Path, folders: Iterable[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yields all that is in these folders, at any depth, without following links."""
    unread = [folder for folder in folders if folder[-1:] in ("", "/") and os.path.isdir(root / folder)]
    while unread:
        folder = unread.pop()
        for entry in list(os.scandir(f"{root}/{folder}")):
            if not entry.is_dir(follow_symlinks=False) or disk.is_link(entry):
                yield folder + entry.name, entry
            elif not _CACHE_NAMES.fullmatch(entry.name):
                unread.append(f"{folder}{entry.name}/")
                yield unread[-1], entry


def _is_still_there(root: Path, path: str) -> bool:
    """A folder that git no longer ignores is not looked into, but nothing was removed from it."""
    is_folder = os.path.isdir(root / path) and not disk.is_link(root / path)
    return os.path.lexists(root / path) and is_folder == path.endswith("/")


def _read_names(path: Path) -> list[str]:
    return decoded(path.read_bytes()).split("\0")[:-1]


def _remove_all(root: Path, paths: Iterable[str]) -> None:
    """Removes these paths, but none that is reached through a link, since that could lead anywhere."""
    for path in (root / each for each in paths):
        if path.parent.is_dir() and path.parent.resolve() == path.parent and path.is_relative_to(root):
            files.remove(path)
