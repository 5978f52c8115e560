"""Taking over work in flight from formats 1 and 2, which worked in the user's checkout or in linked work trees."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..git.trees import SUBMODULE_MODE, Trees, index_entries, set_entries
from ..git.work_tree import Snapshots, matching
from ..state.job import Job
from ..state.journal import Journal
from ..state.records import Flag, Landing
from ..state.task import Task
from ..state.work import Change, Work
from ..system import files
from ..system.codec import decode
from ..system.paths import decoded
from ..text import some
from ..workspace.checkout import Checkout
from ..workspace.exclusions import classify
from ..workspace.storage import keep_blobs, same_file, state_folder, store_of
from ..workspace.workspace import Owner, owner_of
from ..workspace.workspaces import Workspaces
from .commits import trailers_of
from .recovery import move_out_of_the_checkout

_WORKTREE = re.compile(r"ralph-[0-9a-f]+-[0-9a-f]+")


def take_over_store(folder: Path, job_key: str) -> None:
    """That of a folder without git."""
    old, new = state_folder(folder, "folders") / job_key, store_of(folder, job_key)
    if old.is_dir() and not new.exists():
        new.parent.mkdir(parents=True, exist_ok=True)
        files.move(old, new)


async def take_over_work(journal: Journal, workspaces: Workspaces, older: dict[str, Any]) -> None:
    """Turns each task's `older` work into commits, and takes it out of the checkout and the linked work trees."""
    job, migration = journal.job, Migration(workspaces.checkout, workspaces.trees)
    job.has_unchecked_edits |= bool(job.current_task_id) and not job.options.worktree
    migration.keep_saved_files()
    for task in job.tasks:
        if task.work and task.id in older:
            task.work = await migration.work_from(older[task.id], task.work, owner_of(journal, task))
            await _find_landing(job, task, task.work, workspaces.checkout)
            if task.work.is_in_place and job.options.commit:
                await migration.unstage(task.work)
    if notice := migration.notice():
        journal.flag(None, Flag(notice, "kept"))
    job.older_work = None
    journal.save()
    await migration.remove_the_rest([old["worktree"] for old in older.values() if old["worktree"]])
    await _rebase_all(journal, workspaces)


async def _find_landing(job: Job, task: Task, work: Work, checkout: Checkout) -> None:
    """The older formats noted no landing, and found its commit again by the trailers."""
    if work.stage != "approved":
        return
    search = (
        "-1",
        "--format=%H %P",
        "--fixed-strings",
        "--all-match",
        *(f"--grep={t}" for t in trailers_of(job, task)),
    )
    commits = f"{work.base}..refs/heads/{job.options.branch}"
    if job.options.commit and (found := (await checkout.git.ask("log", *search, commits, "--")).split()):
        job.landing = Landing(found[0], found[1], task.id)
        job.base_commit = job.base_commit or found[1]
    else:  # Its tick may have been written for a commit that never came.
        task.ticked, job.has_unchecked_edits = False, not job.options.worktree


async def _rebase_all(journal: Journal, workspaces: Workspaces) -> None:
    job = journal.job
    for task in job.tasks:
        is_landing = job.landing is not None and job.landing.task_id == task.id
        if task.work and task.work.commit and not (task.work.is_in_place or is_landing):
            await move_out_of_the_checkout(journal, workspaces, task, task.work)


class Migration:
    """Each step can be repeated."""

    def __init__(self, checkout: Checkout, trees: Trees) -> None:
        self._checkout = checkout
        self._trees = trees
        self._git = trees.git
        self._kept_files: list[Path] = []
        self._private = checkout.git.repository.folder / "ralph" / checkout.rules.job_key
        self._baseline = files.read_json(self._private / "baseline.json") or {}

    async def work_from(self, old: dict[str, Any], work: Work, owner: Owner) -> Work:
        """`old` is the work as its format wrote it. The result's base may hold uncommitted files."""
        listed = old["format1"]
        head = old["head"]
        if listed:
            head, work = await self._from_lists(listed, work)
        elif not await self._git.commit_of(work.commit or "none"):
            return work
        is_open = self._baseline.get("isOpen") and self._baseline["ownerRef"] == owner.ref
        if old["location"] == "worktree" and os.path.isdir(old["worktree"]):
            work = await self._with_changes_in(Path(old["worktree"]), work, set())
        elif old["location"] == "checkout" and work.stage == "working" and (is_open or "inFlight" in (listed or {})):
            users = {change.path for change in await self._trees.changes(head, work.base)}.difference(work.paths)
            users |= await self._fold_agents_commits(head)
            work = await self._with_changes_in(self._git.root, work, users)
        return replace(work, is_in_place=old["location"] in ("checkout", "moving"))

    async def _from_lists(self, old: dict[str, Any], work: Work) -> tuple[str, Work]:
        """Format 1 listed changes file by file."""
        git, trees, baseline = self._git, self._trees, old.get("baseline", {})
        names = filter(None, [baseline.get("head"), work.ref and f"{work.ref}^", "HEAD"])
        head = next(filter(None, [await git.commit_of(name) for name in names]), "")
        head = head or await git.commit_tree(await git.run("mktree"), "No commit yet")
        users = await self._stored({path: new for path, _, new in decode(list[Change], baseline.get("dirty", []))})
        if "inFlight" in old:
            in_place = await matching(git, trees, users)
            lost = {path: entry for path, entry in users.items() if path not in in_place}
            self._kept_files.extend(await keep_blobs(trees, self._checkout.rules.kept, lost))
        changes = decode(list[Change], old.get("changes", []))
        olds = await self._stored({change.path: change.old for change in changes})
        base = await trees.commit_with(head, {**users, **olds}, "Uncommitted files")
        tree = await trees.tree_with(base, await self._stored({change.path: change.new for change in changes}))
        return head, await trees.as_work(work, base, tree)

    async def _stored(self, entries: dict[str, str]) -> dict[str, str]:
        """No ref held these versions, so `git gc` may have pruned some."""

        async def is_stored(entry: str) -> bool:
            is_blob = " " in entry and not entry.startswith(SUBMODULE_MODE)
            return not is_blob or await self._git.succeeds("cat-file", "-e", entry.split()[1])

        return {path: entry for path, entry in entries.items() if await is_stored(entry)}

    async def _fold_agents_commits(self, head: str) -> set[str]:
        """Takes those that a killed agent made last off the branch. Returns the paths that others have committed."""
        git = self._checkout.git
        for line in (await git.ask("log", "-g", "--format=%H %gs", "HEAD", "--")).splitlines():
            commit, _, subject = line.partition(" ")
            if commit == head or not subject.startswith("ralph-agent"):
                if self._checkout.job_branch and await git.branch() == self._checkout.job_branch:
                    dropped = await self._trees.all_changes(await git.commit_of("HEAD"), commit)
                    await set_entries(git, {change.path: change.new for change in dropped})
                    await git.run("update-ref", "-m", "ralph: fold an agent's commits", "HEAD", commit)
                return {change.path for change in await self._trees.changes(head, commit)}
        return set()

    async def _with_changes_in(self, root: Path, work: Work, not_the_tasks: set[str]) -> Work:
        with files.temporary_folder(self._git.executor.scratch) as folder:
            snapshots = Snapshots(self._git.at(root), folder / "index")
            status = await snapshots.compare(work.commit)
            found = classify(root, status, lambda path: self._trees.is_ralphs(path) or path in not_the_tasks)
            tree = await snapshots.store([*found.edited, *found.new], found.deleted)
        found_work = await self._trees.as_work(work, work.base, tree)
        return found_work.back_to("claimed") if found.paths else work

    async def unstage(self, work: Work) -> None:
        """What an agent or a landing that was cut off has put in the user's index."""
        git = self._checkout.git
        own = {path: (old, new) for path, old, new in await self._trees.changes(work.base, work.commit)}
        in_index, staged = await index_entries(git), (await self._checkout.status()).staged
        paths = [path for path in staged if in_index.get(path, "") in own.get(path, ()) or self._trees.is_ralphs(path)]
        await set_entries(git, await self._trees.entries("HEAD", paths))

    def keep_saved_files(self) -> None:
        """The copies that format 2 made before a run, of the files that this run has then changed."""
        for file in self._baseline.get("files", ()):
            copy = self._private / "saved" / file["copy"]
            if file["copy"] and os.path.lexists(copy) and not same_file(copy, self._git.root / file["path"]):
                self._kept_files.append(self._checkout.rules.kept.keep(file["path"], copy))

    def notice(self) -> str:
        stashes = [entry["commit"] for entry in self._baseline.get("stashes", ()) if self._baseline["isOpen"]]
        found = []
        if self._kept_files:
            kept = self._checkout.rules.kept.describe(self._kept_files)
            found.append(f"A run before the upgrade changed files of yours. Your versions are kept {kept}.")
        if stashes:
            found.append(f"If your stash lacks an entry, `git stash store` brings it back from: {some(stashes)}.")
        return " ".join(found)

    async def remove_the_rest(self, worktrees: list[str]) -> None:
        """`worktrees` are those in which tasks had work."""
        git, rules = self._checkout.git, self._checkout.rules
        for ref in (await git.run("for-each-ref", "--format=%(refname)", f"{rules.ref_prefix}/_[sq]*/*")).split():
            await git.run("update-ref", "-d", ref)
        names = [f"ralph-{rules.job_key}-*", *(Path(each).name.rpartition("-")[0] + "-*" for each in worktrees)]
        for folder in (folder for name in names for folder in git.repository.common.glob(f"worktrees/{name}")):
            pointer = folder / "gitdir"
            root = Path(decoded(pointer.read_bytes()).strip()).parent if pointer.exists() else folder
            if _WORKTREE.fullmatch(root.name) and not _belongs_elsewhere(root, folder):
                files.remove_folder(root)
            files.remove_folder(folder)
        files.remove_folder(self._private)


def _belongs_elsewhere(root: Path, git_folder: Path) -> bool:
    """As when this repository is a copy of the one that made it."""
    if not (root / ".git").is_file():
        return False
    owner = root / decoded((root / ".git").read_bytes()).removeprefix("gitdir:").strip()
    return owner.exists() and owner.resolve() != git_folder
