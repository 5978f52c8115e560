"""Wrapping a command in bwrap."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Callable, NamedTuple

from ...git.repository import Repository
from ...system.command import Access, Command, SignInFile, Wrapped, Wrapper
from ...system.host import programs
from ...text import one_line, some
from . import home
from .git_files import GitFiles, redirection
from .tools import tool_paths
from .traps import Traps
from .view import Kind, View

# Root would keep its capabilities otherwise. With its own process ids, all that a command starts ends with it. With
# its own session, a script's `kill 0` does not reach bwrap.
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent", "--cap-drop", "ALL")
_READ_ONLY_SUFFIX = ":ro"


class Project(NamedTuple):
    """What holds for every command of a job."""

    folder: Path
    repository: Repository | None
    readable: Sequence[Path]  # besides the checkout
    protected: Sequence[Path]  # in the checkout, and in each slot's copy of it
    written_by_ralph: Sequence[Path]  # likewise; agents may write to these too
    program_folders: Sequence[Path]  # besides those on PATH
    allowed: Sequence[str]  # as --sandbox-allow has them
    sign_ins: Sequence[SignInFile]  # of every CLI
    caches: Path


@cache
def _program() -> str | None:
    return shutil.which("bwrap")


def why_it_cannot_start() -> str:
    """Empty if it can."""
    program = _program()
    if sys.platform != "linux":
        return "it needs bubblewrap, which exists only on Linux"
    if not program:
        return "bubblewrap (bwrap) is not installed"
    argv = [program, *_ISOLATION, *View().arguments(), "--", programs.SH, "-c", "echo started"]
    try:
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not work here ({one_line(str(error))})"
    said = one_line(done.stderr.decode(errors="replace")) or f"exit status {done.returncode}"
    return "" if done.stdout == b"started\n" else f"bubblewrap does not work here ({said})"


def allowed_path(entry: str, folder: Path) -> Path:
    return folder / os.path.expanduser(entry.removesuffix(_READ_ONLY_SUFFIX))


class Sandbox(Wrapper):
    is_sandbox = True

    def __init__(self, project: Project, warn: Callable[[str], None]) -> None:
        self._project = project
        self._root = project.repository.root if project.repository else project.folder
        self._warn = warn

    @cached_property
    def _git_files(self) -> GitFiles:
        return GitFiles(self._project.folder, self._project.repository)

    @cached_property
    def _view(self) -> View:
        """Before a command is given its workspace."""
        project, view = self._project, View()
        view.hide(home.private_places(project.sign_ins))
        project.caches.mkdir(parents=True, exist_ok=True)
        view.allow([project.caches])
        for entry in project.allowed:
            kind = Kind.READ_ONLY if entry.endswith(_READ_ONLY_SUFFIX) else Kind.WRITABLE
            view.allow([allowed_path(entry, project.folder)], kind)
        on_path = [Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)]
        folders = filter(self._is_program_folder, [*on_path, *project.program_folders])
        tools = tool_paths(folders, lambda path: view.kind_of(path) is Kind.HIDDEN)
        # What is in the checkout may have become a link since the job began.
        outside = [path for path in project.readable if not path.is_relative_to(self._root)]
        git_folders = [project.repository.common] if project.repository else []
        view.show([self._root, project.folder, *git_folders, *outside, *self._git_files.readable, *tools])
        view.show([Path("/etc/resolv.conf")])  # often a link into /run
        return view

    def _is_program_folder(self, folder: Path) -> bool:
        """One in the checkout may be a link that an agent has made."""
        return not folder.is_relative_to(self._root) or os.path.basename(os.path.realpath(folder)) in ("bin", ".bin")

    def can_read(self, path: Path) -> bool:
        return self._view.kind_of(path) is not Kind.HIDDEN

    @property
    def shown(self) -> list[Path]:
        return self._view.shown

    def wrap(self, command: Command, inherited: Mapping[str, str], stdin: IO[bytes] | None) -> Wrapped:
        access = command.access
        assert access
        view, traps = self._view_for(access)
        copies = self._add_sign_in(access.sign_in or (), view)
        copies[home.private_home() / ".gitconfig"] = self._git_files.global_config
        env = super().wrap(command, inherited, stdin).env
        env = home.environment(env, self._project.caches, is_agent=access.sign_in is not None)
        wrapped = _InSandbox(command.folder, env, stdin, traps, self._warn)
        argv = [_program() or "bwrap", *_ISOLATION, *view.arguments()]
        for path, content in copies.items():
            place = path.parent.resolve() / path.name
            if view.kind_of(place) is Kind.HIDDEN:  # else --sandbox-allow shows the file itself
                argv += ["--file", str(wrapped.pass_on(content)), str(place)]
        # Through a shell, so that a missing program gives the exit status that it has outside.
        wrapped.argv = [
            *argv,
            "--chdir",
            str(command.folder),
            "--",
            programs.SH,
            "-c",
            'exec "$@"',
            "sh",
            *command.argv,
        ]
        return wrapped

    def _view_for(self, access: Access) -> tuple[View, Traps]:
        """From the outside in, since only what is writable by then can be protected."""
        view, repository = self._view.copy(), self._project.repository if access.is_checkout else None
        protected = self._in_work_tree(self._project.protected, access)
        written = self._in_work_tree(self._project.written_by_ralph, access)
        work_folders = [access.folder, *([repository.common] if repository else [])]
        if access.is_read_only:
            view.show(work_folders)
        else:
            view.allow(work_folders)
        if self._project.repository:
            protected.append(self._git_files.hooks(self._root_of(access)))
        if repository:
            protected += self._git_files.protected(repository)
        view.protect(protected)
        if repository and not access.is_read_only:
            view.allow([repository.folder])
            view.protect(self._git_files.protected_in_own_folder(repository))
        view.fix_folders_above([*protected, *written])
        view.allow(access.own)
        view.show(access.needed)
        at_risk = [path for path in (*protected, *written) if view.kind_of(path.parent) is Kind.WRITABLE]
        return view, Traps([redirection(repository)] if repository else [], at_risk, access.own)

    def _root_of(self, access: Access) -> Path:
        return self._root if access.is_checkout else access.folder

    def _in_work_tree(self, paths: Sequence[Path], access: Access) -> list[Path]:
        root = self._root_of(access)
        copies = [root / path.relative_to(self._root) for path in paths if path.is_relative_to(self._root)]
        return list({*paths, *copies})

    def _add_sign_in(self, sign_in: Sequence[SignInFile], view: View) -> dict[Path, bytes]:
        """Tokens are shared, since one that a CLI renews in a copy would sign the user out. Returns the copies."""
        present = {place: file.keys for file in sign_in if os.path.isfile(place := home.place_of(file))}
        view.allow(place for place, keys in present.items() if not keys)
        return {place: home.sign_in_settings(place, keys) for place, keys in present.items() if keys}


class _InSandbox(Wrapped):
    is_spared_sigterm = True

    def __init__(
        self, folder: Path, env: Mapping[str, str], stdin: IO[bytes] | None, traps: Traps, warn: Callable[[str], None]
    ) -> None:
        super().__init__((), folder, env, stdin)
        self._traps = traps
        self._warn = warn
        self._files: list[IO[bytes]] = []

    def pass_on(self, content: bytes) -> int:
        """Returns the descriptor from which bwrap can read it."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by `close`
        self._files.append(file)
        file.write(content)
        file.seek(0)
        self.inherited = [*self.inherited, file.fileno()]
        return file.fileno()

    def look(self) -> str:
        if found := self._traps.remove():
            names = some([str(path) for path in found])
            self._warn(f"Changed in the sandbox in a way that could lead out of it, and put back: {names}.")
        return ""

    def close(self) -> None:
        for file in self._files:
            file.close()
        self.look()
