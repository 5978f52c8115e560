"""The globs of --protect."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from ..system.paths import relative_path, slashed


def from_workspace(glob: str, workspace: Path) -> str:
    """With slashes, however the user has spelled it. A whole path is made one from the workspace."""
    if Path(glob).is_relative_to(workspace):
        return f"./{relative_path(glob, workspace)}"
    return slashed(glob)


def matches(path: str, globs: Iterable[str]) -> bool:
    """A glob covers what is under a folder that it names. Without a slash it matches at any depth."""
    for glob in globs:
        pattern = glob.removeprefix("./").strip("/")
        anywhere = "/" not in glob.rstrip("/") or pattern.startswith("**/")
        forms = {pattern, pattern.replace("/**/", "/"), pattern.removeprefix("**/")}
        forms |= {f"*/{form}" for form in forms if anywhere}
        if any(fnmatch(path, form) or fnmatch(path, f"{form}/*") for form in forms):
            return True
    return False
