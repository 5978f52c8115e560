"""One function per command. Each imports what it needs when it runs, so that `status` stays quick."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..commands import mcp_advice
from ..commands import show_status as reading
from ..commands.location import Location
from ..errors import RalphError
from ..report import summary, views
from ..report.views import View
from ..state.settings import SETTINGS, Call, convert, convert_all
from ..text import one_line, some
from .terminal import Terminal

if TYPE_CHECKING:
    from ..commands.init import Written
    from ..commands.run_job import Ended

_EXIT_STATUS = {"completed": 0, "failed": 1, "blocked": 3, "cancelled": 5}
_WORK_LEFT = 4
_MOST_JSON_LOG_CHARACTERS = 1_000_000


class Reply(NamedTuple):
    data: dict[str, Any]
    text: str
    exit_status: int = 0


def _location(args: Namespace) -> Location:
    return Location(*(getattr(args, name, None) for name in ("workspace", "state_dir", "job")))


def _is_file_name(word: object) -> bool:
    return str(word).lower().endswith((".json", ".md"))


def _given(args: Namespace) -> dict[str, Any]:
    # In `run --review prd.json`, the file is not the name of a reviewer, nor after --only that of a task.
    for option in ("review", "accept"):
        if getattr(args, "file", "") is None and _is_file_name(getattr(args, option)):
            args.file = getattr(args, option)
            setattr(args, option, True)
    if getattr(args, "file", "") is None and getattr(args, "only", None) and _is_file_name(args.only[-1]):
        args.file = args.only.pop()
    return convert_all({name: getattr(args, name, None) for name in SETTINGS})


def _call(args: Namespace) -> Call:
    limits = (("count", args.max_iterations, "--max-iterations"), ("duration", args.max_time, "--max-time"))
    iterations, seconds = (None if limit[1] is None else convert(*limit) for limit in limits)
    if args.only == []:
        raise RalphError("usage", "--only needs the id of a task.")
    return Call(iterations, seconds, args.plan_only, args.retry, args.only or ())


def _status(view: View, lead: str = "") -> Reply:
    return Reply(views.as_json(view), f"{lead}\n\n{views.as_text(view)}".lstrip())


def _done(view: View, message: str) -> Reply:
    """After a small change, the next step is all that is worth adding."""
    going_on = (
        [] if view.runner or view.job.over else [f"Go on: {view.job.command_line(summary.resume_words(view.job))}"]
    )
    return Reply(views.as_json(view), "\n".join([message, *going_on]))


def _ended(ended: Ended, detached: bool = False) -> Reply:
    job, data = ended.view.job, views.after_call(ended.view, ended.iterations, ended.notices)
    if detached:
        steps = {"Watch": "status --watch", "Output": "logs -f", "Stop": "stop"}
        how = "\n".join([*ended.notices, *(f"{label}: {job.command_line(words)}" for label, words in steps.items())])
        return Reply(
            data, f"{job.id} is running in the background.\n{how}" if ended.view.runner else views.as_text(ended.view)
        )
    return Reply(data, f"\n{summary.final_summary(job)}", _exit_status(ended))


def _exit_status(ended: Ended) -> int:
    job = ended.view.job
    if job.status in _EXIT_STATUS:
        return _EXIT_STATUS[job.status]
    if ended.signal:
        return 128 + ended.signal
    return 0 if job.stop_reason == "plan_only" else _WORK_LEFT


def run(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import run_job as running
    from ..report import announcements

    given, call = _given(args), _call(args)
    if not args.dry_run:
        return _ended(
            running.run(_location(args), args.file, given, call, None if args.detach else progress), args.detach
        )
    view, detected, command = running.dry_run(_location(args), args.file, given, call)
    data = {
        **views.as_json(view),
        "checks": announcements.shared_check_labels(view.job, detected),
        "agent_command": command,
    }
    return Reply(data, announcements.preview(view.job, call, detected, command))


def resume(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import run_job as running

    return _ended(
        running.resume(_location(args), _given(args), _call(args), None if args.detach else progress), args.detach
    )


def start(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import start_job as registering

    given = _given(args)
    view = registering.start(_location(args), args.file, given)
    return _status(view, "\n".join(["Registered.", *view.job.notices]))


def status(args: Namespace, progress: Terminal) -> Reply:
    view, shown = reading.status(_location(args)), None
    location = _location(args)._replace(job_id=view.job.id)
    while args.watch and view.runner:
        progress.tick(view.job, view.runner)
        now = (view.job.remaining_task_count, view.runner.activities)
        if now != shown and not progress.is_live:
            progress.line(" | ".join(views.live_lines(view, 60)))
        shown = now
        time.sleep(0.5)
        view = reading.status(location)
    return _status(view)


def result(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import show_work as review

    data = reading.result(_location(args))
    if args.html is not None:
        path = review.write_html(_location(args), args.html)
        return Reply({**data, "html_path": path}, f"Wrote {path}")
    return Reply(*review.task_result(_location(args), args.task)) if args.task else Reply(data, data["final_summary"])


def list_jobs(args: Namespace, progress: Terminal) -> Reply:
    data = reading.list_jobs(_location(args))
    width = max((len(job["job_id"]) for job in data["jobs"]), default=0)
    rows = (
        f"{'*' if j['current'] else ' '} {j['job_id']:{width}}  {j['status']:10} {one_line(j['title'])}"
        for j in data["jobs"]
    )
    return Reply(data, "\n".join(rows) or "No jobs yet.")


def logs(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import show_logs as run_logs

    kept = ""
    for text in run_logs.read(_location(args), args.run, args.follow):
        if args.json:
            kept = f"{kept}{text}\n"[-_MOST_JSON_LOG_CHARACTERS:]
        else:
            progress.line(text, "heading" if text.startswith("== run-") else "plain")
        if progress.is_closed:
            break
    return Reply({"lines": kept.splitlines()}, "")


def stop(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer as control

    view = control.stop(_location(args))
    return _status(view, "It stops once the runs in flight have finished." if view.runner else "Nothing is running.")


def cancel(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer as control

    return _status(control.cancel(_location(args)))


def note(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer as control

    return _done(
        control.note(_location(args), args.text, args.task),
        "Noted for every later prompt" + (f" of {args.task}." if args.task else "."),
    )


def skip(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer as control

    view = control.skip(_location(args), args.task, args.done)
    if view.job.task(args.task).verified:
        return _done(view, f"{args.task} is completed again, as it was before you sent it back.")
    return _done(view, f"{'Accepted' if args.done else 'Skipped'} {args.task}; it is reported as unverified.")


def redo(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view, message, _ = rework.redo(_location(args), args.task, args.text or "")
    return _done(view, message)


def revert(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view, message, dependents = rework.revert(_location(args), args.task)
    reply = _status(view, message)
    return reply._replace(data={**reply.data, "dependents": list(dependents)})


def edit(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view, message, _ = rework.edit(_location(args))
    return _done(view, message)


def pr(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.issues_and_pr import pull_request_for

    done = pull_request_for(_location(args))
    kind = "draft pull request" if done["draft"] else "pull request"
    outcome = done["left_to_do"] or f"{done['action'].capitalize()} the {kind} {done['url'] or ''}"
    return Reply(done, f"Pushed {done['branch']} to {done['remote']}.\n{outcome}")


def clean(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import clean as cleaning

    removed, kept = cleaning.clean(_location(args), args.force, args.dry_run)
    lines = [f"{'Would remove' if args.dry_run else 'Removed'} the {item.kind} {item.name}" for item in removed]
    lines = [
        *(lines or ["Nothing to remove."]),
        *(f"Kept the {item.kind} {item.name}: {item.reason}." for item in kept),
    ]
    data = {"removed": [item._asdict() for item in removed], "kept": [item._asdict() for item in kept]}
    return Reply(data, "\n".join(lines))


def verify(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.verify_branch import verify_branch

    found = verify_branch(_location(args), args.base, _given(args), args.declare or (), progress)
    gone = [f"Tests that are gone: {some(found.gone_tests, 100)}."] if found.gone_tests else []
    lines = [*found.notices, *gone, *(f"Flag: {flag}" for flag in found.flags)]
    if not found.verified:
        lines += [found.reason, "Not verified."]
    elif found.proved:
        lines.append(f"Verified and proved. These fail on the old code: {some(found.proof)}")
    else:
        lines.append("Verified, but not proved: no new or changed test fails on the old code.")
    return Reply(found._asdict(), "\n".join(lines), 0 if found.verified else 1)


def _written(written: Written) -> Reply:
    lines = [
        *(f"Wrote {path}" for path in written.created),
        *(f"Kept {path}" for path in written.kept),
        *written.notices,
    ]
    return Reply(written._asdict(), "\n".join(lines))


def init(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init as setup

    return _written(setup.init(_location(args), args.vendor))


def skills(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init as setup

    return _written(setup.skills(_location(args), args.project))


def convert_prd(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init as setup

    return _written(setup.convert(_location(args), args.file, args.output))


def doctor(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.doctor import examine

    findings = examine(_location(args), _given(args))
    rows = (f"{f.status:8}{f.name:16}{f.detail}" + (f"\n{'':24}To fix: {f.fix}" if f.fix else "") for f in findings)
    healthy = all(finding.status != "problem" for finding in findings)
    return Reply({"ok": healthy, "findings": [finding._asdict() for finding in findings]}, "\n".join(rows))


def demo(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.demo import demo as run_demo

    ended, commits = run_demo(progress)
    reply, job = _ended(ended), ended.view.job
    closing = (
        f"\n## Commits in {job.workspace_path}\n\n{commits}\n\n"
        "That agent was scripted. For a real one, go to your project and type:\n\n"
        f"  {job.command} doctor\n  {job.command} run prd.json --agent claude-code"
    )
    return reply._replace(text=reply.text + closing)


def mcp(args: Namespace, progress: Terminal) -> Reply:
    try:
        from ..mcp_server import serve
    except ImportError:
        raise RalphError(
            "mcp_missing", f"The MCP server needs version 2 of the `mcp` package; {mcp_advice()}."
        ) from None
    serve()
    sys.exit(0)  # stdout belongs to the protocol, so there is no reply to print


HANDLERS = {
    **{handler.__name__: handler for handler in (run, resume, start, status, result, logs, stop, cancel, note, skip)},
    **{handler.__name__: handler for handler in (redo, revert, edit, pr, clean, init, skills, doctor, demo, mcp)},
    "verify": verify,
    "list": list_jobs,
    "convert": convert_prd,
}
