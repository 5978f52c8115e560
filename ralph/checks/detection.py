"""Finding a project's own checks."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ..model.records import Check
from ..system import files

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")

_SCRIPTS = ("typecheck", "lint", "test")
_LOCKFILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_MANIFESTS = {"Cargo.toml": "cargo test", "go.mod": "go test ./..."}
_PYTHON_RUNNERS = {"uv.lock": "uv", "poetry.lock": "poetry"}
_PYTEST_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt")
_WATCHES = re.compile(r"--watch(All)?(?![=\w])|\bvitest (watch|dev)\b|\b(tsc|mocha)\b.* -w\b|\bnodemon\b")


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""


def package_scripts(text: str) -> dict[str, str]:
    """Without the placeholder of `npm init`."""
    package = files.json_or_none(text.removeprefix("\ufeff"))
    scripts = package.get("scripts") if isinstance(package, dict) else None
    stated = scripts.items() if isinstance(scripts, dict) else ()
    return {name: str(script) for name, script in stated if "no test specified" not in str(script)}


def _node(folder: Path, names: set[str]) -> Iterator[tuple[str, str]]:
    text = _text(folder / "package.json")
    declared = re.search(r'"packageManager"\s*:\s*"(npm|pnpm|yarn|bun)@', text)
    manager = declared[1] if declared else next((tool for name, tool in _LOCKFILES.items() if name in names), "npm")
    scripts = package_scripts(text)
    for name in _SCRIPTS:
        script = scripts.get(name, "")
        command = "npm test" if (manager, name) == ("npm", "test") else f"{manager} run {name}"
        if not script.strip():
            continue
        if not _WATCHES.search(script):
            yield f"package.json {name}", command
        elif flags := _flags_to_run_once(script):
            separator = " -- " if manager == "npm" else " "
            yield f"package.json {name}", command + separator + flags


def _flags_to_run_once(script: str) -> str:
    """CI=true does not override an explicit watch flag. Where no other flag does, the script is not a check."""
    if "vitest" in script:
        return "--run"
    return "--watch=false --watchAll=false" if "jest" in script else ""


@cache
def _imports_pytest(python: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    try:
        return not subprocess.run(
            [python, "-c", probe], capture_output=True, stdin=subprocess.DEVNULL, timeout=30
        ).returncode
    except subprocess.TimeoutExpired:
        return False


def _has_python_tests(folder: Path, names: set[str]) -> bool:
    is_test = re.compile(r"test_.*\.py|.*_test\.py").fullmatch
    nested = (path.name for name in names & {"tests", "test", "src"} for path in (folder / name).rglob("*test*.py"))
    return any(map(is_test, names)) or any(map(is_test, nested))


def _pytest(folder: Path, names: set[str]) -> str:
    for venv in (".venv", "venv"):
        if (folder / venv / "bin/pytest").exists():
            return f"{venv}/bin/python -m pytest -q"
    if runner := next((tool for name, tool in _PYTHON_RUNNERS.items() if name in names and shutil.which(tool)), ""):
        return f"{runner} run python -m pytest -q"
    if python := next((name for name in ("python3", "python") if shutil.which(name) and _imports_pytest(name)), ""):
        return f"{python} -m pytest -q"
    configured = names & {"pytest.ini", "conftest.py"} or any("pytest" in _text(folder / n) for n in _PYTEST_CONFIGS)
    return "pytest -q" if configured or shutil.which("pytest") else ""


def detect(folder: Path) -> list[Check]:
    names = set(os.listdir(folder))
    found = dict(_node(folder, names)) if "package.json" in names else {}
    if _has_python_tests(folder, names):
        found["pytest"] = _pytest(folder, names)
    found.update({name: command for name, command in _MANIFESTS.items() if name in names})
    makefile = next((name for name in MAKEFILES if name in names), None)
    if makefile and make_recipe(_text(folder / makefile), "test"):
        found["make test"] = "make test"
    return [Check(command, detected_as=kind) for kind, command in found.items() if command]


def detect_new(folder: Path, known: Iterable[Check]) -> list[Check]:
    kinds = {check.detected_as for check in known}
    return [check for check in detect(folder) if check.detected_as not in kinds]


def make_recipe(makefile: str, target: str) -> list[str]:
    """The lines of a target's rule."""
    rule = rf"^(?:[\w.-]+ +)*{re.escape(target)}(?: +[\w.-]+)* *:(?!=).*(?:\r?\n\t.*)*"
    return [line.strip() for found in re.findall(rule, makefile, re.MULTILINE) for line in found.splitlines()]
