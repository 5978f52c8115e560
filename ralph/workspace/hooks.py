"""Running `git commit` with the project's hooks, none of which may change what has been checked."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model.records import AgentError
from ..model.text import printable
from ..model.work import Change
from ..system import files
from ..system.command import Exit
from ..system.git import Git, raise_if_out_of_space
from ..system.logs import Log
from ..system.paths import slashed
from . import git_locks
from .commits import RALPH_ACTION
from .git_workspace import GitWorkspace

_TREE_CHANGED = "ralph-found-the-tree-changed"


class Refused(NamedTuple):
    output: str
    exit_code: int | None
    by_pre_commit_hook: bool
    checked_tree: str = ""  # set if that hook passed, but had staged something else than this tree
    rewritten: Sequence[Change] = ()  # what that hook did to the work, which its workspace may lack
    fault: AgentError | None = None  # the launcher's, so no hook has refused anything


async def commit_with_hooks(workspace: GitWorkspace, git: Git, message: str, skips_pre_commit: bool) -> Refused | None:
    """Commits the index that `git` uses."""
    # git writes this only after the pre-commit hook, which tells that hook's refusal from any other.
    edited_message = git.repository.folder / "COMMIT_EDITMSG"
    files.unlink(edited_message)
    has_hook = not skips_pre_commit and await git.has_hook("pre-commit")
    tree = await git.run("write-tree") if has_hook else ""
    # git runs the editor after the pre-commit hook, and makes no commit if the editor fails.
    editor = f'test "$(git write-tree)" = {tree} || {{ echo {_TREE_CHANGED}; exit 1; }}; :' if tree else ":"
    git = git.with_env({**workspace.trace.environment, "GIT_EDITOR": editor, "GIT_REFLOG_ACTION": RALPH_ACTION})
    with files.temporary_folder(workspace.private, "scratch-") as scratch:
        settings = await _all_hooks_but_pre_commit(git, scratch) if skips_pre_commit else []
        Path(scratch, "message").write_bytes(files.to_bytes(message))
        options = ["--allow-empty", "--cleanup=whitespace", f"--file={scratch}/message"]
        if tree:
            options += ["--edit", "--no-status"]
        with Log(Path(scratch, "log")) as log:
            ended = await _commit(workspace, git, settings, options, log)
            output = printable(log.tail()).strip()
    if ended.code == 0:
        return None
    git_locks.remove_childrens_locks(git.repository, workspace.trace)
    raise_if_out_of_space(output)
    files.raise_if_disk_is_full(git.root, git.repository.common)
    if ended.fault:
        return Refused(ended.fault.message, None, False, fault=ended.fault)
    if _TREE_CHANGED in output:
        return Refused("It changes the work each time that it runs.", ended.code, True, checked_tree=tree)
    if ended.ended_for == "timeout":
        output += "\nIt timed out."
    return Refused(output, ended.code, has_hook and ended.code != 128 and not edited_message.exists())


async def _commit(workspace: GitWorkspace, git: Git, settings: list[str], options: list[str], log: Log) -> Exit:
    """Hooks run in the sandbox or through the launcher. Neither has the user's key, so signing comes after."""
    if git.executor.wrapper.is_plain:
        return await git.run_with_hooks(*settings, "commit", *options, log=log)
    hooks = (await git.hook_path("pre-commit")).parent
    if not (git.config.hooks or _hooks_in(hooks)):
        return await git.run_with_hooks(*git.without_hooks, "commit", *options, log=log)
    access = workspace.access()
    if index := git.env.get("GIT_INDEX_FILE"):
        access = access.with_own(Path(index).parent)
    if not any(map(hooks.is_relative_to, (git.root, git.repository.common))):
        # The other side lacks the user's global config, and without this it would skip their hooks in silence.
        access, settings = access._replace(needed=(hooks,)), ["-c", f"core.hooksPath={hooks}", *settings]
    before = await git.commit_of("HEAD")
    ended = await replace(git, access=access).run_with_hooks(*settings, "commit", "--no-gpg-sign", *options, log=log)
    if ended.code != 0 or await git.ask("config", "--bool", "commit.gpgsign") != "true":
        return ended
    signing = ("commit", "--amend", "--no-edit", "--allow-empty", "--cleanup=verbatim")
    ended = await git.run_with_hooks(*git.without_hooks, *signing, log=log)
    if ended.code != 0:
        await git.run("update-ref", "-m", f"{RALPH_ACTION}: take back an unsigned commit", "HEAD", before)
    return ended


def _hooks_in(folder: Path) -> list[Path]:
    return [hook for hook in folder.glob("*-*") if not hook.suffix and os.access(hook, os.X_OK)]


async def _all_hooks_but_pre_commit(git: Git, folder: Path) -> list[str]:
    """git's options for that. --no-verify would skip commit-msg too."""
    for hook in _hooks_in((await git.hook_path("pre-commit")).parent):
        if hook.name != "pre-commit":
            # Not a link, since a hook may find its helpers through its own path.
            files.write(folder / hook.name, f'#!/bin/sh\nexec {shlex.quote(slashed(hook))} "$@"\n', 0o700, synced=False)
    disabled = [f"hook.{name}.enabled=false" for name, event in git.config.hooks if event == "pre-commit"]
    return [word for setting in (f"core.hooksPath={folder}", *disabled) for word in ("-c", setting)]
