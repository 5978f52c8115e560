"""What this machine has for Ralph, and how to fix what it lacks."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ..adapters import ADAPTERS, CUSTOM, custom
from ..adapters.base import Facts
from ..adapters.failures import NESTED, NESTED_ADVICE, SANDBOX_ADVICE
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


def _probe(*argv: str, env: Mapping[str, str] | None = None) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, env={**os.environ, **(env or {})}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, one_line(str(error))
    said = (done.stderr or done.stdout) if done.returncode else (done.stdout or done.stderr)
    lines = [line for line in said.decode(errors="replace").splitlines() if not line.startswith("WARNING")]
    return not done.returncode, one_line(" ".join(lines), 160)


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, found[0].split("."))) if found else ()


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
    if works and _version_in(text) >= _OLDEST_GIT:
        return Finding("git", "ok", text)
    return Finding("git", "problem", text if works else "not found", "install git {}.{} or later".format(*_OLDEST_GIT))


def _agents() -> Iterator[Finding]:
    for name, adapter in ADAPTERS.items():
        if adapter.FACTS.program:
            yield from _agent(name, adapter.FACTS)


def _agent(name: str, facts: Facts) -> list[Finding]:
    def ask(*arguments: str) -> tuple[bool, str]:
        return _probe(facts.program, *arguments, env=facts.environment)

    works, version = ask("--version") if shutil.which(facts.program) else (False, "not found")
    # Advice only: a CLI's own check does not know every provider's way of signing in.
    can_tell = works and facts.sign_in_check and not os.environ.get(facts.unseen_key)
    is_signed_in, said = ask(*facts.sign_in_check) if can_tell else (True, version)
    if NESTED in said:
        return [Finding(name, "problem", said, NESTED_ADVICE)]
    if not works:
        return [Finding(name, "advice", version, f"run `{facts.install}`")]
    if () < _version_in(version) < facts.oldest_version:
        needed = ".".join(map(str, facts.oldest_version))
        return [Finding(name, "problem", f"{version} is too old; Ralph needs {needed}", f"run `{facts.install}`")]
    tries = [ask(*check) for check in facts.sandbox_checks]
    if not any(starts for starts, _ in tries) and (why := next((why for _, why in tries if why), "")):
        return [Finding(name, "problem", f"its sandbox does not start: {why}", SANDBOX_ADVICE)]
    advice = [] if is_signed_in else [Finding(name, "advice", "may not be signed in", facts.sign_in)]
    return [Finding(name, "ok", version), *advice]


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
