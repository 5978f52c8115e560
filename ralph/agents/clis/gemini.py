"""Gemini CLI. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

from typing import Any

from ...errors import AgentError, ErrorCode
from ...system.command import SignInFile
from .. import answers
from .adapter import (
    FINAL_MESSAGE,
    Facts,
    Invocation,
    Launch,
    Transcript,
    nothing_after,
    nothing_before,
    object_in,
    stand_ins,
    tool_call,
)
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="gemini",
    install="npm install -g @google/gemini-cli",
    sign_in="set GEMINI_API_KEY, or run `gemini` once to choose Vertex AI or your organisation's account",
    reports_cost=False,
    oldest_version=(0, 39, 1),
    refuses_ignored_files=True,
    sign_in_files=(
        SignInFile("GEMINI_CLI_HOME", "~", ".gemini/oauth_creds.json"),
        SignInFile("GEMINI_CLI_HOME", "~", ".gemini/gemini-credentials.json"),
        SignInFile("GEMINI_CLI_HOME", "~", ".gemini/google_accounts.json", ("active",)),
        SignInFile("GEMINI_CLI_HOME", "~", ".gemini/settings.json", ("security", "privacy", "general", "model")),
    ),
)

# Its own codes, and the HTTP status modulo 256.
_EXIT_CODES: dict[int | None, ErrorCode] = {
    **dict.fromkeys((41, 401 % 256, 403 % 256), "auth_required"),
    **dict.fromkeys((52, 55, 404 % 256), "misconfigured"),
    **dict.fromkeys((429 % 256, 500 % 256, 502 % 256, 503 % 256, 504 % 256), "rate_limited"),
}
# It outranks the tools and MCP servers that the user's settings allow.
_READ_ONLY_POLICY = """[[rule]]
toolName = "*"
decision = "deny"
priority = 998

[[rule]]
toolName = ["read_file", "list_directory", "glob", "grep_search"]
decision = "allow"
priority = 999
"""

before_run, after_run = nothing_before, nothing_after


def prepare_prompt(prompt: str, launch: Launch) -> str:
    for original, copy in stand_ins(launch, launch.ignored_paths).items():
        prompt = prompt.replace(f" {original}\n", f" {copy}\n")
    return f"{prompt}\n{FINAL_MESSAGE}\n"


def execute(launch: Launch) -> Invocation:
    argv, files = ["gemini", "-o", "stream-json", "--skip-trust"], {}
    if not launch.is_read_only:
        argv += ["--approval-mode", "yolo"]  # no other mode runs commands unattended
    else:
        policy = launch.scratch / "read-only.toml"  # a comma in the project's path would split it
        files[policy] = _READ_ONLY_POLICY
        argv += ["--approval-mode", "default", "--policy", str(policy)]
    copies = stand_ins(launch, launch.ignored_paths)
    folders = [*launch.other_folders, *([launch.scratch] if copies else [])]
    argv += [f"--include-directories={folder}" for folder in folders]
    env = {"GEMINI_SANDBOX": "false"} if launch.is_in_sandbox else {}
    return Invocation([*argv, *launch.model_and_arguments], env, files, copies)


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
    stats = event["stats"]
    # Its own figure for output leaves out thinking.
    written = stats["total_tokens"] - stats["input_tokens"] if "total_tokens" in stats else stats["output_tokens"]
    transcript.usage = answers.usage(None, stats["input_tokens"], written)
    return said


def normalize_error(transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
    error = from_events_or_output(transcript, exit_code, output)
    return error and error._replace(code=_EXIT_CODES.get(exit_code, error.code))
