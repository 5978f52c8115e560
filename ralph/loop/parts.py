"""The parts of a runner, and how they are put together. Each is given only the others that it needs."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..agents.roles import Agents
from ..checks.job_checks import Checks
from ..git.repository import Repository
from ..state.control import Control
from ..state.journal import Journal
from ..system.executor import Executor
from ..taskfile.job_files import JobFiles, open_job_files
from ..taskfile.project_files import ProjectFiles
from ..workspace.checkout import Branch
from ..workspace.workspaces import Workspaces, open_workspaces
from . import migrate_work as migration
from .land import Lander
from .merge_queue import MergeQueue


class Parts(NamedTuple):
    journal: Journal
    control: Control
    files: ProjectFiles
    workspaces: Workspaces
    job_files: JobFiles
    agents: Agents
    checks: Checks
    queue: MergeQueue
    lander: Lander

    @property
    def branch(self) -> Branch:
        """For what only a job with commits does."""
        assert self.workspaces.branch
        return self.workspaces.branch


async def assemble(journal: Journal, control: Control, executor: Executor, repository: Repository | None) -> Parts:
    job = journal.job
    files = ProjectFiles(job, root=repository.root if repository else Path(job.workspace_path))
    if job.older_work is not None and not repository:
        migration.take_over_store(files.root, job.key)
    workspaces = await open_workspaces(journal, executor, repository, files.is_ralphs, files.always_protected)
    job_files = await open_job_files(journal, files, workspaces)
    checks = Checks(journal, control, executor, files, workspaces)
    queue = MergeQueue(job, workspaces)
    return Parts(
        journal=journal,
        control=control,
        files=files,
        workspaces=workspaces,
        job_files=job_files,
        agents=Agents(journal, control, executor, job_files, workspaces, checks),
        checks=checks,
        queue=queue,
        lander=Lander(journal, workspaces, job_files, checks),
    )
