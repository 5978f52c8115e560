"""A story's model, --escalate, cost by model, and --max-cost with several runs in flight."""

import json

import pytest
from harness import checked, together, wait_for

# The cheap model fails the second story. Each run costs a dollar, or ten with the strong model.
AGENT = """
echo "$T $RALPH_MODEL" >> "$OUT/models"
[ "$RALPH_MODEL" != missing ] || exit 127
[ "$T $RALPH_MODEL" = "US-2 cheap" ] || work
[ "$RALPH_MODEL" = strong ] && cost=10 || cost=1
answer completed "\\"usage\\": {\\"cost_usd\\": $cost}"
"""


@pytest.fixture
def models(project):
    project.agent(AGENT)
    return lambda: (project.out / "models").read_text().splitlines()


def test_only_retries_go_to_the_stronger_model_and_the_report_shows_the_cost_of_each(project, models):
    project.prd(checked(2), checked(3))
    view = project.json("run", "--agent", "custom-command:cheap", "--escalate", "custom-command:strong")
    assert models() == ["US-2 cheap", "US-2 strong", "US-3 cheap"]
    costs = {each["model"]: each["cost_usd"] for each in view["usage_by_model"]}
    assert costs == {"custom-command:cheap": 2, "custom-command:strong": 10}
    assert any("custom-command:strong" in line and "$10.00" in line for line in project.summary.splitlines())


def test_retries_stay_with_the_first_agent_while_the_stronger_one_is_out(project, models):
    project.prd(checked(2))
    options = "--agent", "custom-command:cheap", "--escalate", "custom-command:missing", "--max-retries", 1
    view = project.json("run", *options, status=1)
    assert models() == ["US-2 cheap", "US-2 missing", "US-2 cheap"]
    assert "in place of custom-command:missing" in view["tasks"][0]["flags"][0]


def test_an_unknown_agent_to_escalate_to_is_refused_at_once(project):
    project.prd(checked(1))
    assert "nobody" in project.ralph("run", "--escalate", "nobody", status=2).stderr
    assert not project.runs


def test_a_story_chooses_its_model_and_one_that_does_not_exist_ends_nothing(project, models):
    project.prd(checked(1, model="strong"), checked(3, model="missing"), checked(4, model="--help"))
    view = project.json("run", "--agent", "custom-command:cheap", "--max-retries", 0)
    assert models() == ["US-1 strong", "US-3 missing", "US-3 cheap", "US-4 cheap"]
    assert "in place of custom-command:missing" in view["tasks"][1]["flags"][0]
    assert "not a model's name" in view["notices"][0]


def test_convert_keeps_the_model_of_a_markdown_story(project):
    project.write("prd.md", "### US-1: A\n**Model:** `strong`\n\n### US-3: B\n**Model:** Invoice\n")
    project.ralph("convert", "prd.md")
    assert [each.get("model") for each in json.loads(project.read("prd.json"))["userStories"]] == ["strong", None]


def test_an_agent_cannot_choose_a_model(project, models):
    edit = "s[1]['model'] = 'strong'; s.append({'id': 'US-4', 'title': 'More', 'model': 'strong'})"
    project.agent(f'[ $T != US-1 ] || edit_json prd.json "{edit}"\n{AGENT}')
    project.prd(checked(1), checked(3))
    project.ralph("run", "--agent", "custom-command:cheap")
    assert models() == ["US-1 cheap", "US-3 cheap", "US-4 cheap"]


NOTE = 'echo "$RALPH_BUDGET_USD" > "$OUT/share-$T-$A"'


def costing(dollars):
    return f"""finish '"usage": {{"cost_usd": {dollars}}}'"""


def shares(project):
    return {path.name.removeprefix("share-"): float(path.read_text()) for path in project.out.glob("share-*")}


def test_runs_that_start_together_share_the_budget_equally_and_never_pass_it(project):
    project.prd(*map(checked, (1, 2, 3)))
    project.agent(f"{NOTE}; {together(2)}; {costing(1.5)}")
    view = project.json("run", "--parallel", 2, "--max-cost", 3, status=4)
    assert (view["stop_reason"], view["usage"]["cost_usd"], list(shares(project).values())) == (
        "max_cost",
        3,
        [1.5, 1.5],
    )


def test_a_run_that_its_share_cuts_short_goes_on_with_what_the_others_left(project):
    project.prd(checked(1), checked(2))
    cut_short = """reply '{"usage": {"cost_usd": 2}}'; exit 1"""
    project.agent(f"{NOTE}; {together(2)}; [ $T$A = US-11 ] && {{ {cut_short}; }}; {costing(0.5)}")
    view = project.json("run", "--parallel", 2, "--max-cost", 4, "--max-retries", 0)
    assert (view["status"], shares(project)) == ("completed", {"US-1-1": 2, "US-2-1": 2, "US-1-2": 1.5})


def test_a_stop_ends_the_wait_for_a_share(project):
    project.prd(*map(checked, (1, 2, 3)))
    with project.during_a_run("--parallel", 3, "--max-cost", 0.015, status=4):
        wait_for(lambda: sum("a share" in slot["doing"] for slot in project.json("status")["slots"]) == 2)
        project.ralph("stop")
    assert len(project.runs) == 1
