"""What a runner prints about the job and its checks, and what a dry run prints in its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..state import schedule
from ..state.job import Job
from ..state.records import Check, CheckResult, Occasion, Tone
from ..state.settings import Options
from ..state.task import Task
from ..text import count, duration, epoch_of, one_line, some, unique
from .details import test_figures

_DOES_NOT_COUNT_YET = "was red before any work, so it counts only once it has passed"


def shared_check_labels(job: Job, detected: Iterable[str] = ()) -> list[str]:
    return list(unique([*(check.label for check in job.shared_checks), *detected]))


def introduction(job: Job, detected: Iterable[str]) -> str:
    """Says what the job is about to do. `detected` are the checks that Ralph has found in the project."""
    unchecked = "none yet, so tasks will be unverified; add --validate-cmd" if job.tasks else "those of the plan"
    rows = {
        "agent": f"{job.agent}; retries go to {job.options.escalate}" if job.options.escalate else job.agent,
        "tasks": f"{job.remaining_task_count} of {len(job.tasks)} to do" if job.tasks else "to be planned",
        "checks": f"\n{'':10}".join(_checks(job, detected)) or unchecked,
        "branch": _branch(job.options),
    }
    if job.acceptance_status == "pending":
        rows["accept"] = f"at the end, {job.acceptor} tries the product against the request; --no-accept turns that off"
    if job.options.sandbox:
        allowed = job.options.sandbox_allow
        rows["runs"] = f"in the sandbox, which also allows {some(allowed)}" if allowed else "in the sandbox"
    elif job.options.launcher:
        rows["runs"] = f"through {one_line(job.options.launcher)}"
    return "\n".join([f"{one_line(job.title)} ({job.id})", *(f"  {name:8}{text}" for name, text in rows.items())])


def on_uncommitted(edited: Sequence[str], untracked: Sequence[str]) -> str:
    sentences = [f"Tasks do not see your uncommitted changes to {some(edited)}."] if edited else []
    if untracked:
        sentences.append(f"Tasks can read your untracked files, but not change them: {some(untracked)}.")
    return " ".join([*sentences, "Commit what they should build on."]) if sentences else ""


def on_working_in_place(has_repository: bool) -> str:
    text = "Agents work in your own folder. Whatever changes there during a run is the task's, and nothing is repaired."
    without_git = (
        "Without git there are no commits, a file that an agent deletes is gone, and the job stops at the first task "
        "that is stuck. `git init` and a first commit mend that."
    )
    return text if has_repository else f"{text} {without_git}"


def _branch(options: Options) -> str:
    if options.worktree:
        return f"{options.branch}, which your checkout does not switch to"
    return options.branch if options.commit else "none: commits are off"


def _checks(job: Job, detected: Iterable[str]) -> Iterator[str]:
    yield from shared_check_labels(job, detected)
    if with_own := [task for task in job.tasks if task.story.own_checks]:
        yield f"the own checks of {count(len(with_own), 'task')}"
    for check in job.final_checks:
        yield f"at the end: {check.label}"
    if job.options.review is not None:
        yield f"a review by {job.options.review or job.agent}"


def preview(job: Job, detected: Iterable[str], agent_command: str, only: Sequence[str]) -> str:
    """Returns what --dry-run prints."""
    lines = [introduction(job, detected), ""]
    upcoming, chosen = schedule.next_task(job, only), set(schedule.chosen(job, only))
    phase_id = job.phases[0].id if len(job.phases) == 1 else ""
    numbers = {phase.id: number for number, phase in enumerate(job.phases)}
    for task in sorted(job.tasks, key=lambda task: numbers[task.story.phase_id]):
        if task.story.phase_id != phase_id:
            phase_id = task.story.phase_id
            lines.append(job.phase(phase_id).title)
        status: str = "next" if task is upcoming else task.status
        if task not in chosen and not task.finished:
            status = "left out"
        lines.append(f"  {status:11}{task.label}{_order_remarks(task)}")
        lines += [f"{'':13}check: {check.label}" for check in task.story.own_checks]
    if not job.options.tasks and job.source_path:
        lines.append(f"{job.source_path} is read as a spec, not as a task file.")
    lines += ["", *job.notices, *warnings(job), f"Agent command: {agent_command}", "Nothing was written."]
    return "\n".join(lines)


def _order_remarks(task: Task) -> str:
    remarks = []
    if task.story.priority is not None:
        remarks.append(f"priority {task.story.priority}")
    if task.story.depends_on:
        remarks.append(f"after {some(task.story.depends_on)}")
    if task.story.model:
        remarks.append(f"model {task.story.model}")
    if task.story.hold:
        remarks.append(task.reason)
    return f" ({'; '.join(remarks)})" if remarks else ""


def warnings(job: Job) -> Iterator[str]:
    """Names options and files that will not have the effect that the user probably expects."""
    options = job.options
    if options.parallel > 1 and _has_one_task_a_wave(job):
        yield (
            "Nothing can run side by side: the file states no dependencies, so each task waits for the earlier ones. "
            "Add dependsOn, give tasks the same priority, or mark neighbours [P]."
        )
    agents = f"{job.agent} {options.review} {options.escalate} {options.accept}"
    if options.agent_cmd and "custom-command" not in agents:
        yield "--agent-cmd is not used, because --agent does not name custom-command."
    if options.sandbox_allow and not options.sandbox:
        yield "--sandbox-allow does nothing without --sandbox: agents and checks are not confined."
    spec = Path(job.source_path)
    is_planned = any(task.story.origin == "plan" for task in job.tasks)
    if is_planned and spec.is_file() and spec.stat().st_mtime > epoch_of(job.created_at) + 1:
        yield f"{spec.name} has changed, and the plan has not. For a new one, cancel this job and run again."


def _has_one_task_a_wave(job: Job) -> bool:
    waves = [task.story.wave for task in job.tasks if not task.finished]
    return len(waves) > 1 and None not in waves and len(set(waves)) == len(waves)


def check_line(occasion: Occasion, subject: str, check: Check, result: CheckResult) -> tuple[str, Tone]:
    verdict, tone = _check_verdict(occasion, check, result)
    names = {"setup": "setup", "queued": "check on top of newer work", "combined": "check on the combined tree"}
    name = f"{subject} {names.get(occasion, 'check')}".lstrip()
    figures = ", ".join([*test_figures(result), duration(result.duration_seconds)])
    lines = [f"  {name} {verdict}: {one_line(result.command)} ({figures})"]
    if tone == "bad":
        printed = [text for text in result.output_tail.splitlines() if text.strip()][-5:]
        lines += [f"      {one_line(text)}" for text in [test.name for test in result.failed_tests[:5]] or printed]
    return "\n".join(lines), tone


def _check_verdict(occasion: Occasion, check: Check, result: CheckResult) -> tuple[str, Tone]:
    if occasion == "before":
        return ("passes already", "notice") if result.passed else ("fails before the work, as it should", "plain")
    if occasion == "baseline" and (consequence := _red_before_any_work(check, result)):
        return consequence, "notice"
    if result.passed:
        ran_no_test = result.tests and not (result.tests.passed or result.tests.failed)
        return ("ran no test", "notice") if ran_no_test else ("passed", "good")
    if not result.enforced:
        return _DOES_NOT_COUNT_YET, "notice"
    return ("did not pass, which may be other work's doing", "notice") if occasion == "queued" else ("FAILED", "bad")


def _red_before_any_work(check: Check, result: CheckResult) -> str:
    """Says what follows from that, or nothing if the check is green."""
    if check.ratchet and result.exit_code and result.tests and result.tests.passed:
        return "is red before any work, so tasks are held to the tests that pass"
    if result.passed:
        return ""
    if check.ratchet:
        return _DOES_NOT_COUNT_YET
    return "is red before any work, and must pass; --test-cmd would tolerate old failures"
