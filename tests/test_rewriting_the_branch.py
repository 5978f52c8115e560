"""What the user does to a job's branch with git: a task whose work is gone is never reported as verified."""

import subprocess

import pytest
from harness import checked, story

GONE, UNVERIFIED, VERIFIED = ("cancelled", False), ("completed", False), ("completed", True)
REVERT = "git revert --no-edit"
REBASE = "git switch main; echo x > new.txt; git add new.txt; git commit -m new; git rebase main ralph/work"
# US-1 adds a and b, US-2 and US-3 each add a line to `shared`, and US-4 removes a and b.
DEEDS = {
    "echo x > new.txt; git add new.txt; git commit -m new": [VERIFIED] * 4,
    "echo x >> shared; git commit -am more": [VERIFIED] * 4,
    "git mv shared renamed; git commit -m rename": [VERIFIED] * 4,
    REBASE: [VERIFIED] * 4,
    f"{REVERT} HEAD~": [VERIFIED, VERIFIED, GONE, VERIFIED],
    f"{REVERT} HEAD~; {REBASE}": [VERIFIED, VERIFIED, GONE, VERIFIED],
    f"{REVERT} HEAD~; {REVERT} HEAD": [VERIFIED] * 4,
    "echo US-2 > shared; git commit -am 'by hand'": [VERIFIED, VERIFIED, GONE, VERIFIED],
    "git rebase --onto HEAD~2 HEAD~": [VERIFIED, VERIFIED, GONE, VERIFIED],
    "git reset --hard HEAD~3": [VERIFIED, GONE, UNVERIFIED, GONE],
    "git reset --soft HEAD~3; git commit -m squash": [GONE, UNVERIFIED, UNVERIFIED, UNVERIFIED],
}


def tasks(view):
    return [(task["status"], task["verified"]) for task in view["tasks"]]


def untracked_prd(project, *stories):
    project.write(".gitignore", "prd.json\nprogress.txt\n")
    project.commit()
    project.prd(*stories, commit=False)


@pytest.mark.long
def test_status_tells_what_is_left_of_each_task(project):
    untracked_prd(project, *map(story, (1, 2, 3, 4)))
    project.agent("case $T in US-1) touch a b;; US-4) rm a b;; *) echo $T >> shared;; esac; answer completed")
    project.ralph("run", "--validate-cmd", "true")
    project.git("config", "user.name", "User")
    project.git("config", "user.email", "user@example.com")
    main, tip = project.git("rev-parse", "main", "HEAD").split()
    found = {}
    for deed in DEEDS:
        subprocess.run(["sh", "-ec", deed], **project.as_account(), check=True, capture_output=True)
        found[deed] = tasks(project.json("status"))
        project.git("reset", "-q", "--hard", tip)
        project.git("branch", "--force", "main", main)
    assert found == DEEDS


@pytest.mark.long
def test_a_job_goes_on_without_a_reverted_task_until_it_is_sent_back(project):
    untracked_prd(project, checked(1), checked(2, dependsOn=["US-1"]))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.git("revert", "--no-edit", "HEAD")
    view = project.json("resume")
    assert (tasks(view), project.ticks()) == ([GONE, VERIFIED], [False, True])
    assert "US-2" in view["tasks"][0]["flags"][0]
    project.ralph("redo", "US-1")
    view = project.json("resume")
    assert (tasks(view), view["tasks"][0]["flags"]) == ([VERIFIED] * 2, [])


def test_a_new_job_does_not_take_a_reverted_task_for_done(project):
    untracked_prd(project, checked(1))
    project.ralph("run")
    project.git("revert", "--no-edit", "HEAD")
    project.prd(checked(1, passes=True), checked(2), commit=False)
    assert (tasks(project.json("run")), project.ticks()) == ([GONE, VERIFIED], [False, True])


@pytest.mark.long
def test_a_task_that_lost_one_of_its_commits_is_unverified_until_it_lands_again(project):
    project.prd(checked(1))
    project.agent("echo $A >> $T.txt; answer completed")
    project.ralph("run")
    project.ralph("redo", "US-1")
    project.ralph("resume")
    project.git("reset", "-q", "--hard", "HEAD~")
    assert tasks(project.json("status")) == [UNVERIFIED]
    project.ralph("redo", "US-1")
    assert tasks(project.json("resume")) == [VERIFIED]


@pytest.mark.long
def test_a_branch_that_is_behind_says_so_and_keeps_its_tasks_through_a_rebase(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.git("switch", "-q", "main")
    project.write("upstream.txt", "new")
    project.commit()
    assert "1 commit behind main" in project.json("status")["notices"][0]
    assert "1 commit behind main" in project.ralph("resume").stdout
    project.git("rebase", "-q", "main", "ralph/work")
    assert project.json("status")["tasks"][1]["commit"] == project.git("rev-parse", "HEAD")
    project.ralph("revert", "US-1")
    assert project.git("ls-files").split() == ["US-2.txt", "prd.json", "progress.txt", "upstream.txt"]
