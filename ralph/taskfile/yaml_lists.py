"""YAML is not in the standard library, so a task list in it can only be recognised."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from .json_reader import LISTS, PHASES
from .json_stories import FLAGS, STATUSES
from .vocabulary import normalise

_KEY = re.compile(r"""(?m)^[ \t]*(- +)?["']?([\w -]{1,40})["']?:""")
_OTHER_KINDS = {"openapi", "swagger", "asyncapi", "apiversion", "runson"}


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def holds_tasks(path: Path) -> bool:
    if not (is_yaml(path) and path.is_file()):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        found = _KEY.findall(file.read(200_000))
    keys, first_keys = {normalise(key) for _, key in found}, {normalise(key) for dash, key in found if dash}
    return (
        bool(keys & {*LISTS, *PHASES, *FLAGS, *STATUSES} or first_keys & {"id", "title", "task"})
        and not keys & _OTHER_KINDS
    )


def advice(path: Path) -> str:
    source, target = (shlex.quote(str(each)) for each in (path, path.with_suffix(".json")))
    return f"Ralph does not read YAML: convert it to JSON, as with `yq -o=json {source} > {target}`, and run that."
