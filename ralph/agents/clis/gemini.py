"""Gemini CLI. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

from typing import Any

from ...errors import AgentError, ErrorCode
from ...system import files
from ...system.command import SignInFile
from .. import answers
from .adapter import Adapter, Ask, Facts, Launch, object_in, tool_call
from .failures import classify

# Gemini exits with codes of its own, or with the HTTP status modulo 256.
_EXIT_CODES: dict[int | None, ErrorCode] = {
    **dict.fromkeys((41, 401 % 256, 403 % 256), "auth_required"),
    **dict.fromkeys((52, 55, 404 % 256), "misconfigured"),
    **dict.fromkeys((429 % 256, 500 % 256, 502 % 256, 503 % 256, 504 % 256), "rate_limited"),
}
# This policy outranks the tools and MCP servers that the user's settings allow.
_READ_ONLY_POLICY = """[[rule]]
toolName = "*"
decision = "deny"
priority = 998

[[rule]]
toolName = ["read_file", "list_directory", "glob", "grep_search"]
decision = "allow"
priority = 999
"""


class Gemini(Adapter):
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

    async def before_run(self, launch: Launch, ask: Ask) -> None:
        if launch.is_read_only:
            files.write(launch.scratch / "read-only.toml", _READ_ONLY_POLICY, synced=False)

    def argv(self, launch: Launch) -> list[str]:
        argv = ["gemini", "-o", "stream-json", "--skip-trust"]
        if launch.is_read_only:
            argv += ["--approval-mode", "default", "--policy", str(launch.scratch / "read-only.toml")]
        else:
            argv += ["--approval-mode", "yolo"]  # no other mode runs commands unattended
        argv += [f"--include-directories={folder}" for folder in launch.other_folders]
        return [*argv, *launch.model_and_arguments]

    def environment(self, launch: Launch) -> dict[str, str]:
        return {"GEMINI_SANDBOX": "false"} if launch.options.sandbox else {}

    def read_event(self, event: dict[str, Any]) -> str:
        kind = event["type"]
        if kind == "message" and event["role"] == "assistant":
            self.message = (self.message + event["content"])[-2 * answers.MAX_ANSWER_BYTES :]
        if kind not in ("tool_use", "result"):
            return ""
        said, self.message = self.message, ""
        if kind == "tool_use":
            return f"{said}\n{tool_call(event['tool_name'], event['parameters'])}".lstrip()
        if event["status"] == "success":
            self.answer = object_in(said)
        else:
            self.error = classify(event["error"]["message"])
        stats = event["stats"]
        # Its own figure for output leaves out thinking.
        written = stats["total_tokens"] - stats["input_tokens"] if "total_tokens" in stats else stats["output_tokens"]
        self.usage = answers.usage(None, stats["input_tokens"], written)
        return said

    def failure(self, exit_code: int | None, output: str) -> AgentError | None:
        error = super().failure(exit_code, output)
        return error and error._replace(code=_EXIT_CODES.get(exit_code, error.code))
