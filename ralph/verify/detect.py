"""Finding a project's own checks, in its folder and in those of its subprojects.

To detect another kind of project, write a function from a folder to its commands, and list it in `_DETECTORS`.
"""

from __future__ import annotations

import itertools
import os
import posixpath
import re
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Callable, NamedTuple

from ..state.records import Check
from ..state.settings import Options
from ..system import shell
from ..system.host import programs
from ..system.install import OUTSIDE_VIRTUALENV
from ..system.paths import relative_path
from . import runners
from .environment import users_program, virtualenv_in
from .scripts import MAKEFILES, expand_command, folders_entered, linters_in, make_recipe, package_scripts, read_script

_DEEPEST_SUBPROJECT = 3
# Only a plain name may become part of a command.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_NOT_SUBPROJECTS = re.compile(
    r"node_modules|bower_components|vendor(ed)?|third[_-]party|external|deps|venv|env|site-packages|target|build|dist"
    r"|out|tmp|archive|docs?|(example|sample|demo|template|fixture|test)s?|testdata|bench(marks?)?|e2e|playground",
    re.IGNORECASE,
)

_SCRIPTS = ("typecheck", "lint", "test")
_LOCKFILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_IN_EVERY_PACKAGE = {"npm": "npm run {} --workspaces --if-present", "pnpm": "pnpm -r --no-bail --if-present run {}"}
_WATCHES = re.compile(
    r"--watch(All)?(=true)?(?![=\w-])|\bvitest (watch|dev)\b|\b(tsc|mocha|vitest)\b[^&|;]* -w\b|\bnodemon\b"
)
_PYTHON_RUNNERS = {"uv.lock": "uv", "poetry.lock": "poetry"}
_PYTEST_CONFIGS = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt")
_PYTHON_TEST = re.compile(r"test_.*\.py|.*_test\.py")

# A detector returns the checks of one folder by their kind, which stays the same when the command changes.
_Commands = dict[str, str]


def detect(workspace: Path, options: Options) -> list[Check]:
    """Returns the project's checks, less those whose work a check of the user's does already."""
    if not options.detects:
        return []
    return [check for check in _find(workspace, _DETECTORS) if not is_replaced(check, workspace, options)]


def is_replaced(detected: Check, workspace: Path, options: Options) -> bool:
    """Says whether a --validate-cmd or --test-cmd does the work of a detected check."""
    given = (expand_command(workspace, command) for command in (*options.validate_cmd, *options.test_cmd))
    return any(_does_its_work(each, detected, workspace) for each in given)


def builds(workspace: Path) -> list[Check]:
    """Returns the commands that run the packages' `build` scripts."""
    return _find(workspace, [lambda folder: _node(folder, ["build"])])


def build_scripts(workspace: Path) -> dict[str, str]:
    """Returns the `build` script of each package, by its folder with a closing slash."""
    scripts = {each.relative: package_scripts(each.text("package.json")).get("build") for each in _projects(workspace)}
    return {folder and f"{folder}/": script for folder, script in scripts.items() if script}


def _projects(workspace: Path) -> Iterator[_Folder]:
    return _Folder(workspace, set(os.listdir(workspace))).projects()


def _find(workspace: Path, detectors: Sequence[Callable[[_Folder], _Commands]]) -> list[Check]:
    checks = []
    for folder in _projects(workspace):
        found = {kind: command for detector in detectors for kind, command in detector(folder).items() if command}
        for kind, command in found.items():
            if folder.above:
                checks.append(Check(f"cd {folder.relative} && {command}", detected_as=f"{folder.relative}/{kind}"))
            else:
                checks.append(Check(command, detected_as=kind))
    return checks


def _does_its_work(given: str, detected: Check, workspace: Path) -> bool:
    """Says whether the user's command, with all that it leads to, runs the same tools in the same folder."""
    folder = detected.detected_as.rpartition("/")[0]
    if folder not in ({posixpath.normpath(each) for each in folders_entered(given)} or {""}):
        return False
    commands = expand_command(workspace, detected.target)
    tools = _tools_in(commands)
    is_the_same_call = re.search(rf"(?<![\w-]){re.escape(detected.target.rpartition(' && ')[2])}(?![\w:-])", given)
    return bool(is_the_same_call or (tools and tools <= _tools_in(given)))


def _tools_in(commands: str) -> set[str]:
    """Returns the test runners and linters that are called. unittest counts as pytest, which runs the same tests."""
    called = {runner.name.replace("unittest", "pytest") for runner in runners.called_in(commands)}
    return called | linters_in(commands)


class _Folder(NamedTuple):
    """A folder of the workspace, with the names in it."""

    path: Path
    names: set[str]
    above: tuple[_Folder, ...] = ()  # from the workspace down

    def text(self, name: str) -> str:
        return read_script(self.path / name) if name in self.names else ""

    @property
    def relative(self) -> str:
        return relative_path(self.path, self.above[0].path) if self.above else ""

    def subfolders(self) -> Iterator[_Folder]:
        with os.scandir(self.path) as entries:
            paths = sorted(self.path / entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        for path in paths:
            if _PLAIN_NAME.fullmatch(path.name) and os.access(path, os.R_OK | os.X_OK):
                yield _Folder(path, set(os.listdir(path)), (*self.above, self))

    def projects(self) -> Iterator[_Folder]:
        """Yields this folder, and those below that could be subprojects. Another repository is not one."""
        yield self
        for folder in self.subfolders() if len(self.above) < _DEEPEST_SUBPROJECT else ():
            if not (_NOT_SUBPROJECTS.fullmatch(folder.path.name) or folder.names & {".git", "pyvenv.cfg"}):
                yield from folder.projects()


def _node(folder: _Folder, names: Sequence[str] = _SCRIPTS) -> _Commands:
    if "package.json" not in folder.names:
        return {}
    scripts, manager = package_scripts(folder.text("package.json")), _package_manager(folder)
    found = {}
    for name in names:
        if any(_runs_for_packages(each, name) for each in folder.above):
            continue
        if scripts.get(name, "").strip():
            found[f"package.json {name}"] = _without_watching(manager, name, scripts[name])
        elif _runs_for_packages(folder, name):
            found[f"package.json {name}"] = _IN_EVERY_PACKAGE[manager].format(name)
    return found


def _package_manager(folder: _Folder) -> str:
    for each in (folder, *reversed(folder.above)):
        if declared := re.search(r'"packageManager"\s*:\s*"(npm|pnpm|yarn|bun)@', each.text("package.json")):
            return declared[1]
        if "pnpm-workspace.yaml" in each.names:
            return "pnpm"
        if locked := [tool for name, tool in _LOCKFILES.items() if name in each.names]:
            return locked[0]
    return "npm"


def _runs_for_packages(folder: _Folder, name: str) -> bool:
    """Says whether the folder is a monorepo's root, where one command runs that script of all its packages."""
    package = folder.text("package.json")
    if not ('"workspaces"' in package or "packages:" in folder.text("pnpm-workspace.yaml")):
        return False
    if name in package_scripts(package):
        return True
    texts = [each.text("package.json") for each in folder.projects()]
    scripts = [script for text in texts if (script := package_scripts(text).get(name))]
    has_placeholder = name == "test" and any("no test specified" in text for text in texts[1:])
    if has_placeholder or any(map(_WATCHES.search, scripts)):
        return False  # each package gets a command of its own
    return bool(scripts) and _package_manager(folder) in _IN_EVERY_PACKAGE


def _without_watching(manager: str, name: str, script: str) -> str:
    """Returns the command that runs the script once, or "" if it would watch for ever, which CI=true does not stop."""
    command = "npm test" if (manager, name) == ("npm", "test") else f"{manager} run {name}"
    separator = " -- " if manager == "npm" else " "
    if re.fullmatch(r"turbo (run )?test", script):  # or an old red test in one package would stop the others
        return f"{command}{separator}--continue"
    if not _WATCHES.search(script):
        return command
    if "vitest" in script:
        return f"{command}{separator}--run"
    return f"{command}{separator}--watch=false --watchAll=false" if "jest" in script else ""


def _python(folder: _Folder) -> _Commands:
    is_project = not folder.above or folder.names & {"pyproject.toml", "setup.py", "manage.py", "requirements.txt"}
    if not is_project or any(map(_python, folder.above)):
        return {}
    configuration = "".join(map(folder.text, _PYTEST_CONFIGS))
    if "django" in folder.text("manage.py") and not re.search("DJANGO_SETTINGS_MODULE|pytest.django", configuration):
        return {"Django": f"{_own_python(folder, 'python') or programs.PYTHON} manage.py test --noinput"}
    if not any(_python_tests(folder)):
        return {}
    if python := _own_python(folder, "pytest") or _users_python_with_pytest(folder):
        return {"pytest": f"{python} -m pytest -q"}
    is_wanted = folder.names & {"pytest.ini", "conftest.py"} or "pytest" in configuration or programs.find("pytest")
    return {"pytest": "pytest -q"} if is_wanted else _unittest(folder)


def _unittest(folder: _Folder) -> _Commands:
    if not any("TestCase" in read_script(path) for path in _python_tests(folder)):
        return {}
    command = f"{_own_python(folder, 'python') or programs.PYTHON} -m unittest"
    # By itself, unittest looks only into packages.
    loose = [
        name for name in ("tests", "test") if name in folder.names and not (folder.path / name / "__init__.py").exists()
    ]
    return {"unittest": f"{command} discover -s {loose[0]}" if loose else command}


def _python_linters(folder: _Folder) -> _Commands:
    """A linter is a check if the folder has settings for it, and it is installed."""
    settings, found = folder.text("pyproject.toml") + folder.text("setup.cfg"), {}
    if "[tool.ruff" in settings or folder.names & {"ruff.toml", ".ruff.toml"}:
        found["ruff"] = "check --no-fix ."
    if re.search(r"\[(tool\.)?mypy\]", settings) or folder.names & {"mypy.ini", ".mypy.ini"}:
        own = re.search(
            r"(?ms)^\[(tool\.)?mypy\].*?(?=^\[|\Z)", settings + folder.text("mypy.ini") + folder.text(".mypy.ini")
        )
        found["mypy"] = "" if own and re.search(r"(?m)^(files|packages|modules) *=", own[0]) else "."
    return {name: f"{program} {found[name]}".strip() for name in found if (program := _python_tool(folder, name))}


def _python_tool(folder: _Folder, name: str) -> str:
    """Returns how to call the tool, preferring the project's own, or "" if it is not installed."""
    python = _own_python(folder, name)
    is_locked = any(f'name = "{name}"' in folder.text(lock_file) for lock_file in _PYTHON_RUNNERS)
    if python and (is_locked or not python.endswith(" run python")):
        return f"{python} -m {name}"
    return name if programs.find(name) else ""


def _python_tests(folder: _Folder) -> Iterator[Path]:
    homes = [each.path for each in folder.subfolders() if "__init__.py" in each.names]
    homes += [folder.path / name for name in folder.names & {"tests", "test", "src"}]
    paths = itertools.chain((folder.path / name for name in folder.names), *(home.rglob("*test*.py") for home in homes))
    return (path for path in paths if _PYTHON_TEST.fullmatch(path.name))


def _own_python(folder: _Folder, program: str) -> str:
    """Returns the Python of the project's virtualenv if it has this program, else that of uv or Poetry, else ""."""
    for each in (folder, *reversed(folder.above)):
        for virtualenv in filter(None, (virtualenv_in(each.path), ".venv", "venv", OUTSIDE_VIRTUALENV)):
            own = each.path / virtualenv / programs.VIRTUALENV_FOLDER
            if programs.find(program, str(own)):
                is_first_on_path = virtualenv == virtualenv_in(each.path) == OUTSIDE_VIRTUALENV
                path = relative_path(own / "python", folder.path)
                return programs.PYTHON if is_first_on_path else programs.quoted(path)
    tools = (tool for name, tool in _PYTHON_RUNNERS.items() if name in folder.names and programs.find(tool))
    return next((f"{tool} run python" for tool in tools), "")


def _users_python_with_pytest(folder: _Folder) -> str:
    """Returns the user's Python if it has pytest, by its full path if a virtualenv would hide it from a check."""
    name = next((name for name in ("python3", "python") if programs.find(name) and _imports_pytest(name)), "")
    return name and programs.quoted(users_program(name, (*folder.above, folder)[0].path))


@cache
def _imports_pytest(python: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    try:
        return not shell.run_program(
            [python, "-c", probe], cwd=os.sep, capture_output=True, stdin=subprocess.DEVNULL, timeout=30
        ).returncode
    except subprocess.TimeoutExpired:
        return False


def _cargo(folder: _Folder) -> _Commands:
    if "Cargo.toml" not in folder.names or any("Cargo.toml" in each.names for each in folder.above):
        return {}
    return {"Cargo.toml": "cargo test --workspace" if "[workspace" in folder.text("Cargo.toml") else "cargo test"}


def _go(folder: _Folder) -> _Commands:
    """`./...` stops at the next go.mod, so each module is a check."""
    return {"go.mod": "go test ./..."} if "go.mod" in folder.names else {}


def _wrapper(folder: _Folder, name: str) -> str:
    """Returns how this system runs a script such as mvnw, or "" if the project has none."""
    if name not in folder.names:
        return ""
    return programs.quoted(f"./{os.path.basename(programs.find(name, str(folder.path)) or name)}")


def _maven(folder: _Folder) -> _Commands:
    if "pom.xml" not in folder.names or any(map(_maven, folder.above)):
        return {}
    return {"pom.xml": f"{_wrapper(folder, 'mvnw') or 'mvn'} -B test"}


def _gradle(folder: _Folder) -> _Commands:
    builds = {"build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}
    if not folder.names & builds or any(map(_gradle, folder.above)):
        return {}
    # Without cleanTest, tests that Gradle holds to be up to date leave no new report.
    return {"Gradle": f"{_wrapper(folder, 'gradlew') or 'gradle'} cleanTest test --continue"}


def _make(folder: _Folder) -> _Commands:
    makefile = next((name for name in MAKEFILES if name in folder.names), "")
    return {"make test": "make test"} if not folder.above and make_recipe(folder.text(makefile), "test") else {}


_DETECTORS = (_node, _python_linters, _python, _cargo, _go, _maven, _gradle, _make)
