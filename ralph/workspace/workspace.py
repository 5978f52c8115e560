"""A workspace is a folder in which agents, checks and hooks run. What an agent changes there becomes a task's work.

`WorkTree` is one that git watches. Its two kinds are `Slot`, a copy of the project, and `InPlace`, the user's own.
"""

from __future__ import annotations

import os
import time
import zlib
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
from .copies import Source
from .exclusions import Differences, LeftOut, classify, is_secret, is_within, sources_written_since, without_compiled
from .storage import KeptFiles

RUN_RECORD = "run.json"
TRACKED_BUT_IGNORED = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")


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


@dataclass
class Before:
    """What a folder held when an agent began. It is on disk, as RUN_RECORD, until that run's work is saved."""

    ref: str = ""  # tells whose run it is, together with `commit`
    commit: str = ""
    began_at: float = 0
    ignored: tuple[str, ...] = ()  # these stay out of the work, even if the agent rewrites .gitignore
    # Both have the size, times and mode of each path.
    as_found: dict[str, Any] = field(default_factory=dict)  # differ from the commit, and are the task's once changed
    copied: dict[str, Any] = field(default_factory=dict)  # the user's uncommitted files, which are never the task's


class Workspace:
    """By itself this serves where git is missing. Ralph then sees no change, and the commits of all work are ""."""

    def __init__(self, trees: Trees, root: Path) -> None:
        self._prefix = trees.git.repository.prefix
        self.trees = trees
        self.root = root  # of the project
        self.folder = root / self._prefix  # where agents and checks run
        self.owner: Owner  # for whom it was last opened
        self.uncommitted: Sequence[str] = ()  # files of the user's that are here and in no commit
        self.is_warm = True  # it has what was built for the commit that it holds

    def environment(self, for_agent: bool) -> Mapping[str, str]:
        """The variables that a child needs so that it works on this folder."""
        return {}

    def access(self) -> Access:
        """The paths that a child needs in a sandbox, or on the other side of a launcher."""
        return Access(self.folder)

    async def open(self, work: Work | None, owner: Owner) -> Work:
        """Readies the folder for the next step on that work, and returns the work as it stands there."""
        return work or Work("", "", is_in_place=True)

    async def begin_run(self, work: Work) -> Work:
        """Notes how the folder stands before an agent runs, so that its changes can be captured even after a kill."""
        return work

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        """Returns the work with what an agent, or else checks and hooks, have changed in the folder."""
        return Captured(work)

    def end_run(self) -> None:
        """Forgets what `begin_run` noted, once the captured work is saved."""

    async def undo_run(self, work: Work) -> None:
        """Takes back all that a planning or review run has changed."""

    def note_landed(self, commit: str) -> None:
        """Notes that the work in this folder has become that commit."""

    async def changes(self, old: str, new: str) -> list[Change]:
        """Compares two commits. Paths are from the workspace's folder, and Ralph's own files are left out."""
        found = await self.trees.changes(old, new)
        return [change._replace(path=relative_path(change.path, self._prefix or ".")) for change in found]

    async def paths(self, commit: str) -> list[str]:
        """Returns those of the commit's files that are in the workspace's folder, with paths from there."""
        paths = await self.trees.paths(commit) if commit else []
        return [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]

    async def ignored(self, paths: Sequence[str]) -> list[str]:
        """Returns those of these paths from the workspace's folder that git ignores."""
        return []


class WorkTree(Workspace):
    def __init__(self, trees: Trees, root: Path, private: Path, rules: Rules) -> None:
        """`private` is a folder for its own records, in which no agent works."""
        super().__init__(trees, root)
        self.rules = rules
        self._private = private
        self._snapshots = Snapshots(trees.git.at(root), private / "index")
        self._before = Before()
        self._hooks_folder = scratch.hooks_folder(trees.git, root)
        self._added_by_hooks: Sequence[str] = ()

    async def source(self) -> Source:
        """Lists what a slot has to copy so that it works like this folder."""
        found = classify(self.root, await self._snapshots.status(), self.trees.is_ralphs)
        return Source(self.root, found.unversioned, [path for path in found.new if path in self._before.copied])

    async def ignored(self, paths: Sequence[str]) -> list[str]:
        asked = records(f"./{self._prefix}{path}" for path in paths)
        answer = await self._snapshots.git.call("check-ignore", "-z", "--stdin", stdin=asked)
        return [path.removeprefix(f"./{self._prefix}") for path in decoded(answer.stdout).split("\0") if path]

    # Around an agent's run

    async def take_stock(self, work: Work) -> None:
        """Notes what differs from the work already, so that it is not taken for the task's."""
        found = classify(self.root, await self._snapshots.compare(work.commit), self.trees.is_ralphs)
        as_found = {path: list(files.signature(self.root / path)) for path in (*found.paths, *found.left_out)}
        self._before = replace(self._before, ignored=tuple(found.ignored), as_found=as_found)

    async def begin_run(self, work: Work) -> Work:
        await self.take_stock(work)
        self._before = replace(self._before, ref=self.owner.ref, commit=work.commit, began_at=time.time())
        files.write(self._private / RUN_RECORD, files.to_json(encode(self._before)))
        return replace(work, open_in=str(self.root))

    def resume_run(self, work: Work, owner: Owner) -> bool:
        """Reads back what a killed runner noted. Returns whether this folder still has that run's files."""
        self.owner = owner
        self._before = files.read_record(Before, self._private / RUN_RECORD) or Before()
        return self.root.is_dir() and (self._before.ref, self._before.commit) == (owner.ref, work.commit)

    def end_run(self) -> None:
        files.unlink(self._private / RUN_RECORD)

    async def undo_run(self, work: Work) -> None:
        found = await self._differences(work)
        copies = await self._undo(found.paths, found)
        if found.paths:
            kept = f" The changed versions are kept {self.rules.kept.describe(copies)}." if copies else ""
            text = f"Changes made during a read-only run were undone: {some(found.paths)}.{kept}"
            self.owner.flag(Flag(text))

    # Capturing

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        found = await self._differences(work)
        violations = [path for path in (*found.paths, *self._new_settings(found)) if self._is_protected(path)]
        await self._undo(violations, found)
        if by_checks:
            work = await self._with_changes(work, self._changes_by_checks(work, found), absent=[])
        else:
            work = await self._with_agents_changes(await self._handle_left_out(work, found), found)
        return Captured(work, [path.removeprefix(self._prefix) for path in violations])

    async def capture_without_touching(self, work: Work) -> Work:
        """Captures an agent's changes in a folder that belongs to another copy of the project."""
        with files.temporary_folder(self.trees.git.executor.scratch) as folder:
            self._snapshots = Snapshots(self._snapshots.git, folder / "index")
            return await self._with_agents_changes(work, await self._differences(work))

    async def _differences(self, work: Work) -> Differences:
        before = self._before
        spelling = str.casefold if self.trees.git.config.ignores_case else str
        copied = set(map(spelling, before.copied))

        def is_not_the_tasks(path: str) -> bool:
            is_as_found = path in before.as_found and before.as_found[path] == list(files.signature(self.root / path))
            return self.trees.is_ralphs(path) or spelling(path) in copied or (is_as_found and not path.endswith("/"))

        status = await self._snapshots.compare(work.commit)
        return classify(self.root, status, is_not_the_tasks, once_ignored=set(before.ignored))

    def _changes_by_checks(self, work: Work, found: Differences) -> list[str]:
        """A formatter's edits go into the work, and so does a file that a hook staged. No other new file does."""
        staged, self._added_by_hooks = self._added_by_hooks, ()
        # In the user's own folder, an edit to a file that the task left alone may be theirs.
        edited = [path for path in found.edited if path in work.paths or not work.is_in_place]
        return [*edited, *(path for path in found.new if path in staged)]

    async def _with_agents_changes(self, work: Work, found: Differences) -> Work:
        present, absent = [*found.edited, *found.new], found.deleted
        if any(os.path.basename(path) == ".gitignore" for path in present):
            # A file that an earlier attempt added, and that this one ignores, leaves the work again.
            added = {change.path for change in await self.trees.changes(work.base, work.commit) if not change.old}
            now_ignored = added.intersection(await self._snapshots.git.listing(*TRACKED_BUT_IGNORED))
            present, absent = [path for path in present if path not in now_ignored], [*absent, *now_ignored]
        return await self._with_changes(work, present, absent)

    async def _with_changes(self, work: Work, present: Iterable[str], absent: Iterable[str]) -> Work:
        present = [path for path in present if not self._is_protected(path)]
        absent = [path for path in absent if not self._is_protected(path)]
        if present or absent:
            work = await self.trees.as_work(work, work.base, await self._snapshots.store(present, absent))
            self._snapshots.commit = work.commit
        return replace(work, open_in="")

    def _is_protected(self, path: str) -> bool:
        return path.startswith(self._prefix) and self.rules.is_protected(path.removeprefix(self._prefix))

    def _new_settings(self, found: Differences) -> list[str]:
        """The .env and ralph.json files that the run has added and git ignores. Other such files are caches."""
        new = [path for path in found.ignored if self._before.began_at and not is_within(path, self._before.ignored)]
        return [path for path in new if is_secret(path) or os.path.basename(path) == "ralph.json"]

    async def _undo(self, paths: Sequence[str], found: Differences) -> list[Path]:
        """Puts these paths back as the work has them, and returns where the versions that this replaces are kept."""
        root, tracked = self.root, {*found.edited, *found.deleted}
        copies = [self.rules.kept.keep(path, root / path) for path in paths if has_file(root, path)]
        await self._snapshots.put_back(set(paths) - tracked, tracked.intersection(paths))
        return copies

    async def _handle_left_out(self, work: Work, found: Differences) -> Work:
        """Deals with what an agent wrote and no commit will have."""
        await self._flag_left_out(work, found)
        return work

    async def _flag_left_out(self, work: Work, found: Differences) -> list[str]:
        """Flags what git cannot commit, and returns the paths among it that are worth keeping."""
        left_out = {path: why for path, why in found.left_out.items() if path not in self._before.as_found}
        for reason in LeftOut:
            if paths := [path for path, why in left_out.items() if why is reason]:
                self.owner.flag(Flag(f"{reason.value}: {some(paths)}."))
        written = sources_written_since(self._before.began_at, self.root, found.ignored)
        written = [path for path in written if path not in self._before.copied]
        if sources := written and without_compiled(written, [*await self.trees.paths(work.commit), *found.new]):
            text = f"Written, but ignored by git, so no commit has it: {some(sources)}."
            self.owner.flag(Flag(text))
        unstorable = [path for path, why in left_out.items() if why in (LeftOut.NESTED, LeftOut.LARGE)]
        return [*sources, *unstorable]

    # Hooks

    def hooks(self) -> list[str]:
        return commit.hooks_in(self._hooks_folder, self.trees.git)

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

    async def _git_for_hooks(self, head: scratch.Head, tree: str) -> Git:
        """Writes a new scratch git folder in which that tree is staged."""
        raise NotImplementedError
