"""A task's work as two git commits, and what the checks say about it."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Optional

from .records import Flag, Shown, WorkResult

# An attempt goes through these in order, and saves each before the next begins.
#   working   an agent has yet to say that it is done
#   claimed   it has said so, and the checks are next
#   checked   the checks have passed, and any review is next
#   approved  only its commit is missing
Stage = Literal["working", "claimed", "checked", "approved"]


class Change(NamedTuple):
    """One path from the repository's root. Each side is git's "MODE OBJECT", or empty where there is no file."""

    path: str
    old: str
    new: str


class Verdict(NamedTuple):
    """What the checks say about one commit. It holds for no other tree."""

    commit: str
    checks: tuple[str, ...] = ()  # all that ran
    passed: tuple[str, ...] = ()  # those that passed, and verified something
    flags: tuple[Flag, ...] = ()
    problem: str = ""  # why the work is rejected, if it is
    missing_program: str = ""  # says which program from outside the project one of its own checks lacks
    results: str = ""  # names the file in the job's folder that has each test's outcome
    proof: tuple[str, ...] = ()  # the tests or checks that fail on the old code and pass on this commit
    criteria: tuple[Shown, ...] = ()  # those that are shown
    gone_tests: tuple[str, ...] = ()
    owed: tuple[str, ...] = ()  # failing tests that it adds, for later tasks to make pass
    is_provisional: bool = False  # the work was held to older results than those of the tree that it stood on
    unenforced: tuple[str, ...] = ()  # checks that failed, and did not count


@dataclass(frozen=True)
class Work:
    """The task's changes are the difference from `base` to `commit`."""

    base: str
    commit: str
    paths: tuple[str, ...] = ()  # of those changes
    merged: tuple[str, ...] = ()  # what the agent merged, and so the further parents of its commit
    installed: tuple[str, ...] = ()  # the first of its changes in dependency folders, which no commit has
    left_out: tuple[str, ...] = ()  # what its last run wrote that git cannot commit, and the checks do not see
    ref: str = ""  # holds `commit` in the user's repository, unless that has uncommitted files of theirs
    patch: str = ""  # a file with its changes, for the user if there is no ref
    open_in: str = ""  # the folder in which an agent's latest changes have yet to be captured
    is_in_place: bool = False  # its files are in the user's folder
    stage: Stage = "working"
    result: Optional[WorkResult] = None  # the agent's claim, from the stage `claimed` on
    verdict: Optional[Verdict] = None
    reviewed: bool = False
    conflict_patch: str = ""  # a file with those of its changes that could not be brought back, for the next agent

    def back_to(self, stage: Literal["working", "claimed"]) -> "Work":
        """Returns the work at an earlier stage, without what was said of it since. It never moves forward."""
        if stage == "working" or self.stage == "working":
            return replace(self, stage="working", result=None, verdict=None, reviewed=False)
        return replace(self, stage="claimed", verdict=None, reviewed=False)


class FileDiff(NamedTuple):
    path: str
    added: int
    removed: int
    patch: str  # has no header, and is empty if there was no room for it
    is_cut: bool


class Diff(NamedTuple):
    """One commit of a task, or its work that has not landed, as a person reads it."""

    base: str
    commit: str
    has_landed: bool
    files: tuple[FileDiff, ...] = ()

    @property
    def command(self) -> str:
        """Returns the git command that shows the whole diff."""
        return f"git show {self.commit[:12]}" if self.has_landed else f"git diff {self.base[:12]} {self.commit[:12]}"
