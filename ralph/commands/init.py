"""Getting started: init, skills, convert and demo. None of them overwrites a file of the user's."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..errors import GitError, RalphError
from ..git.repository import call_git, git_program
from ..state.job import Watcher
from ..state.settings import Call
from ..system import files, install
from ..system.host import programs
from ..taskfile.convert import as_prd, warnings
from ..taskfile.read import is_json
from . import run_job, sources
from .location import Location, absolute

_SKILL_FOLDERS = (".claude/skills", ".agents/skills")  # Claude Code's and Codex's


class Written(NamedTuple):
    created: list[str]
    kept: list[str]
    notices: list[str]

    def add(self, path: Path, content: str, mode: int | None = None) -> None:
        exists = os.path.lexists(path)
        (self.kept if exists else self.created).append(str(path))
        if not exists:
            files.write(path, content, mode)


def init(location: Location, vendor: bool) -> Written:
    folder, written = location.workspace / "scripts/ralph", Written([], [], [])
    written.add(folder / "prompt.md", install.asset("project/prompt.md"))
    written.add(folder / "ralph.sh", install.asset("project/ralph.sh"), 0o755)
    if b"--max-iterations" not in (folder / "ralph.sh").read_bytes():
        written.notices.append(
            f"{folder / 'ralph.sh'} still runs the old loop. Delete it and run init again to switch."
        )
    if vendor:
        written.add(folder / "ralph.cmd", install.asset("project/ralph.cmd").replace("\n", "\r\n"))
    if vendor and os.path.lexists(folder / "ralph"):
        written.kept.append(str(folder / "ralph"))
        written.notices.append(f"To upgrade the vendored copy, delete {folder / 'ralph'} and run this again.")
    elif vendor:
        for name, content in [*install.walk(install.assets().parent), (".gitignore", b"__pycache__/\n")]:
            files.write(folder / "ralph" / name, content)
        written.created.append(str(folder / "ralph"))
    if not (folder / "prd.json").exists():
        written.notices.append(
            "Next, write scripts/ralph/prd.json: by hand, with `ralph convert`, or with the /ralph skill."
        )
    return written


def skills(location: Location, project: bool) -> Written:
    root, written = location.workspace if project else Path.home(), Written([], [], [])
    for folder in _SKILL_FOLDERS:
        for name in ("prd", "ralph"):
            written.add(root / folder / name / "SKILL.md", install.asset(f"skills/{name}.md"))
    return written


def convert(location: Location, file: str, output: str | None) -> Written:
    source = location.lookup(file)
    if is_json(source):
        raise RalphError("bad_option", f"{source} is JSON already; `ralph run` reads it as it is.")
    task_file = sources.read_tasks(source)
    usual = location.workspace / "scripts/ralph"
    folder = usual if usual.is_dir() else location.workspace
    target = absolute(output) if output else folder / "prd.json"
    if os.path.lexists(target):
        raise RalphError("exists", f"{target} exists already; move it away, or name another file with -o.")
    files.write(target, files.to_json(as_prd(task_file, source.stem)))
    return Written([str(target)], [], [*task_file.notices, *warnings(task_file)])


def demo(watcher: Watcher) -> tuple[run_job.Ended, str]:
    """Runs the real loop on a bundled project, with a scripted agent. Also returns its commits, a line each."""
    if not git_program():
        raise RalphError("no_git", "The demo needs git; install it and run this again.")
    top = Path(tempfile.mkdtemp(prefix="ralph-demo-")).resolve()
    workspace = top / "wordtools"
    is_on_path = programs.find(programs.PYTHON) == sys.executable
    python = programs.PYTHON if is_on_path else programs.quoted(sys.executable)
    # The suffix keeps the test runner of a project that vendors Ralph from collecting the demo's tests.
    for name, content in install.walk(install.assets() / "demo"):
        files.write(top / name.removesuffix(".txt"), content)
    prd = files.json_or_none((workspace / "prd.json").read_bytes())
    for story in prd["userStories"]:
        story["validateCommands"] = [command.replace("python", python, 1) for command in story["validateCommands"]]
    files.write(workspace / "prd.json", files.to_json(prd))
    _git(workspace, "init", "--quiet", "--template=")
    _git(workspace, "config", "commit.gpgsign", "false")
    _git(workspace, "config", "core.hooksPath", ".git/hooks")
    _git(workspace, "add", "--all")
    _git(workspace, "-c", "user.name=Ralph", "-c", "user.email=ralph@localhost", "commit", "--message=Start wordtools")
    watcher.line(
        "The agent in this demo is scripted: no model is called. The loop, checks and commits are real.", "notice"
    )
    watcher.line("You will see a check catch one mistake of its, and the acceptance run find a gap.\n", "notice")
    given = {
        "agent": "custom-command",
        "agent_cmd": f"{python} {programs.quoted(str(top / 'agent.py'))}",
        "detect": False,
        "test_cmd": (f"{python} -m unittest",),
        "accept": "",
    }
    ended = run_job.run(Location(str(workspace)), None, given, Call(), watcher)
    return ended, _git(workspace, "log", "--no-show-signature", "--no-color", "--format=%h %s")


def _git(folder: Path, *arguments: str) -> str:
    done = call_git(folder, *arguments)
    if done.returncode:
        raise GitError(arguments[0], done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace").rstrip()
