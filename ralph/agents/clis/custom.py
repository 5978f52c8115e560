"""Any shell command. It writes its answer to RALPH_OUTPUT_PATH, and its output is never interpreted."""

from __future__ import annotations

import os
from typing import Any

from ...errors import AgentError, ErrorCode
from ...system import shell
from ...text import one_line
from .adapter import Facts, Invocation, Launch, Transcript, nothing_after, nothing_before
from .failures import reset_time

FACTS = Facts(program="", install="", sign_in="", reports_cost=True)
VARIABLE = "RALPH_CUSTOM_AGENT_COMMAND"

_NO_COMMAND = 78
_EXIT_CODES: dict[int | None, ErrorCode] = {75: "rate_limited", 126: "cli_missing", 127: "cli_missing"}

before_run, after_run = nothing_before, nothing_after


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\nAs your last step, write that JSON object to this file: {launch.output_path}\n"


def execute(launch: Launch) -> Invocation:
    missing = f"echo custom-command needs --agent-cmd or {VARIABLE} >&2 && exit {_NO_COMMAND}"
    command = launch.custom_command or os.environ.get(VARIABLE) or missing
    env = {"RALPH_MODEL": launch.model, "RALPH_BUDGET_USD": "" if launch.budget is None else f"{launch.budget:.4f}"}
    return Invocation(shell.argv(launch.shell, command, launch.arguments), env)


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    return ""


def normalize_error(transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
    if not exit_code:
        return None
    unset = exit_code == _NO_COMMAND and VARIABLE in output
    code = "misconfigured" if unset else _EXIT_CODES.get(exit_code, "execution_failed")
    message = one_line(output) if unset else f"exit status {exit_code}: {one_line(output[-400:], 400)}".rstrip(": ")
    return AgentError(code, message, reset_time(output) if code == "rate_limited" else None)
