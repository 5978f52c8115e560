"""Landing parallel work in a workspace that holds more than the branch does."""

import pytest
from harness import APPROVE, checked, story, together


def test_a_parallel_task_can_turn_a_folder_into_a_file(project):
    project.write("config/a", "x")
    project.prd(story(1))
    project.agent("rm -r config; echo x > config; answer completed")
    project.ralph("run", "--parallel", 2)
    assert project.read("config") == "x\n"


def test_a_folder_does_not_silently_replace_a_file_that_landed(project):
    project.prd(story(1), story(2))
    project.agent(f"""{together(2)}
        if [ $T = US-1 ]; then echo x > tool; elif [ $A = 1 ]; then sleep 2; mkdir tool; echo y > tool/main; else work; fi
        answer completed""")
    project.ralph("run", "--parallel", 2, "--validate-cmd", "true")
    assert "tool" in project.git("ls-files").split()


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_a_parallel_landing_spares_local_edits_that_git_is_told_to_overlook(project, flag):
    project.write("settings.ini", "a=1\n")
    project.prd(story(1))
    project.git("update-index", flag, "settings.ini")
    project.write("settings.ini", "a=1\npassword=my-only-copy\n")
    project.agent("echo b=2 >> settings.ini; answer completed")
    project.ralph("run", "--parallel", 2)
    assert "my-only-copy" in project.read("settings.ini")


def test_slots_that_wait_together_count_the_wait_once(project):
    project.prd(checked(1), checked(2))
    project.agent(
        f"{together(2)}; finish",
        review=f'once "limit-$T" && {{ touch "$OUT/r-$T"; await r-US-1; await r-US-2; exit 75; }}; {APPROVE}',
    )
    assert project.json("run", "--parallel", 2, "--review", "--max-wait", 8)["status"] == "completed"


def test_a_skip_during_another_tasks_landing_does_not_respawn_the_agent(project):
    project.prd(checked(1), checked(2))
    project.hook("pre-commit", 'touch "$OUT/landing"; sleep 5')
    project.agent(f"{together(2)}; [ $T = US-2 ] && hang; finish")
    runner = project.spawn("run", "--parallel", "2")
    project.wait_for("landing")
    project.ralph("skip", "US-2")
    runner.wait(60)
    assert len(list((project.job / "runs").iterdir())) == 2


def test_ralphs_own_first_check_does_not_block_a_parallel_landing(project):
    project.write("Makefile", "test:\n\ttouch deps.lock\n")
    project.prd(checked(1))
    project.agent("make test; finish")
    project.ralph("run", "--parallel", 2)
    assert "deps.lock" in project.files_in()


def test_a_refused_parallel_landing_leaves_the_workspace_clean(project):
    project.prd(story(1))
    project.hook("pre-commit", "exit 1")
    project.agent("echo more >> deps.lock; finish")
    project.ralph("run", "--parallel", 2, "--setup-cmd", "echo x > deps.lock", "--max-retries", 0, status=1)
    assert not project.has("deps.lock")


def test_what_no_commit_can_hold_outlives_the_worktree(project):
    project.prd(checked(1))
    project.agent("git init -q web; echo x > web/app.js; echo A=1 > .env.test; finish")
    project.ralph("run", "--parallel", 2, "--setup-cmd", "echo KEY=1 > .env")
    kept = project.job / "artifacts/us-1-attempt-1"
    assert sorted(path.name for path in kept.iterdir()) == [".env.test", "web"]
    assert (kept / "web/app.js").exists()
    assert str(kept) in project.summary


def test_work_lands_outside_the_cone_of_a_sparse_checkout(project):
    project.write("a/a", "old\n")
    project.write("b/b", "old\n")
    project.prd(story(1))
    project.git("sparse-checkout", "set", "--cone", "a")
    project.agent("git sparse-checkout add b; echo new > b/b; answer completed")
    project.ralph("run", "--parallel", 2)
    assert project.git("show", "HEAD:b/b") == "new"
