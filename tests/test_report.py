"""The report asks only for what needs the user."""

import pytest
from harness import checked, story

from ralph.report import details
from ralph.state.records import Flag
from ralph.state.task import Story, Task

FLAG = Flag("A flag")


@pytest.mark.parametrize(
    ("fields", "verdict", "things_to_check"),
    [
        ({}, "not finished", 0),
        ({"status": "pending", "user_checks": ("Look",)}, "not finished", 0),
        ({"status": "blocked", "reason": "Which?"}, "blocked", 1),
        ({"status": "failed", "reason": "Red", "flags": (FLAG,)}, "failed", 2),
        ({"status": "cancelled"}, "not finished", 0),
        ({"status": "cancelled", "settled_by": "user"}, "skipped", 0),
        ({"status": "completed", "settled_by": "file"}, "already done", 0),
        ({"status": "completed", "settled_by": "user"}, "unverified", 1),
        ({"status": "completed", "settled_by": "ralph"}, "unverified", 1),
        ({"status": "completed", "verified": True, "hints": ("npm test",), "findings": ("A name",)}, "verified", 0),
        ({"status": "completed", "verified": True, "user_checks": ("Look", "Look")}, "verified", 1),
        ({"status": "completed", "verified": True, "flags": (FLAG,)}, "flagged", 1),
    ],
)
def test_a_task_has_one_verdict_and_asks_only_what_needs_a_person(fields, verdict, things_to_check):
    task = Task(Story("US-1", "One"), **fields)
    assert (details.verdict(task), len(details.to_check(task))) == (verdict, things_to_check)


def test_hints_and_assumptions_ask_nothing_of_the_user(project):
    project.write("spec.md", "# Shop\nSell things.")
    project.commit()
    plan = """reply '{"assumptions": ["Prices are in euros"], "phases": [{"tasks": [{"title": "Sell"}]}]}'"""
    review = """reply '{"approved": true, "findings": ["The name could be shorter"]}'"""
    project.agent("""finish '"validation_hints": ["npm test"]'""", plan=plan, review=review)
    project.ralph("run", "spec.md", "--plan", "--review", "--validate-cmd", "true")
    assert "- [ ]" not in project.summary + project.json("result")["user_checks"]
    for report in (project.summary, project.page()):
        assert ("Prices are in euros" in report, "The name could be shorter" in report) == (True, True)


def test_each_thing_comes_once_and_one_task_is_shown_with_its_diff(project):
    project.write("US-1.txt", "old\n")
    project.prd(story(1, acceptanceCriteria=["It is pretty"], validateCommands=["true"]), checked(2), story(3))
    project.agent("""[ $T = US-3 ] && block; finish '"user_checks": ["Look at the colours"]'""")
    text = project.ralph("run", "--quiet", status=3).stdout
    boxes = [line for line in text.splitlines() if line.startswith("- [ ] ")]
    assert (boxes[0].endswith("Which database?"), boxes[-1]) == (True, "- [ ] US-1, US-2: Look at the colours")
    assert (text.count("Which database?"), text.count("the colours")) == (1, 1)

    text, view = project.ralph("result", "us-1").stdout, project.json("result", "US-1")
    assert all(part in text for part in ("It is pretty", view["flags"][0], "-old", "+US-1"))
    assert [file["path"] for file in view["files"]] == ["US-1.txt"]
    assert project.json("result", "US-9", status=2)["error"]["code"] == "no_such_task"


@pytest.mark.parametrize(
    ("text", "title"),
    [("\ufeff\r\n# PRD: Due dates\r\n", "Due dates"), ("Due dates\n=====\n", "Due dates"), ("Do it:\n```\n# a comment\n```", "spec.md")],
)  # fmt: skip
def test_a_specs_job_is_named_after_its_heading(project, text, title):
    project.write("spec.md", text)
    view = project.json("run", "spec.md", "--dry-run")
    assert (view["title"], view["branch"]) == (title, "ralph/due-dates" if title != "spec.md" else "ralph/spec-md")
