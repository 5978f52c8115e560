"""A job's options: ralph.json, what the user gives, and the rules between them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..agents.clis import ADAPTERS, CUSTOM, Agent, custom, parse_agents
from ..errors import RalphError
from ..git.repository import Repository
from ..loop.wrappers import check_wrapper, confine_issues
from ..state import transitions
from ..state.folder import DEFAULT_STATE_FOLDER
from ..state.job import Job, Phase
from ..state.settings import DEFINES_THE_WORK, SETTINGS, Options, convert
from ..state.task import Story, Task
from ..system import files, install
from ..system.host import processes, programs
from ..taskfile import json_text
from ..text import one_line, some
from ..verify.detect import is_replaced
from .choose_job import default_branch, may_have_agents_edits


def read_options(workspace: Path, given: Mapping[str, Any]) -> Options:
    """Returns the options that the user has given, on top of those of ralph.json."""
    return with_defaults(read_defaults(workspace), given)


def read_defaults(workspace: Path) -> dict[str, Any]:
    """Returns the options of ralph.json by their names, in the form in which a job stores them."""
    path = workspace / "ralph.json"
    if not path.exists():
        return {}
    stated = json_text.parse(files.read_user_text(path, limit_mb=1), str(path))
    if not isinstance(stated, dict):
        raise RalphError("bad_config", f'{path} must hold an object, such as {{"validate-cmd": ["make test"]}}.')
    names = {name.replace("_", ""): name for name in SETTINGS}
    defaults = {}
    for key, value in stated.items():
        name = names.get(key.strip().lower().replace("-", "").replace("_", ""))
        if name is None:
            advice = "its keys are the options of `ralph start --help`"
            raise RalphError("bad_config", f"{path} has the unknown key {one_line(key)}; {advice}.")
        if name in defaults:
            raise RalphError("bad_config", f"{path} sets {one_line(key)} twice; keep one.")
        if value is not None:
            converted = convert(SETTINGS[name].kind, value, f"{key} in {path}")
            defaults[name] = list(converted) if isinstance(converted, tuple) else converted
    return defaults


def with_defaults(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    return Options(**{**_with_tuples(defaults), **given})


def update(job: Job, given: Mapping[str, Any], repository: Repository | None) -> None:
    """Gives an existing job the options of this call, and the keys of ralph.json that changed since the last."""
    changes: dict[str, Any] = {}
    if not may_have_agents_edits(job):
        defaults, unset = read_defaults(Path(job.workspace_path)), Options(commit=job.options.commit)
        edited = [name for name in {*defaults, *job.defaults} if defaults.get(name) != job.defaults.get(name)]
        changes = _with_tuples({name: defaults.get(name, getattr(unset, name)) for name in edited if name in SETTINGS})
        job.defaults = defaults
    if given.get("in_place"):  # it is what a job that blocked on its slots is told to try
        changes.update(parallel=1, worktree=False)
    elif job.run_count:
        changes.pop("worktree", None)
        if given.get("worktree", job.options.worktree) != job.options.worktree:
            how = "with" if job.options.worktree else "without"
            raise _conflict(f"Job {job.id} has begun {how} --worktree, and goes on that way; leave the option out")
    for name, value in {**changes, **given}.items():
        if name not in DEFINES_THE_WORK:
            setattr(job.options, name, value)
    if {"validate_cmd", "test_cmd"} & {*changes, *given}:
        _drop_replaced_checks(job)
    complete(job, given, repository)


def complete(job: Job, given: Mapping[str, Any], repository: Repository | None) -> None:
    """Fills in what follows from the options, and refuses those that cannot work together."""
    options = job.options
    confine_issues(job)
    agents = _choose_agents(job, given)
    _check_paths(options)
    check_wrapper(options, Path(job.workspace_path))
    _choose_branch(job, repository)
    _choose_place(job, given, repository)
    if options.plan and options.tasks:
        raise _conflict("--plan splits inputs into tasks, and this job has a task file; use one or the other")
    plans_by_default = bool(job.inputs) and agents[0].name != CUSTOM
    plans = plans_by_default if options.plan is None else options.plan
    if not (job.tasks or plans):
        _make_one_task(job)
    job.command = install.command()
    job.location_flag = _location_flag(job)


def _with_tuples(defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in defaults.items()}


def _drop_replaced_checks(job: Job) -> None:
    """A check that is given on `resume` takes the place of a detected one that runs the same runner."""
    folder = Path(job.workspace_path)
    job.detected_checks = tuple(
        check
        for check in job.detected_checks
        if check.target in job.options.test_cmd or not is_replaced(check, folder, job.options)
    )


def _choose_agents(job: Job, given: Mapping[str, Any]) -> list[Agent]:
    options = job.options
    is_custom_named = CUSTOM in f"{options.agent} {options.review} {options.escalate} {options.accept}"
    if given.get("agent_cmd") and "agent" not in given and not is_custom_named:
        options.agent = ""  # a command given now outranks an agent that was named before
    agents = parse_agents(options.agent or _default_agent(job))
    job.agent = ",".join(map(str, agents))
    others = [agent for names in (options.escalate, job.acceptor) if names for agent in parse_agents(names)]
    _check_agents(options, agents + others)
    return agents


def _default_agent(job: Job) -> str:
    if job.options.agent_cmd or os.environ.get(custom.VARIABLE) or job.agent == CUSTOM:
        return CUSTOM
    installed = [
        name for name, adapter in ADAPTERS.items() if adapter.FACTS.program and programs.find(adapter.FACTS.program)
    ]
    return job.agent if job.agent in installed else next(iter(installed or ADAPTERS))


def _check_agents(options: Options, workers: list[Agent]) -> None:
    reviewers = parse_agents(options.review) if options.review else []
    for agent in workers + reviewers:
        if options.max_cost is not None and not agent.adapter.FACTS.reports_cost:
            raise _conflict(
                f"{agent.name} reports no cost, so --max-cost cannot hold; use --max-time or --max-iterations"
            )
    is_confined = options.sandbox or options.launcher or os.environ.get("IS_SANDBOX") == "1"
    is_plain_root = processes.is_root() and not is_confined
    for agent in workers:
        if options.permissions == "full" and agent.adapter.FACTS.full_refuses_root and is_plain_root:
            raise _conflict(f"{agent.name} refuses --permissions full as root; use standard, or run as another user")


def _check_paths(options: Options) -> None:
    if not (options.launcher or programs.find_shell(options.shell)):
        raise _conflict(f"--shell names `{one_line(options.shell)}`, which is no program on this machine")
    for name, patterns in (("--copy", options.copy), ("--test-report", options.test_report)):
        for pattern in patterns:
            if Path(pattern).anchor or ".." in Path(pattern).parts:
                raise _conflict(f"{name} takes a path inside the project, from its folder, not {one_line(pattern)}")


def _choose_branch(job: Job, repository: Repository | None) -> None:
    options = job.options
    if options.worktree and not options.commit:
        raise _conflict("--worktree needs commits, and so a git repository and no --no-commit")
    if not options.commit:
        return
    if not repository:
        raise _conflict(
            f"Commits need git and a repository; run `git init` in {job.workspace_path}, or use --no-commit"
        )
    options.branch = options.branch or job.file_branch or default_branch(job, repository)
    if not repository.is_branch_name(options.branch):
        raise _conflict(f"'{one_line(options.branch)}' is not a valid branch name; change branchName or --branch")


def _choose_place(job: Job, given: Mapping[str, Any], repository: Repository | None) -> None:
    """Decides whether agents work in slots or in the user's folder. Work that no ref holds cannot change its place."""
    options, tied = job.options, _tasks_with_uncommitted_base(job)
    if tied and job.is_in_place and given.get("in_place") is False:
        raise _conflict(f"{some(tied)} has unfinished work in your folder; finish or skip that first")
    if tied and not job.is_in_place and given.get("commit"):
        raise _conflict(f"{some(tied)} has unfinished work that began without commits; finish or skip that first")
    job.is_in_place = options.in_place or not repository or (bool(tied) and job.is_in_place)
    if job.is_in_place and (options.worktree or options.parallel > 1):
        option = "--worktree" if options.worktree else "--parallel"
        raise _conflict(f"{option} needs slots, and so a git repository and no --in-place")


def _tasks_with_uncommitted_base(job: Job) -> list[str]:
    if job.older_work is not None:
        return []
    return [task.id for task in job.tasks if task.work and task.is_under_way and not task.work.ref]


def _make_one_task(job: Job) -> None:
    description = "Do what the inputs ask for." if job.inputs else ""
    job.phases = [Phase("PHASE-1", "Tasks")]
    job.tasks = [Task(Story(job.free_task_id(), job.title, origin="request", description=description))]
    transitions.make_resumable(job)


def _location_flag(job: Job) -> str:
    """Returns what a command needs to find this job from the current folder."""
    usual_state = os.path.join(os.getcwd(), DEFAULT_STATE_FOLDER)
    if (job.workspace_path, job.state_directory_path) == (os.getcwd(), usual_state):
        return ""
    return f" --state-dir {programs.quoted(job.state_directory_path)}"


def _conflict(message: str) -> RalphError:
    return RalphError("bad_option", f"{message}.")
