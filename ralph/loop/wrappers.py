"""Where a job's agents, checks and hooks run: here as they are, in the sandbox, or through the launcher."""

from __future__ import annotations

import tempfile
from pathlib import Path
from types import ModuleType
from typing import Callable

from ..errors import MissingExtras, RalphError
from ..git.repository import Repository
from ..state.job import Job
from ..state.settings import Options
from ..system.command import Wrapper
from ..workspace.storage import state_folder

_SANDBOX_ADVICE = (
    "on Linux, install the package `bubblewrap` and let this user make user namespaces; or use a container, with "
    "--launcher 'podman run --rm -i ...' or by running Ralph in it"
)


def wrapper_for(job: Job, repository: Repository | None, scratch: Path, warn: Callable[[str], None]) -> Wrapper:
    wrapper = Wrapper()
    if job.options.sandbox:
        wrapper = _sandbox().Sandbox(job, repository, warn)
    elif job.options.launcher:
        wrapper = _launcher().Launcher(job, repository, scratch)
    return wrapper


def scratch_parent(options: Options, root: Path) -> Path:
    """Where a runner makes its scratch folder. Commands write reports there, so a launcher's other side must see it."""
    return state_folder(root, "slots") if options.launcher else Path(tempfile.gettempdir()).resolve()


def check_wrapper(options: Options, workspace: Path) -> None:
    """Refuses a --sandbox or a --launcher that cannot work, before anything has run."""
    if options.sandbox and options.launcher:
        advice = "add --no-sandbox, or --launcher ''"
        raise RalphError("bad_option", f"--sandbox and --launcher do not go together; {advice}.")
    if options.sandbox:
        why, fix = sandbox_problem()
        if why:
            raise RalphError("no_sandbox", f"--sandbox cannot start, so nothing was run: {why}. To fix it, {fix}.")
        _sandbox().check_paths(options.sandbox_allow, workspace)
    if options.launcher:
        _launcher().check_prefix(options.launcher, workspace)


def confine_issues(job: Job) -> None:
    """Turns the sandbox on for a job from issues, which strangers write. Only the user can choose to go without."""
    has_chosen = job.options.sandbox is not None or job.options.launcher
    if has_chosen or not any(task.story.issue for task in job.tasks):
        return
    why, fix = sandbox_problem()
    if why:
        problem = f"Anybody can write an issue, so this job needs the sandbox, which cannot start: {why}."
        choice = "If you trust these issues with all your rights, give --no-sandbox."
        raise RalphError("no_sandbox", f"{problem} To fix it, {fix}. {choice}")
    job.options.sandbox = True


def sandbox_problem() -> tuple[str, str]:
    """Returns why the sandbox cannot start, which is empty if it can, and how to fix that."""
    try:
        return _sandbox().why_it_cannot_start(), _SANDBOX_ADVICE
    except MissingExtras:
        return "this copy of Ralph lacks extras/", "use a whole copy"


def _sandbox() -> ModuleType:
    try:
        from ..extras import sandbox
    except ImportError:
        raise MissingExtras("--sandbox") from None
    return sandbox


def _launcher() -> ModuleType:
    try:
        from ..extras import launcher
    except ImportError:
        raise MissingExtras("--launcher") from None
    return launcher
