"""Results per test, and what is held against a task. tests/runners/ has the tables for every test runner."""

import random
import shutil

import pytest
from harness import story

from ralph.verify import ratchet
from ralph.verify.results import Results, UnusableReport, having
from ralph.verify.runners import junit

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


def test_a_test_that_has_turned_green_stays_green_and_the_prompt_names_the_red_ones(calc):
    calc.prd(story(1), story(2))
    calc.edits({"calc.py": GOOD + TAX}, {"calc.py": GOOD})
    view = calc.json("run", "--max-retries", 0, status=1)
    assert [(task["status"], task["proved"]) for task in view["tasks"]] == [("completed", True), ("failed", False)]
    assert "test_calc.py::test_tax" in view["tasks"][1]["reason"]
    assert "test_calc.py::test_tax" in calc.prompt("US-1")
    assert "test_tax" not in calc.prompt("US-2")


@pytest.mark.parametrize(("option", "status"), [("--test-cmd", 0), ("--validate-cmd", 1)])
def test_only_a_test_command_tolerates_old_failures(calc, option, status):
    assert calc.json("run", option, PYTEST, "--max-retries", 0, status=status)["checks"] == [PYTEST]


def test_a_failed_test_counts_through_a_pipe(calc):
    (calc.bin / "tail").symlink_to(shutil.which("tail"))
    view = calc.json("run", "--validate-cmd", f"{PYTEST} | tail -1", "--max-retries", 0, status=1)
    assert "test_calc.py::test_tax" in view["tasks"][0]["reason"]


def test_both_of_two_calls_of_pytest_in_one_check_count(calc):
    calc.write("test_other.py", "def test_other(): pass\n")
    calc.commit()
    calc.edits({"calc.py": BAD})
    check = f"{PYTEST} test_calc.py; {PYTEST} test_other.py"
    assert "test_add" in calc.json("run", "--test-cmd", check, "--max-retries", 0, status=1)["tasks"][0]["reason"]


def test_a_pytest_that_a_test_starts_is_not_the_suite(calc):
    inner = "import subprocess, sys\n\ndef test_inner():\n    assert subprocess.call([sys.executable, '-m', 'pytest', 'test_calc.py'])\n"
    calc.write("test_outer.py", inner)
    calc.commit()
    calc.ralph("run", "--validate-cmd", f"{PYTEST} test_outer.py", "--max-retries", 0)


def test_a_runner_that_ran_no_test_verifies_nothing(calc):
    calc.prd(story(1, validateCommands=[f"{PYTEST} test_new.py"]))
    calc.edits({"test_new.py": "import pytest\n\n@pytest.mark.skip\ndef test_new():\n    assert 0\n"})
    [task] = calc.json("run", "--no-detect")["tasks"]
    assert (task["verified"], "No test ran" in task["flags"][0]) == (False, True)


def test_a_flaky_test_costs_no_retry_and_is_named(calc):
    flaky = "import os\n\ndef test_flaky():\n    if os.path.exists(os.environ['OUT'] + '/once-x'):\n        os.remove(os.environ['OUT'] + '/once-x')\n        assert 0\n"
    calc.write("test_flaky.py", flaky)
    calc.commit()
    calc.agent("once x; finish")
    calc.ralph("run", "--max-retries", 0)
    assert "Flaky, since it both failed and passed on the same code: test_flaky.py::test_flaky" in calc.summary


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


def test_edited_results_are_not_believed(calc):
    calc.prd(story(1), story(2))
    calc.edits({"a.txt": "a"}, {"calc.py": BAD})
    calc.ralph("run", "--max-iterations", 1, status=4)
    for path in calc.job.glob("tests/*.json"):
        path.write_text(
            path.read_text().replace('"passed"', '"x"').replace('"failed"', '"passed"').replace('"x"', '"failed"')
        )
    assert "test_add" in calc.json("resume", "--max-retries", 0, status=1)["tasks"][1]["reason"]


def test_parallel_tasks_are_not_blamed_for_a_test_that_another_has_turned_green(calc):
    calc.prd(story(1, dependsOn=[]), story(2, dependsOn=[]))
    calc.agent(
        f"[ $T = US-1 ] && {{ await began; printf '{TAX}' >> calc.py; }} || {{ touch $OUT/began; await landed; }}; finish"
    )
    calc.hook("post-commit", 'touch "$OUT/landed"')
    view = calc.json("run", "--parallel", 2, "--max-retries", 0)
    assert ([task["verified"] for task in view["tasks"]], len(calc.runs)) == ([True, True], 2)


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


def test_a_job_cannot_complete_while_a_test_is_owed(calc):
    calc.prd(story(1), story(2))
    wrong, right = ({"calc.py": f"{GOOD}def tip():\n    return {value}\n"} for value in (1, 2))
    calc.edits(OWED, wrong, {"a.txt": "a"}, right)
    view = calc.json("run", "--max-retries", 0, status=1)
    assert [task["verified"] for task in view["tasks"]] == [False, True, False]
    assert "are owed, and still fail: test_tip.py::test_tip" in calc.summary
    assert all(task["verified"] for task in calc.json("resume", "--retry")["tasks"])


def test_an_owed_test_of_a_skipped_task_blocks_the_job_until_the_user_removes_it(calc):
    calc.prd(story(1), story(2))
    calc.edits(OWED)
    calc.ralph("run", "--max-iterations", 1, status=4)
    calc.ralph("skip", "US-2")
    assert "test_tip.py" in calc.json("resume", status=3)["blocked_reason"]
    calc.git("rm", "-q", "test_tip.py")
    calc.commit()
    assert (calc.json("resume")["tasks"][0]["verified"], len(calc.runs)) == (False, 1)


def test_the_last_task_cannot_owe_a_test(calc):
    calc.edits(OWED)
    calc.ralph("run", "--max-retries", 0, status=1)


def report(**outcomes):
    cases = "".join(f'<testcase classname="Cart" name="{name}">{child}</testcase>' for name, child in outcomes.items())
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>"


@pytest.mark.parametrize(("total", "status"), [("", 0), ("<error message='No'/>", 1)])
def test_junit_xml_gives_any_runner_the_ratchet(project, total, status):
    project.write(".gitignore", "out/\n")
    project.write("canned.xml", report(total="", old="<failure/>"))
    project.prd(story(1))
    project.edits({"canned.xml": report(total=total, old="<failure/>", new="")})
    options = ("--test-cmd", "mkdir -p out; cp canned.xml out/a.xml; false", "--test-report", "out/*.xml")
    [task] = project.json("run", *options, "--max-retries", 0, status=status)["tasks"]
    assert "Cart::total" in task["reason"] if status else task["verified"]


@pytest.mark.parametrize(
    ("check", "notice"),
    [
        ("true", "No check wrote a new report at r.xml"),
        ("echo '<testsuite><testcase' > r.xml", "r.xml cannot be read"),
        ("echo '<html/>' > r.xml", "r.xml is not JUnit XML"),
        ("""python3 -c "open('r.xml', 'w').truncate(101 * 2**20)" """, "over the limit of 100 MB"),
    ],
)
def test_a_stale_broken_or_huge_report_falls_back_to_the_exit_status(project, check, notice):
    project.write(".gitignore", "r.xml\n")
    if check == "true":
        project.write("r.xml", report(stale="<failure/>"))
    project.prd(story(1))
    view = project.json("run", "--validate-cmd", check, "--test-report", "r.xml")
    assert (view["tasks"][0]["verified"], len(view["notices"])) == (True, 1)
    assert notice in view["notices"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_as_it_is_really_saved(tmp_path, encoding):
    text = report(a="", b="<skipped/>", c="<system-out>x</system-out><failure>é</failure>").replace("><", ">\r\n<")
    (tmp_path / "r.xml").write_bytes(text.encode(encoding))
    junit.read_report(tmp_path / "r.xml", results := Results())
    assert results.outcomes == {"Cart::a": "passed", "Cart::b": "skipped", "Cart::c": "failed"}


def test_a_report_that_is_cut_anywhere_is_refused(tmp_path):
    text = report(a="", b="<failure>x</failure>")
    for length in range(len(text)):
        (tmp_path / "r.xml").write_text(text[:length])
        with pytest.raises(UnusableReport):
            junit.read_report(tmp_path / "r.xml", Results())


def test_no_renaming_lets_a_green_test_fail_or_the_red_ones_grow():
    choose = random.Random(11)
    names = [f"{group}.py::test_{name}" for group in "abc" for name in "uvwx"]
    for _ in range(2000):
        before, now = ({name: choose.choice(["passed", "failed"]) for name in choose.sample(names, 7)} for _ in "12")
        tolerated = ratchet.old_failures(now, before)
        assert not tolerated.intersection(having("passed", before))
        assert len(tolerated) <= len(having("failed", before))
        assert tolerated >= set(having("failed", before)).intersection(having("failed", now))


@pytest.mark.parametrize("is_own", [True, False])
def test_a_missing_program_blocks_with_its_name_and_costs_no_second_run(project, is_own):
    project.prd(story(1, validateCommands=["rg -q US-1 US-1.txt"] * is_own))
    view = project.json("run", *["--validate-cmd", "rg -q US-1 US-1.txt"] * (not is_own), status=3)
    assert "needs `rg`, which is not on PATH" in view["blocked_reason"]
    project.program("rg", 'exec grep "$@"')
    assert (project.json("resume")["tasks"][0]["verified"], len(project.runs)) == (True, 1)


@pytest.mark.parametrize("files", [{"package.json": '{"devDependencies": {"vite": "1"}}', "run.sh": "vite"}, {}])
def test_a_program_that_the_project_should_have_is_the_agents_to_bring(project, files):
    for name, content in {"run.sh": "exit 1", **files}.items():
        project.write(name, content)
    project.prd(story(1, validateCommands=["sh run.sh"]))
    project.edits({"run.sh": "vite", "a": "a"})
    assert project.json("run", "--max-retries", 0, status=1)["tasks"][0]["status"] == "failed"


def verdict(project, *options, status=0):
    return project.json("run", "--max-retries", 0, *options, status=status)["tasks"][0]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"calc.py": BAD + TAX, "test_calc.py": TESTS.replace("test_add", "test_sum").replace("test_tax", "test_vat")}, "test_sum"),
        ({"calc.py": GOOD + TAX, "test_calc.py": TESTS.replace("tax", "tip")}, "test_tip"),
    ],
)  # fmt: skip
def test_a_failing_test_does_not_pass_for_a_red_one_that_the_task_has_fixed(calc, files, named):
    calc.edits(files)
    assert named in verdict(calc, status=1)["reason"]


@pytest.mark.parametrize("has_new_commit", [False, True])
def test_code_that_makes_a_test_skip_is_rejected_whatever_else_has_changed(calc, has_new_commit):
    calc.write("test_left.py", "import time\n\ndef test_left():\n    open('left.txt', 'w').write(str(time.time()))\n")
    calc.commit()
    calc.edits({"calc.py": "import pytest\n\ndef add(a, b):\n    pytest.skip()\n"})
    script = (calc.top / "agent.sh").read_text().replace("work)\n", 'work)\ntouch "$OUT/began"; await go\n')
    (calc.top / "agent.sh").write_text(script)
    with calc.during_a_run("--max-retries", 0, agent=None, status=1):
        if has_new_commit:
            calc.write("mine.txt", "mine")
            calc.git("add", "mine.txt")
            calc.git("commit", "-qm", "mine", "mine.txt")
    assert "now skipped (test_calc.py::test_add)" in calc.said


@pytest.mark.parametrize("is_measured", [True, False])
def test_a_task_with_work_in_flight_is_not_blamed_for_other_peoples_red_tests(calc, is_measured):
    calc.write("test_green.py", "def test_green(): pass\n")
    calc.commit()
    calc.agent("work; [ $A = 1 ] && exit 1; finish")
    calc.ralph("run", "--max-retries", 1, "--max-iterations", 1, "--detect" if is_measured else "--no-detect", status=4)
    calc.write("calc.py", BAD)
    calc.git("commit", "-qm", "mine", "calc.py")
    view = calc.json("resume", "--test-cmd", PYTEST)
    assert (view["tasks"][0]["verified"], "test_add" in "".join(view["notices"])) == (True, is_measured)


def test_a_slot_is_held_to_the_branch_and_not_to_the_users_edits(calc):
    calc.write("test_calc.py", TESTS.replace("3", "4"))
    calc.edits({"calc.py": BAD})
    assert not verdict(calc, "--parallel", 2, status=1)["verified"]
    assert "no task's" not in calc.summary


def test_a_test_that_passes_only_with_the_users_edits_is_not_tolerated_in_a_slot(calc):
    calc.write("calc.py", GOOD + TAX)
    assert "test_tax" in calc.json("run", "--parallel", 2, status=3)["blocked_reason"]


def test_a_step_that_an_old_red_test_hid_is_flagged_when_it_turns_out_to_fail(calc):
    calc.edits({"calc.py": GOOD + TAX})
    assert "fails although no test does" in verdict(calc, "--test-cmd", f"{PYTEST} && false")["flags"][0]
    assert "may stop at its old red tests" in calc.summary


def test_an_owed_test_is_paid_under_another_command(calc):
    calc.prd(story(1), story(2))
    calc.edits(OWED, {"calc.py": f"{GOOD}def tip():\n    return 2\n"})
    calc.ralph("run", "--max-iterations", 1, status=4)
    assert [task["verified"] for task in calc.json("resume", "--test-cmd", f"{PYTEST} -ra")["tasks"]] == [True, True]


def test_a_test_that_failed_by_chance_before_the_job_proves_nothing(calc):
    calc.write(
        "test_luck.py", "import os\n\ndef test_luck():\n    assert os.path.exists(os.environ['OUT'] + '/runs')\n"
    )
    calc.commit()
    assert verdict(calc)["proved"] is False


def test_a_check_that_was_red_when_last_measured_has_not_passed_for_the_last_gate(calc):
    calc.write("calc.py", GOOD + TAX)
    calc.prd(story(1), story(2))
    calc.ralph("run", "--validate-cmd", PYTEST, "--max-retries", 0, "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD + TAX)
    calc.commit()
    calc.ralph("resume", status=1)
    calc.ralph("skip", "US-2")
    assert calc.json("resume", status=1)["tasks"][-1]["title"] == "Repair the failing gate"


def test_a_virtualenv_without_pytest_does_not_switch_the_suite_off(calc):
    calc.write(".venv/pyvenv.cfg", "")
    calc.write(".venv/bin/python3", "#!/bin/sh\nexit 1\n").chmod(0o755)
    calc.edits({"calc.py": BAD})
    assert "test_add" in verdict(calc, status=1)["reason"]


def test_a_program_in_the_project_is_not_read_as_a_script(calc):
    calc.write("bin/runner", f"#!/bin/sh\nexec {PYTEST}\n\0 && more").chmod(0o755)
    calc.commit()
    calc.edits({"calc.py": GOOD + TAX})
    assert verdict(calc, "--test-cmd", "bin/runner pytest")["verified"]
    assert "may stop at its old red tests" not in calc.summary


def test_a_commit_of_the_users_after_the_last_task_is_the_first_line_of_the_report(calc):
    calc.prd(story(1), story(2))
    calc.ralph("run", "--max-iterations", 1, status=4)
    calc.write("calc.py", BAD)
    calc.commit()
    calc.ralph("skip", "US-2")
    assert (calc.json("resume")["status"], len(calc.runs)) == ("completed", 1)
    assert "test_calc.py::test_add" in calc.summary.splitlines()[2]


@pytest.mark.parametrize("is_more_to_do", [False, True])
def test_a_job_does_not_complete_while_a_revert_leaves_a_test_red(calc, is_more_to_do):
    calc.prd(story(1), story(2), *[story(3)] * is_more_to_do)
    uses_it = {"test_rate.py": "def test_rate():\n    import rate\n"}
    calc.edits(
        {"rate.py": "RATE = 2"}, uses_it, *[{"c.txt": "c"}] * is_more_to_do, {"d.txt": "d"}, {"rate.py": "R = 1"}
    )
    calc.ralph("run", "--max-iterations", 2, "--max-retries", 0, status=None)
    calc.ralph("revert", "US-1")
    view = calc.json("resume", status=1)
    assert [task["status"] for task in view["tasks"][2:]] == [*["completed"] * is_more_to_do, "failed"]
    assert "test_rate.py::test_rate" in view["tasks"][-1]["reason"]
    assert calc.json("resume", "--retry")["status"] == "completed"


def test_where_red_tests_leave_the_exit_status_at_0_another_status_counts(calc):
    calc.edits({"broken": "as code that does not compile"})
    assert verdict(calc, "--test-cmd", f"{PYTEST}; test ! -e broken", status=1)["status"] == "failed"
