"""The report asks only for what needs the user."""

import pytest
from harness import checked, story


def test_hints_and_assumptions_ask_nothing_of_the_user(project):
    project.write("spec.md", "# Shop\nSell things.")
    project.commit()
    plan = """reply '{"assumptions": ["Prices are in euros"], "phases": [{"tasks": [{"title": "Sell"}]}]}'"""
    review = """reply '{"approved": true, "findings": ["The name could be shorter"]}'"""
    project.agent("""finish '"validation_hints": ["npm test"]'""", plan=plan, review=review)
    project.ralph("run", "spec.md", "--plan", "--review", "--validate-cmd", "true")
    assert "## For you to check\n\nNothing.\n" in project.summary
    assert "## The planner assumed\n\n- Prices are in euros" in project.summary
    assert "The name could be shorter" in project.summary
    assert (project.summary.count("cost not reported"), "run-00" in project.summary) == (1, False)


def test_each_thing_comes_once_and_before_the_tasks(project):
    project.prd(checked(1), checked(2), story(3))
    project.agent("""[ $T = US-3 ] && block; finish '"user_checks": ["Look at the colours"]'""")
    text = project.ralph("run", "--quiet", status=3).stdout
    assert "- [ ] US-3: Blocked: Which database?\n- [ ] US-1, US-2: Look at the colours\n\n## Blocked" in text
    assert (text.count("Which database?"), text.count("the colours")) == (1, 1)
    assert project.ralph("note", "SQLite", "--task", "US-3").stdout.count("\n") == 2


def test_one_task_is_shown_with_its_criteria_flags_and_diff(project):
    project.write("app.txt", "old\n")
    project.prd(story(1, acceptanceCriteria=["It is new", "It is pretty"], validateCommands=["true"]))
    project.edits({"app.txt": "new\n"}, evidence=[["true"]])
    project.ralph("run")
    text, view = project.ralph("result", "us-1").stdout, project.json("result", "US-1")
    assert all(
        part in text for part in ("It is new: true", "No test shows: It is pretty", view["flags"][0], "-old", "+new")
    )
    assert [file["path"] for file in view["files"]] == ["app.txt"]
    assert project.json("result", "US-9", status=2)["error"]["code"] == "no_such_task"


@pytest.mark.parametrize(
    ("text", "title"),
    [("\ufeff\r\n# PRD: Due dates\r\n", "Due dates"), ("Due dates\n=====\n", "Due dates"), ("Do it:\n```\n# a comment\n```", "spec.md")],
)  # fmt: skip
def test_a_specs_job_is_named_after_its_heading(project, text, title):
    project.write("spec.md", text)
    view = project.json("run", "spec.md", "--dry-run")
    assert (view["title"], view["branch"]) == (title, "ralph/due-dates" if title != "spec.md" else "ralph/spec-md")
