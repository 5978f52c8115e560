"""Which git commands Ralph's children ran. Git logs them here, so that they can be told from the user's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..model.text import epoch_of
from ..system import files
from ..system.logs import LineReader
from ..system.paths import slashed

_CHECK = "ralph-check"
_MOST_BYTES = 8 * 1024 * 1024
_WRITE_THE_INDEX = frozenset(
    ("add", "am", "apply", "checkout", "cherry-pick", "commit", "merge", "mv", "pull", "read-tree", "rebase", "reset")
) | frozenset(("restore", "revert", "rm", "stash", "switch", "update-index"))
_REMOVES_A_BRANCH = re.compile("-[a-zA-Z]*[dDmMfC]|--(d|mo|force)")


@dataclass
class _Process:
    started: str
    last_seen: str
    is_here: bool = False
    command: str = ""
    argv: Sequence[str] = ()

    @property
    def only_looks(self) -> bool:
        """Agents list branches and stash entries all the time, which must not pass for taking one of the user's."""
        if self.command not in self.argv:
            return False  # an alias
        arguments = self.argv[self.argv.index(self.command) + 1 :]
        if self.command == "stash":
            return bool(arguments) and arguments[0] in ("list", "show")
        return self.command == "branch" and not any(map(_REMOVES_A_BRANCH.match, arguments))


class GitTrace:
    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        self._root = slashed(root)
        self._offset = 0
        self._commands: set[str] = set()
        self._of_checks: list[_Process] = []
        self._unfinished: dict[str, _Process] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {"GIT_TRACE2_EVENT": str(self._path), "GIT_TRACE2_EVENT_NESTING": "1"}

    @property
    def environment_for_checks(self) -> dict[str, str]:
        """Not GIT_REFLOG_ACTION, which would change what a project's own tests see of git."""
        return {**self.environment, "GIT_TRACE2_PARENT_SID": _CHECK}

    def file(self) -> Path:
        """Makes it, since a sandbox can show only what exists."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.touch()
        return self._path

    def was_run_by_a_check(self, command: str, second: int) -> bool:
        """Whether a check ran that git command here at that time, which is as exact as a reflog has it."""
        self._read()
        alike = [git for git in self._of_checks if git.command == command]
        return any(int(epoch_of(git.started)) <= second <= epoch_of(git.last_seen) for git in alike)

    def has_a_check_switched(self) -> bool:
        self._read()
        return any(git.command in ("checkout", "switch") for git in self._of_checks)

    def reset(self) -> None:
        files.unlink(self._path)
        self._offset, self._commands, self._unfinished = 0, set(), {}
        self._of_checks = []

    def assume(self, command: str) -> None:
        self._commands.add(command)

    def has_run(self, command: str) -> bool:
        """In this work tree."""
        self._read()
        return command in self._commands

    def has_run_any(self) -> bool:
        self._read()
        return bool(self._commands)

    def has_written_the_index(self) -> bool:
        self._read()
        return bool(self._commands & _WRITE_THE_INDEX)

    def killed_while(self) -> list[tuple[float, float]]:
        """The first and last sign of life of each git in this work tree that never exited."""
        self._read()
        return [(epoch_of(git.started), epoch_of(git.last_seen)) for git in self._unfinished.values() if git.is_here]

    def trim(self) -> None:
        """A test suite may run git a million times."""
        if self._path.exists() and self._path.stat().st_size > _MOST_BYTES:
            self._read()
            os.truncate(self._path, 0)
            self._offset = 0

    def _read(self) -> None:
        if not self._path.exists():
            return
        with open(self._path, "rb") as file:
            reader = LineReader(file, self._offset)
            for block in reader.blocks():
                for line in block.split(b"\n"):
                    self._note(files.json_or_none(line))
            self._offset = reader.end_of_lines

    def _note(self, event: object) -> None:
        if not (isinstance(event, dict) and {"event", "sid", "time"} <= event.keys()):
            return
        process = self._unfinished.setdefault(event["sid"], _Process(event["time"], event["time"]))
        process.last_seen = event["time"]
        if event["event"] == "start":
            process.argv = event.get("argv", ())
        elif event["event"] == "def_repo" and event.get("worktree") == self._root:
            process.is_here = True
        elif event["event"] == "cmd_name" and process.is_here:
            process.command = event.get("name", "")
            if not process.only_looks:
                self._commands.add(process.command)
            if event["sid"].startswith(_CHECK) and process.command in _WRITE_THE_INDEX:
                self._of_checks.append(process)
        elif event["event"] in ("atexit", "signal"):
            del self._unfinished[event["sid"]]
