"""Tasks in slots: what they find there, and what they pass on."""

import pytest
from harness import checked, story, together

INSTALL = "mkdir -p node_modules/$T; echo $T > node_modules/$T/index.js"


@pytest.fixture
def shop(project):
    project.write(".gitignore", "node_modules\n*.tmp\n")
    project.write("node_modules/old/index.js", "old")
    return project


def test_a_slot_is_reused_with_nothing_left_of_the_last_task(shop):
    shop.write("a.txt", "committed\n")
    shop.prd(story(1), story(2))
    mess = f"{INSTALL}; echo bad > node_modules/old/index.js; echo bad > a.txt; touch new.txt left.tmp; git add -A"
    look = "git status --porcelain --ignored; ls node_modules; cat node_modules/old/index.js"
    shop.agent(
        f'echo "$PWD $RALPH_SLOT" >> "$OUT/places"; [ $T = US-1 ] && {{ {mess}; block; }}; ({look}) > "$OUT/found"; finish'
    )
    shop.ralph("run", "--worktree", status=3)
    first, second = (shop.out / "places").read_text().splitlines()
    assert (first, first[-2:]) == (second, " 0")
    assert (shop.out / "found").read_text() == "!! node_modules/\nold\nold"


@pytest.mark.parametrize("calls", [1, 2])
def test_what_a_task_installs_is_there_for_its_hook_for_later_tasks_and_for_the_gate(shop, calls):
    needs = "test -f node_modules/US-1/index.js -a ! -e node_modules/old"
    shop.prd(story(1, validateCommands=[needs]), story(2, validateCommands=[f"{needs} -a -f US-2.txt"]))
    shop.hook("pre-commit", needs)
    shop.agent(f"[ $T = US-1 ] && {{ {INSTALL}; rm -r node_modules/old; }}; finish")
    before = shop.checkout()
    if calls == 2:
        shop.ralph("run", "--worktree", "--max-iterations", 1, status=4)
    view = shop.json("run", "--worktree", "--gate-cmd", needs, "--max-retries", 0)
    assert ([task["verified"] for task in view["tasks"]], shop.checkout()) == ([True, True], before)
    assert "Install them in your checkout" in shop.summary
    assert len(list(shop.top.glob("home/.local/state/ralph/dependencies/*"))) == 1  # for a later job on the branch


def test_work_in_the_queue_has_the_dependencies_of_those_ahead(shop):
    shop.write("check.sh", 'for f in US-*.txt; do [ ! -e "$f" ] || cat "node_modules/${f%.txt}/index.js" || exit; done')
    shop.prd(*map(checked, (1, 2, 3)))
    shop.agent(f"{together(3)}; {INSTALL}; finish")
    shop.ralph("run", "--worktree", "--parallel", 3, "--validate-cmd", "sh check.sh", "--max-retries", 0)
    assert len(shop.runs) == 3


def test_parked_work_keeps_its_dependencies(shop):
    shop.prd(story(1, validateCommands=["test -f node_modules/US-1/index.js"]))
    shop.agent(f"[ $A = 1 ] && {{ {INSTALL}; work; block; }}; finish")
    shop.ralph("run", "--worktree", status=3)
    assert shop.json("resume", "--max-retries", 0)["tasks"][0]["verified"]


@pytest.mark.parametrize("slots", [1, 2])
def test_the_final_checks_have_the_new_dependencies_and_the_checkout_does_not(shop, slots):
    shop.prd(checked(1))
    shop.agent(f"{INSTALL}; finish")
    shop.ralph("run", "--parallel", slots, "--gate-cmd", "cat node_modules/US-1/index.js")
    assert (shop.has("node_modules/US-1"), "Install them in your checkout" in shop.summary) == (False, True)


def test_a_job_that_goes_on_in_the_checkout_gets_the_dependencies_there(shop):
    shop.prd(checked(1, priority=1), story(2, priority=2, validateCommands=["cat US-2.txt node_modules/US-1/index.js"]))
    shop.agent(f"[ $T = US-1 ] && {{ {INSTALL}; }}; finish")
    shop.ralph("run", "--parallel", 2, "--max-iterations", 1, status=4)
    assert shop.json("resume", "--parallel", 1, "--max-retries", 0)["status"] == "completed"


def test_each_slot_has_a_number_of_its_own_for_its_agent_and_its_checks(project):
    project.prd(
        *(
            story(n, validateCommands=[f'test "$(cat US-{n}.txt)" = "$RALPH_SLOT" || git log | grep US-{n}'])
            for n in (1, 2, 3)
        )
    )
    project.agent(f'{together(3)}; echo "$RALPH_SLOT" > $T.txt; answer completed')
    project.ralph("run", "--parallel", 3, "--max-retries", 0)
    assert sorted(project.read(f"US-{n}.txt") for n in (1, 2, 3)) == ["0\n", "1\n", "2\n"]


def test_a_hook_that_formats_the_work_in_a_slot_has_it_checked_again(project):
    project.prd(checked(1), checked(2))
    project.hook(
        "pre-commit", "for f in $(git diff --cached --name-only | grep US-); do echo tidy > $f; git add $f; done"
    )
    project.agent(f"{together(2)}; finish")
    project.ralph("run", "--parallel", 2, "--validate-cmd", 'echo $(cat US-*) >> "$OUT/seen"')
    assert [project.read(f"US-{n}.txt") for n in (1, 2)] == ["tidy\n"] * 2
    assert {"tidy", "tidy tidy"} <= set((project.out / "seen").read_text().splitlines())


def test_an_agent_cannot_swap_its_work_for_the_users_in_the_stash(project):
    project.write("mine", "committed")
    project.prd(checked(1))
    agent = 'work; git add -A; git stash; touch "$OUT/began"; await go; git stash pop; answer completed'
    with project.during_a_run("--worktree", agent=agent):
        project.write("mine", "private")
        project.git("stash")
    assert project.files_in("ralph/work") == ["US-1.txt", "prd.json", "progress.txt"]
    assert project.git("show", "stash:mine") == "private"


def test_an_edit_to_the_slots_copy_of_dot_env_is_kept(project):
    project.write(".gitignore", ".env\n")
    project.write(".env", "A=1\n")
    project.prd(checked(1), checked(2))
    project.agent("[ $T = US-2 ] || echo B=2 >> .env; finish")
    first, second = project.json("run", "--worktree")["tasks"]
    assert (first["flags"][0].endswith(": .env."), second["flags"]) == (True, [])
    assert (project.read(".env"), next(project.job.glob("artifacts/*/.env")).read_text()) == ("A=1\n", "A=1\nB=2\n")


def test_a_later_job_on_the_unmerged_branch_has_the_dependencies_of_the_first(project):
    project.write(".gitignore", "node_modules\n")
    project.prd(checked(1))
    project.agent("[ $T = US-1 ] && mkdir node_modules && touch node_modules/new.js; finish")
    project.ralph("run", "--worktree")
    project.prd(checked(1), story(2, validateCommands=["test -f node_modules/new.js -a -f US-2.txt"]), commit=False)
    assert [task["status"] for task in project.json("run", "--worktree")["tasks"]] == ["completed"] * 2
    assert "Install them in your checkout" in project.summary
    assert "take the branch's" in project.summary
