"""OpenCode: `opencode run`. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Any

from ...errors import ErrorCode
from ...state.records import Usage
from ...system import files
from ...system.command import SignInFile
from .. import answers
from .adapter import (
    FINAL_MESSAGE,
    UNKNOWN_SHAPE,
    Ask,
    Facts,
    Invocation,
    Launch,
    Transcript,
    Unanswered,
    object_in,
    tool_call,
)
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="opencode",
    install="npm install -g opencode-ai",
    sign_in="run `opencode auth login` or set the provider's API key, and check the account's credit",
    reports_cost=True,
    oldest_version=(1, 17, 18),
    sign_in_files=(
        SignInFile("XDG_DATA_HOME", "~/.local/share", "opencode/auth.json"),
        SignInFile(
            "XDG_CONFIG_HOME", "~/.config", "opencode/opencode.json", ("provider", "model", "share", "autoupdate")
        ),
    ),
)

_ERRORS: dict[str, ErrorCode] = {"ProviderAuthError": "auth_required", "provider.auth": "auth_required"}
_CONFIG = "OPENCODE_CONFIG_CONTENT"
# Its `plan` agent is not read-only, and the user's settings for its other agents outrank OPENCODE_PERMISSION.
_READER = "ralph-read"
_READER_PERMISSIONS = {"*": "deny", **dict.fromkeys(("read", "glob", "grep", "external_directory"), "allow")}


async def before_run(launch: Launch, ask: Ask) -> Launch:
    """Version 2 would hand the run to a service that lacks Ralph's settings and outlives it. Version 1 has none."""
    return launch._replace(is_standalone=not re.search(rb"(?m)^1\.", await ask(["--version"])))


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE}\n"


def execute(launch: Launch) -> Invocation:
    argv = ["opencode", "run", "--format", "json", "--title", "ralph", *(f"--file={path}" for path in launch.images)]
    if launch.is_standalone:
        argv.append("--standalone")
    # Otherwise a refused tool ends the run, without an answer.
    config: dict[str, dict[str, object]] = {"experimental": {"continue_loop_on_deny": True}}
    if launch.is_read_only:
        argv += ["--agent", _READER]
        config["agent"] = {_READER: {"mode": "primary", "permission": _READER_PERMISSIONS}}
    elif launch.full_permissions:
        argv.append("--auto")
    env = {"OPENCODE_PERMISSION": json.dumps({"external_directory": "allow"}), _CONFIG: _on_top_of_users(config)}
    return Invocation([*argv, *launch.model_and_arguments], env)


def _on_top_of_users(config: dict[str, dict[str, object]]) -> str:
    """They may have set their provider in the same variable."""
    stated = files.json_or_none(os.environ.get(_CONFIG, ""))
    merged = stated if isinstance(stated, dict) else {}
    for key, values in config.items():
        merged[key] = {**merged[key], **values} if isinstance(merged.get(key), dict) else values
    return json.dumps(merged)


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind, part = event["type"], event.get("part", {})
    if kind == "text":
        transcript.message = str(part["text"])
        return transcript.message
    if kind == "tool_use":
        details = part["state"].get("metadata", {})
        session = details.get("sessionId") or details.get("metadata", {}).get("sessionID")  # in versions 1 and 2
        if session and part["tool"] in ("task", "subagent"):
            transcript.subagent_ids.add(str(session))
        return tool_call(part["tool"], part["state"]["input"])
    if kind == "step_finish":
        transcript.answer = object_in(transcript.message) if part["reason"] == "stop" else None
        transcript.usage = transcript.usage.plus(_usage_of(part))
    if kind == "error":
        error = event["error"]
        # Version 1 has `name` and `data`. Version 2 has `type`, and the details beside it.
        name, data = error.get("name") or error["type"], error.get("data", error)
        retryable: ErrorCode | None = "rate_limited" if data.get("isRetryable") else None
        status = data.get("statusCode", data.get("status"))
        transcript.error = classify(f"{name}: {data.get('message', '')}", status, _ERRORS.get(name, retryable))
        return f"! {transcript.error.message}"
    return ""


def _usage_of(figures: dict[str, Any]) -> Usage:
    tokens = figures["tokens"]
    read = answers.total(tokens["input"], *tokens["cache"].values())
    return answers.usage(figures.get("cost"), read, answers.total(tokens["output"], tokens.get("reasoning")))


async def after_run(launch: Launch, transcript: Transcript, ask: Ask) -> None:
    """The steps of a subagent are not in the stream."""
    export = ["session", "export", "--standalone"] if launch.is_standalone else ["export"]
    for session in filter(re.compile(r"\w+").fullmatch, sorted(transcript.subagent_ids)):
        with contextlib.suppress(Unanswered, *UNKNOWN_SHAPE):
            exported = files.json_or_none(await ask([*export, session]))
            transcript.usage = transcript.usage.plus(_usage_of(exported["info"]))


normalize_error = from_events_or_output
