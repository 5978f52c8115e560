"""OpenCode: `opencode run`. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

import json
from typing import Any

from ..model import answers
from ..model.records import ErrorCode
from .base import FINAL_MESSAGE, Facts, Invocation, Launch, Transcript, object_in, tool_call
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="opencode",
    install="npm install -g opencode-ai",
    sign_in="run `opencode auth login` or set the provider's API key, and check the account's credit",
    reports_cost=True,
)


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE}\n"


def execute(launch: Launch) -> Invocation:
    argv = ["opencode", "run", "--format", "json", "--title", "ralph", *(f"--file={path}" for path in launch.images)]
    # Unasked, a path outside the workspace ends the run. Its `plan` agent is not read-only, so deny instead.
    permission = {"external_directory": "allow"}
    if launch.role != "work":
        permission.update(edit="deny", bash="deny")
    elif launch.full_permissions:
        argv.append("--auto")
    return Invocation([*argv, *launch.model_and_arguments], {"OPENCODE_PERMISSION": json.dumps(permission)})


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind, part = event["type"], event.get("part", {})
    if kind == "text":
        transcript.message = str(part["text"])
        return transcript.message
    if kind == "tool_use":
        return tool_call(part["tool"], part["state"]["input"])
    if kind == "step_finish":
        transcript.answer = object_in(transcript.message) if part["reason"] == "stop" else None
        tokens = part["tokens"]
        read = answers.total(tokens["input"], *tokens["cache"].values())
        transcript.usage = transcript.usage.plus(answers.usage(part.get("cost"), read, tokens["output"]))
    if kind == "error":
        name, data = event["error"]["name"], event["error"].get("data", {})
        retryable: ErrorCode | None = "rate_limited" if data.get("isRetryable") else None
        hint = "auth_required" if name == "ProviderAuthError" else retryable
        transcript.error = classify(f"{name}: {data.get('message', '')}", data.get("statusCode"), hint)
        return f"! {transcript.error.message}"
    return ""


normalize_error = from_events_or_output
