"""What the user has done to a job's branch with git, and what that means for its tasks.

A task stays verified only while all its commits are on the branch, and none is reverted. It counts as skipped once
nothing of its work is left. Readers such as `ralph status` apply the same rule, without saving the result.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..state import schedule, transitions
from ..state.job import Job
from ..state.records import Flag
from ..state.task import Task
from ..text import count, some
from . import history
from .repository import Repository


def notice_commits(job: Job, repository: Repository) -> list[str]:
    """Brings the tasks into line with the branch, and returns a sentence on each that has changed."""
    landed = [task for task in job.tasks if task.commits_in_effect]
    tip = repository.tip(job.options.branch) if landed and job.options.commit else ""
    if not tip:
        return []
    log = _messages_since_base(job, repository, tip)
    reverted = _reverted(log)
    reverted.update([new for old, new in _follow_rebase(job, log).items() if old in reverted])
    undone = _undone_tasks(job, repository, log, tip)
    news = []
    for task in landed:
        commits = task.commits_in_effect
        lost = [commit for commit in commits if commit in reverted or commit not in log]
        if task in undone or reverted.issuperset(commits):
            news.append(_note_gone(job, task))
        elif lost:
            news.append(_note_rewritten(task, lost))
    return news


def _messages_since_base(job: Job, repository: Repository, tip: str) -> dict[str, str]:
    if job.base_commit.endswith("^"):  # the migration, which cannot call git, names it as a commit's parent
        job.base_commit = repository.ask("rev-parse", "--verify", job.base_commit) or job.base_commit
    return history.messages(repository, job.base_commit, tip)


def _reverted(log: Mapping[str, str]) -> set[str]:
    """Returns the commits that a later one says it reverts, unless that one is reverted in turn."""
    found = set[str]()
    for commit, message in reversed(list(log.items())):
        if commit not in found:
            for name in re.findall(r"^This reverts commit ([0-9a-f]{7,64})", message, re.MULTILINE):
                found.update([name, *(other for other in log if other.startswith(name))])
    return found


def _follow_rebase(job: Job, log: Mapping[str, str]) -> dict[str, str]:
    """Finds each task's commits again by their trailers. Returns the new ids by the old."""
    by_task = defaultdict(list)
    for commit, message in log.items():
        owners = re.findall(r"^Ralph-Job: (.*)\nRalph-(?:Task|Revert): (.*)", message, re.MULTILINE)
        if len(owners) == 1:  # a squash has several
            by_task[owners[0]].append(commit)
    renamed: dict[str, str] = {}
    for task in job.tasks:
        found = by_task[job.id, task.id]
        if len(found) == len(task.commits):
            renamed.update(zip(task.commits, found))
            task.commits = tuple(found)
            task.commit = renamed.get(task.commit, task.commit)
            task.lost_commits = tuple(renamed[commit] for commit in task.lost_commits)
    return renamed


def _undone_tasks(job: Job, repository: Repository, log: Mapping[str, str], tip: str) -> list[Task]:
    """Returns the tasks whose files are all as they were before, unless it was a later task that made them so."""
    own = {commit for task in job.tasks for commit in task.commits}
    if own == log.keys():
        return []
    changed_by_others = set().union(*history.paths_of(repository, log.keys() - own, "--find-renames").values())
    changed_by, records = history.paths_of(repository, own), _record_paths(job, repository)
    undone = []
    for task in job.tasks:
        commits = task.commits_in_effect
        paths = {path for commit in commits for path in changed_by.get(commit, ())} - records
        is_suspect = paths and (paths & changed_by_others or set(commits) - log.keys())
        if is_suspect and paths.isdisjoint(history.differing(repository, f"{commits[0]}^", tip)):
            undone.append(task)
    return undone


def _record_paths(job: Job, repository: Repository) -> set[str]:
    """Returns the task file and the progress log, which are in a task's commit without being its work."""
    task_files = map(Path, (job.options.tasks, job.source_path or job.options.tasks) if job.options.tasks else ())
    return {repository.relative(path) for each in task_files for path in (each, each.with_name("progress.txt"))}


def _note_gone(job: Job, task: Task) -> str:
    finding = f"The work of {task.id} was reverted or dropped, and is no longer on {job.options.branch}."
    if dependents := schedule.dependents(job, task):
        finding += f" These depend on it: {some([each.id for each in dependents], 30)}."
    transitions.lose_commits(task, task.commits_in_effect)
    if task.status in ("completed", "partial"):
        transitions.take_out(task, "its work was reverted or dropped with git")
        task.flag(Flag(finding))
        if not job.over:
            transitions.reopen_gate(job.phases[-1])
    return finding


def _note_rewritten(task: Task, lost: Sequence[str]) -> str:
    finding = f"A commit of {task.id} was reverted, squashed or dropped, so the task is no longer verified."
    transitions.lose_commits(task, lost)
    task.flag(Flag(finding))
    return finding


def notice_lag(job: Job, repository: Repository) -> None:
    """Notes in the job if its branch lacks commits of the one that it began from."""
    branch, job.branch_notice = job.options.branch, ""
    tip = repository.tip(branch) if job.options.commit else ""
    base = tip and (job.base_branch or history.default_branch(repository))
    if base in ("", branch):
        return
    ref = history.newest_of(repository, base)
    name = ref.split("/", 2)[2]
    if behind := int(repository.ask("rev-list", "--count", f"{tip}..{ref}", "--") or 0):
        job.branch_notice = (
            f"The branch {branch} is {count(behind, 'commit')} behind {name}, so tasks do not see that work. "
            f"To build on it, merge {name} into the branch. If the branch has been merged, you can delete it instead."
        )
