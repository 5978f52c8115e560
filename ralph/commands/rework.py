"""redo, revert and edit: changing a job after the fact, a completed one too."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..git.repository import Repository, call_git, find_repository, git_program
from ..report.views import View
from ..state import order, requests
from ..state.folder import JobFolder
from ..state.job import Job
from ..state.job_lock import LockedJob, locking_work_tree
from ..state.records import Request
from ..state.store import Store
from ..system import files, shell
from ..system.host import programs
from ..system.paths import decoded
from ..taskfile import editing
from ..text import one_line, some
from . import steer as control
from .detach import LogWatcher
from .location import Location
from .show_status import observe


class Reworked(NamedTuple):
    view: View
    message: str
    dependents: tuple[str, ...] = ()


def _find(location: Location, action: str) -> tuple[JobFolder, Job]:
    folder = location.find()
    control.refuse_agents(folder, action)
    control.apply_waiting(folder)
    job = folder.load()
    job.refuse_if_cancelled()
    return folder, job


def redo(location: Location, task_id: str, text: str) -> Reworked:
    folder, job = _find(location, "send a task back")
    control.check_length(text)
    view = control.send(folder, Request(requests.new_id(), "redo", task_id, text.strip()))
    Store(folder).make_current()
    return Reworked(view, f"{job.task(task_id).id} is open again. It is worked on top of what the branch has now.")


def revert(location: Location, task_id: str) -> Reworked:
    from ..loop import runner

    folder, job = _find(location, "revert a task")
    task_id, workspace = job.task(task_id).id, Location(job.workspace_path).workspace
    repository = find_repository(workspace)
    if not (job.options.commit and repository):
        raise RalphError("no_commit", f"Job {job.id} makes no commits, so there is none to revert.")
    users_branch = repository.branch()
    with locking_work_tree(workspace, repository, folder.state) as lock:
        locked = LockedJob(folder, repository, lock)
    try:
        runner.revert(locked, task_id, LogWatcher())
    except RalphError as error:
        raise RalphError(error.code, " ".join([str(error), *_switched(repository, users_branch)])) from None
    Store(folder).make_current()
    view = observe(folder)
    task = view.job.task(task_id)
    dependents = tuple(each.id for each in order.dependents(view.job, task))
    lines = [f"Reverted {task.id} in commit {task.commits[-1][:7]}; it is now skipped."]
    if dependents:
        lines.append(f"These depend on it, and stay as they are: {some(dependents, 50)}.")
    if task.story.issue:
        lines.append(
            f"If a pull request is open, run `ralph pr` again, so that it no longer closes #{task.story.issue}."
        )
    lines += _switched(repository, users_branch)
    lines.append("No check has run on the branch without it. Resuming runs them.")
    return Reworked(view, "\n".join(lines), dependents)


def _switched(repository: Repository, users_branch: str) -> list[str]:
    return [] if repository.branch() == users_branch else [f"Your checkout is now on {repository.branch()}."]


def edit(location: Location) -> Reworked:
    """The editor gets a copy, so that no agent, tick or invalid text ever meets another in the real file."""
    folder, job = _find(location, "edit the job")
    control.clean_up_after_a_kill(folder)
    job = folder.load()
    if not job.tasks:
        raise RalphError("no_plan", f"Job {job.id} has no plan yet; make one with `ralph resume --plan-only`.")
    draft, original = folder.path / "edits" / editing.file_name(job), folder.path / "edits" / ".original"
    current = editing.current_text(job, folder)
    if not (draft.is_file() and original.is_file()) or draft.read_bytes() == original.read_bytes():
        files.remove(draft)
        files.write(original, current)
        files.write(draft, current)
    try:
        _open_editor(draft, Path(job.workspace_path))
        view = _submit(folder, draft, files.read_user_text(original))
    except RalphError as error:
        kept = f"Your text is kept in {draft}. `ralph edit` opens it again; delete it to start afresh."
        raise RalphError(error.code, f"{error} {kept}") from None
    files.remove_folder(draft.parent)
    return Reworked(view or observe(folder), "The edit is accepted." if view else "Nothing was changed.")


def _submit(folder: JobFolder, draft: Path, original: str) -> View | None:
    """None if there is no change."""
    text = files.read_user_text(draft)
    if text == original:
        return None
    editing.validate(folder.load(), text, draft)
    request = Request(requests.new_id(), "edit", text=text, original=original)
    view = control.send(folder, request)
    if view.job.last_edit_id != request.id or view.job.edit_refusal:
        raise RalphError("edit_refused", view.job.edit_refusal or "The job has ended or changed meanwhile.")
    Store(folder).make_current()
    return view


def _open_editor(path: Path, workspace: Path) -> None:
    """As in git, the editor is a shell command, which may have arguments of its own. A whole path works too."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or _editor_of_git(workspace) or programs.EDITOR
    command = programs.quoted(editor) if os.path.isabs(editor) and os.path.isfile(editor) else editor
    status = shell.run_program(shell.argv("", command, [str(path)])).returncode
    if status:
        advice = "Set $VISUAL or $EDITOR to one that works"
        raise RalphError("editor_failed", f"The editor `{one_line(editor)}` ended with status {status}. {advice}.")


def _editor_of_git(workspace: Path) -> str:
    return decoded(call_git(workspace, "var", "GIT_EDITOR").stdout).strip() if git_program() else ""
