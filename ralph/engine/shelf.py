"""Taking a task's unfinished work out of the tree, and bringing it back."""

from __future__ import annotations

import os
import shutil
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..model.job import Task
from ..model.records import Baseline, Change
from ..model.text import one_line, slug, some
from ..reporting.summary import restore_command
from ..system.git import Git
from ..system.snapshots import Tree
from .session import Session

_SUBMODULE_MODE = "160000"


def park(session: Session, task: Task) -> None:
    """Saves the changes under refs/ralph/, and only then removes them. Can be repeated after a crash."""
    tree, baseline = session.tree, task.baseline
    if not (tree and baseline):
        return
    if task.changes:
        saved = tree.tree_with(baseline.head, {change.path: change.new for change in task.changes})
        commit = tree.git.commit_tree(saved, f"Unverified work on {task.label}", baseline.head)
        task.parked_ref = f"refs/ralph/{session.job.id}/{_file_name(task)}"
        tree.git.run("update-ref", "--create-reflog", task.parked_ref, commit)
        task.shelved = True
        session.save()
    if baseline.root == str(tree.git.root):
        tree.put({change.path: change.old for change in task.changes})
    vacate(session, task)
    if task.changes and task.status != "pending":
        paths = some([change.path for change in task.changes])
        session.say(f"  {task.id} set aside: {paths}\n  To get it back yourself: {restore_command(task)}")


def vacate(session: Session, task: Task) -> None:
    if session.git and task.baseline and task.baseline.root != str(session.git.root):
        session.worktrees.pop(task.id, None)
        if (root := Path(task.baseline.root)).parent == Path(session.runner.scratch):
            folder = _artifact(session, task)
            _rescue_submodule_commits(task, session.git.worktree(root), folder)
            _rescue_strays(task, root, folder)
            session.git.remove_worktree(root)
    task.baseline, task.in_flight = None, False


def _rescue_submodule_commits(task: Task, git: Git, folder: Path) -> None:
    """A worktree has its own clone of each submodule, which may hold the only copy of the new commit."""
    for path, _, new in task.changes:
        if new.startswith(_SUBMODULE_MODE) and (git.root / path / ".git").exists():
            bundle = folder / f"{path}.bundle"
            bundle.parent.mkdir(parents=True, exist_ok=True)
            git.run("-C", str(git.root / path), "bundle", "create", str(bundle), "HEAD")
            task.flag(f"If the new commit of the submodule {one_line(path)} is not upstream, fetch it from {bundle}.")


def _rescue_strays(task: Task, root: Path, folder: Path) -> None:
    if paths := [path for path in task.strays if os.path.lexists(root / path) and not (folder / path).exists()]:
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(root / path, folder / path)
        task.flag(f"Made in its worktree and not committed, so kept in {folder}: {some(paths)}.")
    task.strays = ()


def _artifact(session: Session, task: Task, suffix: str = "") -> Path:
    return session.folder.path / "artifacts" / f"{_file_name(task)}-attempt-{task.attempts}{suffix}"


def _file_name(task: Task) -> str:
    name = slug(task.id)
    return name if name.upper() == task.id else f"{name}-{zlib.crc32(task.id.encode()):08x}"


def transplant(tree: Tree, changes: Sequence[Change], current: Mapping[str, str]) -> tuple[list[Change], list[Change]]:
    """The changes as they apply to files that are now `current`, and those that conflict."""
    merged = {change: tree.merge(change, current[change.path]) for change in changes}
    applied = [Change(change.path, current[change.path], new) for change, new in merged.items() if new is not None]
    return applied, [change for change, new in merged.items() if new is None]


def bring_back(session: Session, task: Task, tree: Tree, baseline: Baseline) -> None:
    """No conflict marker is ever written: a file that conflicts stays as it is, and the agent gets a patch."""
    dirty = baseline.dirty_by_path()
    committed = tree.entries_at(baseline.head, (change.path for change in task.changes))
    current = {path: dirty[path].new if path in dirty else entry for path, entry in committed.items()}
    applied, conflicts = transplant(tree, task.changes, current)
    in_the_way = set(tree.obstacles(applied))
    applied = [change for change in applied if change.path not in in_the_way]
    if conflicts := conflicts + [change for change in task.changes if change.path in in_the_way]:
        patch = _artifact(session, task, ".patch")
        tree.save_patch(conflicts, patch)
        session.store.keep(patch)
        task.last_failure = (
            f"{task.last_failure}\n\nYour earlier changes are in the tree, except those to "
            f"{some([change.path for change in conflicts], 30)}, which changed in the meantime. Make them "
            f"again on top of what is there now, and keep what others added. They are in this patch: {patch}"
        ).strip()
    # Work that is in the tree already, because the user restored it, is still the task's.
    originals = {change.path: change.old for change in task.changes}
    for change in applied:
        if change.old == change.new and originals[change.path] == committed[change.path]:
            dirty.pop(change.path, None)
    tree.put({change.path: change.new for change in applied if change.old != change.new})
    applied = [change if change.path in dirty else change._replace(old=committed[change.path]) for change in applied]
    task.baseline, task.shelved = baseline._replace(dirty=tuple(dirty.values())), False
    task.changes = tuple(change for change in applied if change.old != change.new)
