"""Sending a task back, taking it out, and what the user does to the branch with git."""

import json

import pytest
from harness import checked, story

MODES = pytest.mark.parametrize(
    "mode", [(), ("--parallel", 2), ("--worktree",)], ids=["checkout", "parallel", "worktree"]
)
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


@MODES
def test_a_completed_job_gets_a_task_back_with_feedback(project, mode):
    project.prd(checked(1), checked(2))
    project.agent(IMPROVE)
    first = project.json("run", *mode)
    tip = project.git("rev-parse", "ralph/work")
    view = project.json("redo", "us-1", "Say `better` too")
    assert (view["status"], tasks(view)) == ("planned", [("pending", False), ("completed", True)])
    view = project.json("resume")
    assert (view["job_id"], tasks(view)) == (first["job_id"], [("completed", True)] * 2)
    assert "Say `better` too" in project.prompt("US-1", 2)
    assert f"committed ({first['tasks'][0]['commit'][:12]})" in project.prompt("US-1", 2)
    assert (project.git("rev-parse", "ralph/work^"), on_branch(project, "US-1.txt")) == (tip, "US-1\nbetter")
    assert (ticks(project), view["unchecked_commits"], project.git("status", "--porcelain")) == ([True] * 2, [], "")


def test_a_redo_reaches_a_job_that_is_running_and_reopens_an_earlier_phase(project):
    phases = [{"name": name, "userStories": [checked(number)]} for number, name in enumerate("AB", 1)]
    project.write("prd.json", {"branchName": "ralph/work", "phases": phases})
    project.commit()
    with project.during_a_run(agent=f'[ $T = US-2 ] && touch "$OUT/began" && await go; {IMPROVE}'):
        assert "is being worked" in project.ralph("redo", "US-2", status=2).stderr
        project.ralph("redo", "US-1", "Again")
    assert project.runs == ["work US-1 1", "work US-2 1", "work US-1 2"]


@MODES
def test_a_revert_takes_the_work_out_in_a_new_commit_and_the_task_stays_skipped(project, mode):
    project.prd(checked(1), checked(2, dependsOn=["US-1"]), checked(3, dependsOn=["US-2"]))
    project.ralph("run", *mode)
    project.write("mine.txt", "mine")
    tip, progress = project.git("rev-parse", "ralph/work"), on_branch(project, "progress.txt")
    view = project.json("revert", "US-1")
    assert (view["dependents"], tasks(view)[0]) == (["US-2", "US-3"], ("cancelled", False))
    assert (project.git("rev-parse", "ralph/work^"), subjects(project)[-1]) == (tip, "revert: take out US-1 - Story 1")
    assert (ticks(project), on_branch(project, "progress.txt")) == ([False, True, True], progress)
    assert ("US-1.txt" in files(project), project.git("status", "--porcelain")) == (False, "?? mine.txt")
    assert (project.slots_in_use, project.git("for-each-ref", "refs/ralph")) == ([], "")
    assert "reverted already" in project.ralph("revert", "US-1", status=2).stderr

    done = project.json("resume")
    assert (done["job_id"], done["status"], done["unchecked_commits"]) == (view["job_id"], "completed", [])
    project.ralph("run", *mode)
    assert len(project.runs) == 3


def test_a_reverted_task_stays_skipped_beside_a_new_story_until_it_is_sent_back(project):
    project.prd(checked(1), checked(2))
    project.ralph("run")
    project.ralph("revert", "US-1")
    project.ralph("resume")
    project.prd(checked(1), checked(2, passes=True), checked(3))
    assert tasks(project.json("run"))[0] == ("cancelled", False)
    project.ralph("redo", "US-1")
    project.ralph("resume")
    assert (project.runs[2:], ticks(project)) == (["work US-3 1", "work US-1 1"], [True] * 3)


def test_a_revert_takes_out_every_commit_of_the_task_and_merges_with_later_edits(project):
    project.write("shared.txt", "a\n1\n2\n3\n4\nz\n")
    project.prd(story(1), story(2))
    project.edits({"shared.txt": "A\n1\n2\n3\n4\nz\n"}, {"shared.txt": "A\n1\n2\n3\n4\nZ\n"}, {"new.txt": "x"})
    project.ralph("run")
    project.ralph("redo", "US-1", "More")
    project.ralph("resume")
    project.ralph("revert", "US-1")
    assert (project.read("shared.txt"), project.has("new.txt")) == ("a\n1\n2\n3\n4\nZ\n", False)


def test_a_conflict_changes_nothing(project):
    project.prd(story(1), story(2))
    project.edits({"shared.txt": "one\n"}, {"shared.txt": "two\n"})
    project.ralph("run")
    project.git("switch", "-q", "main")
    before = project.checkout(), project.git("for-each-ref"), project.json("status")
    refusal = project.json("revert", "US-1", status=2)["error"]
    assert (refusal["code"], "shared.txt" in refusal["message"]) == ("conflict", True)
    assert "First revert US-2" in refusal["message"]
    assert (project.checkout(), project.git("for-each-ref"), project.json("status")) == before


def test_a_revert_leaves_an_uncommitted_edit_alone(project):
    project.prd(checked(1))
    project.ralph("run")
    project.write("US-1.txt", "my edit")
    before = project.checkout()
    assert "uncommitted changes to US-1.txt" in project.ralph("revert", "US-1", status=2).stderr
    assert (project.checkout(), project.statuses(), project.slots_in_use) == (before, ["completed"], [])


@pytest.mark.parametrize(
    ("name", "text", "unticked"),
    [
        ("prd.md", "\ufeff- [ ] US-1: One\r\n- [ ] US-2: Two\r\n", "\ufeff- [ ] US-1: One\r\n- [x] US-2: Two\r\n"),
        ("prd.md", "### US-1: One\n**Status:** todo\n", "### US-1: One\n**Status:** todo\n"),
        (
            "prd.json",
            '[{"id":"US-1","title":"One","status":"pending"}]',
            '[{"id":"US-1","title":"One","status":"pending"}]',
        ),
    ],
)
def test_a_revert_unticks_every_form_also_in_an_untracked_file(project, name, text, unticked):
    project.commit()
    project.write(name, text)
    project.ralph("run", name)
    project.ralph("revert", "US-1")
    assert project.read(name) == unticked
    assert project.json("run", name)["tasks"][0]["status"] == "cancelled"


def test_a_test_that_a_reverted_task_had_turned_green_keeps_the_job_from_completing(project):
    project.use_pytest()
    project.write("calc.py", "N = 1\n")
    project.write("test_calc.py", "import calc\ndef test_ok(): pass\ndef test_n(): assert calc.N == 22\n")
    project.prd(story(1))
    project.edits({"calc.py": "N = 22\n"})
    project.ralph("run")
    project.ralph("revert", "US-1")
    project.agent("block")
    project.ralph("resume", status=3)
    assert "test_calc.py::test_n" in project.prompt("TASK-001")


def test_a_gate_that_fails_after_a_revert_is_not_repaired_by_bringing_the_work_back(project):
    project.prd(checked(1), story(2, validateCommands=["test -f US-1.txt -a -f US-2.txt"]))
    project.agent("[ $T = TASK-001 ] && block; finish")
    project.ralph("run")
    project.ralph("revert", "US-1")
    project.ralph("resume", status=3)
    assert "on purpose: US-1 - Story 1" in project.prompt("TASK-001")


@pytest.mark.parametrize("command", ["redo US-1", "revert US-1", "edit", "pr", "clean --force"])
def test_neither_an_agent_nor_a_check_can_rework_its_own_job(project, command):
    project.prd(checked(1), checked(2))
    trying = f'EDITOR=true python3 -m ralph {command} --workspace "$CHECKOUT" --json >> "$OUT/said"'
    project.agent(f"[ $T = US-2 ] && {trying}; finish")
    project.ralph("run", "--gate-cmd", f"{trying}; true")
    assert (project.out / "said").read_text().count("not_allowed") == 2


def untracked_prd(project, *stories):
    project.write(".gitignore", "prd.json\nprogress.txt\n")
    project.commit()
    project.prd(*stories, commit=False)


def by_hand(project):
    project.git("rm", "-q", "US-1.txt")
    project.commit("tidy up")


UNDOINGS = {
    "revert": lambda project: project.git("revert", "--no-edit", "HEAD~"),
    "by hand": by_hand,
    "rebase": lambda project: project.git("rebase", "-q", "--onto", "HEAD~2", "HEAD~"),
}


@pytest.mark.parametrize("how", UNDOINGS)
def test_a_task_that_the_user_took_out_with_git_is_no_longer_verified(project, how):
    untracked_prd(project, checked(1), checked(2), checked(3, dependsOn=["US-1"]))
    project.ralph("run", "--max-iterations", 2, status=4)
    UNDOINGS[how](project)
    assert tasks(project.json("status"))[:2] == [("cancelled", False), ("completed", True)]
    view = project.json("resume")
    assert (tasks(view)[0], project.ticks()) == (("cancelled", False), [False, True, True])
    assert "These depend on it: US-3" in view["tasks"][0]["flags"][0]


def test_a_revert_of_the_revert_and_a_later_tasks_deletion_take_nothing_out(project):
    untracked_prd(project, story(1), story(2), story(3))
    project.edits({"a": "1"}, {"a": None}, {"c": "3"})
    project.ralph("run", "--validate-cmd", "true")
    project.git("revert", "--no-edit", "HEAD")
    assert tasks(project.json("run"))[2] == ("cancelled", False)
    project.git("revert", "--no-edit", "HEAD")
    assert tasks(project.json("status")) == [("completed", True)] * 3


def test_a_task_is_found_again_after_a_rebase(project):
    project.prd(checked(1), checked(2))
    project.ralph("run")
    project.git("switch", "-q", "main")
    project.write("upstream.txt", "new")
    project.commit()
    project.git("rebase", "-q", "main", "ralph/work")
    assert project.json("status")["tasks"][1]["commit"] == project.git("rev-parse", "HEAD")
    project.ralph("revert", "US-1")
    assert files(project) == ["US-2.txt", "prd.json", "progress.txt", "upstream.txt"]


@pytest.mark.parametrize("merge", [["--squash"], []])
def test_a_branch_that_was_merged_or_is_behind_is_not_built_on_in_silence(project, merge):
    words = "behind main"
    untracked_prd(project, checked(1), checked(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.git("switch", "-q", "main")
    if merge:
        project.git("merge", "-q", "--no-commit", *merge, "ralph/work")
        project.commit("Part one")
    project.write("US-1.txt" if merge else "other.txt", "a later fix")
    project.commit()
    assert words in project.json("status")["notices"][0]
    assert words in project.ralph("resume").stdout.partition("Task 2 of 2")[0]
    assert words in project.summary


def test_under_worktree_a_branch_of_the_users_is_not_moved_to_head(project):
    project.prd(checked(1))
    project.git("branch", "release")
    project.commit("only for main")
    project.ralph("run", "--worktree", "--branch", "release")
    assert project.git("log", "--format=%s", "release").splitlines() == ["feat: US-1 - Story 1", "setup"]


def test_under_worktree_the_tick_of_the_last_accepted_task_is_committed(project):
    project.prd(checked(1), checked(2))
    project.agent("[ $T = US-1 ] && finish; block")
    project.ralph("run", "--worktree", status=3)
    project.ralph("skip", "US-2", "--done")
    assert (project.json("resume")["unchecked_commits"], ticks(project), project.slots_in_use) == ([], [True, True], [])


def test_work_that_a_reset_dropped_is_gone_also_where_tasks_share_a_file(project):
    untracked_prd(project, story(1), story(2), story(3))
    project.agent("echo $T >> shared.txt; answer completed")
    project.ralph("run", "--validate-cmd", "true")
    project.git("reset", "-q", "--hard", "HEAD~2")
    assert tasks(project.json("status")) == [("completed", True), ("cancelled", False), ("completed", False)]


def test_a_task_whose_second_commit_is_dropped_is_unverified(project):
    project.prd(checked(1))
    project.agent(IMPROVE)
    project.ralph("run")
    project.ralph("redo", "US-1")
    project.ralph("resume")
    project.git("reset", "-q", "--hard", "HEAD~")
    assert tasks(project.json("status")) == [("completed", False)]


def test_neither_a_squash_nor_a_rename_takes_work_out(project):
    untracked_prd(project, story(1), story(2))
    project.agent("echo $T >> shared.txt; finish")
    project.ralph("run", "--validate-cmd", "true")
    project.git("mv", "shared.txt", "renamed.txt")
    project.git("mv", "US-1.txt", "first.txt")
    project.commit()
    assert tasks(project.json("status")) == [("completed", True)] * 2
    project.git("reset", "-q", "--hard", "HEAD~")
    project.git("reset", "-q", "--soft", "main")
    project.commit("All in one")
    assert tasks(project.json("status")) == [("completed", False)] * 2


def test_a_new_job_does_not_take_a_task_for_done_that_the_user_reverted_with_git(project):
    untracked_prd(project, checked(1))
    project.ralph("run")
    project.git("revert", "--no-edit", "HEAD")
    project.prd(checked(1, passes=True), checked(2), commit=False)
    assert (tasks(project.json("run")), project.ticks()) == ([("cancelled", False), ("completed", True)], [False, True])


def test_a_redo_after_a_git_revert_leaves_no_stale_flag(project):
    untracked_prd(project, checked(1))
    project.ralph("run")
    project.git("revert", "--no-edit", "HEAD")
    project.ralph("redo", "US-1")
    [task] = project.json("resume")["tasks"]
    assert (task["verified"], task["flags"]) == (True, [])


def test_open_follow_ups_go_with_a_reverted_task(project):
    project.write("spec.txt", "A shop")
    project.commit()
    plan = json.dumps({"phases": [{"tasks": [{"id": "A", "title": "A cart"}]}]})
    project.agent("""finish '"follow_up_tasks": ["More"]'""", plan=f"reply '{plan}'")
    project.ralph("run", "spec.txt", "--plan", "--max-iterations", 1, status=4)
    project.ralph("revert", "A")
    assert [status for status, _ in tasks(project.json("resume"))] == ["cancelled"] * 2


@pytest.mark.parametrize("command", [("skip", "US-1"), ("cancel",)])
def test_a_redo_that_is_dropped_leaves_the_task_as_it_was(project, command):
    project.prd(checked(1))
    project.ralph("run")
    project.ralph("redo", "US-1", "Do it another way")
    [task] = project.json(*command)["tasks"]
    assert (task["status"], task["verified"], task["proved"]) == ("completed", True, True)
