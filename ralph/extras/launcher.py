"""--launcher: the project's commands run through a prefix such as `srun -u` or `ssh HOST`.

The launcher is only ever asked to run `sh`, since some join their arguments into a shell line and some do not. All else
goes through its stdin, so no secret is on a command line. assets/far-side.sh is the other half of this file.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from ..errors import AgentError, RalphError
from ..git.repository import Repository
from ..state.job import Job
from ..system import files, install
from ..system.command import POLL_SECONDS, Command, Exit, Wrapped, Wrapper
from ..system.host import programs
from ..system.paths import encoded, slashed
from ..system.steps import current_step, show_activity
from ..text import duration, one_line

_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)\}")  # ${NAME} is a shell's
_PLACEHOLDER_NAMES = ("workspace", "slots", "state", "slot")
# By then the other side has ended the command, if it still can: it does so after 8 s of silence, and needs 4 s at most.
LOST_AFTER_SECONDS = 15
_CLIENT_GRACE_SECONDS = 3
_SHOWN_AS_QUEUED_AFTER_SECONDS = 2
_NOT_SHARED = "is not on the other side"
_SHARING_ADVICE = (
    "have the launcher show that folder at the same path, as with `-v {workspace}:{workspace} -v {slots}:{slots}`"
)


def check_prefix(prefix: str, workspace: Path) -> None:
    """Refuses a value of --launcher that cannot be run."""
    try:
        program = next(iter(_words(prefix)), "")
    except ValueError as error:
        raise RalphError("bad_option", f"--launcher cannot be split into words ({str(error).lower()}).") from None
    if unknown := [name for name in _PLACEHOLDER.findall(prefix) if name not in _PLACEHOLDER_NAMES]:
        problem = f"--launcher has the unknown placeholder {{{one_line(unknown[0])}}}"
        known = ", ".join(f"{{{name}}}" for name in _PLACEHOLDER_NAMES)
        raise RalphError("bad_option", f"{problem}; there are {known}.")
    is_found = programs.find(str(workspace / program) if os.path.dirname(program) else program)
    if not (is_found or _PLACEHOLDER.search(program)):
        problem = f"--launcher begins with `{one_line(program)}`, which is no program on this machine."
        raise RalphError("bad_option", problem)


def _words(prefix: str) -> list[str]:
    return [os.path.expanduser(word) for word in shlex.split(slashed(prefix))]


class Launcher(Wrapper):
    """Starts the prefix in place of each command, and has the shell on the other side run the command."""

    is_local = False

    def __init__(self, job: Job, repository: Repository | None, scratch: Path) -> None:
        self._words = _words(job.options.launcher)
        self._workspace = Path(job.workspace_path)
        self._folder = scratch / "launcher"
        self._numbers = itertools.count(1)
        self.most_queued_seconds = max(job.options.max_wait, LOST_AFTER_SECONDS)
        self.has_worked = False

        root, state = repository.root if repository else self._workspace, Path(job.state_directory_path)
        self._places = {"workspace": root, "slots": scratch.parent, "state": state}
        # These must exist on the other side. The job's folder tells the project from another clone at the same path.
        self._needed = [*self._places.values(), *filter(Path.exists, [state / "jobs" / job.id])]
        if repository:
            self._needed.append(repository.common)

    def wrap(self, command: Command, inherited: Mapping[str, str], stdin: IO[bytes] | None) -> Wrapped:
        script, status_file = self._folder / "far-side.sh", self._folder / f"status-{next(self._numbers)}"
        if not script.exists():
            files.write(script, install.asset("far-side.sh"), synced=False)
        files.write(status_file, "", synced=False)  # here, since a network file system is slow to show a new name
        opening = self._script_for_stdin(command, script, status_file, stdin.name if stdin else os.devnull)
        argv = [*self._prefix(command.env.get("RALPH_SLOT", "0")), "sh"]
        # The launcher gets none of the command's variables: the project's PATH must not choose which `ssh` runs.
        return _Launched(self, argv, self._workspace, inherited, opening, status_file)

    def _prefix(self, slot: str) -> list[str]:
        values = {**self._places, "slot": slot}
        return [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in self._words]

    def _script_for_stdin(self, command: Command, script: Path, status_file: Path, stdin: str) -> bytes:
        """What the other side's shell reads first. As one compound command, it is read whole before the first beat."""
        assert command.access
        needed = [*self._needed, command.folder, *command.access.own, *command.access.needed, status_file]
        program, *arguments = command.argv
        lines = [
            "{",
            f"for path in {shlex.join(map(str, needed))}; do",
            f'[ -e "$path" ] || {{ echo "ralph: $path {_NOT_SHARED}" >&2; exit 1; }}; done',
            f"script={shlex.quote(str(script))} status_file={shlex.quote(str(status_file))}",
            f"marker=RALPH_LAUNCHED_{os.urandom(8).hex()}",
            "run_command() {",
            f"cd {shlex.quote(str(command.folder))} || exit",
            *self._exports(command.env),
            f"program={shlex.quote(slashed(program))}",
            '[ -x "$program" ] || program=${program##*/}',  # it may be installed elsewhere there
            f'exec "$@" "$program" {shlex.join(arguments)} <{shlex.quote(stdin)}',
            "}",
            '. "$script"; supervise',
            "}\n",
        ]
        return encoded("\n".join(lines))

    def _exports(self, env: Mapping[str, str]) -> list[str]:
        """Sets the command's variables. The other side keeps its own PATH, behind the project's programs."""
        names = [name for name in env if name != "PATH" and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]
        entries = env.get("PATH", "").split(os.pathsep)
        shared = [entry for entry in entries if any(map(Path(entry).is_relative_to, self._needed))]
        path = shlex.quote("".join(f"{entry}:" for entry in shared))
        return [*(f"export {name}={shlex.quote(env[name])}" for name in names), f'export PATH={path}"$PATH"']


class _Launched(Wrapped):
    """The launcher's process. It is sent a heartbeat, and the other side answers with notes in a status file."""

    may_leave_daemons = True

    def __init__(
        self,
        launcher: Launcher,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        opening: bytes,
        status_file: Path,
    ) -> None:
        reader, writer = os.pipe()
        super().__init__(argv, folder, env, open(reader, "rb"))  # noqa: SIM115 - closed by `close`
        self._launcher = launcher
        self._status_file = status_file
        self._notes: list[str] = []
        self._heard_at = time.monotonic()
        self._activity = current_step.get().doing
        self._stop = threading.Event()
        # In a thread, so that a busy loop does not pass for a dead runner.
        threading.Thread(target=_send_heartbeats, args=(writer, opening, self._stop), daemon=True).start()

    @property
    def is_queued(self) -> bool:
        return not self._notes

    @property
    def _silence(self) -> float:
        return time.monotonic() - self._heard_at

    def _read_status_file(self) -> None:
        with contextlib.suppress(OSError):
            notes = self._status_file.read_text("ascii", "replace").splitlines()
            if notes != self._notes:
                if self.is_queued:
                    self._launcher.has_worked = True
                    show_activity(self._activity)
                self._notes, self._heard_at = notes, time.monotonic()

    def poll(self) -> str:
        self._read_status_file()
        if self.is_queued:
            if self._silence > _SHOWN_AS_QUEUED_AFTER_SECONDS:
                show_activity("waiting for the launcher to start it")
            limit = self._launcher.most_queued_seconds
        else:
            limit = _CLIENT_GRACE_SECONDS if "over" in self._notes else LOST_AFTER_SECONDS
        return "launcher" if self._silence > limit else ""

    async def wind_down(self, process: subprocess.Popen[bytes]) -> None:
        """Has the other side end the command, and waits, since nothing else may work in its folder until then."""

        def has_ended() -> bool:
            return process.returncode is not None

        def is_over() -> bool:
            return bool(self.poll() or self.is_queued or ("over" in self._notes and has_ended()))

        self._stop.set()
        await _until(is_over, LOST_AFTER_SECONDS)
        # The client goes before its helpers, since srun has one that then gives the allocation back.
        process.terminate()
        await _until(has_ended, _CLIENT_GRACE_SECONDS)
        if not has_ended():
            process.kill()
            await asyncio.sleep(1)

    def conclude(self, ended: Exit, last_words: str) -> Exit:
        outcome = next((note for note in self._notes if re.fullmatch(r"cut|exit \d+", note)), "cut")
        if ended.ended_for not in ("", "launcher"):
            return Exit(ended_for=ended.ended_for)
        if outcome != "cut":
            return Exit(int(outcome.removeprefix("exit ")))
        return Exit(ended_for="launcher", fault=self._fault(ended, last_words))

    def _fault(self, ended: Exit, last_words: str) -> AgentError:
        said = one_line(" ".join(last_words.splitlines()[-3:]), 400).rstrip(".")
        if not self.is_queued:
            return AgentError("launcher_failed", "The launcher lost the command before it had finished.")
        if ended.ended_for:
            limit = duration(self._launcher.most_queued_seconds)
            message = f"The launcher did not start the command within {limit} (--max-wait)."
            return AgentError("misconfigured", message, fix="look at its queue, or raise that limit")
        if (missing := re.search(f"ralph: (.* {_NOT_SHARED})", last_words)) and not self._launcher.has_worked:
            return AgentError("misconfigured", f"{one_line(missing[1], 400)} of the launcher.", fix=_SHARING_ADVICE)
        if ended.code == 0 and not self._launcher.has_worked:
            message = "The launcher exits without running the command."
            return AgentError("misconfigured", message, fix="have it pass stdin on, as with `-i` for podman and docker")
        hint = "" if self._launcher.has_worked else " It has run nothing yet, so check --launcher."
        why = said or ended.signal or f"exit status {ended.code}"
        return AgentError("launcher_failed", f"The launcher failed: {why}.{hint}")

    def close(self) -> None:
        assert self.stdin
        self._stop.set()
        self.stdin.close()
        self._status_file.unlink(missing_ok=True)


async def _until(condition: Callable[[], bool], most_seconds: float) -> None:
    deadline = time.monotonic() + most_seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


def _send_heartbeats(descriptor: int, opening: bytes, stop: threading.Event) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb") as pipe:
        pipe.write(opening)
        pipe.flush()
        while not stop.wait(1):
            pipe.write(b"beat\n")
            pipe.flush()
        pipe.write(b"stop\n")
