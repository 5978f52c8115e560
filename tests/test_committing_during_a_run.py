"""The user's commits stay, whenever they are made. An agent's commits count only by their files."""

import pytest
from harness import APPROVE, checked, story

FEAT = "feat: US-1 - Story 1"
OWN_COMMIT = "echo half > half.txt; git add half.txt; agent_commit -qm wip"
PAUSE = 'touch "$OUT/began"; await go'


def commit_file(project, name, content="mine\n"):
    project.write(name, content)
    project.git("add", name)
    project.git("commit", "-qm", name)
    return project.git("rev-parse", "HEAD")


def commit_on_main(project, name, content="upstream\n"):
    other = project.top / "other"
    project.git("worktree", "add", "-q", str(other), "main")
    (other / name).write_text(content)
    project.git("-C", str(other), "add", name)
    project.git("-C", str(other), "commit", "-qm", name)
    project.git("worktree", "remove", str(other))


def assert_landed_on_top(project, *names):
    assert project.files_in() == ["US-1.txt", *names, "prd.json", "progress.txt"]
    assert project.git("status", "--porcelain") == ""


def test_the_task_lands_as_one_commit_after_the_users_and_what_they_staged_stays_staged(project):
    project.prd(checked(1))
    with project.during_a_run(agent=f"{PAUSE}; {OWN_COMMIT}; git status; finish"):
        mine = commit_file(project, "mine.txt")
        project.write("staged.txt", "mine\n")
        project.git("add", "staged.txt")
    assert (project.subjects, project.git("rev-parse", "HEAD^")) == (["mine.txt", FEAT], mine)
    assert project.files_in() == ["US-1.txt", "half.txt", "prd.json", "progress.txt"]
    assert project.git("status", "--porcelain") == "A  staged.txt"


@pytest.mark.parametrize("how", ["pull -q --rebase . main", "pull -q --no-rebase --no-edit . main"])
def test_a_pull_or_a_rebase_during_a_run(project, how):
    project.prd(checked(1))
    own_commit = OWN_COMMIT if "--no-rebase" not in how else "echo half > half.txt"
    with project.during_a_run(agent=f"{own_commit}; {PAUSE}; finish"):
        commit_on_main(project, "upstream.txt")
        project.git(*how.split())
    assert (project.subjects, project.read("upstream.txt")) == ([FEAT], "upstream\n")
    assert_landed_on_top(project, "half.txt")


def test_commits_that_the_agent_drops_stay(project):
    project.prd(checked(1))
    commit_file(project, "before.txt")
    with project.during_a_run(agent=f"{PAUSE}; git reset -q --hard HEAD~2; finish"):
        mine = commit_file(project, "during.txt")
    assert (project.git("rev-parse", "HEAD^"), project.has("before.txt"), project.has("during.txt")) == (
        mine,
        True,
        True,
    )
    assert_landed_on_top(project)


def test_work_is_checked_again_on_a_commit_made_during_its_checks(project):
    project.prd(story(1))
    check = '[ -e "$OUT/go" ] && { test ! -e poison.txt; exit; }; touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.1; done'
    with project.during_a_run("--validate-cmd", check, "--max-retries", "0", agent="finish", status=1):
        commit_file(project, "poison.txt")
    assert project.subjects == ["poison.txt"]


def test_a_commit_made_while_a_plan_is_written_stays(project):
    project.write("spec.md", "Build it.\n")
    project.commit()
    project.agent(plan=f"""{PAUSE}; reply '{{"phases": [{{"title": "P", "tasks": [{{"title": "A"}}]}}]}}'""")
    with project.during_a_run("spec.md", "--plan-only", agent=None):
        mine = commit_file(project, "mine.txt")
    assert (project.git("rev-parse", "HEAD"), project.read("mine.txt"), project.git("status", "--porcelain")) == (
        mine,
        "mine\n",
        "",
    )


def test_a_review_moves_no_ref(project):
    project.prd(checked(1))
    project.agent(review=f"{PAUSE}; {OWN_COMMIT}; {APPROVE}")
    with project.during_a_run("--review", agent=None):
        mine = commit_file(project, "mine.txt")
    assert (project.subjects, project.git("rev-parse", "HEAD^")) == (["mine.txt", FEAT], mine)
    assert_landed_on_top(project)


def test_a_commit_that_a_check_makes_stays_in_the_slot(project):
    project.prd(story(1))
    project.write("mine.txt", "mine\n")
    project.ralph(
        "run", "--validate-cmd", "git add -A; git -c user.name=c -c user.email=c@example.com commit -qm check"
    )
    assert (project.subjects, project.git("status", "--porcelain")) == ([FEAT], "?? mine.txt")
