"""A story, which is what was asked for, and a task, which is a story with its progress."""

from dataclasses import dataclass, field
from typing import Literal, Optional

from ..text import one_line, unique
from .records import Check, Evidence, Flag, Setback, Shown, Usage, checks_from
from .work import Work

Origin = Literal["file", "plan", "request", "follow_up", "repair", "gap"]
# What a task file says of a story. One that is `held` waits for the user, and one that is `skipped` is not worked.
FileState = Literal["open", "done", "held", "skipped"]
TaskStatus = Literal["pending", "running", "completed", "partial", "blocked", "failed", "cancelled"]

_MOST_SETBACKS = 8


@dataclass(frozen=True)
class Story:
    """What the user, the planner or an agent asked for."""

    id: str
    title: str
    phase_id: str = "PHASE-1"
    origin: Origin = "file"
    parent_id: Optional[str] = None  # the task that asked for this follow-up

    description: str = ""
    acceptance_criteria: tuple[str, ...] = ()
    notes: str = ""
    other_fields: str = ""
    validate_commands: tuple[str, ...] = ()
    expect_files: tuple[str, ...] = ()

    model: str = ""  # for the job's first agent

    priority: Optional[float] = None
    depends_on: tuple[str, ...] = ()
    wave: Optional[float] = None  # in a file without dependencies, only stories of the same wave run side by side

    issue: Optional[int] = None  # its number on GitHub
    key: str = ""  # finds the story again after the file is edited
    hold: str = ""  # the file's word for why it is not to be worked, such as "deferred"

    @property
    def own_checks(self) -> list[Check]:
        return checks_from(self.validate_commands, self.expect_files)

    @property
    def demands(self) -> tuple[object, ...]:
        """Returns all that decides whether a piece of work satisfies this story."""
        return self.title, self.description, self.acceptance_criteria, self.other_fields, tuple(self.own_checks)


@dataclass(eq=False)
class Task:
    """A story and its progress. Every field holds an immutable value, so the store sees which tasks have changed."""

    story: Story

    # Where it stands
    status: TaskStatus = "pending"
    reason: str = ""  # why it is blocked, failed or cancelled
    settled_by: Literal["", "ralph", "file", "user"] = ""  # on whose word it is finished
    awaits_follow_ups: bool = False  # part of it has landed, and the rest was split off
    ticked: bool = False  # the task file says that it is done
    tick_is_stale: bool = False  # the file may still say so, although the task was sent back or reverted

    # Its attempts
    work: Optional[Work] = None  # from the first attempt until it lands
    attempts: int = 0
    retries: int = 0  # the attempts that count against --max-retries
    failures_on_newer_work: int = 0  # its work passed by itself; the first such failure costs no retry
    last_failure: str = ""
    setbacks: tuple[Setback, ...] = ()  # since it last landed
    evidence: tuple[Evidence, ...] = ()  # the last that an agent gave

    # What the checks found
    verified: bool = False
    was_verified: Optional[bool] = None  # when `redo` sent it back; None unless it was completed then
    failed_before: tuple[str, ...] = ()  # its own checks that failed before any work, and the first of their tests
    proof: tuple[str, ...] = ()  # the first of the tests or checks that fail without its work and pass with it
    shown: tuple[Shown, ...] = ()  # the criteria for which a test has passed
    gone_tests: tuple[str, ...] = ()  # tests that ran before its work, and no longer do
    owed_tests: tuple[str, ...] = ()  # tests that it added failing, and that have yet to pass
    gained_checks: tuple[Check, ...] = ()  # checks that its work brought or turned green; the job's once it lands

    # What has landed
    commits: tuple[str, ...] = ()  # all that Ralph has made for it, reverts included
    lost_commits: tuple[str, ...] = ()  # those of them that were reverted or dropped
    commit: str = ""  # the last that has its work
    has_changed_files: bool = False  # it or its follow-ups have landed more than a tick

    # What the report says
    summary: str = ""  # in the agent's words
    flags: tuple[Flag, ...] = ()
    user_checks: tuple[str, ...] = ()  # what the agent asks the user to look at
    hints: tuple[str, ...] = ()  # commands that the agent suggests, which Ralph never runs
    findings: tuple[str, ...] = ()  # what the review that approved it noted
    runs: tuple[str, ...] = ()
    validations: tuple[str, ...] = ()
    usage: Usage = field(default=Usage())
    seconds: float = 0

    @property
    def id(self) -> str:
        return self.story.id

    @property
    def label(self) -> str:
        return f"{self.id} - {one_line(self.story.title)}"

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "cancelled")

    @property
    def criteria(self) -> list[Shown]:
        """Returns all its acceptance criteria, also those that nothing shows."""
        shown = {each.text: each for each in self.shown}
        return [shown.get(text, Shown(text)) for text in self.story.acceptance_criteria]

    @property
    def proved(self) -> bool:
        return self.verified and bool(self.proof) and all(each.by for each in self.criteria)

    @property
    def commits_in_effect(self) -> tuple[str, ...]:
        return tuple(commit for commit in self.commits if commit not in self.lost_commits)

    @property
    def is_reverted(self) -> bool:
        return self.status == "cancelled" and bool(self.commits) and not self.commits_in_effect

    @property
    def is_of_the_plan(self) -> bool:
        """Says whether it came from the planner, or is the one task of a job without a plan and still wanted."""
        return self.story.origin == "plan" or (self.story.origin == "request" and self.status != "cancelled")

    @property
    def stuck(self) -> bool:
        return self.status in ("blocked", "failed")

    @property
    def is_under_way(self) -> bool:
        return self.work is not None and bool(self.work.paths)

    @property
    def needs_agent(self) -> bool:
        """No agent is needed once one has claimed success, or to close a `partial` task."""
        has_claim = self.work is not None and self.work.stage != "working"
        return not (has_claim or self.awaits_follow_ups)

    def note_setback(self, summary: str, failure: str) -> None:
        """Records why the current attempt fell short, in place of any earlier record of that attempt."""
        validation_id = self.validations[-1] if failure == self.last_failure and self.validations else ""
        setback = Setback(self.attempts, self.runs[-1], summary[:1000], _in_brief(failure), validation_id)
        self.setbacks = (*(each for each in self.setbacks if each.attempt != self.attempts), setback)[-_MOST_SETBACKS:]

    def flag(self, *flags: Flag) -> None:
        self.flags = unique((*self.flags, *flags))


def _in_brief(failure: str) -> str:
    """Keeps both ends, since a failure begins with the check and ends with the names of the tests."""
    return failure if len(failure) <= 800 else f"{failure[:200]}\n...\n{failure[-600:]}"
