"""What a prompt points to, put where the agent can read it without going into the user's checkout."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..state.job import Job
from ..state.task import Task
from ..system import files
from ..system.paths import spellings
from ..taskfile.job_files import JobFiles
from ..text import relocated
from ..workspace.mirror import Mirror
from ..workspace.secrets import Secrets, masked
from ..workspace.slot import Slot
from ..workspace.storage import same_file
from ..workspace.workspace import Workspace

HANDOUTS = "given"  # the folder of the copies, in that of a run


class Handout(NamedTuple):
    places: dict[Path, Path]  # where the agent finds each file or folder
    roots: tuple[Path, Path]  # the workspace's, and the checkout's
    task_file: Path | None = None  # the agent's
    task_file_text: str = ""
    replaced_task_file: bytes | None = None  # the slot's own, which lacks the ticks of tasks that landed since

    def in_checkout(self, answer: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
        """An answer goes into commits, reports and later checks, where a slot's path or a secret has no place."""
        text = relocated(masked(json.dumps(answer, ensure_ascii=False), secrets), spellings(*self.roots))
        return dict(json.loads(text))

    def in_text(self, text: str) -> str:
        moves = {old: new for pair in self.places.items() for old, new in spellings(*pair).items()}
        return relocated(text, moves)


class Handouts:
    def __init__(self, job: Job, job_files: JobFiles) -> None:
        self._job = job
        self._files = job_files.paths
        self._job_files = job_files

    def give(self, workspace: Workspace, copies: Path, records: Sequence[Path], with_progress: bool) -> Handout:
        """`copies` is the folder for what the workspace lacks."""
        own = self._files
        places, roots = {own.root: workspace.root}, (workspace.root, own.root)
        inputs = [Path(item.path) for item in self._job.inputs]
        progress = [own.job_folder / "plan.md", own.progress] if with_progress else []
        if not with_progress and (twin := self._twin(own.progress, workspace)) and isinstance(workspace, Slot):
            files.unlink(twin)
        for path in (*progress, *records, *inputs):
            if path.exists():
                places[path] = self._place(path, workspace, copies)
        if not (own.task_file and isinstance(workspace, Slot)):
            return Handout(places, roots)
        place, text = self._twin(own.task_file, workspace), self._job_files.text()
        replaced = _content(place) if place else None
        if place:
            workspace.write_own_file(own.from_root(own.task_file), files.to_bytes(text))
        else:
            files.write(place := _free_name(copies, own.task_file), text, synced=False)
        return Handout({**places, own.task_file: place}, roots, place, text, replaced)

    def take_back(self, handout: Handout, task: Task | None) -> None:
        """The notes and stories that the agent has added to its task file."""
        place, replaced = handout.task_file, handout.replaced_task_file
        # An agent that undoes its changes with git brings the slot's own version back, which is no edit.
        if place and (replaced is None or _content(place) != replaced):
            self._job_files.take_agent_edits(place, handout.task_file_text, task)

    def _twin(self, path: Path, workspace: Workspace) -> Path | None:
        """Its place in the workspace, if it is one of the project's files."""
        own = self._files
        if path.is_relative_to(own.root) and not path.is_relative_to(own.job_folder) and not own.is_of_issues(path):
            return workspace.root / path.relative_to(own.root)
        return None

    def _place(self, path: Path, workspace: Workspace, copies: Path) -> Path:
        twin = self._twin(path, workspace)
        if twin and (twin == path or twin.is_dir() or same_file(twin, path)):
            return twin
        if twin and path == self._files.progress and isinstance(workspace, Slot):
            if not twin.exists() or self._job_files.progress.is_in_the_checkout:
                workspace.write_own_file(self._files.from_root(path), path.read_bytes())
            return twin
        if path.is_dir() and not twin:
            return path
        copy = _free_name(copies, path)
        Mirror(path.parent, copy.parent, [path.name], can_read=lambda link: link.is_relative_to(path)).update()
        return copy


def _free_name(copies: Path, path: Path) -> Path:
    places = (copies / HANDOUTS / str(number) / path.name for number in itertools.count(1))
    return next(place for place in places if not place.exists())


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
