"""What the stages of a verification share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..checks.sides import Sides
from ..model.job import Task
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
    is_on_known_tree: bool  # its base is the tree of which the tests' outcomes are known
