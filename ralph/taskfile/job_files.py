"""A running job's task file and progress.txt. Ralph holds the text that counts, and merges in what others write.

The user may edit the task file at any time, in the checkout or by a commit to the job's branch. Of an agent's edits,
only notes and new stories count.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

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
from . import editing
from .adopt import adopt
from .edits import accept_edits, merge_edit
from .entries import TaskFile
from .project_files import ProgressFile, ProjectFiles, archive_previous_job
from .read import parse_task_file, with_ticks, without_ticks
from .user_edit import UserEdit

# A `git switch` changes the file before it changes HEAD, and an editor may save in two steps.
_SETTLING_SECONDS = 0.2


async def open_job_files(journal: Journal, paths: ProjectFiles, workspaces: Workspaces) -> JobFiles:
    """Finds out which of the two files the job's commits have: a tracked task file, and the progress.txt beside it."""
    branch = workspaces.branch
    name, commits_progress = "", False
    if branch and paths.task_file:
        name, repository = paths.from_root(paths.task_file), branch.checkout.git.repository
        if repository.tracks(paths.task_file) or await branch.checkout.trees.read_file(await branch.look(), name):
            commits_progress = bool(paths.json_folder) and not repository.ignores(paths.progress)
        else:
            name = ""
    if journal.job.options.worktree and not commits_progress:
        paths.keep_progress_in_the_job_folder()
    progress = ProgressFile(journal, paths, branch if commits_progress else None)
    return JobFiles(journal, paths, workspaces, name, progress)


class JobFiles:
    """The job folder holds two copies of the task file: the accepted text, and the checkout's as it was last seen.

    The difference between the second and the checkout's file is the user's edit. A job may have no task file.
    """

    def __init__(
        self, journal: Journal, paths: ProjectFiles, workspaces: Workspaces, name: str, progress: ProgressFile
    ) -> None:
        self.paths = paths
        self.progress = progress
        self.name = name  # the task file's path in the repository, if the job's commits have it
        self._journal = journal
        self._job = journal.job
        self._workspaces = workspaces
        self._accepted_copy = journal.folder.path / TASK_FILE_COPY
        self._seen_copy = journal.folder.path / TASK_FILE_SEEN
        self._accepted: TaskFile | None = None
        self._signature: files.Signature | None = None  # of the checkout's file when it was last read
        self._is_written = False

    def text(self, done: Task | None = None) -> str:
        """Returns the accepted text with Ralph's ticks since, and with one for `done`, which is about to land."""
        if self._accepted is None:
            source = self._accepted_copy if self._accepted_copy.exists() else self._path
            self._accepted = self._parse(files.read_user_text(source))
        return with_ticks(self._accepted, [task.story.key for task in self._job.tasks if task.ticked or task is done])

    def save_copy(self) -> None:
        if self._accepted:
            self._journal.store.hold(self._accepted_copy, self.text())

    def archive_previous_job(self) -> None:
        if self._job.archive_from and not self._job.options.worktree:
            archive_previous_job(self._journal, self.paths)
        self._job.archive_from = ""

    @property
    def _path(self) -> Path:
        assert self.paths.task_file
        return self.paths.task_file

    @property
    def _branch(self) -> Branch | None:
        """Returns the job's branch if its commits have the task file."""
        return self._workspaces.branch if self.name else None

    def _parse(self, text: str) -> TaskFile:
        return parse_task_file(text, self._path, self._job.file_tag)

    def _merge(self, old: str, new: str, current: str) -> str:
        return merge_edit(old, new, current, self._path, self._job.file_tag)

    def _accept(self, text: str, trust_ids: bool = False) -> None:
        self._accepted, self._is_written = self._parse(text), False
        adopt(self._job, self._accepted, trust_ids)
        self._journal.store.hold(self._accepted_copy, text)

    # Ralph's ticks

    async def write_ticks(self) -> None:
        """Ticks what the user has declared done, unticks what they have reverted, and updates the checkout's file."""
        for task in [task for task in self._job.tasks if task.settled_by == "user" and task.story.origin == "file"]:
            if task.status == "completed" and not task.ticked:
                task.ticked, self._is_written = True, False
            elif task.tick_is_stale and not task.commits_in_effect:
                self._accept(self._text_without_tick(task), trust_ids=True)
        await self._write_to_checkout()

    def _text_without_tick(self, task: Task) -> str:
        return without_ticks(self._parse(self.text()), [task.story.key])

    async def _write_to_checkout(self) -> None:
        """The checkout's file is left alone if it is another branch's, or has edits that are yet to be read."""
        if not self.paths.task_file or self._is_written:
            return
        text, self._is_written = self.text(), True
        if self._branch and self._job.task_file_seen_on != self._branch.name:
            return
        if _read(self._path) != text:
            if await self._is_on_another_branch() or not self.is_as_seen:
                return
            self._journal.save()
            files.rewrite(self._path, text)
        self._note_seen(text, files.signature(self._path))

    async def _is_on_another_branch(self) -> bool:
        return bool(self._branch and await self._branch.look() and not self._branch.is_checked_out)

    def _note_seen(self, text: str, signature: files.Signature) -> None:
        self._journal.store.hold(self._seen_copy, text)
        self._signature = signature

    # Commits. Each `texts_` method returns files by their paths in the repository. An empty one is to be removed.

    async def texts_for_task(self, task: Task, result: WorkResult) -> dict[str, bytes]:
        texts = {}
        moved_to, _ = await self._find_move(task)
        if moved_to and self.name:
            texts[self.name] = b""
        if name := moved_to or self.name:
            texts[name] = files.to_bytes(self.text(done=task if _earns_a_tick(task, result) else None))
        if self.progress.name:
            texts[self.progress.name] = await self.progress.text_for_commit(task, result)
        return texts

    def texts_for_revert(self, task: Task) -> dict[str, bytes]:
        return {self.name: files.to_bytes(self._text_without_tick(task))} if self.name else {}

    async def texts_missing_from(self, commit: str) -> dict[str, bytes]:
        """Returns the task file if an edit or a tick came after this commit."""
        await self.take_user_edits()
        if not self._branch:
            return {}
        text = files.to_bytes(self.text())
        return {} if await self._branch.checkout.trees.read_file(commit, self.name) == text else {self.name: text}

    async def texts_in(self, commit: str) -> dict[str, bytes]:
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
        if _earns_a_tick(task, result):
            task.ticked, self._is_written = True, False
        if moved_to:
            self._keep(agents_version, task)
            self._follow_move(task, moved_to)

    # The user's edits

    @property
    def has_user_edits(self) -> bool:
        if self._branch and self._branch.tip != self._job.branch_read_at:
            return True
        return bool(self.paths.task_file) and files.signature(self._path) != self._signature

    @property
    def is_as_seen(self) -> bool:
        """Says whether the checkout's file has nothing that Ralph's text lacks."""
        return bool(self.paths.task_file) and _read(self._path) == self._seen_text()

    async def take_user_edits(self) -> None:
        """Takes in the user's edits while no step is in flight."""
        while self.has_user_edits:
            if edit := await self._read_user_edit(wait=False):
                self._accept_user_edit(edit)

    async def follow_user_edits(self, make_way: Callable[[list[Task]], bool]) -> bool:
        """Takes in the user's edits while steps are in flight. Returns False while that has to wait.

        `make_way` gets the tasks that an edit changes, and says whether their steps have ended.
        """
        try:
            if self.has_user_edits:
                edit = await self._read_user_edit(wait=not self._job.is_in_place)
                if not (edit and make_way(editing.changed_tasks(self._job, self.text(), edit.text))):
                    return False
                self._accept_user_edit(edit)
            await self._write_to_checkout()
        except Interrupted:
            pass
        except RalphError:
            # The file is unreadable just now, so the job goes on with the last good version.
            self._signature = files.signature(self._path)
            if self._branch:
                self._job.branch_read_at = self._branch.tip
        return True

    async def apply_edit(self, request: Request) -> None:
        """Applies a `ralph edit` to the task file, or to the plan of a job that has none."""
        if self.paths.task_file:
            await self.undo_edits_in_place(None)
            self._accept(self._merge(request.original, request.text, self.text()), trust_ids=True)
        else:
            editing.take_plan(self._job, request)

    def _seen_text(self) -> str:
        return files.read_user_text(self._seen_copy) if self._seen_copy.exists() else self.text()

    async def _read_user_edit(self, wait: bool) -> UserEdit | None:
        """Returns None if the file is changing just now, and raises RalphError if it cannot be read."""
        signature = files.signature(self._path)
        if wait and signature != self._signature:
            await asyncio.sleep(_SETTLING_SECONDS)
        edit = UserEdit(self._job, self._path, self.text(), self._seen_text(), signature)
        if self._branch:
            await edit.add_commits(self._branch, self.name)
        edit.add_checkout(self._branch)
        return edit if files.signature(self._path) == signature else None

    def _accept_user_edit(self, edit: UserEdit) -> None:
        journal, name = self._journal, self._path.name
        if edit.has_clashed:
            self.save_copy()
            copy = KeptFiles(journal.folder.path / "kept", journal.store.keep).keep(name, self._accepted_copy)
            journal.flag(None, Flag(f"Your edit to {name} has replaced an earlier one, which is kept: {copy}.", "kept"))
        if edit.text != self.text() or self._signature is None:
            self._accept(edit.text)
        self._job.branch_read_at = edit.tip
        journal.save()
        self._note_seen(edit.seen, edit.signature)
        # This comes last, or after a kill one branch's file would be compared with another's, and lose its ticks.
        self._job.task_file_seen_on = edit.seen_on
        self._is_written = False

    # An agent's edits

    def take_agent_edits(self, path: Path, given: str, task: Task | None) -> None:
        """Accepts the notes and new stories in `path`, which an agent was handed with the text `given`."""
        job, edited = self._job, _read(path)
        if edited == given:
            return
        edited = masked(edited, {value: name for value, name in self._journal.secrets.items() if value not in given})
        own_key = task.story.key if task else ""
        accepted = accept_edits(given, edited, self._path, job.file_tag, job.room_for_tasks, own_key)
        # An edit that has passed whole is merged too, since the merge refuses changes to the text around the stories.
        is_ready = accepted.text != edited and given == self.text()
        try:
            text = accepted.text if is_ready else self._merge(given, self.text(), accepted.text)
        except RalphError:
            text, accepted = self.text(), accepted._replace(undone=["it was changed meanwhile"], added_count=0)
        if accepted.text != edited or accepted.undone:
            self._report_undone(path, accepted.undone, task)
        self._accept(text)
        job.note_added(accepted.added_count, accepted.refused_titles)
        if accepted.added_count:
            self._journal.say(f"Accepted {count(accepted.added_count, 'new task')} from {path.name}.", "notice")

    async def undo_edits_in_place(self, task: Task | None) -> None:
        """Treats all edits as an agent's after a step in the user's folder, where the two cannot be told apart."""
        if not (self.paths.task_file and self._job.has_unchecked_edits):
            return
        if _read(self._path) != self.text() and not await self._is_on_another_branch():
            self.take_agent_edits(self._path, self.text(), task)
            files.rewrite(self._path, self.text())
            self._note_seen(self.text(), files.signature(self._path))

    def _report_undone(self, path: Path, undone: Sequence[str], task: Task | None) -> None:
        kept = f"; the edited file is kept as {self._keep(path.read_bytes(), task)}" if path.is_file() else ""
        message = f"Edits to {path.name} during the run were undone ({some(undone or ['a tick'])}){kept}."
        if task and undone:
            self._journal.flag(task, Flag(message, "kept" if kept else "task_file_removed"))
        else:
            self._journal.say(message, "notice")

    def _keep(self, content: bytes, task: Task | None) -> Path:
        """Copies a version that does not count into the run's folder."""
        journal, name = self._journal, self._path.name
        run_id = task.runs[-1] if task and task.runs else journal.job.last_run_id
        folder = journal.folder.run(run_id) if run_id else journal.folder.path
        names = itertools.chain([f"edited-{name}"], (f"edited-{number}-{name}" for number in itertools.count(1)))
        copy = next(folder / each for each in names if not (folder / each).exists())
        journal.store.record(copy, content)
        return copy

    # A task that moves the task file, as the last step of a plan often does

    async def _find_move(self, task: Task) -> tuple[str, bytes]:
        """Returns the path and text of a Markdown file with the same stories, which the agent added in its place."""
        if not (task.work and any(flag.kind == "task_file_removed" for flag in task.flags)):
            return "", b""
        trees, keys = self._workspaces.trees, self._parse(self.text()).by_key().keys()
        changes = await trees.changes(task.work.base, task.work.commit)
        added = {path: new for path, old, new in changes if not old and path.lower().endswith((".md", ".markdown"))}
        contents = await trees.contents(added.values())
        for path, entry in added.items():
            with contextlib.suppress(RalphError):
                if self._parse(contents[entry].decode(errors="replace")).by_key().keys() == keys:
                    return path, contents[entry]
        return "", b""

    def _follow_move(self, task: Task, name: str) -> None:
        """Where git tracked the file, the task's commit has already removed the old one."""
        path = self.paths.root / name
        if not self.name and self.is_as_seen:
            files.rewrite(self._path, self.text())
            if path.exists():  # with --worktree, only the branch has it
                files.unlink(self._path)
        task.flags = tuple(flag for flag in task.flags if flag.kind != "task_file_removed")
        self.paths.move_task_file(self._job, path)
        self.name, self._is_written = name if self._workspaces.branch else "", False
        self._journal.store.hold(self._seen_copy, _read(path))
        self._journal.remark(f"{task.id} moved the task file to {name}.")


def _earns_a_tick(task: Task, result: WorkResult) -> bool:
    return result.status == "completed" and task.story.origin == "file"


def _read(path: Path) -> str:
    """Returns nothing if the file is gone or is no text."""
    try:
        return files.read_user_text(path)
    except RalphError:
        return ""
