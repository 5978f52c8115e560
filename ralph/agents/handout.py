"""Putting the files that a prompt names where the agent can read them, without going into the user's checkout."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..state.task import Task
from ..system import files
from ..system.paths import relative_path, spellings
from ..taskfile.job_files import JobFiles
from ..text import relocated
from ..workspace.mirror import Mirror
from ..workspace.secrets import Secrets, masked
from ..workspace.slot import Slot
from ..workspace.storage import same_file
from ..workspace.workspace import Workspace


class Handout:
    """The files that one run is given. The prompt is written with the user's paths, and `for_agent` translates it."""

    def __init__(self, job_files: JobFiles, workspace: Workspace, run_folder: Path) -> None:
        self.copies = run_folder / "given"  # of what the workspace lacks
        self._job_files = job_files
        self._paths = job_files.paths
        self._workspace = workspace
        self._places = {self._paths.root: workspace.root}  # where the agent finds each of the user's paths
        self._task_file: Path | None = None  # the agent's own
        self._given_text = ""
        self._committed_text: bytes | None = None

    def give(self, paths: Iterable[Path]) -> None:
        for path in filter(Path.exists, paths):
            # Another task may be landing, and git deletes a file to replace it. The slot's version then serves.
            with contextlib.suppress(FileNotFoundError):
                self._places[path] = self._place(path)

    def give_task_file(self) -> None:
        """Gives a slot the task file as it is now, with the ticks of tasks that have landed since its commit."""
        path, slot = self._paths.task_file, self._workspace
        if not (path and isinstance(slot, Slot)):
            return
        self._given_text = self._job_files.text()
        if place := self._in_workspace(path):
            self._committed_text = place.read_bytes() if place.is_file() else None
            slot.write_own_file(self._paths.from_root(path), files.to_bytes(self._given_text))
        else:
            place = self._free_name(path)
            files.write(place, self._given_text, synced=False)
        self._task_file = self._places[path] = place

    def hide_progress(self) -> None:
        """Takes progress.txt out of a slot, so that the agent does not learn what others have said."""
        place = self._in_workspace(self._paths.progress)
        if place and isinstance(self._workspace, Slot):
            files.unlink(place)

    async def copy_ignored(self) -> None:
        """Gives copies of what git ignores, to a CLI that refuses to read that in the workspace."""
        folder = self._workspace.folder
        for path, place in self._places.items():
            if folder in place.parents and await self._workspace.ignored([relative_path(place, folder)]):
                self._places[path] = self._copy(place)

    def for_agent(self, text: str) -> str:
        """Replaces the user's paths with those at which the agent finds the files."""
        return relocated(text, {old: new for pair in self._places.items() for old, new in spellings(*pair).items()})

    def for_user(self, answer: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
        """Takes secrets and the slot's path out of an answer, which goes into commits, reports and later checks."""
        text = masked(json.dumps(answer, ensure_ascii=False), secrets)
        return dict(json.loads(relocated(text, spellings(self._workspace.root, self._paths.root))))

    def take_back_task_file(self, task: Task | None) -> None:
        """Takes in the notes and stories that the agent has added to its task file."""
        place = self._task_file
        # An agent that undoes its changes with git brings the committed version back, which is no edit.
        if place and not (place.is_file() and place.read_bytes() == self._committed_text):
            self._job_files.take_agent_edits(place, self._given_text, task)

    def _in_workspace(self, path: Path) -> Path | None:
        """Returns where the workspace has that path, if it is one of the project's."""
        own = self._paths
        if path.is_relative_to(own.root) and not path.is_relative_to(own.job_folder) and not own.is_of_issues(path):
            return self._workspace.root / path.relative_to(own.root)
        return None

    def _place(self, path: Path) -> Path:
        place = self._in_workspace(path)
        if not place:
            return path if path.is_dir() else self._copy(path)
        if place == path or place.is_dir() or same_file(place, path):
            return place
        if path == self._paths.progress and isinstance(self._workspace, Slot):
            if not place.exists() or self._job_files.progress.is_in_the_checkout:
                self._workspace.write_own_file(self._paths.from_root(path), path.read_bytes())
            return place
        return self._copy(path)

    def _copy(self, path: Path) -> Path:
        copy = self._free_name(path)
        Mirror(path.parent, copy.parent, [path.name], can_read=lambda link: link.is_relative_to(path)).update()
        return copy

    def _free_name(self, path: Path) -> Path:
        places = (self.copies / str(number) / path.name for number in itertools.count(1))
        return next(place for place in places if not place.exists())
