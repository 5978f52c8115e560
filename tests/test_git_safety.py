"""Ralph never harms the repository."""

import pytest
from harness import checked, story


def test_the_users_files_survive_a_careless_agent(project):
    project.write("modified.txt", "committed\n")
    project.write(".gitignore", "secret.key\n")
    project.prd(checked(1), checked(2), checked(3))
    users = {"modified.txt": "my edit\n", "staged.txt": "staged\n", "stray.txt": "stray\n", "secret.key": "hunter2\n"}
    for name, content in users.items():
        project.write(name, content)
    project.git("add", "staged.txt")
    project.agent("""
        [ "$T $A" = "US-2 2" ] && { cat half.txt > "$OUT/came-back"; finish; }
        echo dist > .gitignore; mkdir -p node_modules/x; echo x > node_modules/x/index.js; echo KEY=1 > .env
        [ "$T" = US-2 ] && echo half > half.txt || work
        git add -A; agent_commit -qm "agent's own"
        [ "$T" = US-2 ] && block; answer completed""")
    done = project.ralph("run", status=3)
    assert project.subjects == ["feat: US-1 - Story 1", "feat: US-3 - Story 3"]
    assert not project.has("half.txt")
    assert "git cherry-pick --no-commit refs/ralph/" in done.stdout
    project.ralph("resume")
    assert (project.out / "came-back").read_text() == "half\n"
    assert "half.txt" in project.files_in()
    assert {name: project.read(name) for name in users} == users
    touched = set(project.git("log", "--name-only", "--format=", "main..HEAD").split())
    assert touched == {".gitignore", "US-1.txt", "US-2.txt", "US-3.txt", "half.txt", "prd.json", "progress.txt"}
    assert {" M modified.txt", "A  staged.txt", "?? stray.txt"} <= set(
        project.git("status", "--porcelain").splitlines()
    )
    assert project.git("for-each-ref", "refs/ralph") == ""


@pytest.mark.parametrize("wipe", ["git stash -u", "git reset --hard; git clean -fd"])
def test_an_agent_that_wipes_its_folder_does_not_reach_uncommitted_work(project, wipe):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    project.write("a.txt", "staged\n")
    project.git("add", "a.txt")
    project.write("a.txt", "mine\n")
    project.write("notes/new.txt", "mine too\n")
    project.agent(f"export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.com; {wipe}; finish")
    project.ralph("run")
    assert (project.read("a.txt"), project.git("show", ":a.txt"), project.read("notes/new.txt")) == (
        "mine\n",
        "staged",
        "mine too\n",
    )
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


def test_the_printed_command_restores_parked_work_which_still_lands(project):
    project.write("gone.txt", "x")
    project.prd(checked(1))
    project.agent('[ "$A" = 1 ] && { work; rm gone.txt; block; }; answer completed')
    output = project.ralph("run", status=3).stdout
    assert project.has("gone.txt")
    project.git(*output.partition("yourself: git ")[2].splitlines()[0].split())
    assert project.has("US-1.txt")
    project.ralph("resume")
    assert project.files_in() == ["US-1.txt", "gone.txt", "prd.json", "progress.txt"]
    assert project.git("status", "--porcelain") == ""


def test_what_the_user_does_between_two_attempts_stays_theirs(project):
    project.prd(checked(1))
    project.agent('[ "$A" = 1 ] && { echo half > half.txt; answer failed; exit; }; finish')
    project.ralph("run", "--max-iterations", 1, status=4)
    project.write("committed.txt", "x")
    project.git("add", "committed.txt")
    project.git("commit", "-qm", "mine")
    project.write("stray.txt", "x")
    project.ralph("resume")
    assert project.subjects == ["mine", "feat: US-1 - Story 1"]
    assert project.files_in() == ["US-1.txt", "half.txt", "prd.json", "progress.txt"]


def test_files_that_only_the_checks_made_and_nested_repositories_stay_out(project):
    project.prd(story(1), story(2))
    project.agent('git init -q inner; echo x > inner/file; [ "$A" = 1 ] && answer completed || finish')
    project.ralph("run", "--validate-cmd", "echo $$ > coverage.out; test -f US-1.txt")
    assert set(project.git("ls-files").split()) == {"US-1.txt", "prd.json", "progress.txt"}
    assert "nested git repositories are not committed: inner/" in project.summary


def test_renames_modes_links_and_odd_names_are_committed(project):
    project.write("was-file", "x")
    project.write("was-folder/inner", "x")
    project.prd(story(1))
    project.agent("""rm -r was-file was-folder; mkdir was-file; echo y > was-file/inner; ln -s was-file was-folder
        echo z > ':(glob)* é "q"'; echo z > ./-rf; chmod +x ./-rf; [ "$A" = 1 ] && block; answer completed""")
    project.ralph("run", status=3)
    assert project.git("status", "--porcelain") == ""
    project.ralph("resume")
    assert project.git("status", "--porcelain") == ""
    assert project.git("ls-tree", "HEAD", "--", "-rf").startswith("100755")


def test_an_empty_repository_gets_an_empty_first_commit(project):
    project.prd(checked(1), commit=False)
    project.ralph("run")
    assert (project.files_in("main"), project.files_in(), project.ticks()) == ([], ["US-1.txt"], [True])


def test_a_detached_head_is_branched_from(project):
    project.prd(checked(1))
    project.git("checkout", "-q", "--detach")
    project.ralph("run")
    assert (project.git("branch", "--show-current"), len(project.subjects)) == ("ralph/work", 1)


def test_a_switch_that_would_clash_is_refused_before_any_run(project):
    project.prd(checked(1))
    project.git("checkout", "-qb", "ralph/work")
    project.write("a.txt", "branch")
    project.commit()
    project.git("checkout", "-q", "main")
    project.write("a.txt", "mine")
    assert "a.txt" in project.ralph("run", status=2).stderr
    assert (project.runs, project.read("a.txt")) == ([], "mine")


def test_an_old_branch_cannot_pass_a_new_prd_off_as_done(project):
    project.prd(checked(1))
    project.ralph("run")
    project.git("checkout", "-q", "main")
    project.prd(story(1, title="Something new"))
    assert "lacks US-1" in project.ralph("run", status=2).stderr


def test_a_rejecting_pre_commit_hook_is_a_failed_check(project):
    project.prd(checked(1))
    project.hook("pre-commit", "test -f formatted || { echo 'run the formatter'; exit 1; }")
    project.agent('[ "$A" = 2 ] && { cat prd.json > "$OUT/prd"; touch formatted; }; finish')
    assert project.json("run")["retry_counts"] == {"US-1": 1}
    assert "run the formatter" in project.prompt("US-1", 2)
    assert '"passes": false' in (project.out / "prd").read_text()
    assert project.read("progress.txt").count("US-1 - Story 1") == 1


@pytest.mark.parametrize("obstacle", ["message", "signature"])
def test_a_refused_message_or_signature_blocks_the_job_and_spends_no_retry(project, obstacle):
    project.prd(checked(1), checked(2))
    project.hook("pre-commit", "true")
    project.hook("commit-msg", f"exit {int(obstacle == 'message')}")
    project.git("config", "commit.gpgsign", str(obstacle == "signature"))
    view = project.json("run", status=3)
    assert (view["iterations"], view["retry_counts"]["US-1"], project.ticks()) == (1, 0, [False, False])
    assert "Its work on US-1.txt is parked" in project.summary


def test_titles_stay_text(project):
    project.write(
        "prd.json",
        {"name": "한국어", "stories": [story(1, title="$(touch x) --amend\x1b[2J"), story(2, title="로그인")]},
    )
    project.commit()
    done = project.ralph("run")
    assert project.subjects == ["feat: US-1 - $(touch x) --amend", "feat: US-2 - 로그인"]
    assert project.git("branch", "--show-current").isascii()
    assert not project.has("x")
    assert "\x1b" not in done.stdout


def test_inherited_git_variables_do_not_redirect_ralph(project):
    project.prd(checked(1))
    project.env.update(GIT_DIR=str(project.top / "nowhere"), GIT_INDEX_FILE=str(project.top / "index"))
    project.ralph("run")
    del project.env["GIT_DIR"], project.env["GIT_INDEX_FILE"]
    assert len(project.subjects) == 1


def test_a_merge_in_progress_is_refused(project):
    project.prd(checked(1))
    project.write(".git/MERGE_HEAD", project.git("rev-parse", "HEAD"))
    assert "merge is in progress" in project.ralph("run", status=2).stderr
