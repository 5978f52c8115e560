"""`node --test`, which takes a reporter from NODE_OPTIONS."""

from __future__ import annotations

from collections.abc import Mapping

from ..results import Results
from . import node_hooks
from .base import Recording, TestRunner


class NodeTest(TestRunner):
    name = "node --test"
    call = r"\b(node|tsx)\b[^&|;\n]* --test(?![\w-])"
    # A node before 19.6 does not know the option, and a command's own --test-reporter clashes with it.
    refusal = r"--test-reporter\S* is not allowed in NODE_OPTIONS|'--test-reporter' must match the number"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        script = node_hooks.script("node-test.cjs", recording)
        names = ("spec", script.as_uri())  # node would take a path's drive for a URL's scheme
        reporters = [f"--test-reporter={name} --test-reporter-destination=stdout" for name in names]
        return {"NODE_OPTIONS": " ".join([node_hooks.requiring(script), *reporters])}

    def read(self, recording: Recording, results: Results) -> None:
        for report in recording.reports.glob("node-*.jsonl"):
            node_hooks.read_lines(report, recording, results)
