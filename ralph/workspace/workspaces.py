"""The way into this package: where each task of a job works, and where its work is kept until it lands."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..errors import JobBlocked
from ..git.client import Git
from ..git.merge import stack
from ..git.repository import Repository, git_program, remove_dead_runners_locks
from ..git.trees import Trees
from ..git.work_tree import move_files
from ..state.folder import readable_jobs
from ..state.journal import Journal
from ..state.records import Flag, Landing
from ..state.task import Task
from ..state.work import Work
from ..system import files
from ..system.executor import Executor
from ..system.steps import current_step, show_activity
from ..text import some, unique
from .checkout import Branch, Checkout, Files
from .exclusions import from_workspace, matches
from .in_place import InPlace, is_small_enough_to_watch
from .layers import Layers
from .slot import Slot
from .slot_pool import SlotPool
from .storage import KeptFiles, open_store, store_of
from .workspace import Owner, Rules, Workspace, layer_of, owner_of


async def open_workspaces(
    journal: Journal,
    executor: Executor,
    repository: Repository | None,
    is_ralphs: Callable[[str], bool],
    always_protected: Sequence[str],
) -> Workspaces:
    """`is_ralphs` tells Ralph's own files, such as the task file, which are no part of any task's work."""
    job, options, folder = journal.job, journal.job.options, Path(journal.job.workspace_path)
    job.is_in_place |= not repository
    protected = [from_workspace(glob, folder) for glob in options.protect]
    rules = Rules(
        job_key=job.key,
        is_protected=lambda path: path in always_protected or matches(path, protected),
        ref_prefix=job.ref_prefix,
        copy_globs=options.copy,
        kept=KeptFiles(journal.folder.path / "kept", on_kept=journal.store.keep),
    )
    git = Git(repository or Repository(folder, folder, folder, ""), executor, options.check_timeout)
    if not (repository or _can_watch(journal, folder)):
        trees = Trees(git, is_ralphs)
        return Workspaces(journal, Checkout(trees, rules, ""), trees, None, sees_changes=False)

    git, store = await git.configured(), store_of(git.root, job.key)
    trees = users_trees = Trees(git, is_ralphs)
    if job.is_in_place or not options.commit:
        trees = Trees(await open_store(git, store, repository), is_ralphs)
    if repository:
        remove_dead_runners_locks(repository, job.ref_prefix)
    checkout = Checkout(users_trees if repository else trees, rules, options.branch if options.commit else "")
    in_place = InPlace(checkout, trees, store / "run", repository) if job.is_in_place else None
    return Workspaces(journal, checkout, trees, in_place, sees_changes=True)


def _can_watch(journal: Journal, folder: Path) -> bool:
    """Whether a private repository can record the changes in a folder that has none of its own."""
    if not git_program():
        return False
    if is_small_enough_to_watch(folder):
        return True
    journal.say(
        "This folder is too large to watch without git, so old tests are not run, and --protect is off.", "notice"
    )
    return False


class Workspaces:
    """The folders that one job works in, and the branch or the files on which its work lands.

    Where git is missing, `sees_changes` is false. Every `Work` is then empty, so nothing here has to call git.
    """

    def __init__(
        self, journal: Journal, checkout: Checkout, trees: Trees, in_place: InPlace | None, sees_changes: bool
    ) -> None:
        self._journal = journal
        self._job = journal.job
        # The job's checks fill this in. It runs --setup-cmd for the task with that id, and says how it failed.
        self.run_setup: Callable[[Slot, str], Awaitable[str]]
        self._setup_needs_a_bare_slot = False
        self.sees_changes = sees_changes
        self.checkout = checkout
        self.trees = trees  # of the user's repository, or of a private one if work holds uncommitted files
        self.in_place = in_place
        self.branch = Branch(checkout, journal) if checkout.job_branch else None  # None with commits off
        self.layers = Layers(checkout.git, checkout.rules.job_key)
        self.slots = SlotPool(checkout, trees, self.layers)
        self.files = in_place.files if in_place else Files(checkout, trees, trees.git.executor.scratch / "index")
        self.target: Branch | Files = self.branch or self.files  # on which work lands

    # Getting a workspace ready

    @contextlib.asynccontextmanager
    async def workspace_for(self, task: Task | None) -> AsyncIterator[tuple[Workspace, Work]]:
        """Gives a workspace with the task's work so far, or without a task, with what the next would build on."""
        work, owner = task.work if task else None, owner_of(self._journal, task)
        self._job.has_unchecked_edits = self._job.is_in_place
        if not self.sees_changes:
            folder = Workspace(self.trees, Path(self._job.workspace_path))
            yield folder, await folder.open(work, owner)
        elif self.in_place:
            yield self.in_place, await self._open_in_place(self.in_place, task, owner)
        else:
            tip = await self.target.refresh()
            if work and work.stage == "working":  # an agent always goes on from the newest commit
                work = await self.hold(await self.bring_onto(work, tip, owner), owner)
            work = work or Work(tip, tip)
            with self.slots.take(owner.ref) as slot:
                current_step.get().slot = slot.number if task else None
                await self.load(slot, work, task, self._job.dependency_layers)
                yield slot, work

    async def _open_in_place(self, folder: InPlace, task: Task | None, owner: Owner) -> Work:
        if self.branch and await self.branch.refresh() and not self.branch.is_checked_out:
            raise JobBlocked(f"Your folder has left the branch {self.branch.name}. Resuming goes back to it.")
        if task and task.work and not task.work.is_in_place:
            work = await self.bring_onto(task.work, await folder.files.refresh(), owner)
            if not await folder.files.advance(Landing(work.commit, work.base)):
                raise JobBlocked(f"Files of yours are in the way of its earlier work on {some(work.paths)}.")
            task.work = replace(work, is_in_place=True)
            self._journal.save()
        return await folder.open(task.work if task else None, owner)

    async def load(self, slot: Slot, work: Work, task: Task | None, layers: Sequence[str]) -> None:
        """Fills the slot with the work, the checkout's dependencies, and the `layers` that earlier tasks installed."""
        show_activity("preparing its slot")
        owner, source = owner_of(self._journal, task), await self.checkout.source()
        if not self._setup_needs_a_bare_slot:
            await slot.load(work, owner, source, await self.slots.is_warm(slot, work, owner))
            await slot.copy_from(source)
            if await self._setup_failure(slot, work, task):
                self._journal.say("  It is tried again in a slot without copies of your dependencies and submodules")
                self._setup_needs_a_bare_slot = True
        if self._setup_needs_a_bare_slot:
            # A command such as `ln -s ~/cache/node_modules` fails if what it makes is there already.
            await slot.load_bare(work, owner)
            if failure := await self._setup_failure(slot, work, task):
                raise JobBlocked(f"--setup-cmd failed in a slot: {failure} Mend it, or use `resume --in-place`.")
            await slot.copy_from(source.without_what_is_in(slot.root))
        await asyncio.to_thread(slot.dependencies.add_layers, unique([*layers, owner.layer] if task else layers))

    async def _setup_failure(self, slot: Slot, work: Work, task: Task | None) -> str:
        """Runs --setup-cmd, and returns the end of its output if it fails."""
        if not self._job.options.setup_cmd:
            return ""
        failure = await self.run_setup(slot, task.id if task else "")
        await slot.take_stock(work)
        return failure

    # What tasks have installed

    def keep_dependencies_of(self, task: Task) -> None:
        """Gives all later slots what this task, which is landing, has installed."""
        if not self._job.is_in_place and self.layers.has(layer_of(task)):
            self._job.dependency_layers = unique((*self._job.dependency_layers, layer_of(task)))

    async def inherit_dependencies(self) -> None:
        """Takes over what earlier jobs on this branch installed, until the user has merged the branch."""
        job = self._job
        if job.run_count or await self.checkout.git.is_ancestor(self.target.tip, f"refs/heads/{job.base_branch}"):
            return
        earlier = [each for each in readable_jobs(self._journal.folder.state) if each.over]
        for other in sorted(earlier, key=lambda each: each.created_at):
            if other.options.branch == job.options.branch:
                names = [self.layers.take_over(other.key, name) for name in other.dependency_layers]
                job.dependency_layers = unique((*job.dependency_layers, *filter(self.layers.has, names)))

    # Keeping work until it lands

    async def hold(self, work: Work, owner: Owner) -> Work:
        """Points a ref at the work, against git's garbage collection. A private repository is never collected."""
        if self.in_place or not self.branch or not (work.paths or work.ref):
            return work
        await self.trees.git.run("update-ref", "--create-reflog", owner.ref, work.commit)
        return replace(work, ref=owner.ref)

    async def let_go(self, refs: Sequence[str]) -> None:
        if refs and self.sees_changes:
            await self.checkout.git.run("update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in refs).encode())

    async def take_out(self, work: Work, owner: Owner) -> Work:
        """Takes the work out of the user's folder, so that no other task builds on it. Can be repeated."""
        snapshots = self.files.snapshots
        await snapshots.read_tree(work.commit)
        snapshots.commit = ""
        if edited := await move_files(snapshots.git, self.trees, work.commit, work.base):
            text = f"Its work stays in your folder, since it has been edited there: {some(edited)}."
            owner.flag(Flag(text))
            return work
        return replace(work, is_in_place=False)

    async def bring_onto(self, work: Work, onto: str, owner: Owner) -> Work:
        """Rebases the work. Changes that conflict go back to an agent, which gets them as a patch."""
        stacked, conflicts = await stack(self.trees, replace(work, patch=""), onto)
        if not conflicts:
            return stacked
        patch = Path(f"{owner.artifacts}.patch")
        changes = {change.path: change.new for change in await self.trees.changes(work.base, work.commit)}
        lost = {path: new for path, new in changes.items() if path in conflicts or path not in stacked.paths}
        unanswered = Path(work.conflict_patch)  # of an earlier conflict, if no agent has dealt with that yet
        earlier = unanswered.read_bytes() if unanswered.is_file() else b""
        files.write(patch, earlier + await self.trees.patch(work.base, await self.trees.tree_with(work.base, lost)))
        self._journal.store.keep(patch)
        return replace(stacked.back_to("working"), conflict_patch=str(patch))

    def tidy(self) -> None:
        """Removes what the job no longer needs outside its folder, when a call ends."""
        job = self._job
        if not any(task.work and task.work.open_in for task in job.tasks):
            self.slots.put_away()
            self.slots.remove_unused()
        if job.over and not any(task.work for task in job.tasks):
            files.remove_folder(store_of(self.checkout.git.root, job.key))
            if not (job.dependency_layers and job.options.commit):  # the branch's next job would need them
                files.remove_folder(self.layers.folder)
