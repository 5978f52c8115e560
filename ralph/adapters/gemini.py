"""Gemini CLI. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

from typing import Any

from ..model import answers
from ..model.records import AgentError, ErrorCode
from .base import FINAL_MESSAGE, Facts, Invocation, Launch, Transcript, object_in, tool_call
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="gemini",
    install="npm install -g @google/gemini-cli",
    sign_in="run `gemini` once to sign in, or set GEMINI_API_KEY",
    reports_cost=False,
)

# Its own codes, and the HTTP status modulo 256.
_EXIT_CODES: dict[int | None, ErrorCode] = {
    **dict.fromkeys((41, 401 % 256, 403 % 256), "auth_required"),
    **dict.fromkeys((52, 55, 404 % 256), "misconfigured"),
    **dict.fromkeys((429 % 256, 500 % 256, 502 % 256, 503 % 256, 504 % 256), "rate_limited"),
}


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE}\n"


def execute(launch: Launch) -> Invocation:
    # Only yolo runs commands unattended. The default mode neither edits nor runs anything.
    mode = "yolo" if launch.role == "work" else "default"
    argv = ["gemini", "-o", "stream-json", "--skip-trust", "--approval-mode", mode]
    argv += [f"--include-directories={folder}" for folder in launch.other_folders]
    return Invocation([*argv, *launch.model_and_arguments])


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind = event["type"]
    if kind == "message" and event["role"] == "assistant":
        transcript.message = (transcript.message + event["content"])[-2 * answers.MAX_ANSWER_BYTES :]
    if kind not in ("tool_use", "result"):
        return ""
    said, transcript.message = transcript.message, ""
    if kind == "tool_use":
        return f"{said}\n{tool_call(event['tool_name'], event['parameters'])}".lstrip()
    if event["status"] == "success":
        transcript.answer = object_in(said)
    else:
        transcript.error = classify(event["error"]["message"])
    transcript.usage = answers.usage(None, event["stats"]["input_tokens"], event["stats"]["output_tokens"])
    return said


def normalize_error(transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
    error = from_events_or_output(transcript, exit_code, output)
    return error and error._replace(code=_EXIT_CODES.get(exit_code, error.code))
