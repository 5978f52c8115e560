"""clean: removing old jobs, and the refs and slots that jobs have left. Unlanded work goes only with `force`."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..git.repository import Repository, find_repository
from ..state.folder import CURRENT_JOB, DEFAULT_STATE_FOLDER, JobFolder, current_job_id, readable_jobs
from ..state.job import Job
from ..state.job_lock import locking_work_tree
from ..system import files
from ..text import count, some
from ..workspace import slot_pool, storage
from . import steer as control
from .location import Location


class Item(NamedTuple):
    kind: str  # job, ref or slot
    name: str
    reason: str = ""  # why it is kept


class Cleaned(NamedTuple):
    removed: list[Item]
    kept: list[Item]


def clean(location: Location, force: bool, dry_run: bool) -> Cleaned:
    state, workspace = location.state, location.workspace
    named = location.find().load() if location.job_id else None
    jobs = readable_jobs(state)
    if named or (location.state_dir and not location.workspace_path and jobs):
        workspace = Location((named or jobs[-1]).workspace_path).workspace
    for job in (job for job in jobs if job.workspace_path == str(workspace)):
        control.refuse_agents(JobFolder(state, job.id), "clean up")
        if not dry_run:
            control.clean_up_after_a_kill(JobFolder(state, job.id))  # which captures the work in its slots
    repository = find_repository(workspace)
    with locking_work_tree(workspace, repository, state) as lock:
        cleaned = _Cleaning(state, workspace, repository, force, dry_run).run(named)
    lock.release()
    return cleaned


class _Cleaning:
    def __init__(self, state: Path, workspace: Path, repository: Repository | None, force: bool, dry_run: bool) -> None:
        self._state = state
        self._workspace = workspace
        self._repository = repository
        self._root = repository.root if repository else workspace
        self._force = force
        self._dry_run = dry_run
        self._jobs = sorted(readable_jobs(state), key=lambda job: job.created_at)
        self._found = storage.find_refs(repository, {job.id: job.key for job in self._jobs}) if repository else {}
        self._cleaned = Cleaned([], [])

    def run(self, named: Job | None) -> Cleaned:
        for job in self._jobs:
            if job.workspace_path == str(self._workspace) and (not named or job.id == named.id):
                self._clean_job(job, is_named=bool(named))
        if not named:
            self._clean_strays()
            self._clean_slots()
        return self._cleaned

    def _clean_job(self, job: Job, is_named: bool) -> None:
        folder, refs = JobFolder(self._state, job.id), self._found.get(job.key, [])
        reason = ("" if is_named else self._use_of(job)) or self._unlanded_work(job, folder, refs)
        if reason:
            self._cleaned.kept.append(Item("job", job.id, reason))
            return
        self._remove(refs)
        self._cleaned.removed.append(Item("job", job.id))
        if not self._dry_run:
            storage.remove_private_files(self._root, job.key)
            with folder.editing():
                if (self._state / CURRENT_JOB).exists() and current_job_id(self._state) == job.id:
                    files.unlink(self._state / CURRENT_JOB)
                files.remove_folder(folder.path)

    def _use_of(self, job: Job) -> str:
        """Why a job is not old, if it is not."""
        naming = f"; name it with --job {job.id}"
        if not job.over:
            return f"it is unfinished{naming}"
        if job.id == current_job_id(self._state):
            return f"it is the current job{naming}"
        is_latest = job is [other for other in self._jobs if other.source_path == job.source_path][-1]
        has_skips = any(task.status == "cancelled" and task.settled_by for task in job.tasks)
        if is_latest and job.status == "completed" and job.options.tasks and has_skips:
            return f"it tells a later run which tasks to leave out{naming}"
        return ""

    def _unlanded_work(self, job: Job, folder: JobFolder, refs: list[str]) -> str:
        if self._force:
            return ""
        ids = [task.id for task in job.tasks if task.work and task.work.paths]
        kept = [
            path
            for name in ("kept", "artifacts", "edits")
            for path in (folder.path / name).rglob("*")
            if not path.is_dir()
        ]
        kept = [path for path in kept if not (path.suffix == ".patch" and path.parent.name == "artifacts")]
        runs = [run for task in job.tasks if any(flag.kind == "kept" for flag in task.flags) for run in task.runs]
        kept += [path for run in runs for path in folder.run(run).glob("edited-*")]
        if ids:
            return f"it has unlanded work of {some(ids)}; --force removes that"
        if kept:
            return f"it keeps {count(len(kept), 'file')} that no commit has, such as {kept[0]}; --force removes that"
        if refs:
            return f"it may have unlanded work in {some(refs, 3)}; --force removes that"
        return ""

    def _clean_strays(self) -> None:
        """Those of jobs whose folders are gone. The jobs of the repository's other work trees are not touched."""
        if not self._repository:
            return
        roots, prefix = storage.other_work_trees(self._repository), self._repository.prefix
        states = {self._workspace / DEFAULT_STATE_FOLDER, *(root / prefix / DEFAULT_STATE_FOLDER for root in roots)}
        jobs = [*self._jobs, *(job for state in states - {self._state} for job in readable_jobs(state))]
        known = {name for job in jobs for name in (job.key, job.id)}
        for refs in (refs for key, refs in self._found.items() if key not in known):
            if self._force:
                self._remove(refs)
            else:
                self._cleaned.kept.extend(
                    Item("ref", ref, "it is of no job here, and may hold unlanded work; --force removes it")
                    for ref in refs
                )

    def _clean_slots(self) -> None:
        folders = (slot_pool.folder_of(self._root), slot_pool.folder_for_verify(self._root))
        for home in (home for folder in folders for home in slot_pool.homes_in(folder)):
            if slot_pool.open_run(home) and not self._force:
                self._cleaned.kept.append(Item("slot", str(home), "it may hold unlanded work; --force removes it"))
            else:
                self._cleaned.removed.append(Item("slot", str(home)))
                if not self._dry_run:
                    files.remove_folder(home)

    def _remove(self, refs: list[str]) -> None:
        self._cleaned.removed.extend(Item("ref", ref) for ref in refs)
        if refs and self._repository and not self._dry_run:
            storage.remove_refs(self._repository, refs)
