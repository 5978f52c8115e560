"""Work outlasts a reboot, a move, another job, and whatever keeps it from being committed."""

import json
import os
import shutil
import signal

import pytest
from harness import checked

EARLY = '[ -e "$OUT/later" ] && finish; echo early > "early-$T.txt"'


def kill_everything(project, runner):
    """As a power cut does: the watchdog gets no time either."""
    for pid in (*project.watchdogs(), runner.pid, *project.survivors):
        os.kill(int(pid), signal.SIGKILL)
    runner.wait()
    project.signal("later")


def start_and_kill(project, agent=f"{EARLY}; hang"):
    project.prd(checked(1))
    project.agent(agent)
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    kill_everything(project, runner)


def test_a_reboot_that_empties_the_temporary_folder_and_private_indexes_loses_nothing(project):
    start_and_kill(project, f'{EARLY}; echo "$PWD" > "$OUT/folder"; git add -A; agent_commit -qm wip; hang')
    shutil.rmtree(project.top / "tmp")
    (project.top / "tmp").mkdir()
    for index in project.top.glob("home/.local/**/index"):
        index.write_bytes(b"")
    project.ralph("resume")
    assert project.files_in() == ["US-1.txt", "early-US-1.txt", "prd.json", "progress.txt"]
    assert (project.out / "folder").read_text().startswith(str(project.top / "home/.local/state/ralph"))


def test_a_slot_that_was_deleted_is_reported(project):
    start_and_kill(project, f"{EARLY}; git add -A; agent_commit -qm wip; hang")
    shutil.rmtree(project.top / "home/.local")
    assert len(project.json("resume")["tasks"][0]["flags"]) == 1


def test_slots_stay_outside_a_project_that_holds_the_home_folder(project):
    project.env["HOME"] = str(project.path)
    project.env["XDG_STATE_HOME"] = str(project.top / "state")
    project.prd(checked(1))
    project.agent('echo "$PWD" > "$OUT/folder"; finish')
    project.ralph("run", "--parallel", 2)
    assert (project.out / "folder").read_text().startswith(str(project.top / "state/ralph/slots"))


def test_state_reaches_the_disk_before_it_replaces_the_old(project):
    project.patch(
        "import os\nsynced, fsync, replace = set(), os.fsync, os.replace\n"
        "os.fsync = lambda descriptor: synced.add(os.fstat(descriptor).st_ino) or fsync(descriptor)\n"
        "def checking(new, old):\n"
        "    print(os.path.basename(old), os.stat(new).st_ino in synced, file=sys.stderr)\n"
        "    synced.clear()\n"
        "    replace(new, old)\n"
        "os.replace = checking"
    )
    project.prd(checked(1))
    written = set(project.ralph("run").stderr.splitlines())
    for name in ("tasks.json", "job.json", "run.json", "task-file.seen", "task-file.saved", "index"):
        assert (f"{name} True" in written, f"{name} False" in written) == (True, False)


def test_a_project_that_was_moved_after_a_kill_resumes_with_its_work(project):
    start_and_kill(project)
    project.path = project.path.rename(project.top / "moved")
    project.ralph("resume")
    assert "early-US-1.txt" in project.files_in()
    assert project.slots_in_use == []


def test_a_copy_of_a_project_takes_the_work_and_leaves_the_originals_slot(project):
    start_and_kill(project)
    original, project.path = project.path, shutil.copytree(project.path, project.top / "copy", symlinks=True)
    for path in (project.path, original):
        project.path = path
        project.ralph("resume")
        assert "early-US-1.txt" in project.files_in()


@pytest.mark.long
def test_two_work_trees_on_the_same_file_park_under_different_refs(project):
    project.prd(checked(1))
    project.git("worktree", "add", "-q", "-b", "other", str(project.top / "second"))
    project.agent('[ -e "$OUT/later" ] && finish; echo "$PWD" > where.txt; block')
    trees = {"a": project.path, "b": project.top / "second"}
    for branch, project.path in trees.items():
        project.ralph("run", "--branch", branch, status=3)
    project.signal("later")
    for project.path in trees.values():
        project.ralph("resume")
        assert project.git("show", "HEAD:where.txt").endswith(project.path.name)
        project.git("gc", "-q", "--prune=now")


@pytest.mark.parametrize("obstacle", ["message", "signer", "kill", "interrupt", "disk"])
def test_checked_work_costs_no_second_run_whatever_stops_its_commit(project, obstacle):
    project.prd(checked(1))
    runner = f'$(python3 -c \'import glob, json; print(json.load(open(glob.glob("{project.path}/.ralph-cache/jobs/*/runner.json")[0]))["process"]["pid"])\')'
    hooks = {"message": "exit 1", "kill": f"kill -9 {runner}; exit 1", "interrupt": f"kill -INT {runner}; sleep 600"}
    hooks["disk"] = "echo 'error: No space left on device'; exit 1"
    project.hook("commit-msg", hooks.get(obstacle, "true"))
    project.git("config", "commit.gpgsign", str(obstacle == "signer"))
    check = 'test ! -e US-1.txt || echo >> "$OUT/checks"'
    status = {"kill": -9, "interrupt": 130, "disk": 4}.get(obstacle, 3)
    project.ralph("run", "--review", "--validate-cmd", check, status=status)
    project.hook("commit-msg", "true")
    project.git("config", "commit.gpgsign", "false")
    project.git("gc", "-q", "--prune=now")
    assert project.json("resume")["tasks"][0]["verified"]
    assert (project.runs, (project.out / "checks").read_text()) == (["work US-1 1", "review US-1 1"], "\n")
    assert (project.subjects, project.git("status", "--porcelain")) == (["feat: US-1 - Story 1"], "")
    assert project.read("progress.txt").count("Outcome") == 1


def test_a_claim_is_checked_after_a_kill_without_asking_the_agent_again(project):
    project.prd(checked(1))
    project.ralph(
        "run", "--validate-cmd", 'test -e "$OUT/killed" || { touch "$OUT/killed"; kill -9 $PPID; }', status=-9
    )
    assert (project.json("resume")["status"], project.runs) == ("completed", ["work US-1 1"])


@pytest.mark.parametrize("change", ["file", "story", "check"])
def test_a_verdict_is_not_reused_for_another_tree_story_or_check(project, change):
    project.prd(checked(1, validateCommands=["grep -q US-1 US-1.txt && test ! -e poison"]))
    project.agent("[ $A = 1 ] && finish; block")
    project.hook("commit-msg", "exit 1")
    project.ralph("run", status=3)
    project.hook("commit-msg", "true")
    if change == "file":
        project.write("poison", "")
        project.commit("Poison")
    if change == "story":
        prd = json.loads(project.read("prd.json"))
        prd["userStories"][0]["description"] = "And more."
        project.write("prd.json", prd)
    project.ralph("resume", *(["--validate-cmd", "false"] if change == "check" else []), status=3)
    assert (project.ticks(), project.runs[-1]) == ([False], "work US-1 2")


@pytest.mark.long
def test_a_second_conflict_keeps_what_the_first_set_aside(project):
    names = ("a.txt", "b.txt")
    for name in names:
        project.write(name, "old\n")
    project.prd(checked(1))
    project.agent("""case $A in
        1) echo first > a.txt; echo second > b.txt; block;;
        2) exit 1;;
        *) cat "$RALPH_RUN_DIRECTORY_PATH"/*/*/*.patch > "$OUT/patch"; finish;;
        esac""")
    project.ralph("run", status=3)
    for name, status in zip(names, (4, 0)):
        project.write(name, "the user's\n")
        project.commit()
        project.ralph("resume", "--max-iterations", 1, status=status)
    assert {"+first", "+second"} <= set((project.out / "patch").read_text().splitlines())
