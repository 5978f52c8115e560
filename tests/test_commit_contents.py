"""What goes into a commit and what stays out, where agents, checks and hooks blur the line."""

import shutil

import pytest
from harness import checked, story

from ralph.git.work_tree import Status
from ralph.workspace.exclusions import classify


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


@pytest.mark.parametrize(
    ("path", "is_committed"),
    [
        ("src/venv/create.py", True),
        ("src/.env.d.ts", True),
        (".env.example", True),
        ("alt.rs", True),
        (".env", False),
        ("api/.env.local", False),
        ("web/node_modules/a/index.js", False),
        ("src/__pycache__/a.pyc", False),
        ("api/env/lib/six.py", False),
        ("alt/debug/made.rs", False),
        ("nested/", False),
        ("once-ignored/key", False),
    ],
)
def test_which_new_files_are_committed(tmp_path, path, is_committed):
    status = Status(untracked=[path, "api/env/pyvenv.cfg", "alt/CACHEDIR.TAG"])
    found = classify(tmp_path, status, lambda path: False, once_ignored=["once-ignored/"])
    assert found.new == ([path] if is_committed else [])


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


def test_a_rename_that_changes_only_letter_case_is_committed(project):
    project.write("readme.md", "text\n")
    project.write("docs/a.md", "text\n")
    project.prd(story(1))
    project.git("config", "core.ignorecase", "true")
    project.agent(
        "[ $A = 1 ] && { git mv readme.md README.md; mv docs d; mv d Docs; answer failed; exit; }; answer completed"
    )
    assert project.json("run")["tasks"][0]["flags"] == []
    assert project.git("ls-tree", "-r", "--name-only", "HEAD").split() == [
        "Docs/a.md",
        "README.md",
        "prd.json",
        "progress.txt",
    ]
    assert project.git("status", "--porcelain") == ""


def test_an_untracked_file_does_not_enter_a_commit_when_its_folder_is_renamed(project):
    project.write("old/code.txt", "code")
    project.prd(checked(1))
    project.write("old/key.pem", "private")
    project.agent("mv old new; finish")
    project.ralph("run")
    assert project.git("ls-tree", "-r", "--name-only", "HEAD", "new") == "new/code.txt"
    assert project.read("old/key.pem") == "private"


def test_no_object_of_the_users_repository_has_an_uncommitted_file(project):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    for name in ("a.txt", "id_rsa", "keys/deep.pem"):
        project.write(name, "MADE-UP-KEY\n")
    project.agent("work; echo more >> id_rsa; git add -A; git commit -qm all; hang")
    project.cut_short("kill", once=(project.out / "hanging-US-1").exists)
    project.ralph("stop")
    assert project.files_in(project.git("for-each-ref", "--format=%(refname)", "refs/ralph")) == ["US-1.txt"]
    assert b"MADE-UP-KEY" not in project.git_bytes("cat-file", "--batch-all-objects", "--batch")


def test_files_that_only_the_checks_made_and_nested_repositories_stay_out(project):
    project.prd(story(1), story(2))
    project.agent('git init -q inner; echo x > inner/file; [ "$A" = 1 ] && answer completed || finish')
    project.ralph("run", "--validate-cmd", "echo $$ > coverage.out; test -f US-1.txt")
    assert set(project.git("ls-files").split()) == {"US-1.txt", "prd.json", "progress.txt"}
    assert "inner/" in project.summary


def test_a_file_that_the_task_comes_to_ignore_is_not_committed(project):
    project.write("local.db", "x")
    project.prd(story(1))
    project.write("secrets.yml", "key: mine\n")
    project.agent("""[ $A = 1 ] && { echo x > bundle.js; answer failed; exit; }
        echo 'other: TODO' >> secrets.yml; git rm -q --cached local.db
        printf 'secrets.yml\\nbundle.js\\nlocal.db\\n' > .gitignore; finish""")
    [task] = project.json("run")["tasks"]
    assert tracked(project) == [".gitignore", "US-1.txt", "local.db", "prd.json", "progress.txt"]
    assert any("git rm --cached" in flag for flag in task["flags"])


def test_an_agent_can_delete_what_a_failed_check_left(project):
    project.prd(story(1))
    project.agent("[ $A = 1 ] || { rm -f test.db; touch fixed; }; finish")
    project.ralph("run", "--validate-cmd", "test ! -e test.db && touch test.db && test -e fixed && rm test.db")
    assert project.files_in() == ["US-1.txt", "fixed", "prd.json", "progress.txt"]


def test_a_check_takes_nothing_out_of_the_work(project):
    project.prd(story(1))
    project.ralph("run", "--validate-cmd", "rm US-1.txt")
    assert project.read("US-1.txt") == "US-1\n"


def test_hooks_may_format_add_files_extend_the_message_and_use_git(project):
    project.prd(checked(1))
    project.write("mine.txt", "mine\n")
    project.hook(
        "pre-commit",
        """echo tidy > US-1.txt; echo made > generated.txt; git add -A
        mkdir -p "$OUT/r"; cd "$OUT/r"; git init -q; touch a; git add -A; git commit -qm a; true""",
    )
    project.hook("commit-msg", 'echo "Change-Id: $(git branch --show-current)" >> "$1"')
    project.ralph("run", "--validate-cmd", 'cat US-1.txt > "$OUT/checked"; true')
    assert project.files_in() == ["US-1.txt", "generated.txt", "prd.json", "progress.txt"]
    assert (project.read("US-1.txt"), (project.out / "checked").read_text()) == ("tidy\n", "tidy\n")
    assert project.git("log", "-1", "--format=%B").endswith("\nChange-Id: ralph/work")
    assert (project.git("status", "--porcelain"), project.git("config", "core.bare")) == ("?? mine.txt", "false")


def test_a_rejecting_pre_commit_hook_is_a_failed_check(project):
    project.prd(checked(1))
    project.hook("pre-commit", "test -f formatted || { echo 'run the formatter'; exit 1; }")
    project.agent('[ "$A" = 2 ] && { cat prd.json > "$OUT/prd"; touch formatted; }; finish')
    assert project.json("run")["retry_counts"] == {"US-1": 1}
    assert "run the formatter" in project.prompt("US-1", 2)
    assert '"passes": false' in (project.out / "prd").read_text()
    assert project.read("progress.txt").count("US-1 - Story 1") == 1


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


def test_a_submodule_bump_that_the_user_staged_is_not_committed(project):
    with_submodule(project)
    project.prd(checked(1))
    project.git("-C", "lib", "checkout", "-q", "HEAD~1")
    project.git("add", "lib")
    project.ralph("run")
    assert project.files_in() == ["US-1.txt", "prd.json", "progress.txt"]


def test_an_uncommitted_edit_in_a_submodule_is_reported_and_passes_no_check(project):
    with_submodule(project)
    project.prd(story(1, validateCommands=["grep 1 lib/version"]))
    project.agent("echo 1 > lib/version; finish")
    project.ralph("run", "--max-retries", 0, status=1)
    assert "lib/" in project.summary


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
