"""Getting onto the job's branch without losing stories that the user has written."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..model.errors import RalphError
from ..model.text import some
from ..tasks.edits import definition
from ..tasks.taskfile import parse_task_file, read_task_file
from ..workspace.checkout import Checkout


async def enter_branch(checkout: Checkout, task_file: Path | None) -> None:
    if not await checkout.enter_branch():
        if task_file and task_file.exists() and await checkout.tracks(task_file):
            await _refuse_older_stories(checkout, task_file)
        await checkout.switch_to_branch()
    checkout.forget_obstacle()


async def _refuse_older_stories(checkout: Checkout, path: Path) -> None:
    """Switching must not swap the stories that the user has written here for the branch's."""
    known = set[object]()
    for text in await checkout.versions_on_branch(path):
        with contextlib.suppress(RalphError):  # the file was not there, or was not readable yet
            known.update(map(definition, parse_task_file(text, path).entries))
    open_entries = [entry for entry in read_task_file(path).entries if not entry.finished]
    if missing := [entry.story.id for entry in open_entries if definition(entry) not in known]:
        raise RalphError(
            "branch_clash",
            f"The branch {checkout.job_branch} exists, and its {path.name} lacks {some(missing)} as written here. "
            "Switch to it and bring the file up to date, or name a new branch.",
        )
