"""Each agent CLI's adapter, on what the real CLI prints. tests/agents runs the real ones."""

import asyncio
import json
import os
import time
from datetime import datetime

import pytest
from harness import story

from ralph.agents.clis import ADAPTERS, parse_agents
from ralph.agents.clis.adapter import Launch, object_in
from ralph.agents.clis.failures import reset_time
from ralph.state.settings import SETTINGS, Options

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


BAD_KEY = {"type": "system", "subtype": "api_retry", "error": "authentication_failed", "attempt": 5}
OFFLINE = {"type": "error", "message": "Reconnecting... waiting for network"}
NO_SANDBOX = codex_command("failed", "bwrap: Creating new namespace failed: Operation not permitted\n")


def after(agent, events):
    """The adapter, once it has read those events."""
    adapter = parse_agents(agent)[0].adapter()
    adapter.shown = list(adapter.read(bytearray("\n".join(map(json.dumps, events)).encode())))
    return adapter


def launch(folder, **options):
    return Launch("work", Options(**options), folder, folder / "run", "", (), (), None)


def stand_in(project, agent, events, ending="exit 0"):
    project.without_acceptance()
    (project.out / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    run = f'printf "%s\\n" "$@" > "$OUT/argv"; cat > "$OUT/stdin"; touch made; cat "$OUT/events"; {ending}'
    project.program(agent, run)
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


@pytest.mark.parametrize("agent", SUCCESSES)
def test_a_success_is_read_whatever_errors_it_mentions(tmp_path, agent):
    adapter = after(agent, SUCCESSES[agent])
    (tmp_path / "run").mkdir()
    usage = {"modelMetrics": {"m": {"usage": {"inputTokens": 10, "outputTokens": 2}}}}  # only Copilot writes this file
    (tmp_path / "run/usage.json").write_text(json.dumps(usage))
    asyncio.run(adapter.after_run(launch(tmp_path), ask=None))
    assert (json.loads(adapter.answer), adapter.failure(0, "")) == (ANSWER, None)
    assert adapter.usage == (0.25 if agent in ("claude", "opencode") else None, 10, 2)
    assert any(line.startswith("> ") and line.endswith("make") for line in adapter.shown)


def test_an_answer_is_found_after_much_code():
    message = "if (a) { b(); }\n" * 500 + f"```json\n{json.dumps(ANSWER, indent=2)}\n```"
    assert json.loads(object_in(message)) == ANSWER


def test_claudes_answer_counts_as_its_last_text():
    adapter = after("claude", [{"type": "result", "is_error": False, "result": f"Done.\n{json.dumps(ANSWER)}"}])
    assert json.loads(adapter.answer) == ANSWER


@pytest.mark.parametrize(
    ("agent", "events", "status", "printed", "code"),
    [
        ("claude", claude_error("authentication_failed", "Not logged in"), 1, "", "auth_required"),
        ("claude", claude_error("billing_error", "Credit balance is too low", 400), 1, "", "auth_required"),
        ("claude", claude_error("rate_limit", "You've hit your monthly spend limit", 429), 1, "", "auth_required"),
        ("claude", claude_error("server_error", "API Error: 529", 529), 1, "", "rate_limited"),
        ("claude", claude_error("model_not_found", "An issue with the model", 404), 1, "", "misconfigured"),
        ("claude", claude_error("invalid_request", "Prompt is too long", 400), 1, "", "execution_failed"),
        ("claude", claude_error("unknown", "API Error: Stream idle timeout - partial response"), 1, "", "rate_limited"),
        ("claude", [{"type": "result", "is_error": False, "result": "401 rate limit"}], 0, "", None),
        ("claude", [], 1, "Claude Code cannot be launched inside another session", "misconfigured"),
        ("claude", [], 1, "error: unknown option '--x'", "misconfigured"),
        ("codex", codex_error("unexpected status 401 Unauthorized"), 1, "", "auth_required"),
        ("codex", codex_error("Quota exceeded. Check your plan and billing details."), 1, "", "auth_required"),
        ("codex", codex_error("You\u2019ve hit your usage limit. Try again later."), 1, "", "rate_limited"),
        ("codex", codex_error("The model `x` does not exist"), 1, "", "misconfigured"),
        ("codex", [OFFLINE] * 2, None, "", "rate_limited"),
        ("codex", SUCCESSES["codex"][:3], 1, "ERROR connection refused", None),
        ("copilot", [{"type": "session.error", "data": {"errorType": "rate_limit", "message": "Slow down"}}], 1, "", "rate_limited"),
        ("copilot", [], 1, "No authentication information found.", "auth_required"),
        ("gemini", [], 41, "", "auth_required"),
        ("gemini", [{"type": "result", "status": "error", "error": {"message": "Busy"}}], 247, "", "rate_limited"),
        ("opencode", [{"type": "error", "error": {"name": "ProviderAuthError", "data": {}}}], 1, "", "auth_required"),
        ("opencode", [{"type": "error", "error": {"name": "APIError", "data": {"isRetryable": True}}}], 1, "", "rate_limited"),
        ("opencode", [{"type": "error", "error": {"type": "provider.auth", "message": "No"}}], 1, "", "auth_required"),
        ("opencode", [{"type": "error", "error": {"type": "other", "message": "Busy", "status": 529}}], 1, "", "rate_limited"),
        ("custom-command", [], 75, "", "rate_limited"),
        ("custom-command", [], 127, "", "cli_missing"),
        ("custom-command", [], 1, "401 Unauthorized", "execution_failed"),
    ],
)  # fmt: skip
def test_failures_get_their_code(agent, events, status, printed, code):
    error = after(agent, events).failure(status, printed)
    assert (error and error.code) == code


@pytest.mark.parametrize(
    ("agent", "events", "is_ended"),
    [
        ("claude", [{**BAD_KEY, "attempt": 1}], False),
        ("claude", [BAD_KEY], True),
        ("codex", [OFFLINE], False),
        ("codex", [OFFLINE, OFFLINE], True),
        ("codex", [NO_SANDBOX], True),
        ("codex", [codex_command("completed", "/project"), NO_SANDBOX], False),  # the project uses bwrap itself
    ],
)
def test_a_run_is_ended_early_only_for_a_fault_that_will_not_pass(agent, events, is_ended):
    adapter = after(agent, events)
    assert bool(adapter.is_hopeless or adapter.defect) == is_ended


@pytest.mark.parametrize(
    ("agent", "events", "ending", "code", "fix"),
    [
        ("claude", [BAD_KEY], "sleep 600", "auth_required", "ANTHROPIC_API_KEY"),
        ("codex", SUCCESSES["codex"][:3], "exit 1", "execution_failed", "status 1"),
    ],
)
def test_a_failure_reaches_the_record_and_the_user(project, agent, events, ending, code, fix):
    stand_in(project, agent, events, ending)
    view = project.json("run", "--agent", agent, "--max-retries", 0, status=3)
    assert (project.state("runs/run-001/run-record.json")["errorCode"], fix in view["blocked_reason"]) == (code, True)


def test_a_custom_agent_without_a_command_blocks_the_job(project):
    project.prd(story(1))
    project.ralph("start", "prd.json")
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    assert "--agent-cmd" in project.json("resume", "--agent", "custom-command", status=3)["blocked_reason"]


def test_an_installed_cli_is_found_run_and_paid_for_even_under_another_claude(project):
    stand_in(project, "claude", SUCCESSES["claude"], 'echo "[$CLAUDECODE]" > "$OUT/nesting"')
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    project.env["CLAUDECODE"] = "1"
    assert project.json("run")["usage"] == {"cost_usd": 0.25, "input_tokens": 10, "output_tokens": 2}
    assert project.state("runs/run-001/result.json") == ANSWER
    assert (project.out / "stdin").read_bytes() == (project.job / "runs/run-001/prompt.md").read_bytes()
    assert (project.out / "nesting").read_text() == "[]\n"
    assert "> Bash make" in project.json("logs")["lines"]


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
    ],
)
def test_doctor_finds_an_agent_that_cannot_work(project, program, script, status, said):
    project.program(program, script)
    findings = project.json("doctor", status=None)["findings"]
    [finding] = [each for each in findings if each["name"].startswith(program)]
    assert (finding["status"], said in finding["detail"], bool(finding["fix"])) == (status, True, status != "ok")


@pytest.mark.parametrize(("version", "is_standalone"), [(b"1.19.5", False), (b"opencode v2.2.5", True)])
def test_opencode_stays_out_of_the_shared_service(tmp_path, version, is_standalone):
    async def ask(arguments):
        return version

    adapter = after("opencode", [])
    asyncio.run(adapter.before_run(launch(tmp_path), ask))
    assert ("--standalone" in adapter.argv(launch(tmp_path))) == is_standalone


@pytest.mark.parametrize("listing", ["echo 'bad config' >&2; exit 1", "echo '[{}]'"])
def test_codex_does_not_plan_if_its_mcp_servers_cannot_be_listed(project, listing):
    project.program("codex", f'case "$*" in *"mcp list"*) {listing};; exec*) touch "$OUT/started";; esac')
    project.write("spec.md", "Write it")
    view = project.json("run", "spec.md", "--agent", "codex", status=3)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "misconfigured"
    assert ("mcp list" in view["blocked_reason"], (project.out / "started").exists()) == (True, False)


@pytest.mark.parametrize(
    ("options", "resets_in", "agents"),
    [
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


def test_claude_gets_what_is_left_of_the_budget_and_a_denial_is_named_if_the_task_falls_short(project):
    denials = [{"tool_name": "Write", "tool_input": {"file_path": ".npmrc"}}]
    stand_in(project, "claude", [{**SUCCESSES["claude"][3], "permission_denials": denials}])
    project.prd(story(1, validateCommands=["test -f .npmrc"]))
    project.ralph("run", "--agent", "claude", "--max-cost", 1, "--max-retries", 1, status=1)
    assert "--max-budget-usd\n0.9000\n" in (project.out / "argv").read_text()
    assert ("Write .npmrc" in project.summary, "--permissions full" in project.summary) == (True, True)


def test_codex_gets_its_options_its_schema_and_the_package_stores_wherever_they_are(project):
    stand_in(project, "codex", SUCCESSES["codex"])
    project.env["GRADLE_USER_HOME"] = str(project.out / "gradle")
    project.write("a.png", "x")
    project.write("b,c.png", "x")
    project.ralph("run", "--agent", "codex:big", "--agent-arg=--oss", "--input", "b,c.png", "--input", "a.png")
    argv = (project.out / "argv").read_text().splitlines()
    assert argv[-5:] == [f"--image={project.slots[0]}/a.png", "--model", "big", "--oss", "-"]
    assert argv[-6].endswith("b_c.png")
    stores = [project.out / "gradle", project.top / "home/.m2", project.top / "home/.cache/uv"]
    assert all(str(store) in argv and store.is_dir() for store in stores)
    schema = project.state("runs/run-001/schema.json")
    assert (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)


def test_gemini_gets_a_copy_of_an_input_that_git_ignores(project):
    read_input = """cat "$(grep -o '/.*design.txt' "$OUT/stdin")" > "$OUT/read" """
    project.write(".gitignore", "design.txt\n")
    project.write("design.txt", "teal")
    stand_in(project, "gemini", SUCCESSES["gemini"], read_input)
    project.ralph("run", "--agent", "gemini", "--input", "design.txt", "--in-place")
    assert (project.out / "read").read_text() == "teal"
    assert str(project.path / "design.txt") not in (project.out / "stdin").read_text()


@pytest.mark.parametrize(
    ("agent", "flag"),
    [
        ("claude", "--dangerously-skip-permissions"),
        ("codex", "--dangerously-bypass-approvals-and-sandbox"),
        ("opencode", "--auto"),
        ("copilot", "--allow-all"),
    ],
)
def test_full_permissions_go_only_to_a_run_that_may_write(tmp_path, agent, flag):
    full = launch(tmp_path, permissions="full")
    launches = [full, launch(tmp_path), full._replace(role="plan"), full._replace(role="review")]
    assert [flag in after(agent, []).argv(each) for each in launches] == [True, False, False, False]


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


def test_the_help_names_every_agent():
    assert [name for name in ADAPTERS if name not in SETTINGS["agent"].help] == []
