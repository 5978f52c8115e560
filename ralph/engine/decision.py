"""What becomes of a task after an attempt. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from ..model.job import TaskStatus
from ..model.records import UNAVAILABLE, AgentError, WorkResult


class Outcome(NamedTuple):
    result: WorkResult | None = None
    error: AgentError | None = None
    problem: str = ""  # what a check, the guard, a review or a hook objected to
    returned: bool = False  # the problem showed only when it was combined with parallel work


class Policy(NamedTuple):
    retries_left: int
    spare_tasks: int
    returned_before: bool = False


class Decision(NamedTuple):
    status: TaskStatus
    reason: str = ""
    spends_retry: bool = False


def decide(outcome: Outcome, policy: Policy) -> Decision:
    result, error = outcome.result, outcome.error

    def retry(reason: str, otherwise: TaskStatus) -> Decision:
        return Decision("pending", reason, True) if policy.retries_left > 0 else Decision(otherwise, reason)

    if result is None:
        if error is None or error.code in (*UNAVAILABLE, "interrupted"):
            return Decision("pending")
        return retry(f"{error.code}: {error.message}", "blocked")
    if result.status == "blocked":
        return Decision("blocked", "\n".join(result.blockers))
    if outcome.returned and not policy.returned_before:
        return Decision("pending", outcome.problem)
    if outcome.problem:
        return retry(outcome.problem, "failed")
    if not claims_success(result):
        said = "it had failed" if result.status == "failed" else "it was partly done, and named no follow-up"
        return retry(f"The agent said that {said}: {result.summary}", "failed")
    if result.status == "partial" and len(set(result.follow_up_tasks)) > policy.spare_tasks:
        return Decision("blocked", "It needs more follow-up tasks than the job accepts; they are in user-checks.md.")
    return Decision(result.status)


def claims_success(result: WorkResult) -> bool:
    return result.status == "completed" or (result.status == "partial" and bool(result.follow_up_tasks))
