"""Jest. A hook adds a reporter to its command line."""

from __future__ import annotations

from collections.abc import Mapping

from ..results import Results
from . import node_hooks
from .base import Recording, TestRunner


class Jest(TestRunner):
    name = "Jest"
    call = r"\bjest\b|\breact-scripts test\b"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        return {"NODE_OPTIONS": node_hooks.requiring(node_hooks.script("jest.cjs", recording))}

    def read(self, recording: Recording, results: Results) -> None:
        for report in recording.reports.glob("jest-*.jsonl"):
            node_hooks.read_lines(report, recording, results)
