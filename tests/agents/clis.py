"""The real agent CLIs, with an empty environment, a throwaway HOME and a dummy key, against the mock model."""

import os
import re
import shutil

from harness import ROOT
from model_server import ModelServer, Shell

DONE = {"status": "completed", "summary": "Wrote the file."}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
MODELS = {
    "claude": "claude",
    "codex": "codex",
    "gemini": "gemini:gemini-2.5-pro",
    "opencode": "opencode:anthropic/claude-sonnet-4-5",
    "opencode-2": "opencode:anthropic/claude-sonnet-4-5",
    "copilot": "copilot:claude-sonnet-4.5",
}


def task_in(conversation):
    return re.search(r"# (?:Your|The) task\\n\\n([\w-]+):", conversation)[1]


def worker(conversation):
    return [Shell(f"echo done > {task_in(conversation)}.txt"), DONE]


def serve(project, agent):
    """Points every CLI at a new mock model."""
    server = ModelServer()
    server.script = worker
    url = server.url
    settings = {
        ".codex/config.toml": f"""model_provider = "mock"
chatgpt_base_url = "{url}/"
check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
apps = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
wire_api = "responses"
stream_max_retries = 0
""",
        ".gemini/settings.json": {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        },
        ".config/opencode/opencode.json": {
            "autoupdate": False,
            "share": "disabled",
            "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
        },
        ".npmrc": f"registry={url}/\nfetch-retries=0\n",
    }
    for name, content in settings.items():
        project.write(project.top / "home" / name, content)
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    project.without_acceptance()
    folders = (
        *([ROOT / ".agent-clis/opencode-2/node_modules/.bin"] if agent == "opencode-2" else []),
        ROOT / ".agent-clis/node_modules/.bin",
        project.bin,
        os.path.dirname(shutil.which("node")),
        "/usr/bin",
        "/bin",
    )
    project.env.update(
        dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "COPILOT_PROVIDER_API_KEY"), "dummy"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENCODE_MODELS_URL"), url),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        COPILOT_OFFLINE="true",
        COPILOT_PROVIDER_TYPE="anthropic",
        COPILOT_PROVIDER_BASE_URL=url,
        PATH=":".join(map(str, folders)),
    )
    return server


def record(project, number=1):
    return project.state(f"runs/run-{number:03d}/run-record.json")
