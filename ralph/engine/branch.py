"""Getting onto the job's branch, and noticing when HEAD has left it."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..model.errors import JobBlocked, RalphError
from ..model.text import some
from ..system.git import Git
from ..tasks import taskfile
from ..tasks.edits import definition
from .session import Session


def enter_branch(session: Session, git: Git) -> None:
    name, path = session.options.branch, session.paperwork.task_file
    if operation := git.unfinished_operation():
        raise RalphError("git_busy", f"A git {operation} is in progress in {git.root}; finish or abort it first.")
    current = git.branch()
    if not git.commit_of("HEAD"):
        git.run("update-ref", "HEAD", git.commit_tree(git.empty_tree, "chore: start the repository"), "")
    if current == name:
        return
    if not git.has_branch(name):
        git.run("branch", "--no-track", "--", name, "HEAD")
        git.point_head_at(name)
        return
    if any(task.in_flight for task in session.job.tasks) and git.agent_branched_off(name):
        # A checkout would remove what the agent committed there, the user's files included.
        git.point_head_at(name)
        return
    if path and path.exists() and git.tracks(path):
        _refuse_older_stories(git, name, path)
    git.switch_to(name)


def _refuse_older_stories(git: Git, name: str, path: Path) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    tip, known = f"refs/heads/{name}", set[object]()
    for commit in filter(None, (tip, git.ask("merge-base", "HEAD", tip))):
        text = git.ask("cat-file", "blob", f"{commit}:{git.relative(path)}")
        with contextlib.suppress(RalphError):  # the file was not there, or was not readable yet
            known.update(map(definition, taskfile.parse_task_file(text, path).entries))
    stories = taskfile.read_task_file(path).entries
    if missing := [entry.story.id for entry in stories if not entry.finished and definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {name} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )


def require_branch(session: Session, branch: str) -> None:
    if branch != session.options.branch:
        raise JobBlocked(
            f"HEAD has left the branch {session.options.branch} for {branch}, so nothing was committed. "
            "Look at what is there; resuming switches back."
        )
    if session.git and (operation := session.git.unfinished_operation()):
        raise JobBlocked(f"A git {operation} is in progress. Finish or abort it, then resume.")
