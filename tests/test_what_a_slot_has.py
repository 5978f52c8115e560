"""A slot works like the checkout: it has copies of what no commit holds, and nothing in it leads back."""

import os
import socket
import subprocess
import sys
import sysconfig
import time

import pytest
from harness import checked, story, together, wait_for

from ralph.text import relocated
from ralph.workspace.copies import Source

CHECK = "sh check.sh"
OLD_TEST, NEW_TEST = "tests/test_a.sh", "tests/test_b.sh"


def prove(project, new_test="grep -q new code.txt", *options, files=None):
    """A task whose new test needs its new code. The old test runs in the slot too."""
    project.write("check.sh", 'for test in tests/*.sh; do sh "$test" || exit 1; done\n')
    project.write("code.txt", "old\n")
    project.prd(story(1))
    project.edits({"code.txt": "new\n", NEW_TEST: new_test, **(files or {})})
    view = project.json("run", "--validate-cmd", CHECK, "--max-retries", 0, *options)
    return view["tasks"][0]["proved"], view["notices"]


@pytest.mark.parametrize(
    ("path", "globs", "is_copied"),
    [
        (".env", [], True),
        ("data/", [], True),
        ("debug.log", [], False),
        ("__pycache__/", [], False),
        ("server.pid", [], False),
        ("dist/", [], False),
        ("dist/", ["dist"], True),
        ("large.db", [], False),
        ("large.db", ["*.db"], True),
    ],
)
def test_which_ignored_files_are_copied(tmp_path, path, globs, is_copied):
    file = tmp_path / "project" / (f"{path}file" if path.endswith("/") else path)
    file.parent.mkdir(parents=True)
    file.touch()
    os.truncate(file, 60_000_000 if path == "large.db" else 1)
    builds, others = Source(tmp_path / "project", [path]).wanted_in(tmp_path / "slot", "", globs)
    assert [*builds, *others] == ([path] if is_copied else [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/app/src:/app", "/slot/src:/slot"),
        ("sqlite:////app/db", "sqlite:////slot/db"),
        ("tests/app /apps db://app:pw@x", None),
    ],
)
def test_only_the_projects_own_path_is_rewritten(text, expected):
    assert relocated(text, {"/app": "/slot"}) == (expected or text)


@pytest.mark.parametrize("option", ["--copy", "--test-report"])
def test_a_glob_that_leaves_the_project_is_refused(project, option):
    project.prd(story(1))
    assert "inside the project" in project.ralph("run", option, "../*", status=2).stderr


def test_editable_installs_links_and_variables_lead_into_the_slot(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / ".venv"], check=True)
    [packages] = project.path.glob(".venv/lib/*/site-packages")
    (packages / "__editable__.shop.pth").write_text(f"{project.path}/src\n")
    project.write(".venv/bin/shop", f"#!{project.path}/.venv/bin/python\nimport shop\nprint(shop.NAME)\n").chmod(0o755)
    project.write("node_modules/.keep", "")
    (project.path / "node_modules/absolute").symlink_to(project.path / "src")
    (project.path / "node_modules/relative").symlink_to("../src")
    project.env["CODE"] = str(project.path / "code.txt")
    project.write(".gitignore", ".venv\nnode_modules\n")
    project.write("src/shop.py", "NAME = 'old'\n")
    project.write(OLD_TEST, "shop")
    new_test = 'for f in "$CODE" node_modules/*/shop.py; do grep -q new $f || exit; done; shop | grep -q new'
    assert prove(project, new_test, files={"src/shop.py": "NAME = 'new'\n"}) == (True, [])


def test_no_check_in_the_slot_changes_a_file_of_the_users(project):
    outside = project.top / "elsewhere"
    (outside / "folder").mkdir(parents=True)
    for name in ("secret", "folder/file"):
        (outside / name).write_text("mine\n")
    project.write(".gitignore", ".env\nlinked\nnode_modules\nlocal.json\n")
    project.write("local.json", "mine\n")
    project.write("node_modules/a/index.js", "mine\n")
    (project.path / ".env").symlink_to(outside / "secret")
    (project.path / "linked").symlink_to(outside / "folder")
    (project.path / "node_modules/b").symlink_to(outside / "folder")
    (project.path / "tracked").symlink_to(outside / "folder")
    paths = ".env linked/file local.json node_modules/a/index.js node_modules/b/file tracked/file"
    spoil = (
        f"for p in {paths}; do grep -q mine $p || exit 1; done; [ -d .git ] || for p in {paths}; do echo x > $p; done"
    )
    project.write(OLD_TEST, spoil)
    assert prove(project) == (True, [])
    assert [project.read(path) for path in paths.split()] == ["mine\n"] * 6


@pytest.mark.parametrize("copy", [[], ["--copy", "data/*.db"]])
def test_in_place_a_spare_slot_that_lacks_something_blames_nobody_and_proves_nothing(project, copy):
    project.write(".gitignore", "data/\n")
    project.write("data/big.db", "x" * 2000)
    project.write(OLD_TEST, "test -f data/big.db")
    project.patch("from ralph.workspace import copies; copies.MOST_BYTES = 50")
    project.write("check.sh", 'for test in tests/*.sh; do sh "$test" || exit 1; done\n')
    project.write("code.txt", "old")
    project.prd(story(1))
    project.edits({"code.txt": "new", NEW_TEST: "grep -q new code.txt", OLD_TEST: "test -s data/big.db"})
    [task] = project.json("run", "--test-cmd", CHECK, "--in-place", "--max-retries", 0, *copy)["tasks"]
    assert (task["verified"], task["proved"], len(task["flags"])) == (True, bool(copy), 0 if copy else 1)


def test_a_submodule_is_there_and_the_users_edits_in_it_are_left_alone(project):
    project.git("init", "-q", f"--separate-git-dir={project.top}/library", "lib")
    project.write("lib/lib.txt", "lib")
    project.git("-C", "lib", "add", "-A")
    project.git("-C", "lib", "commit", "-qm", "lib")
    project.write("lib/lib.txt", "staged")
    project.git("-C", "lib", "add", "-A")
    project.write(".gitmodules", '[submodule "lib"]\n\tpath = lib\n\turl = ../nowhere\n')
    project.write(OLD_TEST, "test -f lib/lib.txt")
    before = project.git("-C", "lib", "status", "-sb")
    assert prove(project) == (True, [])
    assert project.git("-C", "lib", "status", "-sb") == before


def test_an_untracked_file_is_copied_and_a_change_to_it_is_kept_aside(project):
    project.prd(story(1, validateCommands=["sh check.sh"]))
    project.write("check.sh", "grep -q right answer.txt\n")
    project.agent("if [ $A = 1 ]; then echo true > check.sh; else echo right > answer.txt; fi; answer completed")
    [task] = project.json("run")["tasks"]
    assert (len(project.runs), project.files_in()) == (2, ["answer.txt", "prd.json", "progress.txt"])
    assert ("check.sh" in task["flags"][0], project.read("check.sh")) == (True, "grep -q right answer.txt\n")
    assert (project.job / "artifacts/us-1-attempt-1/check.sh").read_text() == "true\n"


def test_copies_come_back_after_git_clean_and_an_edit_to_dot_env_is_kept(project):
    project.write(".gitignore", ".env\ndata\nnode_modules\n")
    project.prd(story(1, validateCommands=["cat data/a node_modules/b US-1.txt"]), checked(2))
    for name in (".env", "data/a", "node_modules/b"):
        project.write(name, "A=1\n")
    project.agent("if [ $T = US-1 ]; then git clean -fdxq; else echo B=2 >> .env; fi; finish")
    first, second = project.json("run")["tasks"]
    assert (first["flags"], len(second["flags"]), project.read(".env")) == ([], 1, "A=1\n")
    assert next(project.job.glob("artifacts/*/.env")).read_text() == "A=1\nB=2\n"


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


def test_what_a_reverted_task_built_does_not_reach_the_next(project):
    project.write(".gitignore", "dist\n")
    project.prd(checked(1), story(2, validateCommands=["test ! -e dist/US-1 -a -f US-2.txt"]))
    project.agent("mkdir -p dist; touch dist/$T; finish")
    project.ralph("run", "--max-iterations", 1, status=4)
    project.ralph("revert", "US-1")
    project.ralph("resume", "--only", "US-2", "--max-retries", 0, status=None)
    assert project.statuses()[1] == "completed"


def test_slots_of_projects_that_are_gone_or_idle_are_removed(project):
    slots = project.top / "home/.local/state/ralph/slots"
    for name, folder, days in (("gone", "nowhere", 0), ("idle", "out", 15), ("used", "out", 13)):
        note = project.write(slots / name / "project", str(project.top / folder))
        os.utime(note, (time.time() - days * 86400,) * 2)
    project.prd(checked(1))
    project.ralph("run")
    assert [(slots / name).exists() for name in ("gone", "idle", "used")] == [False, False, True]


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


@pytest.mark.parametrize("kind", ["VIRTUAL_ENV", "PATH", "poetry"])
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


@pytest.mark.long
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


def test_each_slot_has_a_number_of_its_own_for_its_agent_and_its_checks(project):
    project.prd(
        *(
            story(n, validateCommands=[f'test "$(cat US-{n}.txt)" = "$RALPH_SLOT" || git log | grep US-{n}'])
            for n in (1, 2, 3)
        )
    )
    project.agent(f'{together(3)}; echo "$RALPH_SLOT" > $T.txt; answer completed')
    project.ralph("run", "--parallel", 3, "--max-retries", 0)
    assert sorted(project.read(f"US-{n}.txt") for n in (1, 2, 3)) == ["0\n", "1\n", "2\n"]
