"""The real index. It is only ever replaced as a whole, by a caller that holds its lock."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..model.work import Change
from ..system import files
from ..system.git import Git
from .kept import KeptFiles, keep_blobs
from .status import INTENT_TO_ADD
from .trees import Trees, set_entries


class Staging:
    def __init__(self, git: Git, trees: Trees, kept: KeptFiles) -> None:
        self._git = git
        self._trees = trees
        self._kept = kept
        self._real_index = git.repository.folder / "index"
        self._overlooked: list[str] = []
        self._overlooked_in: files.Signature | None = None  # the index that those were read from

    async def overlooked_paths(self) -> list[str]:
        """Files that are marked skip-worktree or assume-unchanged, so that no status shows an edit to them."""
        if self._overlooked_in != (signature := files.signature(self._real_index)):
            rows = (await self._git.run("ls-files", "-z", "-v")).split("\0")
            self._overlooked = [row[2:] for row in rows if row[:1] not in ("", "H", "M")]
            self._overlooked_in = signature
        return [path for path in self._overlooked if os.path.lexists(self._git.root / path)]

    @contextlib.contextmanager
    def copy(self, index: Path | None = None) -> Iterator[Path]:
        """A private copy of that index, or else of the real one."""
        with self._trees.scratch_file() as copy:
            if (index or self._real_index).exists():
                files.clone(index or self._real_index, copy)
            yield copy

    async def publish(self, index: Path | None, entries: Mapping[str, str]) -> None:
        """Makes the real index that one, or else itself, with these entries."""
        with self.copy(index) as copy:
            git = self._git.with_index(copy)
            await set_entries(git, {path: "" if entry == INTENT_TO_ADD else entry for path, entry in entries.items()})
            for path in (path for path, entry in entries.items() if entry == INTENT_TO_ADD):
                await git.call("add", "--intent-to-add", "--", f":(literal){path}")  # fails if the file is gone
            if copy.exists():
                is_known = self._overlooked_in == files.signature(self._real_index)
                files.copy(copy, self._real_index)
                if is_known:  # Ralph marks no file that way
                    self._overlooked_in = files.signature(self._real_index)

    async def keep_versions(self, staged: Sequence[Change]) -> dict[str, Path]:
        """For staged versions that are about to leave the index, and are in no file and no commit."""
        return await keep_blobs(self._trees, self._kept, staged, suffix=".staged")

    def flag_for(self, copies: Mapping[str, Path]) -> str:
        return f"A version that you had staged was replaced, and is kept: {self._kept.describe(copies)}."
