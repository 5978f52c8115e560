"""What jobs keep outside their folders: refs, dependencies and snapshots."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ..errors import JobBlocked
from ..git.client import Git
from ..git.repository import GitError, Repository, call_git
from ..system import files
from ..system.host import disk
from ..system.paths import encoded, slashed


def find_refs(repository: Repository, keys_by_id: dict[str, str]) -> dict[str, list[str]]:
    """By the key of their job. Format 1 named refs after the job's id alone."""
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


def state_folder(project: Path, name: str) -> Path:
    """In the user's state folder, unless a locked-down machine gives them none, or it lies in the project."""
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
