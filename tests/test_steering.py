"""Background runs, requests from a second process, and what the user sees."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest
from harness import Project, checked, story, wait_for


def wait_until_ended(project):
    return project.json("status", "--watch")


def test_a_note_during_one_task_is_in_the_next_prompt(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent('touch "$OUT/began"; await go; finish')
    view = project.json("run", "--detach")
    assert (view["status"], view["runner_alive"], view["next_action"]) == ("running", True, "wait")
    project.wait_for("began")
    project.ralph("note", "Use tabs")
    project.ralph("note", "Only for three", "--task", "us-3")
    project.signal("go")
    assert wait_until_ended(project)["status"] == "completed"
    assert ["Use tabs" in project.prompt(f"US-{n}") for n in (1, 2, 3)] == [False, True, True]
    assert ["Only for three" in project.prompt(f"US-{n}") for n in (2, 3)] == [False, True]


def test_a_blocked_task_is_answered_while_others_go_on(project):
    project.prd(checked(1), checked(2))
    project.agent('[ $T$A = US-11 ] && block; touch "$OUT/began"; await go; finish')
    runner = project.spawn("run")
    project.wait_for("began")
    assert project.json("note", "SQLite", "--task", "US-1")["tasks"][0]["status"] == "pending"
    project.signal("go")
    assert runner.wait() == 0
    assert "SQLite\n  (in answer to: Which database?)" in project.prompt("US-1", 2)


def test_requests_survive_a_crash(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent("[ $T$A = US-11 ] && hang; finish")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    project.ralph("note", "Before the crash")
    runner.kill()
    runner.wait()
    project.ralph("skip", "US-2")
    project.ralph("resume")
    assert project.prompt("US-3").count("Before the crash") == 1
    assert project.statuses() == ["completed", "cancelled", "completed"]


def test_stop_lets_the_run_finish(project):
    project.prd(checked(1), checked(2))
    project.agent('touch "$OUT/began"; await go; finish')
    runner = project.spawn("run")
    project.wait_for("began")
    project.ralph("stop")
    project.signal("go")
    assert (runner.wait(), project.ticks()) == (4, [True, False])
    project.ralph("stop")
    project.ralph("resume")


def test_skip_ends_a_running_task_sets_its_work_aside_and_frees_its_dependents(project):
    project.prd(checked(1), checked(2, dependsOn=["US-1"]), checked(3))
    project.agent("[ $T = US-1 ] && { touch half.txt; hang; }; finish")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    project.ralph("skip", "US-3", "--done")
    project.ralph("skip", "US-1")
    assert (runner.wait(), project.survivors, project.has("half.txt")) == (0, [], False)
    assert project.ticks() == [False, True, True]
    assert [task["verified"] for task in project.json("status")["tasks"]] == [False, True, False]


def test_an_unknown_task_is_refused_with_the_known_ones(project):
    project.prd(story(1), story(2))
    project.ralph("start", "--tasks", "prd.json")
    assert "no task US-7; its tasks are: US-1, US-2" in project.ralph("skip", "US-7", status=2).stderr


@pytest.mark.parametrize("during", ["run", "check", "wait", "hook"])
def test_cancel_ends_the_job_and_its_processes(project, during):
    project.prd(story(1))
    hang = 'trap "" TERM; echo $$ >> "$OUT/pids"; touch "$OUT/there"; while :; do sleep 1; done'
    project.agent({"run": hang, "wait": "echo 'try again in 1 hour' >&2; exit 75"}.get(during, "finish"))
    project.hook("pre-commit", hang)
    project.ralph("start", "--tasks", "prd.json", "--validate-cmd", hang if during == "check" else "true")
    runner = project.spawn("resume")
    wait_for(lambda: (project.out / "there").exists() or project.json("status")["waiting_until"])
    assert project.json("cancel")["status"] == "cancelled"
    assert (runner.wait(), project.survivors, project.ticks()) == (5, [], [False])
    assert "already cancelled" in project.ralph("resume", status=2).stderr


def test_stop_ends_a_wait_at_once(project):
    project.prd(story(1))
    project.agent("echo 'try again in 1 hour' >&2; exit 75")
    project.ralph("run", "--detach")
    wait_for(lambda: project.json("status")["waiting_until"])
    project.ralph("stop")
    assert wait_until_ended(project)["status"] == "planned"


def test_a_background_runners_refusal_reaches_the_caller(project):
    project.prd(story(1))
    project.write(".git/MERGE_HEAD", project.git("rev-parse", "HEAD"))
    assert project.json("run", "--detach", status=2)["error"]["code"] == "git_busy"


def test_notifications_come_as_json_and_their_failure_is_harmless(project):
    project.patch("from ralph.state import control; control.FIRST_BACKOFF_SECONDS = 0.5")
    project.prd(checked(1), checked(2))
    project.agent("once limit && exit 75; [ $T = US-2 ] && block; finish")
    project.ralph("run", "--notify-cmd", 'cat >> "$OUT/events"; exit 1', status=3)
    events = [json.loads(line) for line in (project.out / "events").read_text().splitlines()]
    assert [event["event"] for event in events] == ["waiting", "task_completed", "task_blocked", "job_stopped"]
    assert (events[2]["reason"], events[3]["status"]) == ("Which database?", "blocked")


def test_logs_follow_a_live_job_across_runs(project):
    project.prd(story(1), story(2))
    project.agent('printf "\\033]0;title\\007hello from $T\\n"; touch "$OUT/began"; await go; finish')
    project.ralph("run", "--detach")
    project.wait_for("began")
    follower = project.spawn("logs", "-f")
    log = project.out / "spawned-0.log"
    wait_for(lambda: "hello from US-1" in log.read_text())
    project.signal("go")
    assert follower.wait() == 0
    assert "\nhello from US-2\n" in log.read_text()


def in_terminal(project, columns, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    child = subprocess.Popen(
        [*project.launcher, *arguments], cwd=project.path, env=project.env, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    output = b""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(65536):
                output += chunk
                if b"US-1: busy" in output:
                    project.signal("seen")
        except OSError:
            pass
    assert child.wait() == 0
    return output.decode()


@pytest.mark.parametrize("plain", [False, True])
def test_the_live_view_fits_the_terminal_and_shows_what_the_agent_does(project, plain):
    project.env.update({"NO_COLOR": "1", "LC_ALL": "C", "PYTHONIOENCODING": "ascii"} if plain else {})
    project.prd(story(1, title="한국어 \x1b[31;5m"))
    project.agent(f"printf 'busy \\033[2J{'x' * 100}\\n'; await seen; finish")
    output = in_terminal(project, 40, "run")
    assert re.search(r"\[-+\] 0/1", output)
    assert f"US-1: busy {'x' * 28}\r\n" in output
    assert set(re.findall(r"\x1b\[[\d;]*.", output)) <= {
        "\x1b[1A",
        "\x1b[2A",
        "\x1b[J",
        *(() if plain else (f"\x1b[{c}m" for c in (0, 1, 31, 32, 33))),
    }
    assert output.isascii() == plain


def test_the_html_report_is_self_contained_and_keeps_text_as_text(project):
    project.prd(checked(1, title="<script>alert(1)</script>"), checked(2))
    project.agent("[ $T = US-2 ] && block; finish")
    project.ralph("run", "--validate-cmd", "printf '<img src=x>\\033[2J'", status=3)
    project.ralph("result", "--html", "report.html")
    page = project.read("report.html")
    assert all(text in page for text in ("&lt;script&gt;", "&lt;img src=x&gt;", "Which database?", "Timeline", "+US-1"))
    assert not re.search(r"<script|<img|\x1b|https?:", page)


def test_a_job_needs_only_python_git_and_sh_in_a_folder_with_spaces_and_accents(tmp_path):
    project = Project(tmp_path, "mon projet été")
    for tool in project.bin.iterdir():
        if tool.name not in ("git", "sh"):
            tool.unlink()
    project.init()
    project.prd(checked(1), checked(2))
    agent = """echo x > "$RALPH_TASK_ID.txt"; echo '{"status": "completed", "summary": "ok"}' > "$RALPH_OUTPUT_PATH" """
    project.launcher = [sys.executable, "-S", "-m", "ralph"]
    project.ralph("run", "--agent-cmd", agent, "--parallel", 2)
    assert len(project.subjects) == 2


def test_skip_done_then_run_ticks_the_story(project):
    project.prd(checked(1), checked(2))
    project.ralph("start", "--tasks", "prd.json")
    project.ralph("skip", "US-1", "--done")
    project.ralph("run")
    assert project.ticks() == [True, True]


def test_running_a_finished_file_again_does_not_work_a_skipped_story(project):
    project.prd(checked(1), checked(2))
    project.ralph("start", "--tasks", "prd.json")
    project.ralph("skip", "US-1")
    project.ralph("run")
    project.ralph("run")
    assert project.runs == ["work US-2 1"]
