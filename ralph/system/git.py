"""Calling git while a job runs. Every call can time out and be interrupted, and none runs a hook unless asked to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ..model.errors import Interrupted
from ..model.text import duration
from .command import Access, Command, Exit
from .executor import Executor
from .host import disk
from .logs import Log
from .paths import decoded, encoded
from .repository import GitError, Repository, git_program

# An interrupted step still needs git to save its work, so each call gets this long.
GRACE_SECONDS = 3
# A --check-timeout that suits a quick check must not end git on a busy machine.
SHORTEST_TIMEOUT_SECONDS = 10

_SETTINGS = (
    "gc.auto=0",  # maintenance and fsmonitor would leave daemons behind
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "core.safecrlf=false",  # it would make a snapshot fail on mixed line ends
    "core.fsync=loose-object,reference",  # by default git leaves these unsynced, and a power cut would lose work
    "core.longpaths=true",
    "color.ui=false",
    "log.showSignature=false",
)


class Output(NamedTuple):
    code: int | None
    stdout: bytes
    stderr: bytes


class Config(NamedTuple):
    """What Ralph needs to know of git's configuration. It is read once a call."""

    identity: Mapping[str, str] = {}  # the user's, which the other side of a launcher lacks, or else Ralph's
    hooks: tuple[tuple[str, str], ...] = ()  # the name and the event of each hook that is defined in config
    ignores_case: bool = False


@dataclass(frozen=True)
class Git:
    repository: Repository
    executor: Executor
    timeout: float
    config: Config = field(default=Config())
    env: Mapping[str, str] = field(default_factory=dict)
    access: Access | None = None  # set where git runs the project's code, so that it is wrapped as a check is

    @property
    def root(self) -> Path:
        return self.repository.root

    def with_env(self, env: Mapping[str, str]) -> Git:
        return replace(self, env={**self.env, **env})

    def with_index(self, index: Path) -> Git:
        return self.with_env({"GIT_INDEX_FILE": str(index)})

    def at(self, repository: Repository) -> Git:
        """For a work tree that git could not find by itself: one without a .git, or whose .git is out of date."""
        env = {"GIT_DIR": str(repository.folder), "GIT_WORK_TREE": str(repository.root)}
        return replace(self, repository=repository, env=env)

    @property
    def without_hooks(self) -> list[str]:
        """git's options for that."""
        return _options(["core.hooksPath=/dev/null", *(f"hook.{name}.enabled=false" for name, _ in self.config.hooks)])

    def _argv(self, arguments: Iterable[str], hooks: bool) -> list[str]:
        return [git_program() or "git", *_options(_SETTINGS), *([] if hooks else self.without_hooks), *arguments]

    async def call(self, *arguments: str, stdin: bytes = b"", hooks: bool = False) -> Output:
        timeout = self.timeout and max(self.timeout, SHORTEST_TIMEOUT_SECONDS)
        env = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **self.config.identity, **self.env}
        command = Command(self._argv(arguments, hooks), self.root, env, timeout, GRACE_SECONDS, self.access)
        ended, stdout, stderr = await self.executor.output(command, stdin)
        if ended.ended_for == "interrupted":
            raise Interrupted
        if ended.ended_for == "timeout":
            raise GitError(_name(arguments), f"Ralph ended it after {duration(timeout)} (--check-timeout)")
        if ended.code:
            raise_if_out_of_space(decoded(stderr))
        return Output(ended.code, stdout, stderr)

    async def read(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = await self.call(*arguments, stdin=stdin)
        if done.code != 0:
            raise GitError(_name(arguments), decoded(done.stderr or done.stdout))
        return done.stdout

    async def run(self, *arguments: str, stdin: bytes = b"") -> str:
        return decoded(await self.read(*arguments, stdin=stdin)).rstrip("\n")

    async def ask(self, *arguments: str) -> str:
        """The output, or nothing if git says no."""
        done = await self.call(*arguments)
        return decoded(done.stdout).rstrip("\n") if done.code == 0 else ""

    async def succeeds(self, *arguments: str) -> bool:
        return (await self.call(*arguments)).code == 0

    async def run_with_hooks(self, *arguments: str, log: Log) -> Exit:
        """Hooks are the project's own code, so they are logged, timed and ended as a check is."""
        env = {**self.config.identity, **self.env}
        command = Command(self._argv(arguments, hooks=True), self.root, env, self.timeout, access=self.access)
        return await self.executor.run(command, None, [log])

    async def configured(self) -> Git:
        keys = r"^(hook\..*\.event|core\.ignorecase|(user|author|committer)\.(name|email))$"
        listing = await self.ask("config", "-z", "--get-regexp", keys)
        pairs = [entry.partition("\n")[::2] for entry in listing.split("\0") if entry]
        hooks = tuple((key[len("hook.") : -len(".event")], event) for key, event in pairs if key.startswith("hook."))
        ignores_case = dict(pairs).get("core.ignorecase", "false").lower() not in ("false", "no", "off", "0")
        identity = _identity(dict(pairs))
        return replace(self, config=Config(identity, hooks, ignores_case))

    async def has_hook(self, event: str) -> bool:
        if any(event == configured for _, configured in self.config.hooks):
            return True
        return os.access(await self.hook_path(event), os.X_OK)

    async def hook_path(self, event: str) -> Path:
        path = (await self.call("rev-parse", "--git-path", f"hooks/{event}", hooks=True)).stdout
        return self.root / decoded(path).rstrip("\n")

    async def commit_of(self, name: str) -> str:
        """Empty if there is none."""
        return await self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    async def branch(self) -> str:
        """Empty if HEAD is detached."""
        return (await self.ask("symbolic-ref", "--quiet", "HEAD")).removeprefix("refs/heads/")

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", older, newer)

    async def commit_tree(self, tree: str, message: str, *parents: str) -> str:
        links = [part for parent in parents for part in ("-p", parent)]
        return await self.run("commit-tree", "--no-gpg-sign", *links, tree, stdin=message.encode(errors="replace"))


def _options(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _identity(config: Mapping[str, str]) -> dict[str, str]:
    def stated(role: str, part: str) -> str:
        variable = f"GIT_{role}_{part}".upper()
        return os.environ.get(variable) or config.get(f"{role}.{part}") or config.get(f"user.{part}", "")

    identity = {}
    for role in ("author", "committer"):
        name, email = stated(role, "name"), stated(role, "email")
        if not (name and email):
            name, email = "Ralph", "ralph@localhost"
        identity.update({f"GIT_{role.upper()}_NAME": name, f"GIT_{role.upper()}_EMAIL": email})
    return identity


def records(lines: Iterable[str]) -> bytes:
    """The input of a command that is given -z."""
    return b"".join(encoded(line) + b"\0" for line in lines)


def raise_if_out_of_space(git_output: str) -> None:
    for number in disk.OUT_OF_SPACE:
        if os.strerror(number) in git_output:
            raise OSError(number, os.strerror(number))


def _name(arguments: Iterable[str]) -> str:
    return next(word for word in arguments if not word.startswith("-") and "=" not in word)
