"""Noticing what the user has done with git: rebased, reverted or dropped commits, and a branch left behind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..git import history
from ..git.fates import Fates
from ..git.repository import Repository
from ..state import order, transitions
from ..state.job import Job
from ..state.records import Flag
from ..state.task import Task
from ..taskfile.project_files import ProjectFiles
from ..text import count, some


def notice_commits(job: Job, repository: Repository) -> list[str]:
    """Brings the tasks into line with the branch. Returns what is new to say."""
    landed = [task for task in job.tasks if task.all_commits]
    tip = repository.tip(job.options.branch) if landed and job.options.commit else ""
    if tip in ("", job.noticed_at):
        return []
    last_seen, job.noticed_at = job.noticed_at, tip
    job.base_commit = job.base_commit or _first_parent(landed, repository)
    log = history.messages(repository, job.base_commit, tip) if job.base_commit else {}
    _follow_rebase(job, log)
    own = {commit for task in job.tasks for commit in task.all_commits}
    if own == log.keys():
        return []
    fates, news = Fates(repository, tip, last_seen, log, own, ProjectFiles(job, repository.root).is_ralphs), []
    for task in landed:
        fate = fates.of(task.commits_in_effect)
        if (
            task.is_reverted
            and task.all_commits[-1] == task.revert_commit
            and fates.of(task.all_commits[-1:]) == "gone"
        ):
            task.commits, task.commits_taken_out = task.all_commits[:-1], 0
            transitions.accept(task)
            news.append(f"The revert of {task.id} was undone, so its work is back, unchecked.")
        elif fate == "gone":
            news.append(_note_gone(job, task))
        elif fate == "in doubt" and task.verified:
            news.append(f"Some of the work of {task.id} was reverted or rewritten, so it is no longer verified.")
            transitions.doubt(task)
            task.flag(Flag("rewritten", news[-1]))
    return news


def _first_parent(landed: list[Task], repository: Repository) -> str:
    """Format 1 did not note where the branch began."""
    first = min(landed, key=lambda task: task.runs[-1:]).all_commits[0]
    return repository.ask("rev-parse", "--quiet", "--verify", f"{first}^")


def _follow_rebase(job: Job, log: Mapping[str, str]) -> None:
    """Trailers tell which commits are now the task's."""
    by_task: dict[str, list[str]] = defaultdict(list)
    for commit, message in log.items():
        trailers = dict(line.partition(": ")[::2] for line in message.splitlines())
        if trailers.get("Ralph-Job") == job.id:
            by_task[trailers.get("Ralph-Task") or trailers.get("Ralph-Revert", "")].append(commit)
    for task in job.tasks:
        if task.all_commits and len(by_task[task.id]) == len(task.all_commits):
            renamed = dict(zip(task.all_commits, by_task[task.id]))
            task.commits, task.commit = tuple(renamed.values()), renamed.get(task.commit, task.commit)


def _note_gone(job: Job, task: Task) -> str:
    was_done, task.was_verified = task.status in ("completed", "partial"), None
    task.commits_taken_out = len(task.all_commits)
    finding = f"The work of {task.id} was reverted or dropped, and is no longer on {job.options.branch}."
    if was_done:
        transitions.take_out(task, "its work was reverted or dropped with git")
        if not job.over:
            transitions.reopen_gate(job.phases[-1])
    if dependents := order.dependents(job, task):
        finding += f" These depend on it: {some([each.id for each in dependents], 30)}."
    if was_done:
        task.flag(Flag("rewritten", finding))
    return finding


def notice_lag(job: Job, repository: Repository) -> None:
    branch, job.branch_notice = job.options.branch, ""
    tip = repository.tip(branch) if job.options.commit else ""
    base = tip and (job.base_branch or history.default_branch(repository))
    if base in ("", branch):
        return
    ref = history.newest_of(repository, base)
    name = ref.split("/", 2)[2]
    behind, is_merged = history.lag(repository, tip, ref)
    if is_merged and (tip != job.base_commit or history.is_by_ralph(repository, tip)):
        job.branch_notice = (
            f"The branch {branch} has been merged into {name}, and lacks {count(behind, 'commit')} of that. "
            f"To build on those, merge {name} into it, or delete it so that Ralph starts it afresh."
        )
    elif behind:
        job.branch_notice = (
            f"The branch {branch} is {count(behind, 'commit')} behind {name}, so tasks do not see that work. "
            f"To build on it, merge {name} into the branch, or rebase."
        )
