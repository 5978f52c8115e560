"""Runs the real CLI in a fork of a Python that has imported it already, which is most of what a short call costs.

Each call is a process of its own, with the test's environment and folder. `Project.spawn` and the tests of installed
forms start a new Python instead.
"""

import atexit
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@cache
def _server(_one_for_each_pid):
    env = {"PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8"}
    server = subprocess.Popen([sys.executable, "-S", __file__], env=env, stdin=-1, stdout=-1, bufsize=0)
    atexit.register(server.communicate)
    return server


def run(code, arguments, folder, env, timeout):
    """Like `python -m ralph ARGUMENTS`, with `code` executed first."""
    server = _server(os.getpid())
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        server.stdin.write(json.dumps([code, arguments, str(folder), env, stdout.name, stderr.name]).encode() + b"\n")
        pid = int(server.stdout.readline())
        timed_out = not select.select([server.stdout], [], [], timeout)[0]
        if timed_out:
            os.kill(pid, signal.SIGKILL)
        status = int(server.stdout.readline())
        done = subprocess.CompletedProcess(arguments, status, stdout.read().decode(), stderr.read().decode())
    assert not timed_out, done
    return done


def _become_ralph(code, arguments, folder, env, stdout, stderr):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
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


def _serve():
    for module in ("cli.main", "cli.commands", "cli.parser", "engine.runner", "job.running", "job.control"):
        __import__(f"ralph.{module}")
    for line in sys.stdin:
        if not (pid := os.fork()):
            os._exit(_become_ralph(*json.loads(line)))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
