"""Copying a project's ignored files into a slot, so that they work there and lead nowhere else."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ..system import files
from ..system.host import disk
from ..system.paths import decoded, encoded, relative_path, slashed, spellings
from ..system.steps import raise_if_interrupted
from ..text import relocated

# Files that name the project's folder: scripts of a virtualenv, editable installs, package managers' shims, settings.
_NAMES_ITS_FOLDER = re.compile(
    r"/((\.?bin|Scripts)/[^/]+|[^/]+\.(pth|egg-link)|_+editable_[^/]*\.py|site-packages/_[^/]*\.py|pyvenv\.cfg"
    r"|\.modules\.yaml|\.pnpm-workspace-state[^/]*|\.env(\.[^/]+)?|\.tox-info\.json|direct_url\.json)$"
)
# pip's pytest.exe is a program, then this line, then a zip. The line may change in length.
_INTERPRETER_OF_AN_EXE = re.compile(rb"#![^\0\n]+(?=[\r\n]+PK\x03\x04)")
_MOST_BYTES_TO_REWRITE = 1024 * 1024


class Mirror:
    def __init__(
        self,
        source: Path,
        target: Path,
        paths: Iterable[str],
        can_read: Callable[[Path], bool],
        other_moves: Mapping[str, str] = {},
    ) -> None:
        """`can_read` is false for what the sandbox hides, which a link must not bring into a slot."""
        self._can_read = can_read
        self._source = source
        self._target = target
        self._paths = [path.rstrip("/") for path in paths]
        self._moves = {**other_moves, **spellings(source, target)}
        for path in self._paths:
            real = (source / path).resolve()
            if real.is_dir() and not real.is_relative_to(source) and can_read(real):  # a .venv elsewhere, say
                self._moves.update(spellings(real, target / path))

    def update(self) -> None:
        """Copies only what differs, and undoes whatever a check has changed in the copy."""
        for path in self._paths:
            target = self._target / path
            if target.parent.resolve() == target.parent:
                target.parent.mkdir(parents=True, exist_ok=True)
                self._copy(str(self._source / path), str(target), is_outside=False)

    def _copy(self, source: str, target: str, is_outside: bool) -> None:
        try:
            status = os.lstat(source)
            if not stat.S_ISREG(status.st_mode) and disk.is_link(source):
                self._copy_link(source, target, is_outside)
            elif stat.S_ISDIR(status.st_mode):
                self._copy_folder(source, target, is_outside)
            elif stat.S_ISREG(status.st_mode):
                self._copy_file(source, target, status)
        except (FileNotFoundError, PermissionError):
            files.remove(Path(target))  # if the checks need it, the slot will be found not to work

    def _copy_folder(self, source: str, target: str, is_outside: bool) -> None:
        raise_if_interrupted()
        if disk.is_link(target) or not os.path.isdir(target):
            files.remove(Path(target))
            os.mkdir(target)
        # A .git that is a file leads to the user's own repository.
        names = [name for name in os.listdir(source) if name != ".git" or os.path.isdir(f"{source}/.git")]
        for name in set(os.listdir(target)).difference(names):
            files.remove(Path(target, name))
        for name in names:
            self._copy(f"{source}/{name}", f"{target}/{name}", is_outside)

    def _copy_link(self, source: str, target: str, is_outside: bool) -> None:
        """What a link leads to outside the project is copied, so that no check can change it through the link."""
        real = os.path.realpath(source)
        moved = relocated(real, self._moves)
        is_program = os.path.isfile(real) and os.access(real, os.X_OK)  # an interpreter has to stay with its library
        if Path(moved) not in (Path(real), Path(target)):
            _link(relative_path(moved, os.path.dirname(target)), target)
        elif is_program or not self._can_read(Path(real)):
            _link(real, target)
        elif os.path.isfile(real) or not (is_outside or self._source.is_relative_to(real)):
            self._copy(real, target, is_outside=True)
        else:
            files.remove(Path(target))

    def _copy_file(self, source: str, target: str, status: os.stat_result) -> None:
        if status.st_size <= _MOST_BYTES_TO_REWRITE and _NAMES_ITS_FOLDER.search(slashed(source)):
            original = Path(source).read_bytes()
            if (content := self._relocated(original)) != original:
                files.remove(Path(target))
                files.write(Path(target), content, stat.S_IMODE(status.st_mode), synced=False)
                return
        if files.signature(Path(target))[1:3] != (status.st_size, status.st_mtime_ns):
            files.remove(Path(target))
            files.clone(source, target)

    def _relocated(self, content: bytes) -> bytes:
        def moved(text: bytes) -> bytes:
            return encoded(relocated(decoded(text), self._moves))

        return _INTERPRETER_OF_AN_EXE.sub(lambda line: moved(line[0]), content) if b"\0" in content else moved(content)


def _link(destination: str, path: str) -> None:
    if not (disk.is_link(path) and os.readlink(path) == destination):
        files.remove(Path(path))
        disk.make_link(destination, path)
