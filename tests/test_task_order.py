"""Phases, groups and dependencies, as task files state them."""

import json
import random
from pathlib import Path

import pytest
from harness import story

from ralph.errors import RalphError
from ralph.taskfile import read as taskfile


def read(text, name="tasks.md"):
    return taskfile.parse_task_file(text, Path(name))


def phases(task_file):
    stories = [entry.story for entry in task_file.entries]
    return [[each.id for each in stories if each.phase_id == phase_id] for phase_id in task_file.phases]


SPEC_KIT = """# Tasks: Cart

## Phase 1: Setup
- [ ] T001 Create the client
- [ ] T002 [P] Add linting

## Phase 2: Nothing yet

## Phase 3: Sign-in
### Tests
- [ ] T003 [P] [US1] Test sessions
### Implementation
- [ ] T004 [P] [US1] Store sessions (depends on T001)

## Polish
- [ ] T005 Write the docs

## Dependencies
### Phase Dependencies
- [P] tasks touch different files
"""


def test_a_blocked_task_holds_back_the_later_phases(project):
    project.write("tasks.md", SPEC_KIT)
    project.commit()
    project.agent("[ $T != T001 ] || [ $A -gt 1 ] || block; finish")
    assert "Phase 3: Sign-in\n  pending    T003" in project.ralph("run", "tasks.md", "--dry-run").stdout
    view = project.json("run", "tasks.md", status=3)
    assert [task["phase_id"][-1] for task in view["tasks"]] == list("11223")
    assert project.runs == ["work T001 1", "work T002 1"]
    project.ralph("note", "SQLite", "--task", "T001")
    project.ralph("resume")
    assert project.read("tasks.md") == SPEC_KIT.replace("[ ]", "[x]")


def test_side_by_side_ends_with_the_phase_and_survives_a_stated_dependency():
    assert [entry.story.wave for entry in read(SPEC_KIT).entries] == [1, 2, 3, 3, 4]


@pytest.mark.parametrize(
    ("clause", "needed"),
    [
        ("(depends on T001)", "T001"),
        ("(Depends on T001, T003)", "T001 T003"),
        ("- depends on T001\u2013T003.", "T001 T002 T003"),
        ("_(deps: t001 and T002)_", "T001 T002"),
        ("(after T002; keep T003 in mind)", "T002"),
        ("(depends on\n  T001,\n  T002)", "T001 T002"),
        ("\n  - **Depends on:** T003", "T003"),
        ("(depends on T001 through T004)", "T001 T002 T003"),
        ("(depends on `T001`, T002, and T003)", "T001 T002 T003"),
        ("Install dependencies:\n  2. then build", ""),
        ("(depends: -)", ""),
        ("like T001; it depends on 3 services", ""),
    ],
)
def test_a_checkbox_states_its_dependencies(clause, needed):
    task_file = read(f"- [ ] T001 A\n- [ ] T002 B\n- [ ] T003 C\n- [ ] T004 D {clause}\n")
    assert (task_file.entries[-1].story.depends_on, task_file.notices) == (tuple(needed.split()), [])


def test_a_dependency_on_a_group_is_one_on_its_members():
    text = "- [ ] 1. A\n  - [ ] 1.1 B\n  - [ ] 1.2 C (depends on 1)\n- [ ] 2. D (depends on 1)\n"
    assert [entry.story.depends_on for entry in read(text).entries] == [(), (), ("1.1", "1.2")]


def test_dependencies_that_cannot_be_kept_as_written_are_named():
    task_file = read(
        "## Phase 1\n- [ ] T001 A (depends on T003)\n- [ ] T002 B (deps: T099)\n## Phase 2\n- [ ] T003 C\n"
    )
    assert phases(task_file) == [["T002"], ["T001", "T003"]]
    assert ["T099" in task_file.notices[0], "T001" in task_file.notices[1]] == [True, True]
    with pytest.raises(RalphError, match="cycle"):
        read("- [ ] T001 A (depends on T002)\n- [ ] T002 B (depends on T001)\n")


KIRO_WAVES = json.dumps({"waves": [{"id": 0, "tasks": ["1.1", "3"]}, {"id": 1, "tasks": ["1.2"]}]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- [ ] 1. A <!-- group: 2 -->\n- [ ] 2. B\n- [ ] 3. C <!-- group: 1 -->\n- [ ] 4. D <!--group:1-->", "3 4|1|2"),
        (f"- [ ] 1. A\n- [ ] 1.1 B\n- [ ] 1.2 C\n- [ ] 2. Check\n- [ ] 3. D\n```json\n{KIRO_WAVES}\n```", "1.1 3|1.2|2"),
        ("## Wave 1\n### US-1: A\n### US-2: B\n## Wave 2\n### US-3: C", "US-1 US-2|US-3"),
        ("## Phase 1\n### US-1: A\n## Phase 2\n### US-2: B", "US-1 US-2"),
        ("## Phase 1: Setup\n- [ ] 1. A\n# Another feature\n## Phase 1: Setup\n- [ ] 2. B", "1|2"),
    ],
)  # fmt: skip
def test_groups_become_phases(text, expected):
    assert phases(read(text)) == [phase.split() for phase in expected.split("|")]


def test_a_group_runs_side_by_side_and_before_the_next(project):
    project.prd(
        story(1, parallel_group=2), story(2, parallel_group=1, priority=1), story(3, parallel_group=1), story(4)
    )
    project.agent("""
        case $T in
        US-1) [ -f US-2.txt ] && [ -f US-3.txt ] || exit 1;;
        US-2 | US-3) touch "$OUT/began-$T"; await began-US-2; await began-US-3; [ -f US-4.txt ] || exit 1;;
        esac
        finish
    """)
    assert project.json("run", "--parallel", 3, "--max-retries", 0)["iterations"] == 4


def test_a_group_without_a_number_is_named():
    task_file = read(json.dumps([story(1, wave="Wave 2"), story(2, wave="backend")]), "prd.json")
    assert (phases(task_file), "not a number" in task_file.notices[0]) == ([["US-2"], ["US-1"]], True)


def test_convert_keeps_the_order_of_groups_and_says_what_it_loses(folder):
    folder.write("plan.md", "- [ ] A <!-- group: 2 -->\n- [ ] B <!-- group: 1 -->\n- [ ] C <!-- group: 1 -->\n")
    assert "no phases" in folder.json("convert", "plan.md")["notices"][0]
    assert [each["priority"] for each in json.loads(folder.read("prd.json"))["userStories"]] == [2, 1, 1]


def test_convert_puts_a_phase_before_a_priority(folder):
    folder.write("plan.md", "## Wave 1\n### US-1: A\n**Priority:** 3\n## Wave 2\n### US-2: B\n**Priority:** 1\n")
    folder.ralph("convert", "plan.md")
    assert folder.json("run", "--dry-run")["next_task_id"] == "US-1"


def test_no_task_is_in_an_earlier_phase_than_one_that_it_depends_on():
    for seed in range(100):
        chance = random.Random(seed)
        ids = chance.sample(range(1, 9), 8)
        stories = [
            story(number, parallelGroup=chance.randrange(4), dependsOn=[f"US-{each}" for each in ids[:index] if chance.random() < 0.2])
            for index, number in enumerate(ids)
        ]  # fmt: skip
        chance.shuffle(stories)
        found = phases(read(json.dumps(stories), "prd.json"))
        position = {name: number for number, phase in enumerate(found) for name in phase}
        assert len(position) == 8
        assert all(position[name] <= position[each["id"]] for each in stories for name in each["dependsOn"]), seed
