"""Where a git repository is, the quick questions that a command asks of it, and the lock on its index."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..errors import GitError
from ..system import files
from ..system.host import programs
from ..system.paths import decoded, relative_path
from ..system.shell import environment

_TIMEOUT_SECONDS = 60
_OWN_LOCK = b"Held by Ralph "
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "core.longpaths=true", "-c", "log.showSignature=false")


@cache
def git_program() -> str | None:
    return programs.find("git")


def call_git(folder: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            [git_program() or "git", *_SETTINGS, *arguments],
            cwd=folder,
            env={**environment(), "LC_ALL": "C"},
            input=stdin,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GitError(arguments[0], f"it did not end within {_TIMEOUT_SECONDS}s") from None


@dataclass(frozen=True)
class Repository:
    """One work tree of a repository."""

    root: Path
    folder: Path  # its git folder, usually ROOT/.git
    common: Path  # the git folder that all work trees share
    prefix: str  # the workspace's path from the root: empty, or ending in a slash

    def ask(self, *arguments: str, stdin: bytes = b"") -> str:
        """The output, or nothing if git says no."""
        done = call_git(self.root, *arguments, stdin=stdin)
        return "" if done.returncode else decoded(done.stdout).rstrip("\n")

    def relative(self, path: Path) -> str:
        return relative_path(path, self.root)

    def branch(self) -> str:
        return self.ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")

    def tip(self, branch: str) -> str:
        """The branch's commit, or nothing if there is no such branch."""
        return self.ask("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}")

    def has_branch(self, name: str) -> bool:
        return bool(self.tip(name))

    def is_branch_name(self, name: str) -> bool:
        is_plain = name.isprintable() and not name.startswith("-") and name not in ("HEAD", "@")
        return is_plain and bool(
            self.ask("check-ref-format", "--normalize", f"refs/heads/{name}") == f"refs/heads/{name}"
        )

    def tracks(self, path: Path) -> bool:
        return bool(self.ask("ls-files", "--", f":(literal){self.relative(path)}"))

    def ignores(self, path: Path) -> bool:
        return bool(self.ask("check-ignore", "--", f"./{self.relative(path)}"))


def find_repository(workspace: Path) -> Repository | None:
    if not git_program():
        return None
    done = call_git(
        workspace, "rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-prefix"
    )
    if done.returncode:
        if b"not a git repository" in done.stderr:
            return None
        raise GitError("rev-parse", decoded(done.stderr))
    root, folder, common, prefix = decoded(done.stdout).split("\n")[:4]
    repository = Repository(Path(root), Path(folder), (workspace / common).resolve(), prefix)
    # A folder that an outer repository ignores is not part of it.
    return None if prefix and repository.ignores(workspace) else repository


def config_text(settings: Iterable[tuple[str, str]]) -> str:
    """A config file with these keys and values."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines += [f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]", f"{name} = {_quoted(value)}"]
    return "".join(f"{line}\n" for line in lines)


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


# While Ralph has the lock on the user's index, no git can stage, commit or switch in that work tree.


def index_lock_path(repository: Repository) -> Path:
    return repository.folder / "index.lock"


@contextlib.contextmanager
def trying_index_lock(repository: Repository, token: str) -> Iterator[bool]:
    """Gives whether it got the lock. The runner's token in it tells the watchdog whose it is."""
    path = index_lock_path(repository)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        yield False
        return
    try:
        path.write_bytes(_OWN_LOCK + token.encode())
        yield True
    finally:
        files.unlink(path)


def remove_dead_runners_locks(repository: Repository, ref_prefix: str) -> None:
    """Removes the locks that a killed runner left. Only the runner that now has the work tree may call this."""
    with contextlib.suppress(FileNotFoundError):
        with open(index_lock_path(repository), "rb") as lock:
            is_ralphs = lock.read(len(_OWN_LOCK)) == _OWN_LOCK
        if is_ralphs:
            files.unlink(index_lock_path(repository))
    for path in repository.common.glob(f"{ref_prefix}/**/*.lock"):
        files.unlink(path)  # nobody but this job's runner writes these refs
