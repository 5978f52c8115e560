"""Having an agent plan a spec, and another review each task."""

import json
import os
import time

import pytest
from harness import APPROVE, REJECT, checked, story


def plan(*tasks):
    return f"reply '{json.dumps({'phases': [{'title': 'Build', 'tasks': list(tasks)}]})}'"


def task(number, **fields):
    return {"id": f"T{number}", "title": f"Step {number}", "description": f"Details {number}", **fields}


@pytest.fixture
def spec(project):
    project.write("spec.md", "Build a thing.\n")
    return project


def test_a_spec_is_planned_shown_and_worked(spec):
    spec.agent(
        plan="echo meddled > spec.md; touch junk; "
        + plan(task(1, depends_on=["T2"]), task(2, validate_commands=["test -f T2.txt"]))
    )
    done = spec.ralph("run", "spec.md", "--plan-only")
    assert "check: test -f T2.txt" in done.stdout
    assert "Details 2" in (spec.job / "plan.md").read_text()
    assert (spec.runs, spec.read("spec.md"), spec.has("junk")) == (["plan  1"], "Build a thing.\n", False)
    assert str(spec.slots[0] / "spec.md") in spec.prompt("", role="plan")
    os.utime(spec.path / "spec.md", (time.time() + 60,) * 2)
    assert ("has changed" in done.stdout, "spec.md has changed" in spec.ralph("run", "spec.md").stdout) == (False, True)
    assert spec.subjects == ["feat: T2 - Step 2", "feat: T1 - Step 1"]


def test_each_bad_plan_goes_back_with_its_cause_and_then_the_job_blocks(spec):
    bad = {
        "no tasks": plan(),
        "cycle": plan(task(1, depends_on=["T1"])),
        "T7": plan(task(1, depends_on=["T7"])),
        "twice": plan(task(1), task(1)),
        "`phases`": "answer completed",
    }
    spec.agent(plan="\n".join(f"if [ $A = {n} ]; then {reply}; fi" for n, reply in enumerate(bad.values(), 1)))
    view = spec.json("run", "spec.md", "--plan", "--max-retries", 4, status=3)
    told = [spec.prompt("", attempt, "plan").partition("Why your last plan was refused")[2] for attempt in range(2, 6)]
    assert [cause in text for cause, text in zip(bad, [*told, view["blocked_reason"]])] == [True] * 5
    spec.agent(plan=plan(task(1)))
    assert spec.json("resume")["status"] == "completed"


def test_an_empty_repository_gains_checks_from_its_first_task(spec):
    work = """case $T$A in
        T11) printf 'test:\\n\\ttest ! -e bug\\n' > Makefile ;; T21) touch bug ;; T22) rm bug ;;
    esac; finish"""
    spec.agent(work, plan=plan(task(1), task(2)))
    view = spec.json("run", "spec.md", "--plan")
    assert (view["checks"], view["retry_counts"]) == (["make test"], {"T1": 0, "T2": 1})
    assert all(entry["verified"] for entry in view["tasks"])


def test_a_review_sees_the_diff_rejects_and_cannot_change_anything(project):
    project.prd(story(1))
    reviewer = f'echo "$RALPH_MODEL" > "$OUT/model"; echo x > US-1.txt; echo REVIEWER >> progress.txt; touch junk; once no && {REJECT} || {APPROVE}'
    project.agent("[ $A = 1 ] && work; answer completed", review=reviewer)
    view = project.json("run", "--review", "custom-command:strict")
    assert (view["retry_counts"], view["tasks"][0]["verified"]) == ({"US-1": 1}, True)
    assert "+US-1" in project.prompt("US-1", role="review")
    assert "US-1 works" in project.prompt("US-1", role="review")
    assert "The feature is missing." in project.prompt("US-1", 2)
    assert (project.git("show", "HEAD:US-1.txt"), project.has("junk")) == ("US-1", False)
    assert (project.out / "model").read_text() == "strict\n"
    assert "REVIEWER" not in project.read("progress.txt")


@pytest.mark.long
def test_the_planner_learns_how_the_checks_stand_and_its_conventions_reach_every_task(spec):
    spec.use_pytest()
    spec.write("test_a.py", "def test_red():\n    assert 0\n\ndef test_green():\n    pass\n")
    spec.write("Makefile", "test:\n\tfalse\n")
    spec.commit()
    answer = {"phases": [{"tasks": [task(1)]}], "conventions": ["Money is in cents."], "assumptions": ["One currency."]}
    spec.agent(plan=f"reply '{json.dumps(answer)}'")
    spec.ralph("run", "spec.md", "--plan", "--parallel", 2)
    planning, working = spec.prompt("", role="plan"), spec.prompt("T1")
    assert all(text in planning for text in ("test_a.py::test_red", "make test", "merges their changes"))
    assert ("Money is in cents." in working, "The planner assumed\n\n- One currency." in spec.summary) == (True, True)
    assert "make test" not in working.partition("only if they pass")[2].partition("These")[0]


@pytest.mark.parametrize("has_files", [False, True])
def test_a_prompt_names_no_file_that_does_not_exist_and_none_twice(project, has_files):
    for name in ("AGENTS.md", "progress.txt", "prompt.md") if has_files else ():
        project.write(name, "x")
    project.prd(checked(1))
    project.ralph("run", "--input", "prd.json")
    prompt = project.prompt("US-1")
    counts = [prompt.count(name) for name in ("prd.json", "AGENTS.md", "progress.txt", "/prompt.md", "ralph.json")]
    assert counts == [1, has_files, has_files, 0, 0]
    assert str(project.path) not in prompt
