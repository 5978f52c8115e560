"""The main job, and what does and does not count as done."""

import pytest
from harness import checked, story


def test_a_prd_becomes_one_verified_commit_per_story(project):
    project.prd(checked(1, priority=2), checked(2, priority=1, dependsOn=["US-3"]), checked(3, priority=3))
    done = project.ralph("run")
    assert project.subjects == [f"feat: US-{n} - Story {n}" for n in (1, 3, 2)]
    assert project.files_in() == ["US-2.txt", "prd.json", "progress.txt"]
    assert project.git("log", "-1", "--format=%an") == "Ralph"
    assert (project.ticks(), project.git("status", "--porcelain")) == ([True] * 3, "")
    assert "Task 2 of 3: US-2" in done.stdout
    assert "\x1b" not in done.stdout
    links = project.state("tasks.json")["evidenceLinks"]["US-2"]
    assert links[-1] == f"commit:{project.git('rev-parse', 'HEAD')}"
    assert [link.split("/")[-2] for link in links[:-1]] == ["validations", "validations", "runs"]
    assert project.json("run")["iterations"] == 0


def test_a_retry_is_told_what_failed_and_builds_on_the_work(project):
    project.prd(story(1))
    project.agent('echo "$A" >> notes.txt; answer completed')
    view = project.json("run", "--validate-cmd", "grep -q 2 notes.txt || { echo expected-$((1+1)); exit 7; }")
    assert (view["retry_counts"], view["last_validation_status"]) == ({"US-1": 1}, "passed")
    assert "exit status 7:\nexpected-2" in project.prompt("US-1", 2)
    assert project.git("show", "HEAD:notes.txt") == "1\n2"


@pytest.mark.parametrize(
    ("script", "check", "status", "error"),
    [
        ("finish", "false", "failed", None),
        ("work", "true", "blocked", "malformed_result"),
        ("work; echo '<promise>COMPLETE</promise>'; echo '{\"status\": \"completed\", \"summary\": \"x\"}'", "true", "blocked", "malformed_result"),
        ("work; RALPH_RUN_DIRECTORY_PATH=$RALPH_RUN_DIRECTORY_PATH/../run-00$((A+1)); RALPH_OUTPUT_PATH=$RALPH_RUN_DIRECTORY_PATH/result.json; answer completed", "true", "blocked", "malformed_result"),
        ("finish '\"task_id\": \"US-9\"'", "true", "blocked", "malformed_result"),
        ("work; reply '[]'", "true", "blocked", "malformed_result"),
        ("work; answer done", "true", "blocked", "malformed_result"),
        ("work; answer blocked", "true", "blocked", "malformed_result"),
        ("work; answer completed; yes ' ' | head -c 1100000 >> \"$RALPH_OUTPUT_PATH\"", "true", "blocked", "malformed_result"),
        ("work; exit 3", "true", "blocked", "execution_failed"),
        ("work; answer failed", "true", "failed", None),
        ("work; answer partial", "true", "failed", None),
    ],
)  # fmt: skip
def test_none_of_these_counts_as_done(project, script, check, status, error):
    project.prd(story(1))
    project.agent(script)
    view = project.json("run", "--validate-cmd", check, "--max-retries", 1, status={"failed": 1, "blocked": 3}[status])
    assert (view["status"], view["tasks"][0]["status"], view["iterations"]) == (status, status, 2)
    assert project.state("runs/run-002/run-record.json")["errorCode"] == error
    assert (project.ticks(), project.subjects) == ([False], [])


def test_a_result_from_an_earlier_attempt_is_not_reused(project):
    project.prd(story(1))
    project.agent('[ "$A" = 1 ] && answer completed; [ "$A" = 2 ] && work; exit 0')
    project.ralph("run", "--validate-cmd", "test -f US-1.txt", "--max-retries", 1, status=3)
    assert project.ticks() == [False]


def test_a_valid_result_outranks_a_bad_exit_status(project):
    project.prd(checked(1))
    project.agent("work; answer completed; echo 'usage limit reached' >&2; exit 75")
    assert project.json("run")["iterations"] == 1


def test_long_awkward_text_reaches_the_agent_intact_and_inputs_go_by_path(project):
    text = "\"quoted\" 'single' `touch pwned` $(touch pwned) $task ${x} 한국어 작업\n\n\n" * 4000 + "end"
    assert len(text.encode()) > 300_000
    project.write("design.md", "INPUT-CONTENT")
    project.prd(story(1, description=text, designer={"name": "unknown-field"}), story(2, title="Another story"))
    project.ralph("run", "--input", "design.md")
    prompt = project.prompt("US-1")
    assert text in prompt
    assert "unknown-field" in prompt
    assert str(project.slots[0] / "design.md") in prompt
    assert "US-2" not in prompt
    assert "Another story" not in prompt
    assert not project.has("pwned")
    assert not [path for path in project.job.rglob("*") if path.is_file() and b"INPUT-CONTENT" in path.read_bytes()]


@pytest.mark.long
def test_a_blocked_story_holds_back_only_its_dependents(project):
    project.prd(checked(1), checked(2, dependsOn=["US-1"]), checked(3))
    project.agent('[ "$T $A" = "US-1 1" ] && block; finish')
    view = project.json("run", status=3)
    assert (view["next_action"], view["blocked_reason"]) == ("unblock", "US-1: Which database?")
    assert project.statuses() == ["blocked", "pending", "completed"]
    assert "Waits for US-1" in project.summary
    assert project.json("resume")["iterations"] == 2


def test_a_failed_job_needs_retry(project):
    project.prd(checked(1))
    project.agent('[ "$A" = 1 ] && answer failed || finish')
    project.ralph("run", "--max-retries", 0, status=1)
    assert "--retry" in project.ralph("resume", status=2).stderr
    assert project.json("resume", "--retry")["status"] == "completed"


def test_phases_go_in_order_whatever_the_priorities(project):
    phases = [
        {"name": "One", "stories": [checked(1, priority=9)]},
        {"name": "Two", "stories": [checked(2, priority=1)]},
    ]
    project.write("prd.json", {"phases": phases})
    project.commit()
    project.ralph("run")
    assert project.runs == ["work US-1 1", "work US-2 1"]
    assert project.state("tasks.json")["phaseGateStatus"] == {"PHASE-1": "passed", "PHASE-2": "passed"}


@pytest.mark.long
def test_a_partial_story_completes_after_its_follow_ups(project):
    project.prd(story(1, priority=1, validateCommands=["test -f TASK-001.txt"]), checked(2, priority=2))
    project.agent('[ "$T" = US-1 ] || finish; work; answer partial \'"follow_up_tasks": ["Add the rest"]\'')
    project.ralph("run", "--max-iterations", 1, status=4)
    assert (project.statuses(), project.ticks()) == (["partial", "pending", "pending"], [False, False])
    project.ralph("resume")
    assert project.runs == ["work US-1 1", "work TASK-001 1", "work US-2 1"]
    assert project.subjects[:3] == ["feat: US-1 - Story 1", "feat: TASK-001 - Add the rest", "chore: close US-1"]
    assert project.ticks() == [True, True]


def test_hints_are_shown_and_never_run(project):
    project.prd(story(1))
    project.agent("""finish '"validation_hints": ["touch ran"], "user_checks": ["Look at the page"]'""")
    project.ralph("run")
    checks = project.json("result")["user_checks"]
    assert ("touch ran" in checks, "touch ran" in project.ralph("result", "US-1").stdout) == (False, True)
    assert "Look at the page" in checks
    assert not project.has("ran")


def test_in_place_with_commits_off_the_job_stops_at_a_failed_task(project):
    project.prd(story(1), story(2))
    project.ralph("run", "--no-commit", "--in-place", "--validate-cmd", "false", "--max-retries", 0, status=1)
    assert (project.runs, project.git("branch", "--show-current")) == (["work US-1 1"], "main")
    assert project.has("US-1.txt")
