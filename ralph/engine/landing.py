"""Landing verified work: the tick, the progress entry and the commit, as one recoverable transition."""

from __future__ import annotations

import re
import tempfile
import textwrap
import time

from ..model.errors import JobBlocked
from ..model.job import Task
from ..model.records import Baseline, CheckResult, Landing
from ..model.story import Story
from ..model.text import one_line, printable, some, unique
from ..system import files
from ..system.git import Git, GitError
from ..system.snapshots import Tree
from . import shelf, transitions
from .session import Session
from .site import Site

_COMMIT_REPORT = re.compile(r"\[\S+ ([0-9a-f]{40})\] .*(?:(?s:.*?)\n( \d+ files? changed.*))?")


async def land(site: Site, landing: Landing) -> CheckResult | None:
    """Returns a pre-commit hook's refusal, if that is why the work did not land."""
    session, task, tree = site.session, site.task, site.session.tree
    session.paperwork.sift_edits(task)
    if landing.onto and (shared := sorted({c.path for c in landing.onto.dirty} & {c.path for c in task.changes})):
        landing = landing._replace(
            flags=(*landing.flags, f"Committed with your uncommitted edits in it: {some(shared)}.")
        )
    task.landing = landing
    session.save()
    _do_paperwork(session, task, landing)
    if not (tree and landing.onto):
        conclude(session, task)
        return None
    session.paperwork.frozen = True
    try:
        if site.is_worktree:
            tree.put({change.path: change.new for change in task.changes})
        attempt = await _commit(session, tree, landing.onto, task, landing)
    except GitError as error:
        attempt = CheckResult("git commit", False, str(error))
    session.paperwork.frozen = False
    session.paperwork.sift_edits(task)
    if conclude(session, task, attempt.output_tail if attempt.passed else None):
        return None
    session.scheduler.raise_if_interrupted()
    if attempt.command == "git commit":
        raise JobBlocked(
            f"git refused to commit {task.id}: {one_line(attempt.output_tail[-500:], 500).rstrip('.')}. "
            "The work is kept. Fix the hook, signing or repository, then resume."
        )
    return attempt


def _do_paperwork(session: Session, task: Task, landing: Landing) -> None:
    session.paperwork.log_progress(task, landing.result.status, landing.result)
    if task.story.origin == "file" and landing.result.status == "completed":
        task.ticked = True
        session.paperwork.write_ticks()


def _trailers(session: Session, task: Task, landing: Landing) -> list[str]:
    return [f"Ralph-Job: {session.job.id}", f"Ralph-Task: {task.id}", f"Ralph-Run: {landing.run_id}"]


async def _commit(session: Session, tree: Tree, onto: Baseline, task: Task, landing: Landing) -> CheckResult:
    git, own_files = tree.git, session.paperwork.committed_files
    # Once git knows Ralph's own files, the commit can stage them itself, which saves a process.
    included = [f":(literal){path}" for path in own_files if session.has_committed]
    tree.prepare_commit(onto, task.changes, () if included else own_files)
    # A partial task's work has its commit already, so closing it only records the tick.
    subject = f"chore: close {task.id}" if task.awaits_follow_ups else f"feat: {task.label}"
    body = textwrap.fill(one_line(landing.result.summary, 2000), 72)
    message = "\n\n".join((subject, body, "\n".join(_trailers(session, task, landing))))
    # git writes this only after the pre-commit hook, which tells that hook's refusal from any other.
    edited_message = git.folder / "COMMIT_EDITMSG"
    edited_message.unlink(missing_ok=True)
    options = [
        "--allow-empty",
        "--cleanup=whitespace",
        "--file=-",
        *(["--include", "--", *included] if included else []),
    ]
    argv = git.argv("-c", "core.abbrev=40", "commit", *options, hooks=True)
    env = {**git.identity, "GIT_INDEX_FILE": str(tree.commit_index), "GIT_EDITOR": ":"}
    session.doing("committing")
    with tempfile.TemporaryFile(dir=git.folder) as stdin, tempfile.TemporaryFile(dir=git.folder) as log:
        stdin.write(files.to_bytes(message))
        stdin.seek(0)
        ended = await session.supervisor.run(argv, git.root, env, (stdin, log, log), session.options.check_timeout)
        output = printable(files.tail(log)).strip() + ("\nIt timed out." if ended.ended_for == "timeout" else "")
    by_hook = ended.code != 128 and not edited_message.exists() and "pre-commit" in git.hooks()
    return CheckResult("pre-commit hook" if by_hook else "git commit", ended.code == 0, output, ended.code)


def conclude(session: Session, task: Task, report: str | None = None) -> bool:
    """Finishes a landing if its commit exists, and takes it back otherwise. Recovery comes here too.

    `report` is what a `git commit` that succeeded has printed.
    """
    landing, tree = task.landing, session.tree
    assert landing
    if tree and (onto := landing.onto):
        git, paths = tree.git, {*(change.path for change in task.changes), *session.paperwork.committed_files}
        # A hook may print anything, change files, or amend the commit.
        stated = None if git.hooks() or len(onto.head) != 40 else _COMMIT_REPORT.match(report or "")
        trailers = _trailers(session, task, landing) if report is None else []
        commit, diff_stat = (stated[1], stated[2] or "") if stated else _find_commit(git, onto, trailers)
        if not commit:
            _take_back(session, tree, task, onto)
            return False
        if report is not None or git.commit_of("HEAD") == commit:
            if not stated and tree.amend_without_extras(onto, paths):
                commit, diff_stat = _find_commit(git, onto, trailers)
            tree.finish_commit(onto, paths)
            session.has_committed, session.last_commit = report is not None, commit
            session.built_on.add(onto.head)
        if stated and onto is task.baseline and tree.latest and not tree.latest.passed_over:
            dirty, staged = (tuple(c for c in changes if c.path not in paths) for changes in (onto.dirty, onto.staged))
            after = Baseline(onto.root, commit, onto.branch, dirty, staged, tuple(tree.latest.ignored))
            session.after_commit = after, session.supervisor.started, time.monotonic()
        if not task.awaits_follow_ups:
            task.commit, task.diff_stat = commit, diff_stat.strip()
    _complete(session, task, landing)
    return True


def _find_commit(git: Git, onto: Baseline, trailers: list[str]) -> tuple[str, str]:
    """The newest one since `onto` that has these trailers, and its diff stat."""
    options = ("-1", "--format=%H", "--shortstat", "--no-show-signature", "--fixed-strings", "--all-match")
    search = (f"--grep={trailer}" for trailer in trailers)
    commit, _, stat = git.run("log", *options, *search, f"{onto.head}..refs/heads/{onto.branch}", "--").partition("\n")
    return commit, stat


def resume_landing(session: Session, task: Task) -> None:
    """After a kill. Without a commit to make, the saved intent was the transition itself."""
    landing = task.landing
    task.ticked = False
    if landing and conclude(session, task):
        if not landing.onto:
            session.paperwork.log_progress(task, landing.result.status, landing.result)
        task.ticked = task.story.origin == "file" and task.status == "completed"


def _take_back(session: Session, tree: Tree, task: Task, onto: Baseline) -> None:
    if task.baseline and task.baseline.root != onto.root:
        users = {change.path: change.new for change in onto.dirty}
        tree.put({change.path: users.get(change.path, change.old) for change in task.changes})
    session.paperwork.withdraw_progress(task)
    if task.ticked:
        task.ticked = False
        session.paperwork.write_ticks()
    task.landing = None


def _complete(session: Session, task: Task, landing: Landing) -> None:
    job, result = session.job, landing.result
    transitions.land(task, result, landing.verified)
    task.flag(*landing.flags)
    task.has_changed_files |= bool(task.changes)
    for parent in (other for other in job.tasks if other.id == task.story.parent_id) if task.story.parent_id else ():
        parent.has_changed_files |= task.has_changed_files
    detected = {check.detected_as: check for check in (*(job.detected_checks or ()), *task.gained_checks)}
    job.detected_checks = tuple(check for kind, check in detected.items() if kind)
    wanted = unique(result.follow_up_tasks)
    for text in wanted[: job.spare_tasks]:
        story = Story(
            job.free_task_id(),
            one_line(text),
            task.story.phase_id,
            "follow_up",
            task.id,
            "" if text == one_line(text) else text,
            priority=task.story.priority,
            wave=task.story.wave,
        )
        job.tasks.append(Task(story))
    job.refused_tasks = unique((*job.refused_tasks, *wanted[job.spare_tasks :]))
    job.spare_tasks = max(0, job.spare_tasks - len(wanted))
    if task.parked_ref and session.git:
        session.git.ask("update-ref", "-d", task.parked_ref)
    shelf.vacate(session, task)
    task.changes, task.gained_checks, task.landing, task.shelved = (), (), None, False
    task.parked_ref = task.last_failure = task.reason = ""
