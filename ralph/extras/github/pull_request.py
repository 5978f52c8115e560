"""The report as the body of a pull request. Others read it, so it is built from what is safe to publish.

Reasons and most flags quote a check's output or name the user's files, so only their number is given.
"""

from __future__ import annotations

import re
from typing import Callable

from ...report import summary
from ...state.job import Job
from ...state.task import Task
from ...text import closing_nothing, count, one_line, some

_START, _END = "<!-- ralph: report -->", "<!-- ralph: end of report -->"
# GitHub takes 65,536, and the user may have written around the report.
_MOST_CHARACTERS = 55_000
_WORD_JOINER = "\u2060"

Scrub = Callable[[str], str]


def body(job: Job, scrub: Scrub) -> str:
    """`scrub` takes secrets, local paths and the names of the user's files out of a text."""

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
    details += [*summary.criteria_of(task), *([summary.proof_of(task)] if task.verified else [])]
    if task.gone_tests:
        details.append(f"Tests that are gone: {some(task.gone_tests)}.")
    details += [f"To check: {text}" for text in task.user_checks[:10]]
    declared = [flag.text for flag in task.flags if flag.kind == "declared"]
    details += [f"Flag: {flag}" for flag in declared[:10]]
    if others := len(task.flags) - len(declared[:10]):
        details.append(f"{count(others, 'flag')} in the author's own report.")
    return details


def _inert(text: str) -> str:
    """No markup, image or link, no mention of a person, and no word that closes an issue."""
    text = re.sub(r"[\\`*\[\]<>&|~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return closing_nothing(re.sub(r"@(?=\w)", f"@{_WORD_JOINER}", text))


def within(old_body: str, report: str) -> str:
    """What a person has written around the last report stays."""
    before, start, rest = old_body.partition(_START)
    if not start:
        return f"{old_body.rstrip()}\n\n{report}".lstrip()
    return before + report.rstrip("\n") + (rest.partition(_END)[2] or "\n")
