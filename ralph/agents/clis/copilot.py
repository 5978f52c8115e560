"""GitHub Copilot CLI. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ...errors import ErrorCode
from ...system import files
from .. import answers
from .adapter import (
    FINAL_MESSAGE,
    UNKNOWN_SHAPE,
    Ask,
    Facts,
    Invocation,
    Launch,
    Transcript,
    nothing_before,
    object_in,
    tool_call,
)
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="copilot",
    install="npm install -g @github/copilot",
    sign_in="run `copilot login` or set COPILOT_GITHUB_TOKEN, and check the account's plan",
    reports_cost=False,
)

_ERRORS: dict[str, ErrorCode] = {"authentication": "auth_required", "rate_limit": "rate_limited"}

before_run = nothing_before


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE}\n"


def execute(launch: Launch) -> Invocation:
    argv = ["copilot", "--output-format", "json", "--allow-all-tools", "--no-ask-user", "--no-auto-update"]
    if launch.is_read_only:
        argv += ["--available-tools=view,grep,glob"]  # `--deny-tool` would leave the tools of MCP servers
    else:
        argv += ["--allow-all" if launch.full_permissions else "--allow-all-urls"]
    argv += [word for folder in launch.other_folders for word in ("--add-dir", folder)]
    argv += [word for path in launch.images for word in ("--attachment", path)]
    return Invocation([*argv, "--usage-output-file", str(_usage_path(launch)), *launch.model_and_arguments])


def _usage_path(launch: Launch) -> Path:
    return launch.run_folder / "usage.json"


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind, data = event["type"], event.get("data", {})
    if kind == "assistant.message" and not data.get("parentToolCallId"):  # else it is a subagent's
        transcript.message, transcript.error = str(data["content"]), None
        return transcript.message
    if kind == "tool.execution_start":
        return tool_call(data["toolName"], data["arguments"] if isinstance(data["arguments"], dict) else {})
    if kind == "session.error":
        transcript.error = classify(data["message"], data.get("statusCode"), _ERRORS.get(data.get("errorType")))
        return f"! {transcript.error.message}"
    if kind == "result" and not event["exitCode"]:
        transcript.answer = object_in(transcript.message)
    return ""


async def after_run(launch: Launch, transcript: Transcript, ask: Ask) -> None:
    """Only this file has the tokens."""
    with contextlib.suppress(*UNKNOWN_SHAPE):
        for model, figures in files.read_json(_usage_path(launch))["modelMetrics"].items():
            usage = answers.usage(None, figures["usage"]["inputTokens"], figures["usage"]["outputTokens"])
            transcript.usage, transcript.usage_by_model[model] = transcript.usage.plus(usage), usage


normalize_error = from_events_or_output
