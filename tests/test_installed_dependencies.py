"""What a task installs in its slot reaches the tasks that build on it, and no others."""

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
    shop.agent("test -f node_modules/US-1/index.js && finish")  # parked work has kept its own
    assert shop.json("resume", "--max-retries", 0)["status"] == "completed"


def test_what_a_task_installs_is_there_for_its_hook_for_later_tasks_and_for_the_gate(shop):
    needs = "test -f node_modules/US-1/index.js -a ! -e node_modules/old"
    shop.prd(story(1, validateCommands=[needs]), story(2, validateCommands=[f"{needs} -a -f US-2.txt"]))
    shop.hook("pre-commit", needs)
    shop.agent(f"[ $T = US-1 ] && {{ {INSTALL}; rm -r node_modules/old; }}; finish")
    before = shop.checkout()
    shop.ralph("run", "--worktree", "--max-iterations", 1, status=4)
    view = shop.json("run", "--worktree", "--gate-cmd", needs, "--max-retries", 0)
    assert ([task["verified"] for task in view["tasks"]], shop.checkout()) == ([True, True], before)
    assert "Install" in shop.summary
    assert len(list(shop.top.glob("home/.local/state/ralph/dependencies/*"))) == 1  # for a later job on the branch


def test_work_in_the_queue_has_the_dependencies_of_those_ahead(shop):
    shop.write("check.sh", 'for f in US-*.txt; do [ ! -e "$f" ] || cat "node_modules/${f%.txt}/index.js" || exit; done')
    shop.prd(*map(checked, (1, 2, 3)))
    shop.agent(f"{together(3)}; {INSTALL}; finish")
    shop.ralph("run", "--worktree", "--parallel", 3, "--validate-cmd", "sh check.sh", "--max-retries", 0)
    assert len(shop.runs) == 3


def test_a_later_job_on_the_unmerged_branch_has_the_dependencies_of_the_first(project):
    project.write(".gitignore", "node_modules\n")
    project.prd(checked(1))
    project.agent("[ $T = US-1 ] && mkdir node_modules && touch node_modules/new.js; finish")
    project.ralph("run", "--worktree")
    project.prd(checked(1), story(2, validateCommands=["test -f node_modules/new.js -a -f US-2.txt"]), commit=False)
    assert [task["status"] for task in project.json("run", "--worktree")["tasks"]] == ["completed"] * 2
