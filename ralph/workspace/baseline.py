"""What a workspace held when it was opened. It is on disk, so that the next runner can repair after a kill."""

from dataclasses import dataclass
from typing import NamedTuple

from ..model.work import Change


class SavedFile(NamedTuple):
    path: str  # a folder ends in a slash
    signature: tuple[int, ...] = ()  # empty for a file that the user had deleted
    copy: str = ""  # the name of its copy; empty if there is none
    is_ignored: bool = False
    is_byproduct: bool = False  # it was last written during one of the job's runs or checks
    is_tasks: bool = False  # an earlier attempt or task wrote it, perhaps while the user did too
    name_count: int = 0  # of a folder that is too large to save: how many names it holds
    folder: str = ""  # the ignored folder that it is in


class StashEntry(NamedTuple):
    commit: str
    subject: str


class Branch(NamedTuple):
    commit: str
    ref: str


@dataclass(frozen=True)
class Baseline:
    is_open: bool = False
    owner_ref: str = ""  # tells for which task it was opened; empty for the job itself
    head: str = ""  # empty in a repository without commits
    branch: str = ""
    snapshot: str = ""  # a commit of the files as they were
    staged: tuple[Change, ...] = ()
    files: tuple[SavedFile, ...] = ()
    stashes: tuple[StashEntry, ...] = ()
    ignored: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    branches: tuple[Branch, ...] = ()
    # These are carried over from one baseline to the next.
    users_paths: tuple[str, ...] = ()  # uncommitted files that no later edit makes byproducts
    landed: tuple[Change, ...] = ()  # with commits off: what earlier tasks have left in the folder
    byproducts: tuple[SavedFile, ...] = ()  # which stay so, however long ago they were written
    ignored_sources: tuple[str, ...] = ()  # that an agent wrote in a worktree, and that must outlive it
    open_times: tuple[float, ...] = ()  # when it was opened, closed, opened again and so on
