"""A running job's task file and progress.txt. Ralph holds the text that counts, and merges in what others write.

The user may edit the task file at any time, in the checkout or by a commit to the job's branch. Of an agent's edits,
only notes and new stories count.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import Interrupted, RalphError
from ..state.folder import TASK_FILE_COPY, TASK_FILE_SEEN
from ..state.journal import Journal
from ..state.records import Flag, Request, WorkResult
from ..state.task import Task
from ..system import files
from ..text import count, some
from ..workspace.checkout import Branch
from ..workspace.secrets import masked
from ..workspace.storage import KeptFiles
from ..workspace.workspaces import Workspaces
from . import adopt, editing
from .edits import accept_edits
from .entries import TaskFile
from .merging import merge_edit
from .progress_file import ProgressFile, archive_previous_job
from .project_files import ProjectFiles
from .read import parse_task_file, with_ticks, without_ticks

# A `git switch` changes the file before it changes HEAD, and an editor may save in two steps.
_SETTLING_SECONDS = 0.2
_HOW_TO_MERGE = "The branch's {} gets your edits to it, and the ticks. If it conflicts in a merge, take the branch's."


class Edits(NamedTuple):
    """What the user has changed, merged and not yet taken."""

    text: str
    seen: str  # the checkout's file
    signature: files.Signature
    seen_on: str | None = None
    tip: str = ""
    has_clashed: bool = False
    is_beside_the_branch: bool = False  # the checkout's file has changed, and is not the branch's


async def open_job_files(journal: Journal, paths: ProjectFiles, workspaces: Workspaces) -> JobFiles:
    """Finds out which of the two files the job's commits have: a tracked task file, and the progress.txt beside it."""
    branch = workspaces.branch
    name, commits_progress = "", False
    if branch and paths.task_file:
        name, checkout = paths.from_root(paths.task_file), branch.checkout
        if await checkout.tracks(paths.task_file) or await checkout.trees.read_file(await branch.look(), name):
            commits_progress = bool(paths.json_folder) and not await checkout.ignores(paths.progress)
        else:
            name = ""
    if journal.job.options.worktree and not commits_progress:
        paths.keep_progress_in_the_job_folder()
    progress = ProgressFile(journal, paths, branch if commits_progress else None)
    return JobFiles(journal, paths, workspaces, name, progress)


class JobFiles:
    """In a job without a task file, only progress.txt is kept, and the other methods do nothing."""

    def __init__(
        self, journal: Journal, paths: ProjectFiles, workspaces: Workspaces, name: str, progress: ProgressFile
    ) -> None:
        self.paths = paths
        self.progress = progress
        self.path = paths.task_file
        self.name = name  # the task file's path in the repository, if the job's commits have it
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._branch = workspaces.branch
        self._copy = journal.folder.path / TASK_FILE_COPY
        self._seen_copy = journal.folder.path / TASK_FILE_SEEN
        self._accepted: TaskFile | None = None
        self._signature: files.Signature | None = None  # of the checkout's file when it was last read
        self._is_published = False

    def text(self, done: Task | None = None) -> str:
        """As it was last accepted, with Ralph's ticks since, and one for the task that is about to land."""
        assert self.path
        if self._accepted is None:
            self._accepted = self._parse(files.read_user_text(self._copy if self._copy.exists() else self.path))
        return with_ticks(self._accepted, [task.story.key for task in self._job.tasks if task.ticked or task is done])

    def _text_without_tick(self, task: Task) -> str:
        return without_ticks(self._parse(self.text()), [task.story.key])

    def _parse(self, text: str) -> TaskFile:
        assert self.path
        return parse_task_file(text, self.path, self._job.file_tag)

    def _accept(self, text: str, ids_hold: bool = False) -> None:
        self._accepted, self._is_published = self._parse(text), False
        adopt.adopt(self._job, self._accepted, ids_hold)
        self._journal.store.hold(self._copy, text)

    def save_copy(self) -> None:
        if self._accepted:
            self._journal.store.hold(self._copy, self.text())

    # The user's edits

    @property
    def has_user_edits(self) -> bool:
        if not self.path:
            return False
        has_moved = bool(self.name and self._branch and self._branch.tip != self._job.branch_read_at)
        return has_moved or files.signature(self.path) != self._signature

    @property
    def _seen(self) -> str:
        return files.read_user_text(self._seen_copy) if self._seen_copy.exists() else self.text()

    @property
    def is_as_seen(self) -> bool:
        """Whether the checkout's file has nothing that Ralph's text lacks."""
        return self.path is not None and _read(self.path) == self._seen

    async def _read_edits(self, is_settled: bool = False) -> Edits | None:
        """None if the file is changing just now. Raises RalphError if it cannot be read."""
        assert self.path
        signature = files.signature(self.path)
        if not is_settled and signature != self._signature:
            await asyncio.sleep(_SETTLING_SECONDS)
        edits, counts = Edits(self.text(), self._seen, signature), True
        if self.name and self._branch:
            edits, counts = await self._with_commits(self._branch, edits)
        if counts and (edited := files.read_user_text(self.path)) != edits.seen:
            is_beside = bool(self.name) and edits.seen_on != self._job.options.branch
            if not is_beside or self._parse(edited).branch == self._job.file_branch:  # else it is another job's
                edits = self._merged(edits, edits.seen, edited)._replace(seen=edited, is_beside_the_branch=is_beside)
        return edits if files.signature(self.path) == signature else None

    async def _with_commits(self, branch: Branch, edits: Edits) -> tuple[Edits, bool]:
        """Also returns whether the checkout's file counts: on some other branch it is not this job's."""
        job, tip = self._job, await branch.refresh()
        seen_on = branch.checkout.branch
        has_switched = seen_on != job.task_file_seen_on
        # While the checkout stays on the job's branch, its file has all that is committed there.
        if tip != job.branch_read_at and (has_switched or not branch.is_checked_out):
            new = await self._text_at(branch, tip)
            first = new if job.last_edit_id else edits.text
            old = await self._text_at(branch, job.branch_read_at) if job.branch_read_at else first
            edits = self._merged(edits, old, new) if old and new and old != new else edits
        if has_switched:
            fork = await branch.checkout.git.ask("merge-base", "HEAD", tip)
            edits = edits._replace(seen=await self._text_at(branch, fork) or edits.seen)
        is_beside = seen_on in (job.base_branch, job.side_branch or None) and bool(edits.signature)
        return edits._replace(seen_on=seen_on, tip=tip), branch.is_checked_out or is_beside

    async def _text_at(self, branch: Branch, commit: str) -> str:
        return (await branch.checkout.trees.read_file(commit, self.name) or b"").decode(errors="replace")

    def _merged(self, edits: Edits, old: str, new: str) -> Edits:
        """If a story was changed in two places, the newer change wins."""
        assert self.path
        edited = self._parse(new)
        try:
            return edits._replace(text=merge_edit(old, new, edits.text, self.path, self._job.file_tag))
        except RalphError:
            return edits._replace(text=with_ticks(edited, self._parse(edits.text).done_keys()), has_clashed=True)

    def _take(self, edits: Edits) -> None:
        assert self.path
        if edits.has_clashed:
            self.save_copy()
            copy = KeptFiles(self._journal.folder.path / "kept", self._journal.store.keep).keep(
                self.path.name, self._copy
            )
            self._journal.flag(
                None, Flag("kept", f"Your edit to {self.path.name} has replaced an earlier one, which is kept: {copy}.")
            )
        if edits.is_beside_the_branch:
            self._journal.remark(_HOW_TO_MERGE.format(self.path.name))
        if edits.text != self.text() or self._signature is None:
            self._accept(edits.text)
        self._job.task_file_seen_on, self._job.branch_read_at = edits.seen_on, edits.tip
        self._journal.save()
        self._journal.store.hold(self._seen_copy, edits.seen)
        self._signature, self._is_published = edits.signature, False

    def _pass_over(self) -> None:
        """The file is unreadable just now, so the job goes on with the last good version."""
        assert self.path
        self._signature = files.signature(self.path)
        if self.name and self._branch:
            self._job.branch_read_at = self._branch.tip

    async def take_user_edits(self) -> None:
        """For when no step is in flight."""
        while self.has_user_edits:
            if edits := await self._read_edits(is_settled=True):
                self._take(edits)

    async def follow_user_edits(self, make_way: Callable[[list[Task]], bool]) -> bool:
        """Takes in the user's edits while steps are in flight. Returns False while that has to wait.

        `make_way` gets the tasks that an edit changes, and says whether their steps have ended.
        """
        try:
            if self.has_user_edits:
                edits = await self._read_edits(is_settled=self._job.is_in_place)
                if not (edits and make_way(editing.changed_tasks(self._job, self.text(), edits.text))):
                    return False
                self._take(edits)
            await self._publish()
        except Interrupted:
            pass
        except RalphError:
            self._pass_over()
        return True

    async def apply_edit(self, request: Request) -> None:
        """Applies a `ralph edit` to the task file, or to the plan of a job that has none."""
        if not self.path:
            editing.take_plan(self._job, request)
            return
        await self.undo_edits_in_place(None)
        self._accept(merge_edit(request.original, request.text, self.text(), self.path, self._job.file_tag), True)

    # Commits

    async def texts_for_task(self, task: Task, result: WorkResult) -> dict[str, bytes]:
        """Returns the files for a task's commit, by their paths in the repository. An empty one is to be removed."""
        texts = {}
        moved_to, _ = await self._find_move(task)
        if moved_to and self.name:
            texts[self.name] = b""
        if name := moved_to or self.name:
            done = task if result.status == "completed" and task.story.origin == "file" else None
            texts[name] = files.to_bytes(self.text(done))
        if self.progress.name:
            texts[self.progress.name] = await self.progress.text_for_commit(task, result)
        return texts

    def texts_for_revert(self, task: Task) -> dict[str, bytes]:
        return {self.name: files.to_bytes(self._text_without_tick(task))} if self.name else {}

    async def texts_missing_from(self, commit: str) -> dict[str, bytes]:
        """Returns the task file if an edit or a tick came after this commit."""
        await self.take_user_edits()
        if not (self.name and self._branch):
            return {}
        text = files.to_bytes(self.text())
        return {} if await self._branch.checkout.trees.read_file(commit, self.name) == text else {self.name: text}

    async def texts_in(self, commit: str) -> dict[str, bytes]:
        assert self._workspaces
        names = filter(None, [self.name, self.progress.name])
        return {name: await self._workspaces.trees.read_file(commit, name) or b"" for name in names}

    def expendable(self, texts: Mapping[str, bytes]) -> list[str]:
        """Returns the checkout's files that these texts may replace, since they have all that the user wrote."""
        log = self.progress.name
        found = {self.name: self.is_as_seen, log: self.progress.is_contained_in(texts.get(log, b""))}
        return [name for name in texts if found.get(name, self._job.is_in_place)]  # in place, a plan has moved already

    async def note_landed(self, task: Task, result: WorkResult) -> None:
        """Ticks a task whose work has arrived, and follows the task file if the task has moved it."""
        moved_to, agents_version = await self._find_move(task)
        if not self.progress.name:
            self.progress.add(task, result.status, result)
        if result.status == "completed" and task.story.origin == "file":
            self._tick(task)
        if moved_to:
            self._keep(agents_version, task)
            self.paths.move_task_file(self._job, self.paths.root / moved_to)
            self._follow_move(task, self.paths.root / moved_to, moved_to if self._branch else "")
            self._journal.remark(f"{task.id} moved the task file to {moved_to}.")

    async def _find_move(self, task: Task) -> tuple[str, bytes]:
        """Returns the path and text of a Markdown file that the task's agent added in place of the task file."""
        if not (task.work and self._removals_by(task)):
            return "", b""
        trees = self._workspaces.trees
        changes = await trees.changes(task.work.base, task.work.commit)
        added = {path: new for path, old, new in changes if not old and path.lower().endswith((".md", ".markdown"))}
        contents = await trees.contents(added.values())
        copies = ((path, contents[new]) for path, new in added.items() if self._has_same_stories(contents[new]))
        return next(copies, ("", b""))

    def archive_previous_job(self) -> None:
        if self._job.archive_from and not self._job.options.worktree:
            archive_previous_job(self._journal, self.paths)
        self._job.archive_from = ""

    # Ralph's ticks

    async def write_ticks(self) -> None:
        """Brings the checkout's task file up to date with what is done."""
        self._settle_ticks()
        await self._publish()

    def _tick(self, task: Task) -> None:
        task.ticked, self._is_published = True, False

    def _settle_ticks(self) -> None:
        """Ticks what the user has declared done, and unticks what they have reverted."""
        for task in [task for task in self._job.tasks if task.settled_by == "user" and task.story.origin == "file"]:
            if task.status == "completed" and not task.ticked:
                self._tick(task)
            elif task.tick_is_stale and not task.commits_in_effect:
                self._accept(self._text_without_tick(task), ids_hold=True)

    async def _publish(self) -> None:
        """Writes the text to the checkout's file, unless that is another branch's or has edits yet to be read."""
        if not self.path or self._is_published:
            return
        text, self._is_published = self.text(), True
        if self.name and self._branch and self._job.task_file_seen_on != self._branch.name:
            return
        if _read(self.path) != text:
            if self.name and self._branch and await self._branch.look() and not self._branch.is_checked_out:
                return
            if not self.is_as_seen:
                return
            self._journal.save()
            files.rewrite(self.path, text)
        self._signature = files.signature(self.path)
        self._journal.store.hold(self._seen_copy, text)

    # An agent's edits

    def take_agent_edits(self, path: Path, given: str, task: Task | None) -> None:
        """`path` is the file that the agent had, with the text `given`."""
        assert self.path
        job, edited = self._job, _read(path)
        if edited == given:
            return
        edited = masked(edited, {value: name for value, name in self._journal.secrets.items() if value not in given})
        own_key = task.story.key if task else ""
        accepted = accept_edits(given, edited, self.path, job.file_tag, job.room_for_tasks, own_key)
        try:
            text = merge_edit(given, self.text(), accepted.text, self.path, job.file_tag)
        except RalphError:
            text, accepted = self.text(), accepted._replace(undone=["it was changed meanwhile"], added_count=0)
        if accepted.text != edited or accepted.undone:
            copies = (str(self._keep(path.read_bytes(), task)),) if path.is_file() else ()
            kept = f"; the edited file is kept as {copies[0]}" if copies else ""
            message = f"Edits to {path.name} during the run were undone ({some(accepted.undone or ['a tick'])}){kept}."
            if task and accepted.undone:
                self._journal.flag(task, Flag("kept" if copies else "left_out", message, (path.name,)))
            else:
                self._journal.say(message, "notice")
        self._accept(accepted.text if given == self.text() and accepted.text != edited else text)
        job.note_added(accepted.added_count, accepted.refused_titles)
        if accepted.added_count:
            self._journal.say(f"Accepted {count(accepted.added_count, 'new task')} from {path.name}.", "notice")

    def _removals_by(self, task: Task) -> list[Flag]:
        """The flags that say that its agent removed the file. Any other edit that was undone has a kept copy."""
        return [flag for flag in task.flags if self.path and (flag.kind, flag.paths) == ("left_out", (self.path.name,))]

    def _has_same_stories(self, content: bytes) -> bool:
        try:
            return set(self._parse(content.decode(errors="replace")).by_key()) == set(self._parse(self.text()).by_key())
        except RalphError:
            return False

    def _follow_move(self, task: Task, path: Path, name: str) -> None:
        """That task has landed. Where git tracked the file, its commit has removed the old one."""
        assert self.path
        if not self.name and self.is_as_seen:
            files.rewrite(self.path, self.text())
            if path.exists():  # with --worktree, only the branch has it
                files.unlink(self.path)
        task.flags = tuple(flag for flag in task.flags if flag not in self._removals_by(task))
        self.path, self.name, self._is_published = path, name, False
        self._journal.store.hold(self._seen_copy, _read(path))

    async def undo_edits_in_place(self, task: Task | None) -> None:
        """After a step in the user's folder, where their edits cannot be told from an agent's."""
        if not (self.path and self._job.has_unchecked_edits):
            return
        if _read(self.path) != self.text():
            if self.name and self._branch and await self._branch.look() and not self._branch.is_checked_out:
                return
            self.take_agent_edits(self.path, self.text(), task)
            files.rewrite(self.path, self.text())
            self._journal.store.hold(self._seen_copy, self.text())
            self._signature = files.signature(self.path)

    def _keep(self, content: bytes, task: Task | None) -> Path:
        """Copies a version that does not count into the run's folder."""
        assert self.path
        journal, name = self._journal, self.path.name
        run_id = task.runs[-1] if task and task.runs else journal.job.last_run_id
        folder = journal.folder.run(run_id) if run_id else journal.folder.path
        names = itertools.chain([f"edited-{name}"], (f"edited-{number}-{name}" for number in itertools.count(1)))
        copy = next(folder / each for each in names if not (folder / each).exists())
        journal.store.record(copy, content)
        return copy


def _read(path: Path) -> str:
    """Empty if it is gone or is no text."""
    try:
        return files.read_user_text(path)
    except RalphError:
        return ""
