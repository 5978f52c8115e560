"""The user goes on working. Their checkout follows the job's branch if it can, and the job never waits for it."""

import itertools
import json

import pytest
from harness import APPROVE, Project, checked, story, wait_for

EDITING = 'touch "$OUT/began"; await go; echo "$T" >> shared.txt; finish'

# git and editors replace a file by deleting it first. Here the Nth read after the first agent falls into that gap.
MISSING_ONCE = """
import itertools, os
reads, out = itertools.count(1), os.environ["OUT"]
def miss(event, arguments):
    if event == "open" and str(arguments[0]) == {path!r} and os.path.exists(out + "/began") and next(reads) == {nth}:
        os.mkdir(out + "/missed")
        raise FileNotFoundError(2, "No such file or directory", {path!r})
sys.addaudithook(miss)
"""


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
    shop.hook("pre-commit", "git add -A")
    agent = 'touch "$OUT/began"; await go; git stash -u; git reset --hard; git clean -fdxq; finish'
    with shop.during_a_run("--validate-cmd", "git checkout -q -- other.txt", agent=agent):
        shop.write("other.txt", "staged\n")
        shop.git("add", "other.txt")
        shop.write("other.txt", "mine\n")
        shop.write("key.json", "secret\n")
    assert (on(shop), shop.git("status", "--porcelain")) == ("ralph/work", "MM other.txt\n?? key.json")
    committed = shop.git("diff", "--name-only", "main", "HEAD").split()
    assert committed == ["US-1.txt", "US-2.txt", "prd.json", "progress.txt"]


def test_the_job_goes_on_when_the_user_switches_away(shop):
    with shop.during_a_run():
        shop.git("switch", "-qc", "hotfix", "main")
        before = shop.checkout()
    assert (shop.checkout()[:2], shop.ticks(), shop.has("US-1.txt")) == (before[:2], [False, False], False)
    assert shop.git("show", "ralph/work:progress.txt").count("Outcome: completed") == 2
    assert "git merge ralph/work" in shop.summary


@pytest.mark.parametrize("how", ["staged", "ignored"])
def test_the_checkout_steps_off_instead_of_touching_a_file_of_the_users(shop, how):
    name = "shared.txt"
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
    assert name in shop.summary
    assert "git switch ralph/work && git merge ralph/work-mine" in shop.summary


def test_a_file_that_the_user_has_deleted_does_not_come_back(shop):
    with shop.during_a_run(agent=EDITING):
        (shop.path / "shared.txt").unlink()
    assert (on(shop), shop.has("shared.txt")) == ("ralph/work-mine", False)
    shop.git("switch", "-qf", "ralph/work")
    assert "catch up" not in shop.ralph("result").stdout


@pytest.mark.parametrize("kind", ["link", "ignored"])
def test_a_users_file_where_the_task_wants_a_folder_survives(project, kind):
    project.prd(story(1))
    project.write(".git/info/exclude", "/notes\n!/notes/\n" if kind == "ignored" else "")
    path = project.path / "notes"
    with project.during_a_run(agent='touch "$OUT/began"; await go; mkdir notes; echo x > notes/a.md; finish'):
        path.symlink_to(project.out) if kind == "link" else path.write_text("my only copy\n")
    assert (path.is_symlink() if kind == "link" else path.is_file(), (project.out / "a.md").exists()) == (True, False)
    assert project.git("show", "ralph/work:notes/a.md") == "x"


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


def test_a_rebase_that_the_user_leaves_open_takes_no_task_off_the_branch(shop):
    with shop.during_a_run():
        shop.write("other.txt", "mine\n")
        shop.commit("mine")
        shop.git("-c", "sequence.editor=echo break >>", "rebase", "-qi", "main")
    shop.git("rebase", "--continue")
    assert (on(shop), shop.subjects) == ("ralph/work-mine", ["mine"])
    assert len(shop.git("log", "--format=%s", "main..ralph/work").splitlines()) == 3


def test_another_work_tree_that_has_the_branch_follows_it(shop):
    with shop.during_a_run("--worktree"):
        shop.git("worktree", "add", "-q", str(shop.top / "second"), "ralph/work")
    assert ((shop.top / "second/US-2.txt").exists(), shop.git("-C", "../second", "status", "-s")) == (True, "")


@pytest.mark.parametrize(("options", "commits"), [((), False), (("--worktree",), True)])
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
    assert ("other.txt" in notice, "notes.md" in notice) == (True, True)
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


def test_a_commit_made_while_the_review_runs_is_not_reverted(shop):
    shop.agent(review=f'touch "$OUT/began"; await go; {APPROVE}')
    with shop.during_a_run("--review", "--max-iterations", 1, agent=None, status=4):
        shop.write("other.txt", "my fix\n")
        shop.git("commit", "-qam", "mine")
    assert (shop.files_in(), shop.read("other.txt")) == (["US-1.txt", "prd.json", "progress.txt"], "my fix\n")


def test_what_the_user_does_between_two_attempts_stays_theirs(project):
    project.prd(checked(1))
    project.agent('[ "$A" = 1 ] && { echo half > half.txt; answer failed; exit; }; finish')
    project.ralph("run", "--max-iterations", 1, status=4)
    project.write("committed.txt", "x")
    project.git("add", "committed.txt")
    project.git("commit", "-qm", "mine")
    project.write("stray.txt", "x")
    project.ralph("resume")
    assert project.subjects == ["mine", "feat: US-1 - Story 1"]
    assert project.files_in() == ["US-1.txt", "half.txt", "prd.json", "progress.txt"]


def test_an_edit_committed_on_main_is_not_dropped_by_the_switch(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.git("checkout", "-q", "main")
    project.prd(checked(1), story(2, validateCommands=["false"], acceptanceCriteria=["new rule"]))
    project.ralph("run", "--max-retries", 0, status=1)
    assert ("new rule" in project.prompt("US-2"), project.ticks()) == (True, [True, False])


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


@pytest.mark.parametrize("name", ["spec.md", "prd.json"])
def test_a_file_that_is_being_replaced_does_not_end_the_job(tmp_path, name):
    for nth in itertools.count(1):
        project = Project(tmp_path / str(nth))
        project.init()
        project.write("spec.md", "A shop.\n")
        project.prd(checked(1), checked(2))
        project.agent('touch "$OUT/began"; grep -q shop spec.md && finish')
        project.patch(MISSING_ONCE.format(path=str(project.path / name), nth=nth))
        project.ralph("run", "--input", "spec.md")
        assert (on(project), project.ticks()) == ("ralph/work", [True, True])
        if not (project.out / "missed").exists():
            break
    assert nth > 1
