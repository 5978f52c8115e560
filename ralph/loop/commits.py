"""Making Ralph's commits: their messages, and their way past the user's hooks. No branch moves here."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

from ..git import commit
from ..git.commit import Passed, Refused
from ..git.scratch import Head
from ..git.trees import SUBMODULE_MODE
from ..state.job import Job
from ..state.records import Landing
from ..state.settings import DEFAULT_COMMIT_FORMAT
from ..state.task import Task
from ..state.work import Work
from ..text import closing_nothing, one_line, unique
from ..verify.claim import DECLARING_TRAILER
from ..verify.environment import project_environment
from ..workspace.workspace import WorkTree
from ..workspace.workspaces import Workspaces

_LONGEST_CONVENTIONAL_SUBJECT = 100


class Draft(NamedTuple):
    """What goes into a commit."""

    work: Work
    parent: str
    message: str
    texts: Mapping[str, bytes]  # of Ralph's own files, such as the task file; an empty one is removed


async def make_commit(
    workspaces: Workspaces, draft: Draft, hooks_in: WorkTree | None, skips_pre_commit: bool = False
) -> Landing | Refused | Passed:
    """Returns `Passed` instead of a commit if a hook has changed the files, which then have to be checked again."""
    trees, message = workspaces.checkout.trees, draft.message
    tree = await _tree_of(draft, workspaces)
    merged = [parent for parent in draft.work.merged if not await trees.git.is_ancestor(parent, draft.parent)]
    if hooks_in and hooks_in.hooks():
        env = project_environment(hooks_in.folder, hooks_in.environment(for_agent=False))
        head = Head(workspaces.checkout.job_branch, draft.parent, merged)
        judged = await hooks_in.run_hooks(head, tree, message, env, skips_pre_commit)
        if isinstance(judged, Refused) or (judged.tree != tree and not skips_pre_commit):
            return judged
        message = judged.message
    made = await commit.make(trees.git, tree, message, [draft.parent, *merged])
    return made if isinstance(made, Refused) else Landing(made, draft.parent)


async def _tree_of(draft: Draft, workspaces: Workspaces) -> str:
    """Writes the commit's tree to the user's repository. The work may be in a private one."""
    trees = workspaces.checkout.trees
    changes = await workspaces.trees.changes(draft.work.base, draft.work.commit)
    entries = {change.path: change.new for change in changes}
    blobs = [entry.split()[1] for entry in entries.values() if entry and not entry.startswith(SUBMODULE_MODE)]
    await commit.copy_objects(workspaces.trees.git, trees.git, blobs)
    entries.update((path, "") for path, text in draft.texts.items() if not text)
    return await trees.tree_with(draft.parent, entries, {path: text for path, text in draft.texts.items() if text})


def task_message(job: Job, task: Task, is_conventional: bool) -> str:
    """The message closes no issue, since the task may yet be reverted. The pull request does that."""
    assert task.work and task.work.result and task.work.verdict
    body = textwrap.fill(one_line(task.work.result.summary, 2000), 72)
    reference = f"Refs #{task.story.issue}" if task.story.issue else ""
    declared = unique(path for flag in task.work.verdict.flags if flag.kind == "declared" for path in flag.paths)
    trailers = [*(f"{DECLARING_TRAILER}: {one_line(path, 1000)}" for path in declared), *trailers_of(job, task)]
    parts = _subject(job, task, is_conventional), body, reference, "\n".join(trailers)
    return closing_nothing("\n\n".join(filter(None, parts)))


def trailers_of(job: Job, task: Task) -> list[str]:
    return [f"Ralph-Job: {job.id}", f"Ralph-Task: {task.id}", f"Ralph-Run: {task.runs[-1]}"]


def revert_message(job: Job, task: Task) -> str:
    subject = _within_limit(f"revert: take out {task.label}")
    if job.options.commit_format != DEFAULT_COMMIT_FORMAT:  # A hook may insist on the user's format.
        subject = _formatted(job, task.id, f"revert {one_line(task.story.title)}")
    body = "\n".join(f"This reverts commit {commit}." for commit in reversed(task.commits_in_effect))
    return f"{closing_nothing(subject)}\n\n{body}\n\nRalph-Job: {job.id}\nRalph-Revert: {task.id}"


def task_file_message(job: Job) -> str:
    return f"chore: bring the task file up to date\n\nRalph-Job: {job.id}"


def _subject(job: Job, task: Task, is_conventional: bool) -> str:
    title = one_line(task.story.title)
    if task.awaits_follow_ups:  # Its work has a commit already, so this one only records the tick.
        return f"chore: close {task.id}"
    if is_conventional:
        return _within_limit(f"feat: {_in_lower_case(title)}", f" ({one_line(task.id, 40)})")
    return _formatted(job, task.id, title)


def _formatted(job: Job, task_id: str, title: str) -> str:
    values = {"id": task_id, "title": title}
    return re.sub(r"\{(id|title)\}", lambda name: values[name[1]], job.options.commit_format)


def _in_lower_case(title: str) -> str:
    """commitlint wants a subject to begin in lower case. A name such as API or GraphQL keeps its letters."""
    return title[0].lower() + title[1:] if re.match(r"[A-Za-z][a-z]*(?:\s|$)", title) else f"implement {title}"


def _within_limit(start: str, end: str = "") -> str:
    start = closing_nothing(start)  # The brackets that this adds count too.
    # commitlint counts as JavaScript does, in units of two bytes.
    while len(f"{start}{end}".encode("utf-16-le")) > 2 * _LONGEST_CONVENTIONAL_SUBJECT:
        start = start[:-1]
    return start.rstrip(". ") + end
