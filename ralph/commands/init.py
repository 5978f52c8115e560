"""Setting a project up: init, skills and convert. None of them overwrites a file of the user's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import RalphError
from ..system import files, install
from ..taskfile import convert as conversion
from ..taskfile import read as taskfile
from . import sources
from .location import Location, absolute

_SKILL_FOLDERS = (".claude/skills", ".agents/skills")  # Claude Code's and Codex's


class Written(NamedTuple):
    created: list[str]
    kept: list[str]
    notices: list[str]

    def add(self, path: Path, content: str, mode: int | None = None) -> None:
        exists = os.path.lexists(path)
        (self.kept if exists else self.created).append(str(path))
        if not exists:
            files.write(path, content, mode)


def init(location: Location, vendor: bool) -> Written:
    folder, written = location.workspace / "scripts/ralph", Written([], [], [])
    written.add(folder / "prompt.md", install.asset("project/prompt.md"))
    written.add(folder / "ralph.sh", install.asset("project/ralph.sh"), 0o755)
    if b"--max-iterations" not in (folder / "ralph.sh").read_bytes():
        written.notices.append(
            f"{folder / 'ralph.sh'} still runs the old loop. Delete it and run init again to switch."
        )
    if vendor:
        written.add(folder / "ralph.cmd", install.asset("project/ralph.cmd").replace("\n", "\r\n"))
    if vendor and os.path.lexists(folder / "ralph"):
        written.kept.append(str(folder / "ralph"))
        written.notices.append(f"To upgrade the vendored copy, delete {folder / 'ralph'} and run this again.")
    elif vendor:
        for name, content in [*install.walk(install.assets().parent), (".gitignore", b"__pycache__/\n")]:
            files.write(folder / "ralph" / name, content)
        written.created.append(str(folder / "ralph"))
    if not (folder / "prd.json").exists():
        written.notices.append(
            "Next, write scripts/ralph/prd.json: by hand, with `ralph convert`, or with the /ralph skill."
        )
    return written


def skills(location: Location, project: bool) -> Written:
    root, written = location.workspace if project else Path.home(), Written([], [], [])
    for folder in _SKILL_FOLDERS:
        for name in ("prd", "ralph"):
            written.add(root / folder / name / "SKILL.md", install.asset(f"skills/{name}.md"))
    return written


def convert(location: Location, file: str, output: str | None) -> Written:
    source = location.lookup(file)
    if taskfile.is_json(source):
        raise RalphError("bad_option", f"{source} is JSON already; `ralph run` reads it as it is.")
    task_file = sources.read_tasks(source)
    usual = location.workspace / "scripts/ralph"
    folder = usual if usual.is_dir() else location.workspace
    target = absolute(output) if output else folder / "prd.json"
    if os.path.lexists(target):
        raise RalphError("exists", f"{target} exists already; move it away, or name another file with -o.")
    files.write(target, files.to_json(conversion.as_prd(task_file, source.stem)))
    warnings = (conversion.size_warning(entry.story) for entry in task_file.entries if not entry.finished)
    return Written([str(target)], [], [*task_file.notices, *conversion.losses(task_file), *filter(None, warnings)])
