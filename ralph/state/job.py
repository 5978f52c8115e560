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
    checks_from,
)
from .settings import BY_AGENT, Options
from .task import Task

JobStatus = Literal["draft", "planned", "running", "blocked", "completed", "failed", "cancelled"]
GateStatus = Literal["pending", "failed", "passed"]

# By default, agents may add as many tasks as the job was given, and this many more.
_SPARE_TASKS = 10
_TEST_CMD = "--test-cmd"


@dataclass
class Phase:
    """A group of tasks. The next phase begins once this one's gate has passed."""

    id: str
    title: str
    gate: GateStatus = "pending"
    repair_task_id: Optional[str] = None


@dataclass
class Job:
    """One request and all the work on it. Only transitions.py changes a status."""

    id: str
    title: str
    key: str  # random; tells its refs and folders from those of a job with the same id in another work tree
    created_at: str
    workspace_path: str
    state_directory_path: str
    options: Options
    defaults: dict[str, Any]  # ralph.json as it was last read, to see what the user has changed there
    phases: list[Phase]
    tasks: list[Task]
    status: JobStatus

    # How the user set it up
    agent: str = ""  # the first, and its fallbacks
    is_in_place: bool = False  # agents work in the user's folder, by --in-place or for lack of a repository
    command: str = "ralph"  # how the user calls Ralph, for the commands in reports
    location_flag: str = ""  # the options that those commands need to find the job

    # What was asked for, beyond the stories
    description: str = ""
    inputs: tuple[Input, ...] = ()
    notes: tuple[Note, ...] = ()
    conventions: tuple[str, ...] = ()  # the planner's rules for every task
    assumptions: tuple[str, ...] = ()  # what the planner assumed where the request was silent
    removed_from_plan: tuple[str, ...] = ()  # the titles of tasks that the user has deleted

    # The task file (taskfile/)
    source_path: str = ""  # the FILE of `run`; a later `run` with this and `file_branch` continues the job
    file_branch: str = ""  # the branch that the file names
    file_tag: str = ""  # which of the file's lists the job works
    archive_from: str = ""  # an earlier job on the same file, whose files have yet to be archived
    branch_read_at: str = ""  # the commit of the job's branch at which the file was last read
    task_file_seen_on: Optional[str] = None  # the branch of the checkout when the user's copy was last read
    has_unchecked_edits: bool = False  # an agent has worked in the user's folder since then
    held_progress: tuple[str, ...] = ()  # entries of progress.txt that wait for the next commit
    last_edit_id: str = ""  # the last request of `ralph edit`
    edit_refusal: str = ""  # why that request was refused, if it was
    added_tasks: int = 0  # how many tasks agents have added

    # Checks (checks/)
    file_checks: tuple[str, ...] = ()  # those that the task file has for every task
    detected_checks: tuple[Check, ...] = ()  # with those of --test-cmd, once they have been tried
    rehearsed: Optional[tuple[str, ...]] = None  # the checks that work in a slot; None until one has been tried
    baseline: Optional[Baseline] = None
    has_unchecked_steering: bool = False  # a revert or a skip has changed the project since the tests last ran
    tests_to_repair: tuple[str, ...] = ()  # turned red by a revert or a skip; they keep the job from completing
    tests_broken_by_user: tuple[str, ...] = ()  # turned red by changes that are no task's
    acceptance: Acceptance = field(default=Acceptance())

    # The job's branch (loop/)
    base_commit: str = ""  # its commit before any work
    base_branch: str = ""  # what the user had checked out then
    has_made_branch: bool = False  # Ralph created it
    landing: Optional[Landing] = None
    task_file_commits: tuple[str, ...] = ()  # Ralph's commits that have no task's work
    unchecked_commits: tuple[str, ...] = ()  # the id and subject of each commit that Ralph did not make

    # The user's checkout, and the slots (workspace/)
    is_checked_out: bool = True  # the checkout was on the job's branch when the last call ended
    side_branch: str = ""  # where the checkout went when it could not follow that branch
    users_files_seen: tuple[str, ...] = ()  # uncommitted files that checks could see
    dependency_layers: tuple[str, ...] = ()  # what landed tasks have installed in their slots, in order
    older_work: Optional[dict[str, Any]] = None  # work of an earlier format, until a runner has taken it over

    # What has run, and what it cost
    run_count: int = 0
    open_runs: tuple[str, ...] = ()  # the runs whose records are not final yet
    validation_count: int = 0
    last_validation_status: Optional[str] = None
    usage: Usage = field(default=Usage())
    usage_by_model: tuple[ModelUsage, ...] = ()

    # What the user is told (report/)
    stop_reason: Optional[str] = None  # a code, such as "max_time"
    blocked_reason: Optional[str] = None
    flags: tuple[Flag, ...] = ()  # those raised outside any task
    remarks: tuple[str, ...] = ()  # what needs no action, such as a flaky test
    notices: tuple[str, ...] = ()  # how the task file was read
    branch_notice: str = ""  # the job's branch has fallen behind its base
    catch_up_notice: str = ""  # why the checkout is on `side_branch`, and what to do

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
        """Says whether an acceptance run follows the last gate. By default, a job that built nothing gets none."""
        has_built = any(
            task.status == "completed" and (task.runs or self.options.accept != BY_AGENT) for task in self.tasks
        )
        return self.acceptance_status == "pending" and has_built

    @property
    def acceptance_status(self) -> str:
        """Returns the saved status, except that a run which will never come is "not_run"."""
        if self.acceptance.status == "pending" and (self.over or not self.acceptor):
            return "not_run"
        return self.acceptance.status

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
        """Agents are told their budget to four decimals, so with less they would be told to spend nothing."""
        return self.budget_left is not None and self.budget_left < 0.0001

    def count_usage(self, run: RunRecord) -> None:
        totals = dict(self.usage_by_model)
        for model, usage in run.usage_by_model or [ModelUsage(run.agent, run.usage)]:
            totals[model] = totals.get(model, Usage()).plus(usage)
        self.usage = self.usage.plus(run.usage)
        self.usage_by_model = tuple(map(ModelUsage._make, totals.items()))

    @property
    def room_for_tasks(self) -> int:
        """Returns how many more tasks agents may add."""
        most = self.options.max_follow_ups
        if most is None:
            given = sum(task.story.origin not in ("repair", "gap") for task in self.tasks) - self.added_tasks
            most = given + _SPARE_TASKS
        return max(0, most - self.added_tasks)

    def note_added(self, count: int, refused: Iterable[str]) -> None:
        self.added_tasks += count
        over = "Proposed, but over the job's limit on new tasks (--max-follow-ups)"
        self.flags = unique((*self.flags, *(Flag(f"{over}: {one_line(text, 2000)}") for text in refused)))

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
        """Finds a task. Letter case counts only where it tells two tasks apart. An issue also goes by its number."""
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
    """Yields TASK-001, TASK-002 and so on, from after the highest that is taken."""
    numbers = [int(match[1]) for name in taken if (match := re.fullmatch(r"TASK-([0-9]{1,9})", name))]
    return (f"TASK-{number:03d}" for number in itertools.count(max(numbers, default=0) + 1))
