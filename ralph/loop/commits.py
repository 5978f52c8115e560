"""The one way onto the job's branch: make a commit, note it in the job, move the branch.

After a kill, the next runner finishes the move.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..git import commit
from ..git.commit import Passed, Refused
from ..git.scratch import Head
from ..git.trees import SUBMODULE_MODE
from ..state.journal import Journal
from ..state.records import Landing
from ..state.work import Work
from ..taskfile.job_files import JobFiles
from ..text import one_line
from ..verify.environment import project_environment
from ..workspace.workspace import WorkTree
from ..workspace.workspaces import Workspaces


class Draft(NamedTuple):
    """What goes into a commit."""

    work: Work
    message: str
    texts: Mapping[str, bytes]  # of Ralph's own files; an empty one is removed


async def make_commit(
    workspaces: Workspaces, draft: Draft, tip: str, hooks_in: WorkTree | None, skips_pre_commit: bool = False
) -> Landing | Refused | Passed:
    """Returns `Passed` if a hook has changed the files, which then have to be checked again."""
    trees, (work, message, texts) = workspaces.checkout.trees, draft
    entries = {change.path: change.new for change in await workspaces.trees.changes(work.base, work.commit)}
    blobs = [entry.split()[1] for entry in entries.values() if entry and not entry.startswith(SUBMODULE_MODE)]
    await commit.copy_objects(workspaces.trees.git, trees.git, blobs)
    entries.update((path, "") for path, text in texts.items() if not text)
    tree = await trees.tree_with(tip, entries, {path: text for path, text in texts.items() if text})
    merged = [parent for parent in work.merged if not await trees.git.is_ancestor(parent, tip)]
    if hooks_in and hooks_in.hooks():
        env = project_environment(hooks_in.folder, hooks_in.environment(for_agent=False))
        head = Head(workspaces.checkout.job_branch, tip, merged)
        judged = await hooks_in.run_hooks(head, tree, message, env, skips_pre_commit)
        if isinstance(judged, Refused) or (judged.tree != tree and not skips_pre_commit):
            return judged
        message = judged.message
    made = await commit.make(trees.git, tree, message, [tip, *merged])
    if isinstance(made, Refused):
        return made
    return Landing(made, tip, diff_stat=await trees.stat(tip, made), subject=one_line(message.partition("\n")[0]))


async def move_to(
    landing: Landing, texts: Mapping[str, bytes], journal: Journal, workspaces: Workspaces, job_files: JobFiles
) -> bool:
    """False if the branch has moved on. Else the caller notes what follows from it, and clears `job.landing`."""
    journal.job.landing = landing
    journal.save()
    if not await workspaces.target.advance(landing, lambda: job_files.expendable(texts)):
        journal.job.landing = None
        return False
    return True


async def has_arrived(landing: Landing, journal: Journal, workspaces: Workspaces, job_files: JobFiles) -> bool:
    """For a move that was cut off: finishes it if that can still be done."""
    git = workspaces.trees.git
    if workspaces.branch and await git.is_ancestor(landing.commit, await workspaces.branch.refresh()):
        return True
    if not await git.commit_of(landing.commit):
        return False
    return await move_to(landing, await job_files.texts_in(landing.commit), journal, workspaces, job_files)
