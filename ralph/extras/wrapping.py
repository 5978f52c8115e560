"""Refusing a --sandbox or a --launcher that cannot work, before anything has run."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import RalphError
from ..state.job import Job
from ..state.settings import Options
from ..system.host import programs
from ..text import one_line

ALTERNATIVES = (
    "on Linux, install the package `bubblewrap` and let this user make user namespaces; or use a container, with "
    "--launcher 'podman run --rm -i ...' or by running Ralph in it (specs/trust.md has both)"
)


def confine_issues(job: Job) -> None:
    """Strangers write issues, and an agent may obey them. So only the user can choose to go without the sandbox."""
    if job.options.sandbox is None and not job.options.launcher and any(task.story.issue for task in job.tasks):
        from .sandbox.bubblewrap import why_it_cannot_start

        if why := why_it_cannot_start():
            problem = f"Anybody can write an issue, so this job needs the sandbox, which cannot start: {why}"
            advice = f"To fix it, {ALTERNATIVES}. If you trust these issues with all your rights, give --no-sandbox"
            raise RalphError("no_sandbox", f"{problem}. {advice}.")
        job.options.sandbox = True


def check_wrapper(options: Options, workspace: Path) -> None:
    if options.sandbox and options.launcher:
        raise _refusal("--sandbox and --launcher do not go together; add --no-sandbox, or --launcher ''")
    if options.sandbox:
        _check_sandbox(options, workspace)
    if options.launcher:
        _check_launcher(options.launcher, workspace)


def _check_sandbox(options: Options, workspace: Path) -> None:
    from .sandbox import bubblewrap, home

    if why := bubblewrap.why_it_cannot_start():
        raise RalphError("no_sandbox", f"--sandbox cannot start, so nothing was run: {why}. To fix it, {ALTERNATIVES}.")
    if any(folder.is_relative_to(workspace) for folder in home.home_folders()):
        raise _refusal(f"--sandbox cannot hide your home folder, which is in {workspace}; work in a folder below it")
    for entry in options.sandbox_allow:
        if not os.path.exists(path := bubblewrap.allowed_path(entry, workspace)):
            advice = "the only ending is :ro" if ":" in path.name else "make it, or check the path"
            raise _refusal(f"--sandbox-allow names {one_line(str(path))}, which does not exist; {advice}")


def _check_launcher(prefix: str, workspace: Path) -> None:
    from .launcher import PLACEHOLDERS, placeholders_in, words_of

    try:
        program = next(iter(words_of(prefix)), "")
    except ValueError as error:
        raise _refusal(f"--launcher cannot be split into words ({str(error).lower()})") from None
    if unknown := [name for name in placeholders_in(prefix) if name not in PLACEHOLDERS]:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise _refusal(f"--launcher has the unknown placeholder {{{one_line(unknown[0])}}}; there are {known}")
    if not (
        placeholders_in(program) or programs.find(str(workspace / program) if os.path.dirname(program) else program)
    ):
        raise _refusal(f"--launcher begins with `{one_line(program)}`, which is no program on this machine")


def _refusal(message: str) -> RalphError:
    return RalphError("bad_option", f"{message}.")
