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


def test_a_background_job_takes_notes_and_answers_and_its_logs_can_be_followed(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent('[ $T$A = US-11 ] && block; printf "\\033]0;title\\007hello from $T\\n"; await go; finish')
    view = project.json("run", "--detach")
    assert (view["status"], view["runner_alive"], view["next_action"]) == ("running", True, "wait")
    follower = project.spawn("logs", "-f")
    project.wait_until_said("hello from US-2")
    project.ralph("note", "Use tabs")
    assert project.json("note", "SQLite", "--task", "us-1")["tasks"][0]["status"] == "pending"
    project.signal("go")
    assert (project.json("status", "--watch")["status"], follower.wait()) == ("completed", 0)
    assert "\nhello from US-3\n" in project.said
    assert ["Use tabs" in project.prompt(f"US-{n}") for n in (2, 3)] == [False, True]
    assert "SQLite\n  (in answer to: Which database?)" in project.prompt("US-1", 2)
    assert "SQLite" not in project.prompt("US-3")


def test_requests_survive_a_crash(project):
    project.prd(checked(1), checked(2))
    project.agent("[ $T$A = US-11 ] && hang; finish")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    project.ralph("note", "Before the crash")
    runner.kill()
    runner.wait()
    project.ralph("skip", "US-2")
    project.ralph("resume")
    assert project.prompt("US-1", 2).count("Before the crash") == 1
    assert project.statuses() == ["completed", "cancelled"]


def test_stop_lets_the_run_finish_and_a_later_run_honours_skips(project):
    project.prd(checked(1), checked(2), checked(3))
    with project.during_a_run(status=4):
        project.ralph("stop")
    assert project.ticks() == [True, False, False]
    project.ralph("stop")
    assert project.json("skip", "US-7", status=2)["error"]["code"] == "no_such_task"
    project.ralph("skip", "US-2", "--done")
    project.ralph("skip", "US-3")
    project.ralph("run")
    project.ralph("run")
    assert (project.ticks(), project.runs) == ([True, True, False], ["work US-1 1"])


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


@pytest.mark.parametrize("during", ["run", "wait", "hook"])
def test_cancel_ends_the_job_and_its_processes(project, during):
    project.prd(story(1))
    hang = 'echo $$ >> "$OUT/pids"; touch "$OUT/there"; while :; do sleep 1; done'
    project.agent(
        {"run": f'trap "" TERM; {hang}', "wait": "echo 'try again in 1 hour' >&2; exit 75"}.get(during, "finish")
    )
    project.hook("pre-commit", hang)
    runner = project.spawn("run")
    wait_for(
        lambda: project.json("status", status=None).get("waiting_until")
        if during == "wait"
        else (project.out / "there").exists()
    )
    assert project.json("cancel")["status"] == "cancelled"
    assert (runner.wait(), project.survivors, project.ticks()) == (5, [], [False])
    assert project.json("resume", status=2)["error"]["code"] == "job_over"


def test_stop_ends_a_wait_at_once(project):
    project.prd(story(1))
    project.agent("echo 'try again in 1 hour' >&2; exit 75")
    runner = project.spawn("run")
    wait_for(lambda: project.json("status", status=None).get("waiting_until"))
    project.ralph("stop")
    assert (runner.wait(), project.json("status")["status"]) == (4, "planned")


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
    assert all(text in page for text in ("&lt;script&gt;", "&lt;img src=x&gt;", "Which database?", "+US-1"))
    assert not re.search(r"<script|<img|\x1b|https?:", page)


def test_a_job_needs_only_python_git_and_sh_in_a_folder_with_spaces_and_accents(tmp_path):
    project = Project(tmp_path, "mon projet été")
    for tool in project.bin.iterdir():
        if tool.name not in ("git", "sh"):
            tool.unlink()
    project.init()
    project.prd(checked(1))
    agent = """echo x > "$RALPH_TASK_ID.txt"; echo '{"status": "completed", "summary": "ok"}' > "$RALPH_OUTPUT_PATH" """
    project.launcher = [sys.executable, "-S", "-m", "ralph"]
    project.ralph("run", "--agent-cmd", agent, "--parallel", 2)
    assert len(project.subjects) == 1
