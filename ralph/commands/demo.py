"""The real loop on a small bundled project, with a scripted agent."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from ..errors import RalphError
from ..git.repository import GitError, call_git, git_program
from ..state.job import Watcher
from ..state.settings import Call
from ..system import files, install
from ..system.host import programs
from . import run_job as running
from .location import Location
from .run_job import Ended


def demo(watcher: Watcher) -> tuple[Ended, str]:
    """Also returns the commits that it made, a line each."""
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
    ended = running.run(Location(str(workspace)), None, given, Call(), watcher)
    return ended, _git(workspace, "log", "--no-show-signature", "--no-color", "--format=%h %s")


def _git(folder: Path, *arguments: str) -> str:
    done = call_git(folder, *arguments)
    if done.returncode:
        raise GitError(arguments[0], done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace").rstrip()
