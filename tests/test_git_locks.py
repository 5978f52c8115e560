"""Ralph waits for other people's git locks, and never leaves the user a stale index."""

import subprocess

import pytest
from harness import checked, wait_for


def test_a_commit_that_is_open_in_an_editor_keeps_its_lock_and_goes_first(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    project.write("a.txt", "mine\n")
    editor = 'touch "$OUT/go"; until [ -e "$OUT/saved" ]; do sleep 0.1; done; test -e .git/index.lock && echo mine >'
    with project.during_a_run():
        argv = [
            "git",
            "-c",
            "user.name=U",
            "-c",
            "user.email=u@example.com",
            "-c",
            f"core.editor={editor}",
            "commit",
            "-qa",
        ]
        user = subprocess.Popen(argv, cwd=project.path, env=project.env)
        project.wait_until_said("Waiting for git's lock")
        project.signal("saved")
        assert user.wait() == 0
    assert (project.subjects, project.git("status", "--porcelain")) == (["mine", "feat: US-1 - Story 1"], "")
    assert project.git("show", "HEAD:a.txt") == "mine"


@pytest.mark.parametrize("killed", [False, True])
def test_a_lock_of_unknown_origin_is_never_removed(project, killed):
    project.patch("from ralph.workspace import git_locks; git_locks.PATIENCE_SECONDS = 0.3")
    project.prd(checked(1))
    project.agent(f"touch .git/index.lock; {'once kill && kill -9 $PPID;' if killed else ''} finish")
    if killed:
        project.ralph("run", status=-9)
    assert "index.lock exists, and is not Ralph's to remove" in project.json("run", status=3)["blocked_reason"]
    assert (project.has(".git/index.lock"), project.subjects, project.ticks()) == (True, [], [False])


def test_the_lock_of_an_agents_git_that_died_with_the_runner_is_removed(project):
    project.prd(checked(1))
    project.hook("pre-commit", '[ -n "$RUNNER" ] && kill -9 $PPID $RUNNER; true')
    project.agent("[ $A = 1 ] && RUNNER=$PPID agent_commit -qa --allow-empty -m x; finish")
    project.ralph("run", status=-9)
    assert project.has(".git/index.lock")
    project.ralph("resume")
    assert project.subjects == ["feat: US-1 - Story 1"]


@pytest.mark.parametrize("hook", ["pre-commit", "post-commit"])
def test_a_commit_of_the_users_after_a_kill_in_mid_landing_does_not_undo_the_task(project, hook):
    project.prd(checked(1))
    project.hook(hook, 'touch "$OUT/in-hook"; sleep 600')
    runner = project.spawn("run")
    project.wait_for("in-hook")
    runner.kill()
    runner.wait()
    wait_for(lambda: not project.has(".git/index.lock"))
    project.hook(hook, "true")
    project.write("mine.txt", "mine\n")
    project.git("add", "mine.txt")
    project.git("commit", "-qm", "mine")
    assert project.git("show", "HEAD:US-1.txt") == "US-1"
    project.ralph("resume")
    assert (sorted(project.subjects), project.runs) == (["feat: US-1 - Story 1", "mine"], ["work US-1 1"])
    assert (project.ticks(), project.git("status", "--porcelain")) == ([True], "")


def test_what_a_hook_formats_is_in_the_users_index_too(project):
    project.prd(checked(1))
    project.hook("pre-commit", "echo formatted >> US-1.txt; git add US-1.txt")
    project.ralph("run")
    assert (project.git("show", "HEAD:US-1.txt"), project.git("status", "--porcelain")) == ("US-1\nformatted", "")
