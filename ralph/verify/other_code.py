"""Signs that a check in a slot has tested the checkout's code, and not the slot's."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import JobBlocked
from ..system.paths import folders_above, slashed
from ..text import one_line
from ..workspace.slot import Slot
from .conventions import TEST_FILE, TEST_SUPPORT
from .one_check import CheckRun, Place, in_place
from .scripts import expand_command
from .spare import Spare

_SERVER = re.compile(r"\b(docker|podman|kubectl|localhost|127\.0\.0\.1)\b")
_NOT_CODE = re.compile(
    r"(^|/)(\.|(Makefile|GNUmakefile|[Jj]ustfile|Dockerfile|Containerfile|LICENSE|progress\.txt)[^/]*$)"
    r"|\.(json|ya?ml|toml|ini|cfg|lock|sh|mk|md|rst)$"
)


async def refuse_servers(runs: Sequence[CheckRun], spare: Spare, commit: str) -> None:
    """A check that passes against a server or a container which runs from the checkout says nothing of a slot."""
    workspace, cleared = spare.workspace, spare.checker.need_the_code
    for check in (run.check for run in runs if run.exited_0 and isinstance(workspace, Slot)):
        commands = expand_command(workspace.folder, check.target)
        if check.label in cleared or not _SERVER.search(commands):
            continue
        if code := _code_among(await workspace.paths(commit), commands):
            if (await spare.run("Without the code", check, commit, dict.fromkeys(code, ""))).exited_0:
                raise JobBlocked(
                    f"`{one_line(check.label)}` passes even in a slot without the project's code, so it tests a "
                    "server or a container that runs from elsewhere. Have it start its own and resume, or work "
                    "in your own folder with `resume --in-place`."
                )
            cleared.add(check.label)


def _code_among(paths: Collection[str], commands: str) -> list[str]:
    """All but the tests, the settings, and the files that the commands name."""
    named = {word.removeprefix("./") for word in re.findall(r"[\w./@+-]+", commands)}
    others = (_NOT_CODE, TEST_FILE, TEST_SUPPORT)
    return [path for path in paths if path not in named and not any(kind.search(path) for kind in others)]


def recording_imports(folder: Path) -> dict[str, str]:
    """With this environment, Python leaves a file in that folder for each module that it loads."""
    return {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


def imported_from(checkout: Path, tracked: Collection[str], recorded: Path) -> list[str]:
    mirror = recorded / checkout.relative_to(checkout.anchor)
    compiled = (path.relative_to(mirror) for path in mirror.rglob("*.pyc"))
    sources = {slashed(path.with_name(f"{path.name.partition('.')[0]}.py")) for path in compiled}
    return sorted(sources.intersection(tracked))


def named_by(run: CheckRun, place: Place, checkout: Path, tracked: Collection[str]) -> list[str]:
    """The checkout's files that its output names, and the files and folders that its scripts do."""
    naming = re.compile(rf"(?<![\w./-]){re.escape(slashed(checkout))}(/[\w./@+-]*|(?![\w.-]))")

    def named_in(text: str) -> set[str]:
        return {path.strip("/") for path in naming.findall(slashed(text))}

    in_scripts = named_in(expand_command(place.folder, in_place(run.check.target, place)))
    folders = {"", *(folder[:-1] for path in tracked for folder in folders_above(path))} if in_scripts else set()
    return sorted((named_in(run.result.output_tail) | in_scripts).intersection(tracked) | (in_scripts & folders))
