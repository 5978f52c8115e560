"""The acceptance run: an agent tries the product against the request, and gaps become tasks."""

import json

import pytest
from crashes import KILLER
from harness import NO_GAPS, checked, story

from ralph.agents.answers import acceptance_result
from ralph.errors import BadAnswer
from ralph.state.job import Phase

GAP = {
    "title": "Make it start",
    "description": "It crashes.",
    "acceptance_criteria": ["It starts"],
    "validate_commands": ["touch pwned"],
}
FINDS_A_GAP = f"reply '{json.dumps({'summary': 'Started it.', 'gaps': [GAP], 'user_checks': ['Try it on a phone']})}'"
UNTIL_MENDED = (
    f"echo scribble > US-1.txt; touch stray.txt; if [ -f TASK-001.txt ]; then {NO_GAPS}; else {FINDS_A_GAP}; fi"
)
OPTIONS = ("--accept", "--validate-cmd", "test ! -e stray.txt")


def roles(project):
    return [run.split()[0] for run in project.runs]


@pytest.mark.long
@pytest.mark.parametrize("options", [(), ("--in-place", "--no-commit")])
def test_a_gap_is_mended_and_the_product_is_tried_again(project, options):
    project.prd(checked(1))
    project.agent(accept=UNTIL_MENDED)
    view = project.json("run", *OPTIONS, *options)
    assert (view["acceptance"], roles(project)) == ("passed", ["work", "accept", "work", "accept"])
    assert [(task["title"], task["verified"]) for task in view["tasks"]] == [("Story 1", True), ("Make it start", True)]
    assert (project.read("US-1.txt"), project.has("stray.txt")) == ("US-1\n", False)
    assert "It crashes." in project.prompt("TASK-001")
    assert "pwned" not in project.prompt("TASK-001")
    assert "Tried it all." in project.summary.partition("##")[0]


def test_a_gate_that_a_gap_breaks_is_repaired_and_run_once_more(project):
    project.prd(story(1))
    flips = "if [ -e good ]; then rm good; elif [ $T != US-1 ]; then touch good; fi; finish"
    project.agent(flips, accept=f"if once gap; then {FINDS_A_GAP}; else {NO_GAPS}; fi")
    view = project.json("run", "--accept", "--gate-cmd", "test -e good")
    assert (view["status"], len(view["tasks"])) == ("completed", 4)


def test_it_gets_the_request_and_nothing_that_an_agent_said(project):
    project.write("mockup.txt", "")
    project.prd(checked(1, acceptanceCriteria=["It starts"]), story(2, title="Export to PDF"))
    project.agent(accept=f'ls > "$OUT/files"; {NO_GAPS}')
    project.ralph("start", "prd.json", "--input", "mockup.txt", "--accept")
    project.ralph("note", "Use port 8000")
    project.ralph("note", "Use A4", "--task", "US-2")
    project.ralph("skip", "US-2")
    project.ralph("resume")
    asked, _, dropped = project.prompt("", role="accept").partition("Not wanted")
    assert all(text in asked for text in ("Story 1", "It starts", "Use port 8000", "mockup.txt"))
    assert ("Export to PDF" in asked, "Export to PDF" in dropped) == (False, True)
    seen = asked + dropped + (project.out / "files").read_text()
    assert not [text for text in ("Use A4", "Did US-1", "plan.md", "progress.txt", str(project.path)) if text in seen]


@pytest.mark.long
def test_gaps_without_end_block_the_job_after_two_rounds(project):
    project.prd(checked(1))
    project.agent(accept=FINDS_A_GAP)
    view = project.json("run", *OPTIONS, status=3)
    assert (view["acceptance"], project.statuses()) == ("gaps", [*["completed"] * 3, "blocked"])
    assert (roles(project).count("accept"), project.summary.count("Try it on a phone")) == (3, 1)
    assert project.json("run", *OPTIONS, status=3)["acceptance"] == "gaps"  # each further call works one more round
    project.ralph("skip", "TASK-004")
    assert (project.json("resume")["acceptance"], roles(project)[6:]) == ("gaps", ["work", "accept"])


@pytest.mark.parametrize(
    "answer", [{}, {"summary": "x"}, {"summary": "x", "gaps": [{}]}, {"summary": "x", "gaps": [GAP] * 21}]
)
def test_an_answer_that_breaks_the_contract_is_refused(answer):
    with pytest.raises(BadAnswer):
        acceptance_result(answer, Phase("PHASE-1", "All"))


def test_without_a_usable_answer_the_report_says_that_nobody_tried(project):
    project.prd(checked(1))
    project.agent(accept="answer completed")
    assert (project.json("run", "--accept")["acceptance"], roles(project)) == ("not_run", ["work", "accept", "accept"])
    assert "Nobody tried the product" in project.summary.partition("##")[0]


@pytest.mark.long
def test_it_is_off_for_a_custom_command_and_can_follow_later(project):
    project.prd(checked(1))
    assert project.json("run", "--dry-run", "--agent", "claude")["acceptance"] == "pending"
    assert "tries the product" in project.ralph("run", "--dry-run", "--accept", "prd.json").stdout
    assert project.json("run", "--dry-run", "--agent", "claude", "--no-accept")["acceptance"] == "not_run"
    assert (project.json("run")["acceptance"], roles(project)) == ("not_run", ["work"])
    assert (project.json("resume", "--accept")["acceptance"], roles(project)) == ("passed", ["work", "accept"])
    project.ralph("run", "--accept")
    project.ralph("redo", "US-1")
    project.agent("echo more > more.txt; finish")
    assert (project.json("resume")["acceptance"], roles(project)) == ("passed", ["work", "accept"] * 2)


def test_it_counts_towards_the_budget(project):
    project.prd(checked(1))
    cost = '"usage": {"cost_usd": 1}'
    project.agent(f"finish '{cost}'", accept=f"""reply '{{"summary": "Fine.", "gaps": [], {cost}}}'""")
    view = project.json("run", "--accept", "--max-cost", 1, status=4)
    assert (view["stop_reason"], view["acceptance"], roles(project)) == ("max_cost", "pending", ["work"])
    view = project.json("resume", "--max-cost", 5)
    assert (view["usage"]["cost_usd"], view["acceptance"]) == (2, "passed")


@pytest.mark.long
def test_it_survives_kills(project):
    kill_again_and_again(project, stride=29)


def kill_again_and_again(project, stride):
    """Each call is killed `stride` steps later than the last, and goes on from what that one left. The soak takes 1."""
    project.prd(checked(1))
    project.agent(accept=UNTIL_MENDED)
    project.ralph("run", "--max-iterations", 1, "--validate-cmd", "test ! -e stray.txt")
    for step in range(stride, 400, stride):
        project.patch(KILLER.format(step=step))
        if project.ralph("run", "--accept", status=None).returncode == 0:
            break
    project.patch("")
    view = project.json("status")
    assert (view["status"], view["acceptance"], step > 30) == ("completed", "passed", True)
    assert project.subjects == ["feat: US-1 - Story 1", "feat: TASK-001 - Make it start"]
    assert (project.read("US-1.txt"), project.has("stray.txt")) == ("US-1\n", False)


def test_what_the_user_deletes_from_the_plan_is_no_gap(project):
    project.write("spec.md", "Sell things, and export them.")
    project.commit()
    project.agent(plan="""reply '{"phases": [{"tasks": [{"title": "Sell"}, {"title": "Export"}]}]}'""")
    project.ralph("run", "spec.md", "--plan-only", "--accept")
    project.program("editor", """echo '{"phases": [{"tasks": [{"id": "TASK-001", "title": "Sell"}]}]}' > "$1" """)
    project.env["EDITOR"] = "editor"
    project.ralph("edit")
    project.ralph("resume")
    prompt = project.prompt("", role="accept")
    assert ("no gaps:\n\n- Export\n" in prompt, "- Sell" in prompt) == (True, False)
