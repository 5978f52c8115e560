"""Working in the user's own folder. Whatever changes there during a run is the task's, and nothing is repaired."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ..git import scratch
from ..git.client import Git
from ..git.repository import Repository
from ..git.trees import Trees
from ..git.work_tree import has_file
from ..state.records import Flag
from ..state.work import Work
from ..system import files
from .checkout import Checkout, Files
from .exclusions import is_secret, treated_as_ignored
from .storage import keep_blobs, same_file
from .workspace import Captured, Owner, WorkTree

MOST_FILES = 20_000
MOST_BYTES = 500 * 1024 * 1024


class InPlace(WorkTree):
    """The base of work here is a snapshot of the folder, which only the job's private repository has."""

    def __init__(self, checkout: Checkout, trees: Trees, private: Path, repository: Repository | None) -> None:
        super().__init__(trees, trees.git.root, private, checkout.rules)
        self.files = Files(checkout, trees, private / "index")
        self._snapshots = self.files.snapshots
        self._checkout = checkout
        self._repository = repository

    async def open(self, work: Work | None, owner: Owner) -> Work:
        self.owner, now = owner, await self.files.refresh()
        if self._checkout.job_branch:
            self.uncommitted = [path for paths in await self._checkout.uncommitted() for path in paths]
            self.uncommitted = [path for path in self.uncommitted if not (work and path in work.paths)]
        if not (work and work.paths):
            return replace(work or Work("", ""), base=now, commit=now, is_in_place=True)
        # The user may have edited since. What they did to the task's files is work, and the rest is its new base.
        before = await self.trees.changes(work.base, work.commit)
        base = await self.trees.commit_with(now, {path: old for path, old, _ in before}, "Uncommitted files")
        found = await self.trees.as_work(work, base, f"{now}^{{tree}}")
        self._snapshots.commit = found.commit
        return found if await self.trees.changes(base, found.commit) == before else found.back_to("claimed")

    async def begin_run(self, work: Work) -> Work:
        work = await super().begin_run(work)
        files.remove_folder(self._private / "secrets")
        for path in self._secrets():  # no snapshot has these, and nothing else could bring them back
            if has_file(self.root, path):
                files.copy(self.root / path, self._private / "secrets" / path)
        return work

    def _secrets(self) -> list[str]:
        return [path for path in self._before.ignored if is_secret(path)]

    async def capture(self, work: Work, by_checks: bool) -> Captured:
        captured = await super().capture(work, by_checks)
        if by_checks:
            return captured
        kept, violations = self.rules.kept, list(captured.violations)
        copies = await self._keep_uncommitted_versions(work, captured.work)
        for path in self._secrets():
            if os.path.lexists(copy := self._private / "secrets" / path) and not same_file(copy, self.root / path):
                copies.append(kept.keep(path, copy))
                if self._is_protected(path):
                    files.copy(copy, self.root / path)
                    violations.append(path.removeprefix(self._prefix))
        if copies:
            text = f"Uncommitted files of yours changed during its run. Your versions are kept {kept.describe(copies)}."
            self.owner.flag(Flag(text, "kept"))
        return captured._replace(violations=violations)

    async def _keep_uncommitted_versions(self, before: Work, after: Work) -> list[Path]:
        """Keeps the uncommitted versions that a run has changed, and returns those that the user should hear of."""
        changes = [each for each in await self.trees.changes(after.base, after.commit) if each.path not in before.paths]
        head = await self.trees.git.commit_of("HEAD") if self._checkout.job_branch else ""
        committed = await self.trees.entries(head, [change.path for change in changes]) if head else {}
        versions = {path: old for path, old, _ in changes if old != committed.get(path)}
        copies = await keep_blobs(self.trees, self.rules.kept, versions) if self._repository else []
        return copies if head else []  # with commits off, what earlier tasks did is uncommitted too

    async def _git_for_hooks(self, head: scratch.Head, tree: str) -> Git:
        users = self._checkout.git
        folder = users.executor.scratch / "git"
        scratch.write(folder, self.root, users, self._checkout.refs, head)
        git = replace(users, repository=Repository(self.root, folder, folder, self._prefix)).at(self.root)
        await git.run("read-tree", tree)
        return git


def is_small_enough_to_watch(folder: Path) -> bool:
    file_count, size = 0, 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not treated_as_ignored(f"{name}/")]
        file_count += len(names)
        size += sum(signature[1] for name in names if (signature := files.signature(Path(parent, name))))
        if file_count > MOST_FILES or size > MOST_BYTES:
            return False
    return True
