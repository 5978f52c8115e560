"""Whatever an agent does to the user's uncommitted work, it is put back or kept, and a flag says which."""

import os
import re
import shutil
import stat
from pathlib import Path

import pytest
from harness import checked, story

WIPE = "git reset -q --hard; git clean -fdxq -e .ralph-cache"


def flags(view):
    return " ".join(flag for task in view["tasks"] for flag in task["flags"])


def kept(view, name):
    """The copy that a flag names."""
    return Path(re.search(rf"{re.escape(name)} as (\S+?)[.,]?( |$)", flags(view))[1])


def facts(project, names):
    paths = {name: project.path / name for name in names}
    return {
        name: (os.readlink(path) if path.is_symlink() else path.read_bytes(), stat.S_IMODE(path.lstat().st_mode))
        for name, path in paths.items()
    }


@pytest.mark.parametrize("deed", [WIPE, "agent_git stash -qa; agent_git stash pop -q"], ids=["wipe", "stash and pop"])
def test_files_come_back_byte_for_byte_whatever_gits_filters_do(project, deed):
    project.write(".gitattributes", "* text=auto\n*.ipynb filter=strip\n")
    project.write(".gitignore", "dev.sqlite\nlocal/\n")
    project.write("tracked.ipynb", "code\n")
    project.git("config", "filter.strip.clean", "grep -v OUTPUT")
    project.prd(checked(1))
    files = {
        "data.csv": "a,b\r\n",
        "tracked.ipynb": "more\nOUTPUT\n",
        "deploy.key": "k",
        ".env": "A=1",
        "dev.sqlite": "rows",
    }
    files |= {"local/settings.toml": "x", ".cache/notes.txt": "notes"}
    for name, content in files.items():
        project.write(name, content)
    (project.path / "deploy.key").chmod(0o600)
    (project.path / "latest").symlink_to("data.csv")
    before = facts(project, [*files, "latest"])
    project.agent(f"{deed}; finish")
    view = project.json("run")
    assert facts(project, before) == before
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]
    assert all((name in flags(view)) == (deed == WIPE) for name in before)


def test_staging_survives_a_reset_and_garbage_collection(project):
    project.write("a.txt", "committed\n")
    project.write("gone.txt", "committed\n")
    project.prd(checked(1))
    project.write("a.txt", "only in the index\n")
    project.write("announced.txt", "new\n")
    project.git("add", "a.txt")
    project.git("add", "--intent-to-add", "announced.txt")
    project.git("rm", "-q", "gone.txt")
    project.write("a.txt", "on disk\n")
    before = project.git("status", "--porcelain")
    project.agent(f"{WIPE}; git reflog expire --expire=now --all; git gc -q --prune=now; finish")
    project.ralph("run")
    assert (project.git("status", "--porcelain"), project.git("show", ":a.txt")) == (before, "only in the index")
    assert project.read("a.txt") == "on disk\n"


def test_a_wipe_is_repaired_after_a_kill_too(project):
    project.write("a.txt", "committed\n")
    project.prd(checked(1))
    project.write("a.txt", "mine\n")
    project.write(".env", "A=1\n")
    project.agent(f"[ $A = 1 ] && {{ {WIPE}; git gc -q --prune=now; kill -9 $PPID; exit; }}; finish")
    project.ralph("run", status=-9)
    assert "put it back: a.txt, .env" in flags(project.json("resume"))
    assert (project.read("a.txt"), project.read(".env")) == ("mine\n", "A=1\n")


@pytest.mark.parametrize("options", [[], ["--no-commit"]])
def test_an_edit_that_the_agent_reverts_and_then_writes_over_is_kept(project, options):
    project.write("a.txt", "one\n")
    project.prd(story(1))
    project.write("a.txt", "one\nthree hours of work\n")
    project.agent("git checkout -- a.txt; echo feature >> a.txt; answer completed")
    view = project.json("run", *options)
    assert kept(view, "a.txt").read_text() == "one\nthree hours of work\n"
    assert (project.read("a.txt"), "with your uncommitted edits in it" in flags(view)) == ("one\nfeature\n", False)


def test_an_overwritten_secret_is_kept_privately_and_outside_git(project):
    project.prd(checked(1))
    project.write(".env", "TOKEN=only-copy\n").chmod(0o600)
    project.agent("echo TOKEN=example > .env; finish")
    copy = kept(project.json("run"), ".env")
    assert (copy.read_text(), stat.S_IMODE(copy.stat().st_mode)) == ("TOKEN=only-copy\n", 0o600)
    assert stat.S_IMODE(copy.parent.stat().st_mode) == 0o700
    assert b"only-copy" not in project.git_bytes("cat-file", "--batch-all-objects", "--batch")
    assert not [
        path for path in project.path.glob(".git/ralph/**/*") if path.is_file() and b"only-copy" in path.read_bytes()
    ]


def test_a_loss_that_cannot_be_undone_is_named(project):
    project.write(".gitignore", "*.db\nnode_modules/\n__pycache__/\n")
    project.prd(checked(1))
    os.truncate(project.write("large.db", ""), 11 * 1024 * 1024)
    project.write("node_modules/x/index.js", "x")
    project.write("__pycache__/a.pyc", "x")
    project.agent(f"{WIPE}; finish")
    assert flags(project.json("run")).endswith("no copy to put back: large.db, node_modules/.")


def test_an_ignored_file_that_every_check_rewrites_is_flagged_once(project):
    project.write(".gitignore", "test.db\n")
    project.prd(checked(1), checked(2), checked(3))
    project.write("test.db", "my rows\n")
    project.agent("echo $T > test.db; finish")
    view = project.json("run")
    assert [bool(task["flags"]) for task in view["tasks"]] == [True, False, False]
    assert sorted(path.name for path in (project.job / "kept").iterdir()) == ["test.db.latest", "test.db.orig"]


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("deed", ["stash -q; agent_git stash pop -q", "stash clear; git gc -q --prune=now"])
def test_the_users_stash_is_put_back_and_stays_out_of_the_commit(project, slots, deed):
    project.write("a.txt", "committed\n")
    project.prd(checked(1))
    project.write("a.txt", "my experiment\n")
    project.write("new.txt", "untracked\n")
    project.git("stash", "push", "-qum", "experiment")
    stash = project.git("stash", "list", "--format=%H %gs")
    project.agent(f"PATH={project.bin}; work; agent_git {deed}; answer completed")  # past the git that a slot has
    view = project.json("run", "--parallel", slots)
    assert (project.git("stash", "list", "--format=%H %gs"), project.git("show", "stash:a.txt")) == (
        stash,
        "my experiment",
    )
    assert (project.files_in(), project.git("status", "--porcelain")) == (["US-1.txt", "prd.json", "progress.txt"], "")
    assert "(a.txt, new.txt) was taken" in flags(view)


def test_a_stash_that_the_user_pops_themselves_stays_popped(project):
    project.write("a.txt", "committed\n")
    project.prd(checked(1))
    project.write("a.txt", "mine\n")
    project.git("stash", "-q")
    with project.during_a_run("--parallel", "2"):
        project.git("stash", "pop", "-q")
    assert (project.git("stash", "list"), project.git("status", "--porcelain")) == ("", " M a.txt")


def test_a_parked_task_gives_a_shared_file_back_exactly(project):
    project.write(".gitattributes", "* text=auto\n")
    project.write("a.txt", "old\n")
    project.prd(story(1))
    project.write("a.txt", "old\r\nmine\r\n").chmod(0o600)
    before = facts(project, ["a.txt"])
    project.agent("echo theirs >> a.txt; [ $A = 1 ] && answer failed || block")
    project.ralph("run", "--max-iterations", 1, status=4)
    project.ralph("resume", status=3)
    assert facts(project, ["a.txt"]) == before


def test_a_staged_version_that_a_landing_replaces_is_kept(project):
    project.write("a.txt", "old\n")
    project.prd(story(1))
    project.write("a.txt", "only in the index\n")
    project.git("add", "a.txt")
    project.write("a.txt", "mine\n")
    project.agent("echo theirs >> a.txt; answer completed")
    assert kept(project.json("run"), "a.txt").read_text() == "only in the index\n"


def test_an_edit_that_git_is_told_to_overlook_is_put_back(project):
    project.write("settings.ini", "a=1\n")
    project.prd(checked(1))
    project.git("update-index", "--assume-unchanged", "settings.ini")
    project.write("settings.ini", "password=my-only-copy\n")
    project.agent("git show HEAD:settings.ini > settings.ini; finish")
    project.ralph("run")
    assert project.read("settings.ini") == "password=my-only-copy\n"


def test_the_users_lines_in_progress_txt_survive_a_checkout(project):
    project.write("progress.txt", "# Progress\n")
    project.prd(checked(1))
    project.write("progress.txt", "# Progress\nmy note\n")
    project.agent("git checkout -q .; finish")
    project.ralph("run")
    assert "my note" in project.read("progress.txt")


def test_a_gate_that_wipes_the_users_file_has_it_put_back(project):
    project.prd(checked(1))
    project.write("mine.txt", "mine\n")
    view = project.json("run", "--gate-cmd", "git clean -fdq")
    assert (project.read("mine.txt"), view["notices"]) == (
        "mine\n",
        ["Uncommitted work of yours was wiped, and Ralph put it back: mine.txt."],
    )


def test_what_the_user_writes_after_a_block_on_another_branch_is_theirs(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    with project.during_a_run(status=3):
        project.git("checkout", "-q", "main")
    project.write("private.txt", "mine\n")
    project.write("a.txt", "mine\n")
    project.ralph("resume")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]
    assert project.git("status", "--porcelain") == " M a.txt\n?? private.txt"


def test_an_edit_to_a_file_of_unfinished_work_is_flagged_and_survives_parking(project):
    project.write("a.txt", "".join(f"{n}\n" for n in range(9)))
    project.prd(story(1))
    project.agent("[ $A = 1 ] && { echo theirs >> a.txt; answer failed; exit; }; block")
    project.ralph("run", "--max-iterations", 1, status=4)
    project.write("a.txt", "mine\n" + project.read("a.txt"))
    assert "You edited files of its unfinished work" in flags(project.json("resume", status=3))
    assert project.read("a.txt").split() == ["mine", *map(str, range(9))]


def test_an_edit_made_during_one_attempt_is_kept_when_the_next_reverts_it(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    agent = '[ $A = 2 ] && { git checkout -q .; finish; }; touch "$OUT/began"; await go; answer failed'
    with project.during_a_run(agent=agent):
        project.write("a.txt", "mine\n")
    assert Path(re.search(r"a\.txt as (\S+)\.", project.said)[1]).read_text() == "mine\n"


def test_an_edit_made_while_a_plan_is_written_is_kept_and_named_in_the_report(project):
    project.write("spec.md", "Build it.\n")
    project.commit()
    project.agent(
        plan="""touch "$OUT/began"; await go; reply '{"phases": [{"title": "P", "tasks": [{"title": "A"}]}]}'"""
    )
    with project.during_a_run("spec.md", "--plan-only", agent=None):
        project.write("spec.md", "Build it well.\n")
    assert Path(re.search(r"spec\.md as (\S+)\.", project.summary)[1]).read_text() == "Build it well.\n"


@pytest.mark.parametrize("in_git", [True, False])
def test_with_commits_off_a_task_may_undo_an_earlier_ones_change(folder, in_git):
    folder.write("app.txt", "base\n")
    if in_git:
        folder.init()
    folder.prd(story(1), story(2), commit=in_git)
    folder.agent(
        "if [ $T = US-1 ]; then echo DEBUG >> app.txt; touch made; else echo base > app.txt; rm made; fi; finish"
    )
    assert (flags(folder.json("run", "--no-commit")), folder.read("app.txt"), folder.has("made")) == (
        "",
        "base\n",
        False,
    )


def test_a_file_stays_the_users_though_they_edit_it_during_the_checks(project):
    project.prd(story(1), story(2))
    project.write("notes.txt", "mine\n")
    check = 'touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.1; done'
    with project.during_a_run("--validate-cmd", check, agent="[ $T = US-2 ] && echo theirs > notes.txt; finish"):
        project.write("notes.txt", "mine\nmore\n")
    assert kept(project.json("status"), "notes.txt").read_text() == "mine\nmore\n"


def test_a_stash_that_the_agent_applies_stays_out_of_the_commit(project):
    project.write("a.txt", "committed\n")
    project.prd(checked(1))
    project.write("a.txt", "my experiment\n")
    project.git("stash", "-q")
    project.agent("work; agent_git stash -q; agent_git stash apply -q; answer completed")
    assert "(a.txt) was applied" in flags(project.json("run"))
    assert (project.files_in(), len(project.git("stash", "list").splitlines())) == (
        ["US-1.txt", "prd.json", "progress.txt"],
        1,
    )


def test_emptying_a_folder_too_large_to_save_is_named(project):
    project.write(".gitignore", "data/\n")
    project.prd(checked(1))
    for number in range(501):
        project.write(f"data/{number}", "")
    project.agent("rm data/*; finish")
    assert flags(project.json("run")).endswith("no copy to put back: data/.")


def test_an_edit_that_a_hook_writes_over_is_kept_even_under_a_long_name(project):
    name = "n" * 252
    project.write(name, "old\n")
    project.prd(checked(1))
    project.write(name, "mine\n")
    project.hook("pre-commit", f"echo generated > {name}")
    assert "overwritten" in flags(project.json("run"))
    assert [path.read_text() for path in (project.job / "kept").iterdir()] == ["mine\n"]


@pytest.mark.parametrize(("deed", "name"), [("git mv a.txt b.txt", "b.txt"), ("echo theirs >> a.txt", "a.txt")])
def test_edits_that_reach_the_commit_are_flagged_when_renamed_or_repeating_a_line(project, deed, name):
    project.write("a.txt", "line\n")
    project.prd(story(1))
    project.write("a.txt", "line\nline\n")
    project.agent(f"{deed}; answer completed")
    assert f"with your uncommitted edits in it: {name}" in flags(project.json("run"))


def test_an_unreadable_ignored_folder_does_not_stop_the_job(project):
    project.write(".gitignore", "pgdata/\n")
    project.prd(checked(1))
    project.write("pgdata/base", "rows").parent.chmod(0)
    if os.geteuid() == 0:  # root reads everything, unless it gives that up
        project.launcher = [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search", *project.launcher]
    assert flags(project.json("run")) == ""
    (project.path / "pgdata").chmod(0o700)
