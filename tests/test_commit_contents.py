"""What goes into a commit and what stays out, where agents, checks and hooks blur the line."""

import shutil

import pytest
from harness import checked, story


def tracked(project):
    return project.git("ls-tree", "-r", "--name-only", "HEAD").splitlines()


def with_submodule(project):
    library = project.top / "library"
    library.mkdir()
    project.git("-C", str(library), "init", "-q")
    for version in "12":
        (library / "version").write_text(version)
        project.git("-C", str(library), "add", "-A")
        project.git("-C", str(library), "commit", "-qm", version)
    project.git("clone", "-q", str(library), "lib")  # `git submodule` needs tools that the sealed PATH lacks
    project.write(".gitmodules", f'[submodule "lib"]\n\tpath = lib\n\turl = {library}\n')


def test_a_submodule_bump_that_the_user_staged_is_not_committed(project):
    with_submodule(project)
    project.prd(checked(1))
    project.git("-C", "lib", "checkout", "-q", "HEAD~1")
    project.git("add", "lib")
    project.ralph("run")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


@pytest.mark.parametrize("change", ["git -C lib checkout -q HEAD~1; git add lib", "echo 1 > lib/version"])
def test_work_in_a_submodule_is_committed_or_reported(project, change):
    with_submodule(project)
    project.prd(story(1, validateCommands=["grep 1 lib/version"]))
    project.agent(f"{change}; finish")
    project.ralph("run", status=0 if "git add" in change else 1)
    assert ("lib" in project.files_in()) == ("git add" in change)
    assert ("not committed: lib/" in project.summary) == ("git add" not in change)


@pytest.mark.parametrize("setup", [[], ["--setup-cmd", 'git clone -q "$OUT/../library" lib']])
def test_a_submodule_commit_made_in_a_slot_is_there_for_later_tasks_the_gate_and_the_user(project, setup):
    with_submodule(project)
    project.prd(story(1, validateCommands=["grep 3 lib/version"]), checked(2, dependsOn=["US-1"]))
    project.agent("[ $T = US-1 ] && (cd lib; echo 3 > version; agent_commit -qam 3); grep 3 lib/version && finish")
    project.ralph("run", "--parallel", 2, "--max-retries", 0, *setup)
    assert "push it from your clone" in project.summary
    assert (project.read("lib/version"), project.git("status", "--porcelain")) == ("3\n", "")


def test_the_commit_of_a_submodule_that_the_user_has_not_cloned_is_kept_as_a_bundle(project):
    with_submodule(project)
    project.prd(checked(1), checked(2, dependsOn=["US-1"]))
    shutil.rmtree(project.path / "lib")
    (project.path / "lib").mkdir()
    first = 'git clone -q "$OUT/../library" lib; cd lib; echo 3 > version; agent_commit -qam 3'
    project.agent(f"[ $T = US-1 ] && ({first}); grep 3 lib/version && finish")
    project.ralph("run", "--worktree", "--max-retries", 0)
    [bundle] = project.job.glob("artifacts/*/lib.bundle")
    assert str(bundle) in project.summary
    library = str(project.top / "library")
    project.git("-C", library, "fetch", str(bundle))
    assert project.git("-C", library, "show", project.git("rev-parse", "ralph/work:lib") + ":version") == "3"


def test_a_checks_leftover_that_the_task_ignores_is_not_committed(project):
    project.prd(checked(1), checked(2))
    project.agent("[ $T = US-2 ] && { echo $$ > coverage.out; echo coverage.out > .gitignore; }; finish")
    project.ralph("run", "--validate-cmd", "echo $$ > coverage.out")
    assert "coverage.out" not in tracked(project)


def test_a_users_untracked_file_that_the_task_ignores_is_not_committed(project):
    project.prd(checked(1))
    project.write("secrets.yml", "key: mine\n")
    project.agent("echo 'other: TODO' >> secrets.yml; echo secrets.yml > .gitignore; finish")
    project.ralph("run")
    assert "secrets.yml" not in tracked(project)


def test_a_file_that_a_blocked_task_ignored_is_not_committed_later(project):
    project.prd(checked(1))
    project.agent("echo dist > .gitignore; mkdir -p dist; echo $$ > dist/bundle.js; [ $A = 1 ] && block; finish")
    project.ralph("run", status=3)
    project.ralph("resume")
    assert "dist/bundle.js" not in tracked(project)


def test_an_agent_can_delete_what_a_failed_check_left(project):
    project.prd(story(1))
    project.agent("[ $A = 1 ] || { rm -f test.db; touch fixed; }; finish")
    project.ralph("run", "--validate-cmd", "test ! -e test.db && touch test.db && test -e fixed && rm test.db")
    assert project.files_in() == ["US-1.txt", "fixed", "prd.json", "progress.txt"]


def test_a_check_that_wipes_the_users_work_has_it_put_back(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    project.write("a.txt", "mine\n")
    project.agent("echo 'git checkout -q -- a.txt' > check.sh; finish")
    project.ralph("run", "--validate-cmd", "sh check.sh")
    assert project.read("a.txt") == "mine\n"


def test_a_hook_that_stages_everything_does_not_commit_the_users_files(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    project.hook("pre-commit", "git add -A")
    project.write("a.txt", "mine\n")
    project.write(".env", "KEY=1\n")
    project.ralph("run")
    assert not {".env", "a.txt"} & set(project.git("log", "--name-only", "--format=", "main..HEAD").split())


def test_a_stale_index_lock_from_a_run_does_not_stop_the_job(project):
    project.prd(checked(1), checked(2))
    # A git that the agent's tool kills on a timeout.
    project.hook("pre-commit", '[ -n "$RALPH_ROLE" ] && kill -9 $PPID; true')
    project.agent('[ $T = US-1 ] && { work; agent_commit -qam x; ls .git/index.lock > "$OUT/lock"; }; finish')
    project.ralph("run")
    assert ((project.out / "lock").read_text(), project.ticks()) == (".git/index.lock\n", [True, True])


def test_an_agents_wipe_outside_a_subfolder_workspace_is_put_back(project):
    project.write("top.txt", "old\n")
    project.prd(checked(1), name="app/prd.json")
    project.write("top.txt", "mine\n")
    project.agent("git reset -q --hard; finish")
    project.ralph("run", "--workspace", "app")
    assert project.read("top.txt") == "mine\n"


@pytest.mark.parametrize("name", ["src/venv/create.py", "src/.env.d.ts"])
@pytest.mark.parametrize("slots", [1, 2])
def test_source_with_a_cache_like_name_is_committed(project, name, slots):
    project.write("src/venv/__init__.py", "")
    project.prd(story(1))
    project.agent(f"echo x > {name}; finish")
    project.ralph("run", "--parallel", slots, "--validate-cmd", f"test -f {name}")
    assert name in tracked(project)


def test_a_file_that_the_agent_only_untracked_is_flagged(project):
    project.write("local.db", "x")
    project.prd(story(1))
    project.agent("git rm -q --cached local.db; echo local.db > .gitignore; answer completed")
    project.ralph("run")
    assert "run `git rm --cached` yourself: local.db" in project.summary


def test_a_virtualenv_of_any_name_stays_out(project):
    project.prd(checked(1))
    project.agent("mkdir -p api/env/lib; touch api/env/pyvenv.cfg api/env/lib/six.py; finish")
    project.ralph("run")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


def test_a_check_takes_nothing_out_of_the_work(project):
    project.prd(story(1))
    project.ralph("run", "--validate-cmd", "rm US-1.txt")
    assert project.read("US-1.txt") == "US-1\n"


@pytest.mark.parametrize("mode", [(), ("--in-place",)])
def test_a_folder_that_is_tagged_as_a_cache_stays_out(project, mode):
    project.prd(checked(1))
    project.agent("mkdir -p alt/debug; touch alt/CACHEDIR.TAG; echo x > alt/debug/made.rs; echo x > alt.rs; finish")
    assert project.json("run", *mode)["tasks"][0]["flags"] == []
    assert tracked(project) == ["US-1.txt", "alt.rs", "prd.json", "progress.txt"]
