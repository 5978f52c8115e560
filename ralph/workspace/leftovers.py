"""What jobs keep outside their folders: refs, dependencies and snapshots."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from ..git.repository import GitError, Repository, call_git
from ..system import files
from .lasting import lasting_folder
from .workspaces import store_of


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
    files.remove_folder(lasting_folder(root, "dependencies") / job_key)
    files.remove_folder(store_of(root, job_key))
