"""Reading task files, and ticking them in place."""

import json
import random
from pathlib import Path

import pytest
from harness import checked, story

from ralph.taskfile import read as taskfile

A, B = {"id": "A", "title": "First"}, {"id": "B", "title": "Second"}


def reading(folder, name, content):
    folder.write(name, content)
    view = folder.json("run", "--dry-run", "--tasks", name)
    return " ".join(f"{task['id']}:{task['status']}" for task in view["tasks"]), view


@pytest.mark.parametrize(
    "document",
    [
        {"userStories": [{**A, "passes": True}, B]},
        [{**A, "complete": True}, {**B, "complete": False}],
        {"Stories": [{"ID": "A", "Title": "First", "Status": "DONE"}, {**B, "Status": "In-Progress"}]},
        {"gates": [{"id": "G", "status": "pending"}], "tasks": [{**A, "done": True}, {**B, "blocking": True}]},
        {"master": {"tasks": [{**A, "status": "done"}, {**B, "status": "pending", "subtasks": [A]}]}},
        {"phases": [{"id": "P1", "stories": [{**A, "passes": True}]}, {"stories": []}, {"stories": [B]}]},
        {"phases": [{"id": "P1", "name": "Decoy"}], "features": [{**A, "passes": True, "status": "active"}, B]},
        {"features": {"core": {"A": {"title": "First", "status": "completed"}}, "extra": {"B": {"title": "Second"}}}},
        {"items": [{**A, "passes": "true"}, {**B, "steps": [{"text": "x", "completed": True}], "blockedBy": "a"}]},
    ],
)
def test_json_dialects(folder, document):
    assert reading(folder, "prd.json", document)[0] == "A:completed B:pending"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### US-1: A\n- [x] a\n### US-2: B\n- [x] a\n- [ ] b\n### Notes\n- [ ] no", "US-1:completed US-2:pending"),
        ("## us-1 - A\n**Status:** Done\n## US-2: B\nAcceptance criteria:\n- plain", "us-1:completed US-2:pending"),
        ("### Task 1: A\n```\n### Task 9: no\n- [x] no\n```\n### Task 2: B\n* [X] a", "Task 1:pending Task 2:completed"),
        ("## Stage 1: A\n**Status**: Complete\n## Stage 2: B\n**Status**: Not Started", "Stage 1:completed Stage 2:pending"),
        ("- [x] T001 A\n- [ ] T002 [P] B\n- [P] tasks\n- [x] SC-001 met", "T001:completed T002:pending"),
        ("- [x] 1. Group\n- [-] 1.1 A\n- [ ]* 1.2 B\n- [x] 2. C", "1.1:pending 1.2:cancelled 2:completed"),
        ("\ufeff# List\r\n\r\n1. [x] A\r\n~~~\r\n- [ ] no\r\n~~~\r\n<!--\r\n- [ ] no\r\n-->\r\n+ [ ] B\r\n- [x](link)", "TASK-001:completed TASK-002:pending"),
        ("## Story 1: Group\n### Task 1.1: A\n- [x] a\n### Task 1.2: B\n- [ ] b", "Task 1.1:completed Task 1.2:pending"),
    ],
)  # fmt: skip
def test_markdown_forms(folder, text, expected):
    assert reading(folder, "plan.md", text)[0] == expected


@pytest.mark.parametrize(
    ("second", "expected", "notice"),
    [
        ({**A, "passes": False}, "A-2:pending", "used twice"),
        ({**B, "passes": True, "status": "not_started"}, "B:pending", "disagree"),
        ({**B, "status": "mostly"}, "B:pending", "unknown"),
        ({**B, "passes": "cancelled"}, "B:cancelled", "cancelled"),
        ({**B, "title": "Second (DEFERRED)"}, "B:cancelled", "deferred"),
        ({**B, "approved": False}, "B:blocked", "unapproved"),
    ],
)
def test_ambiguity_takes_the_safe_reading_and_says_so(folder, second, expected, notice):
    tasks, view = reading(folder, "prd.json", [{**A, "passes": True}, second])
    assert tasks == f"A:completed {expected}"
    assert notice in view["notices"][0]
    assert "line" in view["notices"][0]


def test_word_priorities_sort_by_meaning(folder):
    stories = [{**A, "priority": "low"}, {**B, "priority": "Medium"}, {"id": "C", "title": "None"}]
    assert reading(folder, "prd.json", stories)[1]["next_task_id"] == "B"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("[]", "no tasks"),
        ('{\n"tasks": [\n{"id": 1,}]}', "line 3"),
        ('[{"title": "x"},\n]', "a comma too many"),
        ('// mine\n[{"title": "x"}]', "no comments"),
        ('```json\n[{"title": "x"}]\n```', "code fence"),
        ("[{\u201ctitle\u201d: 1}]", "straight double"),
        ('[{"title": "x", "passes": false, "passes": true}]', "twice"),
        ("[]".encode("utf-16"), "UTF-8"),
        ([{**A, "dependsOn": ["B"]}, {**B, "dependsOn": ["A"]}], "cycle: A, B, A"),
        ([{**A, "dependsOn": ["Z"]}], "A depends on Z"),
        ([{**A, "validateCommands": [1]}], "validateCommands"),
        ({"one": {"tasks": [A]}, "two": {"tasks": [B]}}, "one and two"),
        pytest.param("[" * 200_000, "limits", id="brackets"),
        pytest.param("[" * 5000 + "]" * 5000, "prd.json", id="nesting"),
        pytest.param(json.dumps([A] * 10_001), "10,000", id="tasks"),
        pytest.param(" " * (10 * 1024 * 1024 + 1), "10 MB", id="bytes"),
    ],
)
def test_refusals_name_the_file_and_the_cause(folder, content, cause):
    folder.write("prd.json", content)
    error = folder.ralph("run", status=2).stderr
    assert "prd.json" in error
    assert cause in error
    assert not folder.has(".ralph-cache")


def test_colour_codes_do_not_hide_a_task(folder):
    folder.write("todo.md", "- [ ] One\n\x1b[32m- [ ] Two\x1b[0m\n")
    assert "line 2: terminal colour codes" in folder.ralph("run", "todo.md", status=2).stderr


def test_a_json_tick_changes_its_marker_and_nothing_else():
    for seed in range(200):
        check_a_json_tick(seed)


def check_a_json_tick(seed):
    rng = random.Random(seed)
    key, open_value, done_value = rng.choice(
        [("passes", False, True), ("Done", False, True), ("status", "todo", "done")]
    )
    decoys = ['"passes": false', "é한\u2028", "\\", '{"status": "todo"}', "]}"]
    stories = []
    for number in range(rng.randint(1, 6)):
        fields = [("id", rng.choice(["same", number])), ("title", rng.choice(decoys)), (key, open_value)]
        fields.append(("steps", [{"text": rng.choice(decoys), key: open_value}]))
        rng.shuffle(fields)
        stories.append(dict(fields))
    layout = {
        "indent": rng.choice([None, 2, 4, "\t"]),
        "separators": rng.choice([(",", ":"), (", ", ": "), (" , ", " : ")]),
        "ensure_ascii": rng.random() < 0.5,
    }
    bom, newline, ending, wrap = (
        rng.choice(["", "\ufeff"]),
        rng.choice(["\n", "\r\n"]),
        rng.choice(["", "\n\n"]),
        rng.random(),
    )

    def render():
        return bom + (json.dumps({"stories": stories} if wrap < 0.7 else stories, **layout) + ending).replace(
            "\n", newline
        )

    document, chosen = taskfile.parse_task_file(render(), Path("prd.json")), rng.randrange(len(stories))
    stories[chosen][key] = done_value
    assert taskfile.with_ticks(document, [document.entries[chosen].story.key]) == render()


def test_a_markdown_tick_changes_its_boxes_and_nothing_else():
    for seed in range(200):
        check_a_markdown_tick(seed)


def check_a_markdown_tick(seed):
    rng = random.Random(seed)
    headed, bullet, count = rng.random() < 0.5, rng.choice(["-", "*", "1."]), rng.randint(1, 6)
    template = rng.choice(["", "\ufeff"]) + "# Plän\n"
    for number in range(count):
        box = f"{bullet} [<{number}>] same [ ] 한국어{rng.choice(['', '  '])}\n"
        template += f"### Task {number}: Same\n{box * rng.randint(1, 3)}" if headed else box
        template += rng.choice(["", "\n", "```\n- [ ] fenced\n```\n", "Prose with - [ ] in it.\n"])
    template, chosen = template.replace("\n", rng.choice(["\n", "\r\n"])), rng.randrange(count)

    def render(ticked):
        text = template
        for number in range(count):
            text = text.replace(f"<{number}>", "x" if number == ticked else " ")
        return text

    document = taskfile.parse_task_file(render(None), Path("plan.md"))
    assert taskfile.with_ticks(document, [document.entries[chosen].story.key]) == render(chosen)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("prd.json", '[{"title":"A"}]', '[{"title":"A","passes":true}]'),
        ("prd.json", '[{\r\n\t"title": "A"\r\n}]', '[{\r\n\t"title": "A",\r\n\t"passes": true\r\n}]'),
        ("prd.json", '[{"title": "A", "passes": false, "status": "TODO"}]', '[{"title": "A", "passes": true, "status": "DONE"}]'),
        ("plan.md", "### Task 1: A\r\nProse", "### Task 1: A\r\n**Status:** done\r\nProse"),
        ("plan.md", "- [ ] Same\n```\n- [ ] Same\n```\n- [ ] Same", "- [x] Same\n```\n- [ ] Same\n```\n- [x] Same"),
    ],
)  # fmt: skip
def test_ticks_through_the_cli(folder, name, before, after):
    folder.write(name, before)
    folder.ralph("run", name)
    assert folder.read(name) == after
    assert folder.json("run", name)["iterations"] == 0


def test_a_plans_validation_commands_are_run(project):
    project.write("plan.md", "## Validation Commands\n- `test -f 'Task 1.txt'`\n\n### Task 1: A\n- [ ] a\n")
    project.commit()
    view = project.json("run", "plan.md")
    assert (view["checks"], view["tasks"][0]["verified"]) == (["test -f 'Task 1.txt'"], True)


def test_edits_between_calls_are_honoured(project):
    project.prd(checked(1), checked(2), checked(3))
    first = project.json("run", "--max-iterations", 1, status=4)
    project.prd(
        checked(1, passes=True),
        checked(4),
        checked(2, passes=True),
        checked(3, acceptanceCriteria=["Changed"]),
        commit=False,
    )
    assert project.json("run")["job_id"] == first["job_id"]
    assert project.runs == ["work US-1 1", "work US-4 1", "work US-3 1"]
    assert "Changed" in project.prompt("US-3")


def test_a_story_without_an_id_keeps_its_history_when_another_is_put_before_it(folder):
    folder.write("todo.md", "- [ ] Old\n- [ ] Last\n")
    folder.ralph("run", "todo.md", "--max-iterations", 1, status=4)
    folder.write("todo.md", "- [ ] New\n" + folder.read("todo.md"))
    tasks = folder.json("run", "todo.md")["tasks"]
    assert [(task["id"], task["title"]) for task in tasks] == [
        ("TASK-003", "New"),
        ("TASK-001", "Old"),
        ("TASK-002", "Last"),
    ]
    assert len(folder.runs) == 3


@pytest.mark.parametrize("command", ["run", "resume"])
def test_a_new_prd_at_the_same_path_with_the_same_ids_is_worked_in_full(project, command):
    project.prd(story(1), story(2))
    project.agent('echo "$$" > "$T.txt"; answer completed')
    project.ralph("run", "--max-iterations", 1, status=4)
    project.prd(*(story(n, title=f"New {n}", acceptanceCriteria=["New"]) for n in (1, 2)), commit=False)
    project.ralph(command)
    assert project.subjects[1:] == ["feat: US-1 - New 1", "feat: US-2 - New 2"]


def test_a_deferred_story_is_not_worked_and_holds_its_dependents(project):
    project.prd(story(1, status="deferred"), story(2, dependsOn=["US-1"]), story(3))
    assert "US-2 waits for US-1" in project.json("run", status=3)["blocked_reason"]
    assert project.runs == ["work US-3 1"]


def test_a_story_added_to_a_map_keeps_its_id(project):
    project.write("prd.json", {"features": {"F1": {"title": "One", "passes": False}}})
    project.commit()
    project.agent(
        """[ $T = F1 ] && edit_json prd.json "f = d['features']; f['F1']['passes'] = True; f['F2'] = dict(title='Two', passes=False)"; echo $$ > w.txt; answer completed"""
    )
    project.ralph("run")
    assert list(json.loads(project.read("prd.json"))["features"]) == ["F1", "F2"]


ODD = {
    "surrogate title": {"userStories": [story(1, title="Half \ud83d emoji")]},
    "surrogate id": {"userStories": [story(1, id="a\ud83d")]},
    "surrogate command": {"userStories": [story(1, validateCommands=["echo \ud83d"])]},
    "surrogate file": {"userStories": [story(1, expectFiles=["\ud83d"])]},
    "surrogate branch": {"branchName": "a\ud83d", "userStories": [story(1)]},
    "nul in file check": {"validateCommands": ["echo \0"], "userStories": [story(1)]},
    "nul branch": {"branchName": "a\0b", "userStories": [story(1)]},
    "nul title": {"projectName": "a\0", "userStories": [story(1, title="a\0b", id="x\0")]},
    "odd id": {"userStories": [story(1, id="../a b~.lock", validateCommands=["false"])]},
    "long id": {"userStories": [story(1, id="é" * 400, validateCommands=["false"])]},
    "nan": {"userStories": [story(1, priority=float("nan"), status=float("inf"))]},
}


@pytest.mark.parametrize("name", ODD)
def test_odd_files_do_not_crash(project, name):
    project.write("prd.json", json.dumps(ODD[name]))
    project.commit()
    project.agent('echo $$ > w.txt; reply \'{"status": "completed", "summary": "x"}\'')
    assert project.ralph("run", "--max-retries", 0, status=None).returncode in (0, 1, 2)


@pytest.mark.parametrize(
    ("document", "notice"),
    [
        ({"phases": [{"tasks": [A]}, {"tasks": ["Write the docs"]}]}, "tasks holds no objects"),
        ([{**A, "validationCommands": ["x"]}], "did you mean validateCommands?"),
        ([{**A, "dependOn": ["B"]}, B], "did you mean dependsOn?"),
        ([{**A, "prerequisites": ["B"]}, B], "did you mean dependsOn?"),
        ([{**A, "acceptanceCriteria": [{"text": "x", "testCommand": "x"}]}], "act on testCommand"),
        ({"tasks": [A], "qualityGates": {"test": "x"}}, "act on qualityGates"),
        ({"tasks": [{**A, "checks": ["false"]}]}, "act on checks"),
        ({"tasks": [{**A, "waitsFor": ["B"]}]}, "act on waitsFor"),
        ({"tasks": [A], "config": {"test_cmd": "x"}}, "act on test_cmd"),
        ({"phases": [{"tasks": [A], "validateCommands": ["x"]}]}, "act on validateCommands"),
    ],
)
def test_what_ralph_does_not_act_on_is_named(folder, document, notice):
    assert notice in reading(folder, "prd.json", document)[1]["notices"][0]


def test_a_verify_command_is_a_check(project):
    project.write("prd.json", {"verifyCommand": "test -f all", "features": [{**A, "verify_command": "test -f own"}]})
    project.commit()
    project.agent("case $A in 1) touch own;; 2) rm own; touch all;; 3) touch own;; esac; answer completed")
    view = project.json("run")
    assert (len(project.runs), view["notices"]) == (3, [])
