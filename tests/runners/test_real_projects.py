"""`--worktree --parallel 4`, alone and in the sandbox, on projects that the real package managers have set up."""

import json
import os
import subprocess
import sys

import pytest
from harness import story, together
from languages import TOOLS, link

PACKAGES = TOOLS / "packages"


def shell(project, script):
    done = subprocess.run(["sh", "-ec", script], cwd=project.path, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_completes_and_catches(project, adding, using, breaking, broken_test, options=()):
    """US-1 adds a dependency, which US-5 needs. US-2 breaks a test at first."""
    project.prd(*(story(n, dependsOn=[]) for n in (1, 2, 3, 4)), story(5, dependsOn=["US-1"]))
    undoing = "git checkout -q HEAD -- ."
    steps = f"US-11) {adding} ;; US-21) {breaking} ;; US-22) {undoing} ;; US-51) {using} ;;"
    project.agent(f"{together(4)}; set -e; case $T$A in {steps} esac; finish")
    before = project.checkout()
    view = project.json("run", "--worktree", "--parallel", 4, *options)
    assert view["retry_counts"] == {"US-1": 0, "US-2": 1, "US-3": 0, "US-4": 0, "US-5": 0}
    assert broken_test in project.prompt("US-2", 2).partition("The tests that fail, and count")[2]
    assert [(task["verified"], task["flags"]) for task in view["tasks"]] == [(True, [])] * 5
    assert (view["notices"], project.slots_in_use) == ([], [])
    assert project.checkout() == before


PYPROJECT = """[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "shop"
version = "1"
requires-python = ">={0}.{1}"
dependencies = []

[dependency-groups]
dev = ["pytest"]

[tool.pytest.ini_options]
testpaths = ["tests"]

[tool.uv]
environments = ["sys_platform != 'win32'"]
no-index = true
find-links = ["{packages}"]
""".format(*sys.version_info, packages=PACKAGES)
INSTALLERS = {
    "pip": (
        f"{sys.executable} -m venv .venv; .venv/bin/pip install -q -e . pytest",
        "pip install -q six; echo six > requirements.txt",
    ),
    "uv": (f"uv sync -q --python {sys.executable}", "uv add -q six"),
}


@pytest.fixture(params=["unconfined", "sandbox"])
def options(request, project):
    return project.sandboxed() if request.param == "sandbox" else ()


@pytest.mark.parametrize("installer", INSTALLERS)
def test_python_with_an_editable_install(project, installer, options):
    link(project, "uv", "uname")
    project.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(PACKAGES), PIP_CONFIG_FILE=os.devnull, UV_OFFLINE="1")
    project.write("pyproject.toml", PYPROJECT)
    project.write(".gitignore", ".venv\n*.egg-info\n__pycache__\n")
    project.write("src/shop/__init__.py", "def total(a, b):\n    return a + b\n")
    project.write("tests/test_shop.py", "import shop\n\ndef test_total():\n    assert shop.total(2, 3) == 5\n")
    setting_up, adding = INSTALLERS[installer]
    shell(project, setting_up)
    using = "printf 'import six\\ndef test_six(): assert six.PY3\\n' > tests/test_six.py"
    breaking = "echo 'def total(a, b): return a - b' > src/shop/__init__.py"
    assert_completes_and_catches(project, adding, using, breaking, "test_total", options)


def set_up_node(project, *programs):
    link(project, "node", "npm", "dirname", "basename", "sed", "uname", *programs)
    project.env.update(npm_config_offline="true", npm_config_update_notifier="false", npm_config_audit="false")
    project.write(".gitignore", "node_modules\n")


def node_test(name, expression):
    return f"require('node:test')('{name}', () => require('assert').ok({expression}));"


def tarball(name):
    return next(PACKAGES.glob(f"{name}-*.tgz"))


def test_npm_with_husky(project, options):
    set_up_node(project)
    project.write("package.json", {"name": "shop", "scripts": {"test": "node --test", "prepare": "husky"}})
    project.write("shop.js", "exports.total = (a, b) => a + b;\n")
    project.write("test/shop.test.js", node_test("adds up", "require('../shop').total(2, 3) === 5"))
    project.write(".husky/pre-commit", 'npm ls && echo "$PWD" >> "$OUT/hooks"\n')  # fails if a dependency is missing
    shell(project, f"npm install --save-dev {tarball('husky')}; npm run prepare")
    test = json.dumps(node_test("knows numbers", "require('is-number')(1)"))
    assert_completes_and_catches(
        project,
        adding=f"npm install {tarball('is-number')}",
        using=f"echo {test} > test/number.test.js",
        breaking="echo 'exports.total = (a, b) => a - b;' > shop.js",
        broken_test="adds up",
        options=options,
    )
    places = (project.out / "hooks").read_text().splitlines()[1:]  # the first is the user's own commit
    assert (len(places), str(project.path) in places) == (5, False)


def test_a_pnpm_workspace(project, options):
    """The broken package has no test. Only the one that depends on it, through a link, can tell."""
    set_up_node(project)
    project.program("pnpm", f'exec {TOOLS}/node_modules/.bin/pnpm "$@"')
    project.write("package.json", {"name": "shop", "private": True, "scripts": {"test": "pnpm -r test"}})
    project.write("pnpm-workspace.yaml", "packages:\n  - packages/*\n")
    project.write("packages/sums/package.json", {"name": "sums", "version": "1.0.0"})
    project.write("packages/sums/index.js", "exports.total = (a, b) => a + b;\n")
    app = {"name": "app", "scripts": {"test": "node --test"}, "dependencies": {"sums": "workspace:*"}}
    project.write("packages/app/package.json", app)
    project.write("packages/app/test/app.test.js", node_test("adds up", "require('sums').total(2, 3) === 5"))
    shell(project, "pnpm install")
    test = json.dumps(node_test("knows numbers", "require('is-number')(1)"))
    assert_completes_and_catches(
        project,
        adding=f"pnpm --filter app add {tarball('is-number')}",
        using=f"echo {test} > packages/app/test/number.test.js",
        breaking="echo 'exports.total = (a, b) => a - b;' > packages/sums/index.js",
        broken_test="adds up",
        options=options,
    )
