"""start: making a new job from the file and the options that the user gives, and writing its folder."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import RalphError
from ..git.repository import Repository, find_repository
from ..report.documents import write_reports
from ..report.views import View
from ..state import transitions
from ..state.folder import TASK_FILE_COPY, JobFolder
from ..state.job import Job
from ..state.records import Input
from ..state.settings import Call, Options
from ..state.store import Store
from ..system import files
from ..taskfile.adopt import adopt
from ..taskfile.entries import TaskFile
from ..text import numbered, one_line, slug, timestamp, unique
from . import sources
from .choose_job import earlier_jobs
from .issues_and_pr import fetch_issues
from .location import Location
from .options import complete, read_defaults, with_defaults

USUAL_TASK_FILES = ("prd.json", "scripts/ralph/prd.json")
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Draft(NamedTuple):
    """A job that is not on disk yet."""

    job: Job
    task_file: TaskFile | None
    save_issues: Callable[[], None]  # writes what --issues has fetched, which a dry run must not do


def start(location: Location, file: str | None, given: Mapping[str, Any]) -> View:
    new = draft(location, file, given, find_repository(location.workspace), None)
    register(new, location)
    return View(new.job)


def draft(
    location: Location, file: str | None, given: Mapping[str, Any], repository: Repository | None, call: Call | None
) -> Draft:
    """Makes a job in memory, and refuses bad input. `call` is that of `run`, and None for `start`."""
    if file and given.get("tasks"):
        raise RalphError("bad_option", "Give the task file either as FILE or with --tasks, not both.")
    defaults = read_defaults(location.workspace)
    options = with_defaults(defaults, given)
    if (file or given.get("tasks")) and "issues" not in given:  # a task file outranks the issues of ralph.json
        options.issues = ""
    task_file, notices, save_issues = None, list[str](), lambda: None
    if source := _source(location, file, options, for_run=bool(call)):
        task_file = sources.tasks_or_spec(source, options.plan, notices) if file else sources.read_tasks(source)
    elif options.issues:
        source, task_file, save_issues = fetch_issues(location, options.issues)
    inputs = [location.lookup(name) for name in options.input]
    if source and not task_file:
        inputs.insert(0, source)
    options.tasks = str(source) if task_file else ""
    options.input = unique(map(str, inputs))
    _fill_in_switches(options, repository, call)

    job = _new_job(location, _title(options, task_file), options, defaults)
    job.source_path = str(source or "")
    if task_file:
        adopt(job, task_file)
        job.file_branch = task_file.branch
    else:
        job.notices = tuple(notices)
    complete(job, given, repository)
    transitions.make_resumable(job)
    return Draft(job, task_file, save_issues)


def register(new: Draft, location: Location) -> JobFolder:
    """Writes the draft's job folder, and makes it the current job."""
    job, state = new.job, location.state
    previous = next((other for other in earlier_jobs(location, job.source_path) if other.run_count), None)
    if new.task_file and previous and previous.file_branch not in ("", job.file_branch):
        job.archive_from = previous.id
    with JobFolder(state, job.id).editing():
        job.id = _free_job_id(state, job.title)  # another `start` may have taken the draft's
        folder = JobFolder(state, job.id)
        try:
            _write_job_folder(Store(folder), new)
        except OSError:
            files.remove_folder(folder.path)
            raise
    return folder


def _source(location: Location, file: str | None, options: Options, for_run: bool) -> Path | None:
    """Returns the user's task file or spec, if the job is about one."""
    if named := file or options.tasks:
        if options.issues:
            raise RalphError("bad_option", "Give a task file or --issues, not both.")
        return location.lookup(named)
    if not for_run or options.title or options.issues:
        return None
    if usual := next((name for name in USUAL_TASK_FILES if (location.workspace / name).exists()), None):
        return location.lookup(usual)
    if not options.input:
        raise RalphError(
            "no_such_file",
            f"There is no {' or '.join(USUAL_TASK_FILES)} in {location.workspace}; name a task file or a spec "
            "(`ralph run spec.md`), or go on with an existing job (`ralph resume`).",
        )
    return None


def _fill_in_switches(options: Options, repository: Repository | None, call: Call | None) -> None:
    if call and call.plan_only and options.plan is None and not options.tasks:
        options.plan = True
    if options.commit is None:
        wants_commits = bool(call or options.tasks or options.worktree or options.parallel > 1)
        options.commit = bool(options.branch) or (repository is not None and wants_commits)


def _title(options: Options, task_file: TaskFile | None) -> str:
    if options.title.strip():
        return options.title.strip()
    if task_file:
        return one_line(task_file.title) or Path(options.tasks).name
    if options.input:
        return _heading_of(Path(options.input[0])) or Path(options.input[0]).name
    raise RalphError("bad_option", "Say what the job is: give --title, --tasks or --input.")


def _heading_of(spec: Path) -> str:
    if not (spec.is_file() and spec.suffix.lower() in (".md", ".markdown", ".txt")):
        return ""
    with open(spec, encoding="utf-8-sig", errors="replace") as file:
        before_code = file.read(10_000).partition("```")[0]
    found = re.search(r"(?im)^# +(?:(?:PRD|Spec|Specification) *: *)?(.+?)[ #]*$|^(\w.*)\n===+ *$", before_code)
    return one_line(found[1] or found[2], 100) if found else ""


def _new_job(location: Location, title: str, options: Options, defaults: dict[str, Any]) -> Job:
    return Job(
        id=_free_job_id(location.state, title),
        title=title,
        status="draft",
        key=os.urandom(4).hex(),
        workspace_path=str(location.workspace),
        state_directory_path=str(location.state),
        created_at=timestamp(),
        options=options,
        defaults=defaults,
        phases=[],
        tasks=[],
        inputs=tuple(_input(Path(path)) for path in options.input),
    )


def _free_job_id(state: Path, title: str) -> str:
    ids = numbered(f"job-{time.strftime('%Y%m%d')}-{slug(title)}")
    return next(job_id for job_id in ids if not (state / "jobs" / job_id).exists())


def _input(path: Path) -> Input:
    if path.is_dir():
        return Input(str(path), "directory")
    return Input(str(path), "image" if path.suffix.lower() in _IMAGES else "file")


def _write_job_folder(store: Store, new: Draft) -> None:
    store.hide_from_git()
    store.make_subfolders()
    new.save_issues()
    if new.task_file:
        files.write(store.folder.path / TASK_FILE_COPY, new.task_file.text)
    write_reports(store, new.job)
    store.make_current()
