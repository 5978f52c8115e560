"""Claude Code: `claude -p`."""

from __future__ import annotations

import json
from typing import Any

from ..model import answers
from ..model.records import AgentError, ErrorCode
from .base import Facts, Invocation, Launch, Transcript, tool_call
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="claude",
    install="npm install -g @anthropic-ai/claude-code",
    sign_in="run `claude auth login` or set ANTHROPIC_API_KEY, and check the account's credit",
    reports_cost=True,
    sign_in_check=("auth", "status"),
    full_refuses_root=True,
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


def prepare_prompt(prompt: str, launch: Launch) -> str:
    images = " Open the images with the Read tool." if launch.images else ""
    return f"{prompt}\nGive that answer through the StructuredOutput tool.{images}\n"


def execute(launch: Launch) -> Invocation:
    argv = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
    argv += ["--json-schema", json.dumps(answers.schema(launch.role, strict=False))]
    if launch.role != "work":
        argv += ["--tools", "Read,Glob,Grep"]  # plan mode needs a server-side check, and fails without one
    elif launch.full_permissions:
        argv += ["--dangerously-skip-permissions"]
    else:
        argv += ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
    for folder in launch.other_folders:
        argv += ["--add-dir", folder]
    if launch.budget is not None:
        argv += ["--max-budget-usd", f"{max(launch.budget, 0.0001):.4f}"]
    return Invocation([*argv, *launch.model_and_arguments])


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind = event["type"]
    if kind == "assistant":
        blocks = event["message"]["content"]
        calls = (tool_call(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use")
        text = "\n".join([*(block["text"] for block in blocks if block["type"] == "text"), *calls])
        transcript.error = classify(text, hint=_ERRORS.get(event["error"])) if event.get("error") else None
        return text
    if kind == "rate_limit_event":
        limit = event["rate_limit_info"]
        transcript.resets_at = answers.total(limit.get("resetsAt")) if limit["status"] == "rejected" else None
    if kind == "system" and event["subtype"] == "api_retry":
        notice = f"The API answered {event.get('error_status') or 'nothing'} ({event['error']})"
        if event["error"] in _ERRORS:
            transcript.error = classify(notice, hint=_ERRORS[event["error"]])
            transcript.hopeless = transcript.error.code == "auth_required"  # it would retry for three minutes
        return f"! {notice}; Claude retries"
    if kind == "result":
        _read_result(event, transcript)
    return ""


def _read_result(event: dict[str, Any], transcript: Transcript) -> None:
    # After a background command there is a second result, which may lack the answer.
    if event.get("structured_output") is not None:
        transcript.answer = json.dumps(event["structured_output"], ensure_ascii=False)
    # `subtype` says "success" on errors too.
    if not event.get("is_error"):
        transcript.error = None
    else:
        message = event.get("result") or "; ".join(event.get("errors", ())) or event["subtype"]
        known = transcript.error.code if transcript.error and transcript.error.code != "execution_failed" else None
        transcript.error = classify(message, event.get("api_error_status"), _ERRORS.get(event["subtype"], known))
    # modelUsage covers the whole run; `usage` only the turns since the previous result.
    models, last = list(event.get("modelUsage", {}).values()), event.get("usage", {})
    read = [model.get(key) for model in models for key in _INPUT_TOKENS] or [last.get("input_tokens")]
    written = [model.get("outputTokens") for model in models] or [last.get("output_tokens")]
    transcript.usage = answers.usage(event.get("total_cost_usd"), answers.total(*read), answers.total(*written))
    transcript.denied_tools += [str(denial["tool_name"]) for denial in event.get("permission_denials", ())]


def normalize_error(transcript: Transcript, exit_code: int | None, output: str) -> AgentError | None:
    error = from_events_or_output(transcript, exit_code, output)
    if error and error.code == "rate_limited" and transcript.resets_at:
        return error._replace(resets_at=transcript.resets_at)  # exact, where the prose is rounded
    return error
