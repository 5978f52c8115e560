"""A prompt is true of the run that gets it, and a retry remembers."""

import re

import pytest
from harness import checked, story


def test_a_retry_gets_each_earlier_attempt_with_its_logs(project):
    project.prd(story(1, validateCommands=["sh check.sh", "sh ./check.sh"]))
    project.agent("""
        echo "thinking $A"
        case $A in 1 | 2) cause=one ;; 3) cause=other ;; esac
        [ $A = 4 ] && { cat $(grep -o '/.*stdout.log' "$RALPH_PROMPT_PATH") > "$OUT/logs"; echo true > check.sh; finish; }
        echo "echo the $cause cause; false" > check.sh
        reply "{\\"status\\": \\"completed\\", \\"summary\\": \\"Idea $A\\"}"
    """)
    project.ralph("run", "--max-retries", 3)
    prompt = project.prompt("US-1", 4)
    assert re.findall(r"Idea \d|the \w+ cause", prompt) == [
        "Idea 1",
        "the one cause",
        "Idea 2",
        "the one cause",
        "Idea 3",
        "the other cause",
    ]
    assert (project.out / "logs").read_text() == "thinking 1\nthinking 2\nthinking 3\n"
    assert ("start over" in prompt, str(project.path) in prompt) == (True, False)


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_the_run_after_an_interrupted_one_is_told(project, how):
    project.prd(checked(1))
    project.agent("[ $A = 1 ] && { echo thinking; work; hang; }; finish")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    getattr(runner, how)()
    runner.wait()
    project.ralph("resume")
    assert re.search(r"(?s)Attempt 1.*interrupted.*stdout\.log", project.prompt("US-1", 2))


def test_tests_may_be_written_ahead_only_while_work_is_to_come_and_with_commits_off_none_is_promised(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--test-cmd", "true", "--no-commit")
    assert ["those tests may fail" in project.prompt(name) for name in ("US-1", "US-2")] == [True, False]
    assert not re.search("commits it|git log", project.prompt("US-1"))
