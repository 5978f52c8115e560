"""A slot's git is its own, and nothing leads an agent from there into the checkout."""

import json

import pytest
from harness import checked, story, together

MISCHIEF = """git config core.hooksPath /dev/null; git config user.email agent@example.com; git tag -d v1; git tag v2
git branch -D main; git stash clear; git push -f origin HEAD:main; echo 'exit 1' > .git/hooks/pre-push"""


def users_git(project):
    """Without the job's branch, which moves."""
    refs = [ref for ref in project.git("for-each-ref").splitlines() if "ralph/" not in ref]
    hooks = {path.name: path.read_text() for path in project.path.glob(".git/hooks/*")}
    return refs, project.git("stash", "list"), project.read(".git/config"), hooks


def test_nothing_done_with_git_in_a_slot_reaches_the_users(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    project.git("tag", "v1")
    project.git("remote", "add", "origin", str(project.path))
    project.git("config", "user.name", "User")
    project.git("config", "user.email", "user@example.com")
    project.write("a.txt", "stashed\n")
    project.git("stash")
    mischief = f'{MISCHIEF}; echo scratch | git hash-object -w --stdin > "$OUT/object"; true'
    project.hook("pre-commit", mischief)
    project.agent(f"{mischief}; finish")
    before = users_git(project)
    project.ralph("run", "--validate-cmd", mischief)
    assert (users_git(project), project.git("log", "-1", "--format=%ae")) == (before, "user@example.com")
    assert (project.out / "object").read_text().strip() not in project.git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )


def test_the_agent_has_the_history_the_tags_and_the_users_filters(project):
    project.write(".gitattributes", "*.up filter=upper\n")
    project.git("config", "filter.upper.clean", "tr a-z A-Z")
    project.prd(story(1))
    project.git("tag", "-am", "one", "v1")
    project.agent("""{ git describe; git branch --show-current; git log --format=%s main; git remote; } > "$OUT/seen"
        echo text > a.up; git add a.up; git show :a.up >> "$OUT/seen"; finish""")
    project.ralph("run")
    assert (project.out / "seen").read_text().split() == ["v1", "ralph/work", "setup", "TEXT"]
    assert project.git("show", "HEAD:a.up") == "TEXT"


@pytest.mark.parametrize(("ending", "has_hook"), [("git commit -qam merged", True), (":", False)])
def test_a_merge_keeps_its_second_parent(project, ending, has_hook):
    project.write("notes.md", "start\n")
    project.prd(story(1, validateCommands=["grep both notes.md && test -f US-1.txt"]))
    for branch in ("ralph/work", "main"):
        project.git("checkout", "-qB", branch, "main")
        project.write("notes.md", f"{branch}\n")
        project.commit(branch)
    if has_hook:
        project.hook("pre-commit", "true")
    project.agent(f"[ $A = 2 ] && finish; git merge main; echo both > notes.md; {ending}; answer completed")
    project.ralph("run")
    assert (project.git("rev-parse", "HEAD^2"), project.read("notes.md")) == (
        project.git("rev-parse", "main"),
        "both\n",
    )


def test_work_that_an_agent_leaves_in_its_stash_on_a_branch_or_in_its_runs_folder_is_kept(project):
    project.prd(checked(1))
    project.agent("""echo stashed > idea.txt; git stash -qu
        git switch -qc side; echo branched > idea.txt; git add -A; git commit -qm x; git switch -q -
        mkdir "$RALPH_RUN_DIRECTORY_PATH/shots"; touch "$RALPH_RUN_DIRECTORY_PATH/shots/a.png"; finish""")
    assert len(project.json("run")["tasks"][0]["flags"]) == 1
    assert {"+stashed", "+branched"} <= set(next(project.job.glob("artifacts/*/*.diff")).read_text().split())
    assert (project.job / "runs/run-001/shots/a.png").exists()


@pytest.mark.parametrize("tracked", [True, False])
def test_no_prompt_argument_or_variable_leads_into_the_checkout(project, tracked):
    project.write("docs/spec.md", "committed")
    project.commit()
    project.prd(checked(1), checked(2), commit=tracked)
    project.write("docs/spec.md", "as it is now")
    project.write(project.top / "beside.md", "beside the project")
    project.env["PATH"] += f":{project.path}/bin"
    answer = json.dumps({"type": "result", "structured_output": {"status": "completed", "summary": "Done."}})
    project.program(
        "claude",
        f"""cat > "$OUT/prompt"; {{ echo "$@"; env; cat "$OUT/prompt"; }} >> "$OUT/given"; touch $RALPH_TASK_ID.txt
        grep -o '/[^ ]*\\(md\\|txt\\|json\\)$' "$OUT/prompt" | while read path; do cat "$path"; done > "$OUT/read"
        echo '{answer}'""",
    )
    project.ralph(
        "run", "--agent", "claude", "--no-accept", "--input", "docs/spec.md", "--input", project.top / "beside.md"
    )
    given, read = ((project.out / name).read_text() for name in ("given", "read"))
    assert (str(project.path) in given, f"--add-dir {project.top} " in given) == (False, False)
    assert all(text in read for text in ("as it is now", "beside the project", "Outcome: completed", '"passes": true'))


def test_stories_that_agents_add_in_their_slots_count(project):
    project.commit()
    project.prd(checked(1, dependsOn=[]), checked(2))
    adding = """edit_json prd.json "s.append({'id': 'NEW-$T', 'title': 'After $T', 'passes': True})" """
    project.agent(f"case $T in US-*) {together(2)}; {adding};; esac; finish")
    project.ralph("run", "--parallel", 2)
    assert (project.ticks(), project.has("NEW-US-1.txt"), project.has("NEW-US-2.txt")) == ([True] * 4, True, True)


def test_lines_that_both_sides_only_added_merge_without_an_agent_and_revert_too(project):
    project.write("CHANGES", "# Changes\n")
    project.prd(*(checked(number, dependsOn=[]) for number in (1, 2, 3)))
    project.agent(f"{together(3)}; printf '%s\\n}}\\n' $T >> CHANGES; finish")
    project.ralph("run", "--parallel", 3)
    order = [subject.split()[1] for subject in project.subjects]
    assert (project.read("CHANGES").split()[2:], len(project.runs)) == (
        [order[0], "}", order[1], "}", order[2], "}"],
        3,
    )
    project.ralph("revert", order[1])
    assert project.read("CHANGES").split()[2:] == [order[0], "}", order[2], "}"]


def test_an_edit_follows_a_file_that_another_task_has_renamed(project):
    project.write("old.txt", "".join(f"{number}\n" for number in range(20)))
    project.prd(checked(1, dependsOn=[]), checked(2))
    project.agent(f"{together(2)}; if [ $T = US-1 ]; then mv old.txt new.txt; else echo more >> old.txt; fi; finish")
    project.ralph("run", "--parallel", 2)
    assert (project.read("new.txt").endswith("19\nmore\n"), project.has("old.txt"), len(project.runs)) == (
        True,
        False,
        2,
    )


@pytest.mark.long
def test_a_task_that_is_sent_back_for_a_conflict_lands_before_newer_ones(project):
    project.write("line.txt", "start\n")
    project.prd(*(checked(number, dependsOn=[]) for number in (1, 2, 3)))
    project.agent("""case $T$A in
        US-11) await began-US-3;;
        US-12) touch "$OUT/again"; await finished-US-3; sleep 1;;
        US-31) touch "$OUT/began-US-3"; await again;;
        esac; echo "$(cat line.txt) $T" > line.txt; touch "$OUT/finished-$T"; finish""")
    view = project.json("run", "--parallel", 2, "--max-retries", 0)
    assert (project.read("line.txt"), set(view["retry_counts"].values())) == ("start US-2 US-1 US-3\n", {0})


def test_undoing_everything_with_git_is_no_edit_to_the_task_file(project):
    project.prd(checked(1), checked(2))
    project.ralph("start", "prd.json")
    project.ralph("skip", "US-1", "--done")
    project.agent("git checkout -q HEAD -- .; finish")
    assert (project.json("resume")["tasks"][1]["flags"], project.ticks()) == ([], [True, True])
