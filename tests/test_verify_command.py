"""`ralph verify BASE`."""

import signal

import pytest
from harness import story

CODE = "def add(a, b):\n    return a + b\n"
TESTS = "import calc\n\ndef test_red():\n    assert 0\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
CHANGED = {"calc.py": CODE.replace("+", "*"), "test_calc.py": TESTS.replace("3", "2")}


@pytest.fixture
def calc(project):
    project.use_pytest()
    project.write("calc.py", CODE)
    project.write("test_calc.py", TESTS)
    project.commit()
    project.git("switch", "-qc", "topic")
    return project


def commit(project, files, message="Change it"):
    for name, text in files.items():
        project.write(name, text)
    project.commit(message)


@pytest.mark.long
def test_it_proves_the_commits_and_leaves_the_checkout_alone(calc):
    commit(calc, {"calc.py": f"{CODE}one = 1\n", "test_one.py": "import calc\ndef test_one():\n    assert calc.one\n"})
    calc.write("calc.py", "uncommitted")
    calc.write("test_untracked.py", "def test_it():\n    assert 0\n")
    before = calc.checkout(), calc.git("for-each-ref")
    view = calc.json("verify", "main")
    assert (view["verified"], view["proved"], view["proof"]) == (True, True, ["test_one.py::test_one"])
    assert view["checks"][0]["failed_tests"] == ["test_calc.py::test_red"]
    assert "calc.py, test_untracked.py" in view["notices"][0]
    assert (before, calc.has(".ralph-cache")) == ((calc.checkout(), calc.git("for-each-ref")), False)
    assert len(calc.json("clean")["removed"]) == 2


def test_a_regression_is_not_verified_whatever_the_base_has_gained(calc):
    calc.git("switch", "-q", "main")
    commit(calc, {"test_calc.py": "def test_other(): pass\n"})
    calc.git("switch", "-q", "topic")
    commit(calc, {"calc.py": CHANGED["calc.py"]})
    assert "test_calc.py::test_add" in calc.json("verify", "main", status=1)["reason"]


@pytest.mark.long
def test_each_changed_test_has_to_be_declared_by_an_option_or_a_commit(calc):
    calc.git("switch", "-q", "main")
    commit(calc, {"test_calc.py": f"{TESTS}\ndef test_zero():\n    assert calc.add(1, 0), 'Unexpected success'\n"})
    calc.git("switch", "-qc", "other")
    commit(calc, {**CHANGED, "test_calc.py": f"{CHANGED['test_calc.py']}\ndef test_zero():\n    pass\n"})
    declare = ("--declare", "test_calc.py::test_add")
    assert "test_zero" in calc.json("verify", "main", *declare, status=1)["reason"]
    calc.commit("Explain it\n\nTest-Change: test_zero, as asked")
    assert "test_add" in calc.json("verify", "main", *declare)["flags"][0]


@pytest.mark.long
def test_what_a_job_has_verified_is_verified(calc):
    calc.prd(story(1))
    calc.edits(CHANGED, declared=["test_calc.py: add multiplies now"])
    calc.ralph("run")
    assert calc.json("verify", "main")["proved"]


def test_without_a_check_nothing_is_verified(calc):
    commit(calc, {"a.txt": "a"})
    assert calc.json("verify", "main", "--no-detect", status=1)["checks"] == []


@pytest.mark.parametrize("base", ["nowhere", "--output=x"])
def test_an_unknown_base_is_refused(calc, base):
    assert "git knows no commit" in calc.ralph("verify", "--", base, status=2).stderr


def test_ctrl_c_ends_the_check(calc):
    runner = calc.spawn(
        "verify", "main", "--validate-cmd", 'echo $$ >> "$OUT/pids"; touch "$OUT/began"; exec sleep 600'
    )
    calc.wait_for("began")
    runner.send_signal(signal.SIGINT)
    assert (runner.wait(60), calc.survivors) == (130, [])
