"""What no mount can prevent: a new file or link that would mislead Ralph or git, which run outside the sandbox."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from ...system import files


class Traps:
    def __init__(self, forbidden: Iterable[Path], paths: Iterable[Path], folders: Iterable[Path]) -> None:
        """These `paths` and the entries of `folders` may not become links, or links to something else."""
        self._forbidden = [path for path in forbidden if not os.path.lexists(path)]
        self._paths = list(paths)
        self._folders = list(folders)
        self._links = self._find_links()

    def _find_links(self) -> dict[Path, str]:
        links = {}
        for folder in filter(os.path.isdir, self._folders):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                links.update({Path(entry): os.readlink(entry) for entry in entries if entry.is_symlink()})
        for path in (*self._paths, *self._folders):
            with contextlib.suppress(OSError):  # it is no link
                links[path] = os.readlink(path)
        return links

    def remove(self) -> list[Path]:
        """Returns those that there were."""
        for folder in filter(os.path.islink, set(self._folders).difference(self._links)):
            folder.unlink()  # first, so that nothing is removed through it
        links = self._find_links()
        found = [path for path in self._forbidden if os.path.lexists(path)]
        found += [path for path in {*links, *self._links} if links.get(path) != self._links.get(path)]
        for path in found:
            with contextlib.suppress(OSError):  # the command is still at it, and Ralph looks again
                if path in self._links and os.path.lexists(path) and path not in links:
                    path.rename(path.with_name(f"{path.name}.{os.urandom(4).hex()}"))  # it may be the user's
                files.remove(path)
                if path in self._links:
                    path.symlink_to(self._links[path])
        return found
