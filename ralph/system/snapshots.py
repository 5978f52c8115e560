"""Snapshots of a work tree. Commit, guard, review and rollback all work from the difference between two.

A snapshot is the set of paths that differ from a commit. It is taken with a private index, so neither the
user's staging nor anything that an agent does to the real index has a say in it.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple

from ..model.records import Baseline, Change
from . import files
from .git import Git, GitError

LARGE_FILE_BYTES = 50 * 1024 * 1024

_DEPENDENCIES_AND_CACHES = re.compile(
    r"(^|/)(node_modules|bower_components|\.venv|^venv|__pycache__|\.(pytest|mypy|ruff)_cache|\.tox|\.nox|\.gradle"
    r"|\.next|\.nuxt|\.turbo|\.parcel-cache|\.pnpm-store|\.cache|\.ralph-cache|[^/]+\.egg-info)(/|$)"
    r"|\.(DS_Store|pyc)$"
)
_SECRETS = re.compile(r"(^|/)\.env(?!.*\.(example|sample|template|dist|d\.ts)$)(\.[^/]+)?$")
_INTENT_TO_ADD = "intent-to-add"
_RAW = ("-z", "--no-renames", "--ignore-submodules=dirty")


class Snapshot(NamedTuple):
    head: str
    branch: str
    dirty: dict[str, Change]  # against the baseline's commit
    ignored: list[str]
    passed_over: list[str]  # untracked and not ignored, but never Ralph's to commit


class _Status(NamedTuple):
    head: str
    branch: str
    staged: list[Change]
    edited: list[str]
    deleted: list[str]
    untracked: list[str]
    ignored: list[str]


def _entry(mode: str, name: str) -> str:
    return "" if mode == "000000" else f"{mode} {name}"


def _records(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)


def _raw_changes(listing: str) -> list[Change]:
    parts = listing.split("\0")
    rows = ((path, header[1:].split()) for header, path in zip(parts[::2], parts[1::2]))
    return [Change(path, _entry(row[0], row[2]), _entry(row[1], row[3])) for path, row in rows]


def is_cache(path: str) -> bool:
    return bool(_DEPENDENCIES_AND_CACHES.search(path))


def is_secret(path: str) -> bool:
    return bool(_SECRETS.search(path))


def is_within(path: str, entries: set[str]) -> bool:
    """Entries are files, or folders with a closing slash."""
    return path in entries or any(path[: slash.end()] in entries for slash in re.finditer("/", path))


def difference(before: Mapping[str, Change], after: Mapping[str, Change]) -> list[Change]:
    """From one snapshot to another of the same commit."""
    changes = (
        Change(
            path,
            before[path].new if path in before else after[path].old,
            after[path].new if path in after else before[path].old,
        )
        for path in sorted({*before, *after})
    )
    return [change for change in changes if change.old != change.new]


class Tree:
    """A work tree. `is_own` names Ralph's own files, which no snapshot includes."""

    def __init__(self, git: Git, is_own: Callable[[str], bool], name: str = "task") -> None:
        self.git = git
        self._is_own = is_own
        self._private = git.folder / "ralph"
        self._real_index = git.folder / "index"
        self._user_index = self._private / f"{name}-user.index"
        self._index = self._private / f"{name}.index"
        self.commit_index = self._private / "commit.index"
        self._real_signature: files.Signature | None = None
        self._primed = False
        self.latest: Snapshot | None = None

    def begin(self, head: str = "", known: Baseline | None = None) -> Baseline:
        """The tree as it is now, as a difference from `head` or else from HEAD. `known` saves looking."""
        self._private.mkdir(exist_ok=True)
        self._real_signature = self._index_signature()
        self._copy(self._real_index, self._user_index)
        self._prime()
        if known:
            return known
        status = self._status()
        unfit = [path for path in status.untracked if not self._can_save(path)]
        head = head or status.head or self.git.empty_tree
        baseline = Baseline(str(self.git.root), head, status.branch, left_alone=(*status.ignored, *unfit))
        dirty = self._record(status, baseline).dirty
        return baseline._replace(dirty=tuple(dirty.values()), staged=tuple(status.staged))

    def _index_signature(self) -> files.Signature:
        return files.signature(self._real_index)[:3]  # without the change time, which making a link moves

    def _prime(self) -> None:
        self._copy(self._user_index, self._index)
        self._primed = True

    def commit_everything(self) -> None:
        """For a shadow repository: keeps later snapshots down to what has changed."""
        self.begin()
        self.git.run("update-ref", "HEAD", self.git.commit_tree(self._run("write-tree"), "as found"))
        self._publish(self._index)

    def snapshot(self, baseline: Baseline, fresh: bool = False) -> Snapshot:
        """`fresh` forgets earlier snapshots, so that a new file which is ignored by now drops out."""
        if fresh or not self._primed:
            self._prime()
            # The user's untracked files stay in view even if the agent has git ignore them.
            paths = (self.git.root / change.path for change in baseline.dirty if not change.old)
            self._update([self.git.relative(path) for path in paths if path.is_symlink() or path.is_file()], [])
        self.latest = self._record(self._status(), baseline)
        return self.latest

    def _can_save(self, path: str) -> bool:
        file = self.git.root / path
        readable = file.is_file() and file.stat().st_size < LARGE_FILE_BYTES and os.access(file, os.R_OK)
        return readable or file.is_symlink()

    def _run(self, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> str:
        env = {"GIT_INDEX_FILE": str(index or self._index), "GIT_OPTIONAL_LOCKS": "0"}
        return self.git.run(*arguments, stdin=stdin, env=env)

    def _status(self) -> _Status:
        options = ("--no-ahead-behind", "--no-renames", "-uall", "--ignored=matching", "--ignore-submodules=none")
        rows = self._run("status", "--porcelain=v2", "-z", "--branch", *options).split("\0")
        headers = dict(row[2:].split(" ", 1) for row in rows if row.startswith("# "))
        head = headers["branch.oid"].replace("(initial)", "")
        status = _Status(head, headers["branch.head"], [], [], [], [], [])
        for row in rows:
            if row.startswith(("? ", "! ")) and not self._is_own(path := row[2:]):
                if row[0] == "!" or is_secret(path):
                    status.ignored.append(path)
                elif not is_cache(path):
                    status.untracked.append(path)
            elif row.startswith("u "):
                status.edited.append(row.split(" ", 10)[10])
            elif row.startswith("1 "):
                _, state, submodule, head_mode, index_mode, _, in_head, in_index, path = row.split(" ", 8)
                if state[0] != "." or state[1] == "A":
                    staged = _INTENT_TO_ADD if state[1] == "A" else _entry(index_mode, in_index)
                    status.staged.append(Change(path, _entry(head_mode, in_head), staged))
                if state[1] != "." and not self._is_own(path):
                    (status.deleted if state[1] == "D" else status.edited).append(path)
                if submodule[2:] != "..":  # edits inside it are another repository's
                    status.untracked.append(f"{path}/")
        virtualenvs = {path.removesuffix("pyvenv.cfg") for path in status.untracked if path.endswith("/pyvenv.cfg")}
        return status._replace(
            untracked=[p for p in status.untracked if not (virtualenvs and is_within(p, virtualenvs))]
        )

    def _record(self, status: _Status, baseline: Baseline) -> Snapshot:
        added, passed_over, left_alone = list[str](), list[str](), set(baseline.left_alone)
        for path in status.untracked:
            nested_repository = path.endswith("/")
            (passed_over if nested_repository or is_within(path, left_alone) else added).append(path)
        changes = status.staged
        if self._update(status.edited + added, status.deleted) or status.head != baseline.head:
            changes = _raw_changes(self._run("diff-index", "--cached", *_RAW, baseline.head))
        dirty = {change.path: change for change in changes if not self._is_own(change.path)}
        return Snapshot(status.head, status.branch, dirty, status.ignored, passed_over)

    def _update(self, present: Sequence[str], absent: Sequence[str], index: Path | None = None) -> bool:
        for paths, options in ((absent, ["--force-remove"]), (present, ["--add", "--remove", "--replace"])):
            if paths:
                self._run("update-index", *options, "-z", "--stdin", stdin=_records(paths), index=index)
        return bool(present or absent)

    def _set(self, entries: Mapping[str, str], index: Path | None = None) -> None:
        if entries:
            absent = "0 " + "0" * len(next((e.split()[1] for e in entries.values() if e), "") or self.git.empty_tree)
            lines = (f"{entry or absent}\t{path}" for path, entry in sorted(entries.items(), key=lambda item: item[1]))
            self._run("update-index", "--replace", "-z", "--index-info", stdin=_records(lines), index=index)

    @staticmethod
    def _copy(source: Path, target: Path) -> None:
        """git replaces an index and never edits it, so a link will do. The time must carry over: git compares it
        with each file's to notice an edit within the same second."""
        target.unlink(missing_ok=True)
        try:
            os.link(source, target)
        except OSError:
            if source.exists():
                shutil.copy2(source, target)

    def obstacles(self, changes: Sequence[Change]) -> list[str]:
        """The paths of those changes that would replace something on disk other than their own old side."""
        root, removed = self.git.root, {change.path for change in changes if not change.new}
        index, edited = self._private / "scratch.index", set[str]()
        if expected := {change.path: change.old for change in changes if change.old}:
            # A new index has no skip-worktree or assume-unchanged bit to hide an edit.
            index.unlink(missing_ok=True)
            self._set(expected, index)
            edited = set(self._run("ls-files", "--modified", "-z", index=index).split("\0"))

        def stays(path: Path) -> bool:
            return (path.is_symlink() or path.is_file()) and self.git.relative(path) not in removed

        def is_in_the_way(change: Change) -> bool:
            path = root / change.path
            if change.old:
                return change.path in edited and os.path.lexists(path)
            above = (root / parent for parent in list(Path(change.path).parents)[:-1])
            return any(map(stays, (*above, path))) or (not path.is_symlink() and any(map(stays, path.rglob("*"))))

        return [change.path for change in changes if is_in_the_way(change)]

    def put(self, entries: Mapping[str, str]) -> None:
        """Makes the files on disk match. The caller has saved whatever this replaces."""
        self.remove(path for path, entry in entries.items() if not entry)
        self._set(entries)
        if present := [path for path, entry in entries.items() if entry]:
            self._run("checkout-index", "--force", "-u", "-z", "--stdin", stdin=_records(present))

    def remove(self, paths: Iterable[str]) -> None:
        """Deletes files, and the folders that this leaves empty. Never through a link, which could lead anywhere."""
        for path in map(self.git.root.joinpath, paths):
            if (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent:
                path.unlink()
                with contextlib.suppress(OSError):
                    for folder in path.parents:
                        if len(folder.parts) <= len((self.git.root / self.git.prefix).parts):
                            break
                        folder.rmdir()

    def read(self, entry: str) -> bytes:
        return self.git.output("cat-file", "blob", entry.split()[1]) if entry else b""

    def tree_with(self, base: str, entries: Mapping[str, str]) -> str:
        index = self._private / "scratch.index"
        self._run("read-tree", base, index=index)
        self._set(entries, index)
        return self._run("write-tree", index=index)

    def entries_at(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        wanted = dict.fromkeys(paths, "")
        # A short list is quicker to look up; a long one would not fit on a command line.
        selection = [f":(literal){path}" for path in wanted] if len(wanted) < 200 else []
        for row in self.git.run("ls-tree", "-r", "-z", commit, "--", *selection).split("\0"):
            header, _, path = row.partition("\t")
            if path in wanted:
                wanted[path] = _entry(*header.split()[::2])
        return wanted

    def save_patch(self, changes: Sequence[Change], path: Path) -> None:
        old = self.tree_with(self.git.empty_tree, {change.path: change.old for change in changes if change.old})
        new = self.tree_with(self.git.empty_tree, {change.path: change.new for change in changes if change.new})
        path.parent.mkdir(parents=True, exist_ok=True)
        self.git.run("diff-tree", "-p", "-M", "--binary", f"--output={path}", old, new)

    def merge(self, change: Change, current: str) -> str | None:
        """The entry with `change` applied on top of `current`, or None if they conflict."""
        if current in (change.old, change.new):
            return change.new
        sides = (current, change.old, change.new)
        if not all(side.startswith("100") for side in sides):  # added or deleted on one side, or a link
            return None
        names = [self._private / f"merge-{number}" for number in range(3)]
        for name, side in zip(names, sides):
            name.write_bytes(self.read(side))
        merged = self.git.call("merge-file", "--stdout", *map(str, names))
        if merged.returncode:
            return None
        mode = current[:6] if change.old[:6] == change.new[:6] else change.new[:6]
        return _entry(mode, self.git.run("hash-object", "-w", "--stdin", stdin=merged.stdout))

    def untracked_by_agent(self, baseline: Baseline) -> list[str]:
        """Files that have left the real index but not the disk. Snapshots go by the disk, so they miss that."""
        if self._index_signature() == self._real_signature:
            return []
        users = {change.path for change in baseline.staged}
        gone = _raw_changes(self.git.run("diff-index", "--cached", "--diff-filter=D", *_RAW, baseline.head))
        return [path for path, _, _ in gone if path not in users and os.path.lexists(self.git.root / path)]

    def rewind(self, head: str, moved_to: str) -> None:
        """Takes an agent's commits off the branch and its staging out of the index. Files stay as they are."""
        if moved_to != head:
            undo = ("-d", "HEAD") if head == self.git.empty_tree else ("HEAD", head)
            self.git.run("update-ref", "-m", "ralph: fold the agent's commits", *undo)
        if self._index_signature() != self._real_signature:
            self._publish(self._user_index)

    def prepare_commit(self, baseline: Baseline, changes: Sequence[Change], own_files: Sequence[str]) -> None:
        """Builds `commit_index`: the baseline's commit, the changes and Ralph's own files, and nothing else."""
        self._copy(self._index, self.commit_index)
        if not self.commit_index.exists():
            self._run("read-tree", "--empty", index=self.commit_index)
        ours = {change.path for change in changes}
        users = (*baseline.dirty, *baseline.staged)
        self._set({change.path: change.old for change in users if change.path not in ours}, self.commit_index)
        self._update(own_files, [], self.commit_index)

    def amend_without_extras(self, baseline: Baseline, intended: set[str]) -> bool:
        """A hook may run `git add -A`. Of what it staged, only edits to files that were tracked and clean stay."""
        users = {change.path for change in (*baseline.dirty, *baseline.staged)}
        committed = _raw_changes(self.git.run("diff-tree", "-r", *_RAW, baseline.head, "HEAD"))
        extras = {
            path: old
            for path, old, _ in committed
            if path not in intended and (path in users or not old or not path.startswith(self.git.prefix))
        }
        if not (extras and self.commit_index.exists()):
            return False
        self._set(extras, self.commit_index)
        env = {**self.git.identity, "GIT_INDEX_FILE": str(self.commit_index)}
        self.git.run("commit", "--amend", "--no-edit", "--allow-empty", "--cleanup=verbatim", env=env)
        return True

    def finish_commit(self, baseline: Baseline, committed: set[str]) -> None:
        """Makes the commit's index the real one, with what the user had staged back in it."""
        if not self.commit_index.exists():
            return
        staged = {change.path: change.new for change in baseline.staged if change.path not in committed}
        self._set({path: entry for path, entry in staged.items() if entry != _INTENT_TO_ADD}, self.commit_index)
        if announced := [f":(literal){path}" for path, entry in staged.items() if entry == _INTENT_TO_ADD]:
            with contextlib.suppress(GitError):  # the file is gone
                self._run("add", "--intent-to-add", "--", *announced, index=self.commit_index)
        self._publish(self.commit_index)
        self.commit_index.unlink()

    def _publish(self, index: Path) -> None:
        """Replaces the real index under git's own lock, which an editor's `git status` may hold for a moment."""
        lock = self.git.folder / "index.lock"
        deadline = time.monotonic() + 3
        while True:
            try:
                os.close(os.open(lock, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise GitError("index update", f"{lock} exists; remove it if no git is running") from None
                time.sleep(0.02)
        try:
            if index.exists():
                shutil.copy2(index, lock)
                os.replace(lock, self._real_index)
            else:
                self._real_index.unlink(missing_ok=True)
                lock.unlink()
        except OSError:
            lock.unlink(missing_ok=True)
            raise
        self._real_signature = self._index_signature()
