"""The background runner: the same core in a new process and session, which outlives whoever started it."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path

from ..errors import RalphError, stopped_by
from ..git.repository import find_repository
from ..report import summary
from ..state.folder import JobFolder
from ..state.job import Job
from ..state.job_lock import LockedJob
from ..state.records import Runner, Tone
from ..state.settings import Call
from ..system import files, install
from ..system.host import disk, programs
from ..text import printable

_NOT_ON_ITS_OWN = (
    "The program that started Ralph lets nothing outlive it, so the job may stop when that one ends. "
    "No work is lost: resume it then, or run it from a terminal of its own."
)


def launch(locked: LockedJob, call: Call) -> tuple[str, ...]:
    """Hands over the lock, and returns notices once the runner is under way. Its refusal to start is raised here."""
    log_path = locked.folder.path / "runner.log"
    order = json.dumps([str(locked.folder.state), locked.folder.path.name, locked.lock.number, call])
    try:
        with open(log_path, "ab") as log:
            argv = [*install.python_calling("commands.detach"), order]
            child, is_on_its_own = programs.start_runner(argv, log, locked.lock)
        assert child.stdout
        with child.stdout as replies:
            reply = files.json_or_none(replies.readline())
    finally:
        locked.lock.release()
    threading.Thread(target=child.wait, daemon=True).start()  # a long-lived server must not collect zombies
    if reply is None:
        raise RalphError("runner_failed", f"The background runner did not start; see {log_path}.", 70)
    if reply:
        raise RalphError(*reply)
    return () if is_on_its_own else (_NOT_ON_ITS_OWN,)


class LogWatcher:
    def line(self, text: str, tone: Tone = "plain") -> None:
        with contextlib.suppress(OSError):  # a full disk is met again where it matters
            os.write(2, files.to_bytes(f"{time.strftime('%H:%M:%S')} {printable(text)}\n"))

    def tick(self, job: Job, runner: Runner) -> None:
        """Others read runner.json."""


def main() -> int:
    from ..loop import runner

    disk.allow_long_paths()
    state, job_id, lock_number, call = json.loads(sys.argv[1])
    folder, watcher = JobFolder(Path(state), job_id), LogWatcher()

    def reply(*refusal: object) -> None:
        """Only the first is heard, and only if the starter is still there."""
        with contextlib.suppress(OSError):
            os.write(1, f"{json.dumps(refusal)}\n".encode())

    try:
        workspace = Path(folder.load().workspace_path)
        repository = find_repository(workspace)
        lock = disk.inherited_lock(lock_number, repository.root if repository else workspace)
        runner.work(LockedJob(folder, repository, lock), Call(*call), watcher, on_start=reply)
    except (RalphError, OSError) as failure:
        error = stopped_by(failure) if isinstance(failure, OSError) else failure
        reply(error.code, str(error), error.exit_status)
        watcher.line(str(error))
        return error.exit_status
    watcher.line(summary.outcome(folder.load()))
    return 0
