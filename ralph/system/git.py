"""Calling git, and the few things that Ralph does to refs."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from ..model.errors import RalphError
from ..model.text import one_line
from .processes import environment

AGENT_REFLOG_ACTION = "ralph-agent"

# Maintenance and fsmonitor would leave daemons behind. safecrlf would make a snapshot fail on mixed line ends.
_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false", "core.safecrlf=false", "color.ui=false")
_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


class GitError(RalphError):
    def __init__(self, command: str, output: str) -> None:
        super().__init__("git_failed", f"git {command} failed: {one_line(output, 600)}")


@cache
def program() -> str | None:
    return shutil.which("git")


class Git:
    """One work tree. `prefix` is the workspace's path within it: empty, or ending in a slash."""

    def __init__(self, root: Path, folder: Path, common: Path, prefix: str, env: Mapping[str, str]) -> None:
        self.root = root
        self.folder = folder
        self.common = common
        self.prefix = prefix
        self.env = env

    def argv(self, *arguments: str, hooks: bool = False) -> list[str]:
        settings = _SETTINGS if hooks else (*_SETTINGS, "core.hooksPath=/dev/null")
        return [program() or "git", *(part for setting in settings for part in ("-c", setting)), *arguments]

    def call(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        # Its own session keeps Ctrl-C from cutting a git command in half.
        return subprocess.run(
            self.argv(*arguments),
            cwd=self.root,
            env={**self.env, "LC_ALL": "C", **(env or {})},
            input=stdin,
            capture_output=True,
            start_new_session=True,
        )

    def output(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        done = self.call(*arguments, stdin=stdin, env=env)
        if done.returncode:
            raise GitError(arguments[0], os.fsdecode(done.stderr or done.stdout))
        return done.stdout

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.output(*arguments, stdin=stdin, env=env)).rstrip("\n")

    def ask(self, *arguments: str) -> str:
        """The output, or nothing if git says no."""
        done = self.call(*arguments)
        return "" if done.returncode else os.fsdecode(done.stdout).rstrip("\n")

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    def commit_of(self, name: str) -> str:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def branch(self) -> str:
        return self.ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")

    def tracks(self, path: Path) -> bool:
        return bool(self.ask("ls-files", "--", f":(literal){self.relative(path)}"))

    def ignores(self, path: Path) -> bool:
        return bool(self.ignored_among([self.relative(path)]))

    def ignored_among(self, paths: Sequence[str]) -> set[str]:
        names = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        found = self.call("check-ignore", "-z", "--stdin", stdin=names).stdout if paths else b""
        return {name.removeprefix("./") for name in os.fsdecode(found).split("\0") if name}

    @cached_property
    def _hooks_folder(self) -> Path:
        argv = self.argv("rev-parse", "--git-path", "hooks", hooks=True)
        path = subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True).stdout
        return self.root / os.fsdecode(path).rstrip("\n")

    def hooks(self) -> list[str]:
        names = os.listdir(self._hooks_folder) if self._hooks_folder.is_dir() else []
        return [name for name in names if "." not in name and os.access(self._hooks_folder / name, os.X_OK)]

    def unfinished_operation(self) -> str:
        return next((name for file, name in _UNFINISHED.items() if os.path.exists(f"{self.folder}/{file}")), "")

    @cached_property
    def empty_tree(self) -> str:
        return self.run("mktree")

    @cached_property
    def identity(self) -> dict[str, str]:
        """The environment that lets git commit under Ralph's name where the user has set none."""
        return {
            f"GIT_{role}_{part}": value
            for role in ("AUTHOR", "COMMITTER")
            if not self.ask("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT")
            for part, value in (("NAME", "Ralph"), ("EMAIL", "ralph@localhost"))
        }

    def commit_tree(self, tree: str, message: str, *parents: str) -> str:
        links = (part for parent in parents for part in ("-p", parent))
        return self.run("commit-tree", "--no-gpg-sign", *links, tree, stdin=message.encode(), env=self.identity)

    def is_branch_name(self, name: str) -> bool:
        plain = name.isprintable() and not name.startswith("-") and name not in ("HEAD", "@")
        return plain and not self.call("check-ref-format", f"refs/heads/{name}").returncode

    def has_branch(self, name: str) -> bool:
        return bool(self.commit_of(f"refs/heads/{name}"))

    def point_head_at(self, name: str) -> None:
        """Leaves the files and the index as they are."""
        self.run("symbolic-ref", "-m", f"checkout: moving to {name}", "HEAD", f"refs/heads/{name}")

    def agent_branched_off(self, name: str) -> bool:
        """HEAD is ahead of the branch or level with it, and an agent was the last to move it."""
        moved_by = self.ask("log", "-g", "-1", "--no-show-signature", "--format=%gs", "HEAD", "--")
        is_ahead = not self.call("merge-base", "--is-ancestor", f"refs/heads/{name}", "HEAD").returncode
        return is_ahead and moved_by.startswith(AGENT_REFLOG_ACTION)

    def switch_to(self, name: str) -> None:
        if (done := self.call("checkout", "--quiet", "--no-overwrite-ignore", name, "--")).returncode:
            why = one_line(os.fsdecode(done.stderr).removeprefix("error: "), 500)
            raise RalphError("branch_clash", f"Cannot switch to the branch {name}, so nothing was run. git says: {why}")

    def before_agent_commits(self, branch: str) -> str:
        """The branch without the moves that an agent made last. After a kill, the user may have committed too."""
        reflog = self.ask("log", "-g", "--no-show-signature", "--format=%H %gs", f"refs/heads/{branch}", "--")
        entries = (line.partition(" ") for line in reflog.split("\n"))
        return next((commit for commit, _, action in entries if not action.startswith(AGENT_REFLOG_ACTION)), "")

    def add_worktree(self, root: Path) -> Git:
        self.run("worktree", "add", "--quiet", "--detach", "--", str(root), "HEAD")
        return self.worktree(root)

    def worktree(self, root: Path) -> Git:
        return Git(root, self.common / "worktrees" / root.name, self.common, self.prefix, self.env)

    def remove_worktree(self, root: Path) -> None:
        # Not `git worktree remove`, which refuses a half-made one, nor `prune`, which would take the user's too.
        shutil.rmtree(root, ignore_errors=True)
        shutil.rmtree(self.worktree(root).folder, ignore_errors=True)

    def clear_stale_locks(self, since: float) -> None:
        """Removes the locks that a killed git left. A git that is still alive releases its own in the meantime."""
        found = [*self.folder.glob("*.lock"), *self.common.glob("*.lock"), *self.common.glob("refs/**/*.lock")]
        deadline = time.monotonic() + 1
        while any(lock.exists() for lock in found) and time.monotonic() < deadline:
            time.sleep(0.05)
        for lock in found:
            if lock.exists() and since - 1 <= lock.stat().st_ctime < time.time() - 0.9:
                lock.unlink()


def find_repository(workspace: Path) -> Git | None:
    if not program():
        return None
    probe = Git(workspace, workspace, workspace, "", environment())
    done = probe.call("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-prefix")
    if done.returncode:
        if b"not a git repository" in done.stderr:
            return None
        raise GitError("rev-parse", os.fsdecode(done.stderr))
    root, folder, common, prefix = os.fsdecode(done.stdout).split("\n")[:4]
    git = Git(Path(root), Path(folder), (workspace / common).resolve(), prefix, probe.env)
    # A folder that an outer repository ignores is not part of it.
    return None if prefix and git.ignores(workspace) else git


def shadow_repository(workspace: Path, folder: Path, env: Mapping[str, str]) -> Git:
    """A throwaway repository kept outside a plain folder, so that snapshots work there too."""
    Git(workspace, folder, folder, "", env).run("init", "--quiet", "--bare", "--template=", "--", str(folder))
    return Git(workspace, folder, folder, "", {**env, "GIT_DIR": str(folder), "GIT_WORK_TREE": str(workspace)})
