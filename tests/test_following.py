"""The checkout follows the job's branch if it can, and the job never waits for it."""

import json

import pytest
from harness import checked, story, wait_for

EDITING = 'touch "$OUT/began"; await go; echo "$T" >> shared.txt; finish'


def on(project):
    return project.git("branch", "--show-current")


@pytest.fixture
def shop(project):
    project.write("shared.txt", "old\n")
    project.write("other.txt", "old\n")
    project.prd(checked(1), checked(2))
    project.patch("from ralph.workspace import checkout; checkout.PATIENCE_SECONDS = 0.3")
    return project


def test_what_the_user_writes_during_a_run_is_neither_committed_nor_wiped(shop):
    with shop.during_a_run(agent='touch "$OUT/began"; await go; git checkout -- .; git clean -fdxq; finish'):
        shop.write("other.txt", "mine\n")
        shop.write("key.json", "secret\n")
    assert (on(shop), shop.git("status", "--porcelain")) == ("ralph/work", " M other.txt\n?? key.json")
    assert shop.git("diff", "--name-only", "main", "HEAD").split() == [
        "US-1.txt",
        "US-2.txt",
        "prd.json",
        "progress.txt",
    ]


def test_the_job_goes_on_when_the_user_switches_away(shop):
    with shop.during_a_run():
        shop.git("switch", "-qc", "hotfix", "main")
        before = shop.checkout()
    assert (shop.checkout()[:2], shop.ticks(), shop.has("US-1.txt")) == (before[:2], [False, False], False)
    assert shop.git("show", "ralph/work:progress.txt").count("Outcome: completed") == 2
    assert "git merge ralph/work" in shop.summary


@pytest.mark.parametrize("how", ["edited", "staged", "untracked", "ignored"])
def test_the_checkout_steps_off_instead_of_touching_a_file_of_the_users(shop, how):
    name = "shared.txt" if how in ("edited", "staged") else "US-1.txt"
    if how == "ignored":
        name = "built.txt"
        shop.write(".gitignore", f"{name}\n")
        shop.commit()
    with shop.during_a_run(agent=f": > .gitignore; echo theirs > built.txt; {EDITING}"):
        shop.write(name, "mine\n")
        if how == "staged":
            shop.git("add", name)
            shop.write(name, "old\n")
        status = shop.git("status", "--porcelain")
    assert (on(shop), shop.git("status", "--porcelain"), shop.ticks()) == ("ralph/work-mine", status, [False, False])
    assert shop.git("show", "ralph/work:shared.txt") == "old\nUS-1\nUS-2"
    assert f"uncommitted changes to {name}" in shop.summary
    assert "git switch ralph/work && git merge ralph/work-mine" in shop.summary


def test_a_later_call_brings_the_checkout_back_once_nothing_is_in_the_way(shop):
    with shop.during_a_run("--max-iterations", 1, agent=EDITING, status=4):
        shop.write("shared.txt", "mine\n")
    shop.git("stash")
    shop.ralph("resume")
    assert (shop.git("branch").split(), shop.ticks()) == (["main", "*", "ralph/work"], [True, True])
    assert "catch up" not in shop.summary


def test_commits_on_the_side_branch_are_left_where_they_are(shop):
    with shop.during_a_run("--max-iterations", 1, agent=EDITING, status=4):
        shop.write("shared.txt", "mine\n")
    shop.commit("mine")
    shop.ralph("resume")
    assert (on(shop), shop.subjects) == ("ralph/work-mine", ["mine"])


def test_a_lock_that_is_not_ralphs_stays_and_holds_nothing_up(shop):
    with shop.during_a_run():
        lock = shop.write(".git/index.lock", "")
    assert (lock.exists(), on(shop), shop.statuses()) == (True, "ralph/work-mine", ["completed"] * 2)


@pytest.mark.parametrize("ending", ["--continue", "--abort"])
def test_a_rebase_that_the_user_leaves_open_takes_no_task_off_the_branch(shop, ending):
    with shop.during_a_run():
        shop.write("other.txt", "mine\n")
        shop.commit("mine")
        shop.git("-c", "sequence.editor=echo break >>", "rebase", "-qi", "main")
    shop.git("rebase", ending)
    assert (on(shop), shop.subjects) == ("ralph/work-mine", ["mine"])
    assert len(shop.git("log", "--format=%s", "main..ralph/work").splitlines()) == 3


def test_another_work_tree_that_has_the_branch_follows_it(shop):
    with shop.during_a_run("--worktree"):
        shop.git("worktree", "add", "-q", str(shop.top / "second"), "ralph/work")
    assert ((shop.top / "second/US-2.txt").exists(), shop.git("-C", "../second", "status", "-s")) == (True, "")


def test_what_a_hook_formats_is_in_the_users_index_too(project):
    project.prd(checked(1))
    project.hook("pre-commit", "echo formatted >> US-1.txt; git add US-1.txt")
    project.ralph("run")
    assert (project.git("show", "HEAD:US-1.txt"), project.git("status", "--porcelain")) == ("US-1\nformatted", "")


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("options", [(), ("--worktree",)])
def test_an_edit_to_the_task_file_counts_at_once_and_is_never_undone(project, options, commits):
    project.prd(checked(1), checked(2), checked(3))
    with project.during_a_run(*options):
        project.prd(checked(1), checked(2, description="Use Postgres"), commit=commits)
    stories = json.loads(project.git("show", "ralph/work:prd.json"))["userStories"]
    assert [(each["id"], each["passes"]) for each in stories] == [("US-1", True), ("US-2", True)]
    assert ("Use Postgres" in project.prompt("US-2"), "Use Postgres" in project.read("prd.json")) == (True, True)
    assert project.runs == ["work US-1 1", "work US-2 1"]


def test_a_story_that_is_changed_while_it_is_worked_goes_to_an_agent_again(project):
    project.prd(checked(1))
    with project.during_a_run(agent='[ $A = 1 ] && { touch early "$OUT/began"; hang; }; finish'):
        project.prd(checked(1, description="Use Postgres"), commit=False)
    assert ("Use Postgres" in project.prompt("US-1", 2), project.has("early")) == (True, True)
    assert project.json("status")["retry_counts"] == {"US-1": 0}


def test_a_task_file_that_is_half_typed_is_not_written_over(shop):
    with shop.during_a_run():
        shop.write("prd.json", '{"userStories": [')
    assert (shop.read("prd.json"), shop.statuses()) == ('{"userStories": [', ["completed"] * 2)
    assert "Flag" not in shop.summary


def test_the_start_names_what_is_uncommitted(shop):
    shop.write("other.txt", "mine\n")
    shop.write("notes.md", "mine\n")
    [notice] = shop.json("run", "--detach")["notices"]
    assert all(text in notice for text in ("changes to other.txt", "notes.md", "Commit what they should build on"))
    wait_for(lambda: shop.json("status")["status"] == "completed")


def test_with_commits_off_a_slot_starts_from_the_files_and_verified_work_arrives_uncommitted(project):
    project.write("a.txt", "old\n")
    project.prd(story(1, validateCommands=["grep mine a.txt && grep US-1 new.txt"]), checked(2), checked(3))
    project.write("a.txt", "old\nmine\n")
    project.write("new.txt", "only here\n")
    project.git("add", "a.txt")
    objects = project.git("count-objects")
    project.agent("echo $T >> new.txt; [ $T = US-2 ] && { work; block; }; finish")
    project.ralph("run", "--no-commit", status=3)
    assert (project.read("new.txt"), project.ticks()) == ("only here\nUS-1\nUS-3\n", [True, False, True])
    assert (project.git("diff", "--cached", "--name-only"), project.has("US-2.txt")) == ("a.txt", False)
    assert (project.git("count-objects"), project.git("for-each-ref", "--format=%(refname)")) == (
        objects,
        "refs/heads/main",
    )
    assert "+US-2" in next(project.job.glob("artifacts/*-parked.patch")).read_text()
    assert ("git apply" in project.summary, "+US-2" in project.page()) == (True, True)
    project.agent("finish")
    project.ralph("resume")
    assert project.read("new.txt") == "only here\nUS-1\nUS-3\nUS-2\n"


def test_with_commits_off_an_edit_made_meanwhile_is_merged_and_checked(project):
    project.write("shared.txt", "first\n\n\nlast\n")
    project.commit()
    project.ralph("start", "--title", "Add a line", "--validate-cmd", 'cat shared.txt > "$OUT/checked"')
    project.agent('touch "$OUT/began"; await go; echo new >> shared.txt; answer completed')
    runner = project.spawn("resume")
    project.wait_for("began")
    project.write("shared.txt", "mine\n\n\nlast\n")
    project.signal("go")
    assert runner.wait() == 0
    assert project.read("shared.txt") == (project.out / "checked").read_text() == "mine\n\n\nlast\nnew\n"


def test_a_file_that_the_user_has_deleted_does_not_come_back(shop):
    with shop.during_a_run(agent=EDITING):
        (shop.path / "shared.txt").unlink()
    assert (on(shop), shop.has("shared.txt")) == ("ralph/work-mine", False)
    shop.git("switch", "-qf", "ralph/work")
    assert "catch up" not in shop.ralph("result").stdout
