"""GitHub Copilot CLI. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

import contextlib
from typing import Any

from ...errors import ErrorCode
from ...system import files
from .. import answers
from .adapter import UNKNOWN_SHAPE, Adapter, Ask, Facts, Launch, object_in, tool_call
from .failures import classify

_ERRORS: dict[str, ErrorCode] = {"authentication": "auth_required", "rate_limit": "rate_limited"}


class Copilot(Adapter):
    FACTS = Facts(
        program="copilot",
        install="npm install -g @github/copilot",
        sign_in="run `copilot login` or set COPILOT_GITHUB_TOKEN, and check the account's plan",
        reports_cost=False,
    )

    def argv(self, launch: Launch) -> list[str]:
        argv = ["copilot", "--output-format", "json", "--allow-all-tools", "--no-ask-user", "--no-auto-update"]
        if launch.is_read_only:
            argv += ["--available-tools=view,grep,glob"]  # `--deny-tool` would leave the tools of MCP servers
        else:
            argv += ["--allow-all" if launch.full_permissions else "--allow-all-urls"]
        argv += [word for folder in launch.other_folders for word in ("--add-dir", folder)]
        argv += [word for path in launch.images for word in ("--attachment", path)]
        return [*argv, "--usage-output-file", str(launch.run_folder / "usage.json"), *launch.model_and_arguments]

    def read_event(self, event: dict[str, Any]) -> str:
        kind, data = event["type"], event.get("data", {})
        if kind == "assistant.message" and not data.get("parentToolCallId"):  # a subagent's message has one
            self.message, self.error = str(data["content"]), None
            return self.message
        if kind == "tool.execution_start":
            return tool_call(data["toolName"], data["arguments"] if isinstance(data["arguments"], dict) else {})
        if kind == "session.error":
            self.error = classify(data["message"], data.get("statusCode"), _ERRORS.get(data.get("errorType")))
            return f"! {self.error.message}"
        if kind == "result" and not event["exitCode"]:
            self.answer = object_in(self.message)
        return ""

    async def after_run(self, launch: Launch, ask: Ask) -> None:
        with contextlib.suppress(*UNKNOWN_SHAPE):
            for model, figures in files.read_json(launch.run_folder / "usage.json")["modelMetrics"].items():
                usage = answers.usage(None, figures["usage"]["inputTokens"], figures["usage"]["outputTokens"])
                self.usage, self.usage_by_model[model] = self.usage.plus(usage), usage
