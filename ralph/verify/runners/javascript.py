"""Jest, Vitest and `node --test`. NODE_OPTIONS loads assets/runners/hook.cjs into each, which adds a reporter."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache

from ...system import files, install
from ...system.paths import relative_path
from ..results import OUTCOMES, Results, UnusableReport, group_of
from .interface import Invocation, TestRunner
from .junit import MOST_REPORT_BYTES

_SCRIPTS = ("hook.cjs", "jest.cjs", "vitest.mjs", "node-test.cjs")


class Jest(TestRunner):
    name = "Jest"
    call = r"\bjest\b|\breact-scripts test\b"

    def environment(self, run: Invocation) -> Mapping[str, str]:
        return _install_hook(run)

    def read(self, run: Invocation, results: Results) -> None:
        _read_reports("jest-*.jsonl", run, results)


class Vitest(TestRunner):
    name = "Vitest"
    call = r"\bvitest\b"

    def environment(self, run: Invocation) -> Mapping[str, str]:
        return _install_hook(run)

    def read(self, run: Invocation, results: Results) -> None:
        _read_reports("vitest-*.jsonl", run, results)


class NodeTest(TestRunner):
    name = "node --test"
    call = r"\b(node|tsx)\b[^&|;\n]* --test(?![\w-])"
    # A node before 19.6 does not know the option, and a command's own --test-reporter clashes with it.
    refusal = r"--test-reporter\S* is not allowed in NODE_OPTIONS|'--test-reporter' must match the number"

    def environment(self, run: Invocation) -> Mapping[str, str]:
        """The hook, which Jest and Vitest install for every check, loads too late to add node's own reporters."""
        names = ("spec", (run.reports / "node-test.cjs").as_uri())  # node would take a drive for a URL's scheme
        reporters = (f"--test-reporter={name} --test-reporter-destination=stdout" for name in names)
        return {"NODE_OPTIONS": " ".join(reporters)}

    def read(self, run: Invocation, results: Results) -> None:
        _read_reports("node-*.jsonl", run, results)


def _install_hook(run: Invocation) -> Mapping[str, str]:
    """Puts the hook and the reporters in place. All share one --require, since Next.js cannot bear more."""
    hook = run.reports / "hook.cjs"
    if not hook.exists():
        (run.reports / "only.json").write_text(json.dumps(sorted(set(map(group_of, run.only)))))
        for name in _SCRIPTS:
            (run.reports / name).write_bytes(files.to_bytes(install.asset(f"runners/{name}")))
    return {"NODE_OPTIONS": f"--require {json.dumps(str(hook), ensure_ascii=False)}"}


def _read_reports(pattern: str, run: Invocation, results: Results) -> None:
    """Each line of a report is a JSON list: the test's file, name and outcome, and why it failed."""
    group_for = cache(lambda file: relative_path(file, run.folder.resolve()))
    for report in run.reports.glob(pattern):
        if report.stat().st_size > MOST_REPORT_BYTES:
            raise UnusableReport("its report is over the limit of 100 MB")
        results.is_reported = True
        with open(report, "rb") as lines:
            for row in map(files.json_or_none, lines):
                if not (isinstance(row, list) and list(map(type, row)) == [str] * 4 and row[0] and row[2] in OUTCOMES):
                    raise UnusableReport("its report is damaged")
                results.add(group_for(row[0]), *row[1:])
