"""doctor: what this machine has for Ralph, and how to fix what it lacks."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ..agents.clis import ADAPTERS, CUSTOM, custom
from ..agents.clis.adapter import Facts
from ..agents.clis.failures import NESTED, NESTED_ADVICE, SANDBOX_ADVICE
from ..errors import RalphError
from ..git.repository import Repository, find_repository
from ..loop.wrappers import check_wrapper, sandbox_problem
from ..state.settings import Options
from ..system import install, shell
from ..system.host import programs
from ..text import one_line
from ..verify.detect import detect
from .location import Location
from .options import read_options
from .try_wrapper import try_wrapper

_OLDEST_GIT = (2, 25)


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "advice", "problem"]
    detail: str
    fix: str = ""


def examine(location: Location, given: Mapping[str, Any]) -> list[Finding]:
    """Checks the machine and the project. `given` has the options that choose a shell, a sandbox or a launcher."""
    try:
        repository, options = find_repository(location.workspace), read_options(location.workspace, given)
        project = list(_project(location, repository, options))
    except RalphError as error:
        options, project = Options(**given), [Finding("project", "problem", str(error), "correct that first")]
    wrapper = list(_wrapper(location, options)) if options.sandbox or options.launcher else [_unused_sandbox()]
    local_agents = [] if options.launcher else list(_agents(needs_own_sandbox=not options.sandbox))
    agents = [*local_agents, *_custom_agent(options), *wrapper]  # a wrapper's findings may be on agents too
    if not any(finding.status == "ok" and finding.name in ADAPTERS for finding in agents):
        agents.append(Finding("agent", "problem", "no agent CLI works", "install one, or use --agent-cmd"))
    python = Finding("python", "ok", platform.python_version())
    return [python, _git(), _shell(options), *agents, _mcp(), *project]


def _mcp() -> Finding:
    if importlib.util.find_spec("mcp"):
        return Finding("mcp", "ok", "installed")
    return Finding("mcp", "advice", "only `ralph mcp` needs it", install.mcp_advice())


def _git() -> Finding:
    works, text = _probe("git", "--version")
    if works and _version_in(text) >= _OLDEST_GIT:
        return Finding("git", "ok", text)
    return Finding("git", "problem", text if works else "not found", "install git {}.{} or later".format(*_OLDEST_GIT))


def _shell(options: Options) -> Finding:
    if program := programs.find_shell(options.shell):
        return Finding("shell", "ok", f"checks and commands run in {program}")
    status: Any = "advice" if options.launcher else "problem"
    return Finding("shell", status, f"{one_line(options.shell)} is not on this machine", "check --shell")


def _agents(needs_own_sandbox: bool) -> Iterator[Finding]:
    for name, adapter in ADAPTERS.items():
        if adapter.FACTS.program:
            yield from _agent(name, adapter.FACTS if needs_own_sandbox else adapter.FACTS._replace(sandbox_checks=()))


def _agent(name: str, facts: Facts) -> list[Finding]:
    def ask(*arguments: str) -> tuple[bool, str]:
        return _probe(facts.program, *arguments, env=facts.environment)

    works, version = ask("--version") if programs.find(facts.program) else (False, "not found")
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


def _custom_agent(options: Options) -> Iterator[Finding]:
    """A command of the user's is not tried, since that would start an agent."""
    if options.agent_cmd or os.environ.get(custom.VARIABLE, "").strip():
        yield Finding(CUSTOM, "ok", "its command is set")


def _unused_sandbox() -> Finding:
    why, fix = sandbox_problem()
    if why:
        return Finding("sandbox", "advice", f"--sandbox cannot start: {why}", fix)
    return Finding("sandbox", "ok", "--sandbox can start")


def _wrapper(location: Location, options: Options) -> Iterator[Finding]:
    """Tries the sandbox or the launcher, and the agent CLIs through it."""
    name = "launcher" if options.launcher else "sandbox"
    agents = {adapter.FACTS.program: agent for agent, adapter in ADAPTERS.items() if adapter.FACTS.program}
    try:
        check_wrapper(options, location.workspace)
        trial = try_wrapper(location, find_repository(location.workspace), options, ["git", *agents])
    except RalphError as error:
        yield Finding(name, "problem", str(error), "correct that first")
        return
    if trial.fault:
        yield Finding(name, "problem", trial.fault.message, trial.fault.fix or f"check --{name} and its options")
        return
    shown = f"; of the hidden folders it sees {', '.join(map(str, trial.shown))}" if trial.shown else ""
    yield Finding(name, "ok", f"a command runs there{shown}")
    if "git" not in trial.programs:
        yield Finding(name, "advice", "git does not start there, so no hook can run", "install it there")
    for program, agent in agents.items():
        if options.launcher and program in trial.programs:
            yield Finding(agent, "ok", "starts on the other side of the launcher")
        elif options.sandbox and program not in trial.programs and programs.find(program):
            yield Finding(agent, "problem", "does not start in the sandbox", "add --sandbox-allow ITS_FOLDER:ro")


def _project(location: Location, repository: Repository | None, options: Options) -> Iterator[Finding]:
    if not repository:
        yield Finding("project", "advice", "not a git repository, so nothing would be committed", "run `git init`")
    detected = [check.label for check in detect(location.workspace, options)]
    if checks := [*options.validate_cmd, *options.test_cmd, *detected]:
        yield Finding("checks", "ok", "; ".join(checks))
    else:
        yield Finding("checks", "advice", "none detected", "pass --validate-cmd, or give stories validateCommands")


def _probe(*argv: str, env: Mapping[str, str] | None = None) -> tuple[bool, str]:
    """Runs a program, and returns whether it succeeded, with a line of what it said."""
    try:
        done = shell.run_program(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, env={**os.environ, **(env or {})}
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return False, one_line(str(error))
    said = (done.stderr or done.stdout) if done.returncode else (done.stdout or done.stderr)
    lines = [line for line in said.decode(errors="replace").splitlines() if not line.startswith("WARNING")]
    return not done.returncode, one_line(" ".join(lines), 160)


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, found[0].split("."))) if found else ()
