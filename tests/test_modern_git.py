"""git as it is today. `make test-new-git` runs these with a git that has all of it."""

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


@pytest.mark.parametrize("slots", [1, 2])
def test_a_ref_lock_of_an_agents_killed_git_is_removed(repository, slots):
    repository.prd(checked(1))
    repository.hook("reference-transaction", '[ -n "$RALPH_ROLE" ] && [ "$1" = prepared ] && kill -9 $PPID; true')
    repository.agent("agent_commit -q --allow-empty -m x; finish")
    repository.ralph("run", "--parallel", slots)
    assert (repository.subjects, list(repository.path.glob(".git/**/*.lock"))) == (["feat: US-1 - Story 1"], [])


def config_hook(project, event, command):
    project.git("config", f"hook.my.{event}-hook.event", event)
    project.git("config", f"hook.my.{event}-hook.command", f"sh -c '{command}'")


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


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("rename", ["git mv", "mv"])
def test_a_rename_that_changes_only_letter_case_is_committed(project, rename, slots):
    project.write("readme.md", "text\n")
    project.write("docs/a.md", "text\n")
    project.prd(story(1))
    project.git("config", "core.ignorecase", "true")
    project.agent(
        f"[ $A = 1 ] && {{ {rename} readme.md README.md; {rename} docs d; {rename} d Docs; answer failed; exit; }}; answer completed"
    )
    assert project.json("run", "--parallel", slots)["tasks"][0]["flags"] == []
    assert project.git("ls-tree", "-r", "--name-only", "HEAD").split() == [
        "Docs/a.md",
        "README.md",
        "prd.json",
        "progress.txt",
    ]
    assert project.git("status", "--porcelain") == ""
