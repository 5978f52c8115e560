"""Each adapter against a stand-in CLI that prints what the real one does. tests/agents runs the real ones."""

import json
import os
import time
from datetime import datetime

import pytest
from harness import story

from ralph.agents.clis.failures import reset_time

ANSWER = {"status": "completed", "summary": 'Handled "You\'ve hit your usage limit" and 401 Unauthorized.'}


def claude_error(kind, text, status=None):
    message = {"type": "assistant", "error": kind, "message": {"content": [{"type": "text", "text": text}]}}
    return [
        message,
        {"type": "result", "subtype": "success", "is_error": True, "result": text, "api_error_status": status},
    ]


def codex_error(message):
    return [{"type": "error", "message": message}, {"type": "turn.failed", "error": {"message": message}}]


def codex_command(status, output):
    item = {"type": "command_execution", "command": "pwd", "aggregated_output": output, "status": status}
    return {"type": "item.completed", "item": item}


NO_SANDBOX = codex_command("failed", "bwrap: Creating new namespace failed: Operation not permitted\n")


def stand_in(project, agent, events, ending="exit 0", version="1.19.5"):
    project.without_acceptance()
    (project.out / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    run = f'printf "%s\\n" "$@" > "$OUT/argv"; cat > "$OUT/stdin"; touch made; cat "$OUT/events"; {ending}'
    project.program(agent, f'[ "$1" != --version ] || {{ echo "{version}"; exit; }}; {run}')
    project.prd(story(1))


SUCCESSES = {
    "claude": [
        {"type": "system", "subtype": "api_retry", "error": "rate_limit", "error_status": 429},
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Bash", "input": {"command": "make"}}]}},
        {"type": "assistant", "message": None},
        {"type": "result", "is_error": False, "structured_output": ANSWER, "total_cost_usd": 0.1},
        {"type": "result", "is_error": False, "total_cost_usd": 0.25, "modelUsage": {"m": {"inputTokens": 7, "cacheReadInputTokens": 3, "outputTokens": 2}}},
    ],
    "codex": [
        {"type": "error", "message": "Reconnecting... 1/5 (429 Too Many Requests)"},
        {"type": "item.started", "item": {"type": "command_execution", "command": "make"}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": json.dumps(ANSWER)}},
        {"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 2}},
    ],
    "gemini": [
        {"type": "tool_use", "tool_name": "run_shell_command", "parameters": {"command": "make"}},
        *({"type": "message", "role": "assistant", "content": part} for part in ("Done {ok}.\n```json\n", json.dumps(ANSWER), "\n```")),
        {"type": "result", "status": "success", "stats": {"input_tokens": 10, "output_tokens": 2}},
    ],
    "opencode": [
        {"type": "tool_use", "part": {"tool": "bash", "state": {"input": {"command": "make"}}}},
        {"type": "text", "part": {"text": json.dumps(ANSWER)}},
        {"type": "step_finish", "part": {"reason": "stop", "cost": 0.25, "tokens": {"input": 7, "output": 2, "cache": {"read": 3}}}},
    ],
    "copilot": [
        {"type": "session.error", "data": {"errorType": "authentication", "statusCode": 401, "message": "Refused once"}},
        {"type": "tool.execution_start", "data": {"toolName": "bash", "arguments": {"command": "make"}}},
        {"type": "assistant.message", "data": {"content": json.dumps(ANSWER)}},
        {"type": "assistant.message", "data": {"content": '{"status": "failed"}', "parentToolCallId": "a"}},
        {"type": "result", "exitCode": 0},
    ],
}  # fmt: skip
COPILOT_USAGE = """for word; do case $word in */usage.json)
echo '{"modelMetrics": {"m": {"usage": {"inputTokens": 10, "outputTokens": 2}}}}' > "$word"; esac; done"""


@pytest.mark.parametrize("agent", SUCCESSES)
def test_a_success_is_read_whatever_errors_it_mentions(project, agent):
    stand_in(project, agent, SUCCESSES[agent], COPILOT_USAGE)
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    view = project.json("run")
    cost = 0.25 if agent in ("claude", "opencode") else None
    assert view["usage"] == {"cost_usd": cost, "input_tokens": 10, "output_tokens": 2}
    assert project.state("runs/run-001/result.json") == ANSWER
    assert (project.out / "stdin").read_bytes() == (project.job / "runs/run-001/prompt.md").read_bytes()
    assert any(line.startswith("> ") and line.endswith("make") for line in project.json("logs")["lines"])


@pytest.mark.parametrize(
    ("agent", "events", "ending", "code", "said"),
    [
        ("claude", claude_error("authentication_failed", "Not logged in"), "exit 1", "auth_required", "ANTHROPIC_API_KEY"),
        ("claude", claude_error("billing_error", "Credit balance is too low", 400), "exit 1", "auth_required", "credit"),
        ("claude", claude_error("rate_limit", "You've hit your monthly spend limit", 429), "exit 1", "auth_required", "spend"),
        ("claude", claude_error("server_error", "API Error: 529", 529), "exit 1", "rate_limited", "529"),
        ("claude", claude_error("model_not_found", "An issue with the model", 404), "exit 1", "misconfigured", "--agent"),
        ("claude", claude_error("invalid_request", "Prompt is too long", 400), "exit 1", "execution_failed", "split it"),
        ("claude", [{"type": "system", "subtype": "api_retry", "error": "authentication_failed"}], "sleep 600", "auth_required", "login"),
        ("claude", [{"type": "result", "is_error": False, "result": "401 rate limit", "permission_denials": [{"tool_name": "Write"}]}], "", "malformed_result", "denied: Write"),
        ("claude", claude_error("unknown", "API Error: Stream idle timeout - partial response"), "exit 1", "rate_limited", "Stream"),
        ("claude", [], "echo 'Claude Code cannot be launched inside another session' >&2; exit 1", "misconfigured", "from outside"),
        ("claude", [], "echo \"error: unknown option '--x'\" >&2; exit 1", "misconfigured", "--x"),
        ("codex", codex_error("unexpected status 401 Unauthorized"), "exit 1", "auth_required", "codex login"),
        ("codex", codex_error("Quota exceeded. Check your plan and billing details."), "exit 1", "auth_required", "Quota"),
        ("codex", codex_error("You\u2019ve hit your usage limit. Try again later."), "exit 1", "rate_limited", "usage limit"),
        ("codex", codex_error("The model `x` does not exist"), "exit 1", "misconfigured", "model"),
        ("codex", [{"type": "error", "message": "Reconnecting... waiting for network"}] * 2, "sleep 600", "rate_limited", "network"),
        ("codex", SUCCESSES["codex"][:3], "echo 'ERROR connection refused' >&2; exit 1", "execution_failed", "status 1"),
        ("codex", [NO_SANDBOX, *SUCCESSES["codex"][2:]], "exit 0", "misconfigured", "user namespaces"),
        ("copilot", [{"type": "session.error", "data": {"errorType": "rate_limit", "message": "Slow down"}}], "exit 1", "rate_limited", "Slow"),
        ("copilot", [], "echo 'No authentication information found.' >&2; exit 1", "auth_required", "copilot login"),
        ("gemini", [], "exit 41", "auth_required", "GEMINI_API_KEY"),
        ("gemini", [{"type": "result", "status": "error", "error": {"message": "Busy"}}], "exit 247", "rate_limited", "Busy"),
        ("opencode", [{"type": "error", "error": {"name": "ProviderAuthError", "data": {}}}], "exit 1", "auth_required", "login"),
        ("opencode", [{"type": "error", "error": {"name": "APIError", "data": {"isRetryable": True}}}], "exit 1", "rate_limited", "APIError"),
        ("opencode", [{"type": "error", "error": {"type": "provider.auth", "message": "No"}}], "exit 1", "auth_required", "login"),
        ("opencode", [{"type": "error", "error": {"type": "other", "message": "Busy", "status": 529}}], "exit 1", "rate_limited", "Busy"),
    ],
)  # fmt: skip
def test_failures_get_their_class(project, agent, events, ending, code, said):
    stand_in(project, agent, events, ending)
    view = project.json("run", "--agent", agent, "--max-retries", 0, "--max-wait", 0, status=3)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == code
    assert said in view["blocked_reason"]


@pytest.mark.parametrize(
    ("agent", "events"),
    [
        ("claude", [{"type": "system", "subtype": "api_retry", "error": "authentication_failed", "attempt": 1}]),
        ("codex", [codex_command("completed", "/project"), NO_SANDBOX]),
    ],
    ids=["one 401", "a project that uses bwrap itself"],
)
def test_a_fault_that_passes_ends_nothing(project, agent, events):
    (project.out / "later").write_text("".join(json.dumps(event) + "\n" for event in SUCCESSES[agent]))
    stand_in(project, agent, events, 'sleep 1; cat "$OUT/later"')
    assert project.json("run", "--agent", agent)["iterations"] == 1


def test_claudes_answer_counts_as_its_last_text(project):
    stand_in(project, "claude", [{"type": "result", "is_error": False, "result": f"Done.\n{json.dumps(ANSWER)}"}])
    assert project.json("run", "--agent", "claude")["iterations"] == 1


def test_claude_starts_under_another_claude(project):
    stand_in(project, "claude", SUCCESSES["claude"], 'echo "[$CLAUDECODE]" > "$OUT/nesting"')
    project.env["CLAUDECODE"] = "1"
    project.ralph("run", "--agent", "claude")
    assert (project.out / "nesting").read_text() == "[]\n"


def test_the_fallback_takes_over_from_an_agent_that_cannot_run_a_command(project):
    stand_in(project, "codex", [NO_SANDBOX, *SUCCESSES["codex"][2:]], 'echo codex >> "$OUT/runs"')
    project.prd(story(1), story(2))
    project.ralph("run", "--agent", "codex,custom-command", "--max-retries", 0)
    assert [run.split()[0] for run in project.runs] == ["codex", "work", "work"]


@pytest.mark.parametrize(
    ("program", "script", "status", "said"),
    [
        ("codex", "echo codex-cli 0.121.0", "problem", "needs 0.122.0"),
        ("codex", '[ $1 != sandbox ] || { echo "bwrap: no" >&2; exit 1; }; echo 0.177.3', "problem", "bwrap: no"),
        ("codex", '[ "$1 $2" != "sandbox --" ] && echo 0.122.0', "ok", "0.122.0"),
        ("claude", "echo 'It cannot be launched inside another session' >&2; exit 1", "problem", "inside another"),
        ("claude", "echo '2.0.100 (Claude Code)'", "ok", "2.0.100"),
    ],
)
def test_doctor_finds_an_agent_that_cannot_work(project, program, script, status, said):
    project.program(program, script)
    findings = project.json("doctor", status=None)["findings"]
    [finding] = [each for each in findings if each["name"].startswith(program)]
    assert (finding["status"], said in finding["detail"], bool(finding["fix"])) == (status, True, status != "ok")


@pytest.mark.parametrize(("version", "is_standalone"), [("1.19.5", False), ("opencode v2.2.5", True)])
def test_opencode_stays_out_of_the_shared_service(project, version, is_standalone):
    stand_in(project, "opencode", SUCCESSES["opencode"], version=version)
    project.ralph("run", "--agent", "opencode")
    assert ("--standalone" in (project.out / "argv").read_text().split()) == is_standalone


@pytest.mark.parametrize("listing", ["echo 'bad config' >&2; exit 1", "echo 'a table'", "echo '[{}]'"])
def test_codex_does_not_plan_if_its_mcp_servers_cannot_be_listed(project, listing):
    project.program("codex", f'case "$*" in *"mcp list"*) {listing};; exec*) touch "$OUT/started";; esac')
    project.write("spec.md", "Write it")
    view = project.json("run", "spec.md", "--agent", "codex", status=3)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "misconfigured"
    assert ("mcp list" in view["blocked_reason"], (project.out / "started").exists()) == (True, False)


@pytest.mark.parametrize(
    ("options", "resets_in", "agents"),
    [
        (["claude"], 7200, ["claude-code"]),
        (["claude"], None, ["claude-code"]),
        (["claude,claude:haiku,custom-command"], 7200, ["claude-code", "custom-command"]),
        (["claude", "--max-cost", 5], 7200, ["claude-code", "claude-code"]),
    ],
)
def test_paid_credits_count_as_the_limit_unless_there_is_a_budget(project, options, resets_in, agents):
    limit = {"status": "rejected", "isUsingOverage": True, "resetsAt": resets_in and int(time.time()) + resets_in}
    events = [{"type": "rate_limit_event", "rate_limit_info": limit}, *SUCCESSES["claude"]]
    stand_in(project, "claude", events, "touch $RALPH_TASK_ID")
    project.prd(story(1), story(2))
    project.ralph("run", "--max-wait", 0, "--agent", *options, status=0 if len(agents) == 2 else 3)
    records = sorted(project.job.glob("runs/*/run-record.json"))
    assert [json.loads(path.read_text())["agent"] for path in records] == agents
    assert len(project.subjects) == len(agents)
    assert ("extra usage" in project.summary) == ("--max-cost" not in options)


@pytest.mark.parametrize(("check", "status"), [("test -f .npmrc", 1), ("true", 0)])
def test_a_denial_is_named_if_the_task_falls_short(project, check, status):
    denials = [{"tool_name": "Write", "tool_input": {"file_path": ".npmrc"}}]
    stand_in(project, "claude", [{**SUCCESSES["claude"][3], "permission_denials": denials}])
    project.prd(story(1, validateCommands=[check]))
    project.ralph("run", "--agent", "claude", "--max-retries", 1, status=status)
    assert ("Write .npmrc" in project.summary and "--permissions full" in project.summary) == bool(status)


def test_codex_may_write_to_package_stores_wherever_they_are(project):
    stand_in(project, "codex", SUCCESSES["codex"])
    project.env["GRADLE_USER_HOME"] = str(project.out / "gradle")
    project.ralph("run", "--agent", "codex")
    stores = [project.out / "gradle", project.top / "home/.m2", project.top / "home/.cache/uv"]
    assert set(map(str, stores)) <= set((project.out / "argv").read_text().splitlines())


def test_options_reach_the_command_line(project):
    stand_in(project, "codex", SUCCESSES["codex"])
    project.write("a.png", "x")
    project.ralph("run", "--agent", "codex:big", "--agent-arg=--oss", "--input", "a.png", "--permissions", "full")
    argv = (project.out / "argv").read_text().splitlines()
    assert argv[-5:] == [f"--image={project.slots[0]}/a.png", "--model", "big", "--oss", "-"]
    assert "--dangerously-bypass-approvals-and-sandbox" in argv
    schema = project.state("runs/run-001/schema.json")
    assert (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)


def test_claude_is_given_what_is_left_of_the_budget(project):
    stand_in(project, "claude", SUCCESSES["claude"])
    project.ralph("run", "--agent", "claude", "--max-cost", 1, "--validate-cmd", "false", "--max-retries", 1, status=1)
    assert "--max-budget-usd\n0.7500\n" in (project.out / "argv").read_text()


def test_full_permissions_are_refused_up_front_where_claude_would_refuse_them(project):
    stand_in(project, "claude", SUCCESSES["claude"])
    project.ralph("run", "--agent", "claude", "--permissions", "full", status=0 if os.geteuid() else 2)
    assert (project.out / "argv").exists() == bool(os.geteuid())


NOW = datetime.fromisoformat("2026-12-25T16:00:00+00:00").timestamp()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("You've hit your limit · resets 6:06pm (UTC)", "2026-12-25T18:06+00:00"),
        ("session limit · resets 12:50am (America/Los_Angeles)", "2026-12-26T00:50-08:00"),
        ("weekly limit · resets Jan 2 at 4:30am (Asia/Kolkata)", "2027-01-02T04:30+05:30"),
        ("out of extra usage · resets Dec 28, 8pm (Europe/Budapest)", "2026-12-28T20:00+01:00"),
        ("Your limit will reset at 9am (America/Chicago).", "2026-12-26T09:00-06:00"),
        ("resets 4pm (UTC)", "2026-12-25T16:00+00:00"),
        ("Claude AI usage limit reached|1798222000", "2026-12-25T18:06:40+00:00"),
        ("or try again at Dec 28th, 2026 4:08 PM.", "2026-12-28T16:08"),
        ("try again in 5 days 22 hours 11 minutes.", "2026-12-31T14:11+00:00"),
        ("Your quota will reset after 8h44m7s.", "2026-12-26T00:44:07+00:00"),
        ("resets 4pm (Nowhere/Land)", None),
        ("try again later.", None),
    ],
)
def test_reset_times(message, expected):
    assert reset_time(message, NOW) == (expected and datetime.fromisoformat(expected).timestamp())
