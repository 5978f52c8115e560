"""The user goes on using the repository: during a run or a wait, and between calls."""

import pytest
from harness import APPROVE, checked, story

LIMITED_ONCE = f'once limit && {{ touch "$OUT/limited"; exit 75; }}; {APPROVE}'


def waiting_for_the_reviewer(project):
    project.agent(review=LIMITED_ONCE)
    runner = project.spawn("run", "--review")
    project.wait_until_said("Waiting")
    return runner


def test_a_commit_made_while_the_review_waits_is_not_reverted(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    runner = waiting_for_the_reviewer(project)
    project.write("a.txt", "my fix\n")
    project.write("mine.txt", "mine\n")
    project.git("add", "a.txt", "mine.txt")
    project.git("commit", "-qm", "mine")
    assert runner.wait(60) == 0
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


def test_a_switch_while_the_review_waits_puts_no_commit_on_main(project):
    project.prd(checked(1))
    runner = waiting_for_the_reviewer(project)
    project.git("checkout", "-q", "main")
    runner.wait(60)
    assert project.git("log", "--format=%s", "main") == "setup"


@pytest.mark.parametrize("branch", ["ralph/work", "main"])
def test_resuming_from_main_after_a_kill_leaves_the_users_commit_alone(project, branch):
    kill_during_the_first_attempt(project)
    project.git("checkout", "-q", branch)
    project.write("fix.txt", "mine\n")
    project.commit("my fix")
    project.git("checkout", "-q", "main")
    project.ralph("resume")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]
    assert (project.has("fix.txt"), project.git("status", "--porcelain")) == (branch != "main", "")


def block_the_job(project, how):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    if how == "commit-msg":
        project.hook("commit-msg", 'test -e "$OUT/fixed"')
        project.ralph("run", status=3)
    else:
        project.agent(review=f'test -e "$OUT/fixed" || exit 75; {APPROVE}')
        project.ralph("run", "--review", "--max-wait", 1, status=3)
    project.signal("fixed")


def kill_during_the_first_attempt(project):
    project.prd(checked(1))
    project.agent("[ $A = 1 ] && hang; finish")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    runner.kill()
    runner.wait()


@pytest.mark.parametrize("how", ["commit-msg", "max-wait"])
def test_what_the_user_writes_while_the_job_is_blocked_stays_theirs(project, how):
    block_the_job(project, how)
    project.write("private-notes.txt", "mine\n")
    project.write("a.txt", "mine\n")
    project.ralph("resume")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


def test_an_edit_committed_on_main_is_not_dropped_by_the_switch(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.git("checkout", "-q", "main")
    project.prd(checked(1), story(2, validateCommands=["false"], acceptanceCriteria=["new rule"]))
    project.ralph("run", "--max-retries", 0, status=1)
    assert ("new rule" in project.prompt("US-2"), project.ticks()) == (True, [True, False])


def test_a_branch_that_another_worktree_has_is_refused(project):
    project.prd(checked(1))
    other = project.top / "other"
    project.git("worktree", "add", "-q", "-b", "ralph/work", str(other))
    project.ralph("run", status=2)
    assert project.git("-C", str(other), "status", "--porcelain") == ""


@pytest.mark.parametrize("kind", ["file", "link", "ignored"])
def test_a_users_file_where_the_task_wants_a_folder_survives(project, kind):
    project.prd(story(1))
    project.write(".git/info/exclude", "/notes\n!/notes/\n" if kind == "ignored" else "")
    path = project.path / "notes"
    with project.during_a_run(agent='touch "$OUT/began"; await go; mkdir notes; echo x > notes/a.md; finish'):
        path.symlink_to(project.out) if kind == "link" else path.write_text("my only copy\n")
    assert (path.is_symlink() if kind == "link" else path.is_file(), (project.out / "a.md").exists()) == (True, False)
    assert project.git("show", "ralph/work:notes/a.md") == "x"


def test_ticks_made_on_the_agents_own_branch_are_undone(project):
    project.prd(checked(1), checked(2))
    project.agent(
        """once away && git checkout -qb away && edit_json prd.json "[x.update(passes=True) for x in s]"; block"""
    )
    project.ralph("run", status=3)
    project.ralph("resume", status=3)
    assert project.ticks() == [False, False]


def test_a_finished_file_run_again_from_main_shows_the_report(project):
    project.prd(checked(1))
    first = project.json("run")["job_id"]
    project.git("checkout", "-q", "main")
    assert (project.json("run")["job_id"], project.git("branch", "--show-current")) == (first, "main")
    assert project.json("run", "--gate-cmd", "true")["job_id"] != first


def test_a_deleted_branch_is_mentioned(project):
    project.prd(checked(1), commit=False)
    project.ralph("run")
    project.git("checkout", "-q", "main")
    project.git("branch", "-D", "ralph/work")
    assert "The branch ralph/work is gone" in project.ralph("run").stdout
