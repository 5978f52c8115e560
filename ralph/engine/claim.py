"""What the stages of a verification share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..checks.sides import Sides
from ..model.job import Task
from ..model.records import Standing
from ..model.work import Change, Work
from ..workspace.base import Workspace


class Claim(NamedTuple):
    """Work that an agent says is done, in its open workspace."""

    task: Task
    work: Work
    workspace: Workspace
    changes: Sequence[Change]  # with paths from the workspace's folder
    contents: Mapping[str, bytes]  # of both sides of those that may be tests or scripts
    sides: Sides
    standing: Standing | None  # the job's when the claim was made, if that was measured on its base
