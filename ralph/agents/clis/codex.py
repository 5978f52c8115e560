"""Codex: `codex exec`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ...errors import AgentError
from ...system import files
from ...system.command import SignInFile
from ...system.host import programs
from ...system.paths import package_stores
from ...text import one_line
from .. import answers
from .adapter import (
    FINAL_MESSAGE,
    UNKNOWN_SHAPE,
    Ask,
    Facts,
    Invocation,
    Launch,
    Transcript,
    Unanswered,
    nothing_after,
    object_in,
    stand_ins,
)
from .failures import SANDBOX_ADVICE, classify, from_events_or_output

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
        SignInFile("CODEX_HOME", "~/.codex", "config.toml", ("model_providers", "profiles", "features", "analytics")),
    ),
)

# Their tools run outside the sandbox, as those of MCP servers do.
_NO_EXTENSIONS = ("-c", "features.plugins=false", "-c", "features.apps=false")
_SANDBOX_FAILURE = re.compile(r"(bwrap|sandbox-exec): .*|.*error running landlock.*")

after_run = nothing_after


async def before_run(launch: Launch, ask: Ask) -> Launch:
    """MCP servers can only be turned off by name."""
    if not launch.is_read_only:
        return launch
    servers = files.json_or_none(await ask([*_NO_EXTENSIONS, "mcp", "list", "--json"]))
    try:
        return launch._replace(mcp_servers=tuple(str(server["name"]) for server in servers))
    except UNKNOWN_SHAPE:
        problem = "`codex mcp list --json` gave no list, so its MCP servers cannot be turned off"
        raise Unanswered(AgentError("misconfigured", problem, fix=f"run `{FACTS.install}`")) from None


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE} Give an empty list where you have nothing to say.\n"


def execute(launch: Launch) -> Invocation:
    schema = launch.run_folder / "schema.json"
    argv = ["codex", "exec", "--json", "--ephemeral", "--skip-git-repo-check", "-c", 'approval_policy="never"']
    argv += ["-c", "allow_login_shell=false"]  # a login shell would replace PATH, and lose the project's virtualenv
    caches = []
    if launch.is_read_only:
        # Ralph's sandbox makes the workspace read-only itself.
        argv += ["--sandbox", "danger-full-access" if launch.is_in_sandbox else "read-only"]
        argv += _without_extras(launch.mcp_servers)
    elif launch.full_permissions or launch.is_in_sandbox:
        argv += ["--dangerously-bypass-approvals-and-sandbox"]
    else:
        caches = package_stores()
        argv += ["--sandbox", "workspace-write", "-c", "sandbox_workspace_write.network_access=true"]
        # Its sandbox keeps a git folder read-only unless that is named.
        argv += [word for folder in (*caches, launch.own_git) if folder for word in ("--add-dir", str(folder))]
    argv += ["--output-schema", str(schema), "-o", str(launch.output_path)]
    # A comma would split the path, and without `=` it would take the final "-" for an image.
    moved = stand_ins(launch, [Path(path) for path in launch.images if "," in path])
    argv += [f"--image={moved.get(Path(path), path)}" for path in launch.images]
    return Invocation(
        [*argv, *launch.model_and_arguments, "-"],
        files={schema: json.dumps(answers.schema(launch.role, strict=True))},
        copies=moved,
        folders=caches,  # one that is missing at the start stays unwritable
    )


def _without_extras(mcp_servers: tuple[str, ...]) -> list[str]:
    """A command that one of the user's rules allows would run outside the sandbox."""
    argv = ["--ignore-rules", *_NO_EXTENSIONS]
    # A dotted key cannot hold every name. The table has to come first, or it would replace the keys.
    plain = [name for name in mcp_servers if re.fullmatch(r"[\w-]+", name)]
    if table := [f"{json.dumps(name)}={{enabled=false}}" for name in mcp_servers if name not in plain]:
        argv += ["-c", f"mcp_servers={{{','.join(table)}}}"]
    return [*argv, *(word for name in plain for word in ("-c", f"mcp_servers.{name}.enabled=false"))]


def read_event(event: dict[str, Any], transcript: Transcript) -> str:
    kind, item = event["type"], event.get("item", {})
    if kind == "error":
        # Runs that succeed have these too. But offline, Codex reconnects for ever.
        transcript.retry_notices += 1
        if "waiting for network" in event["message"]:
            transcript.error = classify(event["message"])
            transcript.hopeless = transcript.retry_notices >= 2
        return f"! {event['message']}"
    transcript.error, transcript.retry_notices, transcript.hopeless = None, 0, False
    if kind == "turn.failed":
        transcript.error = classify(event["error"]["message"])
    elif kind == "turn.completed":
        # Only now is the last message the answer: progress messages follow the schema too.
        transcript.answer = object_in(transcript.message)
        tokens = event["usage"]
        transcript.usage = transcript.usage.plus(answers.usage(None, tokens["input_tokens"], tokens["output_tokens"]))
    elif kind == "item.completed" and item["type"] == "agent_message":
        transcript.message = str(item["text"])
        return transcript.message
    elif kind == "item.completed" and item["type"] == "command_execution":
        _read_command(item, transcript)
    elif kind == "item.started" and item["type"] == "file_change":
        return "> edit " + " ".join(change["path"] for change in item["changes"])
    elif kind == "item.started":
        return f"> {item.get('command') or item.get('tool') or item['type']}"
    return ""


def _read_command(item: dict[str, Any], transcript: Transcript) -> None:
    """Where its sandbox cannot start, every command fails, and yet Codex answers and exits 0."""
    output = item["aggregated_output"].strip()
    if item["status"] == "failed" and _SANDBOX_FAILURE.fullmatch(output) and not transcript.has_run_a_command:
        transcript.defect = AgentError(
            "misconfigured", f"Its sandbox does not start: {one_line(output)}", fix=SANDBOX_ADVICE
        )
    elif not transcript.defect:
        transcript.has_run_a_command = True


normalize_error = from_events_or_output
