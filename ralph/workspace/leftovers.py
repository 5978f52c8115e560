"""What jobs keep outside their folders: refs, slots, dependencies, and private files in git's folder."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ..system import files
from ..system.repository import GitError, Repository, call_git
from .lasting import lasting_folder
from .worktree import is_worktree_of, worktrees_named

# These hold only copies of what is elsewhere.
_DISPENSABLE_REF = re.compile(r"/_queued/")


@dataclass
class Leftovers:
    """Of one job."""

    refs: list[str] = field(default_factory=list)
    slots: list[Path] = field(default_factory=list)

    @property
    def refs_with_work(self) -> list[str]:
        return [ref for ref in self.refs if not _DISPENSABLE_REF.search(ref)]


def find(repository: Repository, keys_by_id: dict[str, str]) -> dict[str, Leftovers]:
    """By the key of their job. Format 1 named refs after the job's id alone."""
    found: dict[str, Leftovers] = defaultdict(Leftovers)
    for ref in repository.ask("for-each-ref", "--format=%(refname)", "refs/ralph/").split():
        name = ref.split("/")[2]
        keyed = re.fullmatch(r".*-([0-9a-f]{8})", name)
        found[keys_by_id.get(name) or (keyed[1] if keyed else name)].refs.append(ref)
    for root in worktrees_named(repository, "ralph-*"):
        if named := re.fullmatch(r"ralph-([0-9a-f]+)-[0-9a-f]+", root.name):
            found[named[1]].slots.append(root)
    return found


def other_work_trees(repository: Repository) -> list[Path]:
    lines = repository.ask("worktree", "list", "--porcelain").splitlines()
    roots = [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]
    return [root for root in roots if root != repository.root]


def remove(repository: Repository, leftovers: Leftovers) -> None:
    if leftovers.refs:
        commands = "".join(f"delete {ref}\n" for ref in leftovers.refs).encode()
        done = call_git(repository.root, "-c", "core.hooksPath=/dev/null", "update-ref", "--stdin", stdin=commands)
        if done.returncode:
            raise GitError("update-ref", done.stderr.decode(errors="replace"))
    for root in leftovers.slots:
        git_folder = repository.common / "worktrees" / root.name
        if is_worktree_of(root, git_folder):
            files.remove_folder(root)
        files.remove_folder(git_folder)


def remove_private_files(workspace: Path, repository: Repository | None, job_key: str) -> None:
    for kind in ("dependencies", "folders"):
        files.remove_folder(lasting_folder(workspace, kind) / job_key)
    if repository:
        files.remove_folder(repository.folder / "ralph" / job_key)
