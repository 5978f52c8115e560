"""The morning report: final-summary.md and user-checks.md. Both read as well in a terminal as rendered."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ..state import schedule
from ..state.job import Job
from ..state.records import CheckResult, Usage
from ..state.task import Task
from ..state.work import Diff, Work
from ..system.host import programs
from ..text import count, dollars, duration, one_line, printable, some
from . import needs

# In the order in which the user needs to see them.
VERDICTS = ("blocked", "failed", "flagged", "unverified", "verified", "not finished", "skipped", "already done")

_STOPS = {
    "stopped": "You asked Ralph to stop.",
    "interrupted": "Ralph was interrupted.",
    "max_iterations": "This call reached --max-iterations.",
    "max_time": "This call reached --max-time.",
    "max_cost": "The job has reached --max-cost.",
    "only": "The tasks of --only are done, and others are left.",
    "plan_only": "The plan is ready to read.",
    "too_many_failures": "Three tasks in a row ran out of retries, so something is wrong beyond one task.",
}


def verdict(task: Task) -> str:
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


def by_verdict(job: Job) -> dict[str, list[Task]]:
    groups: dict[str, list[Task]] = {name: [] for name in VERDICTS}
    for task in job.tasks:
        groups[verdict(task)].append(task)
    return {name: tasks for name, tasks in groups.items() if tasks}


def spending(usage: Usage) -> str:
    cost = [] if usage.cost_usd is None else [dollars(usage.cost_usd)]
    tokens = [f"{amount:,} tokens {way}" for amount, way in zip(usage[1:], ("in", "out")) if amount is not None]
    return ", ".join(cost + tokens)


def outcome(job: Job) -> str:
    done = sum(task.status == "completed" for task in job.tasks)
    groups = ", ".join(f"{len(tasks)} {name}" for name, tasks in by_verdict(job).items())
    tally = f"{done} of {count(len(job.tasks), 'task')} done ({groups})" if job.tasks else "no plan yet"
    return f"{job.status.capitalize()}: {tally}."


def alarm(job: Job) -> str:
    """This comes before all else, since the job may be completed and its branch still be red."""
    tests = some(job.tests_broken_by_user, 20)
    return f"These tests are red since changes that are no task's: {tests}." if tests else ""


def acceptance(job: Job) -> str:
    status, tried = job.acceptance_status, one_line(job.acceptance.summary, 1500)
    if status == "not_run":
        when = " since its last changes" if job.acceptance.status == "pending" and tried else ""
        why = tried if job.acceptance.status == "not_run" else "`resume --accept` has an agent do that."
        return f"Nobody tried the product against the request{when}. {why}" if job.status == "completed" else ""
    if status == "pending":
        return "The product has yet to be tried against the request." if job.run_count else ""
    mended = sum(task.story.origin == "gap" and task.status == "completed" for task in job.tasks)
    gaps = "gaps, which you have skipped" if job.status == "completed" else "gaps"
    found = gaps if status == "gaps" else f"no gap once {mended} had been mended" if mended else "no gap"
    return f"An agent tried the product against the request, and found {found}. In its words: {tried}"


def totals(job: Job) -> str:
    start = f", from {job.base_commit[:7]}" if job.base_commit else ""
    branch = f"Branch {job.options.branch}{start}" if job.options.commit else "Commits off"
    cost = spending(job.usage) or "cost not reported"
    worked = duration(sum(task.seconds for task in job.tasks))
    agents = " and ".join(filter(None, [job.agent, job.options.escalate]))
    return f"{branch}; {count(job.run_count, 'run')} of {agents}; {worked} of work; {cost}."


def spending_by_model(job: Job) -> list[str]:
    """The costliest first. A model that never got to work is left out."""
    used = [each for each in job.usage_by_model if any(each.usage)]
    used.sort(key=lambda each: -(each.usage.cost_usd or 0))
    return [f"{model}: {spending(usage)}" for model, usage in used]


def why_stopped(job: Job) -> str:
    if job.status == "running" or job.over:
        return ""
    reason = job.blocked_reason or ""
    shown_with_a_task = any(task.status == "blocked" and task.id in reason for task in job.tasks)
    if job.stop_reason == "blocked" and not shown_with_a_task:
        return reason
    return _STOPS.get(job.stop_reason or "") or _failing_gates(job)


def _failing_gates(job: Job) -> str:
    titles = [phase.title for phase in job.phases if phase.gate == "failed"]
    if not titles:
        return ""
    if job.tests_to_repair:
        return f"These tests have passed in this job, and are red now: {some(job.tests_to_repair, 20)}."
    name = some(titles) if len(job.phases) > 1 else "the job"
    return f"The gate of {name} is failing. If one of its checks is wrong, correct that first."


def next_steps(job: Job) -> list[tuple[str, str]]:
    """What the user can do now, and the command for each."""
    if job.status == "running":
        return [("Watch", job.command_line("status --watch"))]
    has_result = not (job.is_checked_out or job.catch_up_notice) and any(task.commit for task in job.tasks)
    taking = [("Take the result", f"git merge {programs.quoted_word(job.options.branch)}")] if has_result else []
    if job.over:
        return taking
    steps = []
    if job.stop_reason == "plan_only":
        steps.append(("Read", str(_job_folder(job) / "plan.md")))
    stuck = min((task for task in job.tasks if task.stuck), key=lambda task: task.status != "blocked", default=None)
    if stuck:
        steps.append(("Answer or advise", job.command_line(f'note "TEXT" --task {programs.quoted_word(stuck.id)}')))
    if stuck and stuck.story.origin != "repair":
        steps.append(("Or drop it", job.command_line(f"skip {programs.quoted_word(stuck.id)}")))
    return [*steps, ("Go on", job.command_line(resume_words(job))), *taking]


def resume_words(job: Job) -> str:
    words = "resume"
    if job.status == "failed" or any(task.status == "failed" for task in job.tasks):
        words += " --retry"
    if job.stop_reason == "max_cost":
        words += " --max-cost USD"
    return words


def restore_command(work: Work) -> str:
    return f"git cherry-pick --no-commit {work.ref}" if work.ref else f"git apply {programs.quoted(work.patch)}"


def how_to_catch_up(job: Job, side_branch: str, why: str) -> str:
    branch, side = programs.quoted_word(job.options.branch), programs.quoted_word(side_branch)
    return (
        f"Your checkout is now on the branch {side}, with your files as they were, because {why}. To catch up, commit "
        f"what you have, and run `git switch {branch} && git merge {side}`."
    )


def remarks(task: Task, waiting_for: Mapping[str, str]) -> list[str]:
    """What the user should know about a task, beyond its verdict."""
    found = [f"The review noted: {finding}" for finding in task.findings]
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
        found += _work_remarks(task.work, will_go_on=not task.finished)
    return found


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


def criteria_of(task: Task) -> list[str]:
    """Returns a line for each criterion of a task that an agent has completed."""
    lines = []
    for number, each in enumerate(task.criteria if task.status == "completed" and task.runs else (), 1):
        tests = [
            f"{one_line(name)} (passed before too)" if name in each.passed_before else one_line(name)
            for name in each.by
        ]
        lines.append(f"Criterion {number}, {one_line(each.text, 300)}: {', '.join(tests) or 'not shown'}")
    return lines


def _why_unverified(task: Task) -> str:
    if task.owed_tests:
        return f"the tests that it added are owed, and still fail: {some(task.owed_tests)}"
    if task.settled_by == "ralph" and any(flag.kind == "rewritten" for flag in task.flags):
        return "the checks passed on other work than the branch has now"
    return "you accepted it" if task.settled_by == "user" else "no check or review covered it"


def done_as(task: Task) -> str:
    if task.owed_tests:
        return f"done, with {count(len(task.owed_tests), 'test')} owed by later tasks"
    if not task.verified:
        return "done, but unverified"
    state = "verified and proved" if task.proved else "verified"
    return f"{state}, with a flag" if task.flags else state


def _work_remarks(work: Work, will_go_on: bool) -> list[str]:
    paths, found = some(work.paths), []
    if work.stage == "approved" and will_go_on:
        found.append("It passed its checks, and resuming finishes its commit.")
    if paths and work.is_in_place:
        found.append(f"Its work is in your folder, uncommitted: {paths}.")
    elif paths and (work.ref or work.patch):
        found.append(f"Its work on {paths} is parked. To get it back yourself: `{restore_command(work)}`")
    return found


def test_figures(result: CheckResult) -> list[str]:
    if not result.tests:
        return []
    passed, failed, skipped, tolerated = result.tests
    others = {"failed": failed - tolerated, "red and tolerated": tolerated, "skipped": skipped}
    return [f"{count(passed, 'test')} passed", *(f"{number} {name}" for name, number in others.items() if number)]


def commit_label(task: Task) -> str:
    return f"commit {task.commit[:7]} ({task.diff_stat or 'no changes'})"


def facts(task: Task) -> str:
    commit = [commit_label(task)] if task.commit else []
    if others := [each[:7] for each in task.commits_in_effect if each != task.commit]:
        commit.append(f"also {some(others)}")
    return "; ".join([*commit, *effort(task)])


def effort(task: Task) -> list[str]:
    return list(filter(None, [count(task.attempts, "attempt"), duration(task.seconds), spending(task.usage)]))


def job_remarks(job: Job) -> list[str]:
    """Returns what is worth knowing, and asks nothing of the user."""
    return [
        *filter(None, [unchecked_commits(job), job.branch_notice]),
        *job.notices,
        *job.remarks,
        *_users_files_seen(job),
    ]


def unchecked_commits(job: Job) -> str:
    commits = some(job.unchecked_commits, len(job.unchecked_commits))
    return f"Commits on {job.options.branch} that Ralph did not make or check: {commits}." if commits else ""


def _users_files_seen(job: Job) -> list[str]:
    seen = some(job.users_files_seen, 20)
    return [f"The checks could see these uncommitted files of yours: {seen}."] if seen else []


def _entry(task: Task, waiting_for: Mapping[str, str]) -> list[str]:
    details = [one_line(task.summary, 600)] if task.summary else []
    details += [*criteria_of(task), *remarks(task, waiting_for), *([facts(task)] if task.runs else [])]
    return [f"- {task.label}", *(f"  - {detail}" for detail in details)]


def final_summary(job: Job) -> str:
    lines = [f"# {one_line(job.title)}", "", *filter(None, [alarm(job)])]
    lines += filter(None, [" ".join(filter(None, [outcome(job), why_stopped(job)])), acceptance(job), totals(job)])
    lines += _section("For you to check", needs.as_list(job))
    waiting_for = schedule.waiting_for(job)
    for name, tasks in by_verdict(job).items():
        if name == "already done":
            body = [f"Ticked in the task file, not by this job: {some([task.id for task in tasks], 30)}"]
        else:
            body = [line for task in tasks for line in _entry(task, waiting_for)]
        lines += _section(f"{name.capitalize()} ({len(tasks)})", body)
    lines += _section("The planner assumed", [f"- {assumption}" for assumption in job.assumptions])
    lines += _section("Also note", [f"- {remark}" for remark in job_remarks(job)])
    lines += _section("Cost by model", [f"- {line}" for line in spending_by_model(job)])
    lines += _section("Next", [f"- {label}: `{command}`" for label, command in next_steps(job)])
    return printable("\n".join([*lines, "", f"Runs and validations: {_job_folder(job)}", ""]))


def one_task(job: Job, task: Task, diffs: Sequence[Diff]) -> str:
    lines = [f"# {task.label}", "", f"{verdict(task).capitalize()}. {task.summary}"]
    lines += _section("For you to check", [f"- {text}" for text in needs.of_task(task)])
    details = [*criteria_of(task), *remarks(task, schedule.waiting_for(job)), *([facts(task)] if task.runs else [])]
    details += [f"The agent suggests: {hint}" for hint in task.hints]
    lines += _section("Criteria and tests", [f"- {detail}" for detail in details])
    for diff in diffs:
        for file in diff.files:
            rest = [f"The rest: {diff.command}"] if file.is_cut else []
            patch = textwrap.indent(file.patch, "    ")
            lines += _section(f"{one_line(file.path)} (+{file.added} -{file.removed})", [patch, *rest])
    return printable("\n".join(lines))


def _section(heading: str, body: list[str]) -> list[str]:
    return ["", f"## {heading}", "", *body] if body else []


def _job_folder(job: Job) -> PurePath:
    return PurePath(job.state_directory_path, "jobs", job.id)
