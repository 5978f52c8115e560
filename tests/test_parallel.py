"""--parallel: several tasks are worked at once, and land one at a time."""

import pytest
from harness import APPROVE, checked, story, together, wait_for


def assert_cleaned_up(project):
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert (list((project.top / "tmp").iterdir()), project.slots_in_use) == ([], [])


def test_tasks_run_side_by_side_in_prepared_slots_outside_the_project(project):
    project.write(".gitignore", "deps\n")
    project.prd(*map(checked, (1, 2, 3)))
    project.write("stray.txt", "mine")
    project.agent(f'{together(3)}; test -f deps && echo "$PWD" >> "$OUT/folders"; finish')
    project.ralph("run", "--parallel", 3, "--setup-cmd", "touch deps")
    folders = set((project.out / "folders").read_text().splitlines())
    assert len(folders) == 3
    assert not any(folder.startswith(str(project.path)) for folder in folders)
    assert (len(project.subjects), project.ticks(), project.git("status", "--porcelain")) == (
        3,
        [True] * 3,
        "?? stray.txt",
    )
    assert_cleaned_up(project)


@pytest.mark.long
def test_tasks_that_edit_the_same_line_all_land(project):
    project.write("line.txt", "start\n")
    project.prd(*map(story, (1, 2, 3)))
    project.agent(f"""{together(3)}; echo "$(cat line.txt) $T" > line.txt; [ $A = 1 ] && work
        cat "$RALPH_RUN_DIRECTORY_PATH"/*/*/*.patch > "$OUT/patch"; answer completed""")
    project.ralph("run", "--parallel", 3, "--max-retries", 0)
    assert sorted(project.read("line.txt").split()) == ["US-1", "US-2", "US-3", "start"]
    assert all(project.has(f"US-{n}.txt") for n in range(1, 4))
    returned = project.prompt(project.subjects[-1].split()[1], 2)
    assert "conflicts with work that landed" in returned
    assert ("in this patch: " in returned, "+start US-" in (project.out / "patch").read_text()) == (True, True)
    assert (project.git("status", "--porcelain"), project.git("for-each-ref", "refs/ralph")) == ("", "")


def test_edits_to_different_parts_of_one_file_are_merged(project):
    project.write("a.txt", "".join(f"{n}\n" for n in range(9)))
    project.prd(story(1), story(2))
    project.agent(
        f'{together(2)}; if [ $T = US-1 ]; then echo last >> a.txt; else echo "first\n$(cat a.txt)" > a.txt; fi; answer completed'
    )
    assert project.json("run", "--parallel", 2)["iterations"] == 2
    assert project.read("a.txt").split()[::10] == ["first", "last"]


@pytest.mark.long
def test_of_two_tasks_that_are_red_together_only_one_lands(project):
    project.prd(story(1), story(2))
    project.agent(f"{together(2)}; finish")
    view = project.json("run", "--parallel", 2, "--validate-cmd", "! test -f US-1.txt -a -f US-2.txt", status=1)
    assert (sorted(project.statuses()), len(project.subjects), view["iterations"]) == (["completed", "failed"], 1, 5)
    assert project.has("US-1.txt") != project.has("US-2.txt")
    assert_cleaned_up(project)


def test_a_dependent_starts_on_its_dependencys_commit_and_no_tree_is_checked_twice(project):
    project.prd(story(1), story(2, dependsOn=["US-1"]))
    project.agent('git rev-parse HEAD > "$OUT/base-$T"; finish')
    project.ralph("run", "--parallel", 2, "--validate-cmd", 'echo US-* >> "$OUT/checks"')
    assert (project.out / "base-US-2").read_text().strip() == project.git("rev-parse", "HEAD~")
    assert (project.out / "checks").read_text().splitlines() == ["US-*", "US-1.txt", "US-1.txt US-2.txt"]


@pytest.mark.long
def test_a_kill_with_four_slots_busy_loses_and_doubles_nothing(project):
    project.prd(*map(checked, range(1, 6)))
    project.agent('[ -e "$OUT/killed" ] && finish; echo early > "early-$T.txt"; hang')
    runner = project.spawn("run", "--parallel", "4")
    wait_for(lambda: len(list(project.out.glob("hanging-*"))) == 4)
    runner.kill()
    runner.wait()
    project.signal("killed")
    assert set(project.json("resume")["retry_counts"].values()) == {0}
    assert sorted(project.subjects) == [f"feat: US-{n} - Story {n}" for n in range(1, 6)]
    assert (len(project.git("ls-files", "early-*").split()), project.survivors) == (4, [])
    assert_cleaned_up(project)


def test_cancel_ends_every_slot_and_saves_its_work(project):
    project.prd(checked(1), checked(2))
    project.agent("work; hang")
    runner = project.spawn("run", "--parallel", "2")
    wait_for(lambda: len(list(project.out.glob("hanging-*"))) == 2)
    project.ralph("cancel")
    assert (runner.wait(), project.survivors) == (5, [])
    assert len(project.git("for-each-ref", "refs/ralph").splitlines()) == 2
    assert_cleaned_up(project)


def test_the_guard_review_and_limits_hold_in_slots(project):
    project.write("test_a.py", "def test_a(): pass\n")
    project.prd(*map(checked, (1, 2, 3)))
    project.agent(
        """[ $T = US-1 ] && rm -f test_a.py; edit_json prd.json "[x.update(passes=True) for x in s]"; finish"""
    )
    project.ralph(
        "run", "--parallel", 3, "--review", "--no-detect", "--max-retries", 0, "--max-iterations", 2, status=4
    )
    assert (project.statuses(), project.ticks()) == (["failed", "completed", "pending"], [False, True, False])
    assert "+US-2" in project.prompt("US-2", role="review")


def test_without_dependencies_order_decides_and_ralph_says_so(project):
    project.prd(checked(1, priority=1), checked(2, priority=2))
    project.agent("[ $T = US-1 ] || test -f US-1.txt || exit; finish")
    assert "Nothing can run side by side" in project.ralph("run", "--parallel", 2, "--max-retries", 0).stdout


def test_markdown_neighbours_marked_p_run_together(project):
    project.write("tasks.md", "- [ ] US-1 [P] One\n- [ ] US-2 [P] Two\n- [ ] US-3 Three\n")
    project.commit()
    project.agent(f"{together(2)}; [ $T != US-3 ] || test -f US-1.txt -a -f US-2.txt || exit; finish")
    project.ralph("run", "tasks.md", "--parallel", 3, "--max-retries", 0)
    assert project.read("tasks.md").count("[x]") == 3


def test_a_failing_setup_blocks_the_job_before_any_run(project):
    project.prd(checked(1), checked(2))
    assert (
        "no network"
        in project.json("run", "--parallel", 2, "--setup-cmd", "echo no network; false", status=3)["blocked_reason"]
    )
    assert project.runs == []
    assert_cleaned_up(project)


def test_many_tasks_at_once_without_commits(project):
    project.prd(*(checked(number, dependsOn=[]) for number in range(1, 6)))
    project.ralph("run", "--no-commit", "--parallel", 5)
    assert all(project.has(f"US-{number}.txt") for number in range(1, 6))


def test_a_folder_does_not_silently_replace_a_file_that_landed(project):
    project.prd(story(1), story(2))
    project.agent(f"""{together(2)}
        if [ $T = US-1 ]; then echo x > tool; elif [ $A = 1 ]; then await landed; mkdir tool; echo y > tool/main; else work; fi
        answer completed""")
    project.ralph("run", "--parallel", 2, "--notify-cmd", 'touch "$OUT/landed"')
    assert "tool" in project.git("ls-files").split()


def test_a_parallel_landing_spares_local_edits_that_git_is_told_to_overlook(project):
    project.write("settings.ini", "a=1\n")
    project.write("other.ini", "a=1\n")
    project.prd(story(1))
    project.git("update-index", "--skip-worktree", "settings.ini")
    project.git("update-index", "--assume-unchanged", "other.ini")
    project.write("other.ini", "a=1\npassword=my-only-copy\n")
    project.write("settings.ini", "a=1\npassword=my-only-copy\n")
    project.agent("echo b=2 >> settings.ini; echo b=2 >> other.ini; answer completed")
    project.ralph("run", "--parallel", 2)
    assert ["my-only-copy" in project.read(name) for name in ("settings.ini", "other.ini")] == [True, True]


@pytest.mark.long
def test_slots_that_wait_together_count_the_wait_once(project):
    project.patch("from ralph.state import control; control.FIRST_BACKOFF_SECONDS = 1")
    project.prd(checked(1), checked(2))
    project.agent(
        f"{together(2)}; finish",
        review=f'once "limit-$T" && {{ touch "$OUT/r-$T"; await r-US-1; await r-US-2; exit 75; }}; {APPROVE}',
    )
    assert project.json("run", "--parallel", 2, "--review", "--max-wait", 1.6)["status"] == "completed"


def test_a_skip_during_another_tasks_landing_does_not_respawn_the_agent(project):
    project.prd(checked(1), checked(2))
    project.hook("pre-commit", 'touch "$OUT/landing"; sleep 1')
    project.agent(f"{together(2)}; [ $T = US-2 ] && hang; finish")
    runner = project.spawn("run", "--parallel", "2")
    project.wait_for("landing")
    project.ralph("skip", "US-2")
    runner.wait(60)
    assert len(list((project.job / "runs").iterdir())) == 2


def test_what_no_commit_can_hold_outlives_the_slot(project):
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
