"""OpenCode: `opencode run`. It has no flag for a schema, so the answer is its final message."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Any

from ...errors import AgentError, ErrorCode
from ...state.records import Usage
from ...system import files
from ...system.command import SignInFile
from .. import answers
from .adapter import UNKNOWN_SHAPE, Adapter, Ask, Facts, Launch, Unanswered, object_in, tool_call
from .failures import classify

_ERRORS: dict[str, ErrorCode] = {"ProviderAuthError": "auth_required", "provider.auth": "auth_required"}
_CONFIG = "OPENCODE_CONFIG_CONTENT"
# Its `plan` agent is not read-only, and the user's settings for its other agents outrank OPENCODE_PERMISSION.
_READER = "ralph-read"
_READER_PERMISSIONS = {"*": "deny", **dict.fromkeys(("read", "glob", "grep", "external_directory"), "allow")}


class OpenCode(Adapter):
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

    def __init__(self) -> None:
        super().__init__()
        self._is_version_2 = False
        self._subagent_ids: set[str] = set()

    async def before_run(self, launch: Launch, ask: Ask) -> None:
        self._is_version_2 = not re.search(rb"(?m)^1\.", await ask(["--version"]))

    def argv(self, launch: Launch) -> list[str]:
        argv = [
            "opencode",
            "run",
            "--format",
            "json",
            "--title",
            "ralph",
            *(f"--file={path}" for path in launch.images),
        ]
        if self._is_version_2:
            # The run would otherwise go to a shared service, which lacks Ralph's settings and outlives it.
            argv.append("--standalone")
        if launch.is_read_only:
            argv += ["--agent", _READER]
        elif launch.full_permissions:
            argv.append("--auto")
        return [*argv, *launch.model_and_arguments]

    def environment(self, launch: Launch) -> dict[str, str]:
        # By default a refused tool ends the run, without an answer.
        added: dict[str, dict[str, object]] = {"experimental": {"continue_loop_on_deny": True}}
        if launch.is_read_only:
            added["agent"] = {_READER: {"mode": "primary", "permission": _READER_PERMISSIONS}}
        # The user may have set their provider in the same variable.
        stated = files.json_or_none(os.environ.get(_CONFIG, ""))
        config = stated if isinstance(stated, dict) else {}
        for key, values in added.items():
            config[key] = {**config[key], **values} if isinstance(config.get(key), dict) else values
        return {"OPENCODE_PERMISSION": json.dumps({"external_directory": "allow"}), _CONFIG: json.dumps(config)}

    def read_event(self, event: dict[str, Any]) -> str:
        kind, part = event["type"], event.get("part", {})
        if kind == "text":
            self.message = str(part["text"])
            return self.message
        if kind == "tool_use":
            details = part["state"].get("metadata", {})
            session = details.get("sessionId") or details.get("metadata", {}).get("sessionID")  # in versions 1 and 2
            if session and part["tool"] in ("task", "subagent"):
                self._subagent_ids.add(str(session))
            return tool_call(part["tool"], part["state"]["input"])
        if kind == "step_finish":
            self.answer = object_in(self.message) if part["reason"] == "stop" else None
            self.usage = self.usage.plus(_usage_of(part))
        if kind == "error":
            self.error = _error_of(event["error"])
            return f"! {self.error.message}"
        return ""

    async def after_run(self, launch: Launch, ask: Ask) -> None:
        """Adds what subagents have cost, since their steps are not among the events."""
        export = ["session", "export", "--standalone"] if self._is_version_2 else ["export"]
        for session in filter(re.compile(r"\w+").fullmatch, sorted(self._subagent_ids)):
            with contextlib.suppress(Unanswered, *UNKNOWN_SHAPE):
                exported = files.json_or_none(await ask([*export, session]))
                self.usage = self.usage.plus(_usage_of(exported["info"]))


def _error_of(error: dict[str, Any]) -> AgentError:
    # Version 1 has `name` and `data`. Version 2 has `type`, and the details beside it.
    name, data = error.get("name") or error["type"], error.get("data", error)
    retryable: ErrorCode | None = "rate_limited" if data.get("isRetryable") else None
    status = data.get("statusCode", data.get("status"))
    return classify(f"{name}: {data.get('message', '')}", status, _ERRORS.get(name, retryable))


def _usage_of(figures: dict[str, Any]) -> Usage:
    tokens = figures["tokens"]
    read = answers.total(tokens["input"], *tokens["cache"].values())
    return answers.usage(figures.get("cost"), read, answers.total(tokens["output"], tokens.get("reasoning")))
