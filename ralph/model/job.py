"""A job and its tasks: everything that tasks.json holds."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Optional, Protocol

from .errors import RalphError
from .plain import record
from .records import Baseline, Change, Check, Input, Landing, Note, Runner, Usage, Wait
from .settings import Options
from .text import one_line, some

JobStatus = Literal["draft", "planned", "running", "blocked", "completed", "failed", "cancelled"]
TaskStatus = Literal["pending", "running", "completed", "partial", "blocked", "failed", "cancelled"]
Origin = Literal["file", "plan", "request", "follow_up", "repair"]
Tone = Literal["plain", "good", "bad", "notice", "heading"]

SPARE_TASKS = 10
NO_USAGE = Usage()


@record
class Task:
    """Every field holds an immutable value, so the store sees cheaply which tasks have changed."""

    id: str
    title: str
    status: TaskStatus = "pending"
    phase_id: str = "PHASE-1"
    origin: Origin = "file"
    parent_id: Optional[str] = None

    description: str = ""
    acceptance_criteria: tuple[str, ...] = ()
    notes: str = ""
    other_fields: str = ""
    priority: Optional[float] = None
    depends_on: tuple[str, ...] = ()
    validate_commands: tuple[str, ...] = ()
    expect_files: tuple[str, ...] = ()
    wave: Optional[float] = None  # stands in for dependencies, in parallel work on a file that states none

    key: str = ""  # finds the story again after the file is edited
    ticked: bool = False
    hold: str = ""  # why the file keeps this story from being worked

    attempts: int = 0
    retries: int = 0
    returns: int = 0  # times that it was sent back from a parallel landing
    prechecked: bool = False
    awaits_follow_ups: bool = False
    last_failure: str = ""
    reason: str = ""  # why it is blocked, failed or cancelled
    gained_checks: tuple[Check, ...] = ()

    baseline: Optional[Baseline] = None  # set while its work is in a work tree
    changes: tuple[Change, ...] = ()
    in_flight: bool = False  # the tree may hold more than `changes` says
    shelved: bool = False  # `changes` are out of the tree, or on their way in or out
    parked_ref: str = ""
    strays: tuple[str, ...] = ()  # what it made in a worktree that no commit can hold
    landing: Optional[Landing] = None

    settled_by: Literal["", "ralph", "file", "user"] = ""
    verified: bool = False
    summary: str = ""
    commit: str = ""
    diff_stat: str = ""
    has_changed_files: bool = False  # it or its follow-ups have landed more than a tick
    flags: tuple[str, ...] = ()
    user_checks: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    validations: tuple[str, ...] = ()
    usage: Usage = NO_USAGE
    seconds: float = 0

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "cancelled")

    @property
    def stuck(self) -> bool:
        return self.status in ("blocked", "failed")

    @property
    def label(self) -> str:
        return f"{self.id} - {one_line(self.title)}"

    @property
    def own_checks(self) -> list[Check]:
        return _checks(self.validate_commands, self.expect_files)

    def rest(self) -> None:
        if self.status == "running":
            self.status = "partial" if self.awaits_follow_ups else "pending"

    def flag(self, *flags: str) -> None:
        self.flags = unique((*self.flags, *flags))

    def reopen(self) -> None:
        self.status, self.retries, self.returns, self.reason = "pending", 0, 0, ""
        self.settled_by, self.verified, self.awaits_follow_ups = "", False, False


@record
class Phase:
    id: str
    title: str
    gate: Literal["pending", "failed", "passed"] = "pending"
    repair_task_id: Optional[str] = None


@record
class Job:
    id: str
    title: str
    status: JobStatus
    workspace_path: str
    state_directory_path: str
    created_at: str
    updated_at: str
    options: Options
    defaults: dict[str, Any]  # ralph.json when it was last read
    phases: list[Phase]
    tasks: list[Task]
    agent: str = ""
    description: str = ""
    command: str = "ralph"  # how the user calls Ralph, for the commands in reports
    location_flag: str = ""  # and what those commands need to find the job from where the user was
    source_path: str = ""  # the FILE of `run`, which with `file_branch` tells which job a later `run` continues
    file_branch: str = ""
    archive_from: str = ""  # an earlier job on the same task file, whose files are still to be archived
    inputs: tuple[Input, ...] = ()

    file_checks: tuple[str, ...] = ()
    detected_checks: Optional[tuple[Check, ...]] = None  # None until their run before any work
    notices: tuple[str, ...] = ()  # on how the task file was read
    notes: tuple[Note, ...] = ()
    waits: tuple[Wait, ...] = ()
    spare_tasks: int = SPARE_TASKS
    refused_tasks: tuple[str, ...] = ()
    made_by_checks: tuple[str, ...] = ()  # untracked files that are not the user's
    has_unsifted_edits: bool = False  # the task file changed during a run, but another branch was checked out

    usage: Usage = NO_USAGE
    run_count: int = 0
    open_runs: tuple[str, ...] = ()
    validation_count: int = 0
    last_validation_status: Optional[str] = None
    blocked_reason: Optional[str] = None
    stop_reason: Optional[str] = None

    @property
    def over(self) -> bool:
        return self.status in ("completed", "cancelled")

    @property
    def resting_status(self) -> JobStatus:
        return "planned" if self.tasks else "draft"

    @property
    def last_run_id(self) -> Optional[str]:
        return run_name(self.run_count) if self.run_count else None

    @property
    def last_validation_id(self) -> Optional[str]:
        return validation_name(self.validation_count) if self.validation_count else None

    @property
    def current_phase(self) -> Optional[Phase]:
        return next((phase for phase in self.phases if phase.gate != "passed"), None)

    @property
    def current_task_id(self) -> Optional[str]:
        return next((task.id for task in self.tasks if task.status == "running"), None)

    @property
    def remaining_task_count(self) -> int:
        return sum([task.status not in ("completed", "cancelled") for task in self.tasks])

    @property
    def next_action(self) -> str:
        actions = {"running": "wait", "blocked": "unblock", "failed": "unblock"}
        return "none" if self.over else actions.get(self.status, "resume")

    @property
    def shared_checks(self) -> list[Check]:
        """What runs after every attempt, whatever the task."""
        detected = self.detected_checks if self.options.detects else None
        return [*map(Check, (*self.options.validate_cmd, *self.file_checks)), *(detected or ())]

    @property
    def final_checks(self) -> list[Check]:
        """What the last gate adds."""
        return _checks(self.options.gate_cmd, self.options.expect_file)

    def refuse_if_over(self) -> None:
        if self.over:
            raise RalphError("job_over", f"Job {self.id} is already {self.status}; start another with `ralph run`.")

    def task(self, task_id: str) -> Task:
        for matches in (task_id.__eq__, lambda other: other.lower() == task_id.lower()):
            if found := next((task for task in self.tasks if matches(task.id)), None):
                return found
        known = some([task.id for task in self.tasks]) or "none yet"
        late = " A story that you have added is read when the job goes on." if self.options.tasks else ""
        raise RalphError(
            "no_such_task", f"Job {self.id} has no task {one_line(task_id)}; its tasks are: {known}.{late}"
        )

    def command_line(self, words: str) -> str:
        return f"{self.command} {words}{self.location_flag}"

    def add_task(self, title: str, origin: Origin, phase_id: str) -> Task:
        self.tasks.append(Task(next(free_ids(task.id for task in self.tasks)), title, "pending", phase_id, origin))
        return self.tasks[-1]

    def phase(self, phase_id: str) -> Phase:
        return next(phase for phase in self.phases if phase.id == phase_id)


class Watcher(Protocol):
    """Whoever shows a runner's progress."""

    def line(self, text: str, tone: Tone = "plain") -> None: ...

    def tick(self, job: Job, runner: Runner) -> None: ...


def _checks(commands: Iterable[str], paths: Iterable[str]) -> list[Check]:
    return [*map(Check, commands), *(Check(path, "file") for path in paths)]


def run_name(number: int) -> str:
    return f"run-{number:03d}"


def validation_name(number: int) -> str:
    return f"validation-{number:03d}"


def free_ids(taken: Iterable[str]) -> Iterator[str]:
    numbers = [int(match[1]) for name in taken if (match := re.fullmatch(r"TASK-([0-9]{1,9})", name))]
    number = max(numbers, default=0)
    while True:
        number += 1
        yield f"TASK-{number:03d}"


def unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
