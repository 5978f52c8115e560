"""What a runner prints about the job and its checks, and what a dry run prints in its place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model import order
from ..model.job import Job, Task, Tone, unique
from ..model.records import CheckResult
from ..model.settings import Call
from ..model.text import count, dollars, duration, epoch_of, one_line, some


def shared_check_labels(job: Job, detected: Iterable[str] = ()) -> list[str]:
    return list(unique([*(check.label for check in job.shared_checks), *detected]))


def introduction(job: Job, call: Call, detected: Iterable[str]) -> str:
    options = job.options
    with_own = sum(bool(task.own_checks) for task in job.tasks)
    checks = [
        *shared_check_labels(job, detected),
        *([f"the own checks of {count(with_own, 'task')}"] if with_own else []),
        *(f"at the end: {check.label}" for check in job.final_checks),
        *([f"a review by {options.review or job.agent}"] if options.review is not None else []),
    ]
    limits = {
        f"{options.max_retries} {'retry' if options.max_retries == 1 else 'retries'} a task": True,
        f"{duration(options.timeout)} a run": options.timeout,
        f"{dollars(options.max_cost or 0)} in all": options.max_cost is not None,
        f"{count(call.max_iterations or 0, 'run')} this call": call.max_iterations is not None,
        f"{duration(call.max_time or 0)} this call": call.max_time,
        f"{options.parallel} tasks at once": options.parallel > 1,
    }
    unchecked = "none yet, so tasks will be unverified; add --validate-cmd" if job.tasks else "those of the plan"
    rows = {
        "agent": job.agent,
        "tasks": f"{job.remaining_task_count} of {len(job.tasks)} to do" if job.tasks else "to be planned",
        "checks": f"\n{'':10}".join(checks) or unchecked,
        "branch": options.branch if options.commit else "none: commits are off",
        "limits": ", ".join(text for text, applies in limits.items() if applies),
    }
    return "\n".join([f"{one_line(job.title)} ({job.id})", *(f"  {name:8}{text}" for name, text in rows.items())])


def preview(job: Job, call: Call, detected: Iterable[str], agent_command: str) -> str:
    lines = [introduction(job, call, detected), ""]
    upcoming = order.next_task(job)
    for task in job.tasks:
        remarks = {
            f"priority {task.priority}": task.priority is not None,
            f"after {some(task.depends_on)}": task.depends_on,
            task.reason: task.hold,
        }
        about = "; ".join(remark for remark, applies in remarks.items() if applies)
        lines.append(f"  {'next' if task is upcoming else task.status:11}{task.label}{about and f' ({about})'}")
        lines += [f"{'':13}check: {check.label}" for check in task.own_checks]
    if not job.options.tasks and job.source_path:
        lines.append(f"{job.source_path} is read as a spec, not as a task file.")
    return "\n".join(
        [*lines, "", *job.notices, *warnings(job), f"Agent command: {agent_command}", "Nothing was written."]
    )


def warnings(job: Job) -> list[str]:
    options, found = job.options, []
    waves = [task.wave for task in job.tasks if not task.finished]
    if options.parallel > 1 and len(waves) > 1 and None not in waves and len(set(waves)) == len(waves):
        found.append(
            "Nothing can run side by side: the file states no dependencies, so each task waits for the earlier ones. "
            "Add dependsOn, give tasks the same priority, or mark neighbours [P]."
        )
    if options.agent_cmd and "custom-command" not in f"{job.agent} {options.review}":
        found.append("--agent-cmd is not used, because --agent does not name custom-command.")
    origin = job.tasks[0].origin if job.tasks else ""
    if origin == "request" and job.inputs and options.plan is None:
        found.append("With custom-command the inputs are one task. To have them split into tasks, add --plan.")
    spec = Path(job.source_path)
    if origin == "plan" and spec.is_file() and spec.stat().st_mtime > epoch_of(job.created_at) + 1:
        found.append(f"{spec.name} has changed, and the plan has not. For a new one, cancel this job and run again.")
    return found


def check_line(stage: str, task: Task | None, result: CheckResult) -> tuple[str, Tone]:
    tone: Tone = "good" if result.passed else "bad"
    verdict = "passed" if result.passed else "FAILED"
    if stage == "before":
        tone, verdict = (
            ("notice", "passes already") if result.passed else ("plain", "fails before the work, as it should")
        )
    elif not result.passed and (stage == "baseline" or not result.enforced):
        tone, verdict = "notice", "was red before any work, so it counts only once it has passed"
    name = {"setup": "setup", "combined": "check on the combined tree"}.get(stage, "check")
    name = f"{task.id} {name}" if task else name
    line = f"  {name} {verdict}: {one_line(result.command)} ({duration(result.duration_seconds)})"
    ending = [f"      {one_line(text)}" for text in result.output_tail.splitlines() if text.strip()][-5:]
    return "\n".join([line, *(ending if tone == "bad" else ())]), tone


def failures(results: Sequence[CheckResult]) -> str:
    """What failed, for the next attempt and for the user. Empty if nothing did."""
    failed = [result for result in results if result.enforced and not result.passed]
    return "\n\n".join(
        f"{result.command} failed{'' if result.exit_code is None else f' with exit status {result.exit_code}'}:\n"
        f"{result.output_tail[-max(12_000 // len(failed), 300) :] or '(no output)'}"
        for result in failed
    )
