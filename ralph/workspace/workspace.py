"""What the engine needs of a folder in which agents, checks and hooks run. The kinds are in slot.py and in_place.py."""

from __future__ import annotations

import os
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..git import commit, scratch
from ..git.client import Git, records
from ..git.trees import Trees
from ..git.work_tree import Snapshots, has_file
from ..state.journal import Journal
from ..state.records import Flag
from ..state.task import Task
from ..state.work import Change, Work
from ..system import files
from ..system.codec import encode
from ..system.command import Access
from ..system.paths import decoded, file_name, relative_path
from ..text import some
from .copies import Source, sources_written_since, without_compiled
from .exclusions import Differences, LeftOut, classify, is_secret, is_within
from .kept import KeptFiles


class Rules(NamedTuple):
    """What holds in every workspace of a job."""

    job_key: str
    is_protected: Callable[[str], bool]  # of a path from the workspace
    ref_prefix: str
    copy_globs: Sequence[str]  # ignored files that a slot needs besides the usual ones
    kept: KeptFiles


class Owner(NamedTuple):
    """Whom a workspace is used for: a task, or the job itself while it plans or runs a gate."""

    ref: str  # empty for the job
    artifacts: Path  # a name, not yet taken, for what no commit can hold
    flag: Callable[[Flag], None]
    layer: str = ""  # the name under which the dependencies that it installs in a slot are kept


def owner_of(journal: Journal, task: Task | None) -> Owner:
    artifacts = journal.folder.path / "artifacts"
    if task is None:
        return Owner("", artifacts / "job", partial(journal.flag, None))
    name = _safe_name(task.id)
    artifacts /= f"{name}-attempt-{task.attempts}"
    return Owner(f"{journal.job.ref_prefix}/{name}", artifacts, partial(journal.flag, task), layer_of(task))


def layer_of(task: Task) -> str:
    """The name of the layer with the dependencies that the task installs for its next commit."""
    return f"{_safe_name(task.id)}-{len(task.commits)}"


def _safe_name(task_id: str) -> str:
    """A name that is safe in a path and a ref, and different for every id."""
    name = file_name(task_id)
    return name if name.upper() == task_id else f"{name}-{zlib.crc32(task_id.encode()):08x}"


class Captured(NamedTuple):
    work: Work
    violations: Sequence[str] = ()  # protected paths that were changed, and have been put back
    blocker: str = ""  # why no run in this workspace can do the task


class Workspace:
    """By itself it is a folder in which Ralph cannot see what changes: there is no git, or it is too large."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # where agents and checks run
        self.root = folder  # of the project
        self.uncommitted: Sequence[str] = ()  # files of the user's that are here and in no commit
        self.owner: Owner  # for whom it was last opened
        self.is_warm = True  # it has what was built for the commit that it holds

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        """What a child needs so that it works on this folder."""
        return {}

    def access(self) -> Access:
        """What of it a child needs in a sandbox, or on the other side of a launcher."""
        return Access(self.folder)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """Readies the folder for the next step on that work, and returns the work as it stands there."""
        return work or Work("", "", is_in_place=True)

    async def begin_run(self, work: Work) -> Work:
        """Before an agent works. Once the result is saved, what it does can be captured even after a kill."""
        return work

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        """The work with what has changed in the folder. No ref is moved."""
        return Captured(work)

    def end_run(self) -> None:
        """The captured work has been saved."""

    def note_landed(self, commit: str) -> None:
        """Its work has become that commit."""

    async def undo_run(self, work: Work) -> None:
        """After a planning or review run: takes back all that it changed."""

    async def changes(self, old: str, new: str) -> list[Change]:
        """Between two commits, with paths from the workspace's folder, and without Ralph's own files."""
        return []

    async def paths(self, commit: str) -> list[str]:
        """Returns those of the commit's files that are in the workspace's folder, with paths from there."""
        return []

    async def is_same_tree(self, old: str, new: str) -> bool:
        """Whether two commits differ in no more than Ralph's own files."""
        return old == new

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        return {}

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        """The diffs between these pairs of commits, for a reviewer."""


class WorkTree(Workspace, ABC):
    def __init__(self, trees: Trees, root: Path, private: Path, rules: Rules) -> None:
        """`private` is a folder of its own, which no agent works in."""
        self._prefix = trees.git.repository.prefix
        super().__init__(root / self._prefix)
        self.root = root
        self.trees = trees
        self.rules = rules
        self._private = private
        self._snapshots = Snapshots(trees.git.at(root), private / "index")
        self._before = Before()
        self._added_by_hooks: Sequence[str] = ()

    @abstractmethod
    async def _git_for_hooks(self, head: scratch.Head, tree: str) -> Git:
        """In a new scratch git folder, in which that tree is staged."""

    @abstractmethod
    def _edits_by_checks(self, work: Work, edited: Sequence[str]) -> list[str]:
        """Those that go into the work, as a formatter's do. What a check creates or deletes never does."""

    async def source(self) -> Source:
        """For a slot that is to work like this folder."""
        found = classify(self.root, await self._snapshots.status(), self.trees.is_ralphs)
        return Source(self.root, found.unversioned, [path for path in found.new if path in self._before.lent])

    # Around an agent's run

    async def take_stock(self, work: Work) -> None:
        """What differs from the work by now is not the task's."""
        found = classify(self.root, await self._snapshots.compare(work.commit), self.trees.is_ralphs)
        as_found = {path: list(files.signature(self.root / path)) for path in (*found.paths, *found.left_out)}
        self._before = replace(self._before, ignored=tuple(found.ignored), as_found=as_found)

    async def begin_run(self, work: Work) -> Work:
        await self.take_stock(work)
        self._before = replace(self._before, ref=self.owner.ref, commit=work.commit, began_at=time.time())
        files.write(self._private / RUN_RECORD, files.to_json(encode(self._before)))
        return replace(work, open_in=str(self.root))

    def resume_run(self, work: Work, owner: Owner) -> bool:
        """After a kill. Returns whether this folder still has that run's files."""
        self.owner, before = owner, files.read_record(Before, self._private / RUN_RECORD)
        self._before = before or Before()
        return self.root.is_dir() and (self._before.ref, self._before.commit) == (owner.ref, work.commit)

    def end_run(self) -> None:
        files.unlink(self._private / RUN_RECORD)

    # Capturing

    async def _differences(self, work: Work) -> Differences:
        before = self._before
        status = await self._snapshots.compare(work.commit)

        spelling = str.casefold if self.trees.git.config.ignores_case else str
        lent = set(map(spelling, before.lent))

        def is_not_the_tasks(path: str) -> bool:
            is_as_found = path in before.as_found and before.as_found[path] == list(files.signature(self.root / path))
            return self.trees.is_ralphs(path) or spelling(path) in lent or (is_as_found and not path.endswith("/"))

        return classify(self.root, status, is_not_the_tasks, once_ignored=set(before.ignored))

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        found = await self._differences(work)
        violations = [path for path in (*found.paths, *self._new_settings(found)) if self._is_protected(path)]
        await self._undo(violations, found)
        if not by_checks:
            work = await self._deal_with_the_rest(work, found)
        work = await self._with_changes(work, found, by_checks)
        return Captured(work, [path.removeprefix(self._prefix) for path in violations])

    async def capture_without_touching(self, work: Work) -> Work:
        """For a folder that belongs to another copy of the project."""
        with files.temporary_folder(self.trees.git.executor.scratch) as folder:
            self._snapshots = Snapshots(self._snapshots.git, folder / "index")
            return await self._with_changes(work, await self._differences(work), by_checks=False)

    async def _with_changes(self, work: Work, found: Differences, by_checks: bool) -> Work:
        def allowed(paths: Iterable[str]) -> list[str]:
            return [path for path in paths if not self._is_protected(path)]

        if by_checks:
            added, self._added_by_hooks = [path for path in found.new if path in self._added_by_hooks], ()
            present, absent = [*self._edits_by_checks(work, allowed(found.edited)), *allowed(added)], []
        else:
            present, absent = allowed([*found.edited, *found.new]), allowed(found.deleted)
            if any(os.path.basename(path) == ".gitignore" for path in present):
                absent += (newly_ignored := await self._newly_ignored(work))
                present = [path for path in present if path not in newly_ignored]
        if present or absent:
            work = await self.trees.as_work(work, work.base, await self._snapshots.store(present, absent))
            self._snapshots.commit = work.commit
        return replace(work, open_in="")

    async def _newly_ignored(self, work: Work) -> list[str]:
        """Of the files that an earlier attempt has added."""
        added = {change.path for change in await self.trees.changes(work.base, work.commit) if not change.old}
        listing = await self._snapshots.git.run("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        return sorted(added.intersection(listing.split("\0")))

    def _is_protected(self, path: str) -> bool:
        return path.startswith(self._prefix) and self.rules.is_protected(path.removeprefix(self._prefix))

    def _new_settings(self, found: Differences) -> list[str]:
        """Other new ignored files are caches that a test run leaves in a protected folder."""
        new = [path for path in found.ignored if self._before.began_at and not is_within(path, self._before.ignored)]
        return [path for path in new if is_secret(path) or os.path.basename(path) == "ralph.json"]

    async def _undo(self, paths: Sequence[str], found: Differences) -> dict[str, Path]:
        """Returns where the versions that this replaces are kept."""
        root, tracked = self.root, {*found.edited, *found.deleted}
        copies = {path: self.rules.kept.keep(path, root / path) for path in paths if has_file(root, path)}
        await self._snapshots.put_back(set(paths) - tracked, tracked.intersection(paths))
        return copies

    @abstractmethod
    async def _deal_with_the_rest(self, work: Work, found: Differences) -> Work:
        """The rest is what an agent wrote and no commit will have."""

    async def _left_out(self, work: Work, found: Differences) -> list[str]:
        """Flags what git cannot commit, and returns the paths that are worth keeping."""
        left_out = {path: why for path, why in found.left_out.items() if path not in self._before.as_found}
        for reason in LeftOut:
            if paths := [path for path, why in left_out.items() if why is reason]:
                self.owner.flag(Flag("left_out", f"{reason.value}: {some(paths)}.", tuple(paths)))
        written = sources_written_since(self._before.began_at, self.root, found.ignored)
        written = [path for path in written if path not in self._before.lent]
        if sources := written and without_compiled(written, [*await self.trees.paths(work.commit), *found.new]):
            self.owner.flag(
                Flag("left_out", f"Written, but ignored by git, so no commit has it: {some(sources)}.", tuple(sources))
            )
        unstorable = [path for path, why in left_out.items() if why in (LeftOut.NESTED, LeftOut.LARGE)]
        return [*sources, *unstorable]

    async def undo_run(self, work: Work) -> None:
        found = await self._differences(work)
        copies = await self._undo(found.paths, found)
        if found.paths:
            kept = f" The changed versions are kept: {self.rules.kept.describe(copies)}." if copies else ""
            self.owner.flag(
                Flag(
                    "left_out",
                    f"Changes made during a read-only run were undone: {some(found.paths)}.{kept}",
                    tuple(found.paths),
                )
            )

    # Hooks

    def hooks(self) -> list[str]:
        return commit.hooks_in(self._hooks_folder, self.trees.git)

    @property
    def _hooks_folder(self) -> Path:
        return scratch.hooks_folder(self.trees.git, self.root)

    async def run_hooks(
        self, head: scratch.Head, tree: str, message: str, env: Mapping[str, str], skips_pre_commit: bool
    ) -> commit.Passed | commit.Refused:
        git, access = await self._git_for_hooks(head, tree), self.access()
        needed = [self._hooks_folder] if self._hooks_folder.exists() else []
        access = access._replace(needed=(*access.needed, *needed)).with_own(git.repository.folder)
        git = replace(git.with_env(env), access=access)
        judged = await commit.run_hooks(git, self._hooks_folder, head.commit, message, skips_pre_commit)
        self._added_by_hooks = judged.added if isinstance(judged, commit.Passed) else ()
        return judged

    # For the verifier and the reviewer

    async def changes(self, old: str, new: str) -> list[Change]:
        found = await self.trees.changes(old, new)
        return [change._replace(path=relative_path(change.path, self._prefix or ".")) for change in found]

    async def paths(self, commit: str) -> list[str]:
        return [
            path.removeprefix(self._prefix) for path in await self.trees.paths(commit) if path.startswith(self._prefix)
        ]

    async def ignored(self, paths: Sequence[str]) -> list[str]:
        """Returns those of these paths from the workspace's folder that git ignores."""
        asked = records(f"./{self._prefix}{path}" for path in paths)
        answer = await self._snapshots.git.call("check-ignore", "-z", "--stdin", stdin=asked)
        return [path.removeprefix(f"./{self._prefix}") for path in decoded(answer.stdout).split("\0") if path]

    async def is_same_tree(self, old: str, new: str) -> bool:
        return await self.trees.are_same(old, new)

    async def contents(self, entries: Iterable[str]) -> dict[str, bytes]:
        return await self.trees.contents(entries)

    async def write_patch(self, ranges: Sequence[tuple[str, str]], path: Path) -> None:
        await self.trees.write_patch(ranges, path)


RUN_RECORD = "run.json"
CONTENTS_RECORD = "contents.json"


@dataclass
class Before:
    """What a folder held when an agent began. It is on disk until that run's work is saved."""

    ref: str = ""  # tells whose run it is, together with `commit`
    commit: str = ""
    began_at: float = 0
    ignored: tuple[str, ...] = ()  # these stay out of the work, even if the agent rewrites .gitignore
    # Both have a signature for each path.
    as_found: dict[str, Any] = field(default_factory=dict)  # differ from the commit, and are the task's once changed
    lent: dict[str, Any] = field(default_factory=dict)  # are never the task's


@dataclass(frozen=True)
class Contents:
    """What a slot was last used for. It tells whether what was built there may stay."""

    commit: str = ""  # empty if that is not known
    ref: str = ""  # of a task that has worked on top of that commit, and has not landed
    passing: tuple[str, ...] = ()  # paths that go when the slot is used for something else, or the call ends
