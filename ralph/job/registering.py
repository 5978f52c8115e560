"""From what the user hands over to a job folder."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.reports import write_reports
from ..model.errors import RalphError
from ..model.job import SPARE_TASKS, Job, unique
from ..model.records import Input
from ..model.settings import Call, Options
from ..model.text import numbered, one_line, slug, timestamp
from ..reporting.views import View
from ..state.folder import TASK_FILE_COPY, JobFolder, current_job_id, job_folders
from ..state.store import Store
from ..system import files
from ..system.git import Git, find_repository
from ..tasks import edits, taskfile
from ..tasks.document import Document, NoTasks
from . import options as job_options
from .place import Place

USUAL_TASK_FILES = ("prd.json", "scripts/ralph/prd.json")
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_MARKDOWN = (".md", ".markdown")


class Draft(NamedTuple):
    """A job that is not on disk yet."""

    job: Job
    document: Document | None


def start(place: Place, file: str | None, given: Mapping[str, Any]) -> View:
    new = draft(place, file, given, find_repository(place.workspace), None)
    register(new, earlier_jobs(place, new.job.source_path))
    return View(new.job)


def source_of(place: Place, file: str | None, values: Mapping[str, Any], for_run: bool) -> Path | None:
    """The file that the job is about, if there is one."""
    if named := file or values.get("tasks"):
        return place.lookup(named)
    if for_run and not values.get("title"):
        if usual := next((name for name in USUAL_TASK_FILES if (place.workspace / name).exists()), None):
            return place.lookup(usual)
        if not values.get("input"):
            raise RalphError(
                "no_such_file",
                f"There is no {' or '.join(USUAL_TASK_FILES)} in {place.workspace}; name a task file or a spec "
                "(`ralph run spec.md`), or go on with an existing job (`ralph resume`).",
            )
    return None


def draft(place: Place, file: str | None, given: Mapping[str, Any], git: Git | None, call: Call | None) -> Draft:
    """`call` is that of `run`, and None for `start`."""
    defaults = job_options.read_defaults(place.workspace)
    values = {**job_options.as_values(defaults), **given}
    if file and given.get("tasks"):
        raise RalphError("bad_option", "Give the task file either as FILE or with --tasks, not both.")
    source, options = source_of(place, file, values, bool(call)), Options(**values)
    document = _read_source(source, may_be_spec=bool(file), plan=options.plan) if source else None
    paths = unique(map(str, [*([source] if source and not document else []), *map(place.lookup, options.input)]))
    inputs = tuple(map(_input, map(Path, paths)))
    options.tasks, options.input = str(source) if document else "", paths
    named = source.name if source and document else Path(paths[0]).name if paths else ""
    title = options.title.strip() or one_line(document.title if document else "") or named
    if not title:
        raise RalphError("bad_option", "Say what the job is: give --title, --tasks or --input.")
    if call and call.plan_only and options.plan is None and not document:
        options.plan = True
    if options.commit is None:
        options.commit = bool(options.branch or (git and (call or document or options.parallel > 1)))
    ids = numbered(f"job-{time.strftime('%Y%m%d')}-{slug(title)}")
    job_id = next(job_id for job_id in ids if not (place.state / "jobs" / job_id).exists())
    job = Job(
        job_id,
        title,
        "draft",
        str(place.workspace),
        str(place.state),
        timestamp(),
        timestamp(),
        options,
        defaults,
        [],
        [],
    )
    job.inputs, job.source_path = inputs, str(source or "")
    if document:
        edits.adopt(job, document)
        job.status, job.file_branch, job.spare_tasks = "planned", document.branch, len(job.tasks) + SPARE_TASKS
    job_options.settle(job, given, git)
    return Draft(job, document)


def _read_source(path: Path, may_be_spec: bool, plan: bool | None) -> Document | None:
    """None for a spec."""
    if not may_be_spec or taskfile.is_json(path):
        return taskfile.load(path)
    if path.is_file() and not path.stat().st_size:
        raise RalphError("no_tasks", f"{path} is empty; write the spec or the tasks in it first.")
    try:
        return taskfile.load(path) if path.suffix.lower() in _MARKDOWN and not plan else None
    except NoTasks:
        return None


def _input(path: Path) -> Input:
    return Input(str(path), "directory" if path.is_dir() else "image" if path.suffix.lower() in _IMAGES else "file")


def earlier_jobs(place: Place, source_path: str) -> list[Job]:
    """The jobs on the same file, newest first."""
    jobs = []
    for folder in job_folders(place.state):
        try:
            jobs.append(folder.load())
        except RalphError:
            # Starting afresh past the current job could repeat its work.
            if folder.path.name == current_job_id(place.state):
                raise
    same = (job for job in jobs if job.source_path == source_path and job.workspace_path == str(place.workspace))
    return sorted(same, key=lambda job: job.created_at, reverse=True)


def register(new: Draft, earlier: list[Job]) -> JobFolder:
    job = new.job
    folder = JobFolder(Path(job.state_directory_path), job.id)
    previous = next((other for other in earlier if other.run_count), None)
    if new.document and previous and previous.file_branch not in ("", job.file_branch):
        job.archive_from = previous.id
    store = Store(folder)
    store.hide_from_git()
    folder.path.mkdir(parents=True)
    store.make_subfolders()
    if new.document:
        files.write(folder.path / TASK_FILE_COPY, new.document.text)
    write_reports(store, job)
    store.make_current()
    return folder
