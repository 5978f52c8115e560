"""Python's unittest, which with -v prints a line for each test."""

from __future__ import annotations

import re
from collections import defaultdict

from ..results import Results, TestOutcome, is_group, short_name
from .interface import Recording, TestRunner

_PLAIN_CALL = re.compile(r"""(cd [\w./-]+ && )?((uv|poetry) run )?[^&|;]*python[^\s&|;]* -m unittest( [\w=,./-]+)*""")
_TEST = re.compile(
    r"(?:(?P<summary>FAIL|ERROR|UNEXPECTED SUCCESS): )?(?P<name>[\w.]+) \((?P<home>[\w.]+)\)(?P<rest>.*)"
)
_NOT_RUN = re.compile(r"(^|\.\.\. )(skipped ['\"]|expected failure$)")
_TOTAL = re.compile(r"Ran (\d+) tests? in ")
_NOT_LOADED = "unittest.loader."


class Unittest(TestRunner):
    name = "unittest"
    call = r"-m unittest\b"
    always_reports = False
    reads_output = True

    def arguments(self, recording: Recording) -> list[str]:
        if not _PLAIN_CALL.fullmatch(recording.command):
            return []
        names = set() if any(map(is_group, recording.only)) else set(map(short_name, recording.only))
        return ["-v", *(word for name in sorted(names) for word in ("-k", name))]

    def read(self, recording: Recording, results: Results) -> None:
        """What a test prints may come between its name and its verdict, so failures are read from the summary."""
        outcomes: dict[tuple[str, str], TestOutcome] = {}
        details: dict[tuple[str, str], str] = defaultdict(str)
        test, started, total = None, 0, None
        for line in (line.rstrip() for line in recording.output()):
            if found := _TEST.match(line):
                test = _group_and_name(found["name"], found["home"])
                outcomes[test] = "failed" if found["summary"] else outcomes.get(test, "passed")
                details[test] += "Unexpected success" if found["summary"] == "UNEXPECTED SUCCESS" else ""
                started += not found["summary"]
            elif ran := _TOTAL.match(line):
                test, total = None, (total or 0) + int(ran[1])
            elif test and outcomes[test] == "failed" and line.strip("=-"):
                details[test] = f"{details[test]}{line}\n"[-2000:]
            if test and outcomes[test] == "passed" and _NOT_RUN.search(line):
                outcomes[test] = "skipped"
        if total is not None and started >= total:
            results.is_reported = True
            for test, outcome in outcomes.items():
                results.add(*test, outcome, details[test])


def _group_and_name(name: str, home: str) -> tuple[str, str]:
    """From Python 3.11 on, `home` ends in the test's name too."""
    home = home.removesuffix(f".{name}")
    if home.startswith(_NOT_LOADED) or name in ("setUpModule", "tearDownModule"):
        return (name if home.startswith(_NOT_LOADED) else home).replace(".", "/") + ".py", ""
    module, _, case = home.rpartition(".")
    return module.replace(".", "/") + ".py", "" if name in ("setUpClass", "tearDownClass") else f"{case}::{name}"
