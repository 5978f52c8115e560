"""A task's changes as a person reads them."""

from collections.abc import Sequence
from typing import NamedTuple


class FileDiff(NamedTuple):
    path: str
    added: int
    removed: int
    patch: str  # without its header; empty if there was no room for it
    is_cut: bool


class Diff(NamedTuple):
    """Of one commit, or of work that has not landed."""

    commit: str
    files: Sequence[FileDiff]
    has_landed: bool = True
    base: str = ""  # what work that has not landed builds on

    @property
    def command(self) -> str:
        """Shows all of it."""
        return f"git show {self.commit[:12]}" if self.has_landed else f"git diff {self.base[:12]} {self.commit[:12]}"
