"""redo, revert and edit, killed at a chosen step. Shared with the soak."""

import json
import shutil

from crashes import call_until
from harness import Project, checked

COMMANDS = {"redo": ("redo", "US-1", "Better"), "revert": ("revert", "US-1"), "edit": ("edit",)}
MODES = {"checkout": (), "worktree": ("--worktree",)}
ADDING = f"import json, sys; d = json.load(open(sys.argv[1])); d['userStories'][2:] = [{checked(3)}]; json.dump(d, open(sys.argv[1], 'w'))"
# What the branch has afterwards: its new subjects, its tasks' files, and its ticks.
EXPECTED = {
    "redo": (["feat: US-1 - Story 1"], ["US-1.txt", "US-2.txt"], [True, True]),
    "revert": (["revert: take out US-1 - Story 1"], ["US-2.txt"], [False, True]),
    "edit": (["feat: US-3 - Story 3"], ["US-1.txt", "US-2.txt", "US-3.txt"], [True, True, True]),
}


def prepare(top, mode):
    project = Project(top)
    project.init()
    project.write("mine.txt", "committed\n")
    project.prd(checked(1), checked(2))
    project.write("mine.txt", "my edit\n")
    project.agent("echo $A >> $T.txt; answer completed")
    (project.top / "editor.py").write_text(ADDING)
    project.env["EDITOR"] = f"python3 {project.top / 'editor.py'}"
    project.ralph("run", *MODES[mode])
    return project


def count_steps(top, command, mode):
    return int(call_until(prepare(top, mode), 0, *COMMANDS[command]).stderr.split()[-1])


def kill_at(top, command, mode, step):
    """The user then resumes, and gives the command again only if it has had no effect."""
    project = prepare(top, mode)
    try:
        killed = call_until(project, step, *COMMANDS[command]).returncode == -9
        if project.ralph("resume", status=None).returncode:
            assert len(project.git("log", "--format=%s", "main..ralph/work").splitlines()) == 2
            assert project.git("status", "--porcelain") == " M mine.txt"
            project.ralph(*COMMANDS[command])
            project.ralph("resume")
        verify(project, command)
    finally:
        project.close()
    shutil.rmtree(project.top)
    return killed


def verify(project, command):
    subjects = project.git("log", "--reverse", "--format=%s", "main..ralph/work").splitlines()[2:]
    names = [name for name in project.git("ls-tree", "--name-only", "ralph/work").split() if name.startswith("US-")]
    ticks = [each["passes"] for each in json.loads(project.git("show", "ralph/work:prd.json"))["userStories"]]
    assert (subjects, names, ticks) == EXPECTED[command]
    view = project.json("status")
    assert (view["status"], view["notices"], view["unchecked_commits"]) == ("completed", [], [])
    assert [task["verified"] for task in view["tasks"]] == ticks
    assert (project.git("status", "--porcelain"), project.read("mine.txt")) == (" M mine.txt", "my edit\n")
    assert (project.slots_in_use, list(project.path.glob(".git/**/*.lock"))) == ([], [])
