"""The report as the body of a pull request. Others read it, so it is built from what is safe to publish.

Reasons and most flags quote a check's output or name the user's files, so only their number is given.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable

from ..git import history
from ..git.repository import Repository
from ..report import summary
from ..report.details import criteria_of, proof_of
from ..state.job import Job
from ..state.task import Task
from ..system.paths import folders_above, slashed
from ..text import closing_nothing, count, one_line, some
from ..workspace.secrets import find_secrets, masked

_START, _END = "<!-- ralph: report -->", "<!-- ralph: end of report -->"
# GitHub takes 65,536, and the user may have written around the report.
_MOST_CHARACTERS = 55_000
_WORD_JOINER = "\u2060"
_ABSOLUTE_PATH = re.compile(r"""(?:(?<![\w./~-])|(?<=file://)|(?<=-[A-Z]))(~|/[\w.-]+)(?:/[^\s'"`,;:)]*)+(?<!\.)""")
_PATH_ON_A_DRIVE = re.compile(r"""(?<!\w)[A-Z]:[\\/][^\s'"`,;:)]*(?<!\.)""")
_SETTING = re.compile(r"""(\b[A-Z][A-Z0-9_]+=|--(?:token|password|secret|api-key)[= ])("[^"]*"|'[^']*'|\S+)""")

Scrub = Callable[[str], str]


def body(job: Job, scrub: Scrub) -> str:
    def published(text: str) -> str:
        return _inert(one_line(scrub(text), 600))

    done = (task for task in job.tasks if task.status == "completed" and task.commits_in_effect)
    closing = [f"Closes #{task.story.issue}" for task in done if task.story.issue]
    checks = [published(check.label) + ("" if check.enforced else " (never passed)") for check in job.shared_checks]
    head = [
        published(summary.alarm(job)),
        summary.outcome(job),
        published(summary.acceptance(job)),
        published(summary.totals(job)),
    ]
    if checks:
        head.append(f"Checks after every task: {'; '.join(checks)}")
    if job.unchecked_commits:
        head.append(f"Ralph did not make or check: {some([each[:12] for each in job.unchecked_commits], 30)}")
    whole = ["\n".join(_tasks(job, published, in_full)) for in_full in (True, False)]
    frame = "\n\n".join([*head, "\n".join(closing)])
    tasks = next((text for text in whole if len(frame) + len(text) < _MOST_CHARACTERS), "Too many tasks to list.")
    return "\n\n".join(filter(None, [_START, *head, tasks, "\n".join(closing), _END])) + "\n"


def _tasks(job: Job, published: Scrub, in_full: bool) -> list[str]:
    lines = []
    for verdict, tasks in summary.by_verdict(job).items():
        lines += [f"### {verdict.capitalize()} ({len(tasks)})", ""]
        for task in tasks:
            commits = " ".join(commit[:7] for commit in task.commits_in_effect)
            lines.append(f"- {published(task.label)}" + (f" ({commits})" if commits else ""))
            lines += [f"  - {published(detail)}" for detail in _details(task)] if in_full else []
        lines.append("")
    return lines[:-1]


def _details(task: Task) -> list[str]:
    if task.is_reverted:
        return ["Reverted."]
    if not task.commits_in_effect:
        return []
    details = [task.summary] if task.summary else []
    details += [*criteria_of(task), *([proof_of(task)] if task.verified else [])]
    if task.gone_tests:
        details.append(f"Tests that are gone: {some(task.gone_tests)}.")
    details += [f"To check: {text}" for text in task.user_checks[:10]]
    declared = [flag.text for flag in task.flags if flag.kind == "declared"]
    details += [f"Flag: {flag}" for flag in declared[:10]]
    if others := len(task.flags) - len(declared[:10]):
        details.append(f"{count(others, 'flag')} in the author's own report.")
    return details


def _inert(text: str) -> str:
    """Escapes the text, so that it has no markup, image or link, mentions nobody and closes no issue."""
    text = re.sub(r"[\\`*\[\]<>&|~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return closing_nothing(re.sub(r"@(?=\w)", f"@{_WORD_JOINER}", text))


def with_new_report(old_body: str, report: str) -> str:
    """Replaces the last report in a pull request's body. What a person has written around it stays."""
    before, start, rest = old_body.partition(_START)
    if not start:
        return f"{old_body.rstrip()}\n\n{report}".lstrip()
    return before + report.rstrip("\n") + (rest.partition(_END)[2] or "\n")


def scrubber(job: Job, repository: Repository) -> Scrub:
    """Returns a function that takes secrets, local paths and the names of the user's files out of a text."""
    names, secrets = _private_names(job, repository), find_secrets(Path(job.workspace_path), repository)
    folders = [job.state_directory_path, job.workspace_path, str(repository.root)]

    def scrub(text: str) -> str:
        text = masked(text, secrets)
        for name in sorted((name for name in names if name in text), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?:(?<=/)\S*|(?![\w-]|\.\w))", "(a local file)", text)
        for folder in (spelled for each in folders for spelled in (each, slashed(each))):
            text = text.replace(f"{folder}/", "").replace(folder + os.sep, "").replace(folder, ".")
        text = _PATH_ON_A_DRIVE.sub("(a local path)", text)
        return _SETTING.sub(r"\1...", _ABSOLUTE_PATH.sub(_without_local_path, text))

    return scrub


def _without_local_path(found: re.Match[str]) -> str:
    """A route such as /api/users is no path of this machine."""
    return "(a local path)" if found[1] == "~" or Path(found[1]).is_dir() else found[0]


def _private_names(job: Job, repository: Repository) -> set[str]:
    """The names of uncommitted and ignored files and folders, unless the branch shows them anyway."""

    def listed(*options: str) -> set[str]:
        rows = repository.ask(
            "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", *options
        )
        return {row[3:] for row in rows.split("\0") if row}

    uncommitted = listed("--untracked-files=all").union(job.users_files_seen)
    folders = {folder for path in uncommitted for folder in folders_above(path)}
    tracked = repository.ask("ls-tree", "-r", "-d", "-z", "--name-only", f"refs/heads/{job.options.branch}").split("\0")
    new_folders = folders.difference(f"{folder}/" for folder in (*tracked, "."))
    on_branch = history.differing(repository, job.base_commit, repository.tip(job.options.branch))
    private = (uncommitted | new_folders | listed("--untracked-files=normal", "--ignored")) - on_branch
    return private.union(map(os.path.basename, private)) - {"", *map(os.path.basename, on_branch)}
