"""Building a JavaScript project anew before its checks, since tests may load a dist/ that other code has left."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..git.work_tree import remove_path
from ..state.records import Check
from ..system.paths import relative_path
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace, WorkTree
from . import detect
from .scripts import expand_command

_OUTPUTS = ("dist/", "build/", "lib/", "out/")


class Builds:
    def __init__(self, project: Path, copy_globs: Sequence[str]) -> None:
        self._project = project
        self._left_alone = [glob.removeprefix("./").rstrip("/*") for glob in copy_globs]
        self._seen: set[str] = set()  # output that some workspace has had, and that all may need from then on

    async def due_before(self, checks: Sequence[Check], workspace: Workspace) -> list[Check]:
        """Removes the old output from a slot, and returns the commands that make it again."""
        folder = workspace.folder
        scripts = detect.build_scripts(folder)
        candidates = (package + name for package in scripts for name in _OUTPUTS)
        present = [
            path
            for path in candidates
            if path.rstrip("/") not in self._left_alone
            and (path in self._seen or (folder / path).is_dir() or (self._project / path).is_dir())
        ]
        if not (present and isinstance(workspace, WorkTree) and (outputs := await workspace.ignored(present))):
            return []
        self._seen.update(outputs)
        if isinstance(workspace, Slot):
            # With its notes, the TypeScript compiler would take the output for up to date.
            notes = [
                relative_path(path, folder) for package in scripts for path in (folder / package).glob("*.tsbuildinfo")
            ]
            for path in (*outputs, *await workspace.ignored(notes)):
                remove_path(folder, path)
        first = expand_command(folder, checks[0].target)
        return [] if all(script in first for script in scripts.values()) else detect.builds(folder)

    def note_built(self, folder: Path) -> None:
        """What a build that has passed did not make is not its output."""
        self._left_alone += [path.rstrip("/") for path in self._seen if not (folder / path).exists()]
