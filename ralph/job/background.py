"""The background runner: the same core in a new process and session, which outlives whoever started it."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from ..engine.job_lock import LockedJob
from ..model.errors import RalphError, stopped_by
from ..model.job import Job, Tone
from ..model.records import Runner
from ..model.settings import Call
from ..model.text import printable
from ..reporting import summary
from ..state.folder import JobFolder
from ..system import files, install
from ..system.repository import find_repository


def launch(locked: LockedJob, call: Call) -> None:
    """Hands over the lock, and returns once the runner is under way. Its refusal to start is raised here."""
    log_path = locked.folder.path / "runner.log"
    reader, writer = os.pipe()
    order = json.dumps([str(locked.folder.state), locked.folder.path.name, locked.lock, writer, call])
    with open(reader, "rb") as replies, open(log_path, "ab") as log:
        try:
            child = subprocess.Popen(
                [*install.python_calling("job.background"), order],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(locked.lock, writer),
                start_new_session=True,
            )
        finally:
            os.close(writer)
            os.close(locked.lock)
        reply = files.json_or_none(replies.read())
    threading.Thread(target=child.wait, daemon=True).start()  # a long-lived server must not collect zombies
    if reply is None:
        raise RalphError("runner_failed", f"The background runner did not start; see {log_path}.", 70)
    if reply:
        raise RalphError(*reply)


class LogWatcher:
    def line(self, text: str, tone: Tone = "plain") -> None:
        with contextlib.suppress(OSError):  # a full disk is met again where it matters
            os.write(2, files.to_bytes(f"{time.strftime('%H:%M:%S')} {printable(text)}\n"))

    def tick(self, job: Job, runner: Runner) -> None:
        """Others read runner.json."""


def main() -> int:
    from ..engine import runner

    state, job_id, lock, writer, call = json.loads(sys.argv[1])
    folder, watcher = JobFolder(Path(state), job_id), LogWatcher()
    with open(writer, "w") as replies:

        def reply(*refusal: object) -> None:
            if not replies.closed:
                replies.write(json.dumps(refusal))
                replies.close()

        try:
            repository = find_repository(Path(folder.load().workspace_path))
            runner.work(LockedJob(folder, repository, lock), Call(*call), watcher, on_start=reply)
        except (RalphError, OSError) as failure:
            error = stopped_by(failure) if isinstance(failure, OSError) else failure
            reply(error.code, str(error), error.exit_status)
            watcher.line(str(error))
            return error.exit_status
    watcher.line(summary.outcome(folder.load()))
    return 0
