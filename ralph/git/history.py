"""Quick questions about the history of a branch. They need no runner, and change nothing."""

from __future__ import annotations

from collections.abc import Collection

from .repository import Repository


def messages(repository: Repository, start: str, tip: str) -> dict[str, str]:
    """Returns the message of each commit after `start`, oldest first."""
    rows = repository.ask("log", "-z", "--topo-order", "--reverse", "--format=%H %B", f"{start}..{tip}", "--")
    return {commit: text for commit, _, text in (row.partition(" ") for row in rows.split("\0") if row)}


def paths_of(repository: Repository, commits: Collection[str], renames: str = "--no-renames") -> dict[str, list[str]]:
    """Returns the paths that each commit changed. With `--find-renames`, a renamed file goes by its new name alone."""
    if not commits:
        return {}
    options = ("--no-walk", "--ignore-missing", "-m", "--first-parent", "--name-only", renames, "-z", "--stdin")
    rows = repository.ask("log", *options, "--format=%x00%x00%H", stdin="\n".join(commits).encode()).split("\0\0")
    listed = (row.strip("\0").replace("\0\n", "\0", 1).split("\0") for row in rows if row.strip("\0"))
    return {commit: paths for commit, *paths in listed}


def differing(repository: Repository, old: str, new: str) -> set[str]:
    return set(repository.ask("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new, "--").split("\0")[:-1])


def is_by_ralph(repository: Repository, commit: str) -> bool:
    return "\nRalph-Job: " in repository.ask("log", "-1", "--format=%B", commit, "--")


def default_branch(repository: Repository) -> str:
    remote_head = repository.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    names = filter(None, (remote_head.removeprefix("refs/remotes/origin/"), "main", "master"))
    return next(filter(repository.has_branch, names), "")


def newest_of(repository: Repository, branch: str) -> str:
    """Returns the ref of a branch, or of its upstream if the user has fetched more than they have pulled."""
    ref = f"refs/heads/{branch}"
    row = repository.ask("for-each-ref", "--format=%(upstream) %(upstream:trackshort)", ref)
    upstream, _, track = row.partition(" ")
    return upstream if track == "<" else ref
