"""Signs that a check in a slot has tested the checkout's code, and not the slot's."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from .running import CheckRun, Place, in_place
from .scripts import reach_in


def recording_imports(folder: Path) -> dict[str, str]:
    """With this environment, Python leaves a file in that folder for each module that it loads."""
    return {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


def imported_from(checkout: Path, tracked: Collection[str], recorded: Path) -> list[str]:
    mirror = recorded / checkout.relative_to(checkout.anchor)
    compiled = (path.relative_to(mirror) for path in mirror.rglob("*.pyc"))
    sources = {str(path.with_name(f"{path.name.partition('.')[0]}.py")) for path in compiled}
    return sorted(sources.intersection(tracked))


def named_by(run: CheckRun, place: Place, checkout: Path, tracked: Collection[str]) -> list[str]:
    """The checkout's files that its output names, and the files and folders that its scripts do."""
    naming = re.compile(rf"(?<![\w./-]){re.escape(str(checkout))}(/[\w./@+-]*|(?![\w.-]))")
    in_output = {path.strip("/") for path in naming.findall(run.result.output_tail)}
    in_scripts = {path.strip("/") for path in naming.findall(reach_in(place.folder, in_place(run.check.target, place)))}
    folders = {"", *(str(parent) for path in tracked for parent in Path(path).parents)} if in_scripts else set()
    return sorted((in_output | in_scripts).intersection(tracked) | (in_scripts & folders))
