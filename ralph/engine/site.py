"""The work tree in which a task is worked, and the task's changes to it."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from ..checks import guard
from ..checks.guard import Objection
from ..model.job import Task
from ..model.records import Baseline, Change
from ..model.text import some, unique
from ..system import files
from ..system.snapshots import Snapshot, Tree, difference, is_cache, is_secret, is_within
from . import shelf
from .branch import require_branch
from .session import Session

_PROTECTED = "this path is protected, so the change was undone"


class Site:
    """`tree` is None only where no snapshot can be taken: without git, or in a huge plain folder."""

    def __init__(self, session: Session, task: Task, tree: Tree | None) -> None:
        self.session = session
        self.task = task
        self.tree = tree
        self.is_worktree = tree is not session.tree
        self.prefix = tree.git.prefix if tree else ""
        self.folder = tree.git.root / self.prefix if tree else session.workspace
        self._unseen: dict[Path, bytes] = {}
        self._since = time.time()

    @property
    def local_changes(self) -> list[Change]:
        return [change._replace(path=change.path.removeprefix(self.prefix)) for change in self.task.changes]

    @property
    def evidence_folder(self) -> Path:
        return self.session.folder.run(self.task.runs[-1]) if self.task.runs else self.session.folder.path / "artifacts"

    def begin(self) -> None:
        """Takes the baseline. What the task has done so far stays its own; the rest of the tree is the user's."""
        task, tree, commits = self.task, self.tree, self.session.options.commit
        if not tree:
            return
        earlier = task.baseline
        known = None if self.is_worktree else self.session.just_committed()
        baseline = tree.begin(earlier.head if earlier and not commits else "", known)
        if commits and not self.is_worktree:
            require_branch(self.session, baseline.branch)
        if earlier:
            ours = {change.path for change in task.changes}
            shared = [change for change in earlier.dirty if change.path in ours]
            if shared and earlier.head != baseline.head:
                committed = tree.entries_at(baseline.head, (change.path for change in shared))
                shared = [change for change in shared if committed[change.path] == change.old]
            baseline = baseline._replace(
                dirty=(*(change for change in baseline.dirty if change.path not in ours), *shared),
                left_alone=unique(path for path in (*earlier.left_alone, *baseline.left_alone) if path not in ours),
            )
        task.baseline, task.in_flight = baseline, True
        if task.shelved:
            shelf.bring_back(self.session, task, tree, baseline)
        self._unseen = {path: path.read_bytes() for path in self._protected_among(baseline.left_alone)}

    def collect(self, by_checks: bool = False) -> list[Objection]:
        """Works out the task's changes, and undoes what no task may do. Returns the violations."""
        task, tree, baseline = self.task, self.tree, self.task.baseline
        if not (tree and baseline):
            return []
        if (tree.git.folder / "index.lock").exists():
            tree.git.clear_stale_locks(self._since)  # agents kill their own commands on a timeout
        job, snapshot = self.session.job, tree.snapshot(baseline, fresh=not by_checks)
        if job.options.commit:
            self._fold_commits(tree, baseline, snapshot)
        before = baseline.dirty_by_path()
        earlier, found = {change.path for change in task.changes}, difference(before, snapshot.dirty)
        # Snapshots keep untracked files in view even once they are ignored. Then they are not to be committed.
        ignored = tree.git.ignored_among([c.path for c in found if c.path in before and not before[c.path].old])
        ours, outside, leftovers, wiped, forbidden = (list[Change]() for _ in range(5))
        for change in found:
            path = change.path
            if job.options.commit and path not in snapshot.dirty:
                # Uncommitted work, gone by `git clean`, `stash` or `checkout`.
                (leftovers if self.is_worktree or path in job.made_by_checks else wiped).append(change)
            elif not path.startswith(self.prefix):
                outside.append(change)
            elif self._is_protected(path):
                forbidden.append(change)
            elif path in ignored or (by_checks and path not in earlier and (not change.old or path in before)):
                leftovers.append(change)
            else:
                # A worktree's uncommitted files come from --setup-cmd, and the branch has not got them.
                ours.append(snapshot.dirty[path] if self.is_worktree else change)
        if not self.is_worktree:
            job.made_by_checks = unique((*job.made_by_checks, *(c.path for c in leftovers if not c.old)))[-1000:]
        for name, changes in (("outside", outside), ("undone", forbidden)):
            if changes:
                tree.save_patch(changes, self.evidence_folder / f"{name}{'-by-checks' * by_checks}.patch")
        tree.put({change.path: change.old for change in (*forbidden, *wiped)})
        # From here on these count as having been there before, which keeps them out of the commit.
        for change in (*outside, *leftovers):
            before.pop(change.path, None)
            before.update({change.path: snapshot.dirty[change.path]} if change.path in snapshot.dirty else {})
        task.baseline, task.changes = baseline._replace(dirty=tuple(before.values())), tuple(ours)
        self._report(baseline, snapshot, outside, wiped)
        paths = [change.path for change in forbidden] + self._restore_unseen(baseline, snapshot)
        return [Objection(path.removeprefix(self.prefix), _PROTECTED) for path in paths]

    def _fold_commits(self, tree: Tree, baseline: Baseline, snapshot: Snapshot) -> None:
        if self.is_worktree and snapshot.branch != baseline.branch:
            tree.git.run("update-ref", "--no-deref", "HEAD", baseline.head)
        elif not self.is_worktree:
            require_branch(self.session, snapshot.branch)
            # The reflog can be fooled, so it decides what is reported and not what stays on the branch.
            if snapshot.head != baseline.head and tree.git.before_agent_commits(baseline.branch) != baseline.head:
                self._flag("Commits made during the run, perhaps yours, were folded in. Their tip", [snapshot.head])
        if any(path.endswith(".gitignore") for path in snapshot.dirty):
            self._flag("Still tracked; run `git rm --cached` yourself", tree.untracked_by_agent(baseline))
        tree.rewind(baseline.head, snapshot.head)

    def _report(self, baseline: Baseline, snapshot: Snapshot, outside: list[Change], wiped: list[Change]) -> None:
        left_alone = set(baseline.left_alone)
        nested = [path for path in snapshot.passed_over if not is_within(path, left_alone)]
        # Only where the task changed the rules: otherwise these are just the user's large files.
        rewrote = any(change.path.endswith(".gitignore") for change in self.task.changes)
        exposed = [path for path in snapshot.passed_over if rewrote and path not in nested]
        self._flag("Changed outside the workspace, and not committed", [change.path for change in outside])
        self._flag("Uncommitted work of yours was wiped, and Ralph put it back", [change.path for change in wiped])
        self._flag("Changes in nested git repositories are not committed", nested)
        self._flag("No longer ignored by git, and not committed", exposed)
        if self.is_worktree:
            secrets = (path for path in snapshot.ignored if is_secret(path) and not is_within(path, left_alone))
            self.task.strays = unique((*self.task.strays, *nested, *secrets))

    def _flag(self, finding: str, names: Sequence[str]) -> None:
        if names and (flag := f"{finding}: {some(names)}.") not in self.task.flags:
            self.task.flag(flag)
            self.session.say(f"  {flag}", "notice")

    def _is_protected(self, path: str) -> bool:
        local = path.removeprefix(self.prefix)
        return local in self.session.paperwork.protected_files or guard.matches(local, self.session.options.protect)

    def _protected_among(self, ignored: Sequence[str]) -> list[Path]:
        """Protected files that snapshots do not see. An ignored folder is searched only if it is protected whole."""
        root = self.tree.git.root if self.tree else self.folder
        inside = (name for name in ignored if name.startswith(self.prefix) and not is_cache(name))
        names = [name for name in inside if self._is_protected(name + "*" * name.endswith("/"))]
        paths = (path for name in names for path in ((root / name).rglob("*") if name.endswith("/") else [root / name]))
        return [path for path in paths if path.is_file() and path.stat().st_size < 1024 * 1024]

    def _restore_unseen(self, baseline: Baseline, snapshot: Snapshot) -> list[str]:
        root, known = Path(baseline.root), set(baseline.left_alone)
        # Of new ignored files only these: the rest are caches that a test run leaves in a protected folder.
        settings = (path for path in snapshot.ignored if os.path.basename(path).startswith((".env", "ralph.json")))
        new = self._protected_among([path for path in settings if not is_within(path, known)])
        changed = [path for path, content in self._unseen.items() if not path.is_file() or path.read_bytes() != content]
        for path in (*new, *changed):
            if path.is_file():
                shutil.copyfile(path, self.evidence_folder / f"undone-{path.name}")
            if path in self._unseen:
                files.rewrite(path, self._unseen[path])
            else:
                path.unlink()
        return [os.path.relpath(path, root) for path in (*new, *changed)]
