"""Reading task files, and ticking them in place."""

import json
import random
from pathlib import Path

import pytest
from harness import checked, story

from ralph.errors import RalphError
from ralph.taskfile import read as taskfile

A, B = {"id": "A", "title": "First"}, {"id": "B", "title": "Second"}


def read(content, name="prd.json"):
    return taskfile.parse_task_file(content if isinstance(content, str) else json.dumps(content), Path(name))


def states(task_file):
    return " ".join(f"{entry.story.id}:{entry.state}" for entry in task_file.entries)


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
def test_json_dialects(document):
    assert states(read(document)) == "A:done B:open"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### US-1: A\n- [x] a\n### US-2: B\n- [x] a\n- [ ] b\n### Notes\n- [ ] no", "US-1:done US-2:open"),
        ("## us-1 - A\n**Status:** Done\n## US-2: B\nAcceptance criteria:\n- plain", "us-1:done US-2:open"),
        ("### Task 1: A\n```\n### Task 9: no\n- [x] no\n```\n### Task 2: B\n* [X] a", "Task 1:open Task 2:done"),
        ("## Stage 1: A\n**Status**: Complete\n## Stage 2: B\n**Status**: Not Started", "Stage 1:done Stage 2:open"),
        ("- [x] T001 A\n- [ ] T002 [P] B\n- [P] tasks\n- [x] SC-001 met", "T001:done T002:open"),
        ("- [x] 1. Group\n- [-] 1.1 A\n- [ ]* 1.2 B\n- [x] 2. C", "1.1:open 1.2:skipped 2:done"),
        ("\ufeff# List\r\n\r\n1. [x] A\r\n~~~\r\n- [ ] no\r\n~~~\r\n<!--\r\n- [ ] no\r\n-->\r\n+ [ ] B\r\n- [x](link)", "TASK-001:done TASK-002:open"),
        ("## Story 1: Group\n### Task 1.1: A\n- [x] a\n### Task 1.2: B\n- [ ] b", "Task 1.1:done Task 1.2:open"),
    ],
)  # fmt: skip
def test_markdown_forms(text, expected):
    assert states(read(text, "plan.md")) == expected


@pytest.mark.parametrize(
    ("second", "expected", "notice"),
    [
        ({**A, "passes": False}, "A-2:open", "used twice"),
        ({**B, "passes": True, "status": "not_started"}, "B:open", "disagree"),
        ({**B, "status": "mostly"}, "B:open", "unknown"),
        ({**B, "passes": "cancelled"}, "B:skipped", "cancelled"),
        ({**B, "title": "Second (DEFERRED)"}, "B:skipped", "deferred"),
        ({**B, "approved": False}, "B:held", "unapproved"),
    ],
)
def test_ambiguity_takes_the_safe_reading_and_says_so(second, expected, notice):
    task_file = read([{**A, "passes": True}, second])
    assert states(task_file) == f"A:done {expected}"
    assert notice in task_file.notices[0]
    assert "line" in task_file.notices[0]


def test_word_priorities_sort_by_meaning():
    stories = [{**A, "priority": "low"}, {**B, "priority": "Medium"}, {"id": "C", "title": "None"}]
    assert [entry.story.priority for entry in read(stories).entries] == [3, 2, None]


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
    with pytest.raises(RalphError) as refusal:
        taskfile.read_task_file(folder.path / "prd.json")
    assert "prd.json" in str(refusal.value)
    assert cause in str(refusal.value)


def test_colour_codes_do_not_hide_a_task_and_a_refused_file_leaves_no_job(folder):
    folder.write("todo.md", "- [ ] One\n\x1b[32m- [ ] Two\x1b[0m\n")
    assert "todo.md, line 2" in folder.ralph("run", "todo.md", status=2).stderr
    assert not folder.has(".ralph-cache")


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
def test_a_tick_keeps_the_files_layout(name, before, after):
    task_file = read(before, name)
    assert taskfile.with_ticks(task_file, task_file.by_key()) == after
    assert {entry.state for entry in read(after, name).entries} == {"done"}


def test_a_run_keeps_the_bom_and_the_line_ends(folder):
    folder.write("plan.md", "\ufeff### Task 1: A\r\nProse")
    folder.ralph("run", "plan.md")
    assert (folder.path / "plan.md").read_bytes().decode() == "\ufeff### Task 1: A\r\n**Status:** done\r\nProse"
    assert folder.json("run", "plan.md")["iterations"] == 0


def test_a_plans_validation_commands_are_run(project):
    project.write("plan.md", "## Validation Commands\n- `test -f 'Task 1.txt'`\n\n### Task 1: A\n- [ ] a\n")
    project.commit()
    view = project.json("run", "plan.md")
    assert (view["checks"], view["tasks"][0]["verified"]) == (["test -f 'Task 1.txt'"], True)


@pytest.mark.long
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


@pytest.mark.long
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


ODD_STORIES = [
    story(1, id="a\ud83d", title="Half \ud83d emoji"),
    story(2, validateCommands=["echo \ud83d"], expectFiles=["\ud83d"]),
    story(3, title="a\0b", id="x\0", priority=float("nan"), status=float("inf")),
    story(4, id="../a b~.lock" + "é" * 400, validateCommands=["false"]),
]
ODD = {
    "stories": {"projectName": "a\0", "userStories": ODD_STORIES},
    "surrogate branch": {"branchName": "a\ud83d", "userStories": [story(1)]},
    "nul in file check": {"validateCommands": ["echo \0"], "userStories": [story(1)]},
    "nul branch": {"branchName": "a\0b", "userStories": [story(1)]},
}


@pytest.mark.parametrize("name", ODD)
def test_odd_files_do_not_crash(project, name):
    project.write("prd.json", json.dumps(ODD[name]))
    project.commit()
    project.agent('echo $$ > w.txt; reply \'{"status": "completed", "summary": "x"}\'')
    assert project.ralph("run", "--max-retries", 0, status=None).returncode in (0, 1, 2)
    assert name != "stories" or len(project.runs) == len(ODD_STORIES)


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
def test_what_ralph_does_not_act_on_is_named(document, notice):
    assert notice in read(document).notices[0]


def test_a_verify_command_is_a_check(project):
    project.write("prd.json", {"verifyCommand": "test -f all", "features": [{**A, "verify_command": "test -f own"}]})
    project.commit()
    project.agent("case $A in 1) touch own;; 2) rm own; touch all;; 3) touch own;; esac; answer completed")
    view = project.json("run")
    assert (len(project.runs), view["notices"]) == (3, [])
