"""HEAD and the job's branch."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..model.errors import RalphError
from ..model.text import one_line
from ..system.git import Git
from ..system.paths import decoded
from .baseline import Branch

_OPERATION_FILES = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_OPERATION_REFS = {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}


class Position(NamedTuple):
    head: str  # empty in a repository without commits
    branch: str  # empty if HEAD is detached


def branch_ref(branch: str) -> str:
    return f"refs/heads/{branch}" if branch else "HEAD"


async def list_branches(git: Git) -> tuple[Branch, ...]:
    lines = (await git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads")).splitlines()
    return tuple(Branch(*line.split(" ", 1)) for line in lines)


async def position(git: Git) -> Position:
    lines = (await git.ask("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")).splitlines()
    if not lines:
        return Position("", await git.branch())
    return Position(lines[0], "" if lines[1] == "HEAD" else lines[1].removeprefix("refs/heads/"))


async def unfinished_operation(git: Git) -> str:
    """Such as "rebase". Empty if there is none."""
    folder = git.repository.folder
    for file, name in {**_OPERATION_FILES, **_OPERATION_REFS}.items():
        if os.path.exists(folder / file):
            return name
    if (folder / "reftable").is_dir():  # there, refs are not files
        for ref, name in _OPERATION_REFS.items():
            if await git.commit_of(ref):
                return name
    return ""


async def create_and_enter(git: Git, name: str, now: Position) -> None:
    """Leaves the files and the index as they are."""
    await git.run(
        "update-ref", "--create-reflog", "-m", "branch: Created from HEAD", f"refs/heads/{name}", now.head, ""
    )
    # `git switch -` finds the previous branch by this very wording.
    reason = f"checkout: moving from {now.branch or now.head} to {name}"
    await git.run("symbolic-ref", "-m", reason, "HEAD", f"refs/heads/{name}")


async def switch_to(git: Git, name: str) -> None:
    done = await git.call("checkout", "--quiet", "--no-overwrite-ignore", name, "--")
    if done.code != 0:
        why = one_line(decoded(done.stderr).removeprefix("error: "), 500)
        raise RalphError("branch_clash", f"Cannot switch to the branch {name}, so nothing was run. git says: {why}")


async def make_first_commit(git: Git) -> None:
    commit = await git.commit_tree(await git.run("mktree"), "chore: start the repository")
    await git.run("update-ref", "HEAD", commit, "")
