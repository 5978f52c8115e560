"""What the user has changed in a running job's task file: in their checkout, or by commits to the job's branch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..errors import RalphError
from ..state.job import Job
from ..system import files
from ..workspace.checkout import Branch
from .edits import merge_edit
from .entries import TaskFile
from .read import parse_task_file, with_ticks


@dataclass
class UserEdit:
    """Starts as Ralph's own text, into which each change is merged. Nothing counts until `JobFiles` accepts it."""

    job: Job
    path: Path
    text: str
    seen: str  # the version of the checkout's file that `text` includes
    signature: files.Signature  # of that file
    seen_on: str | None = None  # the branch that the checkout was on
    tip: str = ""  # of the job's branch
    has_clashed: bool = False

    async def add_commits(self, branch: Branch, name: str) -> None:
        """Adds what the user has committed to the job's branch, where the file has that name."""

        async def text_at(commit: str) -> str:
            return (await branch.checkout.trees.read_file(commit, name) or b"").decode(errors="replace")

        job = self.job
        self.tip, self.seen_on = await branch.refresh(), branch.checkout.branch
        has_switched = self.seen_on != job.task_file_seen_on
        # While the checkout stays on the job's branch, its file has all that is committed there.
        if self.tip != job.branch_read_at and (has_switched or not branch.is_checked_out):
            new = await text_at(self.tip)
            first = new if job.last_edit_id else self.text
            old = await text_at(job.branch_read_at) if job.branch_read_at else first
            if old and new and old != new:
                self._add_change(old, new)
        if has_switched:
            fork = await branch.checkout.git.ask("merge-base", "HEAD", self.tip)
            self.seen = await text_at(fork) or self.seen

    def add_checkout(self, branch: Branch | None) -> None:
        """Adds the edits to the checkout's file. `branch` is the job's, if its commits have the file."""
        job, is_elsewhere = self.job, branch is not None and not branch.is_checked_out
        # The file also counts on the branch that the job began from, unless it has become another job's there.
        if is_elsewhere and not (self.signature and self.seen_on in (job.base_branch, job.side_branch or None)):
            return
        edited = files.read_user_text(self.path)
        if edited != self.seen and not (is_elsewhere and self._parse(edited).branch != job.file_branch):
            self._add_change(self.seen, edited)
            self.seen = edited

    def _add_change(self, old: str, new: str) -> None:
        """If the change clashes with an earlier one, the whole of `new` replaces the text, which keeps its ticks."""
        edited = self._parse(new)
        try:
            self.text = merge_edit(old, new, self.text, self.path, self.job.file_tag)
        except RalphError:
            self.text, self.has_clashed = with_ticks(edited, self._parse(self.text).done_keys()), True

    def _parse(self, text: str) -> TaskFile:
        return parse_task_file(text, self.path, self.job.file_tag)
