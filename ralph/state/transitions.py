"""Every change of status, of a task, a gate or a job. No other module assigns one, and nothing here does I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UNAVAILABLE, AgentError
from ..text import one_line
from . import schedule
from .job import Job, JobStatus, Phase
from .records import Acceptance, WorkResult
from .task import FileState, Task, TaskStatus

_TOO_MANY_FOLLOW_UPS = "It needs more follow-up tasks than the job accepts; they are in user-checks.md."
_STATUS_BY_FILE_STATE: dict[FileState, TaskStatus] = {
    "open": "pending",
    "done": "completed",
    "held": "blocked",
    "skipped": "cancelled",
}


class Outcome(NamedTuple):
    """How an attempt ended. With neither a result nor an error, it was cut short."""

    result: WorkResult | None = None
    error: AgentError | None = None
    problem: str = ""  # what a check, the guard, a review or a hook objected to
    fails_on_newer_work: bool = False  # the problem showed only on top of what had landed meanwhile
    conflicts: bool = False  # it could not be combined with newer work at all
    keeps_stage: bool = False  # nothing is wrong with the work itself


class Decision(NamedTuple):
    status: TaskStatus
    reason: str = ""
    spends_retry: bool = False


def decide(outcome: Outcome, job: Job, task: Task) -> Decision:
    """Returns what becomes of a task after an attempt."""
    result, error = outcome.result, outcome.error
    if result:
        return _decide_on_result(outcome, result, job, task)
    if error is None or error.code in (*UNAVAILABLE, "interrupted"):
        return Decision("pending")
    return _retry(job, task, f"{error.code}: {error.message}", out_of_retries="blocked")


def _decide_on_result(outcome: Outcome, result: WorkResult, job: Job, task: Task) -> Decision:
    if result.status == "blocked":
        return Decision("blocked", "\n".join(result.blockers))
    if outcome.conflicts or (outcome.fails_on_newer_work and not task.failures_on_newer_work):
        return Decision("pending", outcome.problem)
    if outcome.problem:
        return _retry(job, task, outcome.problem)
    if not result.claims_success:
        said = "it had failed" if result.status == "failed" else "it was partly done, and named no follow-up"
        return _retry(job, task, f"The agent said that {said}: {result.summary}")
    if result.status == "partial" and len(set(result.follow_up_tasks)) > job.room_for_tasks:
        return Decision("blocked", _TOO_MANY_FOLLOW_UPS)
    return Decision(result.status)


def _retry(job: Job, task: Task, reason: str, out_of_retries: TaskStatus = "failed") -> Decision:
    if task.retries < job.options.max_retries:
        return Decision("pending", reason, spends_retry=True)
    return Decision(out_of_retries, reason)


# Tasks


def start(task: Task) -> None:
    task.status = "running"


def pause(task: Task) -> None:
    """Records that nobody is working on the task any more, and that nothing was decided."""
    if task.status == "running":
        task.status = "partial" if task.awaits_follow_ups else "pending"


def fall_short(task: Task, outcome: Outcome, decision: Decision) -> None:
    """Records an attempt whose work has not landed. A decision without a reason holds nothing against the task."""
    assert task.work
    if decision.reason:
        _count_failure(task, outcome, decision)
    if outcome.keeps_stage:
        return
    task.work = task.work.back_to("working")
    if task.runs and (decision.reason or (outcome.error and task.work.paths)):
        task.note_setback(outcome.result.summary if outcome.result else "", decision.reason or "It was interrupted.")


def _count_failure(task: Task, outcome: Outcome, decision: Decision) -> None:
    task.status = decision.status
    task.awaits_follow_ups = False
    if decision.spends_retry:
        task.retries += 1
    if outcome.fails_on_newer_work:
        task.failures_on_newer_work += 1
    if task.stuck:
        task.reason = decision.reason[:8000]
    task.last_failure = "" if outcome.result and outcome.result.status == "blocked" else decision.reason


def land(task: Task, result: WorkResult, verified: bool) -> None:
    task.awaits_follow_ups = result.status == "partial"
    task.status = "partial" if task.awaits_follow_ups else "completed"
    task.settled_by = "ralph"
    task.verified = verified and not (task.awaits_follow_ups or task.owed_tests)
    task.last_failure = task.reason = ""
    task.tick_is_stale = False
    task.was_verified, task.setbacks = None, ()


def settle_debt(task: Task, still_owed: tuple[str, ...], is_paid: bool) -> None:
    """A task that only added failing tests is verified once they all pass."""
    task.owed_tests = still_owed
    if is_paid and not still_owed and task.status == "completed" and task.settled_by == "ralph":
        task.verified = True


def reopen(task: Task) -> None:
    """Gives the task a fresh retry budget. Its work so far stays."""
    task.status = "pending"
    task.retries = task.failures_on_newer_work = 0
    task.reason = ""
    task.settled_by = ""
    task.verified = task.awaits_follow_ups = False
    task.proof = ()


def send_back(task: Task) -> None:
    """Reopens the task for `ralph redo`. Its commits stay, and so does what proved them."""
    proof = task.proof
    if task.status == "completed":
        task.was_verified = task.verified
    task.tick_is_stale = task.tick_is_stale or task.ticked
    if task.is_reverted:
        task.flags = ()
    reopen(task)
    task.proof = proof


def take_out(task: Task, reason: str) -> None:
    """Skips a task whose work is no longer on the branch, and forgets what was said of that work."""
    task.was_verified = None
    skip(task, reason)
    task.lost_commits = task.commits
    task.tick_is_stale = task.story.origin == "file"
    task.proof = task.owed_tests = task.user_checks = task.hints = task.flags = task.gone_tests = ()
    task.shown = task.evidence = ()
    task.awaits_follow_ups = False


def revert(job: Job, task: Task, commit: str) -> None:
    """Records that `commit` has undone the task's work. Its follow-ups that have not landed are skipped too."""
    job.has_unchecked_steering = True
    reopen_acceptance(job)
    task.commits += (commit,)
    take_out(task, f"you reverted it, in commit {commit[:7]}")
    for other in job.tasks:
        if other.story.parent_id == task.id and not (other.finished or other.commits_in_effect):
            skip(other, f"it follows up on {task.id}, which you reverted")


def hold_back(task: Task, reason: str) -> None:
    task.status, task.reason = "blocked", reason[:8000]


def lose_commits(task: Task, commits: Sequence[str]) -> None:
    """A task is no longer verified once the user has reverted or dropped commits of it."""
    task.lost_commits += tuple(commits)
    task.verified = False
    task.was_verified = False if task.commits_in_effect and task.was_verified is not None else None


def mark_done(task: Task) -> None:
    """Completes the task on the user's word, and so without verifying it."""
    task.status, task.reason, task.tick_is_stale = "completed", "", False
    task.settled_by, task.verified = "user", False


def skip(task: Task, reason: str) -> None:
    """A task that was completed before it was sent back is completed again, since its work is still there."""
    if task.was_verified is None:
        task.status, task.reason = "cancelled", reason
        task.settled_by, task.verified = "user", False
    else:
        mark_done(task)
        task.verified, task.was_verified = task.was_verified, None


def follow_file(task: Task, state: FileState) -> None:
    """Takes over what the task file says of the story."""
    if state == "done":
        task.settled_by, task.reason = "file", ""
    else:
        reopen(task)
        task.reason = f"the task file marks it as {task.story.hold}" if task.story.hold else ""
    task.status = _STATUS_BY_FILE_STATE[state]


# Gates


def close_gate(phase: Phase, passed: bool) -> None:
    phase.gate = "passed" if passed else "failed"


def reopen_gate(phase: Phase) -> None:
    phase.gate = "pending"


def reopen_gates(job: Job) -> None:
    """A gate that has passed no longer counts once its phase, or an earlier one, has work again."""
    with_work = {task.story.phase_id for task in job.tasks if not task.finished}
    is_after_work = False
    for phase in job.phases:
        is_after_work = is_after_work or phase.id in with_work
        if is_after_work and phase.gate == "passed":
            reopen_gate(phase)
            phase.repair_task_id = None


# Jobs


def start_job(job: Job) -> None:
    job.status = "running"
    job.blocked_reason = job.stop_reason = None


def make_resumable(job: Job) -> None:
    job.status = "planned" if job.tasks else "draft"
    job.blocked_reason = None


def reopen_job(job: Job) -> None:
    """Makes a job resumable that has work again, or a branch that no gate has seen."""
    reopen_gates(job)
    if job.phases[-1].gate == "passed":
        reopen_gate(job.phases[-1])
        job.phases[-1].repair_task_id = None
    if job.status != "running":
        make_resumable(job)
        job.stop_reason = None


def reopen_acceptance(job: Job, is_mending: bool = False) -> None:
    """Makes another acceptance run due. Only the mending of gaps counts towards the limit on rounds."""
    earlier = Acceptance() if job.acceptance.status == "not_run" else job.acceptance
    job.acceptance = earlier._replace(status="pending", times_with_gaps=earlier.times_with_gaps if is_mending else 0)


def lose_runner(job: Job) -> None:
    """Nothing is running once the runner has died."""
    if job.status == "running":
        make_resumable(job)
    for task in job.tasks:
        pause(task)


def reopen_for_call(job: Job, tasks: list[Task], failed_too: bool) -> None:
    """A new call gives blocked tasks another go, except those that only the task file holds back."""
    for task in tasks:
        held_by_file = bool(task.story.hold) and not task.attempts
        if (task.status == "blocked" and not held_by_file) or (task.status == "failed" and failed_too):
            reopen(task)
    for phase in job.phases:
        if failed_too and phase.gate == "failed" and phase.repair_task_id and job.task(phase.repair_task_id).finished:
            phase.repair_task_id = None


def cancel_job(job: Job) -> None:
    job.status = job.stop_reason = "cancelled"
    job.blocked_reason = None
    for task in job.tasks:
        if task.was_verified is not None:
            skip(task, "")
        elif task.status in ("pending", "running", "partial"):
            task.status, task.reason = "cancelled", "the job was cancelled"


def status_after_call(job: Job, stop_reason: str) -> JobStatus:
    """`stop_reason` is empty where the loop ran out of things to do."""
    phase = job.current_phase
    if job.status == "cancelled":
        return "cancelled"
    if job.tasks and not (phase or job.is_acceptance_due):
        return "completed"
    if stop_reason == "blocked":
        return "blocked"
    if stop_reason not in ("", "too_many_failures"):
        return "planned" if job.tasks else "draft"
    gate_failed = phase and phase.gate == "failed" and not job.remaining_task_count
    if gate_failed or any(task.status == "failed" for task in job.tasks):
        return "failed"
    return "blocked"


def end_call(job: Job, stop_reason: str) -> None:
    job.status = status_after_call(job, stop_reason)
    job.stop_reason = job.status if job.over else stop_reason or job.status
    if job.status not in ("blocked", "failed"):
        job.blocked_reason = None
    elif stop_reason != "blocked":  # there, the step that met the obstacle has given the reason
        job.blocked_reason = "; ".join(_blockers(job)[:10]) or None


def _blockers(job: Job) -> list[str]:
    questions = [f"{task.id}: {one_line(task.reason, 500)}" for task in job.tasks if task.status == "blocked"]
    if questions or job.status != "blocked":
        return questions
    return [f"{task_id} waits for {names}" for task_id, names in schedule.waiting_for(job).items()]
