"""Whole jobs with the real agent CLIs, and how those fail."""

import json
import re
import shutil
import subprocess
import sys
import time

import pytest
from clis import DONE, MODELS, record, task_in, worker
from harness import checked
from model_server import Refusal, Shell, Text, Tool

from ralph.text import epoch_of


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
        assert (project.job / "runs/run-001/stdout.log").read_text().count("api_retry") == 5


def test_one_401_that_claude_recovers_from_does_not_end_the_night(project, model):
    refusals = [Refusal(401, "authentication_error")]
    model.refuse = lambda api: refusals.pop() if refusals else None
    project.prd(checked(1))
    assert project.json("run", "--agent", "claude")["last_run_id"] == "run-001"
    assert "The API answered 401" in project.ralph("logs").stdout


def test_an_answer_that_claude_gives_as_text_counts(project, model):
    model.script = lambda conversation: [Shell("touch US-1.txt"), Text(f"All done.\n{json.dumps(DONE)}")]
    project.prd(checked(1))
    assert project.json("run", "--agent", "claude")["iterations"] == 1


# OpenCode tries again for over a minute, and then marks the error as one that passes.
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "copilot"])
def test_a_dropped_stream_is_an_outage(project, model, agent):
    model.drops_streams = True
    project.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    project.prd(checked(1))
    view = project.json("run", "--agent", MODELS[agent], "--max-wait", 0, status=3)
    assert (record(project)["errorCode"], view["retry_counts"]) == ("rate_limited", {"US-1": 0}), record(project)


def test_codex_keeps_the_projects_path_and_can_fill_package_caches(project, model):
    project.write(".gitignore", ".venv\n")
    project.write(".venv/pyvenv.cfg", "")
    project.write(".venv/bin/own-tool", "#!/bin/sh\ntouch US-1.txt").chmod(0o755)
    # Codex can always write to the temporary folder, which holds this HOME.
    sealed = [f"--agent-arg=-csandbox_workspace_write.exclude_{name}=true" for name in ("slash_tmp", "tmpdir_env_var")]
    stores = ".cache .npm .cargo go .local/share/pnpm/store .yarn/berry .bun/install/cache .m2 .gradle"
    writes = f"touch ~/elsewhere; touch {' '.join(f'~/{store}/a' for store in stores.split())} && own-tool"
    model.script = lambda conversation: [Shell(writes), DONE]
    project.prd(checked(1))
    assert project.json("run", "--agent", "codex", *sealed)["iterations"] == 1
    assert not (project.top / "home/elsewhere").exists()


def test_a_codex_whose_sandbox_does_not_start_is_found_out_and_replaced(project, model):
    # Codex runs in a user namespace of its own, in which no further one may be made.
    forbid = "echo 0 > /proc/sys/user/max_user_namespaces"
    if subprocess.run(["sh", "-c", f"unshare --user --map-root-user sh -c '{forbid}'"], capture_output=True).returncode:
        pytest.skip("this machine has no user namespaces")
    codex = shutil.which("codex", path=project.env["PATH"])
    project.program("codex", f"""exec unshare --user --map-root-user sh -c '{forbid}; exec "$@"' sh {codex} "$@" """)
    project.env["PATH"] = f"{project.bin}:{project.env['PATH']}"
    findings = {each["name"]: each for each in project.json("doctor")["findings"]}
    assert (findings["codex"]["status"], findings["copilot"]["status"]) == ("problem", "ok")
    assert "Creating new namespace failed" in findings["codex"]["detail"]
    project.prd(checked(1), checked(2))
    view = project.json("run", "--agent", "codex,claude")
    assert [record(project, n)["errorCode"] for n in (1, 2, 3)] == ["misconfigured", None, None]
    assert view["retry_counts"] == {"US-1": 0, "US-2": 0}


@pytest.mark.parametrize(
    ("agent", "path", "tool", "kind"),
    [("opencode", "filePath", "task", "subagent_type"), ("opencode-2", "path", "subagent", "agent")],
)
def test_opencode_goes_on_after_a_refused_tool_and_its_subagents_are_paid_for(project, model, agent, path, tool, kind):
    project.write(".env", "KEY=1")
    steps = [
        Tool("read", {path: ".env"}),
        Tool(tool, {"description": "Look", "prompt": "Look around", kind: "general"}),
        Shell("touch US-1.txt"),
        DONE,
    ]
    model.script = lambda conversation: steps if "# Your task" in conversation else [Text("Nothing there.")]
    project.prd(checked(1))
    view = project.json("run", "--agent", MODELS["opencode"])
    assert (view["iterations"], view["usage"]["input_tokens"]) == (1, 2500)


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_gemini_can_read_what_the_prompt_points_at(project, model, options):
    def script(conversation):
        paths = re.findall(r"(?:as it stands|Input \(file\)): (.*?)\\n", conversation)[:2]
        return [*(Tool("read_file", {"file_path": path}) for path in paths), *worker(conversation)]

    model.script = script
    project.write(".gitignore", "design.txt\n")
    project.write("design.txt", "The buttons are teal.")
    project.prd(checked(1))
    project.ralph("run", "--agent", MODELS["gemini"], "--input", "design.txt", *options)
    read = json.dumps(model.requests[-1])
    assert ("Ralph rewrites this file" in read, "The buttons are teal." in read) == (True, True)


def test_a_story_chooses_its_model_and_a_retry_goes_to_a_stronger_one(project, model):
    def script(conversation):
        is_too_hard = task_in(conversation) == "US-2" and "Why the last attempt failed" not in conversation
        return [Shell("touch wrong.txt"), DONE] if is_too_hard else worker(conversation)

    model.script = script
    project.prd(checked(1, model="claude-sonnet-4-5"), checked(2))
    view = project.json("run", "--agent", "claude:claude-haiku-4-5", "--escalate", "claude:claude-opus-4-5")
    asked = [request["model"].split("-")[1] for request in model.requests]
    assert asked == ["sonnet", "sonnet", "haiku", "haiku", "opus", "opus"]
    costs = {each["model"].split("-")[2]: each["cost_usd"] for each in view["usage_by_model"]}
    assert sorted(costs, key=costs.get) == ["haiku", "sonnet", "opus"]
    assert sum(costs.values()) == pytest.approx(view["usage"]["cost_usd"])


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
    view = project.json("run", "--agent", "claude", "--notify-cmd", 'grep waiting_until >> "$OUT/waits"')
    assert (record(project)["errorCode"], view["iterations"], view["retry_counts"]) == ("rate_limited", 2, {"US-1": 0})
    [wait] = map(json.loads, (project.out / "waits").read_text().splitlines())
    assert epoch_of(wait["waiting_until"]) == reset[0] + 1


def test_what_claude_may_not_write_is_named(project, model):
    hook = {"file_path": ".husky/pre-commit", "content": "make"}
    model.script = lambda conversation: [Tool("Write", hook), DONE]
    project.prd(checked(1))
    view = project.json("run", "--agent", "claude", "--max-retries", 0, status=1)
    assert "denied: Write .husky/pre-commit. To allow that, use --permissions full" in view["tasks"][0]["reason"]


def test_claude_is_not_run_again_on_paid_credits(project, model):
    limit_claude(project, model, 0)
    limit = {"status": "rejected", "reset": int(time.time()) + 7200, "overage-status": "allowed"}
    model.headers = [(f"anthropic-ratelimit-unified-{name}", value) for name, value in limit.items()]
    project.prd(checked(1), checked(2))
    view = project.json("run", "--agent", "claude", "--max-wait", 0, status=3)
    assert (view["last_run_id"], len(project.subjects)) == ("run-001", 1)


def test_codex_takes_over_at_once(project, model):
    limit_claude(project, model, 7200)
    project.ralph("run", "--agent", "claude-code,codex", "--max-wait", 0)
    assert [record(project, n)["agent"] for n in (1, 2)] == ["claude-code", "codex"]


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


@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.parametrize("confinement", ["its own", "sandbox"])
def test_the_agent_works_in_a_slot_whose_git_is_its_own(project, model, agent, confinement):
    if confinement == "sandbox" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    careless = "git config core.hooksPath /dev/null && git tag mine && git commit --allow-empty -m mine"
    model.script = lambda conversation: [Shell(f"{careless} && {{ pwd; git log --format=%s; }} > US-1.txt"), DONE]
    project.prd(checked(1))
    config = project.read(".git/config")
    view = project.json("run", "--agent", agent, *(project.sandboxed() if confinement == "sandbox" else ()))
    assert (view["iterations"], project.subjects) == (1, ["feat: US-1 - Story 1"])
    assert project.read("US-1.txt").splitlines() == [str(project.slots[0]), "mine", "setup"]
    assert (project.read(".git/config"), project.git("tag")) == (config, "")
