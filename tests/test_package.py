"""The shape of the package, and every way of installing it."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipapp
from functools import cache

import pytest
from harness import ROOT, checked

PACKAGE = ROOT / "ralph"
# Each imports only from those before it.
ROOMS = "assets text errors system state report git workspace taskfile verify checks agents extras loop commands mcp_server cli"


@cache
def imports():
    return list(_imports())


def _imports():
    """Room, file and what it imports: a room for a relative import, a top-level name otherwise."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((parts[0], path, False, alias.name.partition(".")[0]) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                inner = [*parts[: -node.level], *(node.module or node.names[0].name).split(".")] if node.level else []
                yield parts[0], path, bool(node.level), (inner or node.module.split("."))[0]


@pytest.mark.long
def test_the_core_imports_only_the_standard_library():
    names = {name for room, _, relative, name in imports() if not relative and room != "mcp_server"}
    assert "json" in names
    names -= {"msvcrt", "_winapi"}
    # -I and -S leave nothing but the standard library on the path.
    subprocess.run([sys.executable, "-I", "-S", "-c", f"import {', '.join(names)}"], check=True)


def test_the_platform_shows_only_in_the_system_room():
    signs = r"sys\.platform|os\.name|fcntl|ctypes|msvcrt|os\.(kill|gete?uid|path\.relpath)|shutil\.which|/bin/sh\""
    outside = [
        path for path in PACKAGE.rglob("*.py") if not re.match("system|extras.sandbox", str(path.relative_to(PACKAGE)))
    ]
    assert [path.name for path in outside if re.search(signs, path.read_text("utf-8"))] == []


def test_imports_point_down():
    rank = ROOMS.split().index
    inner = [(room, path, name) for room, path, relative, name in imports() if relative]
    upward = {f"{room}/{path.stem} -> {name}" for room, path, name in inner if rank(name) > rank(room)}
    assert inner
    assert not upward


def test_the_core_reaches_each_of_the_extras_at_one_point():
    points = [path.name for room, path, _, name in imports() if name == "extras" and room != "extras"]
    assert sorted(points) == ["issues_and_pr.py", "wrappers.py", "wrappers.py"]


def use_a_copy_without_extras(project):
    shutil.copytree(PACKAGE, project.top / "site/ralph", ignore=shutil.ignore_patterns("extras"))
    project.env["PYTHONPATH"] = str(project.top / "site")


@pytest.mark.long
def test_a_copy_without_extras_runs_and_refuses_what_needs_them(project):
    use_a_copy_without_extras(project)
    project.write("issues.json", [{"number": 1, "title": "Bug", "body": "", "labels": [], "state": "OPEN"}])
    project.prd(checked(1))
    for arguments, code in [
        (["run", "--sandbox"], "no_sandbox"),
        (["run", "issues.json"], "no_sandbox"),
        (["run", "--launcher", "env"], "bad_option"),
        (["run", "--issues", "ralph"], "bad_option"),
        (["pr"], "bad_option"),
    ]:
        error = project.json(*arguments, status=2)["error"]
        assert (error["code"], "extras/" in error["message"]) == (code, True)
    assert project.runs == []
    project.ralph("run")
    assert (project.statuses(), project.json("doctor")["ok"]) == (["completed"], True)


def test_status_loads_neither_the_loop_nor_the_sdk(folder):
    folder.ralph("start", "--title", "x")
    folder.patch("import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))")
    folder.launcher = list(folder.launcher)  # a new Python, in which nothing is preloaded
    loaded = folder.ralph("status").stderr.split()
    assert "ralph.state.folder" in loaded
    assert not {"ralph.loop.loop", "ralph.agents.clis", "asyncio", "mcp"} & set(loaded)


def test_every_command_has_help_with_an_example(folder):
    commands = [line.split()[0] for line in folder.ralph("--help").stdout.splitlines() if line.startswith("  ")]
    assert len(commands) == 23
    for command in commands:
        assert f"examples:\n  ralph {command}" in folder.ralph(command, "--help").stdout


def assert_works(project, *launcher):
    """The demo, and a background runner, which has to find this copy again."""
    project.launcher = list(map(str, launcher))
    output = project.ralph("demo").stdout
    assert all(
        text in output for text in ("scripted", "US-002 check FAILED", "3 verified", "feat: US-003", "run prd.json")
    )
    project.prd(checked(1))
    project.ralph("run", "--detach")
    assert project.json("status", "--watch")["status"] == "completed"
    assert project.json("init", "--vendor")["created"][-1].endswith("scripts/ralph/ralph")
    assert project.has("scripts/ralph/ralph/assets/prompts/work.md")


@pytest.mark.install
@pytest.mark.parametrize("form", ["module", "folder", "zipped module", "zipapp"])
def test_a_renamed_nested_or_zipped_copy_works(project, form):
    copy = shutil.copytree(PACKAGE, project.top / "vendor/tools/loop", ignore=shutil.ignore_patterns("__pycache__"))
    (copy.parent / "__init__.py").touch()
    project.env["PYTHONPATH"] = {
        "module": str(project.top / "vendor"),
        "zipped module": shutil.make_archive(project.top / "tools", "zip", project.top / "vendor"),
    }.get(form, "")
    zipapp.create_archive(copy, project.top / "ralph.pyz")
    target = {"folder": [copy], "zipapp": [project.top / "ralph.pyz"]}.get(form, ["-m", "tools.loop"])
    assert_works(project, sys.executable, "-S", *target)


@pytest.mark.install
def test_a_copy_without_extras_has_the_demo_and_the_mcp_server(project):
    use_a_copy_without_extras(project)
    assert_works(project, sys.executable, "-S", "-m", "ralph")
    pytest.importorskip("mcp")
    project.launcher = [sys.executable, "-m", "ralph"]
    project.ralph("mcp")


@pytest.mark.install
def test_a_confined_job_is_not_resumed_by_a_copy_without_extras(project):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    project.prd(checked(1))
    project.ralph("start", "prd.json", *project.sandboxed())
    use_a_copy_without_extras(project)
    assert (project.json("resume", status=2)["error"]["code"], project.runs) == ("no_sandbox", [])


@pytest.fixture
def clone(tmp_path):
    """A repository of the sources as they are now, committed or not."""
    path = tmp_path / "clone"
    shutil.copytree(PACKAGE, path / "ralph", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, path)
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "x"]):
        subprocess.run(["git", *arguments], cwd=path, check=True)
    return path


@pytest.mark.install
def test_a_built_wheel_works(project, clone):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=clone, check=True, capture_output=True
    )
    [wheel] = (clone / "dist").iterdir()
    shutil.unpack_archive(wheel, project.top / "site", "zip")
    [metadata] = (project.top / "site").glob("*.dist-info/METADATA")
    assert all("extra ==" in line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist"))
    project.env["PYTHONPATH"] = str(project.top / "site")
    assert_works(project, sys.executable, "-S", "-m", "ralph")


@pytest.mark.install
def test_pipx_installs_it_from_git(project, clone):
    places = {f"PIPX_{name}": str(project.top / name) for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    # The last pipx for Python 3.9 refuses a URL without a host.
    argv = [sys.executable, "-m", "pipx", "install", f"git+file://localhost{clone}"]
    done = subprocess.run(argv, env={**os.environ, **places}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    del project.env["PYTHONPATH"]
    assert_works(project, project.top / "BIN_DIR/ralph")


@pytest.mark.long
def test_the_demo_ends_with_a_command_that_works_in_another_folder(folder):
    _python, *arguments, _doctor = shlex.split(folder.ralph("demo").stdout.splitlines()[-2])
    done = subprocess.run([sys.executable, "-I", "-S", *arguments, "--version"], cwd=folder.out, capture_output=True)
    assert done.stdout.startswith(b"ralph "), done.stderr
