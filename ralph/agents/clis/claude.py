"""Claude Code: `claude -p`."""

from __future__ import annotations

import json
from typing import Any

from ...errors import AgentError, ErrorCode
from ...state.records import Usage
from ...system.command import SignInFile
from .. import answers
from .adapter import Adapter, Facts, Launch, object_in, tool_call
from .failures import classify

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


class Claude(Adapter):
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

    def argv(self, launch: Launch) -> list[str]:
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
        if launch.options.sandbox:
            argv += ["--settings", json.dumps({"sandbox": {"enabled": False}})]
        return [*argv, *launch.model_and_arguments]

    def environment(self, launch: Launch) -> dict[str, str]:
        return {"IS_SANDBOX": "1"} if launch.options.sandbox else {}

    def how_to_answer(self, launch: Launch) -> str:
        images = " Open the images with the Read tool." if launch.images else ""
        return f"Give that answer through the StructuredOutput tool.{images}"

    def read_event(self, event: dict[str, Any]) -> str:
        kind = event["type"]
        if kind == "assistant":
            return self._read_message(event)
        if kind == "system" and event["subtype"] == "api_retry":
            return self._read_retry(event)
        if kind == "rate_limit_event":
            limit = event["rate_limit_info"]
            self.is_on_paid_credits = bool(limit.get("isUsingOverage"))
            is_reached = self.is_on_paid_credits or limit["status"] == "rejected"
            self.resets_at = answers.total(limit.get("resetsAt")) if is_reached else None
        if kind == "result":
            self._read_result(event)
        return ""

    def _read_retry(self, event: dict[str, Any]) -> str:
        notice = f"The API answered {event.get('error_status') or 'nothing'} ({event['error']})"
        if event["error"] in _ERRORS:
            self.error = classify(notice, hint=_ERRORS[event["error"]])
            has_tried_enough = event.get("attempt", _MOST_TRIES_TO_SIGN_IN) >= _MOST_TRIES_TO_SIGN_IN
            self.is_hopeless = self.error.code == "auth_required" and has_tried_enough
        return f"! {notice}; Claude retries"

    def _read_message(self, event: dict[str, Any]) -> str:
        blocks = event["message"]["content"]
        said = [block["text"] for block in blocks if block["type"] == "text"]
        calls = [tool_call(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        text = "\n".join([*said, *calls])
        self.error = classify(text, hint=_ERRORS.get(event["error"])) if event.get("error") else None
        self.is_hopeless = False
        if not event.get("parent_tool_use_id"):  # a subagent's message has one
            self.message = "" if calls or self.error else text
        return text

    def _read_result(self, event: dict[str, Any]) -> None:
        # After a background command there is a second result, which may lack the answer.
        if event.get("structured_output") is not None:
            self.answer = json.dumps(event["structured_output"], ensure_ascii=False)
        elif self.answer is None:
            self.answer = object_in(self.message if event.get("is_error") else event.get("result") or "")
        # `subtype` says "success" on errors too.
        if not event.get("is_error"):
            self.error = None
        else:
            message = event.get("result") or "; ".join(event.get("errors", ())) or event["subtype"]
            known = self.error.code if self.error and self.error.code != "execution_failed" else None
            self.error = classify(message, event.get("api_error_status"), _ERRORS.get(event["subtype"], known))
        self._read_usage(event)
        for denial in event.get("permission_denials", ()):
            self.denied_calls.append(tool_call(denial["tool_name"], denial.get("tool_input", {})).removeprefix("> "))

    def _read_usage(self, event: dict[str, Any]) -> None:
        # `modelUsage` covers the whole run, and `usage` only the turns since the previous result.
        by_model = {name: _usage_of(figures) for name, figures in event.get("modelUsage", {}).items()}
        last = event.get("usage", {})
        read = [usage.input_tokens for usage in by_model.values()] or [last.get("input_tokens")]
        written = [usage.output_tokens for usage in by_model.values()] or [last.get("output_tokens")]
        self.usage = answers.usage(event.get("total_cost_usd"), answers.total(*read), answers.total(*written))
        if all(usage.cost_usd is not None for usage in by_model.values()):
            self.usage_by_model = by_model

    def failure(self, exit_code: int | None, output: str) -> AgentError | None:
        error = super().failure(exit_code, output)
        if error and error.code == "rate_limited" and self.resets_at:
            return error._replace(resets_at=self.resets_at)  # exact, where the message is rounded
        return error


def _usage_of(figures: dict[str, Any]) -> Usage:
    read = answers.total(*(figures.get(key) for key in _INPUT_TOKENS))
    return answers.usage(figures.get("costUSD"), read, figures.get("outputTokens"))
