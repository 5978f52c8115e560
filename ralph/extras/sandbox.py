"""--sandbox: the project's commands run in bubblewrap, where they can write only to what they work on."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Callable

from ..agents.clis import ADAPTERS
from ..errors import RalphError
from ..git.repository import Repository
from ..state.folder import CURRENT_JOB, ISSUES_FOLDER
from ..state.job import Job
from ..system import files, install
from ..system.command import Access, Command, SignInFile, Wrapped, Wrapper
from ..system.host import programs
from ..taskfile.project_files import ProjectFiles
from ..text import one_line, slug, some
from ..verify.environment import program_folders
from ..workspace.slot_environment import outside_python
from ..workspace.storage import state_folder
from . import sandbox_home as home
from .sandbox_git import GitFiles
from .sandbox_mounts import Kind, Mounts

# Root would keep its capabilities otherwise. With its own process ids, all that a command starts ends with it. With
# its own session, a script's `kill 0` does not reach bwrap.
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent", "--cap-drop", "ALL")
_READ_ONLY_SUFFIX = ":ro"


def why_it_cannot_start() -> str:
    """Tries bubblewrap, and returns nothing if it works."""
    if sys.platform != "linux":
        return "it needs bubblewrap, which exists only on Linux"
    program = shutil.which("bwrap")
    if not program:
        return "bubblewrap (bwrap) is not installed"
    argv = [program, *_ISOLATION, *Mounts().arguments(), "--", programs.SH, "-c", "echo started"]
    try:
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not work here ({one_line(str(error))})"
    said = one_line(done.stderr.decode(errors="replace")) or f"exit status {done.returncode}"
    return "" if done.stdout == b"started\n" else f"bubblewrap does not work here ({said})"


def check_paths(allowed: Sequence[str], workspace: Path) -> None:
    """Refuses a workspace that holds the home folder, and an entry of --sandbox-allow that does not exist."""
    if any(folder.is_relative_to(workspace) for folder in home.home_folders()):
        problem = f"--sandbox cannot hide your home folder, which is in {workspace}"
        raise RalphError("bad_option", f"{problem}; work in a folder below it.")
    for entry in allowed:
        if not os.path.exists(path := _allowed_path(entry, workspace)):
            problem = f"--sandbox-allow names {one_line(str(path))}, which does not exist"
            advice = "the only ending is :ro" if ":" in path.name else "make it, or check the path"
            raise RalphError("bad_option", f"{problem}; {advice}.")


def _allowed_path(entry: str, workspace: Path) -> Path:
    return workspace / os.path.expanduser(entry.removesuffix(_READ_ONLY_SUFFIX))


class Sandbox(Wrapper):
    """Turns what a command works on, its `Access`, into a bwrap command line."""

    is_sandbox = True

    def __init__(self, job: Job, repository: Repository | None, warn: Callable[[str], None]) -> None:
        self._bwrap = shutil.which("bwrap") or "bwrap"
        self._repository = repository
        self._warn = warn
        self._allowed = job.options.sandbox_allow
        self._workspace = workspace = Path(job.workspace_path)
        self._root = root = repository.root if repository else workspace
        self._caches = state_folder(root, "caches") / f"{slug(root.name)}-{zlib.crc32(bytes(root)):08x}"

        own = ProjectFiles(job, root)
        state = _state_paths(own.state, workspace)
        records = [path for path in (own.task_file, own.json_folder and own.progress) if path]
        python = outside_python(root, workspace)
        self._program_folders = [*map(Path, program_folders(workspace)), *([python.parent] if python else [])]
        self._readable = [*state, *records, *(Path(item.path) for item in job.inputs)]
        # The next two hold in the checkout, and for each slot's copy of it.
        self._protected = [*state, *_ralphs_code(workspace), *(workspace / name for name in own.always_protected)]
        self._written_by_ralph = [*records, *([own.json_folder / "logs"] if own.json_folder else [])]

    def wrap(self, command: Command, inherited: Mapping[str, str], stdin: IO[bytes] | None) -> Wrapped:
        access = command.access
        assert access
        mounts, guard = self._mounts_for(access)
        copies = _add_sign_in(access.sign_in or (), mounts)
        copies[home.private_home() / ".gitconfig"] = self._git_files.global_config()
        env = super().wrap(command, inherited, stdin).env
        env = home.environment(env, self._caches, is_agent=access.sign_in is not None)
        wrapped = _InSandbox(command.folder, env, stdin, guard, self._warn)
        options = [*_ISOLATION, *mounts.arguments(), "--chdir", str(command.folder)]
        for path, content in copies.items():
            place = path.parent.resolve() / path.name
            if mounts.kind_of(place) is Kind.HIDDEN:  # else --sandbox-allow shows the file itself
                options += ["--file", str(wrapped.pass_on(content)), str(place)]
        # Through a shell, so that a missing program gives the exit status that it has outside.
        wrapped.argv = [self._bwrap, *options, "--", programs.SH, "-c", 'exec "$@"', "sh", *command.argv]
        return wrapped

    def can_read(self, path: Path) -> bool:
        return self._shared_mounts.kind_of(path) is not Kind.HIDDEN

    @property
    def shown(self) -> list[Path]:
        return self._shared_mounts.shown

    @cached_property
    def _git_files(self) -> GitFiles:
        return GitFiles(self._workspace, self._repository)

    @cached_property
    def _shared_mounts(self) -> Mounts:
        """What every command of the job sees, before it is given a folder to work in."""
        mounts = Mounts()
        mounts.hide(home.private_places(file for cli in ADAPTERS.values() for file in cli.FACTS.sign_in_files))
        self._caches.mkdir(parents=True, exist_ok=True)
        mounts.allow([self._caches])
        for entry in self._allowed:
            kind = Kind.READ_ONLY if entry.endswith(_READ_ONLY_SUFFIX) else Kind.WRITABLE
            mounts.allow([_allowed_path(entry, self._workspace)], kind)
        on_path = [Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)]
        folders = filter(self._is_program_folder, [*on_path, *self._program_folders])
        tools = home.tool_paths(folders, lambda path: mounts.kind_of(path) is Kind.HIDDEN)
        # What is in the checkout may have become a link since the job began.
        outside = [path for path in self._readable if not path.is_relative_to(self._root)]
        git_folders = [self._repository.common] if self._repository else []
        mounts.show([self._root, self._workspace, *git_folders, *outside, *self._git_files.readable(), *tools])
        mounts.show([Path("/etc/resolv.conf")])  # often a link into /run
        return mounts

    def _is_program_folder(self, folder: Path) -> bool:
        """A folder in the checkout may be a link that an agent has made, so it must really lead to a `bin`."""
        return not folder.is_relative_to(self._root) or os.path.basename(os.path.realpath(folder)) in ("bin", ".bin")

    def _mounts_for(self, access: Access) -> tuple[Mounts, _LinkGuard]:
        """Works from the outside in, since only what is writable by then can be protected."""
        mounts = self._shared_mounts.copy()
        root = access.folder if access.is_slot else self._root
        protected = self._with_copies_in(root, self._protected)
        written = self._with_copies_in(root, self._written_by_ralph)
        if self._repository:
            protected += self._git_files.protected(self._repository, root)

        if access.is_read_only:
            mounts.show([access.folder])
        else:
            mounts.allow([access.folder])
        mounts.protect(protected)
        mounts.pin_folders_above([*protected, *written])
        mounts.allow(access.own)
        mounts.show(access.needed)
        at_risk = [path for path in (*protected, *written) if mounts.kind_of(path.parent) is Kind.WRITABLE]
        return mounts, _LinkGuard(at_risk, access.own)

    def _with_copies_in(self, work_tree: Path, paths: Sequence[Path]) -> list[Path]:
        copies = [work_tree / path.relative_to(self._root) for path in paths if path.is_relative_to(self._root)]
        return list({*paths, *copies})


def _state_paths(state: Path, workspace: Path) -> list[Path]:
    """The state folder, or only Ralph's parts of it if the project is in there too."""
    if workspace.is_relative_to(state):
        return [state / name for name in ("jobs", CURRENT_JOB, ISSUES_FOLDER)]
    return [state]


def _ralphs_code(workspace: Path) -> list[Path]:
    package = Path(install.PACKAGE_FOLDER)
    vendored = [workspace / f"scripts/ralph/ralph{ending}" for ending in ("", ".sh", ".cmd")]
    zips = [path for path in package.parents if path.is_file()]
    return [package, *vendored, *zips]


def _add_sign_in(sign_in: Sequence[SignInFile], mounts: Mounts) -> dict[Path, bytes]:
    """Shares an agent's tokens, since renewing a copy would sign the user out. Returns copies of its settings."""
    present = {place: file.keys for file in sign_in if os.path.isfile(place := home.place_of(file))}
    mounts.allow(place for place, keys in present.items() if not keys)
    return {place: home.sign_in_settings(place, keys) for place, keys in present.items() if keys}


class _InSandbox(Wrapped):
    is_spared_sigterm = True

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str],
        stdin: IO[bytes] | None,
        guard: _LinkGuard,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__((), folder, env, stdin)
        self._guard = guard
        self._warn = warn
        self._files: list[IO[bytes]] = []

    def pass_on(self, content: bytes) -> int:
        """Returns a descriptor from which bwrap can read the content."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by `close`
        self._files.append(file)
        file.write(content)
        file.seek(0)
        self.inherited = [*self.inherited, file.fileno()]
        return file.fileno()

    def poll(self) -> str:
        if found := self._guard.undo_changes():
            names = some([str(path) for path in found])
            self._warn(f"Changed in the sandbox in a way that could lead out of it, and put back: {names}.")
        return ""

    def close(self) -> None:
        for file in self._files:
            file.close()
        self.poll()


class _LinkGuard:
    """Undoes what no mount can prevent: a link that would mislead Ralph or git, which run outside."""

    def __init__(self, paths: Iterable[Path], folders: Iterable[Path]) -> None:
        """No link may come, go or change among `paths` or in `folders`."""
        self._paths = list(paths)
        self._folders = list(folders)
        self._links = self._find_links()

    def _find_links(self) -> dict[Path, str]:
        links = {}
        for folder in filter(os.path.isdir, self._folders):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                links.update({Path(entry): os.readlink(entry) for entry in entries if entry.is_symlink()})
        for path in (*self._paths, *self._folders):
            with contextlib.suppress(OSError):  # it is no link
                links[path] = os.readlink(path)
        return links

    def undo_changes(self) -> list[Path]:
        """Returns the paths that had changed."""
        for folder in filter(os.path.islink, set(self._folders).difference(self._links)):
            folder.unlink()  # first, so that nothing is removed through it
        links = self._find_links()
        found = [path for path in {*links, *self._links} if links.get(path) != self._links.get(path)]
        for path in found:
            with contextlib.suppress(OSError):  # the command is still at it, and Ralph looks again
                if path in self._links and os.path.lexists(path) and path not in links:
                    path.rename(path.with_name(f"{path.name}.{os.urandom(4).hex()}"))  # it may be the user's
                files.remove(path)
                if path in self._links:
                    path.symlink_to(self._links[path])
        return found
