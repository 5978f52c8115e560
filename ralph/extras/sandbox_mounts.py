"""The file system as a command in the sandbox sees it: read-only, apart from the paths that are named here."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path


class Kind(Enum):
    HIDDEN = "hidden"  # an empty folder of the command's own is in its place
    READ_ONLY = "read-only"
    WRITABLE = "writable"


_TOP = Path("/")


class Mounts:
    """A table of paths, each hidden, read-only or writable with all below it. The deepest entry decides."""

    def __init__(self) -> None:
        self._kinds = {_TOP: Kind.READ_ONLY, Path("/dev"): Kind.HIDDEN}
        self._pinned: set[Path] = set()

    def copy(self) -> Mounts:
        mounts = Mounts()
        mounts._kinds, mounts._pinned = dict(self._kinds), set(self._pinned)
        return mounts

    def _mount_point(self, path: Path) -> Path:
        return next(each for each in (path, *path.parents) if each in self._kinds)

    def kind_of(self, path: Path) -> Kind:
        return self._kinds[self._mount_point(path)]

    @property
    def shown(self) -> list[Path]:
        """The paths that can be seen although the folder around them is hidden."""
        named = (path for path, kind in self._kinds.items() if kind is not Kind.HIDDEN)
        return sorted(path for path in named if self.kind_of(path.parent) is Kind.HIDDEN)

    def hide(self, paths: Iterable[Path]) -> None:
        for path in map(_real, paths):
            if path != _TOP and os.path.exists(path):
                self._kinds[path] = Kind.HIDDEN

    def show(self, paths: Iterable[Path]) -> None:
        """Makes hidden paths read-only. One that was given to `hide`, such as a home folder on PATH, stays hidden."""
        for path in self._places(paths):
            if self.kind_of(path) is Kind.HIDDEN and self._kinds.get(_real(path)) is not Kind.HIDDEN:
                self._kinds[path] = Kind.READ_ONLY

    def allow(self, paths: Iterable[Path], kind: Kind = Kind.WRITABLE) -> None:
        self._kinds.update(dict.fromkeys(self._places(paths), kind))

    def protect(self, paths: Iterable[Path]) -> None:
        """Makes writable paths read-only. This never shows anything, since an agent may have made the path a link."""
        for path in map(_real, paths):
            if self.kind_of(path) is Kind.WRITABLE and os.path.exists(path):
                self.pin_folders_above([path])
                self._kinds[path] = Kind.READ_ONLY

    def pin_folders_above(self, paths: Iterable[Path]) -> None:
        """Keeps the folders above these paths from being moved aside, and others from being put in their place."""
        for folder in (_real(folder) for path in paths for folder in path.parents):
            if self.kind_of(folder) is Kind.WRITABLE and folder not in self._kinds and folder.is_dir():
                self._pinned.add(folder)

    def _places(self, paths: Iterable[Path]) -> Iterator[Path]:
        """Yields where each path really is, and also where it is spelled if a hidden link leads from there."""
        for path in filter(os.path.exists, paths):
            yield _real(path)
            spelled = _TOP
            for name in Path(os.path.abspath(path)).parts[1:]:
                spelled = spelled / name if self.kind_of(spelled) is Kind.HIDDEN else _real(spelled / name)
            yield spelled

    def arguments(self) -> list[str]:
        """The options for bwrap, outer paths first, since it mounts them in that order."""
        words = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for path in sorted(self._kinds.keys() - {_TOP, Path("/dev")}):
            words += self._mount(path, self._kinds[path])
        return words

    def _mount(self, path: Path, kind: Kind) -> list[str]:
        around = self.kind_of(path.parent)
        if kind is Kind.HIDDEN:
            if path.is_dir():
                return ["--tmpfs", str(path)]
            return [] if around is Kind.HIDDEN else ["--ro-bind", os.devnull, str(path)]
        if kind is Kind.READ_ONLY:
            return [] if around is Kind.READ_ONLY else ["--ro-bind-try", str(path), str(path)]
        # A mount point cannot be renamed, even under a later mount. So the pinned folders are mounted, and then covered
        # by `path` once more, which keeps it one file system for hard links and renames.
        pinned = sorted(folder for folder in self._pinned if self._mount_point(folder) == path)
        option = "--dev-bind-try" if path.is_char_device() or path.parent == Path("/dev") else "--bind-try"
        mounts = [path, *pinned, path] if pinned else [path]
        return [word for each in mounts for word in (option, str(each), str(each))]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
