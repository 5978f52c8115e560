"""Finding the workspace, the state folder and the job that a command is about."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..state.folder import DEFAULT_STATE_FOLDER, JobFolder, find_job
from ..text import one_line


def absolute(path: str) -> Path:
    if "\0" in path:
        raise RalphError("bad_option", f"{one_line(path)} is not a path: it holds a NUL character.")
    return _as_on_disk(Path(os.path.realpath(os.path.expanduser(path))))


def _as_on_disk(path: Path) -> Path:
    """A Mac finds a file in any letter case, but git knows it by one spelling only."""
    if not path.name:
        return path
    folder, name = _as_on_disk(path.parent), path.name
    with contextlib.suppress(OSError):  # a folder on the way may be closed to listing
        if os.path.lexists(folder / name) and name not in (names := os.listdir(folder)):
            name = next((each for each in names if each.casefold() == name.casefold()), name)
    return folder / name


class Location(NamedTuple):
    """The user's --workspace, --state-dir and --job, each None if it is not given."""

    workspace_path: str | None = None
    state_dir: str | None = None
    job_id: str | None = None

    @property
    def workspace(self) -> Path:
        path = absolute(self.workspace_path or ".")
        if not path.is_dir():
            raise RalphError("no_such_workspace", f"The workspace {path} is not a folder; check the path.")
        return path

    @property
    def state(self) -> Path:
        workspace = self.workspace
        path = absolute(self.state_dir or str(workspace / DEFAULT_STATE_FOLDER))
        if path.exists() and not path.is_dir():
            raise RalphError("bad_option", f"The state folder {path} is not a folder; choose another with --state-dir.")
        return path

    def find(self) -> JobFolder:
        return find_job(self.state, self.job_id)

    def lookup(self, name: str) -> Path:
        """A relative path is looked up in the workspace, then in the current folder."""
        for path in (absolute(os.path.join(self.workspace, os.path.expanduser(name))), absolute(name)):
            if os.path.exists(path):
                return path
        where = "" if os.path.isabs(name) else f" in {self.workspace}"
        raise RalphError("no_such_file", f"{one_line(name)} does not exist{where}; check the path.")
