"""--worktree: the whole job runs away from the user's checkout."""

import json

import pytest
from harness import checked, story


def on_branch(project, name):
    return project.git("show", f"ralph/work:{name}")


def ticks_on_branch(project):
    return {each["id"]: each["passes"] for each in json.loads(on_branch(project, "prd.json"))["userStories"]}


def test_the_checkout_is_untouched_and_the_report_says_how_to_take_the_result(project):
    project.write("a.txt", "committed\n")
    project.prd(checked(1), checked(2))
    project.write("a.txt", "edited\n")
    project.write("staged.txt", "staged\n")
    project.git("add", "staged.txt")
    before, index = project.checkout(), (project.path / ".git/index").read_bytes()
    project.hook("pre-commit", 'echo "$PWD" >> "$OUT/places"')
    final = ("--gate-cmd", 'echo "$PWD" >> "$OUT/places"; touch left-behind', "--expect-file", "US-2.txt")
    project.ralph("run", "--worktree", "--parallel", 2, *final)
    assert ((project.path / ".git/index").read_bytes(), project.checkout()) == (index, before)
    places = (project.out / "places").read_text().splitlines()
    assert (len(places), str(project.path) in places, project.slots_in_use) == (3, False, [])
    assert "git merge ralph/work" in project.summary
    project.ralph("run", "--worktree", *final)
    assert len(project.runs) == 2
    project.git("merge", "-q", "ralph/work")
    assert (project.ticks(), project.read("progress.txt").count("Outcome: completed")) == ([True, True], 2)


def test_the_user_goes_on_working_switching_and_committing(project):
    project.prd(checked(1), checked(2))
    with project.during_a_run("--worktree"):
        project.git("checkout", "-qb", "other")
        project.prd(story(7), branch="ralph/other")
        project.write("US-1.txt", "mine")
        (project.path / ".git/index.lock").touch()
    assert (ticks_on_branch(project), project.read("US-1.txt")) == ({"US-1": True, "US-2": True}, "mine")
    assert (project.subjects, project.json("status")["unchecked_commits"]) == (["setup"], [])


def test_a_task_file_that_git_does_not_track_is_ticked_where_it_is(project):
    project.commit()
    project.prd(checked(1), commit=False)
    project.ralph("run", "--worktree")
    assert (project.ticks(), project.git("status", "--porcelain")) == ([True], "?? prd.json")
    assert project.files_in("ralph/work") == ["US-1.txt"]


def test_a_checklist_is_ticked_on_the_branch(project):
    project.write("docs/tasks.md", "\ufeff# Shop\r\n\r\n- [ ] US-1 One\r\n- [ ] US-2 Two\r\n")
    project.commit()
    project.ralph("run", "docs/tasks.md", "--worktree", "--branch", "ralph/work")
    assert on_branch(project, "docs/tasks.md") == project.read("docs/tasks.md").replace("[ ]", "[x]").rstrip("\n")


@pytest.mark.parametrize("where", ["checkout", "branch"])
def test_a_story_that_is_added_between_calls_is_taken_up_and_the_ticks_stay(project, where):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--worktree", "--max-iterations", 1, status=4)
    if where == "branch":
        project.git("checkout", "-q", "ralph/work")
    project.prd(checked(1, passes=where == "branch"), checked(2), checked(3), commit=where == "branch")
    project.git("checkout", "-q", "main")
    project.ralph("resume")
    assert project.runs == ["work US-1 1", "work US-2 1", "work US-3 1"]
    assert ticks_on_branch(project) == {"US-1": True, "US-2": True, "US-3": True}


def test_a_checkout_that_the_user_moves_onto_the_branch_follows_it(project):
    project.prd(checked(1))
    assert "is checked out in" in project.ralph("run", "--worktree", "--branch", "main", status=2).stderr
    project.ralph("cancel", status=None)
    with project.during_a_run("--worktree"):
        project.git("checkout", "-q", "ralph/work")
    assert (project.subjects, project.git("status", "--porcelain")) == (["feat: US-1 - Story 1"], "")


def test_planning_review_and_repair_happen_in_slots_too(project):
    project.write("spec.md", "# Shop\n\nBuild it.\n")
    project.commit()
    before, note = project.checkout(), 'echo "$PWD" >> "$OUT/places"'
    plan = json.dumps({"phases": [{"title": "All", "tasks": [{"title": "One", "acceptance_criteria": ["works"]}]}]})
    approve = """reply '{"approved": true, "findings": []}'"""
    project.agent(f"{note}; finish", review=f"{note}; {approve}", plan=f"{note}; touch stray; reply '{plan}'")
    options = ("--plan", "--review", "--expect-file", "TASK-002.txt", "--branch", "ralph/work")
    project.ralph("run", "spec.md", "--worktree", *options)
    places = (project.out / "places").read_text().splitlines()
    assert (len(places), str(project.path) in places, project.checkout()) == (5, False, before)


def test_a_job_goes_on_as_it_began(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    assert "has begun without --worktree" in project.ralph("resume", "--worktree", status=2).stderr


def test_it_needs_commits(project):
    project.prd(checked(1))
    assert "--worktree" in project.ralph("run", "--worktree", "--no-commit", status=2).stderr


def test_a_story_that_is_committed_to_the_branch_during_a_call_is_worked(project):
    project.prd(checked(1))
    with project.during_a_run("--worktree"):
        project.git("switch", "-q", "ralph/work")
        project.prd(checked(1), story(2))
        project.git("switch", "-q", "main")
    assert ticks_on_branch(project) == {"US-1": True, "US-2": True}
