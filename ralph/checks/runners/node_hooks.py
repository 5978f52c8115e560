"""What Jest, Vitest and `node --test` share. NODE_OPTIONS loads a script of Ralph's into each, from assets/runners/."""

from __future__ import annotations

import json
from pathlib import Path

from ...system import files, install
from ...system.paths import relative_path
from ..results import OUTCOMES, Results, UnusableReport, group_of
from .base import Recording
from .junit import MOST_REPORT_BYTES


def script(name: str, recording: Recording) -> Path:
    """Puts it in the folder of the reports, beside the list of wanted files."""
    (recording.reports / "only.json").write_text(json.dumps(sorted(set(map(group_of, recording.only)))))
    path = recording.reports / name
    path.write_bytes(files.to_bytes(install.asset(f"runners/{name}")))
    return path


def requiring(script: Path) -> str:
    return f"--require {json.dumps(str(script), ensure_ascii=False)}"


def file_name(path: str, recording: Recording) -> str:
    return relative_path(path, recording.folder.resolve())


def read_lines(report: Path, recording: Recording, results: Results) -> None:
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
                names[row[0]] = file_name(row[0], recording)
            results.add(names[row[0]], *row[1:])
