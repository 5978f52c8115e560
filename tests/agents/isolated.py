"""Runs a command in a network namespace that has only loopback, where this machine can make one."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile

SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49

# Codex's sandbox has a /dev of its own, so it would not see a project in /dev/shm, whose history a slot borrows.
os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", tempfile.gettempdir())

command = sys.argv[1:]
if command[0] == "--inside":
    command = command[1:]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
else:
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and not subprocess.run([*unshare, "true"], capture_output=True).returncode:
            command = [*unshare, sys.executable, __file__, "--inside", *command]
            break
    else:
        print("No network namespace here: the CLIs get only a dummy key and the mock's address.", flush=True)
os.execvp(command[0], command)
