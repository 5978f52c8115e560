"""The files of other tools: BMAD, Backlog.md, Task Master, beads, and YAML."""

import json
from pathlib import Path

import pytest

from ralph.errors import RalphError
from ralph.taskfile import read as taskfile

BMAD = """# Story 1.2: Cart totals

{status}

## Acceptance Criteria
1. The total is the sum

## Tasks / Subtasks
- [{mark}] Task 1: Add up the lines

## QA Results
Status: Ready for Done
- [ ] A later story could cache the sum
"""
BACKLOG = """---
id: TASK-7
title: >-
  Export the cart: fix #12
status: To Do
dependencies:
  - TASK-3
created_date: '2026-01-02'
---

## Description

<!-- SECTION:DESCRIPTION:BEGIN -->
Shoppers want a file.
<!-- SECTION:DESCRIPTION:END -->

## Acceptance Criteria
- [ ] #1 It has a header row

## Definition of Done
- [ ] #1 The linter passes
"""
WAYS_TO_SAVE = [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("Story 1.2", "Story\xa01.2"),
    lambda text: "\n" + text.replace("\n", "\n\n"),
]


def read(text, name="story.md"):
    return taskfile.parse_task_file(text, Path(name))


def ticked(task_file, name="story.md"):
    return read(taskfile.with_ticks(task_file, [entry.story.key for entry in task_file.entries]), name)


@pytest.mark.parametrize("save", WAYS_TO_SAVE)
@pytest.mark.parametrize(
    "form", ["## Status\n\n{}", "## Status: {}", "**Status**: {}", "Status: {}", "## STATUS\n**{}**"]
)
def test_a_bmad_storys_status_is_read_and_ticked(form, save):
    story = read(save(BMAD.format(status=form.format("Approved"), mark=" ")))
    done = ticked(story)
    assert done.text == save(BMAD.format(status=form.format("Done"), mark="x"))
    assert [entry.state for entry in (*story.entries, *done.entries)] == ["open", "done"]
    assert story.entries[0].story == done.entries[0].story
    assert taskfile.without_ticks(done, [done.entries[0].story.key]) == story.text


@pytest.mark.parametrize(
    ("status", "mark", "state", "notice"),
    [
        ("Done", " ", "done", "line 10, 14"),
        ("InProgress", "x", "open", "disagree"),
        ("Ready for Review", "x", "done", "not worked again"),
        ("Ready for Review", " ", "open", "line 14"),
        ("Draft", " ", "open", "line 14"),
        ("Blocked", " ", "held", "blocked"),
        ("Parked", "x", "open", "disagree"),
    ],
)
def test_a_bmad_storys_status_has_the_last_word(status, mark, state, notice):
    task_file = read(BMAD.format(status=f"## Status\n{status}", mark=mark))
    assert [entry.state for entry in task_file.entries] == [state]
    assert notice in " ".join(task_file.notices)


@pytest.mark.parametrize("save", WAYS_TO_SAVE)
def test_a_backlog_file_is_one_task(save):
    task_file = read(save(BACKLOG))
    [story] = [entry.story for entry in task_file.entries]
    assert (story.id, story.title) == ("TASK-7", "Export the cart: fix #12")
    assert story.acceptance_criteria == ("#1 It has a header row", "#1 The linter passes")
    assert ("Shoppers want a file." in story.description, "SECTION" in story.description) == (True, False)
    assert "TASK-3" in task_file.notices[0]


def test_a_backlog_task_is_closed_and_reopened_in_its_own_words(project):
    project.write("backlog/tasks/task-7 - Export.md", BACKLOG)
    project.commit()
    project.ralph("run", "backlog/tasks/task-7 - Export.md")
    assert project.read("backlog/tasks/task-7 - Export.md") == BACKLOG.replace("To Do", "Done").replace("[ ]", "[x]")
    project.ralph("revert", "TASK-7")
    assert project.read("backlog/tasks/task-7 - Export.md") == BACKLOG


@pytest.mark.parametrize(
    "text",
    [
        "---\nid: prd-1\ntitle: Cart\nstatus: draft\ncreated_date: today\n---\n### US-1: A\n### US-2: B\n",
        "# Story 1: In\nStatus: Done\n- [x] a\n# US-2: Out\nStatus: todo\n",
        "# User Story 1: In\nStatus: todo\n## Task 1: A\n- [ ] a\n## Task 2: B\n- [ ] b\n",
        "# Plan\n**Status:** In progress\n## Tasks & Subtasks\n- [ ] a\n- [ ] b\n",
    ],
)
def test_a_plan_that_looks_like_one_story_keeps_its_tasks(text):
    assert len(read(text).entries) == 2


@pytest.mark.parametrize("line", ["Drafted last week and waiting for a design.", "| A | B |"])
def test_a_tick_does_not_write_over_prose_under_the_status(line):
    assert line in ticked(read(BMAD.format(status=f"## Status\n{line}", mark=" "))).text


TASKS, STATE = ".taskmaster/tasks/tasks.json", ".taskmaster/state.json"


def tags(**titles):
    return {
        tag: {"tasks": [{"id": number, "title": title, "status": "pending"} for number, title in enumerate(each, 1)]}
        for tag, each in titles.items()
    }


def statuses(text):
    return {tag: [task["status"] for task in each["tasks"]] for tag, each in json.loads(text).items()}


def test_a_job_keeps_to_the_tag_that_was_current(project):
    project.write(TASKS, tags(master="AB", cart="AB"))
    project.write(STATE, {"currentTag": "cart"})
    project.write(".gitignore", STATE)
    project.commit()
    assert "not master" in project.json("run", TASKS, "--max-iterations", 1, status=4)["notices"][0]
    project.write(STATE, {"currentTag": "master"})
    assert [task["status"] for task in project.json("run", TASKS, "--dry-run")["tasks"]] == ["pending"] * 2
    project.ralph("resume")
    assert statuses(project.git("show", f"ralph/cart:{TASKS}")) == {"master": ["pending"] * 2, "cart": ["done"] * 2}


@pytest.mark.parametrize(
    ("lists", "state", "status", "said"),
    [
        (tags(cart="C", master="M"), None, 0, "Only the tag master"),
        (tags(master="M"), {"currentTag": "gone"}, 2, "current tag gone"),
        (tags(master="M", cart=""), {"currentTag": "cart"}, 2, "current tag cart"),
        (tags(master="M", cart="C"), {"currentTag": "gone"}, 2, "current tag"),
        (tags(one="A", two="B"), None, 2, "use-tag"),
        (tags(master="M", cart="C"), "{", 2, "state.json, line 1"),
    ],
)
def test_without_a_usable_tag(folder, lists, state, status, said):
    folder.write(TASKS, lists)
    if state:
        folder.write(STATE, state)
    done = folder.ralph("run", TASKS, "--dry-run", status=status)
    assert said in done.stdout + done.stderr


def bead(name, status="open", **fields):
    kinds = {"blocks": "blocks", "parent": "parent-child", "found_in": "discovered-from"}
    links = [{"depends_on_id": fields.pop(key), "type": kind} for key, kind in kinds.items() if key in fields]
    record = {"id": name, "title": name.upper(), "status": status, "issue_type": "task", "priority": 2}
    record |= {"updated_at": "2026-01-02T23:59:59.5-05:00", "dependencies": links, **fields}
    return json.dumps(record, separators=(",", ":")) + "\n"


BEADS = ".beads/issues.jsonl"


def test_beads_are_worked_in_their_order_and_closed_so_that_bd_takes_it_over(project):
    untouched = bead("old", "closed") + bead("gone", "tombstone") + bead("later", "deferred") + '{"_type":"memory"}\n'
    worked = [
        bead("epic", blocks="base", priority=0),
        bead("child", parent="epic", priority=0),
        bead("base", "in_progress", found_in="child", blocks="elsewhere"),
        bead("urgent", priority=1, blocks="old"),
    ]
    project.write(BEADS, "".join(worked) + untouched)
    project.commit()
    view = project.json("run", BEADS)
    assert [run.split()[1] for run in project.runs] == ["urgent", "base", "child", "epic"]
    assert [task["id"] for task in view["tasks"]] == ["epic", "child", "base", "urgent", "old", "later"]
    assert "line 8" in " ".join(view["notices"])
    later = "2026-01-03T00:00:00.5-05:00"
    closed = [json.loads(line) | {"status": "closed", "updated_at": later, "closed_at": later} for line in worked]
    assert list(map(json.loads, project.read(BEADS).splitlines()[:4])) == closed
    assert project.read(BEADS).endswith(untouched)
    project.ralph("revert", "urgent")
    reopened = json.loads(project.read(BEADS).splitlines()[3])
    assert (reopened["status"], reopened["closed_at"], reopened["updated_at"] > later) == ("open", None, True)


def test_an_agent_that_closes_its_own_bead_closes_nothing_and_may_file_another(project):
    project.write(BEADS, bead("one"))
    project.commit()
    closed = bead("one", "closed", close_reason="Did it", updated_at="2026-05-05T00:00:00Z")
    (project.out / "edited").write_text(closed + bead("two", found_in="one"))
    project.agent(f'[ $T != one ] || {{ cp "$OUT/edited" {BEADS}; block; }}; finish')
    view = project.json("run", BEADS, status=3)
    assert (view["tasks"][0]["status"], view["tasks"][0]["flags"]) == ("blocked", [])
    assert [json.loads(line)["status"] for line in project.read(BEADS).splitlines()] == ["open", "closed"]


@pytest.mark.parametrize("save", WAYS_TO_SAVE)
@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (bead("epic", blocks="a") + bead("a", parent="epic") + bead("b", parent="epic"), [("a", "b"), (), ()]),
        (bead("epic") + bead("a", parent="epic", blocks="epic"), [(), ("epic",)]),
    ],
)
def test_an_epic_and_its_children_never_wait_for_each_other(text, needs, save):
    task_file = read(save(text), "issues.jsonl")
    assert [entry.story.depends_on for entry in task_file.entries] == needs
    assert all(entry.state == "done" for entry in ticked(task_file, "issues.jsonl").entries)


def test_epics_that_are_each_others_parent_are_refused():
    with pytest.raises(RalphError, match="cycle"):
        read(bead("a", parent="b") + bead("b", parent="a"), "issues.jsonl")


def test_a_line_that_looks_like_a_bead_keeps_the_usual_fields():
    lines = '{"id": "a", "name": "A", "status": "open", "skip": true}\n' + bead("b", dependencies=["a"], details="D")
    first, second = read(lines, "a.jsonl").entries
    assert (first.state, second.story.depends_on, second.story.description) == ("skipped", ("a",), "D")


def test_other_lines_of_json(folder):
    folder.write("a.jsonl", '{"title": "A", "passes": true}\n{"title": "B"}\n')
    assert [task["status"] for task in folder.json("run", "a.jsonl", "--dry-run")["tasks"]] == ["completed", "pending"]
    folder.write("a.jsonl", '{"level": "error"}\n')
    assert "read as a spec" in folder.json("run", "a.jsonl", "--dry-run")["notices"][0]
    folder.write("a.jsonl", bead("a") + "<<<<<<< HEAD\n")
    assert "a.jsonl, line 2" in folder.ralph("run", "a.jsonl", status=2).stderr


def test_a_task_list_in_yaml_gets_the_way_to_convert_it(folder):
    folder.write("tasks.YML", "\ufeff# Cart\r\nTasks:\r\n  - title: A\r\n    completed: true\r\n")
    [notice] = folder.json("run", "tasks.YML", "--dry-run")["notices"]
    assert "yq -o=json" in notice
    assert notice in folder.ralph("run", "tasks.YML", "--dry-run").stdout
    assert "yq -o=json" in folder.ralph("run", "--tasks", "tasks.YML", status=2).stderr


@pytest.mark.parametrize(
    ("of_subtask", "of_task", "notices"), [(["2.1"], [], 1), ([2.1], [], 1), (["2.1"], [2], 0), ([2, "1.2"], [], 0)]
)
def test_what_only_a_subtask_waits_for_is_named(of_subtask, of_task, notices):
    subtasks = [{"id": 1, "dependencies": of_subtask}, {"id": 2}]
    tasks = [{"id": 1, "title": "A", "dependencies": of_task, "subtasks": subtasks}, {"id": 2, "title": "B"}]
    assert len(read(json.dumps({"master": {"tasks": tasks}}), "tasks.json").notices) == notices
