"""Runs the real CLI in a fork of a Python that has imported it already, which is most of what a short call costs.

Each call is a process of its own, with the test's environment and folder. A test that sets its own launcher, as those
of the installed forms do, gets a new Python instead.
"""

import atexit
import contextlib
import gc
import json
import os
import pickle
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_NOTE_WHAT_IS_USED = """
import atexit, pathlib, pickle, re

@atexit.register
def note():
    modules = [name for name in sys.modules if "__main__" not in name]
    pathlib.Path({path!r}).write_bytes(pickle.dumps((modules, [key[1:] for key in re._cache])))
"""


@cache
def _server(_one_for_each_pid):
    env = {"PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8", "PATH": os.environ["PATH"]}
    server = subprocess.Popen([sys.executable, "-S", __file__], env=env, stdin=-1, stdout=-1, bufsize=0)
    atexit.register(server.communicate)
    return server


class Process:
    """Like the Popen of `python -m ralph ARGUMENTS`, with `code` executed first."""

    def __init__(self, code, arguments, folder, env, stdout, stderr):
        self.returncode = None
        self._status_file = Path(env["OUT"]).parent / f"exit-{os.urandom(6).hex()}"
        order = [str(self._status_file), code, arguments, str(folder), env, str(stdout), str(stderr)]
        server = _server(os.getpid())
        server.stdin.write(json.dumps(order).encode() + b"\n")
        self.pid = int(server.stdout.readline())

    def poll(self):
        if self.returncode is None and self._status_file.is_symlink():
            self.returncode = int(os.readlink(self._status_file))
        return self.returncode

    def wait(self, timeout=300):
        began = time.monotonic()
        while self.poll() is None:
            if (waited := time.monotonic() - began) > timeout:
                raise subprocess.TimeoutExpired("ralph", timeout)
            time.sleep(min(0.005 + waited / 50, 0.1))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become_ralph(code, arguments, folder, env, stdout, stderr):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    sys.argv = ["ralph", *arguments]
    try:
        exec(code, {"sys": sys})
        runpy.run_module("ralph", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 1


def _preload():
    """Imports the modules and compiles the patterns that a small job uses. That job runs in a Python of its own."""
    from harness import Project, checked

    with tempfile.TemporaryDirectory() as top:
        project, used = Project(top), Path(top, "used")
        project.agent()
        project.init()
        project.prd(checked(1))
        project.patch(_NOTE_WHAT_IS_USED.format(path=str(used)))
        subprocess.run(
            [*project.launcher, "run"], **project.as_account(), stdin=subprocess.DEVNULL, capture_output=True
        )
        modules, patterns = pickle.loads(used.read_bytes())
    for module in modules:
        __import__(module)
    for pattern, flags in patterns:
        re.compile(pattern, flags)


def _serve():
    gc.disable()  # a call is short, and collecting would make each fork copy its parent's memory
    _preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not os.fork():
            _be_its_parent(*json.loads(line))


def _be_its_parent(status_file, *call):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os._exit(_become_ralph(*call))
    print(pid, flush=True)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.symlink(str(status), status_file)  # appears in one step
    os._exit(0)


if __name__ == "__main__":
    _serve()
