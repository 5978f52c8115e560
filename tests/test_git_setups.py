"""Repositories in every state, and git as it is today. `make test-new-git` runs these with a git that has all of it."""

import re
import subprocess

import pytest
from harness import checked, story

GIT_VERSION = tuple(map(int, re.findall(r"\d+", subprocess.check_output(["git", "--version"], text=True))[:2]))
needs_reftable = pytest.mark.skipif(GIT_VERSION < (2, 45), reason="reftable came with git 2.45")
needs_config_hooks = pytest.mark.skipif(GIT_VERSION < (2, 54), reason="hooks in config came with git 2.54")


@pytest.fixture(params=["files", pytest.param("reftable", marks=needs_reftable)])
def repository(folder, request):
    folder.env["GIT_DEFAULT_REF_FORMAT"] = request.param
    folder.init()
    assert folder.has(".git/reftable") == (request.param == "reftable")
    return folder


def config_hook(project, event, command):
    project.git("config", f"hook.my.{event}-hook.event", event)
    project.git("config", f"hook.my.{event}-hook.command", f"sh -c '{command}'")


def test_git_switch_dash_goes_back_after_a_run(repository):
    repository.prd(checked(1))
    repository.agent("work; git add -A; agent_commit -qm wip; answer completed")
    repository.ralph("run")
    assert repository.subjects == ["feat: US-1 - Story 1"]
    repository.git("switch", "-q", "-")
    assert repository.git("branch", "--show-current") == "main"


@pytest.mark.parametrize("operation", ["cherry-pick", "revert"])
def test_an_unfinished_operation_is_refused(repository, operation):
    repository.prd(checked(1))
    for content in "abc":
        repository.write("a.txt", content)
        repository.commit()
    with pytest.raises(AssertionError, match="could not"):
        repository.git(operation, "HEAD~")
    assert f"{operation} is in progress" in repository.ralph("run", status=2).stderr


def test_a_merge_in_progress_is_refused(project):
    project.prd(checked(1))
    project.write(".git/MERGE_HEAD", project.git("rev-parse", "HEAD"))
    assert "merge is in progress" in project.ralph("run", status=2).stderr


def test_a_ref_lock_of_an_agents_killed_git_is_removed(repository):
    repository.prd(checked(1))
    repository.hook("reference-transaction", '[ -n "$RALPH_ROLE" ] && [ "$1" = prepared ] && kill -9 $PPID; true')
    repository.agent("agent_commit -q --allow-empty -m x; finish")
    repository.ralph("run")
    assert (repository.subjects, list(repository.path.glob(".git/**/*.lock"))) == (["feat: US-1 - Story 1"], [])


def test_an_empty_repository_gets_an_empty_first_commit(project):
    project.prd(checked(1), commit=False)
    project.ralph("run")
    assert (project.files_in("main"), project.files_in(), project.ticks()) == ([], ["US-1.txt"], [True])


def test_a_detached_head_is_branched_from_whatever_git_variables_are_inherited(project):
    project.prd(checked(1))
    project.git("checkout", "-q", "--detach")
    project.env.update(GIT_DIR=str(project.top / "nowhere"), GIT_INDEX_FILE=str(project.top / "index"))
    project.ralph("run")
    del project.env["GIT_DIR"], project.env["GIT_INDEX_FILE"]
    assert (project.git("branch", "--show-current"), len(project.subjects)) == ("ralph/work", 1)


def test_a_switch_that_would_clash_is_refused_before_any_run(project):
    project.prd(checked(1))
    project.git("checkout", "-qb", "ralph/work")
    project.write("a.txt", "branch")
    project.commit()
    project.git("checkout", "-q", "main")
    project.write("a.txt", "mine")
    assert "a.txt" in project.ralph("run", status=2).stderr
    assert (project.runs, project.read("a.txt")) == ([], "mine")


def test_a_branch_that_another_worktree_has_is_refused(project):
    project.prd(checked(1))
    other = project.top / "other"
    project.git("worktree", "add", "-q", "-b", "ralph/work", str(other))
    project.ralph("run", status=2)
    assert project.git("-C", str(other), "status", "--porcelain") == ""


def test_an_old_branch_cannot_pass_a_new_prd_off_as_done(project):
    project.prd(checked(1))
    project.ralph("run")
    project.git("checkout", "-q", "main")
    project.prd(story(1, title="Something new"))
    assert "lacks US-1" in project.ralph("run", status=2).stderr


def test_a_subfolder_is_a_workspace_and_the_users_edits_above_it_stay(project):
    project.write("top.txt", "old\n")
    project.prd(checked(1), name="app/prd.json")
    project.write("top.txt", "mine\n")
    project.agent("git reset -q --hard; finish")
    project.ralph("run", "--workspace", "app")
    assert project.read("top.txt") == "mine\n"


@needs_config_hooks
def test_a_pre_commit_hook_in_config_is_a_failed_check(project):
    project.prd(checked(1))
    config_hook(project, "pre-commit", "test -f formatted || { echo run the formatter; exit 1; }")
    project.agent("[ $A = 2 ] && touch formatted; finish")
    assert project.json("run")["retry_counts"] == {"US-1": 1}
    assert "run the formatter" in project.prompt("US-1", 2)


@needs_config_hooks
def test_hooks_in_config_run_for_the_commit_alone(project):
    project.prd(checked(1))
    project.write("mine.txt", "mine\n")
    config_hook(project, "pre-commit", "git add -A; echo pre-commit >> $OUT/hooks")
    config_hook(project, "post-checkout", "echo post-checkout >> $OUT/hooks")
    project.ralph("run", "--parallel", 2)
    assert ((project.out / "hooks").read_text(), project.git("status", "--porcelain")) == (
        "pre-commit\n",
        "?? mine.txt",
    )
