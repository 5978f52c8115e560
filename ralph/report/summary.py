"""The morning report as Markdown, and its sentences about the job, which the page and `status` use too."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from ..state import schedule
from ..state.job import Job
from ..state.task import Task
from ..state.work import Diff
from ..system.host import programs
from ..text import count, duration, one_line, printable, some
from . import details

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


def final_summary(job: Job) -> str:
    """Returns the text of final-summary.md."""
    opening = [alarm(job), f"{outcome(job)} {why_stopped(job)}".strip(), acceptance(job), totals(job)]
    lines = [f"# {one_line(job.title)}", "", *filter(None, opening)]
    lines += _section("For you to check", _checklist(job))
    waiting_for = schedule.waiting_for(job)
    for name, tasks in by_verdict(job).items():
        if name == "already done":
            body = [f"Ticked in the task file, not by this job: {some([task.id for task in tasks], 30)}"]
        else:
            body = [line for task in tasks for line in _entry(task, waiting_for)]
        lines += _section(f"{name.capitalize()} ({len(tasks)})", body)
    for heading, items in closing_lists(job).items():
        lines += _section(heading, _bullets(items))
    lines += _section("Next", _bullets(f"{label}: `{command}`" for label, command in next_steps(job)))
    return printable("\n".join([*lines, "", f"Runs and validations: {_job_folder(job)}", ""]))


def user_checks(job: Job) -> str:
    """Returns the text of user-checks.md."""
    return printable("\n".join(["# For you to check", "", *_checklist(job), ""]))


def one_task(job: Job, task: Task, diffs: Sequence[Diff]) -> str:
    """Returns what `ralph result ID` prints."""
    lines = [f"# {task.label}", "", f"{details.verdict(task).capitalize()}. {task.summary}"]
    lines += _section("For you to check", _bullets(details.to_check(task)))
    hints = [f"The agent suggests: {hint}" for hint in task.hints]
    lines += _section("Criteria and tests", _bullets(details.remarks(task, schedule.waiting_for(job)) + hints))
    for diff in diffs:
        for file in diff.files:
            rest = [f"The rest: {diff.command}"] if file.is_cut else []
            patch = textwrap.indent(file.patch, "    ")
            lines += _section(f"{one_line(file.path)} (+{file.added} -{file.removed})", [patch, *rest])
    return printable("\n".join(lines))


def _section(heading: str, body: list[str]) -> list[str]:
    return ["", f"## {heading}", "", *body] if body else []


def _bullets(items: Iterable[str]) -> list[str]:
    return [f"- {item}" for item in items]


def _checklist(job: Job) -> list[str]:
    lines = [f"{some(task_ids, 30)}: {text}" if task_ids else text for text, task_ids in to_check(job).items()]
    return ["- [ ] " + line.replace("\n", "\n      ") for line in lines] or ["Nothing."]


def _entry(task: Task, waiting_for: dict[str, str]) -> list[str]:
    lines = filter(None, [one_line(task.summary, 600), *details.remarks(task, waiting_for)])
    return [f"- {task.label}", *(f"  - {line}" for line in lines)]


def by_verdict(job: Job) -> dict[str, list[Task]]:
    groups: dict[str, list[Task]] = {name: [] for name in details.VERDICTS}
    for task in job.tasks:
        groups[details.verdict(task)].append(task)
    return {name: tasks for name, tasks in groups.items() if tasks}


def outcome(job: Job) -> str:
    done = sum(task.status == "completed" for task in job.tasks)
    groups = ", ".join(f"{len(tasks)} {name}" for name, tasks in by_verdict(job).items())
    tally = f"{done} of {count(len(job.tasks), 'task')} done ({groups})" if job.tasks else "no plan yet"
    status = "paused" if job.status == "planned" and done else job.status
    return f"{status.capitalize()}: {tally}."


def alarm(job: Job) -> str:
    """Names tests that are red through no task. The job may be completed all the same, so this is shown first."""
    tests = some(job.tests_broken_by_user, 20)
    return f"These tests are red since changes that are no task's: {tests}." if tests else ""


def acceptance(job: Job) -> str:
    """Says what came of having an agent try the product."""
    status, tried = job.acceptance_status, one_line(job.acceptance.summary, 1500)
    if status == "pending":
        return "The product has yet to be tried against the request." if job.run_count else ""
    if status == "not_run":
        why = tried if job.acceptance.status == "not_run" else "`resume --accept` has an agent do that."
        return f"Nobody tried the product as it is now. {why}" if job.status == "completed" else ""
    gaps = "gaps, which you have skipped" if job.status == "completed" else "gaps"
    found = gaps if status == "gaps" else "no gap"
    return f"An agent tried the product against the request, and found {found}. In its words: {tried}"


def totals(job: Job) -> str:
    start = f", from {job.base_commit[:7]}" if job.base_commit else ""
    branch = f"Branch {job.options.branch}{start}" if job.options.commit else "Commits off"
    cost = details.spending(job.usage) or "cost not reported"
    worked = duration(sum(task.seconds for task in job.tasks))
    agents = " and ".join(filter(None, [job.agent, job.options.escalate]))
    return f"{branch}; {count(job.run_count, 'run')} of {agents}; {worked} of work; {cost}."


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
    name = some(titles) if len(job.phases) > 1 else "the job"
    return f"The gate of {name} is failing. If one of its checks is wrong, correct that first."


def to_check(job: Job) -> dict[str, list[str]]:
    """Maps each thing that needs a person to the ids of the tasks that it is about. What is stuck comes first."""
    found = defaultdict(list)
    for task in sorted(job.tasks, key=lambda task: (task.status != "blocked", not task.stuck)):
        for text in details.to_check(task):
            found[text].append(task.id)
    return {text: found[text] for text in (*found, *_to_check_beyond_tasks(job))}


def _to_check_beyond_tasks(job: Job) -> Iterator[str]:
    yield from filter(None, [job.catch_up_notice])
    yield from (flag.text for flag in job.flags)
    yield from job.acceptance.user_checks
    for check in job.shared_checks:
        if not check.enforced:
            yield f"`{one_line(check.label)}` was red before any work and never passed, so it was not enforced."
    if job.dependency_layers:
        yield "Tasks changed the dependencies in their slots. Install them in your checkout, as after a pull."


def closing_lists(job: Job) -> dict[str, list[str]]:
    """Returns, by heading, what is worth knowing and asks nothing of the user."""
    notes = [unchecked_commits(job), job.branch_notice, *job.notices, *job.remarks]
    if job.users_files_seen:
        notes.append(f"The checks could see these uncommitted files of yours: {some(job.users_files_seen, 20)}.")
    costliest_first = sorted(job.usage_by_model, key=lambda each: -(each.usage.cost_usd or 0))
    return {
        "The planner assumed": list(job.assumptions),
        "Also note": list(filter(None, notes)),
        "Cost by model": [f"{model}: {details.spending(usage)}" for model, usage in costliest_first if any(usage)],
    }


def unchecked_commits(job: Job) -> str:
    commits = some(job.unchecked_commits, len(job.unchecked_commits))
    return f"Commits on {job.options.branch} that Ralph did not make or check: {commits}." if commits else ""


def next_steps(job: Job) -> list[tuple[str, str]]:
    """Returns what the user can do now, and the command for each."""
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


def how_to_catch_up(job: Job, side_branch: str, why: str) -> str:
    branch, side = programs.quoted_word(job.options.branch), programs.quoted_word(side_branch)
    return (
        f"Your checkout is now on the branch {side}, with your files as they were, because {why}. To catch up, commit "
        f"what you have, and run `git switch {branch} && git merge {side}`."
    )


def _job_folder(job: Job) -> PurePath:
    return PurePath(job.state_directory_path, "jobs", job.id)
