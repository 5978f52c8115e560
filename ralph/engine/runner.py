"""A runner's life: taking a job over, working it, and leaving it in a state that says what happened."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Callable, NamedTuple

from ..checks.detection import detect
from ..model.errors import JobBlocked, RalphError, explain
from ..model.job import Watcher
from ..model.records import Runner
from ..model.settings import Call
from ..reporting import announcements
from ..state import locks, requests
from ..state.folder import JobFolder, job_folders
from ..state.store import Store
from ..system import files, proctable
from ..system.git import Git, program, shadow_repository
from ..system.snapshots import is_cache
from . import recovery, steering, transitions
from .branch import enter_branch
from .loop import Loop
from .reports import write_reports
from .session import Session

_MOST_SHADOWED_FILES = 20_000
_MOST_SHADOWED_BYTES = 500 * 1024 * 1024


class Claim(NamedTuple):
    """A job, and the lock on its workspace. The runner releases the lock."""

    folder: JobFolder
    git: Git | None
    lock: int


def work(claim: Claim, call: Call, watcher: Watcher, on_start: Callable[[], None]) -> int:
    """Returns the signal that ended the call, or 0."""
    with _taking_over(claim, call, watcher) as (session, after_kill):
        _open(session, after_kill)
        on_start()
        Loop(session).work()
        _close(session)
    return session.scheduler.signal


def clean_up(claim: Claim, watcher: Watcher) -> None:
    """Recovers from a killed runner and applies the waiting requests, without working the job."""
    with _taking_over(claim, Call(), watcher) as (session, after_kill):
        recovery.recover(session, after_kill)
        transitions.lose_runner(session.job)
        for request in requests.receive(claim.folder):
            steering.apply(session.job, request)
            session.save()
        write_reports(session.store, session.job)


@contextlib.contextmanager
def _taking_over(claim: Claim, call: Call, watcher: Watcher) -> Iterator[tuple[Session, bool]]:
    folder, git, lock = claim
    with locks.holding(folder.path):
        dead, process = folder.last_runner(), proctable.identify(os.getpid())
        assert process
        for other in job_folders(folder.state):
            if (runner := other.last_runner()) and not proctable.is_alive(runner.process):
                recovery.end_leftovers(runner, git)
        # Taking over a dead runner's token keeps its leftovers findable if this one is killed too.
        token = dead.token if dead else os.urandom(8).hex()
        temporary = Path(dead.scratch).parent if dead else Path(tempfile.gettempdir()).resolve()
        runner = Runner(process, token, str(temporary / f"ralph-{token}"), time.time())
        session = Session(folder.load(), Store(folder), git, runner, call, watcher)
        session.publish()
    with session.scheduler.catching_signals():
        try:
            yield session, dead is not None
        except BaseException as error:
            session.supervisor.end_everything()
            for fiber in session.scheduler.fibers:
                fiber.step.close()
            # Unless nothing had begun, runner.json stays, and the next call recovers as it would from a kill.
            if not (dead or session.has_begun):
                session.store.release(folder.path / "runner.json")
            session.store.drop_spares()
            if isinstance(error, OSError):
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                advice = "The disk is full. Free some space" if full else "Fix that"
                message = f"Ralph had to stop ({explain(error)}). {advice}, then run `ralph resume`; no work is lost."
                raise RalphError("disk_full" if full else "io_error", message, 4) from error
            raise
        with locks.holding(folder.path):
            os.close(lock)
            session.store.release(folder.path / "runner.json")
        while session.scheduler.fibers:  # the last notifications
            session.scheduler.turn()


def _open(session: Session, after_kill: bool) -> None:
    job, git = session.job, session.git
    job.refuse_if_over()
    if git and job.options.commit:
        enter_branch(session, git)
    recovery.recover(session, after_kill)
    if after_kill:
        transitions.make_resumable(job)
        session.save()
        session.say("The last runner was killed. What it left running has been ended, and its work is kept.", "notice")
    session.paperwork.honour_edits()
    session.paperwork.load_guidance()
    session.has_begun = True
    session.paperwork.archive_previous()
    transitions.reopen_for_call(job, session.call.retry)
    if not git and program():
        _shadow(session)
    transitions.start_job(job)
    session.store.hide_from_git()
    session.store.keep_spares_in(git.folder / "ralph/spares" if git else Path(session.runner.scratch, "spares"))
    if git:
        files.write(git.folder / "ralph/holder", str(session.folder.path))
    session.save()
    found = [check.label for check in detect(session.workspace)] if job.options.detects else []
    session.say(announcements.introduction(job, session.call, found))
    for notice in (*job.notices, *announcements.warnings(job)):
        session.say(notice, "notice")


def _shadow(session: Session) -> None:
    """Gives a plain folder snapshots too, unless it is so large that they would cost more than they are worth."""
    scratch, seen, size = Path(session.runner.scratch), 0, 0
    for parent, folders, names in os.walk(session.workspace):
        folders[:] = [name for name in folders if not is_cache(name)]
        seen += len(names)
        size += sum(sum(files.signature(Path(parent, name))[1:2]) for name in names)
        if seen > _MOST_SHADOWED_FILES or size > _MOST_SHADOWED_BYTES or scratch.parent == Path(parent):
            session.say("This folder is too large to watch without git, so the guard and --protect are off.", "notice")
            return
    scratch.mkdir(mode=0o700, exist_ok=True)
    session.tree = session.tree_in(
        shadow_repository(session.workspace, scratch / "shadow", session.supervisor.environment)
    )
    session.tree.commit_everything()


def _close(session: Session) -> None:
    job = session.job
    with contextlib.suppress(JobBlocked):
        recovery.release_worktrees(session)
    transitions.end_call(job, session.stop_reason)
    session.store.repair()
    session.store.drop_spares()
    session.paperwork.save_copy()
    write_reports(session.store, job)
    session.notifier.send("job_stopped", status=job.status, stop_reason=job.stop_reason, reason=job.blocked_reason)
