"""What this machine has for Ralph, and how to fix what it lacks."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..adapters import ADAPTERS, CUSTOM, custom
from ..checks.detection import detect
from ..model.errors import RalphError
from ..model.text import one_line
from ..system import install
from ..system.repository import find_repository
from .location import Location
from .options import read_defaults

_OLDEST_GIT = (2, 25)


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "advice", "problem"]
    detail: str
    fix: str = ""


def _probe(*argv: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, one_line(str(error))
    return not done.returncode, one_line((done.stdout or done.stderr).decode(errors="replace"), 100)


def examine(location: Location) -> list[Finding]:
    agents = [*_agents(), *_custom_agent(location)]
    if not any(finding.status == "ok" for finding in agents):
        agents.append(
            Finding("agent", "problem", "no agent CLI works", "install one of those above, or use --agent-cmd")
        )
    has_mcp = importlib.util.find_spec("mcp") is not None
    mcp = (
        Finding("mcp", "ok", "installed")
        if has_mcp
        else Finding("mcp", "advice", "only `ralph mcp` needs it", install.mcp_advice())
    )
    return [Finding("python", "ok", platform.python_version()), _git(), *agents, mcp, *_project(location)]


def _git() -> Finding:
    works, text = _probe("git", "--version")
    if works and tuple(map(int, re.findall(r"\d+", text)[:2])) >= _OLDEST_GIT:
        return Finding("git", "ok", text)
    return Finding("git", "problem", text if works else "not found", "install git {}.{} or later".format(*_OLDEST_GIT))


def _agents() -> Iterator[Finding]:
    for name, facts in ((name, adapter.FACTS) for name, adapter in ADAPTERS.items() if adapter.FACTS.program):
        works, version = _probe(facts.program, "--version") if shutil.which(facts.program) else (False, "not found")
        yield Finding(name, "ok", version) if works else Finding(name, "advice", version, f"run `{facts.install}`")
        # Advice only: a CLI's own check does not know every provider's way of signing in.
        can_tell = works and facts.sign_in_check and not os.environ.get(facts.unseen_key)
        if can_tell and not _probe(facts.program, *facts.sign_in_check)[0]:
            yield Finding(name, "advice", "may not be signed in", facts.sign_in)


def _custom_agent(location: Location) -> Iterator[Finding]:
    """Its command is not tried, since that would start an agent."""
    with contextlib.suppress(RalphError):  # `_project` reports that
        if read_defaults(location.workspace).get("agent_cmd"):
            yield Finding(CUSTOM, "ok", "set in ralph.json")
            return
    if os.environ.get(custom.VARIABLE, "").strip():
        yield Finding(CUSTOM, "ok", f"set in {custom.VARIABLE}")


def _project(location: Location) -> Iterator[Finding]:
    workspace = location.workspace
    try:
        repository, defaults = find_repository(workspace), read_defaults(workspace)
    except RalphError as error:
        yield Finding("project", "problem", str(error), "correct that first")
        return
    if not repository:
        yield Finding("project", "advice", "not a git repository, so nothing would be committed", "run `git init`")
    configured = [*defaults.get("validate_cmd", ()), *defaults.get("test_cmd", ())]
    if checks := configured or [check.label for check in detect(workspace)]:
        yield Finding("checks", "ok", "; ".join(checks))
    else:
        yield Finding("checks", "advice", "none detected", "pass --validate-cmd, or give stories validateCommands")
