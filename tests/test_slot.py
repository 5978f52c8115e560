"""The slot works like the checkout, and nothing in it leads back there."""

import subprocess
import sys

import pytest
from harness import story

from ralph.text import relocated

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


def test_an_editable_install_and_its_scripts_lead_into_the_slot(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / ".venv"], check=True)
    [packages] = project.path.glob(".venv/lib/*/site-packages")
    (packages / "__editable__.shop.pth").write_text(f"{project.path}/src\n")
    project.write(".venv/bin/shop", f"#!{project.path}/.venv/bin/python\nimport shop\nprint(shop.NAME)\n").chmod(0o755)
    project.write(".gitignore", ".venv\n")
    project.write("src/shop.py", "NAME = 'old'\n")
    project.write(OLD_TEST, "shop")
    assert prove(project, "shop | grep -q new", files={"src/shop.py": "NAME = 'new'\n"}) == (True, [])


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_workspace_link_leads_into_the_slot(project, is_absolute):
    project.write(".gitignore", "node_modules\n")
    project.write("packages/cart/index.js", "old")
    project.write("node_modules/.bin/show", "#!/bin/sh\ncat node_modules/cart/index.js\n").chmod(0o755)
    (project.path / "node_modules/cart").symlink_to(
        project.path / "packages/cart" if is_absolute else "../packages/cart"
    )
    project.write(OLD_TEST, "show")
    assert prove(project, "show | grep -q new", files={"packages/cart/index.js": "new"}) == (True, [])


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


@pytest.mark.parametrize("copy", [[], ["--copy", "data/*.db"], ["--copy", "data"]])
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


def test_a_path_to_the_checkout_in_the_environment_or_the_command_leads_into_the_slot(project):
    project.env["CODE"] = str(project.path / "code.txt")
    project.write(OLD_TEST, "true")
    assert prove(project, 'grep -q new "$CODE"') == (True, [])


@pytest.mark.parametrize("option", ["--copy", "--test-report"])
def test_a_glob_that_leaves_the_project_is_refused(project, option):
    project.prd(story(1))
    assert "inside the project" in project.ralph("run", option, "../*", status=2).stderr
