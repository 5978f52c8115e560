"""A git folder for agents, checks and hooks. It borrows the user's objects, has copies of the rest, and no remote.

Whatever is done in it stays in it. It is thrown away and written anew, which needs no git command.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..system import files
from ..system.paths import encoded, slashed, spellings
from ..text import relocated
from .client import Git
from .repository import config_text

# These describe the user's own git folder, lead to their remotes, or may hold a token.
_NOT_COPIED = re.compile(
    r"(remote|branch|include|includeif|extensions|index|submodule|credential|http|url)\.|lfs\.storage$"
    r"|core\.(bare|worktree|repositoryformatversion|sparsecheckout.*|splitindex)$"
)
_SETTINGS = {
    "core.logallrefupdates": "true",
    "commit.gpgsign": "false",  # Ralph signs the one commit that counts
    "gc.auto": "0",
    "maintenance.auto": "false",
    "core.fsmonitor": "false",
    "core.longpaths": "true",
}
_COPIED_FILES = ("info/exclude", "info/attributes", "shallow", "git-crypt", "hooks")


class Head(NamedTuple):
    branch: str
    commit: str
    merged: Sequence[str] = ()  # the other parents, while a merge is in progress


def write(folder: Path, root: Path, users: Git, refs: Mapping[str, str], head: Head) -> None:
    """Writes the git folder of the work tree `root`, with the user's `refs`. The caller adds the index."""
    files.remove(folder)
    texts = {
        "HEAD": f"ref: refs/heads/{head.branch}\n",
        f"refs/heads/{head.branch}": f"{head.commit}\n",
        "packed-refs": "".join(f"{commit} {ref}\n" for ref, commit in refs.items()),
        "objects/info/alternates": f"{slashed(users.objects)}\n",
        "config": config_text(_settings(folder, root, users, is_sha256=len(head.commit) == 64)),
    }
    if head.merged:
        texts.update(MERGE_HEAD="".join(f"{commit}\n" for commit in head.merged), MERGE_MODE="no-ff")
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encoded(text))
    for name in _COPIED_FILES:
        _copy(users.repository.common / name, folder / name)


def _settings(folder: Path, root: Path, users: Git, is_sha256: bool) -> list[tuple[str, str]]:
    config, moves = users.config, {**spellings(users.root, root), **spellings(users.repository.common, folder)}
    own = {
        **_SETTINGS,
        "core.repositoryformatversion": "1" if is_sha256 else "0",
        **({"extensions.objectformat": "sha256"} if is_sha256 else {}),
        **({"core.worktree": slashed(root)} if folder.parent != root else {}),
        # The other side of a launcher lacks the user's global config.
        **({"core.hookspath": slashed(hooks_folder(users, users.root))} if config.hooks_path else {}),
        "user.name": config.identity["GIT_AUTHOR_NAME"],
        "user.email": config.identity["GIT_AUTHOR_EMAIL"],
    }
    copied = [(key, value) for key, value in config.own if not _NOT_COPIED.match(key) and key not in own]
    settings = [(key, relocated(value, moves)) for key, value in copied]
    return settings + [
        (key, relocated(value, moves) if key == "core.hookspath" else value) for key, value in own.items()
    ]


def _copy(source: Path, target: Path) -> None:
    """A hook that is a link stays one, since it may find its helpers beside the file that it leads to."""
    if source.is_dir():
        for name in (name for name in os.listdir(source) if not name.endswith(".sample")):
            _copy(source / name, target / name)
    elif source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and os.access(source, os.X_OK):
            target.symlink_to(source.resolve())
        else:
            files.clone(source, target)


def hooks_folder(users: Git, root: Path) -> Path:
    """Where the user's hooks are, for a commit in that work tree."""
    if not users.config.hooks_path:
        return users.repository.common / "hooks"
    folder = Path(os.path.normpath(users.root / users.config.hooks_path))
    is_among_the_files = folder.is_relative_to(users.root) and not folder.is_relative_to(users.repository.common)
    return root / folder.relative_to(users.root) if is_among_the_files else folder


def has_moved(folder: Path) -> bool:
    """Whether anybody has committed, stashed, merged or switched in that git folder."""
    return any(os.path.lexists(folder / name) for name in ("logs", "MERGE_HEAD"))


class Built(NamedTuple):
    """What the files of a slot stand on, after an agent has used its git."""

    fork: str  # the newest commit of the slot's base that they still have
    merged: tuple[str, ...]  # the user's commits that they have besides


async def built_on(own: Git, users: Git, base: str) -> Built:
    heads = [commit for name in ("HEAD", "MERGE_HEAD") if (commit := await own.commit_of(name))]
    if not heads:
        return Built(base, ())
    gained = (await own.ask("rev-list", *heads, f"^{base}", "--")).split()
    known = await _known_to(users, gained)
    merged = (await users.run("merge-base", "--independent", *known[:200])).split() if known else []
    fork = await _known_to(users, [await own.ask("merge-base", base, *heads)])
    return Built(fork[0] if fork else base, tuple(merged))


async def _known_to(git: Git, commits: Iterable[str]) -> list[str]:
    names = "".join(f"{commit}\n" for commit in commits if re.fullmatch("[0-9a-f]{40,64}", commit))
    rows = (await git.run("cat-file", "--batch-check", stdin=names.encode())).splitlines() if names else []
    return [row.split()[0] for row in rows if row.split()[1] == "commit"]


async def left_behind(own: Git, known: Iterable[str]) -> bytes:
    """Returns as a patch what is in its stash or on its other branches, and neither in HEAD nor in a `known` commit."""
    stashed = (await own.ask("log", "-g", "--format=%H", "refs/stash", "--")).split()
    names = "".join(f"{name}\n" for name in (*stashed, "^HEAD", *(f"^{commit}" for commit in known)))
    options = ("-p", "-m", "--binary", "--no-ext-diff", "--no-textconv", "--ignore-missing", "--branches", "--stdin")
    return (await own.call("log", *options, stdin=names.encode())).stdout
