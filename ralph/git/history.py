"""Quick questions about what has become of a job's branch. They need no runner, and change nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .repository import Repository

_MOST_COMMITS_TO_COMPARE = 30


class Lag(NamedTuple):
    """Of a branch, behind the one that it began from."""

    commits: int
    is_merged: bool


def messages(repository: Repository, start: str, tip: str) -> dict[str, str]:
    """By commit, oldest first."""
    rows = repository.ask("log", "-z", "--topo-order", "--reverse", "--format=%H %B", f"{start}..{tip}", "--")
    return {commit: text for commit, _, text in (row.partition(" ") for row in rows.split("\0") if row)}


def paths_of(repository: Repository, commits: Iterable[str]) -> dict[str, list[str]]:
    """What each one changed. Those that git no longer has are left out."""
    options = ("--no-walk", "--ignore-missing", "--name-only", "--no-renames", "-z", "--format=%x00%x00%H", "--stdin")
    names = "".join(f"{commit}\n" for commit in commits)
    rows = repository.ask("log", *options, stdin=names.encode()).split("\0\0") if names else []
    listed = (row.strip("\0").replace("\0\n", "\0", 1).split("\0") for row in rows if row.strip("\0"))
    return {commit: paths for commit, *paths in listed}


def differing(repository: Repository, old: str, new: str, with_renames: bool = True) -> set[str]:
    selection = ("--no-renames",) if with_renames else ("--find-renames", "--diff-filter=r")
    return set(repository.ask("diff-tree", "-r", "-z", "--name-only", *selection, old, new, "--").split("\0")[:-1])


def is_by_ralph(repository: Repository, commit: str) -> bool:
    return "\nRalph-Job: " in repository.ask("log", "-1", "--format=%B", commit, "--")


def default_branch(repository: Repository) -> str:
    remote_head = repository.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    names = filter(None, (remote_head.removeprefix("refs/remotes/origin/"), "main", "master"))
    return next(filter(repository.has_branch, names), "")


def newest_of(repository: Repository, branch: str) -> str:
    """The ref of a branch, or of its upstream if the user has fetched more than they have pulled."""
    ref = f"refs/heads/{branch}"
    upstream, _, track = repository.ask("for-each-ref", "--format=%(upstream) %(upstream:trackshort)", ref).partition(
        " "
    )
    return upstream if track == "<" else ref


def lag(repository: Repository, tip: str, base: str) -> Lag:
    """A squashed or rebased branch counts as merged if the base once had every file just as the branch has it."""
    fork, count = repository.ask("merge-base", tip, base), repository.ask("rev-list", "--count", f"{tip}..{base}", "--")
    if not fork or count in ("", "0"):
        return Lag(0, False)
    if fork == tip:
        return Lag(int(count), True)
    own = differing(repository, fork, tip)
    touched = paths_of(repository, repository.ask("rev-list", "--reverse", f"{fork}..{base}", "--").split())
    candidates = [commit for commit, paths in touched.items() if own.intersection(paths)][-_MOST_COMMITS_TO_COMPARE:]
    return Lag(int(count), any(own.isdisjoint(differing(repository, tip, commit)) for commit in candidates))
