"""ralph edit."""

import json
import shlex
from pathlib import Path

import pytest
from harness import checked, story

from ralph.errors import RalphError
from ralph.taskfile.edits import accept_edits, merge_edit
from ralph.taskfile.read import parse_task_file


def editor(project, code, variable="EDITOR"):
    """`d` is the document, and `s` its stories."""
    program = f"import json, sys; d = json.load(open(sys.argv[1])); s = d.get('userStories'); {code}"
    project.env[variable] = shlex.join(["python3", "-c", f"{program}; json.dump(d, open(sys.argv[1], 'w'), indent=2)"])


@pytest.mark.long
def test_an_edit_keeps_the_jobs_options_notes_and_skips_also_once_it_is_completed(project):
    project.prd(checked(1), checked(2))
    job_id = project.json("start", "prd.json", "--validate-cmd", "true")["job_id"]
    project.ralph("note", "Keep it small")
    project.ralph("skip", "US-2")
    project.ralph("resume")
    editor(project, f"s.append({checked(3)})", "VISUAL")
    project.env["EDITOR"] = "false"
    assert project.json("edit")["status"] == "planned"
    view = project.json("resume")
    assert (view["job_id"], view["checks"], project.ticks()) == (job_id, ["true"], [True, False, True])
    assert ("Keep it small" in project.prompt("US-3"), project.git("status", "--porcelain")) == (True, "")


def test_an_edit_during_a_run_reaches_the_tasks_that_have_not_begun(project):
    project.prd(checked(1), checked(2), checked(3))
    editor(project, "s[1]['title'] = 'Reworded'; s[1]['validateCommands'] = ['touch $OUT/new-check']; del s[2]")
    with project.during_a_run("--worktree"):
        project.ralph("edit")
    assert (project.runs, (project.out / "new-check").exists()) == (["work US-1 1", "work US-2 1"], True)
    stories = json.loads(project.git("show", "ralph/work:prd.json"))["userStories"]
    assert [(each["title"], each["passes"]) for each in stories] == [("Story 1", True), ("Reworded", True)]
    assert (project.json("status")["tasks"][0]["flags"], project.git("status", "--porcelain")) == ([], "")


def test_a_task_whose_own_story_is_changed_begins_again_with_its_work(project):
    project.prd(checked(1))
    editor(project, "s[0]['description'] = 'In French'")
    with project.during_a_run(agent='[ $A = 2 ] && finish; touch half "$OUT/began"; hang'):
        project.ralph("edit")
    assert ("In French" in project.prompt("US-1", 2), "half" in project.files_in()) == (True, True)
    assert project.json("status")["retry_counts"] == {"US-1": 0}


def merged(mine, theirs, about=""):
    """Both are edits of a file with stories 1 and 2."""
    versions = (("", [story(1), story(2)]), ("", mine), (about, theirs))
    texts = (json.dumps({"about": text, "userStories": stories}) for text, stories in versions)
    return json.loads(merge_edit(*texts, Path("prd.json"), ""))["userStories"]


def test_ticks_notes_and_stories_that_arrive_while_the_editor_is_open_stay():
    theirs = [story(1, passes=True), story(2, notes="Theirs"), story(9)]
    assert merged([story(1, title="Mine"), story(2)], theirs) == [story(1, title="Mine", passes=True), *theirs[1:]]


@pytest.mark.parametrize(
    ("theirs", "about"),
    [
        ([story(1), story(2, title="Theirs")], ""),
        ([story(1), story(2)], "Theirs"),
        ([story(1), story(2), story(3, title="Theirs")], ""),
    ],
)
def test_any_other_change_meanwhile_refuses_the_edit(theirs, about):
    with pytest.raises(RalphError) as refusal:
        merged([story(1), story(2), story(3, title="Mine")], theirs, about)
    assert refusal.value.code == "edit_refused"


def test_an_invalid_edit_is_refused_and_opened_again(project):
    project.prd(checked(1))
    project.ralph("start", "prd.json")
    before = project.read("prd.json")
    editor(project, "s[0]['title'] = 'Precious'; s[0]['dependsOn'] = ['US-7']")
    said = project.ralph("edit", status=2).stderr
    assert ("US-7" in said, str(project.job / "edits/prd.json") in said, project.read("prd.json")) == (
        True,
        True,
        before,
    )
    editor(project, "del s[0]['dependsOn']")
    assert project.json("edit")["tasks"][0]["title"] == "Precious"
    assert not (project.job / "edits").exists()


def test_an_editor_that_fails_or_changes_nothing_changes_nothing(project):
    project.prd(checked(1))
    project.ralph("run")
    project.env["EDITOR"] = "false"
    assert "ended with status 1" in project.ralph("edit", status=2).stderr
    del project.env["EDITOR"]
    project.git("config", "core.editor", "true")
    assert "Nothing was changed" in project.ralph("edit").stdout
    project.git("switch", "-q", "main")
    assert "Nothing was changed" in project.ralph("edit").stdout
    assert project.json("status")["status"] == "completed"


def test_an_edit_does_not_write_over_another_that_was_made_meanwhile(project):
    project.prd(story(1), story(2))
    project.ralph("start", "prd.json")
    meanwhile = "s[1]['title'] = 'Theirs'; json.dump(d, open('prd.json', 'w')); "
    meanwhile += "d = json.load(open(sys.argv[1])); s = d['userStories']"
    editor(project, f"{meanwhile}; s.append({story(3, title='Mine')})")
    assert "Someone else has changed" in project.ralph("edit", status=2).stderr
    assert ("Theirs" in project.read("prd.json"), "Mine" in (project.job / "edits/prd.json").read_text()) == (
        True,
        True,
    )
    project.ralph("cancel")
    assert "edits" in project.json("clean", "--job", project.job.name)["kept"][0]["reason"]


def test_a_plan_can_be_edited(project):
    project.write("spec.txt", "A shop")
    project.commit()
    plan = {"phases": [{"title": "All", "tasks": [{"id": name, "title": name} for name in "AB"]}]}
    project.agent(plan=f"reply '{json.dumps(plan)}'")
    project.ralph("run", "spec.txt", "--plan", "--plan-only")
    editor(project, "d['phases'][0]['tasks'][0]['validateCommands'] = ['true']")
    assert "validate_commands" in project.ralph("edit", status=2).stderr
    tasks = "[{'id': 'C', 'title': 'New', 'validate_commands': ['test -f C.txt']}, {'id': 'A', 'title': 'Reworded'}]"
    editor(project, f"d['phases'][0]['tasks'] = {tasks}; d['conventions'] = ['Use tabs']")
    project.ralph("edit")
    view = project.json("resume")
    assert [(task["title"], task["verified"]) for task in view["tasks"]] == [("New", True), ("Reworded", False)]
    assert "Use tabs" in project.prompt("A")


@pytest.mark.long
def test_a_story_that_is_given_another_title_keeps_its_progress(project):
    project.prd(*({"id": f"US-{number}", "title": "Old"} for number in (1, 2)))
    project.ralph("run", "--validate-cmd", "true")
    project.ralph("revert", "US-1")
    editor(project, "s[0]['title'] = s[1]['title'] = 'New'")
    project.ralph("edit")
    view = project.json("resume")
    assert [(task["status"], task["verified"]) for task in view["tasks"]] == [("cancelled", False), ("completed", True)]


def test_an_edit_of_a_story_that_is_done_is_checked_and_committed(project):
    project.prd(checked(1))
    project.ralph("run", "--worktree")
    editor(project, "s[0]['validateCommands'] = ['touch $OUT/new-check']")
    project.ralph("edit")
    view = project.json("resume")
    assert ((project.out / "new-check").exists(), view["unchecked_commits"], len(project.runs)) == (True, [], 1)
    assert ("new-check" in project.git("show", "ralph/work:prd.json"), project.git("status", "--porcelain")) == (
        True,
        "",
    )


@pytest.mark.long
def test_under_worktree_an_edit_that_the_checkouts_file_replaces_is_kept(project):
    project.prd(checked(1), checked(2))
    project.ralph("run", "--worktree", "--max-iterations", 1, status=4)
    editor(project, "s[1]['description'] = 'Precious'")
    project.ralph("edit")
    project.prd(checked(1), checked(2), checked(3), commit=False)
    assert "which is kept" in project.json("resume")["notices"][-1]
    assert "Precious" in (project.job / "kept/prd.json.orig").read_text()


@pytest.mark.parametrize("tick", [{"passes": True}, {"status": "Done"}, {"status": 1}])
def test_an_agent_cannot_add_a_story_that_is_done(tick):
    given, edited = (json.dumps(stories) for stories in ([story(1)], [story(1), {"id": "N", "title": "New", **tick}]))
    accepted = accept_edits(given, edited, Path("prd.json"), "", 5, "")
    assert (parse_task_file(accepted.text, Path("prd.json")).done_keys(), len(accepted.undone)) == (set(), 1)
