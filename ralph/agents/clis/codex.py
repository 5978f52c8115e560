"""Codex: `codex exec`."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

from ...errors import AgentError
from ...system import files
from ...system.command import SignInFile
from ...system.host import programs
from ...system.paths import package_stores
from ...text import one_line
from .. import answers
from .adapter import UNKNOWN_SHAPE, Adapter, Ask, Facts, Launch, Unanswered, object_in
from .failures import SANDBOX_ADVICE, classify

# The tools of plugins and apps run outside the sandbox, as those of MCP servers do.
_NO_EXTENSIONS = ("-c", "features.plugins=false", "-c", "features.apps=false")
_SANDBOX_FAILURE = re.compile(r"(bwrap|sandbox-exec): .*|.*error running landlock.*")


class Codex(Adapter):
    FACTS = Facts(
        program="codex",
        install="npm install -g @openai/codex",
        sign_in="run `codex login` or set CODEX_API_KEY, and check the account's credit",
        reports_cost=False,
        oldest_version=(0, 122, 0),
        sign_in_check=("login", "status"),
        unseen_key="CODEX_API_KEY",
        sandbox_checks=(
            ("sandbox", "--", *programs.DOES_NOTHING),
            ("sandbox", programs.NAME, "--", *programs.DOES_NOTHING),
        ),
        sign_in_files=(
            SignInFile("CODEX_HOME", "~/.codex", "auth.json"),
            SignInFile(
                "CODEX_HOME", "~/.codex", "config.toml", ("model_providers", "profiles", "features", "analytics")
            ),
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self._mcp_servers: list[str] = []
        self._errors_in_a_row = 0
        self._has_run_a_command = False

    async def before_run(self, launch: Launch, ask: Ask) -> None:
        files.write(
            launch.run_folder / "schema.json", json.dumps(answers.schema(launch.role, strict=True)), synced=False
        )
        for original, attached in _attachments(launch).items():
            if attached != original and Path(original).is_file():
                shutil.copyfile(original, attached)
        if launch.is_read_only:
            self._mcp_servers = await _list_mcp_servers(ask)
        elif not (launch.full_permissions or launch.options.sandbox):
            for store in package_stores():
                with contextlib.suppress(OSError):
                    store.mkdir(parents=True, exist_ok=True)  # one that is missing at the start stays unwritable

    def argv(self, launch: Launch) -> list[str]:
        argv = ["codex", "exec", "--json", "--ephemeral", "--skip-git-repo-check", "-c", 'approval_policy="never"']
        argv += ["-c", "allow_login_shell=false"]  # a login shell would replace PATH, and lose the project's virtualenv
        if launch.is_read_only:
            # Codex's sandbox cannot start inside Ralph's, which makes the workspace read-only itself.
            argv += ["--sandbox", "danger-full-access" if launch.options.sandbox else "read-only"]
            argv += _without_extras(self._mcp_servers)
        elif launch.full_permissions or launch.options.sandbox:
            argv += ["--dangerously-bypass-approvals-and-sandbox"]
        else:
            argv += ["--sandbox", "workspace-write", "-c", "sandbox_workspace_write.network_access=true"]
            # Its sandbox keeps a git folder read-only unless that is named.
            for folder in filter(None, [*package_stores(), launch.own_git]):
                argv += ["--add-dir", str(folder)]
        argv += ["--output-schema", str(launch.run_folder / "schema.json"), "-o", str(launch.output_path)]
        # Without the `=`, Codex would take the final "-" for an image.
        argv += [f"--image={path}" for path in _attachments(launch).values()]
        return [*argv, *launch.model_and_arguments, "-"]

    def how_to_answer(self, launch: Launch) -> str:
        return f"{super().how_to_answer(launch)} Give an empty list where you have nothing to say."

    def read_event(self, event: dict[str, Any]) -> str:
        kind = event["type"]
        if kind == "error":
            # Runs that succeed have these too. But offline, Codex reconnects for ever.
            self._errors_in_a_row += 1
            if "waiting for network" in event["message"]:
                self.error = classify(event["message"])
                self.is_hopeless = self._errors_in_a_row >= 2
            return f"! {event['message']}"
        self.error, self._errors_in_a_row, self.is_hopeless = None, 0, False
        if kind == "item.started":
            return _describe(event["item"])
        if kind == "item.completed":
            return self._read_item(event["item"])
        if kind == "turn.failed":
            self.error = classify(event["error"]["message"])
        if kind == "turn.completed":
            # Only now is the last message the answer: progress messages follow the schema too.
            self.answer = object_in(self.message)
            tokens = event["usage"]
            self.usage = self.usage.plus(answers.usage(None, tokens["input_tokens"], tokens["output_tokens"]))
        return ""

    def _read_item(self, item: dict[str, Any]) -> str:
        if item["type"] == "agent_message":
            self.message = str(item["text"])
            return self.message
        if item["type"] == "command_execution" and not self._has_run_a_command:
            # Where its sandbox cannot start, every command fails, and yet Codex answers and exits 0.
            self._has_run_a_command, output = True, item["aggregated_output"].strip()
            if item["status"] == "failed" and _SANDBOX_FAILURE.fullmatch(output):
                problem = f"Its sandbox does not start: {one_line(output)}"
                self.defect = AgentError("misconfigured", problem, fix=SANDBOX_ADVICE)
        return ""


def _describe(item: dict[str, Any]) -> str:
    if item["type"] == "file_change":
        return "> edit " + " ".join(change["path"] for change in item["changes"])
    return f"> {item.get('command') or item.get('tool') or item['type']}"


def _attachments(launch: Launch) -> dict[str, str]:
    """Returns the path to attach for each image. Codex splits a path at a comma, so such an image is copied."""
    return {
        path: str(launch.scratch / f"{number}-{Path(path).name.replace(',', '_')}") if "," in path else path
        for number, path in enumerate(launch.images, 1)
    }


async def _list_mcp_servers(ask: Ask) -> list[str]:
    """Returns the user's MCP servers, which can only be turned off by name."""
    servers = files.json_or_none(await ask([*_NO_EXTENSIONS, "mcp", "list", "--json"]))
    try:
        return [str(server["name"]) for server in servers]
    except UNKNOWN_SHAPE:
        problem = "`codex mcp list --json` gave no list, so its MCP servers cannot be turned off"
        raise Unanswered(AgentError("misconfigured", problem, fix=f"run `{Codex.FACTS.install}`")) from None


def _without_extras(mcp_servers: list[str]) -> list[str]:
    """Returns the flags that turn off all that could run outside the sandbox: rules, extensions and MCP servers."""
    argv = ["--ignore-rules", *_NO_EXTENSIONS]
    # A dotted key cannot hold every name. The table has to come first, or it would replace the keys.
    plain = [name for name in mcp_servers if re.fullmatch(r"[\w-]+", name)]
    if table := [f"{json.dumps(name)}={{enabled=false}}" for name in mcp_servers if name not in plain]:
        argv += ["-c", f"mcp_servers={{{','.join(table)}}}"]
    return [*argv, *(word for name in plain for word in ("-c", f"mcp_servers.{name}.enabled=false"))]
