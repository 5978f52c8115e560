"""The files of git's that can make it run a program, and what a command in the sandbox needs of its settings."""

from __future__ import annotations

import os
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
        if repository:
            hooks = dict(_settings(repository.root, "--get-regexp", r"^core\.hookspath$")).get("core.hookspath")
            self._hooks = Path(os.path.expanduser(hooks)) if hooks else repository.common / "hooks"
            origins = repository.ask("config", "-z", "--list", "--show-origin", "--name-only").split("\0")[::2]
            files = {origin.removeprefix("file:") for origin in origins if origin.startswith("file:")}
            self._config_files = [repository.root / name for name in files]

    def global_config(self) -> bytes:
        """The .gitconfig of the sandbox's empty home folder."""
        return os.fsencode(config_text(self._users))

    def readable(self) -> list[Path]:
        """The hooks, ignore rules and attributes that the user's settings point to."""
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
        named = [Path(os.path.expanduser(value)) for key, value in self._users if key in _NAMES_A_PATH]
        return [path for path in (usual / "ignore", usual / "attributes", self._hooks, *named) if path.is_absolute()]

    def protected(self, repository: Repository, work_tree: Path) -> list[Path]:
        """The user's git folder, which only Ralph writes to, and the hooks and config that are outside it."""
        hooks = work_tree / self._hooks
        if hooks.name == "_":  # husky's stubs, which run the scripts in the folder above
            hooks = hooks.parent
        return [repository.root / ".git", repository.common, hooks, *self._config_files]


def _settings(folder: Path, *arguments: str) -> list[tuple[str, str]]:
    try:
        listing = os.fsdecode(call_git(folder, "config", "-z", *arguments).stdout)
    except FileNotFoundError:  # a job can do without git
        return []
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]
