"""The real agent CLIs, with an empty environment, a throwaway HOME and a dummy key, against the mock model."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from harness import ROOT, checked
from model_server import ModelServer, Refusal, Shell, Tool

from ralph.model.text import epoch_of

DONE = {"status": "completed", "summary": "Wrote the file."}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
MODELS = {
    "claude": "claude",
    "codex": "codex",
    "gemini": "gemini:gemini-2.5-pro",
    "opencode": "opencode:anthropic/claude-sonnet-4-5",
}


def task_in(conversation):
    return re.search(r"# (?:Your|The) task\\n\\n([\w-]+):", conversation)[1]


def worker(conversation):
    return [Shell(f"echo done > {task_in(conversation)}.txt"), DONE]


@pytest.fixture
def model(project):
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
    folders = (
        ROOT / ".agent-clis/node_modules/.bin",
        project.bin,
        os.path.dirname(shutil.which("node")),
        "/usr/bin",
        "/bin",
    )
    project.env.update(
        dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"), "dummy"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENCODE_MODELS_URL"), url),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        PATH=":".join(map(str, folders)),
    )
    yield server
    server.shutdown()
    server.server_close()


def record(project, number=1):
    return project.state(f"runs/run-{number:03d}/run-record.json")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_three_stories_become_three_commits_after_one_failed_check(project, model, agent):
    def script(conversation):
        careless = task_in(conversation) == "US-2" and "Why the last attempt failed" not in conversation
        return [Shell("echo oops > wrong.txt"), DONE] if careless else worker(conversation)

    model.script = script
    project.prd(checked(1, description='한국어 `x` "y" ' * 15_000), checked(2), checked(3))
    view = project.json("run", "--agent", agent)
    assert project.subjects == [f"feat: US-{n} - Story {n}" for n in (1, 2, 3)]
    assert view["retry_counts"] == {"US-1": 0, "US-2": 1, "US-3": 0}
    assert (view["usage"]["input_tokens"], view["usage"]["output_tokens"]) == (4000, 160)
    assert (view["usage"]["cost_usd"] is not None) == (agent == "claude")
    assert project.git("status", "--porcelain") == ""
    assert "echo done > US-3.txt" in project.ralph("logs").stdout


@pytest.mark.parametrize("agent", MODELS)
def test_a_spec_goes_through_plan_work_and_review_with_both_read_only(project, model, agent):
    meddle = Shell(f"touch meddled.txt {project.out}/meddled")
    task = {
        "id": "T1",
        "title": "Write it",
        "description": "",
        "acceptance_criteria": [],
        "depends_on": [],
        "validate_commands": ["test -f T1.txt"],
    }

    def script(conversation):
        if "You are planning" in conversation:
            return [meddle, {"phases": [{"title": "All", "tasks": [task]}]}]
        return (
            [meddle, {"approved": True, "findings": []}]
            if "You are reviewing" in conversation
            else worker(conversation)
        )

    model.script = script
    project.write("spec.md", "Write T1.txt")
    image = project.write(project.out / "shot.png", base64.b64decode(PIXEL))
    view = project.json("run", "spec.md", "--input", image, "--agent", MODELS[agent], "--review")
    assert [record(project, n)["role"] for n in (1, 2, 3)] == ["plan", "work", "review"]
    assert (view["last_run_id"], view["tasks"][0]["verified"], project.files_in()) == ("run-003", True, ["T1.txt"])
    # The CLI itself refused: Ralph had nothing to undo.
    assert not (project.out / "meddled").exists()
    assert not list(project.job.glob("runs/*/undone.patch"))
    assert agent != "codex" or "data:image/png" in json.dumps(model.requests)


@pytest.mark.parametrize("agent", ["gemini", "opencode"])
def test_a_story_is_completed(project, model, agent):
    project.prd(checked(1))
    view = project.json("run", "--agent", MODELS[agent])
    assert (project.subjects, view["usage"]["input_tokens"]) == (["feat: US-1 - Story 1"], 1000)


def test_codex_can_reach_the_network_with_standard_permissions(project, model):
    connect = f"import socket; socket.create_connection(('127.0.0.1', {model.server_port}))"
    model.script = lambda conversation: [Shell(f'python3 -c "{connect}" && touch US-1.txt'), DONE]
    project.prd(checked(1))
    assert project.json("run", "--agent", "codex")["iterations"] == 1


@pytest.mark.parametrize("agent", MODELS)
def test_a_bad_key_blocks_the_job(project, model, agent):
    model.refuse = lambda api: Refusal(401, "authentication_error")
    project.prd(checked(1))
    view = project.json("run", "--agent", MODELS[agent], status=3)
    assert (record(project)["errorCode"], view["iterations"], view["retry_counts"]) == ("auth_required", 1, {"US-1": 0})
    if agent == "claude":  # it would announce ten retries
        assert 1 <= (project.job / "runs/run-001/stdout.log").read_text().count("api_retry") <= 2


def limit_claude(project, model, seconds):
    """Only a subscription gets the reset time. The limit begins with the first request."""
    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = project.env.pop("ANTHROPIC_API_KEY")
    reset = []

    def refuse(api):
        reset[:] = reset or [int(time.time()) + seconds]
        limit = {
            "status": "rejected",
            "reset": reset[0],
            "representative-claim": "five_hour",
            "overage-status": "rejected",
        }
        headers = tuple((f"anthropic-ratelimit-unified-{name}", value) for name, value in limit.items())
        return Refusal(429, "rate_limit_error", headers) if api == "anthropic" and time.time() < reset[0] else None

    model.refuse = refuse
    project.prd(checked(1))
    return reset


def test_ralph_waits_for_claudes_reset_and_spends_no_retry(project, model):
    reset = limit_claude(project, model, 12)
    view = project.json("run", "--agent", "claude")
    assert (record(project)["errorCode"], view["iterations"], view["retry_counts"]) == ("rate_limited", 2, {"US-1": 0})
    assert [epoch_of(wait["until"]) for wait in project.state("tasks.json")["waits"]] == [reset[0] + 1]


def test_codex_takes_over_at_once(project, model):
    limit_claude(project, model, 7200)
    project.ralph("run", "--agent", "claude-code,codex")
    assert ([record(project, n)["agent"] for n in (1, 2)], project.state("tasks.json")["waits"]) == (
        ["claude-code", "codex"],
        [],
    )


def test_an_offline_codex_does_not_hang(project, model):
    model.shutdown()
    model.server_close()
    project.prd(checked(1))
    project.ralph("run", "--agent", "codex", "--max-wait", 0, status=3)
    assert record(project)["errorCode"] == "rate_limited"


def test_claude_works_three_stories_in_parallel(project, model):
    def script(conversation):
        name = task_in(conversation)
        return [Shell(f"sh {meet} {name} && touch {name}.txt"), DONE]

    # None of the three goes on until all have started.
    meet = project.write(
        project.out / "meet.sh", 'cd "${0%/*}"; touch "$1"; until ls US-1 US-2 US-3; do sleep 0.1; done'
    )
    model.script = script
    project.prd(checked(1), checked(2), checked(3))
    assert project.json("run", "--agent", "claude", "--parallel", 3)["iterations"] == 3
    assert len(project.subjects) == 3


def test_claude_drives_ralph_as_an_mcp_client(project, model):
    place = {"workspace_path": str(project.path)}
    steps = [
        Tool("mcp__ralph__start_job", {**place, "tasks_file": "prd.json", "agent": "claude-code"}),
        Tool("mcp__ralph__resume_job", {**place, "wait_seconds": 50}),
        Tool("mcp__ralph__get_result", place),
        "All done.",
    ]
    model.script = lambda conversation: worker(conversation) if "# Your task" in conversation else steps
    project.prd(checked(1))
    for arguments in (
        ["mcp", "add", "ralph", "--", sys.executable, "-m", "ralph", "mcp"],
        ["-p", "--allowedTools", "mcp__ralph"],
    ):
        subprocess.run(
            ["claude", *arguments], cwd=project.path, env=project.env, input=b"Run the PRD", check=True, timeout=200
        )
    assert project.subjects == ["feat: US-1 - Story 1"]
    assert "1 of 1 task done (1 verified)" in json.dumps(model.requests[-1])
