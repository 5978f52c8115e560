"""A job folder of every format version must keep opening. The folders in formats/ are never regenerated."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ralph.errors import RalphError
from ralph.state.folder import JobFolder
from ralph.state.migrate import FORMAT_VERSION, upgrade
from ralph.system.files import to_json, write
from ralph.system.host import processes


def test_a_job_folder_of_format_1_opens_whole_and_goes_on(project):
    shutil.copytree(Path(__file__).parent / "formats" / "v1", project.path, dirs_exist_ok=True)
    state = (project.path / "state").rename(project.top / "state")
    project.commit()
    state.rename(project.path / ".ralph-cache")

    view = project.json("status")
    assert project.statuses() == ["completed", "blocked", "pending"]
    assert view["retry_counts"] == {"US-1": 1, "US-2": 0, "US-3": 0}
    assert view["job_id"] in project.ralph("list").stdout
    assert "Look at the page" in project.ralph("result", status=None).stdout
    assert "run-003" in project.ralph("logs").stdout
    project.ralph("result", "--html", project.out / "report.html", status=None)
    assert "Which database?" in (project.out / "report.html").read_text(encoding="utf-8")

    project.ralph("note", "SQLite", "--task", "US-2")
    assert project.json("resume")["status"] == "completed"
    assert project.runs == ["work US-2 2", "work US-3 1"]
    assert "Keep it small" in project.prompt("US-3")
    assert project.json("status")["tasks"][0]["commit"].startswith("67e1123")
    assert project.ticks() == [True, True, True]


def unpack(project, version, name):
    """Puts a recorded job in the test's own folder, as if it had always been there."""
    shutil.rmtree(project.path)
    archive = Path(__file__).parent / "formats" / f"v{version}-in-flight" / f"{name}.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "-C", project.top], check=True)
    for path in project.top.rglob("*"):
        if path.is_file() and (path.suffix == ".json" or path.name in ("gitdir", ".git")):
            path.write_bytes(path.read_bytes().replace(b"/home/user/", f"{project.top}/".encode()))


BOTH = ["US-1", "US-2"]
# The tasks whose work was in flight, and the work runs that are still needed.
IN_FLIGHT = {
    "killed-in-checkout": (["US-1"], BOTH),
    "killed-in-worktrees": (BOTH, BOTH),
    "killed-before-commit": (["US-1"], ["US-2"]),
    "killed-after-commit": (["US-1"], ["US-2"]),
    "killed-in-parallel-landing": (["US-1"], ["US-2"]),
    "parked": (BOTH, BOTH),
    "partial": (["US-1"], ["TASK-001", "US-2"]),
    "awaiting-review": (["US-1"], BOTH),
}


OLDER = range(1, FORMAT_VERSION)
# The current format needs no migration, and the tests of crashes resume it at every step.
RECORDED = [*itertools.product(OLDER, IN_FLIGHT), (FORMAT_VERSION, "parked")]


@pytest.mark.parametrize(("version", "name"), RECORDED)
def test_work_in_flight_resumes_whole(project, version, name):
    unpack(project, version, name)
    with_work, still_to_run = IN_FLIGHT[name]
    if name == "awaiting-review" and version > 1:
        still_to_run = ["US-2"]  # format 1 did not save the agent's claim
    assert project.json("status")["runner_alive"] is False
    project.ralph("note", "A note rewrites the job before any runner has seen it")

    view = project.json("resume")

    assert [task["verified"] for task in view["tasks"] if task["id"] in BOTH] == [True, True]
    assert sorted(run.split()[1] for run in project.runs if run.startswith("work")) == still_to_run
    for task in with_work:
        [commit] = project.git("log", "--format=%H", f"--grep=^feat: {task} ").split()
        assert project.git("show", f"{commit}:half-{task}.txt") == f"half of {task}"
        assert project.git("show", f"{commit}:edited-{task}.txt") == f"committed\n{task} was here"
        assert f"deleted-{task}.txt" in project.files_in(commit)
    assert project.has("rest.txt") == (name == "partial")
    assert "wip" not in project.subjects
    users = {"mine.txt": "my edit\n", "staged.txt": "staged\n", "untracked.txt": "untracked\n"}
    if name == "killed-in-checkout" and version < 3:  # its agent had stashed them
        assert {path: (project.job / f"kept/{path}.orig").read_text() for path in users} == users
        assert project.git("status", "--porcelain") == ""
    else:
        assert project.git("status", "--porcelain") == " M mine.txt\nA  staged.txt\n?? untracked.txt"
        assert {path: project.read(path) for path in users} == users
    assert "untracked.txt" not in project.git("rev-list", "--objects", "--branches", "--glob=refs/ralph")
    assert (project.ticks(), project.read("progress.txt").count("US-1 - Story 1")) == (
        [True, True],
        1 + (name in ("parked", "partial")),
    )
    assert (project.git("for-each-ref", "refs/ralph"), len(project.git("worktree", "list").splitlines())) == ("", 1)


@pytest.mark.long
@pytest.mark.parametrize("version", OLDER)
def test_a_task_of_an_older_job_can_be_reverted_sent_back_and_edited(project, version):
    unpack(project, version, "partial")
    assert "+half of US-1" in project.page()
    project.ralph("revert", "US-1")
    assert (project.has("half-US-1.txt"), project.read("edited-US-1.txt")) == (False, "committed\n")
    project.ralph("skip", "TASK-001")
    project.ralph("redo", "US-1", "Start afresh")
    project.env["EDITOR"] = (
        "python3 -c \"import sys; t = open(sys.argv[1]).read(); open(sys.argv[1], 'w').write(t.replace('Story 2', 'Reworded'))\""
    )
    project.ralph("edit")
    view = project.json("resume")
    assert [(task["id"], task["verified"]) for task in view["tasks"][:2]] == [("US-1", True), ("US-2", True)]
    assert (project.subjects[-1], view["unchecked_commits"]) == ("feat: US-2 - Reworded", [])
    assert project.git("status", "--porcelain") == " M mine.txt\nA  staged.txt\n?? untracked.txt"
    assert f"from {project.git('rev-parse', 'main')[:7]}" in project.summary


@pytest.mark.parametrize(("defaults", "sandbox"), [({}, None), ({"sandbox": False}, False)])
def test_an_older_default_is_no_choice_to_go_without_the_sandbox(defaults, sandbox):
    document = {"formatVersion": 2, "tasks": [], "options": {"sandbox": False}, "defaults": defaults}
    upgrade(document)
    assert document["options"]["sandbox"] is sandbox


def test_an_older_job_keeps_its_refused_tasks_and_the_patch_of_a_conflict():
    task = {"id": "A", "work": {"conflictNotice": "Make them again. They are in this patch: /my job/A.patch"}}
    document = {"formatVersion": 2, "tasks": [task], "options": {}, "refusedTasks": ["Add search"]}
    upgrade(document)
    assert task["work"]["conflictPatch"] == "/my job/A.patch"
    assert [flag["text"].endswith("Add search") for flag in document["flags"]] == [True]


def test_the_cost_of_a_job_of_format_1_stays_in_the_cost_by_model():
    usage = {"costUsd": 2.5}
    document = {"formatVersion": 1, "createdAt": "", "workspacePath": "", "tasks": [], "options": {}, "usage": usage}
    upgrade(document)
    assert [each["usage"] for each in document["usageByModel"]] == [usage]


def test_a_runner_of_format_1_is_cleaned_up_after_once_it_is_dead_and_refused_until_then(tmp_path):
    folder, me = JobFolder(tmp_path, "job"), processes.identify(os.getpid())
    record = {"token": "0" * 16, "scratch": "", "startedAt": 0}
    write(folder.path / "runner.json", to_json({**record, "process": {"pid": me.pid, "started": "earlier"}}))
    assert (folder.live_runner(), folder.is_home_of(folder.last_runner())) == (None, True)

    write(folder.path / "runner.json", to_json({**record, "process": me._asdict()}))
    with pytest.raises(RalphError) as refusal:
        folder.last_runner()
    assert refusal.value.code == "busy"
