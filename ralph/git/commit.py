"""Making a commit. The user's hooks judge it in a scratch git folder, and it is then made and signed outside that."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import AgentError
from ..system import files
from ..system.logs import Log
from ..system.paths import decoded, slashed
from ..text import printable
from .client import Git, raise_if_out_of_space

_EVENTS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


class Refused(NamedTuple):
    output: str
    exit_code: int | None
    by_pre_commit_hook: bool = False
    fault: AgentError | None = None  # the launcher's, so no hook has refused anything


class Passed(NamedTuple):
    """A commit as the hooks have left it."""

    message: str
    tree: str
    added: tuple[str, ...] = ()  # the paths that its parent lacks


def hooks_in(folder: Path, git: Git) -> list[str]:
    """The events of a commit for which there is a hook, in that folder or in git's config."""
    configured = {event for _, event in git.config.hooks}
    return [event for event in _EVENTS if event in configured or os.access(folder / event, os.X_OK)]


async def run_hooks(git: Git, hooks: Path, parent: str, message: str, skips_pre_commit: bool) -> Passed | Refused:
    """Commits what is staged in a scratch git folder. `hooks` has the user's."""
    folder = git.repository.folder
    has_pre_commit = "pre-commit" in hooks_in(hooks, git) and not skips_pre_commit
    settings = _without_pre_commit(git, hooks, folder / "other-hooks") if skips_pre_commit else []
    (folder / "message").write_bytes(files.to_bytes(message))
    options = ("--allow-empty", "--no-gpg-sign", "--cleanup=whitespace", f"--file={folder / 'message'}")
    with files.temporary_folder(git.executor.scratch) as scratch, Log(scratch / "log") as log:
        ended = await git.run_with_hooks(*settings, "commit", *options, log=log)
        output = printable(log.tail()).strip()
    if ended.code == 0:
        git = git if git.executor.wrapper.is_sandbox else replace(git, access=None)
        # A post-commit hook may have amended the commit, or added another.
        texts = await git.run("log", "-z", "--first-parent", "--reverse", "--format=%B", f"{parent}..HEAD", "--")
        added = await git.run("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", parent, "HEAD", "--")
        tree = await git.run("rev-parse", "HEAD^{tree}")
        return Passed(texts.partition("\0")[0] or message, tree, tuple(added.split("\0")))
    raise_if_out_of_space(output)
    files.raise_if_disk_is_full(git.root)
    if ended.fault:
        return Refused(ended.fault.message, None, fault=ended.fault)
    if ended.ended_for == "timeout":
        output += "\nIt timed out."
    # git writes this file only after the pre-commit hook, which tells that hook's refusal from any other.
    is_early = ended.code != 128 and not (folder / "COMMIT_EDITMSG").exists()
    return Refused(output, ended.code, has_pre_commit and is_early)


def _without_pre_commit(git: Git, hooks: Path, folder: Path) -> list[str]:
    """Returns the options with which git skips only that hook. --no-verify would skip commit-msg too."""
    for event in (event for event in _EVENTS[1:] if os.access(hooks / event, os.X_OK)):
        # Not a link, since a hook may find its helpers through its own path.
        files.write(
            folder / event, f'#!/bin/sh\nexec {shlex.quote(slashed(hooks / event))} "$@"\n', 0o700, synced=False
        )
    disabled = [f"hook.{name}.enabled=false" for name, event in git.config.hooks if event == "pre-commit"]
    return [word for setting in (f"core.hooksPath={folder}", *disabled) for word in ("-c", setting)]


async def make(git: Git, tree: str, message: str, parents: Sequence[str]) -> str | Refused:
    """Makes a commit with the user's identity, signed if theirs are, and moves no branch."""
    options = [*(["-S"] if git.config.signs else []), *(word for parent in parents for word in ("-p", parent))]
    done = await git.call("commit-tree", *options, tree, stdin=files.to_bytes(message.rstrip("\n") + "\n"))
    return decoded(done.stdout).strip() if done.code == 0 else Refused(printable(decoded(done.stderr)), 128)


async def copy_objects(source: Git, target: Git, names: Sequence[str]) -> None:
    if names and source.objects != target.objects:
        pack = await source.read("pack-objects", "--quiet", "--stdout", stdin="".join(f"{n}\n" for n in names).encode())
        await target.run("unpack-objects", "-q", stdin=pack)
