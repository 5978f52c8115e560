"""The merge queue: tasks are checked on top of those ahead, all at once, and only accepted trees land."""

import pytest
import tips
from harness import checked, story, together, wait_for

# Each task finishes once the one before it is being checked, so that they queue in the order of their numbers.
IN_ORDER = "n=${T#US-}; [ $n = 1 ] || await checking-US-$((n - 1))"
# It notes which tasks' files it sees, and holds on until the test lets it go.
SLOW_CHECK = """set -- US-*; [ -e "$1" ] || exit 0
echo "$*" >> "$OUT/seen"
for name; do last=${name%.txt}; done; touch "$OUT/checking-$last"
while [ ! -e "$OUT/go" ]; do sleep 0.05; done
"""


def start_a_queue_of_three(project, *options, work=":"):
    project.write("check.sh", f"{SLOW_CHECK}{tips.CHECK}\n")
    project.prd(*map(checked, (1, 2, 3)))
    project.agent(f"{IN_ORDER}; {work}; finish")
    runner = project.spawn("run", "--parallel", 3, "--validate-cmd", "sh check.sh", *options)
    project.wait_for("checking-US-3")
    return runner


def seen(project):
    return (project.out / "seen").read_text().replace(".txt", "").replace("US-", "").splitlines()


def landed(project):
    return [
        subject.split()[1]
        for subject in project.git("log", "--reverse", "--format=%s", "main..ralph/work").splitlines()
    ]


@pytest.mark.long
def test_all_are_checked_at_once_each_on_those_ahead_and_only_once(project):
    runner = start_a_queue_of_three(project, "--worktree")
    wait_for(lambda: [row["doing"] for row in project.json("status")["slots"]] == ["check: sh check.sh"] * 3)
    view = project.json("status")
    slots = view["slots"]
    assert view["queue"] == ["US-1", "US-2", "US-3"]
    assert [row["slot"] for row in slots] == [0, 1, 2]
    assert {row["task_id"] for row in slots} == {"US-1", "US-2", "US-3"}
    text = project.ralph("status").stdout
    assert "Queue: US-1, US-2, US-3" in text
    assert f"Slot 2: {slots[2]['task_id']}: check: sh check.sh" in text
    project.signal("go")
    assert runner.wait() == 0, project.said
    at_the_gate = "1 2 3"
    assert (seen(project), landed(project)) == (["1", "1 2", "1 2 3", at_the_gate], ["US-1", "US-2", "US-3"])
    assert len(tips.assert_all_were_accepted(project)) == 3
    assert (project.json("status")["queue"], project.git("for-each-ref", "refs/ralph")) == ([], "")


@pytest.mark.parametrize(("culprit", "without_it"), [("US-1", "2 3"), ("US-2", "1 3")])
def test_one_that_fails_goes_back_and_those_behind_are_checked_without_it(project, culprit, without_it):
    poison = f"[ $T$A = {culprit}1 ] && touch poison; [ $A = 2 ] && {{ await again; rm poison; }}"
    runner = start_a_queue_of_three(project, work=poison)
    project.signal("go")
    wait_for(lambda: len(landed(project)) == 2)
    project.signal("again")
    assert runner.wait() == 0, project.said
    assert without_it in seen(project)
    assert (landed(project)[-1], len(project.runs)) == (culprit, 4)
    assert "sh check.sh failed" in project.prompt(culprit, 2)
    assert {task: n for task, n in project.json("status")["retry_counts"].items() if n} == {culprit: 1}
    tips.assert_all_were_accepted(project)


@pytest.mark.long
def test_skipping_one_in_the_queue_takes_its_work_out_from_under_the_others(project):
    runner = start_a_queue_of_three(project)
    project.ralph("skip", "US-2")
    project.wait_until_said("US-2 parked: US-2.txt")
    project.signal("go")
    assert runner.wait() == 0, project.said
    assert (landed(project), project.has("US-2.txt")) == (["US-1", "US-3"], False)
    tips.assert_all_were_accepted(project)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_queue_that_is_cut_off_costs_no_run_and_mixes_no_work(project, ending):
    runner = start_a_queue_of_three(project)
    getattr(runner, ending)()
    runner.wait()
    project.signal("go")
    project.ralph("resume")
    assert len(project.runs) == 3
    for task in project.json("status")["tasks"]:
        assert project.files_in(task["commit"]) == [f"{task['id']}.txt", "prd.json", "progress.txt"]


@pytest.mark.long
def test_a_commit_of_the_users_under_the_queue_has_all_checked_again_and_is_named(project):
    runner = start_a_queue_of_three(project)
    project.write("mine.txt", "mine")
    project.commit("My own commit")
    mine = project.git("rev-parse", "--short=12", "HEAD")
    project.signal("go")
    assert runner.wait() == 0, project.said
    assert len(tips.assert_all_were_accepted(project)) == 3
    assert project.json("status")["unchecked_commits"] == [f"{mine} My own commit"]
    assert f"did not make or check: {mine} My own commit" in project.summary


def test_a_switch_of_branch_during_a_hook_leaves_no_tick_behind(project):
    project.prd(checked(1))
    project.hook("pre-commit", 'touch "$OUT/began"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done')
    with project.during_a_run("--parallel", 2, agent="finish"):
        project.git("checkout", "-q", "main")
    assert project.git("status", "--porcelain") == ""
    assert project.git("log", "-1", "--format=%s", "ralph/work") == "feat: US-1 - Story 1"


def test_other_tasks_own_checks_wait_for_the_gate(project):
    project.prd(story(1, validateCommands=["test -f US-1.txt -a ! -f US-2.txt"]), story(2, dependsOn=["US-1"]))
    project.agent("[ $T = TASK-001 ] && rm US-2.txt; finish")
    project.ralph("run", "--parallel", 2, "--max-retries", 0)
    assert landed(project) == ["US-1", "US-2", "TASK-001"]
    assert "! -f US-2.txt failed" in project.prompt("TASK-001")


def test_a_gate_runs_its_checks_in_order_if_one_needs_what_another_builds(project):
    project.write(".gitignore", "built\n")
    project.prd(story(1, validateCommands=["test -f US-1.txt", "test -f built"]))
    view = project.json("run", "--parallel", 2, "--validate-cmd", "touch built")
    assert (view["status"], len(view["tasks"])) == ("completed", 1)


def test_a_check_that_fails_beside_others_is_tried_alone_before_the_agent_is_blamed(project):
    """The first check of each task waits for the other's, and both fail."""
    meet = 'touch "$OUT/in-$RALPH_SLOT"; while [ ! -e "$OUT/in-0" -o ! -e "$OUT/in-1" ]; do sleep 0.05; done'
    project.write("check.sh", f'set -- US-*; [ -e "$1" -a ! -e "$OUT/in-$RALPH_SLOT" ] || exit 0\n{meet}; exit 1')
    project.prd(story(1), story(2))
    project.agent(f"{together(2)}; finish")
    view = project.json("run", "--parallel", 2, "--validate-cmd", "sh check.sh", "--max-retries", 0)
    assert (len(project.runs), "$RALPH_SLOT" in view["notices"][0]) == (2, True)


def test_what_a_check_built_from_work_that_dropped_out_helps_no_other_task(project):
    project.write(".gitignore", "dist/\n")
    needs_the_first = "test ! -e dist/US-2.txt -o -e dist/US-1.txt"
    project.write("check.sh", f"{SLOW_CHECK}mkdir -p dist; cp US-*.txt dist/; {needs_the_first}\n")
    project.prd(story(1, validateCommands=["false"]), story(2))
    project.agent(f"{IN_ORDER}; finish")
    runner = project.spawn("run", "--parallel", 2, "--validate-cmd", "sh check.sh", "--max-retries", 0)
    project.wait_for("checking-US-2")
    project.signal("go")
    assert (runner.wait(100), project.statuses(), landed(project)) == (1, ["failed", "failed"], [])


WAITING_HOOK = 'touch "$OUT/began"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done'


@pytest.mark.long
def test_a_test_of_the_task_ahead_is_not_owed_by_one_that_breaks_it(project):
    project.use_pytest()
    project.write("test_old.py", "def test_old(): pass\n")
    project.prd(story(1), story(2), story(3, dependsOn=["US-1", "US-2"]))
    project.hook("pre-commit", WAITING_HOOK)
    adding = "echo 'N = 1' > load.py; printf 'import load\\ndef test_count(): assert load.N == 1' > test_count.py"
    breaking = "await began; printf 'def test_b(): import load; load.N = 2' > test_b.py"
    agent = f"case $T in US-1) {adding} ;; US-2) {breaking} ;; *) block ;; esac; answer completed"
    options = ("--parallel", 2, "--test-cmd", "python3 -m pytest -q", "--max-retries", 0)
    with project.during_a_run(*options, agent=agent, status=1):
        wait_for(lambda: any("in the queue" in slot["doing"] for slot in project.json("status")["slots"]))
    assert (project.statuses(), landed(project)) == (["completed", "failed", "pending"], ["US-1"])


@pytest.mark.long
def test_a_story_that_is_added_while_a_hook_runs_is_worked(project):
    project.prd(checked(1))
    project.hook("pre-commit", WAITING_HOOK)
    with project.during_a_run("--parallel", 2, agent="finish"):
        project.prd(checked(1), story(2), commit=False)
    assert (landed(project), project.ticks()) == (["US-1", "US-2"], [True, True])
