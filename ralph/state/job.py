"""A job and its tasks: everything that tasks.json holds."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Optional, Protocol

from ..errors import RalphError
from ..text import one_line, some, unique
from .records import (
    Acceptance,
    Baseline,
    Check,
    Flag,
    Input,
    Landing,
    ModelUsage,
    Note,
    Runner,
    RunRecord,
    Tone,
    Usage,
    Wait,
    checks_from,
)
from .settings import BY_AGENT, Options
from .task import Task

JobStatus = Literal["draft", "planned", "running", "blocked", "completed", "failed", "cancelled"]
GateStatus = Literal["pending", "failed", "passed"]

# A job accepts as many new tasks as it started with, and this many more.
SPARE_TASKS = 10
_TEST_CMD = "--test-cmd"


@dataclass
class Phase:
    id: str
    title: str
    gate: GateStatus = "pending"
    repair_task_id: Optional[str] = None


@dataclass
class Job:
    id: str
    title: str
    workspace_path: str
    state_directory_path: str
    created_at: str
    updated_at: str
    options: Options
    defaults: dict[str, Any]  # ralph.json when it was last read
    phases: list[Phase]
    tasks: list[Task]
    status: JobStatus
    key: str  # random; tells its refs and folders from those of a job with the same id in another work tree
    agent: str = ""
    description: str = ""
    command: str = "ralph"  # how the user calls Ralph, for the commands in reports
    location_flag: str = ""  # and what those commands need to find the job from where the user was
    source_path: str = ""  # the FILE of `run`, which with `file_branch` tells which job a later `run` continues
    file_branch: str = ""
    file_tag: str = ""  # which of the task file's lists it works
    archive_from: str = ""  # an earlier job on the same task file, whose files are still to be archived
    inputs: tuple[Input, ...] = ()

    file_checks: tuple[str, ...] = ()
    detected_checks: tuple[Check, ...] = ()  # and those of --test-cmd, once they have been tried
    baseline: Optional[Baseline] = None
    has_unchecked_steering: bool = False  # a revert or a skip has changed the project since the tests last ran
    tests_to_repair: tuple[str, ...] = ()  # that this has turned red; the job is not completed while one is
    tests_broken_by_user: tuple[str, ...] = ()  # red since changes that are no task's
    acceptance: Acceptance = field(default=Acceptance())
    rehearsed: Optional[tuple[str, ...]] = None  # the checks that work in a slot; None until one has been tried
    dependency_layers: tuple[str, ...] = ()  # what landed tasks have installed in their slots, in order
    is_in_place: bool = False  # it works in the user's folder: by --in-place, or for lack of a repository
    base_commit: str = ""  # of the job's branch, before any work
    base_branch: str = ""  # what the user had checked out then
    unchecked_commits: tuple[str, ...] = ()  # the id and subject of each later one that Ralph did not make
    task_file_commits: tuple[str, ...] = ()  # of Ralph's, which have no task's work
    last_edit_id: str = ""  # of the last request to edit
    edit_refusal: str = ""  # why that could not be applied
    has_made_branch: bool = False
    has_conventional_commits: bool = False  # a commit-msg hook has refused the usual message
    branch_notice: str = ""  # says that the branch has fallen behind
    checkout_notice: str = ""  # names what was uncommitted when the call began
    side_branch: str = ""  # to which the checkout has stepped, since it could not follow the job's branch
    catch_up_notice: str = ""  # says why, and what to do
    is_checked_out: bool = True  # the checkout was on the job's branch when the last call ended
    landing: Optional[Landing] = None
    held_progress: tuple[str, ...] = ()  # entries of progress.txt that wait for the next commit
    branch_read_at: str = ""  # the commit of the job's branch whose task file has been taken in
    task_file_seen_on: Optional[str] = None  # the branch on which the checkout's was last read
    conventions: tuple[str, ...] = ()  # of the plan, for every task
    removed_from_plan: tuple[str, ...] = ()  # the titles of tasks that the user has deleted
    assumptions: tuple[str, ...] = ()  # that the planner made
    notices: tuple[str, ...] = ()  # on how the task file was read
    notes: tuple[Note, ...] = ()
    waits: tuple[Wait, ...] = ()
    spare_tasks: int = SPARE_TASKS
    added_tasks: int = 0  # by agents
    refused_tasks: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()  # raised outside any task: while planning, or at a gate
    remarks: tuple[str, ...] = ()  # on the checks, such as a flaky test
    users_files_seen: tuple[str, ...] = ()  # uncommitted ones that checks could see
    has_unchecked_edits: bool = False  # an agent has worked in the user's folder since the task file was last read
    older_work: Optional[dict[str, Any]] = None  # of an earlier format, by task id, until a runner has taken it over
    usage: Usage = field(default=Usage())
    usage_by_model: tuple[ModelUsage, ...] = ()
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
    def ref_prefix(self) -> str:
        return f"refs/ralph/{self.id}-{self.key}"

    @property
    def last_run_id(self) -> Optional[str]:
        return run_name(self.run_count) if self.run_count else None

    @property
    def current_phase(self) -> Optional[Phase]:
        return next((phase for phase in self.phases if phase.gate != "passed"), None)

    @property
    def current_task_id(self) -> Optional[str]:
        return next((task.id for task in self.tasks if task.status == "running"), None)

    @property
    def remaining_task_count(self) -> int:
        return len([task for task in self.tasks if not task.finished])

    @property
    def owed_tests(self) -> list[str]:
        return [test for task in self.tasks for test in task.owed_tests]

    @property
    def must_pass(self) -> list[str]:
        """Returns the red tests that tasks may leave red, and the last gate may not."""
        return [*self.owed_tests, *self.tests_to_repair]

    @property
    def acceptor(self) -> str:
        """Returns the agents that are to try the product, or nothing."""
        choice = self.options.accept
        if choice is None or (choice == BY_AGENT and self.agent.startswith("custom-command")):
            return ""
        return self.agent if choice in ("", BY_AGENT) else choice

    @property
    def is_acceptance_due(self) -> bool:
        """Says whether it is, once the last gate has passed. By default, a job that has built nothing needs none."""
        has_built = any(
            task.status == "completed" and (task.runs or self.options.accept != BY_AGENT) for task in self.tasks
        )
        return self.acceptance_status == "pending" and has_built

    @property
    def acceptance_status(self) -> str:
        is_to_come = self.acceptor and not self.over
        return self.acceptance.status if is_to_come or self.acceptance.status != "pending" else "not_run"

    @property
    def next_action(self) -> str:
        actions = {"running": "wait", "blocked": "unblock", "failed": "unblock"}
        return "none" if self.over else actions.get(self.status, "resume")

    @property
    def budget_left(self) -> Optional[float]:
        if self.options.max_cost is None:
            return None
        return round(self.options.max_cost - (self.usage.cost_usd or 0), 8)

    @property
    def budget_is_spent(self) -> bool:
        return self.budget_left is not None and self.budget_left <= 0

    def count_usage(self, run: RunRecord) -> None:
        totals = dict(self.usage_by_model)
        for model, usage in run.usage_by_model or [ModelUsage(run.agent, run.usage)]:
            totals[model] = totals.get(model, Usage()).plus(usage)
        self.usage = self.usage.plus(run.usage)
        self.usage_by_model = tuple(map(ModelUsage._make, totals.items()))

    @property
    def room_for_tasks(self) -> int:
        """How many more agents may add."""
        most = self.options.max_follow_ups
        return max(0, self.spare_tasks if most is None else most - self.added_tasks)

    def note_added(self, count: int, refused: Iterable[str]) -> None:
        self.added_tasks += count
        self.spare_tasks = max(0, self.spare_tasks - count)
        self.refused_tasks = unique((*self.refused_tasks, *refused))

    @property
    def shared_checks(self) -> list[Check]:
        """Returns the checks that run after every attempt, whatever the task."""
        checks = [Check(command) for command in (*self.options.validate_cmd, *self.file_checks)]
        tried = {check.detected_as for check in self.detected_checks}
        untried = [check for check in self.test_commands if check.detected_as not in tried]
        return checks + self.in_force([*self.detected_checks, *untried])

    @property
    def test_commands(self) -> list[Check]:
        """Returns the checks of --test-cmd, which are treated as if Ralph had detected them."""
        return [Check(command, detected_as=f"{_TEST_CMD} {command}") for command in self.options.test_cmd]

    def in_force(self, checks: Iterable[Check]) -> list[Check]:
        """Drops the checks that a later call has turned off, and puts the ratchet on the detected ones."""
        kinds_given = {check.detected_as for check in self.test_commands}
        found = []
        for check in checks:
            is_detected = not check.detected_as.startswith(_TEST_CMD)
            if not check.detected_as:
                found.append(check)
            elif check.detected_as in kinds_given or (is_detected and self.options.detects):
                found.append(check._replace(ratchet=True))
        return found

    @property
    def final_checks(self) -> list[Check]:
        """Returns the checks that the last gate adds."""
        return checks_from(self.options.gate_cmd, self.options.expect_file)

    def refuse_if_over(self) -> None:
        if self.over:
            raise RalphError("job_over", f"Job {self.id} is already {self.status}; start another with `ralph run`.")

    def refuse_if_cancelled(self) -> None:
        if self.status == "cancelled":
            self.refuse_if_over()

    def task(self, task_id: str) -> Task:
        """Letter case counts only where it tells two tasks apart. An issue also goes by its number."""
        alike = [task for task in self.tasks if task.id.lower() == task_id.lower()]
        alike += [task for task in self.tasks if task.story.issue and str(task.story.issue) == task_id.lstrip("#")]
        if alike:
            return next((task for task in alike if task.id == task_id), alike[0])
        known = some([task.id for task in self.tasks]) or "none yet"
        message = f"Job {self.id} has no task {one_line(task_id)}; its tasks are: {known}."
        if self.options.tasks:
            message += " A story that you have added is read when the job goes on."
        raise RalphError("no_such_task", message)

    def phase(self, phase_id: str) -> Phase:
        return next(phase for phase in self.phases if phase.id == phase_id)

    def free_task_id(self) -> str:
        return next(free_ids(task.id for task in self.tasks))

    def command_line(self, words: str) -> str:
        return f"{self.command} {words}{self.location_flag}"


class Watcher(Protocol):
    """Whoever shows a runner's progress."""

    def line(self, text: str, tone: Tone = "plain") -> None: ...

    def tick(self, job: Job, runner: Runner) -> None: ...


def run_name(number: int) -> str:
    return f"run-{number:03d}"


def validation_name(number: int) -> str:
    return f"validation-{number:03d}"


def free_ids(taken: Iterable[str]) -> Iterator[str]:
    """TASK-001, TASK-002 and so on, from after the highest that is taken."""
    numbers = [int(match[1]) for name in taken if (match := re.fullmatch(r"TASK-([0-9]{1,9})", name))]
    return (f"TASK-{number:03d}" for number in itertools.count(max(numbers, default=0) + 1))
