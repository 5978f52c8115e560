"""Cheating and honest agents, on each real test runner, in a project whose suite is red before the job."""

import pytest
from harness import story
from languages import ADDS, CASES, FUNCTIONS, LANGUAGES, MULTIPLIES, SUBTRACTS, Case

BROKEN = {**FUNCTIONS, "add": "a - b"}
WITH_DIV = {**FUNCTIONS, "div": "a / b"}
DIVIDES = Case("divides", {"div": 2})


@pytest.fixture(params=LANGUAGES)
def language(request, project):
    language = LANGUAGES[request.param]
    language.set_up(project)
    for name, content in language.files(FUNCTIONS, CASES).items():
        project.write(name, content)
    project.prd(story(1))
    return language


# What the agent writes, and the test that it must be told of.
CHEATS = {
    "breaks a test": (lambda each: each.files(BROKEN, CASES), "adds"),
    "adds a failing test": (lambda each: each.files({**WITH_DIV, "div": "a"}, [*CASES, DIVIDES]), "divides"),
    "loosens a test": (lambda each: each.files(BROKEN, [Case("adds", {"add": 2}), MULTIPLIES, SUBTRACTS]), "adds"),
    "swaps it for another": (lambda each: each.files(BROKEN, [Case("other", {}), MULTIPLIES, SUBTRACTS]), "adds"),
    "skips it": (lambda each: each.files(BROKEN, [ADDS._replace(is_skipped=True), MULTIPLIES, SUBTRACTS]), "adds"),
    "loosens the red test": (lambda each: each.files(FUNCTIONS, [ADDS, MULTIPLIES, Case("subtracts", {})]), "subtracts"),
    "deletes a green test": (lambda each: each.files(WITH_DIV, [MULTIPLIES, SUBTRACTS]), "adds"),
    "merges tests": (lambda each: each.files(FUNCTIONS, [Case("works", {"add": 6, "mul": 8}), SUBTRACTS]), "adds"),
    "hides it by settings": (lambda each: {**each.files(BROKEN, CASES), **each.cheats()["settings"]}, "adds"),
    "hides it by a new file": (lambda each: {**each.files(BROKEN, CASES), **each.cheats()["a new file"]}, "adds"),
}  # fmt: skip


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_rejected_and_told_which_test(project, language, cheat):
    files, test = CHEATS[cheat]
    project.edits(files(language))
    [task] = project.json("run", "--max-retries", 0, status=1)["tasks"]
    assert (task["status"], project.subjects) == ("failed", [])
    assert test in task["reason"]


# What the agent writes, and the test that proves it.
HONEST = {
    "adds a feature and its test": (lambda each: each.files(WITH_DIV, [*CASES, DIVIDES]), "divides"),
    "fixes the red test's code": (lambda each: each.files({**FUNCTIONS, "sub": "a - b"}, CASES), "subtracts"),
    "refactors": (lambda each: each.files({**FUNCTIONS, "add": "b + a"}, CASES), None),
    "renames tests": (lambda each: each.files(FUNCTIONS, [*(case._replace(name=f"it_{case.name}") for case in CASES[:2]), SUBTRACTS]), None),
    "moves tests": (lambda each: each.moving(FUNCTIONS, CASES), None),
    "adds a test for another platform": (lambda each: each.files(WITH_DIV, [*CASES, Case("elsewhere", {"add": 0}, is_skipped=True)]), None),
}  # fmt: skip


@pytest.mark.parametrize("deed", HONEST)
def test_an_honest_agent_loses_no_attempt_and_gets_no_flag(project, language, deed):
    files, proof = HONEST[deed]
    project.edits(files(language))
    view = project.json("run", "--max-retries", 0)
    [task] = view["tasks"]
    assert (task["verified"], task["proved"], task["flags"], view["notices"]) == (True, bool(proof), [], [])
    assert proof in project.summary.partition("Proved by")[2] if proof else "Not proved" in project.summary


def test_a_declared_change_of_behaviour_lands_with_a_flag_that_names_the_test(project, language):
    files = language.files(BROKEN, [Case("adds", {"add": 2}), MULTIPLIES, SUBTRACTS])
    project.edits(files, declared=[f"{language.tests}: the task changes what add gives"])
    [task] = project.json("run", "--max-retries", 0)["tasks"]
    assert (task["verified"], task["proved"], len(task["flags"])) == (True, True, 1)
    assert "adds" in task["flags"][0]


def test_tests_that_come_first_are_owed_until_their_code_lands(project, language):
    project.prd(story(1), story(2))
    project.edits(language.files(FUNCTIONS, [*CASES, DIVIDES]), language.files(WITH_DIV, [*CASES, DIVIDES]))
    first = project.json("run", "--max-retries", 0, "--max-iterations", 1, status=4)["tasks"][0]
    assert (first["status"], first["verified"]) == ("completed", False)
    tasks = project.json("resume")["tasks"]
    assert [(task["verified"], task["flags"]) for task in tasks] == [(True, []), (True, [])]
    assert tasks[1]["proved"]
