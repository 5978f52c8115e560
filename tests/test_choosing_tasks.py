"""--only, --max-follow-ups, and the stories that agents add."""

import pytest
from harness import checked, story


def worked(project):
    return [run.split()[1] for run in project.runs]


def test_only_works_those_tasks_with_their_dependencies_and_follow_ups(project):
    project.prd(checked(1), checked(2), checked(3, dependsOn=["US-2"]), checked(4))
    project.agent("""[ $T = US-3 ] && finish '"follow_up_tasks": ["More"]'; finish""")
    rows = [line.split()[:2] for line in project.ralph("run", "--dry-run", "--only", "US-3").stdout.splitlines()]
    assert (["next", "US-2"] in rows, rows.count(["left", "out"])) == (True, 2)
    assert project.json("run", "--dry-run", "--only", "US-3")["next_task_id"] == "US-2"
    view = project.json("run", "--only", "us-3", "--only", "US-2", "prd.json", status=4)
    assert (worked(project), view["stop_reason"]) == (["US-2", "US-3", "TASK-001"], "only")


def test_only_refuses_an_unknown_id_and_leaves_other_stuck_tasks_as_they_are(project):
    project.prd(checked(1), checked(2), checked(3))
    assert project.json("run", "--only", "US-9", status=2)["error"]["code"] == "no_such_task"
    assert not project.has(".ralph-cache")
    project.agent("[ $T = US-1 ] && block; finish")
    project.ralph("run", "--only", "US-1", status=3)
    project.ralph("resume", "--only", "US-9", status=2)
    project.ralph("resume", "--only", "US-2", status=4)
    assert project.statuses() == ["blocked", "completed", "pending"]


def test_only_takes_earlier_phases_along(project):
    phases = [{"userStories": [checked(1)]}, {"userStories": [checked(2), checked(3)]}]
    project.write("prd.json", {"phases": phases})
    project.ralph("run", "--only", "US-3", status=4)
    assert worked(project) == ["US-1", "US-3"]


@pytest.mark.parametrize("most", [0, 1])
def test_max_follow_ups_bounds_what_agents_add_and_the_report_lists_the_rest(project, most):
    project.prd(checked(1))
    adding = """edit_json prd.json 's.append({"id": "US-9", "title": "Idea 0"})'"""
    project.agent(f"""[ $T = US-1 ] || finish; {adding}; finish '"follow_up_tasks": ["Idea 1", "Idea 2"]'""")
    view = project.json("run", "--max-follow-ups", most)
    ideas = ["Idea 0", "Idea 1", "Idea 2"]
    assert [task["title"] for task in view["tasks"][1:]] == ideas[:most]
    assert [idea for idea in ideas if f"(--max-follow-ups): {idea}" in project.summary] == ideas[most:]


def test_the_commands_of_a_story_that_an_agent_adds_to_markdown_are_not_run(project):
    inline = "### US-2: Two\\n- [ ] works\\n\\n**Validation Commands:** `touch $OUT/ran`"
    fenced = "### US-3: Three\\n**Validation Commands:**\\n```sh\\ntouch $OUT/ran\\n```\\n- [x] works"
    added = f"{inline}\\n\\n{fenced}"
    project.write("prd.md", "### US-1: One\n- [ ] works\n\n")
    project.commit()
    project.agent(f"[ $T = US-1 ] && printf '{added}' >> prd.md; finish")
    project.ralph("run", "prd.md")
    assert (worked(project), (project.out / "ran").exists(), "touch" in project.read("prd.md")) == (
        ["US-1", "US-2", "US-3"],
        False,
        False,
    )


def test_the_entry_of_a_failed_task_waits_for_the_next_commit(project):
    project.prd(checked(1), story(2, validateCommands=["false"]))
    project.agent("""finish '"learnings": ["Learned in '$T'"]'""")
    project.ralph("run", "--max-retries", 0, status=1)
    assert project.git("status", "--porcelain") == ""
    project.prd(checked(1, passes=True), checked(2))
    project.ralph("run")
    progress = project.git("show", "HEAD:progress.txt")
    assert (progress.count("Outcome: failed"), progress.count("Outcome: completed")) == (1, 2)
