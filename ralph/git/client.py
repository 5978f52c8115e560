"""Calling git while a job runs. Every call can time out and be interrupted, and none runs a hook unless asked to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ..errors import GitError, Interrupted
from ..system.command import Access, Command, Exit
from ..system.executor import Executor
from ..system.host import disk
from ..system.logs import Log
from ..system.paths import decoded, encoded
from ..text import duration
from .repository import Repository, git_program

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
    "submodule.recurse=false",
)

_OWN_KEYS = {setting.partition("=")[0].lower() for setting in _SETTINGS}


class Output(NamedTuple):
    code: int | None
    stdout: bytes
    stderr: bytes


class Config(NamedTuple):
    """What Ralph needs to know of git's configuration. It is read once a call."""

    identity: Mapping[str, str] = {}  # the user's, which the other side of a launcher lacks, or else Ralph's
    hooks: tuple[tuple[str, str], ...] = ()  # the name and the event of each hook that is defined in config
    hooks_path: str = ""
    signs: bool = False
    ignores_case: bool = False
    own: tuple[tuple[str, str], ...] = ()  # the settings that hold in this repository and not in every other


@dataclass(frozen=True)
class Git:
    repository: Repository
    executor: Executor
    timeout: float
    config: Config = field(default=Config())
    env: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()
    access: Access | None = None  # set where git runs the project's code, so that it is wrapped as a check is

    @property
    def root(self) -> Path:
        return self.repository.root

    def with_env(self, env: Mapping[str, str]) -> Git:
        return replace(self, env={**self.env, **env})

    def with_index(self, index: Path) -> Git:
        """Uses a private index, which is whole even where the user's is sparse or split."""
        whole = ("core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false", "core.ignoreStat=false")
        return replace(self.with_env({"GIT_INDEX_FILE": str(index)}), settings=whole)

    def at(self, root: Path) -> Git:
        """The same repository, with another folder as its work tree."""
        env = {"GIT_DIR": str(self.repository.folder), "GIT_WORK_TREE": str(root)}
        return replace(self.with_env(env), repository=replace(self.repository, root=root))

    def in_repository(self, root: Path) -> Git:
        """Another repository, which git finds by itself."""
        return replace(self, repository=Repository(root, root / ".git", root / ".git", ""), env={}, settings=())

    @property
    def objects(self) -> Path:
        return Path(self.env.get("GIT_OBJECT_DIRECTORY") or self.repository.common / "objects")

    @property
    def without_hooks(self) -> list[str]:
        """The options that keep git from running any hook."""
        return _options(["core.hooksPath=/dev/null", *(f"hook.{name}.enabled=false" for name, _ in self.config.hooks)])

    def _argv(self, arguments: Iterable[str], hooks: bool) -> list[str]:
        settings = _options([*_SETTINGS, *self.settings])
        return [git_program() or "git", *settings, *([] if hooks else self.without_hooks), *arguments]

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

    async def listing(self, *arguments: str) -> list[str]:
        """Returns the records that a command with -z prints."""
        return decoded(await self.read(*arguments)).split("\0")[:-1]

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
        settings = await self._settings()
        everywhere = set(await self.with_env({"GIT_DIR": os.devnull})._settings())
        values = dict(settings)
        events = ((key.split(".", 1)[1], event) for key, event in settings if re.fullmatch(r"hook\..*\.event", key))
        config = Config(
            identity=_identity(values),
            hooks=tuple((name.removesuffix(".event"), event) for name, event in events),
            hooks_path=os.path.expanduser(values.get("core.hookspath", "")),
            signs=_is_on(values.get("commit.gpgsign", "")),
            ignores_case=_is_on(values.get("core.ignorecase", "")),
            own=tuple(setting for setting in settings if setting not in everywhere),
        )
        return replace(self, config=config)

    async def _settings(self) -> list[tuple[str, str]]:
        listing = decoded((await self.call("config", "-z", "--list", hooks=True)).stdout)
        rows = (row.partition("\n") for row in listing.split("\0") if row)
        return [(key, value if has_value else "true") for key, has_value, value in rows if key not in _OWN_KEYS]

    async def commit_of(self, name: str) -> str:
        """The id of the commit with that name, or nothing if there is none."""
        return await self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    async def branch(self) -> str:
        """The branch that is checked out, or nothing if HEAD is detached."""
        return (await self.ask("symbolic-ref", "--quiet", "HEAD")).removeprefix("refs/heads/")

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", older, newer)

    async def commit_tree(self, tree: str, message: str, *parents: str) -> str:
        links = [part for parent in parents for part in ("-p", parent)]
        return await self.run("commit-tree", "--no-gpg-sign", *links, tree, stdin=message.encode(errors="replace"))


def _options(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "false", "no", "off", "0")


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
