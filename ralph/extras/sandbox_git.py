"""The files of git's that can make it run a program, and what a command in the sandbox needs of its settings."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..git.repository import Repository, call_git, config_text

# The user's other settings may hold tokens, or name keys and helpers that are hidden.
_CARRIED_OVER = (
    r"^(user\.(name|email)|core\.(autocrlf|eol|hookspath|excludesfile|attributesfile)|init\.defaultbranch"
    r"|(filter|hook|safe)\..*)$"
)
_NAMES_A_PATH = ("core.hookspath", "core.excludesfile", "core.attributesfile")


class GitFiles:
    """Reads git's settings once, before any command has had a chance to change them."""

    def __init__(self, folder: Path, repository: Repository | None) -> None:
        self._users = _settings(folder, "--global", "--includes", "--get-regexp", _CARRIED_OVER)
        self._hooks, self._config_files = Path(), list[Path]()
        self._has_worktree_config = False
        if repository:
            hooks = dict(_settings(repository.root, "--get-regexp", r"^core\.hookspath$")).get("core.hookspath")
            self._hooks = Path(os.path.expanduser(hooks)) if hooks else repository.common / "hooks"
            origins = repository.ask("config", "-z", "--list", "--show-origin", "--name-only").split("\0")[::2]
            files = {origin.removeprefix("file:") for origin in origins if origin.startswith("file:")}
            self._config_files = [repository.root / name for name in files]
            with contextlib.suppress(OSError):  # only what exists can be mounted
                (repository.common / "hooks").mkdir(exist_ok=True)
            self._has_worktree_config = repository.ask("config", "--bool", "extensions.worktreeConfig") == "true"

    def global_config(self) -> bytes:
        """The .gitconfig of the sandbox's empty home folder."""
        return os.fsencode(config_text(self._users))

    def readable(self) -> list[Path]:
        """The hooks, ignore rules and attributes that the user's settings point to."""
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
        named = [Path(os.path.expanduser(value)) for key, value in self._users if key in _NAMES_A_PATH]
        return [path for path in (usual / "ignore", usual / "attributes", self._hooks, *named) if path.is_absolute()]

    def hooks(self, root: Path) -> Path:
        """The folder of that work tree's hooks. husky has stubs in `_`, which run the scripts in the folder above."""
        hooks = root / self._hooks
        return hooks.parent if hooks.name == "_" else hooks

    def protected(self, repository: Repository) -> list[Path]:
        """What stays read-only when a command may write to the user's own repository."""
        paths = list(self._config_files)
        for folder in (repository.common, *_submodule_folders(repository.common / "modules")):
            paths += [folder / name for name in ("config", "hooks", "info", "ralph", "worktrees")]
        if (repository.root / ".git").is_file():
            paths.append(repository.root / ".git")
        return paths

    def protected_in_own_folder(self, repository: Repository) -> list[Path]:
        """The git folder of a linked work tree lies within what `protected` names, and is itself writable."""
        if self._has_worktree_config and not (repository.folder / "config.worktree").exists():
            (repository.folder / "config.worktree").touch()  # only what exists can be mounted
        return [repository.folder / name for name in ("commondir", "gitdir", "config.worktree", "ralph")]


def _settings(folder: Path, *arguments: str) -> list[tuple[str, str]]:
    try:
        listing = os.fsdecode(call_git(folder, "config", "-z", *arguments).stdout)
    except FileNotFoundError:  # a job can do without git
        return []
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _submodule_folders(modules: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(modules):
        if "HEAD" in names:
            yield Path(parent)
            folders[:] = [name for name in folders if name == "modules"]
