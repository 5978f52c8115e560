"""The parts of a runner, and how they are put together. Each is given only the others that it needs."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..agents.roles import Agents
from ..checks.job_checks import Checks
from ..git import index_lock as locks
from ..git.client import Git
from ..git.repository import Repository, git_program
from ..git.trees import Trees
from ..report.summary import how_to_catch_up
from ..state.control import Control
from ..state.journal import Journal
from ..system.executor import Executor
from ..taskfile.job_files import JobFiles, open_job_files
from ..taskfile.project_files import ProjectFiles
from ..workspace.branch import Branch
from ..workspace.checkout import Checkout
from ..workspace.in_place import InPlace, is_small_enough_to_watch
from ..workspace.kept import KeptFiles
from ..workspace.prepare import Slots
from ..workspace.protected import from_workspace, matches
from ..workspace.workspace import Rules
from ..workspace.workspaces import Workspaces, open_store, store_of
from . import migrate_work as migration
from .land import Lander
from .merge_queue import MergeQueue


class Parts(NamedTuple):
    journal: Journal
    control: Control
    files: ProjectFiles
    workspaces: Workspaces | None  # None where Ralph cannot see what changes
    job_files: JobFiles
    agents: Agents
    checks: Checks
    slots: Slots
    queue: MergeQueue
    lander: Lander

    @property
    def watched(self) -> Workspaces:
        assert self.workspaces
        return self.workspaces

    @property
    def branch(self) -> Branch:
        """For what only a job with commits does."""
        assert self.watched.branch
        return self.watched.branch


async def _find_workspaces(
    journal: Journal, files: ProjectFiles, executor: Executor, repository: Repository | None
) -> Workspaces | None:
    job, options, folder = journal.job, journal.job.options, Path(journal.job.workspace_path)
    job.is_in_place |= not repository
    if not git_program():
        return None
    if not (repository or is_small_enough_to_watch(folder)):
        journal.say(
            "This folder is too large to watch without git, so old tests are not run, and --protect is off.", "notice"
        )
        return None
    protected = [from_workspace(glob, folder) for glob in options.protect]
    rules = Rules(
        job_key=job.key,
        is_protected=lambda path: path in files.always_protected or matches(path, protected),
        ref_prefix=job.ref_prefix,
        copy_globs=options.copy,
        kept=KeptFiles(journal.folder.path / "kept", on_kept=journal.store.keep),
    )
    git = await Git(repository or Repository(folder, folder, folder, ""), executor, options.check_timeout).configured()
    trees = users_trees = Trees(git, files.is_ralphs)
    if job.older_work is not None and not repository:
        migration.take_over_store(folder, job.key)
    if job.is_in_place or not options.commit:
        trees = Trees(await open_store(git, store_of(files.root, job.key), repository), files.is_ralphs)
    checkout = Checkout(users_trees if repository else trees, rules, options.branch if options.commit else "")
    if repository:
        locks.remove_dead_runners_locks(repository, job.ref_prefix)

    def on_step_off(side_branch: str, why: str) -> None:
        job.side_branch, job.catch_up_notice = side_branch, how_to_catch_up(job, side_branch, why)
        journal.say(f"  {job.catch_up_notice}", "notice")
        journal.save()

    branch = Branch(checkout, partial(journal.flag, None), on_step_off) if options.commit else None
    in_place = InPlace(checkout, trees, store_of(files.root, job.key) / "run", repository) if job.is_in_place else None
    return Workspaces(checkout, trees, branch, in_place)


async def assemble(journal: Journal, control: Control, executor: Executor, repository: Repository | None) -> Parts:
    job = journal.job
    files = ProjectFiles(job, root=repository.root if repository else Path(job.workspace_path))
    workspaces = await _find_workspaces(journal, files, executor, repository)
    job_files = await open_job_files(journal, files, workspaces)
    checks = Checks(journal, control, executor, files, workspaces)
    queue = MergeQueue(job, workspaces)
    return Parts(
        journal=journal,
        control=control,
        files=files,
        workspaces=workspaces,
        job_files=job_files,
        agents=Agents(journal, control, executor, files, job_files, workspaces, checks),
        checks=checks,
        slots=checks.slots,
        queue=queue,
        lander=Lander(journal, workspaces, job_files, checks),
    )
