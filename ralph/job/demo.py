"""The real loop on a small bundled project, with a scripted agent."""

from __future__ import annotations

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from ..model.errors import RalphError
from ..model.job import Watcher
from ..model.settings import Call
from ..system import files, git, install
from ..system.processes import environment
from . import running
from .location import Location
from .running import Ended


def demo(watcher: Watcher) -> tuple[Ended, str]:
    """Also returns the commits that it made, a line each."""
    if not git.program():
        raise RalphError("no_git", "The demo needs git; install it and run this again.")
    top = Path(tempfile.mkdtemp(prefix="ralph-demo-")).resolve()
    python, workspace = (
        "python3" if shutil.which("python3") == sys.executable else shlex.quote(sys.executable),
        top / "wordtools",
    )
    # The suffix keeps the test runner of a project that vendors Ralph from collecting the demo's tests.
    for name, content in install.walk(install.assets() / "demo"):
        files.write(top / name.removesuffix(".txt"), content)
    prd = files.json_or_none((workspace / "prd.json").read_bytes())
    for story in prd["userStories"]:
        story["validateCommands"] = [command.replace("python", python, 1) for command in story["validateCommands"]]
    files.write(workspace / "prd.json", files.to_json(prd))
    repository = git.Git(workspace, workspace / ".git", workspace / ".git", "", environment())
    repository.run("init", "--quiet", "--template=")
    for setting in (("commit.gpgsign", "false"), ("core.hooksPath", ".git/hooks")):
        repository.run("config", *setting)
    repository.run("add", "--all")
    repository.run("commit", "--quiet", "--message=Start wordtools", env=repository.identity)
    watcher.line(
        "The agent in this demo is scripted: no model is called. The loop, checks and commits are real.", "notice"
    )
    watcher.line("It gets the second story wrong at first, so that you see a check catch it.\n", "notice")
    given = {"agent": "custom-command", "agent_cmd": f"{python} {shlex.quote(str(top / 'agent.py'))}", "detect": False}
    ended = running.run(Location(str(workspace)), None, given, Call(), watcher)
    return ended, repository.run("log", "--no-show-signature", "--format=%h %s")
