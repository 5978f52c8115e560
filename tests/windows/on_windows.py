"""The harness for Windows Python. Its agents are scripted in Python, since Git's sh cannot fork under Wine."""

import _winapi
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import Project, story
from preloaded import ROOT

TOOLS = ROOT / ".windows"
GIT_FOLDER = TOOLS / "Git/mingw64/bin"
NODE_FOLDER = TOOLS / "node"
OLDEST_PYTHON = TOOLS / "oldest-python/python.exe"
SYSTEM_VARIABLES = ("SYSTEMROOT", "COMSPEC", "PATHEXT", "PYTHONPYCACHEPREFIX", "WINEDEBUG")
TRICKY_TEXT = '%PATH% & "x" ^| !OS! > made.txt \\'

IS_WINE = "WINEDEBUG" in os.environ
in_both_shells = pytest.mark.parametrize("shell", ["sh", "cmd"])

PRELUDE = r"""
import json, os, re, subprocess, sys, time
from pathlib import Path

OUT = Path(os.environ["OUT"])
ROLE, T, A = (os.environ[f"RALPH_{name}"] for name in ("ROLE", "TASK_ID", "ATTEMPT"))
with open(OUT / "runs", "a") as runs:
    print(ROLE, T, A, file=runs)
PROMPT = sys.stdin.buffer.read()
(OUT / re.sub(r"[:?]", "", f"prompt-{ROLE}-{T}-{A}")).write_bytes(PROMPT)

def reply(**fields):
    Path(os.environ["RALPH_OUTPUT_PATH"]).write_text(json.dumps(fields))
    sys.exit()

def write(name, content=b"new\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)

def work(): write(f"{T}.txt")
def answer(): reply(status="completed", summary=f"Did {T}.")
def finish(): work(); answer()
def block(): reply(status="blocked", summary="Stuck.", blockers=["Which database?"])
def signal(name): (OUT / name).touch()
def git(*arguments): subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments], check=True)

def wait_for(name):
    while not (OUT / name).exists():
        time.sleep(0.1)

def leave_an_orphan():
    sleeper = "import subprocess as s, sys; print(s.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], stdin=-3, stdout=-3, stderr=-3, creationflags=s.DETACHED_PROCESS).pid)"
    with open(OUT / "pids", "ab") as pids:
        pids.write(subprocess.check_output([sys.executable, "-c", sleeper]) + b"%d\n" % os.getpid())

def hang(): leave_an_orphan(); signal("hanging"); time.sleep(600)

if ROLE == "review":
    reply(approved=True, findings=[])
"""

MAKE_PYTEST_EXE = """
import ensurepip, pathlib, sys
sys.path += map(str, pathlib.Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
from pip._vendor.distlib.scripts import ScriptMaker
ScriptMaker(None, ".venv/Scripts").make("pytest = pytest:console_main")
"""


def wine_cannot(what):
    return pytest.mark.skipif(IS_WINE, reason=f"Wine cannot {what}")


def checked(number, **fields):
    """A story that `finish` makes pass."""
    return story(number, **{"validateCommands": [f"python -c \"open('US-{number}.txt')\""], **fields})


def is_running(pid):
    try:
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, int(pid))
    except OSError:
        return False
    state = _winapi.WaitForSingleObject(handle, 0)
    _winapi.CloseHandle(handle)
    return state == _winapi.WAIT_TIMEOUT


class WindowsProject(Project):
    def __init__(self, top, name="my prøject"):
        super().__init__(top, name)
        self.agent()
        self.init()

    def sealed_environment(self):
        home, system = self.top / "home", Path(os.environ["SYSTEMROOT"], "System32")
        folders = {"HOME": home, "USERPROFILE": home, "LOCALAPPDATA": home / "local", "APPDATA": home / "roaming"}
        folders.update(TEMP=self.top / "tmp", TMP=self.top / "tmp")
        return {
            **{name: os.environ[name] for name in SYSTEM_VARIABLES if name in os.environ},
            **{name: str(folder) for name, folder in folders.items()},
            "PATH": os.pathsep.join(map(str, [self.bin, Path(sys.executable).parent, GIT_FOLDER, NODE_FOLDER, system])),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def agent(self, work="finish()"):
        (self.top / "agent.py").write_text(PRELUDE + textwrap.dedent(work), encoding="utf-8")
        self.env["RALPH_CUSTOM_AGENT_COMMAND"] = f'python "{self.top.as_posix()}/agent.py"'

    def _start(self, arguments, stdout, stderr):
        """Each call has a hidden console of its own, in which a test can press Ctrl-C."""
        with open(stdout, "ab") as output, open(stderr, "ab") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            argv = [*self.launcher, *map(str, arguments)]
            child = subprocess.Popen(argv, **self.as_account(), **streams, creationflags=subprocess.CREATE_NO_WINDOW)
        self.started.append(child)
        return child

    def _call(self, arguments):
        logs = [self.out / f"call-{len(self.started)}.{name}" for name in ("out", "err")]
        status = self._start(arguments, *logs).wait(300)
        return subprocess.CompletedProcess(arguments, status, *(log.read_text("utf-8", "replace") for log in logs))

    def run(self, command_line, status=0):
        """As typed into cmd.exe."""
        done = subprocess.run(command_line, shell=True, **self.as_account(), stdin=-3, capture_output=True)
        assert done.returncode == status, done
        return done.stdout.decode(errors="replace")

    def virtualenv(self):
        """With a pytest.exe as pip makes it, and a module that only this virtualenv has."""
        self.run("python -m venv --without-pip --system-site-packages .venv")
        subprocess.run([self.path / ".venv/Scripts/python.exe", "-c", MAKE_PYTEST_EXE], check=True, **self.as_account())
        self.write(".venv/Lib/site-packages/only_here.py", "")
        self.write(".gitignore", ".venv\r\n__pycache__\r\n")

    @property
    def survivors(self):
        return list(filter(is_running, (self.out / "pids").read_text().split()))
