"""Where a job's agents, checks and hooks run: here as they are, in the sandbox, or through the launcher."""

from __future__ import annotations

import tempfile
import zlib
from pathlib import Path
from typing import Callable

from ..agents.clis import ADAPTERS
from ..git.repository import Repository
from ..state.folder import CURRENT_JOB, ISSUES_FOLDER
from ..state.job import Job
from ..state.settings import Options
from ..system import install
from ..system.command import Wrapper
from ..taskfile.project_files import ProjectFiles
from ..text import slug
from ..verify.environment import program_folders
from ..workspace.slot_environment import outside_python
from ..workspace.storage import state_folder


def scratch_parent(options: Options, root: Path) -> Path:
    """Commands write their reports there, so the other side of a launcher has to see it, as it does the slots."""
    return state_folder(root, "slots") if options.launcher else Path(tempfile.gettempdir()).resolve()


def wrapper_for(job: Job, repository: Repository | None, scratch: Path, warn: Callable[[str], None]) -> Wrapper:
    if job.options.sandbox:
        return _sandbox(job, repository, warn)
    if job.options.launcher:
        return _launcher(job, repository, scratch)
    return Wrapper()


def _launcher(job: Job, repository: Repository | None, scratch: Path) -> Wrapper:
    from ..extras.launcher import Launcher

    root, state = repository.root if repository else Path(job.workspace_path), Path(job.state_directory_path)
    places = {"workspace": root, "slots": scratch.parent, "state": state}
    # The job's folder tells the project from another clone at the same path.
    needed = [*filter(Path.exists, [state / "jobs" / job.id]), *([repository.common] if repository else [])]
    return Launcher(job.options.launcher, Path(job.workspace_path), places, needed, scratch, job.options.max_wait)


def _sandbox(job: Job, repository: Repository | None, warn: Callable[[str], None]) -> Wrapper:
    from ..extras.sandbox.bubblewrap import Project, Sandbox

    folder = Path(job.workspace_path)
    root = repository.root if repository else folder
    files = ProjectFiles(job, root)
    # A state folder may be one that holds the project too.
    state = [files.state]
    if folder.is_relative_to(files.state):
        state = [files.state / name for name in ("jobs", CURRENT_JOB, ISSUES_FOLDER)]
    vendored = [Path(install.PACKAGE_FOLDER), *(folder / f"scripts/ralph/ralph{end}" for end in ("", ".sh", ".cmd"))]
    vendored += [path for path in Path(install.PACKAGE_FOLDER).parents if path.is_file()]  # a zip
    records = [path for path in (files.task_file, files.json_folder and files.progress) if path]
    python = outside_python(root, folder)
    project = Project(
        folder=folder,
        repository=repository,
        readable=[*state, *records, *(Path(item.path) for item in job.inputs)],
        protected=[*state, *vendored, *(folder / name for name in files.always_protected)],
        written_by_ralph=[*records, *([files.json_folder / "logs"] if files.json_folder else [])],
        program_folders=[Path(each) for each in program_folders(folder)] + ([python.parent] if python else []),
        allowed=job.options.sandbox_allow,
        sign_ins=[file for adapter in ADAPTERS.values() for file in adapter.FACTS.sign_in_files],
        caches=state_folder(root, "caches") / f"{slug(root.name)}-{zlib.crc32(bytes(root)):08x}",
    )
    return Sandbox(project, warn)
