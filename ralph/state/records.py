"""The small, immutable records that a job is made of."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Optional

from ..errors import ErrorCode
from ..system.command import ProcessId

Tone = Literal["plain", "good", "bad", "notice", "heading"]
Role = Literal["work", "plan", "review", "accept"]
# Why something was checked. `baseline` is before any work of the job, and `before` is before that of a task. `queued`
# is on top of work that may not land, so a failure there counts against nobody.
Occasion = Literal["baseline", "before", "setup", "guard", "attempt", "queued", "combined", "review", "commit", "gate"]


class Input(NamedTuple):
    """A file or folder that the user gave as part of the request."""

    path: str
    kind: Literal["file", "image", "directory"]


class Usage(NamedTuple):
    """What agents have cost. None means "not reported", which is not the same as 0."""

    cost_usd: Optional[float] = None
    input_tokens: Optional[int] = None
    output_tokens: Optional[int] = None

    def plus(self, other: "Usage") -> "Usage":
        return Usage._make(map(_sum_of_reported, self, other))


class ModelUsage(NamedTuple):
    model: str  # AGENT:MODEL, or the agent alone where its model is not known
    usage: Usage


def _sum_of_reported(*amounts: Optional[float]) -> Optional[float]:
    reported = [amount for amount in amounts if amount is not None]
    return round(sum(reported), 8) if reported else None


FlagKind = Literal[
    "declared",  # the agent has changed tests, and said so
    "kept",  # the job's folder has a version of a file that is nowhere else
    "task_file_removed",  # by the agent, which has been undone
    "other",
]


class Flag(NamedTuple):
    """Something that the user should look at. Only people read its text, and code goes by its kind."""

    text: str
    kind: FlagKind = "other"
    paths: tuple[str, ...] = ()  # the tests that were declared


class Evidence(NamedTuple):
    """What an agent names for one acceptance criterion: tests, whole or in part, and checks."""

    criterion: int  # from 1
    tests: tuple[str, ...]


class Shown(NamedTuple):
    """An acceptance criterion, with the tests and checks that were named for it and have passed."""

    text: str
    by: tuple[str, ...] = ()
    passed_before: tuple[str, ...] = ()  # those of them that passed without the work too


class WorkResult(NamedTuple):
    """An agent's answer on a task. It is a claim, and no verdict."""

    status: Literal["completed", "partial", "blocked", "failed"]
    summary: str
    changed_files: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ()
    follow_up_tasks: tuple[str, ...] = ()
    user_checks: tuple[str, ...] = ()
    validation_hints: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()
    learnings: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()

    @property
    def claims_success(self) -> bool:
        return self.status == "completed" or (self.status == "partial" and bool(self.follow_up_tasks))


class Setback(NamedTuple):
    """An attempt whose work did not land, for the prompts of later ones."""

    attempt: int
    run_id: str
    summary: str  # the agent's
    failure: str
    validation_id: str = ""


class Acceptance(NamedTuple):
    """What came of trying the product against the request."""

    status: Literal["pending", "passed", "gaps", "not_run"] = "pending"
    summary: str = ""  # what was tried, or why nothing was
    user_checks: tuple[str, ...] = ()
    times_with_gaps: int = 0  # since it last passed


class RunRecord(NamedTuple):
    """run-record.json, which has Ralph's own facts on one run of an agent."""

    id: str
    status: str
    task_id: Optional[str]
    role: Role
    agent: str
    attempt: int
    started_at: str
    finished_at: Optional[str] = None
    exit_code: Optional[int] = None
    signal: Optional[str] = None
    error_code: Optional[ErrorCode] = None
    error_message: Optional[str] = None
    usage: Usage = Usage()
    usage_by_model: tuple[ModelUsage, ...] = ()  # where the CLI splits it up


class Check(NamedTuple):
    """A shell command that must exit 0, or a path that must exist."""

    target: str
    kind: Literal["command", "file"] = "command"
    enforced: bool = True  # False for one that was red before any work, until it has passed
    detected_as: str = ""  # such as "pytest", where Ralph found it in the project; there is one check for each
    ratchet: bool = False  # tests that were failing before may go on failing

    @property
    def label(self) -> str:
        return {"command": "", "file": "file exists: "}[self.kind] + self.target


def checks_from(commands: Iterable[str], expected_files: Iterable[str]) -> list[Check]:
    return [*map(Check, commands), *(Check(path, "file") for path in expected_files)]


class TestCounts(NamedTuple):
    passed: int
    failed: int
    skipped: int
    tolerated: int  # of the failed ones: those that were failing before, or are owed


class FailedTest(NamedTuple):
    name: str
    detail: str


class CheckResult(NamedTuple):
    """What came of running one check."""

    command: str
    passed: bool
    output_tail: str = ""
    exit_code: Optional[int] = None
    duration_seconds: float = 0
    enforced: bool = True
    tests: Optional[TestCounts] = None  # if a test runner reported
    failed_tests: tuple[FailedTest, ...] = ()  # the first of those that count against it


class Baseline(NamedTuple):
    """The last tree on which the shared checks ran: before the job, or for a task that then landed."""

    commit: str  # all that was in the folder
    checks: tuple[str, ...]  # those that accepted it
    results: str  # names the file in the job folder that has each test's outcome; empty if there are none


class Validation(NamedTuple):
    """validation-NNN.json, which records checks that ran together."""

    id: str
    stage: Occasion  # the name that the public JSON gives it; not a stage of `Work`
    status: Literal["passed", "failed"]
    task_id: Optional[str]
    run_id: Optional[str]
    finished_at: str
    checks: tuple[CheckResult, ...]


class Note(NamedTuple):
    """What the user has told the agents, for one task or for all."""

    id: str
    text: str
    task_id: Optional[str] = None
    answers: str = ""  # the question that blocked its task


class Request(NamedTuple):
    """What another process asks of the runner."""

    id: str
    action: Literal["stop", "cancel", "note", "skip", "accept", "redo", "edit"]
    task_id: Optional[str] = None
    text: str = ""
    original: str = ""  # of an edit: what the editor was opened with


class Landing(NamedTuple):
    """A commit to which the branch is about to be moved. After a kill, the next runner finishes that."""

    commit: str
    parent: str
    task_id: str = ""  # empty for an update of the task file
    is_revert: bool = False


class Activity(NamedTuple):
    """What one step of the runner is doing just now."""

    subject: str
    doing: str
    slot: Optional[int] = None


class Runner(NamedTuple):
    """runner.json, which exists from a runner's start to its clean end."""

    process: ProcessId
    token: str  # marks all that it starts
    scratch: str  # its temporary folder
    started_at: float
    folder_id: str = ""  # tells its job folder from a copy
    children: tuple[ProcessId, ...] = ()
    activities: tuple[Activity, ...] = ()
    waiting_until: Optional[float] = None
    queue: tuple[str, ...] = ()  # the ids of the tasks that wait to land, first to last
