"""clean: removing old jobs, and the refs and slots that jobs have left. Unlanded work goes only with --force."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..git.repository import Repository, find_repository
from ..loop.job_lock import locking_work_tree
from ..state.folder import CURRENT_JOB, DEFAULT_STATE_FOLDER, JobFolder, current_job_id, readable_jobs
from ..state.job import Job
from ..system import files
from ..system.host import disk
from ..text import count, some
from ..workspace import slot_pool, storage
from . import steer
from .location import Location


class Item(NamedTuple):
    kind: str  # job, ref or slot
    name: str
    reason: str = ""  # why it is kept; empty if it is removed


def clean(location: Location, force: bool, dry_run: bool) -> list[Item]:
    """Lists what there is, and removes each item that has no reason to be kept."""
    state, workspace = location.state, _workspace_of(location)
    for job in readable_jobs(state):
        if job.workspace_path == str(workspace):
            steer.refuse_agents(JobFolder(state, job.id), "clean up")
            if not dry_run:
                steer.clean_up_after_a_kill(JobFolder(state, job.id))  # which captures the work in its slots
    repository = find_repository(workspace)
    root = repository.root if repository else workspace
    with contextlib.ExitStack() as locks:
        with locking_work_tree(workspace, repository, state) as lock:
            locks.callback(lock.release)
        items = _jobs_and_refs(location, workspace, repository, force)
        if not location.job_id:
            _lock_slots_of_verify(root, locks)
            items += _slots(root, force)
        if not dry_run:
            _remove([item for item in items if not item.reason], state, root, repository)
    return items


def _workspace_of(location: Location) -> Path:
    """A named job, or a state folder that is given alone, tells which workspace is meant."""
    if location.job_id:
        return Location(location.find().load().workspace_path).workspace
    if location.state_dir and not location.workspace_path and (jobs := readable_jobs(location.state)):
        return Location(jobs[-1].workspace_path).workspace
    return location.workspace


def _jobs_and_refs(location: Location, workspace: Path, repository: Repository | None, force: bool) -> list[Item]:
    jobs = sorted(readable_jobs(location.state), key=lambda job: job.created_at)
    refs = storage.find_refs(repository, {job.id: job.key for job in jobs}) if repository else {}
    items = []
    for job in jobs:
        own_refs = refs.pop(job.key, [])
        if job.workspace_path != str(workspace) or location.job_id not in (None, job.id):
            continue
        if not location.job_id and (use := _use_of(job, jobs)):
            items.append(Item("job", job.id, f"{use}; name it with --job {job.id}"))
        elif not force and (work := _unlanded_work(job, own_refs)):
            items.append(Item("job", job.id, f"{work}; --force removes that"))
        else:
            items += [*(Item("ref", ref) for ref in own_refs), Item("job", job.id)]
    if repository and not location.job_id:
        items += _refs_of_no_job(refs, repository, force)
    return items


def _use_of(job: Job, jobs: list[Job]) -> str:
    """Says why a job is still needed, if it is."""
    if not job.over:
        return "it is unfinished"
    if job.id == current_job_id(Path(job.state_directory_path)):
        return "it is the current job"
    is_latest = job is [other for other in jobs if other.source_path == job.source_path][-1]
    has_skips = any(task.status == "cancelled" and task.settled_by for task in job.tasks)
    if is_latest and job.status == "completed" and job.options.tasks and has_skips:
        return "it tells a later run which tasks to leave out"
    return ""


def _unlanded_work(job: Job, refs: list[str]) -> str:
    """Says what would be lost with a job, if anything."""
    if ids := [task.id for task in job.tasks if task.work and task.work.paths]:
        return f"it has unlanded work of {some(ids)}"
    if kept := _kept_files(job):
        return f"it keeps {count(len(kept), 'file')} that no commit has, such as {kept[0]}"
    return f"it may have unlanded work in {some(refs, 3)}" if refs else ""


def _kept_files(job: Job) -> list[Path]:
    folder = JobFolder(Path(job.state_directory_path), job.id)
    paths = [path for name in ("kept", "artifacts", "edits") for path in (folder.path / name).rglob("*")]
    runs = [run for task in job.tasks if any(flag.kind == "kept" for flag in task.flags) for run in task.runs]
    paths += [path for run in runs for path in folder.run(run).glob("edited-*")]
    return [path for path in paths if not (path.is_dir() or path.match("artifacts/*.patch"))]


def _refs_of_no_job(refs: dict[str, list[str]], repository: Repository, force: bool) -> list[Item]:
    """Lists the refs whose job folder is gone. Each work tree of the repository may have jobs of its own."""
    roots = [repository.root, *storage.other_work_trees(repository)]
    jobs = [job for root in roots for job in readable_jobs(root / repository.prefix / DEFAULT_STATE_FOLDER)]
    known = {name for job in jobs for name in (job.key, job.id)}
    reason = "" if force else "it is of no job here, and may hold unlanded work; --force removes it"
    return [Item("ref", ref, reason) for key in refs if key not in known for ref in refs[key]]


def _lock_slots_of_verify(root: Path, locks: contextlib.ExitStack) -> None:
    """`ralph verify` locks its own slots and not the work tree, since it may run beside a job."""
    folder = slot_pool.folder_for_verify(root)
    if folder.is_dir():
        if not (lock := disk.try_lock(folder)):
            raise RalphError("busy", f"`ralph verify` is running in {root}; wait for it to end.")
        locks.callback(lock.release)


def _slots(root: Path, force: bool) -> list[Item]:
    homes = [*slot_pool.homes_in(slot_pool.folder_of(root)), *slot_pool.homes_in(slot_pool.folder_for_verify(root))]
    reason = "" if force else "it may hold unlanded work; --force removes it"
    return [Item("slot", str(home), reason if slot_pool.open_run(home) else "") for home in homes]


def _remove(items: list[Item], state: Path, root: Path, repository: Repository | None) -> None:
    if repository and (refs := [item.name for item in items if item.kind == "ref"]):
        storage.remove_refs(repository, refs)
    for kind, name, _ in items:
        if kind == "slot":
            files.remove_folder(Path(name))
        elif kind == "job":
            folder = JobFolder(state, name)
            storage.remove_private_files(root, folder.load().key)
            with folder.editing():
                if current_job_id(state) == name:
                    files.unlink(state / CURRENT_JOB)
                files.remove_folder(folder.path)
