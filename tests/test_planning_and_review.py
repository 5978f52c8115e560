"""Detection, gates, planning and review."""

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
    spec.ralph("run", "spec.md")
    assert spec.subjects == ["feat: T2 - Step 2", "feat: T1 - Step 1"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (plan(), "no tasks"),
        (plan(task(1, depends_on=["T1"])), "cycle"),
        (plan(task(1, depends_on=["T7"])), "T7"),
        (plan(task(1), task(1)), "twice"),
        ("answer completed", "`phases`"),
    ],
)
def test_a_bad_plan_goes_back_and_then_blocks_the_job(spec, bad, cause):
    spec.agent(plan=bad)
    assert cause in spec.json("run", "spec.md", "--plan", "--max-retries", 1, status=3)["blocked_reason"]
    assert cause in spec.prompt("", 2, "plan").partition("Why your last plan was refused")[2]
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


def test_checks_get_no_input_and_are_told_not_to_watch(project):
    project.prd(story(1, expectFiles=["US-1.txt"]))
    project.ralph("run", "--validate-cmd", 'cat && test "$CI" = true')
    checks = project.json("result")["latest_validation"]["checks"]
    assert [(check["command"], check["passed"]) for check in checks] == [("file exists: US-1.txt", True)]


def test_a_hanging_check_times_out(project):
    project.prd(story(1))
    check = 'echo $$ >> "$OUT/pids"; exec sleep 600'
    project.ralph("run", "--validate-cmd", check, "--check-timeout", "0.5s", "--max-retries", 0, status=1)
    assert "--check-timeout" in project.summary
    assert project.survivors == []


def test_the_last_gate_adds_gate_commands_and_expected_files(project):
    project.prd(checked(1))
    project.agent("[ $T = TASK-001 ] && touch CHANGELOG; finish")
    view = project.json("run", "--gate-cmd", 'echo gate >> "$OUT/gate"', "--expect-file", "CHANGELOG")
    assert [entry["status"] for entry in view["tasks"]] == ["completed", "completed"]
    assert "CHANGELOG does not exist" in project.prompt("TASK-001")
    assert (project.out / "gate").read_text().count("gate") == 3


def test_a_gate_that_fails_again_after_its_repair_fails_the_job(project):
    project.prd(story(1))
    passes_only_the_second_time = 'echo >> "$OUT/n"; test "$(grep -c "" "$OUT/n")" = 2'
    assert len(project.json("run", "--gate-cmd", passes_only_the_second_time, status=1)["tasks"]) == 2


def test_a_review_sees_the_diff_rejects_and_cannot_change_anything(project):
    project.prd(story(1))
    reviewer = f'echo "$RALPH_MODEL" > "$OUT/model"; echo x > US-1.txt; touch junk; once no && {REJECT} || {APPROVE}'
    project.agent("[ $A = 1 ] && work; answer completed", review=reviewer)
    view = project.json("run", "--review", "custom-command:strict")
    assert (view["retry_counts"], view["tasks"][0]["verified"]) == ({"US-1": 1}, True)
    assert "+US-1" in project.prompt("US-1", role="review")
    assert "US-1 works" in project.prompt("US-1", role="review")
    assert "The feature is missing." in project.prompt("US-1", 2)
    assert (project.git("show", "HEAD:US-1.txt"), project.has("junk")) == ("US-1", False)
    assert (project.out / "model").read_text() == "strict\n"


def test_removing_the_last_phase_does_not_drop_the_final_gate(project):
    phases = [{"title": "A", "stories": [checked(1)]}, {"title": "B", "stories": [checked(2)]}]
    project.write("prd.json", {"phases": phases})
    project.commit()
    project.agent("[ $T = US-1 ] && finish; block")
    project.ralph("run", "--gate-cmd", "false", "--expect-file", "never.txt", status=3)
    data = json.loads(project.read("prd.json"))
    data["phases"].pop()
    project.write("prd.json", data)
    assert project.json("run", status=3)["tasks"][-1]["title"] == "Repair the failing gate"


def test_a_reviewers_lines_in_progress_txt_are_taken_back(project):
    project.prd(checked(1))
    project.agent(review="""echo REVIEWER >> progress.txt; reply '{"approved": true}'""")
    project.ralph("run", "--review")
    assert "REVIEWER" not in project.read("progress.txt")


def test_a_spec_that_changed_after_its_plan_is_mentioned(project):
    path = project.write("spec.md", "Build it.")
    project.agent(plan="""reply '{"phases": [{"title": "P", "tasks": [{"id": "A", "title": "A"}]}]}'""")
    assert "has changed" not in project.ralph("run", "spec.md", "--plan-only").stdout
    os.utime(path, (time.time() + 60,) * 2)
    assert "spec.md has changed" in project.ralph("run", "spec.md", "--plan-only").stdout


def test_the_projects_programs_come_first_but_not_for_the_agent_itself_or_git(project):
    project.write(".gitignore", ".venv\nnode_modules\n")
    project.write(".venv/pyvenv.cfg", "")
    for name in (".venv/bin/pip", "node_modules/.bin/tsc", ".venv/bin/my-agent", ".venv/bin/git"):
        project.write(name, f'#!/bin/sh\necho {name} >> "$OUT/called"\n').chmod(0o755)
    project.program("pip", "exit 1")
    project.program("my-agent", f"exec sh {project.top}/agent.sh")
    project.prd(story(1))
    project.agent("pip; finish")
    project.ralph("run", "--agent-cmd", "my-agent", "--validate-cmd", 'tsc && test -f "$VIRTUAL_ENV/pyvenv.cfg"')
    assert (project.out / "called").read_text().split() == [
        "node_modules/.bin/tsc",
        ".venv/bin/pip",
        "node_modules/.bin/tsc",
    ]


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
