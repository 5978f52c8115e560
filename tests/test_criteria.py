"""Each acceptance criterion, and what shows it."""

import pytest
from harness import checked, story

TESTS = """import calc, pytest

def test_old(): pass
def test_red(): assert 0
def test_add(): assert calc.add(1, 2) == 3
def test_add_more(): assert calc.add(2, 2) == 4
@pytest.mark.skip
def test_skipped(): pass
"""
CHECK = "python3 -m pytest -q"


def run(project, *evidence):
    project.use_pytest()
    project.write("calc.py", "")
    project.write("test_calc.py", "def test_old(): pass\ndef test_red(): assert 0\n")
    project.prd(story(1, acceptanceCriteria=[f"Criterion {name}" for name in "ABCDEFGH"[: len(evidence)]]))
    project.edits({"calc.py": "add = lambda a, b: a + b", "test_calc.py": TESTS}, evidence=evidence)
    return project.json("run", "--validate-cmd", "test -f calc.py")["tasks"][0]


@pytest.mark.long
def test_a_criterion_is_shown_by_what_is_named_for_it_and_has_passed(project):
    evidence = [
        ["test_add"],
        ["add_m"],
        ["test -f calc.py"],
        ["test_add", "test_red"],
        ["test_skipped"],
        ["nothing"],
        [CHECK],
        [],
    ]
    task = run(project, *evidence)
    shown = [["test_calc.py::test_add"], ["test_calc.py::test_add_more"], ["test -f calc.py"], [], [], [], [], []]
    assert [each["shown_by"] for each in task["criteria"]] == shown
    assert (task["verified"], task["proved"], task["flags"], len(project.runs)) == (True, False, [], 1)
    assert "1. Criterion A\n2. Criterion B" in project.prompt("US-1")
    to_check = project.json("result")["user_checks"]
    assert [name for name in "ABCDEFGH" if f"Criterion {name}" in to_check] == list("DEFGH")
    assert "Not proved: no test shows criteria 4, 5, 6, 7, 8." in project.summary


@pytest.mark.long
def test_with_every_criterion_shown_it_is_proved_and_old_tests_are_marked(project):
    assert run(project, ["test_calc.py::test_add"], ["test_old"])["proved"]
    assert "Criterion A: test_calc.py::test_add\n" in project.summary
    assert "Criterion B: test_calc.py::test_old (passed before too)" in project.summary


def test_evidence_that_cannot_be_read_costs_no_attempt(project):
    project.prd(*(checked(number, acceptanceCriteria=["It works"]) for number in (1, 2)))
    entries = '[1, {"criterion": "x"}, {"criterion": 9, "tests": ["test"]}, {"criterion": 1, "tests": 1}]'
    project.agent(f"""if [ $T = US-1 ]; then finish '"evidence": "yes"'; else finish '"evidence": {entries}'; fi""")
    tasks = project.json("run", "--max-retries", 0)["tasks"]
    assert [(task["verified"], task["criteria"]) for task in tasks] == [
        (True, [{"text": "It works", "shown_by": []}])
    ] * 2
