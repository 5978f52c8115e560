"""One function per command. Each imports what it needs when it runs, so that `status` stays quick."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..commands import show_status
from ..commands.location import Location
from ..errors import RalphError
from ..report import summary, views
from ..report.views import View
from ..state import schedule
from ..state.settings import SETTINGS, Call, convert, convert_all
from ..system.install import command_from_anywhere, mcp_advice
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


def run(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import run_job
    from ..report import announcements

    location, given, call = _location(args), _given(args), _call(args)
    if not args.dry_run:
        ended = run_job.run(location, args.file, given, call, None if args.detach else progress)
        return _detached(ended) if args.detach else _ended(ended)
    job, detected, command = run_job.dry_run(location, args.file, given, call)
    checks = announcements.shared_check_labels(job, detected)
    data = {**views.as_json(View(job)), "checks": checks, "agent_command": command}
    data["next_task_id"] = upcoming.id if (upcoming := schedule.next_task(job, call.only)) else None
    return Reply(data, announcements.preview(job, detected, command, call.only))


def resume(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import run_job

    ended = run_job.resume(_location(args), _given(args), _call(args), None if args.detach else progress)
    return _detached(ended) if args.detach else _ended(ended)


def start(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import start_job

    given = _given(args)  # which may find the file
    view = start_job.start(_location(args), args.file, given)
    return _status(view, "\n".join(["Registered.", *view.job.notices]))


def status(args: Namespace, progress: Terminal) -> Reply:
    view, shown = show_status.status(_location(args)), None
    location = _location(args)._replace(job_id=view.job.id)
    while args.watch and view.runner:
        progress.tick(view.job, view.runner)
        now = (view.job.remaining_task_count, view.runner.activities)
        if now != shown and not progress.is_live:
            progress.line(" | ".join(views.live_lines(view)))
        shown = now
        time.sleep(0.5)
        view = show_status.status(location)
    return _status(view)


def result(args: Namespace, progress: Terminal) -> Reply:
    location = _location(args)
    if args.html is None and not args.task:
        data = show_status.result(location)
        return Reply(data, data["final_summary"])
    from ..commands import show_work

    if args.html is None:
        return Reply(*show_work.task_result(location, args.task))
    path = show_work.write_html(location, args.html)
    return Reply({**show_status.result(location), "html_path": path}, f"Wrote {path}")


def list_jobs(args: Namespace, progress: Terminal) -> Reply:
    data = show_status.list_jobs(_location(args))
    width = max((len(job["job_id"]) for job in data["jobs"]), default=0)
    rows = (
        f"{'*' if j['current'] else ' '} {j['job_id']:{width}}  {j['status']:10} {one_line(j['title'])}"
        for j in data["jobs"]
    )
    return Reply(data, "\n".join(rows) or "No jobs yet.")


def logs(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import show_logs

    kept = ""
    for text in show_logs.read(_location(args), args.run, args.follow):
        if args.json:
            kept = f"{kept}{text}\n"[-_MOST_JSON_LOG_CHARACTERS:]
        else:
            progress.line(text, "heading" if text.startswith("== run-") else "plain")
        if progress.is_closed:
            break
    return Reply({"lines": kept.splitlines()}, "")


def stop(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer

    view = steer.stop(_location(args))
    return _status(view, "It stops once the runs in flight have finished." if view.runner else "Nothing is running.")


def cancel(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer

    return _status(steer.cancel(_location(args)))


def note(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer

    view = steer.note(_location(args), args.text, args.task)
    return _done(view, "Noted for every later prompt" + (f" of {args.task}." if args.task else "."))


def skip(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import steer

    view = steer.skip(_location(args), args.task, args.done)
    if view.job.task(args.task).verified:
        return _done(view, f"{args.task} is completed again, as it was before you sent it back.")
    return _done(view, f"{'Accepted' if args.done else 'Skipped'} {args.task}; it is reported as unverified.")


def redo(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view = rework.redo(_location(args), args.task, args.text or "")
    return _done(view, f"{view.job.task(args.task).id} is open again. It is worked on top of what the branch has now.")


def revert(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view, dependents = rework.revert(_location(args), args.task)
    task = view.job.task(args.task)
    lines = [f"Reverted {task.id} in commit {task.commits[-1][:7]} on {view.job.options.branch}; it is now skipped."]
    if dependents:
        lines.append(f"These depend on it, and stay as they are: {some(dependents, 50)}.")
    if issue := task.story.issue:
        lines.append(f"If a pull request is open, run `ralph pr` again, so that it no longer closes #{issue}.")
    lines.append("No check has run on the branch without it. Resuming runs them.")
    data, text, _ = _status(view, "\n".join(lines))
    return Reply({**data, "dependents": dependents}, text)


def edit(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import rework

    view, is_changed = rework.edit(_location(args))
    return _done(view, "The edit is accepted." if is_changed else "Nothing was changed.")


def pr(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.issues_and_pr import pull_request_for

    done = pull_request_for(_location(args))
    kind = "draft pull request" if done["draft"] else "pull request"
    outcome = done["left_to_do"] or f"{done['action'].capitalize()} the {kind} {done['url'] or ''}"
    return Reply(done, f"Pushed {done['branch']} to {done['remote']}.\n{outcome}")


def clean(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import clean

    items = clean.clean(_location(args), args.force, args.dry_run)
    removed, kept = [item for item in items if not item.reason], [item for item in items if item.reason]
    verb = "Would remove" if args.dry_run else "Removed"
    lines = [f"{verb} the {item.kind} {item.name}" for item in removed] or ["Nothing to remove."]
    lines += [f"Kept the {item.kind} {item.name}: {item.reason}." for item in kept]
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


def init(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init

    return _written(init.init(_location(args), args.vendor))


def skills(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init

    return _written(init.skills(_location(args), args.project))


def convert_prd(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init

    return _written(init.convert(_location(args), args.file, args.output))


def doctor(args: Namespace, progress: Terminal) -> Reply:
    from ..commands.doctor import examine

    findings = examine(_location(args), _given(args))
    rows = (f"{f.status:8}{f.name:16}{f.detail}" + (f"\n{'':24}To fix: {f.fix}" if f.fix else "") for f in findings)
    healthy = all(finding.status != "problem" for finding in findings)
    return Reply({"ok": healthy, "findings": [finding._asdict() for finding in findings]}, "\n".join(rows))


def demo(args: Namespace, progress: Terminal) -> Reply:
    from ..commands import init

    ended, commits = init.demo(progress)
    reply, job, ralph = _ended(ended), ended.view.job, command_from_anywhere()
    closing = (
        f"\n## Commits in {job.workspace_path}\n\n{commits}\n\n"
        "That agent was scripted. For a real one, go to your project and type:\n\n"
        f"  {ralph} doctor\n  {ralph} run prd.json --agent claude-code"
    )
    return reply._replace(text=reply.text + closing)


def mcp(args: Namespace, progress: Terminal) -> Reply:
    try:
        from ..mcp_server import make_server
    except ImportError:
        raise RalphError(
            "mcp_missing", f"The MCP server needs version 2 of the `mcp` package; {mcp_advice()}."
        ) from None
    make_server().run()
    sys.exit(0)  # stdout belongs to the protocol, so there is no reply to print


HANDLERS = {
    **{handler.__name__: handler for handler in (run, resume, start, status, result, logs, stop, cancel, note, skip)},
    **{handler.__name__: handler for handler in (redo, revert, edit, pr, clean, init, skills, doctor, demo, mcp)},
    "verify": verify,
    "list": list_jobs,
    "convert": convert_prd,
}


def _location(args: Namespace) -> Location:
    return Location(*(getattr(args, name, None) for name in ("workspace", "state_dir", "job")))


def _is_file_name(word: object) -> bool:
    return str(word).lower().endswith((".json", ".md"))


def _given(args: Namespace) -> dict[str, Any]:
    """Returns the job options that the command line gives."""
    # In `run --review prd.json`, the file is not the name of a reviewer, nor after --only that of a task.
    for option in ("review", "accept"):
        if getattr(args, "file", "") is None and _is_file_name(getattr(args, option)):
            args.file = getattr(args, option)
            setattr(args, option, True)
    if getattr(args, "file", "") is None and getattr(args, "only", None) and _is_file_name(args.only[-1]):
        args.file = args.only.pop()
    return convert_all({name: getattr(args, name, None) for name in SETTINGS})


def _call(args: Namespace) -> Call:
    iterations = convert("count", args.max_iterations, "--max-iterations")
    seconds = convert("duration", args.max_time, "--max-time")
    if args.only == []:
        raise RalphError("usage", "--only needs the id of a task.")
    return Call(iterations, seconds, args.plan_only, args.retry, args.only or ())


def _status(view: View, lead: str = "") -> Reply:
    return Reply(views.as_json(view), f"{lead}\n\n{views.as_text(view)}".lstrip())


def _done(view: View, message: str) -> Reply:
    """Replies to a small change, after which only the next step is worth showing."""
    if not (view.runner or view.job.over):
        message += f"\nGo on: {view.job.command_line(summary.resume_words(view.job))}"
    return Reply(views.as_json(view), message)


def _ended(ended: Ended) -> Reply:
    job = ended.view.job
    if job.status in _EXIT_STATUS:
        status = _EXIT_STATUS[job.status]
    elif ended.signal:
        status = 128 + ended.signal
    else:
        status = 0 if job.stop_reason == "plan_only" else _WORK_LEFT
    data = views.after_call(ended.view, ended.iterations, ended.notices)
    return Reply(data, f"\n{summary.final_summary(job)}", status)


def _detached(ended: Ended) -> Reply:
    view, job = ended.view, ended.view.job
    steps = {"Watch": "status --watch", "Output": "logs -f", "Stop": "stop"}
    lines = [f"{job.id} is running in the background.", *ended.notices]
    lines += [f"{label}: {job.command_line(words)}" for label, words in steps.items()]
    text = "\n".join(lines) if view.runner else views.as_text(view)
    return Reply(views.after_call(view, ended.iterations, ended.notices), text)


def _written(written: Written) -> Reply:
    lines = [f"Wrote {path}" for path in written.created] + [f"Kept {path}" for path in written.kept] + written.notices
    return Reply(written._asdict(), "\n".join(lines))
