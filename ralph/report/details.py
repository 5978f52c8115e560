"""What every form of the report says about one task."""

from __future__ import annotations

from collections.abc import Mapping

from ..state.records import CheckResult, Usage
from ..state.task import Task
from ..state.work import Work
from ..system.host import programs
from ..text import count, dollars, duration, one_line, some, unique

# The report lists tasks in this order, which is how much they need the user.
VERDICTS = ("blocked", "failed", "flagged", "unverified", "verified", "not finished", "skipped", "already done")


def verdict(task: Task) -> str:
    """Returns one of VERDICTS."""
    if task.stuck:
        return task.status
    if task.status == "cancelled":
        return "skipped" if task.settled_by or task.story.hold else "not finished"
    if task.status != "completed":
        return "not finished"
    if task.settled_by == "file":
        return "already done"
    if not task.verified:
        return "unverified"
    return "flagged" if task.flags else "verified"


def done_as(task: Task) -> str:
    """Words the verdict for the line that the runner prints when a task lands."""
    if task.owed_tests:
        return f"done, with {count(len(task.owed_tests), 'test')} owed by later tasks"
    if not task.verified:
        return "done, but unverified"
    state = "verified and proved" if task.proved else "verified"
    return f"{state}, with a flag" if task.flags else state


def to_check(task: Task) -> tuple[str, ...]:
    """Returns all about a task that needs a person, and nothing else."""
    found = [f"{task.status.capitalize()}: {_shortened(task.reason)}"] if task.stuck else []
    found += [flag.text for flag in task.flags]
    if task.verified:
        found += [f"No test shows: {one_line(each.text, 600)}" for each in task.criteria if not each.by]
    if verdict(task) == "unverified":
        found.append("Check it yourself: nothing verified it.")
    # What an agent asks the user to look at means something only once its work has landed.
    if task.status in ("completed", "partial"):
        found += [one_line(text, 2000) for text in task.user_checks]
    return unique(found)


def _shortened(reason: str) -> str:
    lines = [one_line(line, 600) for line in reason.splitlines() if line.strip()]
    return "\n".join(lines if len(lines) <= 9 else [lines[0], "...", *lines[-7:]])


def remarks(task: Task, waiting_for: Mapping[str, str]) -> list[str]:
    """Returns what is worth knowing about a task, and asks nothing of the user."""
    found = [*criteria_of(task), *(f"The review noted: {finding}" for finding in task.findings)]
    if verdict(task) == "unverified":
        found.append(f"Unverified: {_why_unverified(task)}.")
    if task.verified:
        found.append(proof_of(task))
    if task.gone_tests:
        found.append(f"Tests that are gone: {some(task.gone_tests, 100)}.")
    if task.status == "cancelled":
        found.append(f"Not done, and unverified: {task.reason}.")
    if task.status in ("pending", "partial") and task.id in waiting_for:
        found.append(f"Waits for {waiting_for[task.id]}.")
    if task.work:
        found += _remarks_on_work(task.work, will_go_on=not task.finished)
    if task.runs:
        found.append(_commits_and_cost(task))
    return found


def criteria_of(task: Task) -> list[str]:
    """Returns a line for each criterion of a task that an agent has completed."""
    if task.status != "completed" or not task.runs:
        return []
    lines = []
    for number, each in enumerate(task.criteria, 1):
        tests = [one_line(name) + (" (passed before too)" if name in each.passed_before else "") for name in each.by]
        lines.append(f"Criterion {number}, {one_line(each.text, 300)}: {', '.join(tests) or 'not shown'}")
    return lines


def proof_of(task: Task) -> str:
    """Says what proves a verified task, or why it is not proved."""
    if task.proved:
        return f"Proved by: {some(task.proof)}"
    unshown = [str(number) for number, each in enumerate(task.criteria, 1) if not each.by]
    reasons = [] if task.proof else ["no new or changed test fails on the old code"]
    if unshown:
        reasons.append(f"no test shows {'criterion' if len(unshown) == 1 else 'criteria'} {some(unshown)}")
    failing = f" These fail on the old code: {some(task.proof)}" if task.proof else ""
    return f"Not proved: {', and '.join(reasons)}.{failing}"


def _why_unverified(task: Task) -> str:
    if task.owed_tests:
        return f"the tests that it added are owed, and still fail: {some(task.owed_tests)}"
    return "you accepted it" if task.settled_by == "user" else "no check or review covered what the branch has of it"


def _remarks_on_work(work: Work, will_go_on: bool) -> list[str]:
    paths, found = some(work.paths), []
    if work.stage == "approved" and will_go_on:
        found.append("It passed its checks, and resuming finishes its commit.")
    if paths and work.is_in_place:
        found.append(f"Its work is in your folder, uncommitted: {paths}.")
    elif paths and (work.ref or work.patch):
        found.append(f"Its work on {paths} is parked. To get it back yourself: `{restore_command(work)}`")
    return found


def restore_command(work: Work) -> str:
    return f"git cherry-pick --no-commit {work.ref}" if work.ref else f"git apply {programs.quoted(work.patch)}"


def _commits_and_cost(task: Task) -> str:
    parts = [f"commit {commit[:7]}" for commit in task.commits_in_effect]
    parts += [count(task.attempts, "attempt"), duration(task.seconds), spending(task.usage)]
    return "; ".join(filter(None, parts))


def spending(usage: Usage) -> str:
    cost = [] if usage.cost_usd is None else [dollars(usage.cost_usd)]
    tokens = {"in": usage.input_tokens, "out": usage.output_tokens}
    return ", ".join(cost + [f"{amount:,} tokens {way}" for way, amount in tokens.items() if amount is not None])


def test_figures(result: CheckResult) -> list[str]:
    if not result.tests:
        return []
    passed, failed, skipped, tolerated = result.tests
    others = {"failed": failed - tolerated, "red and tolerated": tolerated, "skipped": skipped}
    return [f"{count(passed, 'test')} passed", *(f"{number} {name}" for name, number in others.items() if number)]
