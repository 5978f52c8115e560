"""Where package managers write. Codex's sandbox opens these folders, and Ralph's replaces them."""

from __future__ import annotations

import os
from pathlib import Path

from .host import machine

_CACHE = {"macos": "~/Library/Caches"}.get(machine.NAME, "~/.cache")
_NPM = {"windows": "~/AppData/Local/npm-cache"}.get(machine.NAME, "~/.npm")
_DATA = {"macos": "~/Library", "windows": "~/AppData/Local"}.get(machine.NAME, "~/.local/share")
# The variable that moves a store, its name in Ralph's sandbox, and its usual place unless that is inside another.
_STORES = (
    ("XDG_CACHE_HOME", "", _CACHE),
    ("PIP_CACHE_DIR", "pip", ""),
    ("UV_CACHE_DIR", "uv", "~/.cache/uv"),
    ("UV_PYTHON_INSTALL_DIR", "uv-python", "~/.local/share/uv/python"),
    ("npm_config_cache", "npm", _NPM),
    ("npm_config_store_dir", "pnpm", f"{_DATA}/pnpm/store"),
    ("YARN_GLOBAL_FOLDER", "yarn", "~/.yarn/berry"),
    ("BUN_INSTALL_CACHE_DIR", "bun", "~/.bun/install/cache"),
    ("CARGO_HOME", "cargo", "~/.cargo"),
    ("GOPATH", "go", "~/go"),
    ("GOMODCACHE", "go/pkg/mod", ""),
    ("GOCACHE", "go-build", ""),
    ("GRADLE_USER_HOME", "gradle", "~/.gradle"),
    ("MAVEN_USER_HOME", "maven", "~/.m2"),
    ("NUGET_PACKAGES", "nuget", "~/.nuget/packages"),
)


def of_the_user() -> list[Path]:
    places = (os.environ.get(variable, "").split(os.pathsep)[0] or usual for variable, _, usual in _STORES)
    return [folder for folder in (Path(os.path.expanduser(place)) for place in places) if folder.is_absolute()]


def moved_to(folder: Path) -> dict[str, str]:
    """The variables that put every store in that folder."""
    return {variable: str(folder / name) for variable, name, _ in _STORES}
