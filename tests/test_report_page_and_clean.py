"""The page, a task's logs, and clean."""

import re
import shutil

import pytest
from harness import checked, story


def test_the_page_has_each_tasks_diff_and_proof_with_what_is_stuck_on_top(project):
    project.write("old.txt", "kept\nreplaced\n")
    project.prd(checked(1, title="<script>alert(1)</script>"), story(2))
    writing = "printf 'kept\\n</pre><script>\\n' > old.txt; echo 1 > '<b>.txt'; ln -sf old.txt link"
    project.agent(f"[ $T = US-1 ] && {{ {writing}; finish; }}; echo unfinished > half.txt; block")
    project.ralph("run", status=3)
    text = project.page()
    assert not re.search("<script|<b>", text)
    assert '<span class="minus">-replaced</span><span class="plus">+&lt;/pre&gt;&lt;script&gt;</span>' in text
    assert text.index("Which database?") < text.index("+unfinished") < text.index("-replaced")
    assert "Proved by: test -f US-1.txt" in text
    assert ("prd.json</code>" in text, f"from {project.git('rev-parse', 'main')[:7]}" in text) == (False, True)


def test_a_check_that_was_red_beforehand_does_not_look_like_a_failure(project):
    project.write("Makefile", "test:\n\tfalse\n")
    project.prd(checked(1))
    project.ralph("run")
    text = project.page().partition("</style>")[2]
    assert (text.count("red beforehand"), "failed" in re.findall(r'class="badge (\w+)', text)) == (3, False)


def test_a_huge_diff_is_cut_and_leaves_room_for_the_small_files(project):
    project.prd(checked(1))
    project.agent("yes line | head -n 100000 > a-large.txt; yes x | tr -d '\\n' | head -c 500000 > b-blob.txt; finish")
    project.ralph("run")
    text = project.page()
    assert (len(text) < 300_000, "+US-1" in text, "+100,000" in text, "The rest: " in text) == (True,) * 4


def test_logs_take_the_id_of_a_task(project):
    project.prd(checked(1), checked(2), checked(3, dependsOn=["US-2"]))
    project.agent('echo "said $T $A"; [ $T$A = US-11 ] && answer failed && exit; [ $T = US-2 ] && block; finish')
    project.ralph("run", status=3)
    assert [line for line in project.json("logs", "us-1", "-f")["lines"] if "said" in line] == [
        "said US-1 1",
        "said US-1 2",
    ]
    assert "no run yet" in project.ralph("logs", "US-3", status=2).stderr


def names(items):
    return [(item["kind"], item["name"].rpartition("/")[2].rpartition("-shop")[2]) for item in items]


def three_jobs(project):
    """One is completed, one is cancelled with parked work, and the current one is completed."""
    project.agent("[ $T = US-2 ] && work && block; finish")
    for number in (1, 2, 3):
        project.prd(checked(number), name=f"{number}.json", branch=f"ralph/{number}")
        if project.ralph("run", f"{number}.json", status=None).returncode:
            project.ralph("cancel")


@pytest.mark.long
def test_clean_removes_old_jobs_and_unlanded_work_only_when_told_to(project):
    three_jobs(project)
    listed = project.json("clean", "--dry-run")
    assert len(project.json("list")["jobs"]) == 3
    assert project.json("clean") == listed
    assert (names(listed["removed"]), names(listed["kept"])) == (
        [("job", ""), ("slot", "0")],
        [("job", "-2"), ("job", "-3")],
    )
    assert "unlanded work of US-2" in listed["kept"][0]["reason"]
    assert "us-2" in project.git("for-each-ref", "refs/ralph")
    assert names(project.json("clean", "--force")["removed"]) == [("ref", "us-2"), ("job", "-2")]
    assert project.git("for-each-ref", "refs/ralph") == ""
    project.ralph("clean", "--job", project.job.name)
    assert (project.json("list")["jobs"], project.json("status", status=2)["error"]["code"]) == ([], "no_job")
    assert len(project.git("branch").splitlines()) == 4


def killed_in_a_slot(project):
    project.prd(checked(1))
    with project.during_a_run("--worktree", agent='work; touch "$OUT/began"; hang', status=-9) as runner:
        assert project.json("clean", "--force", status=2)["error"]["code"] == "busy"
        runner.kill()


def test_clean_parks_the_work_in_a_killed_jobs_slot(project):
    killed_in_a_slot(project)
    assert "unfinished" in project.json("clean", "--force")["kept"][0]["reason"]
    assert project.slots_in_use == []
    assert project.git("show", project.git("for-each-ref", "--format=%(refname)", "refs/ralph") + ":US-1.txt") == "US-1"


def test_the_slot_of_a_job_whose_folder_is_gone_needs_force(project):
    killed_in_a_slot(project)
    shutil.rmtree(project.path / ".ralph-cache")
    assert ([item["kind"] for item in project.json("clean")["kept"]], len(project.slots_in_use)) == (["slot"], 1)
    project.ralph("clean", "--force")
    assert (project.slots_in_use, len(project.git("worktree", "list").splitlines())) == ([], 1)


def test_clean_leaves_the_refs_of_another_work_trees_job(project):
    project.prd(checked(1))
    project.git("worktree", "add", "-q", "--detach", "../other")
    project.agent("work; block")
    project.ralph("run", "--workspace", "../other", status=3)
    assert project.json("clean", "--force") == {"removed": [], "kept": []}
    assert "us-1" in project.git("for-each-ref", "refs/ralph")
