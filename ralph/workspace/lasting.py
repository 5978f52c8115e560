"""A folder for Ralph's slots and private repositories, which a reboot does not empty."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ..errors import JobBlocked
from ..system.host import disk


def lasting_folder(project: Path, name: str) -> Path:
    """In the user's state folder, unless a locked-down machine gives them none, or it lies in the project."""
    state_home = os.environ.get("XDG_STATE_HOME", "")
    usual_home, fallback = disk.state_folders()
    usual = Path(state_home if os.path.isabs(state_home) else usual_home, "ralph")
    for candidate in (usual, fallback):
        with contextlib.suppress(OSError):
            if not candidate.resolve().is_relative_to(project):
                candidate.mkdir(mode=0o700, parents=True, exist_ok=True)
                if disk.is_users(candidate):
                    (candidate / name).mkdir(exist_ok=True)
                    return candidate.resolve() / name
    raise JobBlocked(f"Ralph cannot use {usual}. Set XDG_STATE_HOME to a folder of yours outside the project.")
