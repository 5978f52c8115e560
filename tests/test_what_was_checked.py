"""The commit is what was checked."""

import pytest
from harness import checked, story

STRIP = 'grep -q " $" a.txt || exit 0; tr -d " " < a.txt > "$OUT/a"; cp "$OUT/a" a.txt'
SEEN = 'cat a.txt >> "$OUT/seen"'


@pytest.mark.parametrize(("ending", "slots"), [("exit 1", 1), ("git add a.txt", 2)])
def test_a_hook_that_reformats_costs_no_run_and_its_result_is_checked(project, ending, slots):
    project.prd(story(1))
    project.hook("pre-commit", f"{STRIP}; {ending}")
    project.hook("commit-msg", 'echo "Hooked: yes" >> "$1"')
    project.agent("echo 'a ' > a.txt; answer completed")
    [task] = project.json("run", "--validate-cmd", SEEN, "--parallel", slots, "--review")["tasks"]
    assert (project.git_bytes("show", "HEAD:a.txt"), (project.out / "seen").read_text()) == (b"a\n", "a \na\n")
    assert (project.runs, task["flags"]) == (["work US-1 1", "review US-1 1"], [])
    assert project.git("log", "-1", "--format=%B").endswith("Hooked: yes")
    assert project.git("status", "--porcelain") == ""


def test_work_that_a_check_rewrites_is_checked_again(project):
    project.prd(story(1))
    project.agent("echo 'a ' > a.txt; answer completed")
    project.ralph("run", "--validate-cmd", SEEN, "--validate-cmd", STRIP)
    assert (project.git_bytes("show", "HEAD:a.txt"), (project.out / "seen").read_text()) == (b"a\n", "a \na\n")


def test_a_source_file_that_git_ignores_is_flagged_and_never_dropped(project):
    project.write(".gitignore", "lib/\ndist/\n")
    project.write("src/main.ts", "")
    project.prd(checked(1))
    project.agent("mkdir -p src/lib lib dist; touch lib/main.js dist/a.js; echo precious > src/lib/dates.py; finish")
    flags = project.json("run")["tasks"][0]["flags"]
    assert flags[0].endswith("no commit has it: src/lib/dates.py.")
    assert [path.read_text() for path in project.path.rglob("dates.py")] == ["precious\n"]


def test_what_a_check_left_is_not_the_users(project):
    project.prd(checked(1), checked(2))
    project.write("mine.txt", "mine")
    project.agent("[ $T = US-2 ] && echo more >> left.txt; finish")
    view = project.json("run", "--validate-cmd", "test -f left.txt || echo left > left.txt")
    assert [task["flags"] for task in view["tasks"]] == [[], []]
    assert project.summary.count("The checks could see these uncommitted files of yours: mine.txt.") == 1


def test_what_a_hook_breaks_is_in_no_commit_and_not_in_the_checkout(project):
    project.write("v.txt", "ok\n")
    project.prd(story(1))
    project.hook("pre-commit", "echo bad > v.txt; git add v.txt")
    project.ralph("run", "--parallel", 2, "--validate-cmd", "grep -q ok v.txt", "--max-retries", 0, status=1)
    assert (project.read("v.txt"), project.subjects) == ("ok\n", [])


def test_a_commit_that_a_hook_amends_is_checked_again(project):
    project.prd(story(1))
    project.hook("post-commit", "grep -q x US-1.txt || { echo x > US-1.txt; git commit -qa --amend --no-edit; }")
    project.ralph("run", "--validate-cmd", "grep -q US-1 US-1.txt", "--max-retries", 0, status=1)
    assert project.subjects == []


def test_the_checks_do_not_see_a_source_file_that_git_ignores(project):
    project.write(".gitignore", "lib/\n")
    project.prd(story(1, validateCommands=["test -f src/lib/dates.py"]))
    project.agent("mkdir -p src/lib; [ $A = 1 ] || echo > .gitignore; echo x > src/lib/dates.py; finish")
    assert project.json("run")["retry_counts"] == {"US-1": 1}
    assert "taken away: src/lib/dates.py" in project.prompt("US-1", 2)
    assert "src/lib/dates.py" in project.files_in()


@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_what_a_package_of_a_monorepo_needs_of_the_root_lands_with_it(project, options):
    project.write("lock.txt", "lock\n")
    project.prd(story(1, validateCommands=["grep -q new ../lock.txt"]), name="app/prd.json")
    project.agent("echo new >> ../lock.txt; finish")
    [task] = project.json("run", "--workspace", "app", *options)["tasks"]
    assert (task["verified"], project.git("show", "HEAD:lock.txt")) == (True, "lock\nnew")
    assert ["../lock.txt" in flag for flag in task["flags"]] == [True]


@pytest.mark.parametrize(("more", "is_flagged"), [(":", True), ("echo {} > package.json", False)])
def test_a_change_to_dependencies_without_their_manifest_is_flagged(project, more, is_flagged):
    project.write(".gitignore", "node_modules\n")
    project.write("node_modules/rates/index.js", "")
    project.prd(checked(1))
    project.agent(f"echo patched > node_modules/rates/index.js; {more}; finish")
    flags = project.json("run")["tasks"][0]["flags"]
    assert ["node_modules/rates/index.js" in flag for flag in flags] == [True] * is_flagged


def test_conflict_markers_that_a_task_adds_are_a_failed_check(project):
    markers = f"{'<' * 7} ours\r\n{'=' * 7}\r\n{'>' * 7} theirs\r\n"
    project.write("about-git.md", markers)
    project.prd(story(1))
    project.edits({"about-git.md": f"{markers}more", "NOTES.md": markers}, {"NOTES.md": "ours"})
    assert project.json("run", "--validate-cmd", "true")["retry_counts"] == {"US-1": 1}
    assert "NOTES.md: it has conflict markers" in project.prompt("US-1", 2)
