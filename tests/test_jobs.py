"""Registering, the job folder, the JSON and bad input."""

import json
import shutil

import pytest
from harness import checked, story

from ralph.state.settings import SETTINGS, flag

STATUS_FIELDS = """job_id title status agent workspace_path state_directory_path current_phase_id current_task_id
remaining_task_count last_run_id next_action next_task_id blocked_reason last_validation_status retry_counts tasks
checks branch runner_alive waiting_until usage"""


def test_start_writes_the_job_folder_and_runs_nothing(folder):
    del folder.env["RALPH_CUSTOM_AGENT_COMMAND"]
    folder.write("shot.PNG", b"\x89PNG")
    folder.write("docs/a.md", "text")
    view = folder.json("start", "--title", "Add auth", "--input", "shot.PNG", "--input", "docs")
    assert set(STATUS_FIELDS.split()) <= set(view)
    assert (view["status"], view["next_action"], view["job_id"][-9:]) == ("draft", "resume", "-add-auth")
    assert view["usage"] == {"cost_usd": None, "input_tokens": None, "output_tokens": None}
    assert [item["kind"] for item in folder.state("inputs.json")] == ["image", "directory"]
    job_keys = "formatVersion id title requestedAgent status workspacePath stateDirectoryPath inputDocuments"
    assert {*job_keys.split(), "validationProfile", "retryPolicy", "createdAt", "updatedAt"} <= set(
        folder.state("job.json")
    )
    task_keys = {"phases", "tasks", "dependencies", "retryCounts", "evidenceLinks", "phaseGateStatus"}
    assert task_keys <= set(folder.state("tasks.json"))
    assert folder.state("runtime.json")["nextAction"] == "resume"
    assert str(folder.path / "shot.PNG") in (folder.job / "spec.md").read_text()
    assert folder.json("start", "--title", "Add auth")["job_id"] == view["job_id"] + "-2"
    assert [job["current"] for job in folder.json("list")["jobs"]] == [True, False]


def test_a_title_alone_is_one_unverified_task_and_cannot_be_resumed_twice(folder):
    folder.ralph("start", "--title", "Say hello")
    view = folder.json("resume")
    assert (view["job_status"], view["iterations"], view["stop_reason"]) == ("completed", 1, "completed")
    assert [(task["id"], task["verified"]) for task in view["tasks"]] == [("TASK-001", False)]
    result = folder.json("result")
    assert "## Unverified (1)" in result["final_summary"]
    assert result["latest_agent_result"] == {"status": "completed", "summary": "Did TASK-001."}
    assert result["latest_run_record"]["exitCode"] == 0
    assert "already completed" in folder.ralph("resume", status=2).stderr


def test_placeholders_exist_before_the_agent_starts(project):
    project.prd(story(1))
    project.agent('cp -r "$CHECKOUT"/.ralph-cache/jobs/* "$OUT/seen"; env > "$OUT/env"; finish')
    project.ralph("run")
    seen = project.out / "seen"
    record = json.loads((seen / "runs/run-001/run-record.json").read_text())
    assert (record["status"], record["finishedAt"], record["taskId"], record["role"]) == (
        "running",
        None,
        "US-1",
        "work",
    )
    assert (seen / "runs/run-001/stdout.log").read_text() == (seen / "runs/run-001/stderr.log").read_text() == ""
    assert (seen / "runs/run-001/prompt.md").read_text() == project.prompt("US-1")
    assert json.loads((seen / "job.json").read_text())["status"] == "running"
    assert json.loads((seen / "tasks.json").read_text())["tasks"][0]["status"] == "running"
    assert f"RALPH_WORKSPACE_PATH={project.slots[0]}\n" in (project.out / "env").read_text()


def test_the_state_folder_alone_finds_the_job(folder):
    state = folder.top / "elsewhere"
    folder.ralph("start", "--title", "Hello", "--state-dir", state)
    workspace, folder.path = folder.path, folder.out
    assert folder.json("resume", "--state-dir", state)["status"] == "completed"
    assert (workspace / "TASK-001.txt").exists()


def test_a_copied_project_is_worked_in_its_new_place_and_its_derived_files_are_rebuilt(project):
    project.prd(story(1))
    project.ralph("start", "--tasks", "prd.json")
    for name in ("job.json", "runtime.json", "inputs.json", "plan.md"):
        (project.job / name).unlink()
    (project.job / "job.json").write_text("{")
    original, project.path = project.path, shutil.copytree(project.path, project.top / "copy")
    project.ralph("resume")
    assert project.json("result", "--html", "prd.json", status=2)["error"]["code"] == "exists"
    assert (project.ticks(), project.state("job.json")["status"]) == ([True], "completed")
    assert not (original / "US-1.txt").exists()


def test_ralph_json_holds_defaults_and_later_edits_and_flags_update_the_job(project):
    project.write("ralph.json", "\ufeff" + json.dumps({"validate-cmd": ["false"], "max-retries": 0}))
    project.prd(story(1), story(2))
    assert project.json("run", "--max-iterations", 1, status=4)["checks"] == ["false"]
    project.write("ralph.json", {"validate-cmd": "test 1"})
    assert project.json("run", "--max-iterations", 1, status=4)["checks"] == ["test 1"]
    assert project.json("resume", "--validate-cmd", "true")["checks"] == ["true"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --workspace nowhere", "nowhere"),
        ("start --title x --input missing.md", "missing.md"),
        ("status", "no job"),
        ("status --job ../../etc", "no job"),
        ("run --agent gpt", "claude-code, codex"),
        ("run --max-retries -1", "--max-retries"),
        ("run --max-iterations -1", "--max-iterations"),
        ("run --max-cost nan", "--max-cost"),
        ("run --timeout soon", "--timeout"),
        ("run --parallel 0", "--parallel"),
        ("run --parallel 2 --in-place", "needs slots"),
        ("run --agent codex --max-cost 1", "reports no cost"),
        ("run --branch=--force", "branch name"),
        ("run --max-retr 1", "--max-retr"),
        ("start", "--title"),
        ("frobnicate", "no command"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(project, arguments, cause):
    project.prd(story(1))
    before = project.tree()
    done = project.ralph(*arguments.split(), "--json", status=2)
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert json.loads(done.stdout)["error"]["message"] in done.stderr
    assert (project.tree(), project.git("branch", "--format=%(refname:short)")) == (before, "main")


def test_an_unknown_key_in_ralph_json_is_an_error(project):
    project.write("ralph.json", {"validate-cmds": ["x"]})
    project.prd(story(1))
    assert "validate-cmds" in project.ralph("run", status=2).stderr


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("tasks.json", "{", "bad_state"),
        ("tasks.json", "[]", "bad_state"),
        ("tasks.json", '{"formatVersion": 99}', "newer_format"),
    ],
)
def test_a_damaged_or_newer_state_file_is_refused(project, name, content, code):
    project.prd(checked(1))
    project.ralph("start", "--tasks", "prd.json")
    (project.job / name).write_text(content)
    before = project.tree()
    for command in ("status", "resume", "run", "cancel"):
        error = project.json(command, status=2)["error"]
        assert (error["code"], name in error["message"]) == (code, True)
    assert project.tree() == before


def test_dry_run_shows_the_reading_and_writes_nothing(project):
    project.prd(checked(1, passes=True), checked(2, priority=2), checked(3, priority=1))
    before = project.tree()
    text = project.ralph("run", "--dry-run", "--agent", "codex:o9").stdout
    assert all(
        part in text for part in ("next       US-3", "test -f US-2.txt", "ralph/work", "codex exec", "--model o9")
    )
    assert (project.tree(), project.git("branch", "--show-current")) == (before, "main")


@pytest.mark.long
def test_a_command_given_later_replaces_a_named_agent(project):
    project.prd(story(1))
    project.ralph("run", "--agent", "codex", status=3)
    assert "state folder" not in project.ralph("run", status=3).stdout
    assert "--agent-cmd is not used" in project.ralph("run", "--agent", "codex", "--agent-cmd", "x", "--dry-run").stdout
    command = project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    assert project.json("run", "--agent-cmd", command)["agent"] == "custom-command"


def test_a_subfolder_points_to_the_job_above_it(project):
    project.prd(story(1))
    project.ralph("start", "--tasks", "prd.json")
    project.write("src/a.py", "")
    assert f"there is one in {project.path}," in project.ralph("status", "--workspace", "src", status=2).stderr


def test_the_help_leads_with_a_first_night_and_names_every_option_once(folder):
    text = folder.ralph("run", "--help").stdout
    flags = [line.split()[0].rstrip(",") for line in text.splitlines() if line.startswith("  --")]
    assert flags[:3] == ["--dry-run", "--agent", "--validate-cmd"]
    assert all(flags.count(flag(name)) == 1 for name in SETTINGS)


def test_clean_leaves_the_slots_of_a_verify_that_is_running(project):
    project.commit()
    check = 'touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.1; done; test -d "$PWD"'
    verify = project.spawn("verify", "HEAD", "--validate-cmd", check)
    project.wait_for("began")
    assert project.json("clean", "--force", status=2)["error"]["code"] == "busy"
    project.signal("go")
    assert verify.wait() == 0
    assert {item["kind"] for item in project.json("clean")["removed"]} == {"slot"}
