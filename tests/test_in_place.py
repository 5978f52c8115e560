"""--in-place, and a folder without git: whatever changes during a run is the task's, and nothing is repaired."""

import pytest
from harness import checked, story, wait_for


def test_it_works_in_the_users_folder_and_commits_only_what_changed(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1), checked(2))
    project.write("a.txt", "mine\n")
    project.write("notes.md", "MADE-UP-KEY\n")
    project.hook("pre-commit", 'echo "$PWD" $(git diff --cached --name-only) >> "$OUT/hook"')
    project.ralph("run", "--in-place", "--validate-cmd", "touch leftover")
    assert project.files_in() == ["US-2.txt", "prd.json", "progress.txt"]
    assert project.git("status", "--porcelain") == " M a.txt\n?? leftover\n?? notes.md"
    assert (project.out / "hook").read_text().splitlines()[0] == f"{project.path} US-1.txt prd.json progress.txt"
    assert b"MADE-UP-KEY" not in project.git_bytes("cat-file", "--batch-all-objects", "--batch")


def test_the_users_versions_of_what_a_run_changes_are_kept(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    for name in ("a.txt", "notes.md", ".env"):
        project.write(name, "mine\n")
    project.agent("git checkout -- a.txt; rm notes.md .env; finish")
    [flag] = project.json("run", "--in-place")["tasks"][0]["flags"]
    assert [(project.job / f"kept/{name}.orig").read_text() for name in ("a.txt", "notes.md", ".env")] == ["mine\n"] * 3
    assert ("notes.md" in flag, project.has("notes.md")) == (True, False)


@pytest.mark.long
def test_the_work_of_a_stuck_task_leaves_the_folder_and_comes_back(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1), story(2, validateCommands=["test -f US-2.txt && ! grep half a.txt"]))
    project.write("a.txt", "old\nmine\n")
    project.agent("[ $T$A = US-11 ] && { echo half >> a.txt; block; }; finish")
    project.ralph("run", "--in-place", status=3)
    assert (project.read("a.txt"), project.statuses()) == ("old\nmine\n", ["blocked", "completed"])
    assert "unfinished work" in project.ralph("resume", "--no-in-place", status=2).stderr
    project.ralph("resume", status=None)
    assert project.git("show", "HEAD:a.txt") == "old\nmine\nhalf"


def test_work_that_began_in_a_slot_goes_on_in_place(project):
    project.prd(checked(1))
    project.agent('[ $A = 1 ] && { echo half > half.txt; block; }; echo "$PWD" > "$OUT/folder"; finish')
    project.ralph("run", "--parallel", 2, status=3)
    project.ralph("resume", "--in-place")
    assert ("half.txt" in project.files_in(), (project.out / "folder").read_text().strip()) == (True, str(project.path))
    assert (project.git("status", "--porcelain"), project.git("for-each-ref", "refs/ralph")) == ("", "")


def test_no_task_is_worked_on_another_branchs_files(project):
    project.prd(checked(1), checked(2))
    with project.during_a_run("--in-place", status=3):
        project.git("switch", "-q", "main")
    assert (project.runs, project.git("log", "--format=%s", "main")) == (["work US-1 1"], "setup")


def test_an_agent_cannot_tick_or_loosen_a_story(project):
    project.prd(checked(1), checked(2))
    project.agent(
        """[ $T = US-1 ] && edit_json prd.json "s[1]['passes'] = True; s[1]['validateCommands'] = []" && finish; answer completed"""
    )
    project.ralph("run", "--in-place", "--max-retries", 0, status=1)
    assert project.ticks() == [True, False]


def test_a_job_runs_where_git_is_not_installed(folder):
    folder.prd(checked(1), checked(2), commit=False)
    (folder.bin / "git").unlink()
    assert "git init" in folder.ralph("run").stdout
    assert (folder.has("US-2.txt"), folder.ticks()) == (True, [True, True])


def test_a_test_deleted_before_a_kill_is_missed_in_a_folder_without_git(folder):
    folder.write("test_a.sh", "exit 1\n")
    folder.prd(checked(1), commit=False)
    folder.agent("[ $A = 1 ] && { rm test_a.sh; hang; }; finish")
    runner = folder.spawn("run", "--max-retries", "0")
    folder.wait_for("hanging-US-1")
    runner.kill()
    wait_for(lambda: runner.poll() is not None)
    assert ("test_a.sh" in folder.ralph("resume", status=1).stdout, folder.has(".git")) == (True, False)
