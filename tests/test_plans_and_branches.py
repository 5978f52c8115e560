"""Which branch a plan gets, and a plan that one of its tasks moves."""

import shutil

import pytest

PLAN = "# Export\n\n### Task 1: Write it\n- [ ] write\n\n### Task 2: Wrap up\n- [ ] move this plan\n"
MOVE = "mkdir done; mv plan.md done/"


def two_features(project, title):
    for name in ("cart", "login"):
        project.write(f"{name}/tasks.md", f"{title}- [ ] Build the {name}\n- [ ] Polish the {name}\n")
    project.commit()
    project.agent('echo x > "$$.txt"; answer completed')


@pytest.mark.long
@pytest.mark.parametrize(
    ("title", "name", "has_records"),
    [("", "tasks-md", True), ("# Implementation Plan\n", "implementation-plan", False)],
)
def test_two_files_with_one_title_get_a_branch_each_and_keep_it(project, title, name, has_records):
    two_features(project, title)
    for status in (4, 0):
        for feature, branch in (("cart", f"ralph/{name}"), ("login", f"ralph/{name}-2")):
            assert project.json("run", f"{feature}/tasks.md", "--max-iterations", 1, status=status)["branch"] == branch
            project.git("checkout", "-q", "main")
            if not has_records:
                shutil.rmtree(project.path / ".ralph-cache")
    assert project.git("rev-list", "--count", f"main..ralph/{name}-2") == "2"


def test_a_job_that_has_not_begun_has_its_branch_already(project):
    two_features(project, "")
    views = [project.json("start", "--tasks", f"{name}/tasks.md") for name in ("cart", "login")]
    assert [view["branch"] for view in views] == ["ralph/tasks-md", "ralph/tasks-md-2"]


@pytest.mark.parametrize(
    ("mode", "is_tracked", "mover"),
    [((), False, 1), (("--in-place",), True, 1), (("--no-commit",), True, 2), (("--worktree",), False, 2)],
)
def test_a_plan_that_a_task_moves_ends_up_there_alone_and_ticked(project, mode, is_tracked, mover):
    project.commit()
    project.write("plan.md", PLAN)
    if is_tracked:
        project.commit()
    project.agent(f"case $T in *{mover}) {MOVE};; esac; finish")
    project.ralph("run", "plan.md", *mode, "--max-iterations", 1, status=4)
    view = project.json("run", "plan.md" if project.has("plan.md") else "done/plan.md")
    assert len(list(project.job.parent.iterdir())) == 1
    assert [flag for task in view["tasks"] for flag in task["flags"]] == []
    if "--worktree" in mode:
        assert project.has("plan.md")
        project.git("clean", "-fq", "plan.md")
        project.git("checkout", "-q", "ralph/export")
    assert (project.has("plan.md"), project.read("done/plan.md")) == (False, PLAN.replace("[ ]", "[x]"))
    if "--no-commit" not in mode:
        assert project.git("status", "--porcelain", "--branch") == "## ralph/export"


@pytest.mark.parametrize("command", ["cp plan.md copy.md", "rm plan.md; echo '- [ ] other' > copy.md"])
def test_a_copy_or_a_deletion_is_no_move(project, command):
    project.write("plan.md", PLAN)
    project.commit()
    project.agent(f"case $T in *2) {command};; esac; finish")
    project.ralph("run", "plan.md")
    assert project.git("show", "HEAD:plan.md") == PLAN.replace("[ ]", "[x]").strip()


def test_the_task_that_moved_a_plan_can_be_reverted(project):
    project.write("plan.md", PLAN)
    project.commit()
    project.agent(f"case $T in *2) {MOVE};; esac; finish")
    project.ralph("revert", project.json("run", "plan.md")["tasks"][1]["id"])
    assert (project.has("plan.md"), project.read("done/plan.md")) == (False, PLAN.replace("[ ]", "[x]", 1))


@pytest.mark.parametrize("step", ["lander.Lander._complete", "branch.Branch._move"])
def test_a_kill_while_a_plan_moves_loses_nothing(project, step):
    project.write("plan.md", PLAN)
    project.commit()
    project.agent(f"case $T in *1) {MOVE}; echo Remark >> done/plan.md;; esac; finish")
    imports = "import os; from ralph.loop import land as lander; from ralph.workspace import checkout as branch"
    project.patch(f"{imports}; {step} = lambda *arguments: os.kill(os.getpid(), 9)")
    project.ralph("run", "plan.md", status=-9)
    project.patch("")
    project.ralph("resume")
    assert (project.has("plan.md"), project.read("done/plan.md")) == (False, PLAN.replace("[ ]", "[x]"))
    assert (len(project.runs), project.git("status", "--porcelain")) == (2, "")
    assert [path.read_text() for path in project.job.rglob("edited-plan.md")] == [f"{PLAN}Remark\n"]
