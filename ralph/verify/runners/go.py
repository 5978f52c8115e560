"""`go test`. GOFLAGS makes it print a line for each test."""

from __future__ import annotations

import os
import re
import subprocess
from collections import deque
from collections.abc import Mapping
from functools import cache

from ...system import shell
from ...system.host import programs
from ...system.paths import decoded
from ..results import Results, TestOutcome
from .interface import Invocation, TestRunner

_TEST = re.compile(r"\s*--- (PASS|FAIL|SKIP): (\S+) \(\d")
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)[\t ](?:[\d.]+s|\(cached\)|\[)")
_OUTCOMES: dict[str, TestOutcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


class GoTest(TestRunner):
    name = "go test"
    call = r"\bgo test\b"
    reads_output = True

    def environment(self, run: Invocation) -> Mapping[str, str]:
        # With `test.` in front, the flags mean nothing to `go build`, whose own -v would make it talk.
        names = sorted({test.partition("::")[2].partition("/")[0] for test in run.only})
        flags = [_stored_flags(), "-test.v"]
        if names and all(name.isidentifier() for name in names):
            flags.append(f"-test.run=^({'|'.join(names)})$")
        return {"GOFLAGS": " ".join(flags).strip()}

    def read(self, run: Invocation, results: Results) -> None:
        # A package is named only after its tests, and a test's verdict comes after what it printed.
        tests: list[tuple[str, TestOutcome, str]] = []
        printed = deque[str](maxlen=12)
        for line in run.output():
            if test := _TEST.match(line):
                outcome = _OUTCOMES[test[1]]
                tests.append((test[2], outcome, "\n".join(printed) if outcome == "failed" else ""))
                printed.clear()
            elif package := _PACKAGE.match(line):
                _add_package(results, package[2], tests, package[1] == "FAIL", "\n".join(printed))
                tests = []
                printed.clear()
            elif not line.startswith("=== "):
                printed.append(line[:300])


def _add_package(
    results: Results, package: str, tests: list[tuple[str, TestOutcome, str]], has_failed: bool, printed: str
) -> None:
    results.is_reported = True
    for test in tests:
        results.add(package, *test)
    if has_failed and not any(outcome == "failed" for _, outcome, _ in tests):
        results.add(package, "", "failed", printed)


@cache
def _stored_flags() -> str:
    """Returns the flags that `go env -w` has stored, since setting GOFLAGS hides them."""
    if os.environ.get("GOFLAGS") or not programs.find("go"):
        return ""
    done = shell.run_program(["go", "env", "GOFLAGS"], cwd=os.sep, stdin=subprocess.DEVNULL, capture_output=True)
    return decoded(done.stdout).strip()
