"""Jest, Vitest and `node --test`. NODE_OPTIONS loads assets/runners/hook.cjs into each, which adds a reporter."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from ...system import files, install
from ...system.paths import relative_path
from ..results import OUTCOMES, Results, UnusableReport, group_of
from .interface import Recording, TestRunner
from .junit import MOST_REPORT_BYTES

_SCRIPTS = ("hook.cjs", "jest.cjs", "vitest.mjs", "node-test.cjs")


class _Hooked(TestRunner):
    prefix = ""  # of the files that its reporter writes

    def environment(self, recording: Recording) -> Mapping[str, str]:
        """All share one --require, since Next.js cannot bear more than that."""
        hook = recording.reports / "hook.cjs"
        if not hook.exists():
            (recording.reports / "only.json").write_text(json.dumps(sorted(set(map(group_of, recording.only)))))
            for name in _SCRIPTS:
                (recording.reports / name).write_bytes(files.to_bytes(install.asset(f"runners/{name}")))
        return {"NODE_OPTIONS": f"--require {json.dumps(str(hook), ensure_ascii=False)}"}

    def read(self, recording: Recording, results: Results) -> None:
        for report in recording.reports.glob(f"{self.prefix}-*.jsonl"):
            _read_lines(report, recording, results)


class Jest(_Hooked):
    name = "Jest"
    call = r"\bjest\b|\breact-scripts test\b"
    prefix = "jest"


class Vitest(_Hooked):
    name = "Vitest"
    call = r"\bvitest\b"
    prefix = "vitest"


class NodeTest(_Hooked):
    name = "node --test"
    call = r"\b(node|tsx)\b[^&|;\n]* --test(?![\w-])"
    prefix = "node"
    # A node before 19.6 does not know the option, and a command's own --test-reporter clashes with it.
    refusal = r"--test-reporter\S* is not allowed in NODE_OPTIONS|'--test-reporter' must match the number"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        """Its reporters have to be in the variable from the start. The hook is there through the other two."""
        names = ("spec", (recording.reports / "node-test.cjs").as_uri())  # node would take a drive for a URL's scheme
        reporters = (f"--test-reporter={name} --test-reporter-destination=stdout" for name in names)
        return {"NODE_OPTIONS": " ".join(reporters)}


def _read_lines(report: Path, recording: Recording, results: Results) -> None:
    """Each line is a JSON list: the test's file, name and outcome, and why it failed."""
    if report.stat().st_size > MOST_REPORT_BYTES:
        raise UnusableReport("its report is over the limit of 100 MB")
    results.is_reported = True
    names: dict[str, str] = {}
    with open(report, "rb") as lines:
        for row in map(files.json_or_none, lines):
            if not (isinstance(row, list) and list(map(type, row)) == [str] * 4 and row[0] and row[2] in OUTCOMES):
                raise UnusableReport("its report is damaged")
            if row[0] not in names:
                names[row[0]] = relative_path(row[0], recording.folder.resolve())
            results.add(names[row[0]], *row[1:])
