"""Building a JavaScript project anew before its checks, since tests may load a dist/ that other code has left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..git.work_tree import remove_path
from ..state.records import Check
from ..system.paths import relative_path
from ..workspace.slot import Slot
from ..workspace.workspace import Workspace
from . import detect
from .scripts import expand_command

_OUTPUT_FOLDERS = ("dist", "build", "lib", "out")


class Builds:
    def __init__(self, project: Path, copy_globs: Sequence[str]) -> None:
        self._project = project
        self._left_alone = {glob.removeprefix("./").rstrip("/*") + "/" for glob in copy_globs}
        self._seen: set[str] = set()  # output that some workspace has had, and that all may need from then on

    async def due_before(self, checks: Sequence[Check], workspace: Workspace) -> list[Check]:
        """Removes the old output from a slot, and returns the commands that make it again."""
        folder = workspace.folder
        scripts = detect.build_scripts(folder)
        candidates = self._output_folders(scripts, folder)
        if not (candidates and (outputs := await workspace.ignored(candidates))):
            return []
        self._seen.update(outputs)
        if isinstance(workspace, Slot):
            for path in (*outputs, *await workspace.ignored(_typescript_caches(scripts, folder))):
                remove_path(folder, path)
        first_check = expand_command(folder, checks[0].target)
        builds_by_itself = all(script in first_check for script in scripts.values())
        return [] if builds_by_itself else detect.builds(folder)

    def note_built(self, folder: Path) -> None:
        """A folder that a successful build did not make is not its output, so it is not removed again."""
        self._left_alone.update(path for path in self._seen if not (folder / path).exists())

    def _output_folders(self, packages: Iterable[str], folder: Path) -> list[str]:
        paths = {f"{package}{name}/" for package in packages for name in _OUTPUT_FOLDERS} - self._left_alone
        return [
            path
            for path in sorted(paths)
            if path in self._seen or (folder / path).is_dir() or (self._project / path).is_dir()
        ]


def _typescript_caches(packages: Iterable[str], folder: Path) -> list[str]:
    """While these files exist, the compiler takes even a missing output for up to date."""
    return [relative_path(path, folder) for package in packages for path in (folder / package).glob("*.tsbuildinfo")]
