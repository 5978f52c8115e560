"""Codex: `codex exec`."""

from __future__ import annotations

import json
from typing import Any

from ..model import answers
from .base import FINAL_MESSAGE, Facts, Invocation, Launch, Transcript, object_in
from .failures import classify, from_events_or_output

FACTS = Facts(
    program="codex",
    install="npm install -g @openai/codex",
    sign_in="run `codex login` or set CODEX_API_KEY, and check the account's credit",
    reports_cost=False,
    sign_in_check=("login", "status"),
    unseen_key="CODEX_API_KEY",
)


def prepare_prompt(prompt: str, launch: Launch) -> str:
    return f"{prompt}\n{FINAL_MESSAGE} Give an empty list where you have nothing to say.\n"


def execute(launch: Launch) -> Invocation:
    schema = launch.run_folder / "schema.json"
    argv = ["codex", "exec", "--json", "--ephemeral", "--skip-git-repo-check", "-c", 'approval_policy="never"']
    if launch.role != "work":
        argv += ["--sandbox", "read-only"]
    elif launch.full_permissions:
        argv += ["--dangerously-bypass-approvals-and-sandbox"]
    else:
        argv += ["--sandbox", "workspace-write", "-c", "sandbox_workspace_write.network_access=true"]
    argv += ["--output-schema", str(schema), "-o", str(launch.output_path)]
    argv += [f"--image={path}" for path in launch.images]  # without `=` it would take the final "-" for an image
    content = json.dumps(answers.schema(launch.role, strict=True))
    return Invocation([*argv, *launch.model_and_arguments, "-"], files={schema: content})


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
    elif kind == "item.started" and item["type"] == "file_change":
        return "> edit " + " ".join(change["path"] for change in item["changes"])
    elif kind == "item.started":
        return f"> {item.get('command') or item.get('tool') or item['type']}"
    return ""


normalize_error = from_events_or_output
