"""A prompt is true of the run that gets it, and a retry remembers."""

import re

import pytest
from harness import checked, story


def test_a_retry_gets_each_earlier_attempt_once_with_its_logs(project):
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


@pytest.mark.parametrize(
    ("title", "is_offered"),
    [("Contract test for POST /users", True), ("Write failing tests for tips", True), ("Add tips with tests", False), ("Add tips", False)],
)  # fmt: skip
def test_only_a_story_that_asks_for_tests_first_is_told_that_they_may_fail(project, title, is_offered):
    project.prd(story(1, title=title))
    project.ralph("run", "--test-cmd", "true")
    assert ("those tests may fail" in project.prompt("US-1")) == is_offered


def test_with_commits_off_no_commit_is_promised(project):
    project.prd(checked(1))
    project.ralph("run", "--no-commit")
    assert not re.search("commits it|git log", project.prompt("US-1"))
