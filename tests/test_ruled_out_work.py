"""An open task never vanishes, and ruled-out work is never built, without a notice."""

import random
from pathlib import Path

import pytest

from ralph.taskfile import read as taskfile


def read(text):
    return taskfile.parse_task_file(text, Path("plan.md"))


def states(text):
    return [entry.story.hold or entry.state for entry in read(text).entries]


def test_boxes_with_unknown_marks_are_open_ticked_and_named():
    task_file = read("- [x] A\n- [*] B\n- [WIP] C\n- [o] D\n- [r] E\n- [\u2713] F\n- [Docs](a.md) G\n")
    assert [entry.state for entry in task_file.entries] == ["done", "open", "open", "open", "open", "done"]
    ticked = taskfile.with_ticks(task_file, task_file.by_key())
    assert ticked == "- [x] A\n- [x] B\n- [x] C\n- [x] D\n- [x] E\n- [\u2713] F\n- [Docs](a.md) G\n"
    assert "[*]" in task_file.notices[0]


@pytest.mark.parametrize("box", ["[\t] B", "[\xa0] B", "[   ] B", "[] B", "[_] B", "[ ][P] B", "[ ]: B", "[ ]B"])
def test_a_box_is_open_however_it_is_typed(box):
    assert states(f"- [x] A\n- {box}\n") == ["done", "open"]


def test_tags_and_references_are_no_boxes():
    assert states("### US-1: A\n- [x] a\n- [API] returns 200\n\nSee:\n- [RFC] 7.1 applies\n") == ["done"]
    assert states("- [ ] A\n  - [US1] detail\n\n## Sources\n- [1] A book\n- [API] Changed\n") == ["open"]


@pytest.mark.parametrize("line", ["-[ ] B", "[ ] B", "> - [ ] B", "- [later] B", "- [50%] B", "- [1] B"])
def test_what_is_almost_a_box_is_named(line):
    assert any("line 3" in notice for notice in read(f"- [x] A\n\n{line}\n").notices)


@pytest.mark.parametrize(
    ("between", "ids"), [("", "2.2.1"), ("## Bug log\n", "2.2 2.2.1"), ("- [x] 2.3 C\n", "2.2 2.3 2.2.1")]
)
def test_a_number_is_a_group_only_where_its_members_follow_it(between, ids):
    assert [entry.story.id for entry in read(f"- [ ] 2.2 A\n{between}- [x] 2.2.1 B\n").entries] == ids.split()


@pytest.mark.parametrize(
    ("heading", "state"),
    [
        ("## Optional", "optional"),
        ("## \U0001f52e 5. FUTURE Enhancements", "future"),
        ("## Out-of-Scope", "out of scope"),
        ("## Non-goals", "out of scope"),
        ("## Low priority / Nice to have", "optional"),
        ("## Phase 7: Release (Priority: P4 - OPTIONAL)", "optional"),
        ("**Stretch goals:**", "optional"),
        ("Out of scope:", "out of scope"),
        ("## What's out of scope", "out of scope"),
        ("Out of scope\n---", "out of scope"),
        ("<details><summary>Non-goals</summary>\n", "out of scope"),
        ("*Optional:*", "optional"),
        ("**Out of scope:**\n- billing\n\nThis must be done.\n", "open"),
        ("- Optional:\n  - billing", "open"),
        ("## Phase 3: Wishlist", "open"),
        ("## Bonus calculation", "open"),
        ("## Deferred revenue", "open"),
        ("## Future of the API", "open"),
        ("## Add optional parameters", "open"),
        ("## Optional parameters", "open"),
        ("## Future-proofing", "open"),
        ("## Tests (not optional)", "open"),
    ],
)
def test_a_heading_rules_out_what_is_below_it(heading, state):
    text = f"# Future work\n- [ ] A\n\n{heading}\n- [ ] B\n- [x] C\n## Next\n- [ ] D\n"
    assert states(text) == ["open", state, "done", "open"]


@pytest.mark.parametrize(
    ("title", "state"),
    [
        ("(Optional) Add a unit", "optional"),
        ("T004 [P] [Optional] Add a unit", "optional"),
        ("**Optional:** add a unit", "optional"),
        ("Add a unit (optional - if time allows)", "optional"),
        ("Add a unit (future work)", "future"),
        ("Add a unit - out of scope", "out of scope"),
        ("Add a unit (optional, if time allows) (depends on T001)", "optional"),
        ("3.2* Add a unit", "optional"),
        ("Optional sample data", "open"),
        ("Add a `nickname` field (optional)", "open"),
        ("Store the bio (optional) and the name", "open"),
    ],
)
def test_only_a_tag_rules_out_a_single_task(title, state):
    assert states(f"- [ ] {title}\n") == [state]


@pytest.mark.parametrize("heading", ["Ideas for the future", "Optional integrations"])
def test_a_heading_that_only_may_rule_work_out_is_named(heading):
    task_file = read(f"# Plan\n## {heading}\n- [ ] A\n")
    assert (task_file.entries[0].state, "line 3" in task_file.notices[0]) == ("open", True)


def test_a_story_is_ruled_out_like_a_box():
    assert states("### US-1: Export (optional)\n### US-2: Optional sample data\n") == ["optional", "open"]


def test_a_tagged_box_is_no_criterion_of_its_story():
    task_file = read("### US-1: A\n- [ ] a\n- [ ] (Optional) b\n- [SKIP] c\n")
    assert [(entry.state, entry.story.acceptance_criteria) for entry in task_file.entries] == [("open", ("a",))]
    assert "line 3, 4" in task_file.notices[0]


def test_json_rules_work_out_in_the_same_words():
    stories = '"tasks": [{"title": "A"}, {"title": "(Optional) B"}]'
    text = f'{{"phases": [{{"status": "blocked", {stories}}}, {{"title": "Future work", {stories}}}]}}'
    entries = taskfile.parse_task_file(text, Path("prd.json")).entries
    assert [entry.story.hold for entry in entries] == ["", "optional", "future", "future"]


def test_an_open_group_is_the_work_itself_or_is_named():
    assert states("- [ ] 1. Build it\n  - [ ]* 1.1 Test it\n") == ["open", "optional"]
    assert "1 (line 1)" in read("- [ ] 1. Build it\n  - [x] 1.1 Test it\n").notices[0]


@pytest.mark.long
def test_a_story_that_an_agent_adds_does_not_land_among_ruled_out_work(project):
    project.write("plan.md", "## Now\n- [ ] A\n## Out of scope\n- [ ] Z\n")
    project.commit()
    project.agent(r"once edit && printf '## Now\n- [ ] A\n- [x] B\n## Out of scope\n- [ ] Z\n' > plan.md; finish")
    project.ralph("run", "plan.md")
    assert (len(project.runs), project.read("plan.md")) == (2, "## Now\n- [x] A\n- [x] B\n## Out of scope\n- [ ] Z\n")


def test_what_belongs_to_ruled_out_work_is_ruled_out():
    assert states("- Optional:\n  - [ ] A\n- [ ] B\n") == ["optional", "open"]
    assert states("- [ ]* 1. A\n- [ ] 1.1 B\n- [ ] 2. C (deferred)\n- [ ] 2.1 D\n") == ["optional", "deferred"]
    assert states("- [ ] (Optional) A\n  - [ ] B\n## Future\n### Mobile\n- [ ] C\n") == ["optional"] * 2 + ["future"]


def test_ruled_out_work_is_listed_in_both_outputs_and_left_unticked(project):
    text = "### US-1: A\n- [ ] a\n#### Out of scope\n- [ ] b\n\n## Future\n### US-2: B\n- [ ] c\n"
    project.write("prd.md", text)
    project.commit()
    view = project.json("run", "prd.md")
    assert [task["status"] for task in view["tasks"]] == ["completed", "cancelled"]
    assert project.read("prd.md") == text.replace("[ ] a", "[x] a")
    assert ["line 4" in view["notices"][0], "future" in view["notices"][1]] == [True, True]
    assert all(notice in project.ralph("run", "prd.md", "--dry-run").stdout for notice in view["notices"][:2])


FORM = "# It drops a row\n### Before you file\n- [x] I have searched the issues\n- [ ] I am willing to send a fix\n"
REPORT = "### What happened?\nThree rows became two.\n"


@pytest.mark.parametrize(
    "text",
    [
        FORM + REPORT,
        FORM + REPORT + "### Tasks\n- [ ] Flush the file\n",
        FORM.replace("# It", "# TASK-12: It") + REPORT + "### Platform\n- [x] Linux\n- [ ] Windows\n",
        FORM + REPORT + "### Acceptance criteria\n- [ ] Three rows stay three\n",
        "### Checklist\n- [X] Newest release\n### Steps to reproduce\nExport.\n",
        "It drops a row.\n\n- [x] I agree to the code of conduct\n",
    ],
)
def test_an_issue_form_is_recognised(text):
    assert read(text).is_issue_form


def test_an_issue_form_is_a_spec(project):
    text = FORM.replace("[ ]", "[x]") + REPORT
    project.write("issue.md", text)
    project.commit()
    done = project.ralph("run", "--tasks", "issue.md", "--dry-run", status=2)
    assert "issue form" in done.stdout + done.stderr
    view = project.json("run", "issue.md")
    assert (len(project.runs), project.read("issue.md")) == (1, text)
    assert "issue form" in view["notices"][0]


@pytest.mark.parametrize(
    "text",
    [
        "# Plan\n- [x] I can add a line\n- [x] I see the total\n## Why?\nFor shoppers.\n",
        "# Release\n## Checklist\n- [x] Bump the version\n## Questions?\n",
        "# Bug\n### Expected behavior\nNo crash.\n### Tasks\n- [x] Flush the file\n",
        "- [x] I need a dark mode\n- [x] I need an export\n",
        "# Chores\n- [x] I have to fix the login\n- [x] Update to the latest version\n",
        "# PRD\n### US-1: Sign in\n- [x] I am sent to my cart\n## Open questions?\n",
    ],
)
def test_a_finished_list_is_no_issue_form(text):
    assert (read(text).is_issue_form, set(states(text))) == (False, {"done"})


def test_every_open_box_is_a_task_a_group_or_named():
    marks, headings = [" ", " ", "x", "*", "WIP", "o", "-", "??"], ["Optional", "Phase 2", "Bugs", "Future", "Wave 1"]
    for seed in range(300):
        chance, lines = random.Random(seed), []
        for number in range(8):
            name = chance.choice(["", "2. ", "2.2 ", "2.2.1 ", f"T00{number} "])
            box = f"{chance.choice(['', '  '])}- [{chance.choice(marks)}] {name}Thing {number}"
            lines.append(f"## {chance.choice(headings)}" if number and chance.random() < 0.25 else box)
        task_file = read("\n".join(lines))
        told = " ".join(
            [*task_file.notices, *(f"{each.story.title} {each.story.description}" for each in task_file.entries)]
        )
        for number, line in enumerate(lines):
            if line.lstrip().startswith("- [") and "[x]" not in line:
                is_group = "2." in line and any("2.2" in later for later in lines[number + 1 :])
                assert is_group or f"Thing {number}" in told or f" {number + 1}" in " ".join(task_file.notices), seed
        ticked = read(taskfile.with_ticks(task_file, [entry.story.key for entry in task_file.entries]))
        assert [entry.story.key for entry in ticked.entries] == [entry.story.key for entry in task_file.entries], seed
        assert all(entry.state == "done" for entry in ticked.entries), seed
