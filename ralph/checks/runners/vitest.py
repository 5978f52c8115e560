"""Vitest. A hook adds its JUnit reporter to its command line."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from ...system.paths import decoded, slashed
from ..results import Results
from . import junit, node_hooks
from .base import Recording, TestRunner


class Vitest(TestRunner):
    name = "Vitest"
    call = r"\bvitest\b"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        return {"NODE_OPTIONS": node_hooks.requiring(node_hooks.script("vitest.cjs", recording))}

    def read(self, recording: Recording, results: Results) -> None:
        for report in recording.reports.glob("vitest-*.xml"):
            if report.stat().st_size:  # it is empty if Vitest died before its end
                folder = node_hooks.file_name(decoded(report.with_suffix(".folder").read_bytes()), recording)
                junit.read_report(report, results, partial(_naming, folder))


def _naming(folder: str, case: Mapping[str, str]) -> tuple[str, str]:
    file, name = junit.by_class(case)
    return slashed(os.path.normpath(os.path.join(folder, file))), "" if name == file else name
