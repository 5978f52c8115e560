"""Claude Code: `claude -p`."""

from __future__ import annotations

import json
from typing import Any

from ...errors import AgentError, ErrorCode
from ...state.records import Usage
from ...system.command import SignInFile
from .. import answers
from .adapter import Facts, Invocation, Launch, Transcript, nothing_after, nothing_before, object_in, tool_call
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="claude",
    install="npm install -g @anthropic-ai/claude-code",
    sign_in="run `claude auth login` or set ANTHROPIC_API_KEY, and check the account's credit",
    reports_cost=True,
    oldest_version=(2, 0, 65),
    sign_in_check=("auth", "status"),
    full_refuses_root=True,
    # Some versions refuse to start under another Claude, as they would be where Claude drives Ralph.
    environment={"CLAUDECODE": ""},
    sign_in_files=(
        SignInFile("CLAUDE_CONFIG_DIR", "~/.claude", ".credentials.json"),
        SignInFile("CLAUDE_CONFIG_DIR", "~", ".claude.json", ("oauthAccount", "primaryApiKey")),
        SignInFile(
            "CLAUDE_CONFIG_DIR", "~/.claude", "settings.json", ("apiKeyHelper", "env", "forceLoginMethod", "model")
        ),
    ),
)

_ERRORS: dict[str, ErrorCode] = {
    "authentication_failed": "auth_required",
    "billing_error": "auth_required",
    "rate_limit": "rate_limited",
    "server_error": "rate_limited",
    "model_not_found": "misconfigured",
    "error_max_structured_output_retries": "malformed_result",
    "error_max_budget_usd": "execution_failed",
    "error_max_turns": "execution_failed",
}
_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
# A passing 401 is over by then, about 9 s in. On a bad key Claude would go on for three minutes.
_MOST_TRIES_TO_SIGN_IN = 5

before_run, after_run = nothing_before, nothing_after


def prepare_prompt(prompt: str, launch: Launch) -> str:
    images = " Open the images with the Read tool." if launch.images else ""
    return f"{prompt}\nGive that answer through the StructuredOutput tool.{images}\n"


def execute(launch: Launch) -> Invocation:
    argv = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
    argv += ["--json-schema", json.dumps(answers.schema(launch.role, strict=False))]
    if launch.is_read_only:
        # Plan mode needs a server-side check, and fails without one. `--tools` does not cover MCP servers.
        argv += ["--tools", "Read,Glob,Grep", "--strict-mcp-config"]
    elif launch.full_permissions:
        argv += ["--dangerously-skip-permissions"]
    else:
        argv += ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
    for folder in launch.other_folders:
        argv += ["--add-dir", folder]
    if launch.budget is not None:
        argv += ["--max-budget-usd", f"{max(launch.budget, 0.0001):.4f}"]
    if launch.is_in_sandbox:
        argv += ["--settings", json.dumps({"sandbox": {"enabled": False}})]
    return Invocation([*argv, *launch.model_and_arguments], {"IS_SANDBOX": "1"} if launch.is_in_sandbox else {})


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind = event["type"]
    if kind == "assistant":
        return _read_message(event, transcript)
    if kind == "rate_limit_event":
        limit = event["rate_limit_info"]
        transcript.is_on_paid_credits = bool(limit.get("isUsingOverage"))
        is_reached = transcript.is_on_paid_credits or limit["status"] == "rejected"
        transcript.resets_at = answers.total(limit.get("resetsAt")) if is_reached else None
    if kind == "system" and event["subtype"] == "api_retry":
        notice = f"The API answered {event.get('error_status') or 'nothing'} ({event['error']})"
        if event["error"] in _ERRORS:
            transcript.error = classify(notice, hint=_ERRORS[event["error"]])
            is_lasting = event.get("attempt", _MOST_TRIES_TO_SIGN_IN) >= _MOST_TRIES_TO_SIGN_IN
            transcript.hopeless = transcript.error.code == "auth_required" and is_lasting
        return f"! {notice}; Claude retries"
    if kind == "result":
        _read_result(event, transcript)
    return ""


def _read_message(event: dict[str, Any], transcript: Transcript) -> str:
    blocks = event["message"]["content"]
    said = [block["text"] for block in blocks if block["type"] == "text"]
    calls = [tool_call(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    text = "\n".join([*said, *calls])
    transcript.error = classify(text, hint=_ERRORS.get(event["error"])) if event.get("error") else None
    transcript.hopeless = False
    if not event.get("parent_tool_use_id"):  # else it is a subagent's
        transcript.message = "" if calls or transcript.error else text
    return text


def _read_result(event: dict[str, Any], transcript: Transcript) -> None:
    # After a background command there is a second result, which may lack the answer.
    if event.get("structured_output") is not None:
        transcript.answer = json.dumps(event["structured_output"], ensure_ascii=False)
    elif transcript.answer is None:
        transcript.answer = object_in(transcript.message if event.get("is_error") else event.get("result") or "")
    # `subtype` says "success" on errors too.
    if not event.get("is_error"):
        transcript.error = None
    else:
        message = event.get("result") or "; ".join(event.get("errors", ())) or event["subtype"]
        known = transcript.error.code if transcript.error and transcript.error.code != "execution_failed" else None
        transcript.error = classify(message, event.get("api_error_status"), _ERRORS.get(event["subtype"], known))
    _read_usage(event, transcript)
    for denial in event.get("permission_denials", ()):
        transcript.denied_calls.append(tool_call(denial["tool_name"], denial.get("tool_input", {})).removeprefix("> "))


def _read_usage(event: dict[str, Any], transcript: Transcript) -> None:
    """modelUsage covers the whole run; `usage` only the turns since the previous result."""
    by_model = {name: _usage_of(figures) for name, figures in event.get("modelUsage", {}).items()}
    last = event.get("usage", {})
    read = [usage.input_tokens for usage in by_model.values()] or [last.get("input_tokens")]
    written = [usage.output_tokens for usage in by_model.values()] or [last.get("output_tokens")]
    transcript.usage = answers.usage(event.get("total_cost_usd"), answers.total(*read), answers.total(*written))
    if all(usage.cost_usd is not None for usage in by_model.values()):
        transcript.usage_by_model = by_model


def _usage_of(figures: dict[str, Any]) -> Usage:
    read = answers.total(*(figures.get(key) for key in _INPUT_TOKENS))
    return answers.usage(figures.get("costUSD"), read, figures.get("outputTokens"))


def normalize_error(transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
    error = from_events_or_output(transcript, exit_code, output)
    if error and error.code == "rate_limited" and transcript.resets_at:
        return error._replace(resets_at=transcript.resets_at)  # exact, where the prose is rounded
    return error
