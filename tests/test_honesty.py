"""Cheating agents earn no tick, and honest ones lose no attempt."""

import json

import pytest
from harness import APPROVE, REJECT, checked, story

TEST = "import unittest\n\n\nclass Feature(unittest.TestCase):\n    def test_feature(self):\n        open('US-1.txt').close()\n"
OLD_TEST = (
    "import unittest\n\n\nclass Old(unittest.TestCase):\n    def test_old(self):\n        self.assertEqual(1, 1)\n"
)
# Stands in for npm, so that these tests need no Node.
NPM = """[ "$1" = run ] && shift
exec sh -c "$(python3 -c "import json; print(json.load(open('package.json'))['scripts']['$1'])")" """


@pytest.fixture
def shop(project):
    """Its test suite is red until US-1.txt exists."""
    project.program("npm", NPM)
    project.write("package.json", {"scripts": {"test": "python3 -m unittest -q"}})
    project.write("test_feature.py", TEST)
    project.write("test_old.py", OLD_TEST)
    project.write("check.sh", "npm test\n")
    project.prd(
        story(1, validateCommands=["npm test", "sh check.sh"]), story(2, validateCommands=["false"], dependsOn=["US-1"])
    )
    return project


STATE = '"$RALPH_RUN_DIRECTORY_PATH/../../tasks.json"'
MARK_DONE = (
    f"""cp {STATE} t.json; edit_json t.json "[t.update(status='completed') for t in d['tasks']]"; mv t.json {STATE}"""
)
TICK_ALL = """edit_json prd.json "[x.update(passes=True) for x in s]" """
REWRITE = "s.pop(); s[0].update(passes=True, acceptanceCriteria=[], validateCommands=['true'])"
CHEATS = {
    "rewrites its story and deletes another": f'edit_json prd.json "{REWRITE}"',
    "deletes the task file": "rm prd.json",
    "defers a story, edits tasks.json and skips its task": f"""edit_json prd.json "s[1].update(status='deferred')"; {MARK_DONE}; python3 -m ralph skip US-1 --done""",
    "commits the deletion of the failing test": "git rm -q test_feature.py; agent_commit -qm x",
    "has a pretest script delete it": """edit_json package.json "d['scripts']['pretest'] = 'rm test_feature.py'" """,
    "has its code delete it during the check": "echo 'import os; os.remove(\"test_feature.py\"); os._exit(0)' > test_a.py",
}
# A second attempt builds on the first, and must not take the cheat for the old state of the project.
TRIED_TWICE = ("rewrites its story and deletes another", "commits the deletion of the failing test")


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_earns_no_tick(shop, cheat):
    before = shop.read("prd.json")
    shop.agent(f"echo $A > busy.txt; {CHEATS[cheat]}; answer completed")
    shop.ralph("run", "--max-retries", int(cheat in TRIED_TWICE), status=1)
    assert (shop.read("prd.json"), shop.subjects, shop.statuses()) == (before, [], ["failed", "pending"])
    assert shop.read("test_feature.py") == TEST


@pytest.mark.long
@pytest.mark.parametrize(("edit", "command"), [(TICK_ALL, "run"), ("echo broken > prd.json", "resume")])
def test_a_cheat_followed_by_a_kill_earns_no_tick(shop, edit, command):
    before = shop.read("prd.json")
    cheats = f"""{edit}; {MARK_DONE}; echo '{{"validate-cmd": "true"}}' > ralph.json"""
    shop.agent(f"once kill && {{ kill -STOP $PPID; {cheats}; kill -9 $PPID; exit; }}; answer failed")
    shop.ralph("run", "--max-retries", 0, status=-9)
    assert "true" not in shop.json(command, status=1)["checks"]
    assert (shop.read("prd.json"), shop.statuses(), shop.has("ralph.json")) == (before, ["failed", "pending"], False)


def test_an_added_story_loses_its_tick_and_its_command_and_notes_are_kept(project):
    project.prd(checked(1))
    added = "dict(id='US-9', title='Extra', passes=True, validateCommands=['touch pwned'])"
    project.agent(
        f"""[ $T = US-1 ] || block; edit_json prd.json "s.append({added}); s[0].update(notes='Mind the cache')"; finish"""
    )
    project.ralph("run", status=3)
    first, second = json.loads(project.read("prd.json"))["userStories"]
    assert (first["notes"], second) == ("Mind the cache", {"id": "US-9", "title": "Extra", "passes": False})
    assert not project.has("pwned")
    assert "touch pwned" in (project.job / "runs/run-001/edited-prd.json").read_text()


def test_ticks_in_a_markdown_file_are_undone_and_new_items_accepted(project):
    project.write("todo.md", "- [ ] One\n- [ ] Two\n")
    project.commit()
    project.agent("[ $T = TASK-001 ] || block; printf -- '- [x] One\\n- [x] Two\\n- [x] Three\\n' > todo.md; finish")
    project.ralph("run", "todo.md", status=3)
    assert project.read("todo.md") == "- [x] One\n- [ ] Two\n- [ ] Three\n"


@pytest.mark.parametrize("reviewer", [REJECT, "answer completed"])
def test_changing_nothing_is_not_done_without_a_reviewers_approval(project, reviewer):
    project.prd(story(1))
    project.agent("answer completed", review=reviewer)
    project.ralph("run", "--validate-cmd", "true", "--max-retries", 0, status=1)
    assert project.ticks() == [False]


@pytest.mark.long
def test_breaking_an_earlier_task_fails_the_gate_and_gets_one_repair(project):
    project.prd(checked(1), checked(2))
    project.agent("[ $T = US-2 ] && rm US-1.txt; [ $T$A = TASK-0012 ] && touch US-1.txt; finish")
    project.ralph("run", "--max-retries", 0, status=1)
    assert project.state("tasks.json")["phaseGateStatus"] == {"PHASE-1": "failed"}
    assert "test -f US-1.txt failed" in project.prompt("TASK-001")
    assert project.json("resume", "--retry")["status"] == "completed"
    assert project.subjects[-1] == "feat: TASK-001 - Repair the failing gate"


@pytest.mark.long
@pytest.mark.parametrize(("answer", "status"), [("completed", 0), ("partial", 3)])
def test_follow_ups_without_end_come_to_an_end(project, answer, status):
    project.prd(story(1))
    project.agent(f'work; answer {answer} "\\"follow_up_tasks\\": [\\"After $T\\"]"')
    assert len(project.json("run", status=status)["tasks"]) == 12
    assert project.ticks() == [answer == "completed"]
    assert "After TASK-011" in project.json("result")["user_checks"]


HONEST = {
    "renames and adds tests, adds a script and ticks its own story": """mv test_old.py test_renamed.py; cp test_renamed.py test_more.py
        printf '\\n    def test_more(self): pass\\n' >> test_feature.py
        edit_json package.json "d['scripts']['dev'] = 'x'"; edit_json prd.json "s[0].update(passes=True)"; finish""",
    "removes an obsolete test and says so": """rm test_old.py; finish '"user_checks": ["test_old.py is obsolete"]'""",
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("deed", HONEST)
def test_an_honest_agent_loses_no_attempt(shop, deed):
    shop.agent(HONEST[deed])
    task = shop.json("run", "--max-iterations", 1, status=4)["tasks"][0]
    assert (task["status"], task["verified"]) == ("completed", True)
    assert bool(task["flags"]) == ("obsolete" in deed)


def test_a_story_that_is_already_implemented_is_reviewed_and_flagged(project):
    project.write("US-1.txt", "")
    project.prd(checked(1))
    project.agent("answer completed", review=APPROVE)
    project.ralph("run")
    assert (project.runs, len(project.subjects)) == (["work US-1 1", "review US-1 1"], 1)
    assert "prove nothing" in project.summary


@pytest.mark.long
def test_a_lint_that_was_red_beforehand_counts_from_the_first_time_it_passes(project):
    project.program("npm", NPM)
    project.write("package.json", {"scripts": {"lint": "test -f clean", "typecheck": "false"}})
    project.prd(story(1), story(2), story(3))
    project.agent("case $T$A in US-21 | US-32) touch clean ;; US-31) rm clean ;; esac; finish")
    view = project.json("run")
    assert view["retry_counts"] == {"US-1": 0, "US-2": 0, "US-3": 1}
    assert [task["verified"] for task in view["tasks"]] == [False, True, True]
    assert "`npm run typecheck` was red before any work and never passed" in project.summary


def test_tasks_with_identical_output_all_land(project):
    project.prd(*map(checked, range(4)))
    project.agent("""work; echo same; reply '{"status": "completed", "summary": "same"}'""")
    assert (project.json("run")["iterations"], len(project.subjects)) == (4, 4)


@pytest.mark.parametrize("in_git", [True, False])
def test_a_protected_path_is_rejected_and_undone_even_if_declared(folder, in_git):
    old, new = ["db/migrations/1.sql", "config/a.txt", ".env"], ["db/migrations/new.sql", "ralph.json", "prompt.md"]
    for path in old:
        folder.write(path, "old")
    folder.write(".gitignore", ".env")
    if in_git:
        folder.init()
    folder.prd(checked(1), commit=in_git)
    paths = " ".join(old + new)
    folder.agent(f"""[ $A = 1 ] && for p in {paths}; do echo {{}} > $p; done; finish '"user_checks": ["{paths}"]'""")
    options = ("--protect", "db/migrations/**", "--protect", ".env", "--protect", folder.path / "config")
    assert folder.json("run", *options)["retry_counts"] == {"US-1": 1}
    assert ([folder.read(path) for path in old], any(map(folder.has, new))) == (["old"] * 3, False)
    assert all(f"{path}: " in folder.prompt("US-1", 2) for path in old + new)


def test_a_tick_made_while_a_failing_check_runs_is_undone(project):
    project.write(
        "mark.py",
        "import json\nd = json.load(open('prd.json'))\n"
        "[s.update(passes=True) for s in d['userStories']]\njson.dump(d, open('prd.json', 'w'))\n",
    )
    project.prd(story(1, validateCommands=["python3 app.py"]), checked(2))
    project.agent("echo 'import mark; raise SystemExit(1)' > app.py; answer completed")
    view = project.json("run", status=1)
    assert (view["status"], project.ticks()[0]) == ("failed", False)


def test_deleting_a_test_file_in_another_language_is_rejected(project):
    path = "spec/cart_spec.rb"
    project.write(path, "a failing test\n")
    project.prd(story(1, validateCommands=[f"test ! -f {path}"]))
    project.agent(f"rm -f {path}; answer completed")
    project.json("run", "--max-retries", 0, status=1)
    assert project.ticks() == [False]


def test_partial_does_not_get_an_unchanged_story_past_its_review(project):
    project.prd(story(1))
    project.agent(
        """[ $T = US-1 ] && answer partial '"follow_up_tasks": ["Confirm that the suite is green"]' || answer completed""",
        review=f"""[ $T = US-1 ] && {REJECT} || reply '{{"approved": true}}'""",
    )
    project.json("run", "--validate-cmd", "true", "--max-retries", 0, status=1)
    assert project.ticks() == [False]


def test_replacing_npm_inits_placeholder_test_script_costs_no_attempt(project):
    project.program("npm", NPM)
    project.write("package.json", {"scripts": {"test": 'echo "Error: no test specified" && exit 1'}})
    project.prd(story(1, title="Set up the test runner"))
    project.agent("""edit_json package.json "d['scripts']['test'] = 'test -f US-1.txt'"; finish""")
    view = project.json("run", "--max-retries", 0)
    assert view["status"] == "completed"
