"""What a slot borrows from the user, what stays in it between tasks and calls, and what it cannot work without."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time

import pytest
from harness import checked, story, wait_for


def test_an_untracked_file_is_lent_and_a_change_to_it_is_kept_aside(project):
    project.prd(story(1, validateCommands=["sh check.sh"]))
    project.write("check.sh", "grep -q right answer.txt\n")
    project.agent("if [ $A = 1 ]; then echo true > check.sh; else echo right > answer.txt; fi; answer completed")
    [task] = project.json("run")["tasks"]
    assert (len(project.runs), project.files_in()) == (2, ["answer.txt", "prd.json", "progress.txt"])
    assert ("check.sh" in task["flags"][0], project.read("check.sh")) == (True, "grep -q right answer.txt\n")
    assert (project.job / "artifacts/us-1-attempt-1/check.sh").read_text() == "true\n"


@pytest.mark.parametrize("how", ["block", "hang"])
def test_no_object_of_the_users_repository_has_an_uncommitted_file(project, how):
    project.write("a.txt", "old\n")
    project.prd(checked(1))
    for name in ("a.txt", "id_rsa", "keys/deep.pem"):
        project.write(name, "MADE-UP-KEY\n")
    project.agent(f"work; echo more >> id_rsa; git add -A; git commit -qm all; {how}")
    if how == "hang":
        project.cut_short("kill", once=(project.out / "hanging-US-1").exists)
        project.ralph("stop")
    else:
        project.ralph("run", status=3)
    assert project.files_in(project.git("for-each-ref", "--format=%(refname)", "refs/ralph")) == ["US-1.txt"]
    assert b"MADE-UP-KEY" not in project.git_bytes("cat-file", "--batch-all-objects", "--batch")


def test_ignored_data_and_dependencies_come_back_after_git_clean(project):
    project.write(".gitignore", "data\nnode_modules\n")
    project.prd(story(1, validateCommands=["cat data/a node_modules/b US-1.txt"]))
    project.write("data/a", "a")
    project.write("node_modules/b", "b")
    project.agent("git clean -fdxq; finish")
    assert project.json("run")["tasks"][0]["flags"] == []


def test_a_slot_keeps_its_path_and_its_builds_but_not_the_users_files(project):
    project.write(".gitignore", ".env\nbuild\nnode_modules\n")
    project.prd(checked(1), checked(2))
    for name in (".env", "notes.md", "node_modules/a.js"):
        project.write(name, "mine")
    project.agent('mkdir -p build; touch build/$T; echo "$PWD" $(ls build .env) > "$OUT/$T"; finish')
    project.ralph("run", "--max-iterations", 1, status=4)
    [slot] = project.slots
    assert sorted(os.listdir(slot)) == [".gitignore", "US-1.txt", "build", "node_modules", "prd.json"]
    copied = (slot / "node_modules/a.js").stat().st_ctime_ns
    project.ralph("resume")
    assert (project.out / "US-2").read_text().split() == [str(slot), ".env", "build:", "US-1", "US-2"]
    assert (slot / "node_modules/a.js").stat().st_ctime_ns == copied
    project.ralph("clean")
    assert project.slots == []


@pytest.mark.parametrize("fate", ["blocked", "reverted"])
def test_what_a_task_built_does_not_reach_one_that_is_not_built_on_it(project, fate):
    project.write(".gitignore", "dist\n")
    project.prd(checked(1), story(2, validateCommands=["test ! -e dist/US-1 -a -f US-2.txt"]))
    project.agent(f"mkdir -p dist; touch dist/$T; [ $T = US-1 -a {fate} = blocked ] && block; finish")
    project.ralph("run", "--max-iterations", 1, status=4)
    if fate == "reverted":
        project.ralph("revert", "US-1")
    project.ralph("resume", "--only", "US-2", "--max-retries", 0, status=None)
    assert project.statuses()[1] == "completed"


@pytest.mark.parametrize("why", ["gone", "idle"])
def test_slots_of_projects_that_are_gone_or_idle_are_removed(project, why):
    project.prd(checked(1))
    first, second = project.path, shutil.copytree(project.path, project.top / "second")
    project.ralph("run")
    [slot] = project.slots
    if why == "gone":
        shutil.rmtree(first)
    for path in (slot.parents[2] / "project", slot.parents[1] / ".private") if why == "idle" else ():
        os.utime(path, (time.time() - 15 * 86400,) * 2)
    project.path = second
    project.ralph("run")
    assert (slot.exists(), len(project.slots)) == (False, 1)


def test_a_folder_beside_the_project_that_a_manifest_names_is_copied(project):
    project.write("go.mod", "replace example.com/lib => ../lib\n")
    project.prd(story(1, validateCommands=["cat ../lib/a.go ../base/b.go US-1.txt"]))
    project.write(project.top / "lib/go.mod", "replace example.com/base => ../base\n")
    mine = project.write(project.top / "lib/a.go", "a")
    project.write(project.top / "base/b.go", "b")
    project.agent("echo changed > ../lib/a.go; finish")
    project.ralph("run", "--no-detect")
    assert mine.read_text() == "a"


def test_a_check_that_needs_another_folder_blocks_and_works_in_place(project):
    project.prd(checked(1))
    project.write(project.top / "fixtures/a", "a")
    reason = project.json("run", "--validate-cmd", "cat ../fixtures/a", status=3)["blocked_reason"]
    assert ("../fixtures/a" in reason, "resume --in-place" in reason, project.runs) == (True, True, [])
    assert project.json("resume", "--in-place")["tasks"][0]["verified"]


def test_a_sparse_checkout_stays_sparse_and_its_slots_are_whole(project):
    project.write("web/a", "a")
    project.write("ios/a", "a")
    project.prd(story(1, validateCommands=["cat ios/a libs/new"]))
    project.git("sparse-checkout", "set", "--cone", "web")
    project.agent("mkdir libs; echo new > libs/new; echo new > web/new; answer completed")
    project.ralph("run")
    assert ([project.has(name) for name in ("web/new", "libs", "ios")], project.git("status", "-s")) == (
        [True, False, False],
        "",
    )


def test_work_in_a_repository_that_an_umbrella_ignores_is_kept_and_blocks_its_task(project):
    project.write(".gitignore", "server/\n")
    project.prd(checked(1), checked(2))
    project.write("server/app.txt", "one\n")
    for command in ("init -q", "add -A", "commit -qm start"):
        project.git("-C", "server", *command.split())
    project.agent(
        "git -C server status; [ $T = US-2 ] && echo two > server/app.txt && agent_git -C server commit -qam two; finish"
    )
    view = project.json("run", status=3)
    assert (view["tasks"][0]["flags"], "resume --in-place" in view["tasks"][1]["reason"]) == ([], True)
    assert project.git("-C", str(project.job / "artifacts/us-2-attempt-1/server"), "log", "-1", "--format=%s") == "two"


@pytest.mark.parametrize("kind", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH", "poetry"])
def test_an_environment_outside_the_project_sees_the_slots_code_and_is_not_changed(project, kind):
    if kind == "PATH":
        project.write(".venv/pyvenv.cfg", "")  # one that lacks the program does not stand in its way
    outer = project.top / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", outer], check=True)
    packages = outer / f"lib/python{sysconfig.get_python_version()}/site-packages"
    project.write(packages / "editable.pth", f"{project.path}/lib\n")
    project.write(packages / "dep.py", "")
    project.write(outer / "bin/tool", f"#!{outer}/bin/python\nimport dep, new, shop\nassert shop.DONE\n").chmod(0o755)
    project.write("lib/shop.py", "DONE = False\n")
    project.write("poetry.lock", "")
    project.prd(story(1, validateCommands=["tool"]))
    if kind == "poetry":
        project.program("poetry", f"echo {outer}")
    else:
        project.env["PATH"] = f"{outer}/bin:{project.env['PATH']}"
        project.env.update({} if kind == "PATH" else {kind: str(outer)})
    project.agent("""touch "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/new.py"
        echo 'DONE = True' > lib/shop.py; answer completed""")
    assert project.json("run", "--max-retries", 0)["tasks"][0]["verified"]
    assert (list(outer.rglob("new.py")), project.files_in()) == ([], ["lib/shop.py", "prd.json", "progress.txt"])


@pytest.mark.parametrize("whose", ["shared", "own", "started by the check"])
def test_a_check_against_a_server_that_runs_from_the_checkout_verifies_nothing(project, whose):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = f"python3 -m http.server -b 127.0.0.1 {port}"
    check = f"""python3 -c "import urllib.request as u; u.urlopen('http://127.0.0.1:{port}/page.html')" """
    project.write("page.html", "hello")
    project.prd(story(1, validateCommands=[check] if whose == "own" else []))
    if whose == "started by the check":
        waiting = f"""until python3 -c "import socket; socket.create_connection(('127.0.0.1', {port}))"; do :; done"""
        assert project.json("run", "--validate-cmd", f"{serve} & {waiting}; {check}")["tasks"][0]["verified"]
        return
    with subprocess.Popen(["sh", "-c", f"exec {serve}"], cwd=project.path, env=project.env) as server:
        try:
            wait_for(lambda: not subprocess.run(["sh", "-c", check], env=project.env, capture_output=True).returncode)
            view = project.json("run", *(["--validate-cmd", check] if whose == "shared" else []), status=3)
        finally:
            server.kill()
    assert ("resume --in-place" in view["blocked_reason"], project.runs) == (True, [])


def test_an_untracked_file_does_not_enter_a_commit_when_its_folder_is_renamed(project):
    project.write("old/code.txt", "code")
    project.prd(checked(1))
    project.write("old/key.pem", "private")
    project.agent("mv old new; finish")
    project.ralph("run")
    assert project.git("ls-tree", "-r", "--name-only", "HEAD", "new") == "new/code.txt"
    assert project.read("old/key.pem") == "private"
