"""`cargo test`, which prints a line for each test."""

from __future__ import annotations

import re

from ...system.paths import slashed
from ..results import WHOLE_SUITE, Results, TestOutcome, short_name
from .interface import Invocation, TestRunner

_PLAIN_CALL = re.compile(r"(cd [\w./-]+ && )?cargo test(?P<options>( [\w=,.-]+)*)")
_TARGET = re.compile(
    r"\s+Running (?:unittests )?(?P<file>\S+) \(.*[/\\](?P<crate>[\w-]+)-[0-9a-f]{16}(?:\.exe)?\)|\s+Doc-tests (\S+)"
)
_TEST = re.compile(r"test (.+?)(?: \(line \d+\))?(?: - should panic| - compile(?: fail)?)? \.\.\. (ok|FAILED|ignored)")
_TOTALS = re.compile(r"test result: (ok|FAILED)\. (\d+) passed; (\d+) failed;")
_OUTPUT_OF = re.compile(r"---- (.+) stdout ----")
_OUTCOMES: dict[str, TestOutcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}


class CargoTest(TestRunner):
    name = "cargo test"
    call = r"\bcargo test\b"
    reads_output = True

    def arguments(self, run: Invocation) -> list[str]:
        """By itself, cargo stops at the first target in which a test fails."""
        call = _PLAIN_CALL.fullmatch(run.command)
        if not call or {"--", "--no-fail-fast"} & set(call["options"].split()):
            return []
        names = sorted(set(map(short_name, run.only)))
        wanted = names if all(name.isidentifier() for name in names) else []
        return ["--no-fail-fast", "--", *wanted]

    def read(self, run: Invocation, results: Results) -> None:
        group, seen, failed_test = "cargo test", 0, ""
        for line in run.output():
            if target := _TARGET.match(line):
                group = f"{target['crate']}/{slashed(target['file'])}" if target["file"] else f"{target[3]}/doc-tests"
            elif test := _TEST.match(line):
                results.add(group, test[1], _OUTCOMES[test[2]])
                seen += test[2] != "ignored"
            elif totals := _TOTALS.match(line):
                _close_target(results, group, is_complete=seen == int(totals[2]) + int(totals[3]), verdict=totals[1])
                seen, failed_test = 0, ""
            elif heading := _OUTPUT_OF.match(line):
                failed_test = heading[1]
            elif failed_test and results.outcomes.get(f"{group}::{failed_test}") == "failed":
                details = results.details.get(f"{group}::{failed_test}", "")
                results.details[f"{group}::{failed_test}"] = f"{details}{line}\n"[:600]
            elif line.startswith("error: could not compile `") and "test" in run.command:
                results.add(WHOLE_SUITE, "", "failed")


def _close_target(results: Results, group: str, is_complete: bool, verdict: str) -> None:
    """Ends one test program. Its results are incomplete under -q or --nocapture, where tests lack their lines."""
    results.is_reported = True
    if not is_complete:
        results.is_whole = False
        if verdict == "FAILED":
            results.add(group, "", "failed")
