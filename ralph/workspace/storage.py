"""Where Ralph keeps what no commit holds: private repositories, refs, and versions of files that would be lost."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..errors import GitError, JobBlocked
from ..git.client import Git
from ..git.repository import Repository, call_git
from ..git.trees import Trees, is_regular_file
from ..system import files
from ..system.host import disk
from ..system.paths import encoded, relative_path, slashed
from ..text import numbered, some

_LONGEST_NAME_BYTES = 230


def state_folder(project: Path, name: str) -> Path:
    """Makes a folder that outlasts a reboot: under XDG_STATE_HOME, unless that is unusable or in the project."""
    state_home = os.environ.get("XDG_STATE_HOME", "")
    usual_home, fallback = disk.state_folders()
    usual = Path(state_home if os.path.isabs(state_home) else usual_home, "ralph")
    for candidate in (usual, fallback):
        with contextlib.suppress(OSError):
            if not candidate.resolve().is_relative_to(project):
                candidate.mkdir(mode=0o700, parents=True, exist_ok=True)
                if disk.is_users(candidate):
                    (candidate / name).mkdir(exist_ok=True)
                    return candidate.resolve() / name
    raise JobBlocked(f"Ralph cannot use {usual}. Set XDG_STATE_HOME to a folder of yours outside the project.")


def store_of(project: Path, job_key: str) -> Path:
    """The repository for snapshots with uncommitted files. It is beside the slots, which borrow its objects."""
    return state_folder(project, "slots") / ".stores" / job_key


async def open_store(git: Git, store: Path, repository: Repository | None) -> Git:
    """Returns a git that writes its objects there, and reads the user's too."""
    if not (store / "HEAD").exists():
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        await git.run("init", "--quiet", "--bare", "--template=", "--", str(store))
    if not repository:
        return replace(git, repository=Repository(git.root, store, store, "")).at(git.root)
    files.write(store / "objects/info/alternates", encoded(f"{slashed(git.objects)}\n"))
    return git.with_env({"GIT_OBJECT_DIRECTORY": os.fspath(store / "objects")})


class KeptFiles:
    """The folder kept/ in the job's folder, with versions of files that would otherwise be lost."""

    def __init__(self, folder: Path, on_kept: Callable[[Path], None]) -> None:
        self._folder = folder
        self._on_kept = on_kept

    def keep(self, path: str, source: Path) -> Path:
        """Keeps `source` as a version of the project's `path`. A version that is there already is not kept twice."""
        # With the added ending, no test runner takes the copy of a test for a test.
        names = (self._folder / name for name in numbered(f"{_with_room_for_an_ending(path)}.orig"))
        target = next(name for name in names if not os.path.lexists(name) or same_file(name, source))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.copy(source, target)
        self._on_kept(target)
        return target

    def describe(self, copies: Iterable[Path]) -> str:
        """Says where these copies are, for a flag."""
        return f"in {self._folder}: {some([relative_path(copy, self._folder) for copy in copies])}"


def same_file(one: Path, other: Path) -> bool:
    """Whether two files have the same content and mode."""
    if not (files.is_file_or_link(one) and files.is_file_or_link(other)):
        return False
    if os.lstat(one).st_mode != os.lstat(other).st_mode:
        return False
    if one.is_symlink():
        return os.readlink(one) == os.readlink(other)
    filecmp.clear_cache()  # it goes by size and time, which a file that was put back shares with its former self
    return filecmp.cmp(one, other, shallow=False)


async def keep_blobs(trees: Trees, kept: KeptFiles, entries: Mapping[str, str]) -> list[Path]:
    """Keeps versions that only git has, and returns where each is."""
    blobs = {path: entry for path, entry in entries.items() if is_regular_file(entry)}
    contents, copies = await trees.contents(blobs.values()), []
    with files.temporary_folder(trees.git.executor.scratch) as folder:
        for path, entry in blobs.items():
            (folder / "file").write_bytes(contents[entry])
            copies.append(kept.keep(path, folder / "file"))
    return copies


def _with_room_for_an_ending(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    if len(encoded(name)) <= _LONGEST_NAME_BYTES:
        return path
    return f"{folder}{slash}{name[:40]}-{zlib.crc32(encoded(name)):08x}"


# What `ralph clean` removes


def find_refs(repository: Repository, keys_by_id: dict[str, str]) -> dict[str, list[str]]:
    """Lists Ralph's refs by the key of their job. Format 1 named refs after the job's id alone."""
    found = defaultdict(list)
    for ref in repository.ask("for-each-ref", "--format=%(refname)", "refs/ralph/").split():
        name = ref.split("/")[2]
        keyed = re.fullmatch(r".*-([0-9a-f]{8})", name)
        found[keys_by_id.get(name) or (keyed[1] if keyed else name)].append(ref)
    return found


def other_work_trees(repository: Repository) -> list[Path]:
    lines = repository.ask("worktree", "list", "--porcelain").splitlines()
    roots = [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]
    return [root for root in roots if root != repository.root]


def remove_refs(repository: Repository, refs: list[str]) -> None:
    commands = "".join(f"delete {ref}\n" for ref in refs).encode()
    done = call_git(repository.root, "-c", "core.hooksPath=/dev/null", "update-ref", "--stdin", stdin=commands)
    if done.returncode:
        raise GitError("update-ref", done.stderr.decode(errors="replace"))


def remove_private_files(root: Path, job_key: str) -> None:
    files.remove_folder(state_folder(root, "dependencies") / job_key)
    files.remove_folder(store_of(root, job_key))
