"""Sending a task back with `redo`, and taking it out with `revert`."""

import json

import pytest
from harness import checked, story

IMPROVE = "[ $A = 1 ] && finish; echo better >> $T.txt; answer completed"


def on_branch(project, name):
    return project.git("show", f"ralph/work:{name}")


def ticks(project):
    return [each["passes"] for each in json.loads(on_branch(project, "prd.json"))["userStories"]]


def subjects(project):
    return project.git("log", "--reverse", "--format=%s", "main..ralph/work").splitlines()


def files(project):
    return project.git("ls-tree", "--name-only", "ralph/work").split()


def tasks(view):
    return [(task["status"], task["verified"]) for task in view["tasks"]]


@pytest.mark.long
def test_a_completed_job_gets_a_task_back_with_feedback(project):
    project.prd(checked(1), checked(2))
    project.agent(IMPROVE)
    first = project.json("run")
    project.ralph("redo", "US-2")
    assert project.json("skip", "US-2")["tasks"] == first["tasks"]
    tip = project.git("rev-parse", "ralph/work")
    view = project.json("redo", "us-1", "Say `better` too")
    assert (view["status"], tasks(view)) == ("planned", [("pending", False), ("completed", True)])
    view = project.json("resume")
    assert (view["job_id"], tasks(view)) == (first["job_id"], [("completed", True)] * 2)
    assert "Say `better` too" in project.prompt("US-1", 2)
    assert f"committed ({first['tasks'][0]['commit'][:12]})" in project.prompt("US-1", 2)
    assert (project.git("rev-parse", "ralph/work^"), on_branch(project, "US-1.txt")) == (tip, "US-1\nbetter")
    assert (ticks(project), view["unchecked_commits"], project.git("status", "--porcelain")) == ([True] * 2, [], "")
    project.ralph("redo", "US-2")
    assert tasks(project.json("cancel")) == [("completed", True)] * 2


def test_a_redo_reaches_a_job_that_is_running_and_reopens_an_earlier_phase(project):
    phases = [{"name": name, "userStories": [checked(number)]} for number, name in enumerate("AB", 1)]
    project.write("prd.json", {"branchName": "ralph/work", "phases": phases})
    project.commit()
    with project.during_a_run(agent=f'[ $T = US-2 ] && touch "$OUT/began" && await go; {IMPROVE}'):
        assert project.json("redo", "US-2", status=2)["error"]["code"] == "busy"
        project.ralph("redo", "US-1", "Again")
    assert project.runs == ["work US-1 1", "work US-2 1", "work US-1 2"]


@pytest.mark.long
def test_a_revert_takes_the_work_out_in_a_new_commit_and_the_task_stays_skipped(project):
    project.prd(checked(1), checked(2, dependsOn=["US-1"]))
    project.ralph("run", "--worktree")
    project.write("mine.txt", "mine")
    tip, progress = project.git("rev-parse", "ralph/work"), on_branch(project, "progress.txt")
    view = project.json("revert", "US-1")
    assert (view["dependents"], tasks(view)[0]) == (["US-2"], ("cancelled", False))
    assert (project.git("rev-parse", "ralph/work^"), subjects(project)[-1]) == (tip, "revert: take out US-1 - Story 1")
    assert (ticks(project), on_branch(project, "progress.txt")) == ([False, True], progress)
    assert ("US-1.txt" in files(project), project.git("status", "--porcelain")) == (False, "?? mine.txt")
    assert (project.slots_in_use, project.git("for-each-ref", "refs/ralph")) == ([], "")
    assert project.json("revert", "US-1", status=2)["error"]["code"] == "no_commit"

    done = project.json("resume")
    assert (done["job_id"], done["status"], done["unchecked_commits"]) == (view["job_id"], "completed", [])
    project.ralph("run", "--worktree")
    assert len(project.runs) == 2


@pytest.mark.long
def test_a_reverted_task_is_unticked_and_stays_skipped_beside_a_new_story(project):
    project.commit()
    project.write("prd.md", "\ufeff- [ ] US-1: One\r\n")
    project.ralph("run", "prd.md")
    project.ralph("revert", "US-1")
    assert project.read("prd.md") == "\ufeff- [ ] US-1: One\r\n"
    project.ralph("resume")
    project.write("prd.md", "- [ ] US-1: One\n- [ ] US-2: Two\n")
    assert [status for status, _ in tasks(project.json("run", "prd.md"))] == ["cancelled", "completed"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("prd.md", "### US-1: One\n**Status:** todo\n"), ("prd.json", '[{"id":"US-1","title":"One","status":"pending"}]')],
)
def test_a_revert_puts_a_status_back_as_it_was(project, name, text):
    project.write(name, text)
    project.commit()
    project.ralph("run", name)
    project.ralph("revert", "US-1")
    assert project.read(name) == text


@pytest.mark.long
def test_a_revert_takes_out_every_commit_of_the_task_or_changes_nothing(project):
    project.write("shared.txt", "a\n1\n2\n3\n4\nz\n")
    project.prd(story(1), story(2))
    project.edits(
        {"shared.txt": "A\n1\n2\n3\n4\nz\n"},
        {"shared.txt": "A\n1\n2\n3\n4\nZ\n"},
        {"shared.txt": "A\n1\n2\n3\n4\nZZ\n", "new.txt": "x"},
    )
    project.ralph("run")
    project.ralph("redo", "US-1", "More")
    project.ralph("resume")

    def refusal(task):
        before = project.checkout(), project.git("for-each-ref"), project.json("status")
        error = project.json("revert", task, status=2)["error"]
        assert (project.checkout(), project.git("for-each-ref"), project.json("status")) == before
        assert error["code"] == "conflict"
        return error["message"]

    project.git("switch", "-q", "main")
    assert "ralph redo US-2" in refusal("US-2")
    project.git("switch", "-q", "ralph/work")
    project.write("new.txt", "my edit")
    assert "new.txt" in refusal("US-1")
    project.git("checkout", "new.txt")
    project.ralph("revert", "US-1")
    assert (project.read("shared.txt"), project.has("new.txt")) == ("a\n1\n2\n3\n4\nZ\n", False)


@pytest.mark.long
def test_neither_an_agent_nor_a_check_can_rework_its_own_job(project):
    def trying(command):
        return f'EDITOR=true python3 -m ralph {command} --workspace "$CHECKOUT" --json >> "$OUT/said"'

    project.prd(checked(1))
    project.agent("; ".join([*map(trying, ("skip US-1", "revert US-1", "edit", "pr")), "finish"]))
    project.ralph("run", "--gate-cmd", f"{trying('redo US-1')}; {trying('clean --force')}; true")
    assert (project.out / "said").read_text().count("not_allowed") == 6


@pytest.mark.long
def test_a_gate_that_fails_after_a_revert_is_not_repaired_by_bringing_the_work_back(project):
    project.prd(checked(1), story(2, validateCommands=["test -f US-1.txt -a -f US-2.txt"]))
    project.agent("[ $T = TASK-001 ] && block; finish")
    project.ralph("run")
    project.ralph("revert", "US-1")
    project.ralph("resume", status=3)
    assert "on purpose: US-1 - Story 1" in project.prompt("TASK-001")


def test_under_worktree_the_users_branch_is_not_moved_to_head_and_gets_the_last_tick(project):
    project.prd(checked(1))
    project.git("branch", "ralph/work")
    project.commit("only for main")
    project.agent("block")
    project.ralph("run", "--worktree", status=3)
    project.ralph("skip", "US-1", "--done")
    assert (project.json("resume")["unchecked_commits"], ticks(project), project.slots_in_use) == ([], [True], [])
    assert "only for main" not in project.git("log", "--format=%s", "ralph/work")


def test_open_follow_ups_go_with_a_reverted_task(project):
    project.write("spec.txt", "A shop")
    project.commit()
    plan = json.dumps({"phases": [{"tasks": [{"id": "A", "title": "A cart"}]}]})
    project.agent("""finish '"follow_up_tasks": ["More"]'""", plan=f"reply '{plan}'")
    project.ralph("run", "spec.txt", "--plan", "--max-iterations", 1, status=4)
    project.ralph("revert", "A")
    assert [status for status, _ in tasks(project.json("resume"))] == ["cancelled"] * 2
