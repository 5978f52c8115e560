"""redo, revert and edit: changing a job after the fact, a completed one too."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import RalphError
from ..git.repository import call_git, find_repository, git_program
from ..report.views import View
from ..state import schedule
from ..state.folder import JobFolder, new_request_id
from ..state.records import Request
from ..state.store import Store
from ..system import files, shell
from ..system.host import programs
from ..system.paths import decoded
from ..taskfile import editing
from ..text import one_line
from . import steer
from .location import Location
from .show_status import observe


def redo(location: Location, task_id: str, text: str) -> View:
    folder = _find(location, "send a task back")
    view = steer.send(folder, Request(new_request_id(), "redo", task_id, text.strip()))
    Store(folder).make_current()
    return view


def revert(location: Location, task_id: str) -> tuple[View, list[str]]:
    """Returns the job, and the ids of the tasks that depend on the reverted one."""
    from ..loop import runner

    folder = _find(location, "revert a task")
    job = folder.load()
    task_id = job.task(task_id).id
    if not (job.options.commit and find_repository(Location(job.workspace_path).workspace)):
        raise RalphError("no_commit", f"Job {job.id} makes no commits, so there is none to revert.")
    runner.revert(steer.lock_job(folder), task_id, steer.LogWatcher())
    Store(folder).make_current()
    view = observe(folder)
    return view, [each.id for each in schedule.dependents(view.job, view.job.task(task_id))]


def edit(location: Location) -> tuple[View, bool]:
    """Opens a copy of the stories, so that the real file never holds invalid text. Also says whether they changed."""
    folder = _find(location, "edit the job")
    steer.clean_up_after_a_kill(folder)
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
        is_changed = _submit(folder, draft, files.read_user_text(original))
    except RalphError as error:
        kept = f"Your text is kept in {draft}. `ralph edit` opens it again; delete it to start afresh."
        raise RalphError(error.code, f"{error} {kept}") from None
    files.remove_folder(draft.parent)
    return observe(folder), is_changed


def _find(location: Location, action: str) -> JobFolder:
    folder = location.find()
    steer.refuse_agents(folder, action)
    steer.apply_waiting(folder)
    folder.load().refuse_if_cancelled()
    return folder


def _submit(folder: JobFolder, draft: Path, original: str) -> bool:
    """Hands the edited text to the job, and returns whether it differs from the original."""
    text = files.read_user_text(draft)
    if text == original:
        return False
    editing.validate(folder.load(), text, draft)
    request = Request(new_request_id(), "edit", text=text, original=original)
    view = steer.send(folder, request)
    if view.job.last_edit_id != request.id or view.job.edit_refusal:
        raise RalphError("edit_refused", view.job.edit_refusal or "The job has ended or changed meanwhile.")
    Store(folder).make_current()
    return True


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
