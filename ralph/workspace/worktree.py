"""A git worktree of Ralph's own, from its making to its removal. Nothing in it is the user's."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..model.text import some
from ..model.work import Work
from ..system import files
from ..system.git import Git
from ..system.paths import decoded
from ..system.repository import Repository
from .base import Owner, Rules
from .baseline import Baseline, StashEntry
from .branch_repair import Repaired
from .commits import Move, dropped_changes
from .exclusions import LeftOut, is_secret, is_within
from .git_workspace import GitWorkspace
from .lasting import lasting_folder
from .snapshots import Snapshot

_NAME = re.compile(r"ralph-[0-9a-f]+-[0-9a-f]+")
_STASHED_IN_A_SLOT = re.compile(r"\(no branch\)|^lint-staged automatic backup")


async def add_worktree(main: Git, commit: str, rules: Rules) -> Path:
    """It has no files yet. It is outside the project, where no test runner, watcher or editor comes across it."""
    root = lasting_folder(main.root, "worktrees") / f"ralph-{rules.job_key}-{os.urandom(4).hex()}"
    async with rules.worktrees_lock:
        await main.run("worktree", "add", "--quiet", "--detach", "--no-checkout", "--", str(root), commit)
    return root


def worktrees_named(main: Repository, pattern: str) -> Iterator[Path]:
    """The repository's worktrees whose names match, half-made ones too."""
    for git_folder in main.common.glob(f"worktrees/{pattern}"):
        pointer = git_folder / "gitdir"
        if named := decoded(pointer.read_bytes()).strip() if pointer.exists() else "":
            yield (git_folder / named).parent.resolve()
        else:
            yield lasting_folder(main.root, "worktrees") / git_folder.name


def is_worktree_of(root: Path, git_folder: Path) -> bool:
    """Not if this repository is a copy of the one that made it. A repository that has moved is still the same."""
    if not _NAME.fullmatch(root.name):
        return False
    pointer = root / ".git"
    if not pointer.is_file():
        return True
    owner = root / decoded(pointer.read_bytes()).removeprefix("gitdir:").strip()
    return not owner.exists() or owner.resolve() == git_folder


class Worktree(GitWorkspace):
    location = "worktree"

    def __init__(self, main: Git, root: Path, rules: Rules) -> None:
        repository = main.repository
        self._main = main
        git_folder = repository.common / "worktrees" / root.name
        super().__init__(main.at(Repository(root, git_folder, repository.common, repository.prefix)), rules)

    @property
    def exists(self) -> bool:
        return (self.git.root / ".git").is_file() and (self.git.repository.folder / "HEAD").exists()

    @property
    def is_ours(self) -> bool:
        return is_worktree_of(self.git.root, self.git.repository.folder)

    @property
    def users_files(self) -> Sequence[str]:
        return ()

    async def open(self, work: Work | None, owner: Owner) -> Work:
        first = self.baseline
        work = await super().open(work, owner)
        if first.open_times:
            # What was there before the first attempt came with the slot. All that came later is the task's.
            self._write_baseline(replace(self.baseline, ignored=first.ignored, left_out=first.left_out))
        return work

    async def raise_if_obstructed(self) -> None:
        """A worktree is on no branch."""

    async def _files_to_save(self, snapshot: Snapshot) -> tuple[list[str], list[str]]:
        return [], [path for path in snapshot.ignored if self.is_protected(path)]

    async def _users_stash(self) -> tuple[StashEntry, ...]:
        """All worktrees share one stash. Another task's agent or hook may have an entry there just now."""
        return tuple(entry for entry in await super()._users_stash() if not _STASHED_IN_A_SLOT.search(entry.subject))

    async def _repair_refs(self, is_read_only: bool) -> Repaired:
        head = self.baseline.head
        now = await self.git.commit_of("HEAD")
        if now not in ("", head) and not await self.git.is_ancestor(head, now):
            # Else the task would undo what landed before it.
            await self.disk.apply(await dropped_changes(self.git, self.trees, Move(head, now, by_agent=True)))
        await self.git.run("update-ref", "--no-deref", "HEAD", head)
        if self.trace.has_written_the_index():
            await self.reset("--mixed", head)
        return Repaired(head)

    async def reset(self, how: str, commit: str) -> None:
        # Only Ralph and its children use this index, and none of those is alive.
        files.unlink(self.git.repository.folder / "index.lock")
        await self.git.run("reset", "--quiet", how, commit, "--")

    def forget_all_runs(self) -> None:
        files.remove_folder(self.private)
        self.private.mkdir(mode=0o700, parents=True)
        self.baseline = Baseline()
        self.trace.reset()

    @property
    def queued_ref(self) -> str:
        """Holds a task's work as it stands on others in the queue."""
        return f"{self.rules.ref_prefix}/_queued/{self.git.root.name}"

    async def recover(self, work: Work, owner: Owner) -> Work:
        """Captures what an agent did here before its runner was killed."""
        self.owner = owner
        if self.exists and not await self.git.succeeds("ls-files", "--", ".gitignore"):
            files.unlink(self.git.repository.folder / "index")  # a power cut has damaged it
            await self.git.run("read-tree", work.head)
        if self.baseline.open_times and not self.is_open:
            return work  # it was captured before it was closed
        if not self.exists:
            return await self._recover_commits(work)
        if not self.baseline.open_times:  # format 1 kept no baseline, and a power cut may have lost it
            self.baseline = Baseline(is_open=True, head=work.head, snapshot=work.commit)
        if self.is_ours:
            return (await self.collect(work, by_checks=False)).work
        captured, _ = await self.capture_work(work, work.head, by_checks=False)
        return await self.hold(captured.work)

    async def _recover_commits(self, work: Work) -> Work:
        finding = f"Its worktree {self.git.root} is gone, and with it whatever the last run had not committed."
        commit = await self._main.commit_of(f"worktrees/{self.git.root.name}/HEAD")
        if commit not in ("", work.head):
            ref = f"{self.rules.ref_prefix}/_commits/{commit[:12]}"
            await self._main.run("update-ref", ref, commit)
            finding += f" What it had committed is kept as {ref}."
        self.owner.flag(finding)
        return work

    async def rescue(self, work: Work, owner: Owner) -> None:
        """Moves what no commit can hold to the job's artifacts."""
        if not (self.exists and self.is_ours):
            return
        snapshot = await self.snapshot_against(work.commit)
        left_out = [path for path, why in snapshot.left_out.items() if why in (LeftOut.NESTED, LeftOut.LARGE)]
        from_setup = {*self.baseline.ignored, *self.baseline.left_out}
        paths = [path for path in (*left_out, *filter(is_secret, snapshot.ignored)) if not is_within(path, from_setup)]
        paths += [path for path in filter(is_secret, self.baseline.ignored) if self._was_written_here(path)]
        paths += filter(self.disk.has_file, self.baseline.ignored_sources)
        for path in paths:
            if not os.path.lexists(owner.artifacts / path):
                (owner.artifacts / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.git.root / path, owner.artifacts / path, copy_function=files.clone)
        if paths:
            owner.flag(f"Written in its slot and not committed, so kept in {owner.artifacts}: {some(paths)}.")

    def _was_written_here(self, path: str) -> bool:
        opened = self.baseline.open_times
        return bool(opened) and self.disk.has_file(path) and os.lstat(self.git.root / path).st_mtime > opened[0]

    async def remove(self) -> None:
        await self._main.run(
            "update-ref", "--stdin", stdin=f"delete {self.saved_ref}\ndelete {self.queued_ref}\n".encode()
        )
        # Not `git worktree remove`, which refuses a half-made one, nor `prune`, which would take the user's too.
        if self.is_ours:
            files.remove_folder(self.git.root)
        if _NAME.fullmatch(self.git.root.name):
            async with self.rules.worktrees_lock:
                files.remove_folder(self.git.repository.folder)
