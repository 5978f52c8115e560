"""What happens to a file of the user's that a run has changed: it is put back, or kept, or its loss is named."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..model.text import some
from ..system import files
from ..system.paths import encoded
from .base import Rules
from .baseline import Baseline, SavedFile
from .disk import Disk
from .exclusions import is_secret
from .saved_files import SavedFiles
from .trees import Trees


class Circumstances(NamedTuple):
    head: str  # the branch's commit, now that the agent's have been folded
    may_put_back: bool  # not on another branch
    protects: bool  # only an attempt is held to the protected paths
    git_rewrote_files: bool


class _Facts(NamedTuple):
    """What git knows of one changed file. For an ignored one it is nothing."""

    is_like_head: bool = False
    is_like_before: bool = False  # to git, which sees neither line ends nor most of a mode
    was_committed: bool = False  # someone has committed the user's version
    head_has_moved: bool = False
    in_head: bytes | None = None


@dataclass
class Repairs:
    put_back: list[str] = field(default_factory=list)
    deleted: dict[str, Path] = field(default_factory=dict)
    overwritten: dict[str, Path] = field(default_factory=dict)
    reverted: dict[str, Path] = field(default_factory=dict)  # of the task's own earlier work
    lost: list[str] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)


class UserFiles:
    def __init__(self, root: Path, prefix: str, saved: SavedFiles, trees: Trees, disk: Disk, rules: Rules) -> None:
        self._root = root
        self._prefix = prefix
        self._saved = saved
        self._trees = trees
        self._disk = disk
        self._rules = rules
        self._has_told: set[Path] = set()

    async def repair(self, baseline: Baseline, circumstances: Circumstances) -> Repairs:
        """Deals with each saved file that has changed. Doing it twice does no harm."""
        repairs = Repairs()
        changed = [file for file in baseline.files if self._saved.has_changed(file)]
        facts = await self._facts([file for file in changed if not file.is_ignored], baseline, circumstances.head)
        for file in changed:
            self._repair(file, facts.get(file.path, _Facts()), circumstances, repairs)
        return repairs

    def flags(self, repairs: Repairs) -> list[str]:
        describe = self._rules.kept.describe
        texts = {
            "Uncommitted work of yours was wiped, and Ralph put it back": some(repairs.put_back),
            "Deleted during the run, and kept": describe(repairs.deleted),
            "Your uncommitted version was overwritten during the run, and is kept": describe(repairs.overwritten),
            "Deleted or changed during the run, and Ralph has no copy to put back": some(repairs.lost),
        }
        return [f"{finding}: {names}." for finding, names in texts.items() if names]

    async def _facts(self, changed: list[SavedFile], baseline: Baseline, head: str) -> dict[str, _Facts]:
        paths = [file.path for file in changed]
        before = await self._trees.entries(baseline.snapshot, paths)
        in_old_head = await self._trees.entries(baseline.head or head, paths)
        in_head = await self._trees.entries(head, paths)
        like_head, like_before = await self._disk.matching(in_head), await self._disk.matching(before)
        contents = await self._trees.contents(in_old_head.values())
        for file in changed:
            if (copy := self._saved.copy_of(file)) and before[file.path]:
                self._saved.remember_original(file.path, before[file.path], copy)
        return {
            path: _Facts(
                is_like_head=path in like_head,
                is_like_before=path in like_before,
                was_committed=in_old_head[path] != in_head[path] == before[path],
                head_has_moved=in_old_head[path] != in_head[path],
                in_head=contents[in_old_head[path]] if in_old_head[path] else None,
            )
            for path in paths
        }

    def _repair(self, file: SavedFile, facts: _Facts, circumstances: Circumstances, repairs: Repairs) -> None:
        copy = self._saved.copy_of(file)
        if file.is_tasks:
            self._keep_earlier_attempt(file, copy, facts, repairs)
        elif copy or not file.signature:
            self._put_back_or_keep(file, copy, facts, circumstances, repairs)
        elif not file.is_byproduct:
            repairs.lost.append(file.path)

    def _keep_earlier_attempt(self, file: SavedFile, copy: Path | None, facts: _Facts, repairs: Repairs) -> None:
        """An agent may change its mind, so this is neither put back nor flagged."""
        if copy:
            kept = self._rules.kept.keep(file.path, copy)
            if facts.is_like_head and not facts.head_has_moved and kept not in self._has_told:
                repairs.reverted[file.path] = kept
                self._has_told.add(kept)

    def _put_back_or_keep(
        self, file: SavedFile, copy: Path | None, facts: _Facts, circumstances: Circumstances, repairs: Repairs
    ) -> None:
        can_put_back = circumstances.may_put_back and not (facts.head_has_moved or self._disk.is_in_the_way(file.path))
        if can_put_back and self._was_wiped(file, facts):
            self._put_back(file, copy)
            repairs.put_back.append(file.path)
        elif can_put_back and circumstances.protects and self._is_protected(file.path) and not facts.is_like_before:
            if files.is_file_or_link(self._root / file.path):
                self._rules.kept.keep(file.path, self._root / file.path)
            self._put_back(file, copy)
            repairs.violations.append(file.path)
        elif can_put_back and facts.is_like_before and circumstances.git_rewrote_files:
            self._put_back(file, copy)  # a stash and a pop have passed it through git's filters
        elif copy:
            self._keep(file, copy, facts, repairs)

    def _was_wiped(self, file: SavedFile, facts: _Facts) -> bool:
        """As `git checkout`, `stash`, `reset --hard` and `clean` do."""
        if facts.in_head is not None:
            return facts.is_like_head
        if os.path.lexists(self._root / file.path):
            return False
        if is_secret(file.path):
            return True
        # An agent may delete what a check left, and a program may delete files in a folder that it manages.
        is_managed = bool(file.folder) and (self._root / file.folder).is_dir()
        return not (file.is_byproduct or is_managed)

    def _is_protected(self, path: str) -> bool:
        return path.startswith(self._prefix) and self._rules.is_protected(path.removeprefix(self._prefix))

    def _put_back(self, file: SavedFile, copy: Path | None) -> None:
        if copy:
            self._disk.put_copy(file.path, copy)
        else:
            self._disk.remove(file.path)

    def _keep(self, file: SavedFile, copy: Path, facts: _Facts, repairs: Repairs) -> None:
        path = self._root / file.path
        if file.is_ignored and file.is_byproduct and not is_secret(file.path):
            self._rules.kept.keep_latest(file.path, copy)
            return  # what a check left is not the user's, so its fate needs no flag
        kept = self._rules.kept.keep(file.path, copy)
        if facts.was_committed:
            return
        if not files.is_file_or_link(path):
            repairs.deleted[file.path] = kept
        elif not (file.is_byproduct or edits_survive(facts.in_head or b"", _content(copy), _content(path))):
            repairs.overwritten[file.path] = kept


def edits_survive(committed: bytes, edited: bytes, now: bytes) -> bool:
    """Whether the lines that the user added are still there, and those that they removed are still gone."""
    old_lines, edited_lines, lines = (Counter(text.splitlines()) for text in (committed, edited, now))
    added, removed = edited_lines - old_lines, old_lines - edited_lines
    if not (added or removed):
        return edited in (committed, now)
    # A closing brace comes and goes with any edit, so lines that occur nowhere else decide, if there are any.
    distinct = [line for line in added if line not in old_lines]
    if any(lines[line] < edited_lines[line] for line in distinct or added):
        return False
    return not any(line in lines for line in removed if line not in edited_lines)


def _content(path: Path) -> bytes:
    return encoded(os.readlink(path)) if path.is_symlink() else path.read_bytes()
