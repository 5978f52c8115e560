"""Old red tests may stay red, and what has passed must still pass."""

import random

import pytest
from harness import story

from ralph.state.records import Check, CheckResult
from ralph.verify import ratchet
from ralph.verify.one_check import CheckRun
from ralph.verify.ratchet import Known, Tolerance
from ralph.verify.results import Results, having

PYTEST = "python3 -m pytest -q"
GOOD, BAD = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
TESTS = "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n\ndef test_tax():\n    assert calc.tax()\n"
TAX = "def tax():\n    return 1\n"


@pytest.fixture
def calc(project):
    """test_tax is red."""
    project.use_pytest()
    project.write("calc.py", GOOD)
    project.write("test_calc.py", TESTS)
    project.prd(story(1))
    return project


def outcomes(text):
    """In "a+ b- c.py/d?", test a passes, b fails, and d of another file is skipped."""
    signs = {"+": "passed", "-": "failed", "?": "skipped"}
    return {
        (word[:-1] if "/" in word else f"t.py/{word[:-1]}").replace("/", "::"): signs[word[-1]] for word in text.split()
    }


def judged(now, status, tolerance, has_ratchet=True):
    results = Results()
    for test, outcome in outcomes(now).items():
        results.add(*test.split("::"), outcome)
    run = CheckRun(Check("suite", ratchet=has_ratchet), CheckResult("suite", status == 0, exit_code=status), results)
    result = ratchet.judge(run, tolerance).result
    return result.passed, [test.name.partition("::")[2] for test in result.failed_tests]


@pytest.mark.parametrize(
    ("before", "old_status", "now", "status", "expected"),
    [
        ("a+ b-", 1, "a+ b-", 1, (True, [])),
        ("a+ b-", 1, "a- b+", 1, (False, ["a"])),
        ("a+ b-", 1, "a+ b- c-", 1, (False, ["c"])),
        ("a+ b-", 1, "a+ other.py/b-", 1, (True, [])),  # it has moved
        ("a+ b-", 1, "a+ c-", 1, (False, ["c"])),  # a red test stays red only under its name
        ("a+ b-", 1, "c- d+", 1, (False, ["c"])),
        ("a+", 0, "a-", 0, (False, ["a"])),  # as through a pipe
        ("a+", 0, "a+", 1, (False, [])),  # as under a coverage limit
        ("a+", 1, "a+", 1, (True, [])),
        ("a+ b-", 0, "a+ b-", 0, (True, [])),
        ("a+ b-", 0, "a+ b-", 1, (False, [])),  # red tests did not explain a status before, so they do not now
    ],
)
def test_what_counts_against_a_suite(before, old_status, now, status, expected):
    assert judged(now, status, Tolerance({"suite": Known(outcomes(before), was_red=old_status != 0)})) == expected


def test_an_old_red_test_counts_without_the_ratchet_or_if_it_must_pass():
    tolerance = Tolerance({"suite": Known(outcomes("a-"), was_red=True)})
    assert judged("a-", 1, tolerance, has_ratchet=False) == (False, ["a"])
    assert judged("a-", 1, tolerance._replace(must_pass=["t.py::a"])) == (False, ["a"])


@pytest.mark.parametrize(
    ("now", "left", "dropped"),
    [("a-", "a-", ""), ("a+", "", ""), ("a?", "", "a-"), ("b+", "", "a-"), ("other.py/a-", "other.py/a-", "")],
)
def test_what_becomes_of_an_owed_test(now, left, dropped):
    owed = outcomes("a-")
    assert ratchet.debt(owed, owed, outcomes(now)) == (list(outcomes(left)), list(outcomes(dropped)))


@pytest.mark.long
def test_a_test_that_has_turned_green_stays_green_and_the_prompt_names_the_red_ones(calc):
    calc.prd(story(1), story(2))
    calc.write(".venv/pyvenv.cfg", "")  # a virtualenv without pytest must not switch the suite off
    calc.write(".venv/bin/python3", "#!/bin/sh\nexit 1\n").chmod(0o755)
    calc.edits({"calc.py": GOOD + TAX}, {"calc.py": GOOD})
    view = calc.json("run", "--max-retries", 0, status=1)
    assert [(task["status"], task["proved"]) for task in view["tasks"]] == [("completed", True), ("failed", False)]
    assert "test_calc.py::test_tax" in view["tasks"][1]["reason"]
    assert "test_calc.py::test_tax" in calc.prompt("US-1")
    assert "test_tax" not in calc.prompt("US-2")


@pytest.mark.long
def test_chance_costs_no_retry_and_proves_nothing(calc):
    """One test fails once after the work, and another failed only before it."""
    flaky = "def test_flaky():\n    if os.path.exists(MARK):\n        os.remove(MARK)\n        assert 0\n"
    lucky = "def test_lucky():\n    assert os.path.exists(os.environ['OUT'] + '/runs')\n"
    calc.write("test_chance.py", f"import os\nMARK = os.environ['OUT'] + '/once-x'\n{flaky}{lucky}")
    calc.commit()
    calc.agent("once x; finish")
    view = calc.json("run", "--max-retries", 0)
    assert (view["tasks"][0]["verified"], view["tasks"][0]["proved"]) == (True, False)
    assert ["test_chance.py::test_flaky" in notice for notice in view["notices"]] == [True]


@pytest.mark.long
def test_a_test_that_the_user_breaks_between_calls_is_no_tasks_fault(calc):
    calc.prd(story(1), story(2))
    calc.ralph("run", "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD)
    calc.write("test_mine.py", "def test_mine(): pass\n")
    calc.commit()
    view = calc.json("resume", "--max-retries", 0)
    assert view["tasks"][1]["verified"]
    assert "test_calc.py::test_add" in view["notices"][0]
    assert calc.summary.splitlines()[2] == view["notices"][0]


@pytest.mark.long
def test_edited_results_are_not_believed(calc):
    calc.prd(story(1), story(2))
    calc.edits({"a.txt": "a"}, {"calc.py": BAD})
    calc.ralph("run", "--max-iterations", 1, status=4)
    for path in calc.job.glob("tests/*.json"):
        path.write_text(
            path.read_text().replace('"passed"', '"x"').replace('"failed"', '"passed"').replace('"x"', '"failed"')
        )
    assert "test_add" in calc.json("resume", "--max-retries", 0, status=1)["tasks"][1]["reason"]


@pytest.mark.long
def test_parallel_tasks_are_not_blamed_for_a_test_that_another_has_turned_green(calc):
    calc.prd(story(1, dependsOn=[]), story(2, dependsOn=[]))
    calc.agent(
        f"[ $T = US-1 ] && {{ await began; printf '{TAX}' >> calc.py; }} || {{ touch $OUT/began; await landed; }}; finish"
    )
    calc.hook("post-commit", 'touch "$OUT/landed"')
    view = calc.json("run", "--parallel", 2, "--max-retries", 0)
    assert ([task["verified"] for task in view["tasks"]], len(calc.runs)) == ([True, True], 2)


@pytest.mark.long
def test_a_test_that_lands_while_another_task_is_checked_is_not_missed_in_that_one(calc):
    calc.prd(story(1, dependsOn=[]), story(2, dependsOn=[]))
    calc.write("slow.sh", '[ ! -f US-2.txt ] || { touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.1; done; }')
    calc.commit()
    # A second attempt is checked outside the queue, so the other task can land meanwhile.
    adding = "await began; echo 'def test_new(): pass' > test_new.py"
    calc.agent(f"case $T$A in US-11) {adding} ;; US-21) exit 1 ;; esac; finish")
    options = ("--parallel", 2, "--max-retries", 1, "--test-cmd", PYTEST, "--validate-cmd", "sh slow.sh")
    with calc.during_a_run(*options, agent=None):
        calc.wait_until_said("US-1 verified")


OWED = {"test_tip.py": "from calc import tip\n\ndef test_tip():\n    assert tip() == 2\n"}


@pytest.mark.long
def test_a_job_cannot_complete_while_a_test_is_owed_whichever_command_pays_it(calc):
    calc.prd(story(1), story(2))
    wrong, right = ({"calc.py": f"{GOOD}def tip():\n    return {value}\n"} for value in (1, 2))
    calc.edits(OWED, wrong, {"a.txt": "a"}, right)
    view = calc.json("run", "--max-retries", 0, status=1)
    assert [task["verified"] for task in view["tasks"]] == [False, True, False]
    assert "are owed, and still fail: test_tip.py::test_tip" in calc.summary
    assert all(task["verified"] for task in calc.json("resume", "--retry", "--test-cmd", f"{PYTEST} -ra")["tasks"])


@pytest.mark.long
def test_an_owed_test_of_a_skipped_task_blocks_the_job_until_the_user_removes_it(calc):
    calc.prd(story(1), story(2))
    calc.edits(OWED)
    calc.ralph("run", "--max-iterations", 1, status=4)
    calc.ralph("skip", "US-2")
    assert "test_tip.py" in calc.json("resume", status=3)["blocked_reason"]
    calc.git("rm", "-q", "test_tip.py")
    calc.commit()
    assert (calc.json("resume")["tasks"][0]["verified"], len(calc.runs)) == (False, 1)


@pytest.mark.long
def test_the_last_task_cannot_owe_a_test(calc):
    calc.edits(OWED)
    calc.ralph("run", "--max-retries", 0, status=1)


def test_no_renaming_lets_a_green_test_fail_or_the_red_ones_grow():
    choose = random.Random(11)
    names = [f"{group}.py::test_{name}" for group in "abc" for name in "uvwx"]
    for _ in range(2000):
        before, now = ({name: choose.choice(["passed", "failed"]) for name in choose.sample(names, 7)} for _ in "12")
        tolerated = ratchet.old_failures(now, before)
        assert not tolerated.intersection(having("passed", before))
        assert len(tolerated) <= len(having("failed", before))
        assert tolerated >= set(having("failed", before)).intersection(having("failed", now))


def verdict(project, *options, status=0):
    return project.json("run", "--max-retries", 0, *options, status=status)["tasks"][0]


@pytest.mark.long
def test_code_that_makes_a_test_skip_is_rejected_whatever_else_has_changed(calc):
    calc.write("test_left.py", "import time\n\ndef test_left():\n    open('left.txt', 'w').write(str(time.time()))\n")
    calc.commit()
    calc.edits({"calc.py": "import pytest\n\ndef add(a, b):\n    pytest.skip()\n"})
    script = (calc.top / "agent.sh").read_text().replace("work)\n", 'work)\ntouch "$OUT/began"; await go\n')
    (calc.top / "agent.sh").write_text(script)
    with calc.during_a_run("--max-retries", 0, agent=None, status=1):
        calc.write("mine.txt", "mine")
        calc.git("add", "mine.txt")
        calc.git("commit", "-qm", "mine", "mine.txt")
    assert "now skipped (test_calc.py::test_add)" in calc.said


@pytest.mark.long
def test_a_task_with_work_in_flight_is_not_blamed_for_other_peoples_red_tests(calc):
    calc.write("test_green.py", "def test_green(): pass\n")
    calc.commit()
    calc.agent("work; [ $A = 1 ] && exit 1; finish")
    calc.ralph("run", "--max-retries", 1, "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD)
    calc.git("commit", "-qm", "mine", "calc.py")
    view = calc.json("resume", "--test-cmd", PYTEST)
    assert (view["tasks"][0]["verified"], "test_add" in "".join(view["notices"])) == (True, True)


@pytest.mark.long
def test_a_slot_is_held_to_the_branch_and_not_to_the_users_edits(calc):
    calc.write("test_calc.py", TESTS.replace("3", "4"))
    calc.edits({"calc.py": BAD})
    assert not verdict(calc, "--parallel", 2, status=1)["verified"]
    assert "no task's" not in calc.summary


@pytest.mark.long
def test_a_test_that_passes_only_with_the_users_edits_is_not_tolerated_in_a_slot(calc):
    calc.write("calc.py", GOOD + TAX)
    assert "test_tax" in calc.json("run", "--parallel", 2, status=3)["blocked_reason"]


@pytest.mark.long
def test_a_step_that_an_old_red_test_hid_is_flagged_when_it_turns_out_to_fail(calc):
    calc.edits({"calc.py": GOOD + TAX})
    view = calc.json("run", "--test-cmd", f"{PYTEST} && false")
    assert [f"{PYTEST} && false" in text for text in (*view["tasks"][0]["flags"], *view["notices"])] == [True] * 2


@pytest.mark.long
def test_a_check_that_was_red_when_last_measured_has_not_passed_for_the_last_gate(calc):
    calc.write("calc.py", GOOD + TAX)
    calc.prd(story(1), story(2))
    calc.ralph("run", "--validate-cmd", PYTEST, "--max-retries", 0, "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD + TAX)
    calc.commit()
    calc.ralph("resume", status=1)
    calc.ralph("skip", "US-2")
    assert calc.json("resume", status=1)["tasks"][-1]["title"] == "Repair the failing gate"


@pytest.mark.long
def test_a_commit_of_the_users_after_the_last_task_is_the_first_line_of_the_report(calc):
    calc.prd(story(1), story(2))
    calc.ralph("run", "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD)
    calc.commit()
    calc.ralph("skip", "US-2")
    assert (calc.json("resume")["status"], len(calc.runs)) == ("completed", 1)
    assert "test_calc.py::test_add" in calc.summary.splitlines()[2]


@pytest.mark.long
def test_a_job_does_not_complete_while_a_revert_leaves_a_test_red(calc):
    calc.prd(story(1), story(2), story(3))
    uses_it = {"test_rate.py": "def test_rate():\n    import rate\n"}
    calc.edits({"rate.py": "RATE = 2"}, uses_it, {"c.txt": "c"}, {"d.txt": "d"}, {"rate.py": "R = 1"})
    calc.ralph("run", "--max-iterations", 2, "--max-retries", 0, status=None)
    calc.ralph("revert", "US-1")
    view = calc.json("resume", status=1)
    assert [task["status"] for task in view["tasks"][2:]] == ["completed", "failed"]
    assert "test_rate.py::test_rate" in view["tasks"][-1]["reason"]
    assert calc.json("resume", "--retry")["status"] == "completed"
