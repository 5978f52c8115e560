"""JUnit XML, which most test runners can write, and which Maven and Gradle write by themselves."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Callable
from xml.etree import ElementTree

from ...system import files
from ...text import one_line
from ..results import Results, TestOutcome, UnusableReport
from .interface import Invocation, TestRunner

MOST_REPORT_BYTES = 100 * 1024 * 1024
_JVM_REPORTS = (
    "**/target/surefire-reports/TEST-*.xml",
    "**/target/failsafe-reports/TEST-*.xml",
    "**/build/test-results/*/TEST-*.xml",
)

# Takes the attributes of a <testcase>, and returns the test's group and name.
Naming = Callable[[Mapping[str, str]], tuple[str, str]]


class MavenOrGradle(TestRunner):
    name = "Maven or Gradle"
    call = r"\b(mvnw?|gradlew?)\b[^&|;\n]* (test|check|verify)\b"
    # A Maven that ignores failures, and writes its reports elsewhere, would pass whatever happens.
    refusal = r"There are test failures"

    def environment(self, run: Invocation) -> Mapping[str, str]:
        """By itself, Maven stops at the first module in which a test fails."""
        is_needed = run.goes_past_failures and self.report_globs(run)
        return {"MAVEN_OPTS": "-Dmaven.test.failure.ignore=true"} if is_needed else {}

    def report_globs(self, run: Invocation) -> Sequence[str]:
        # Searching the whole project is too slow for every check.
        return _JVM_REPORTS if re.search(self.call, run.command) else ()


def _by_class(case: Mapping[str, str]) -> tuple[str, str]:
    return case.get("classname") or case.get("file") or "tests", case.get("name") or "(no name)"


def read_report(path: Path, results: Results, naming: Naming = _by_class) -> None:
    """Adds the tests of one report. The file is read piece by piece, since it may hold all that they printed."""
    try:
        if path.stat().st_size > MOST_REPORT_BYTES:
            raise UnusableReport(f"{one_line(path.name)} is over the limit of 100 MB")
        with open(path, "rb") as file:
            open_elements: list[ElementTree.Element] = []
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start":
                    open_elements.append(element)
                elif open_elements.pop().tag == "testcase" and open_elements:
                    results.add(*naming(element.attrib), *_outcome(element))
                    open_elements[-1].remove(element)
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UnusableReport(f"{one_line(path.name)} cannot be read ({one_line(str(error))})") from None
    if element.tag not in ("testsuites", "testsuite"):
        raise UnusableReport(f"{one_line(path.name)} is not JUnit XML")
    results.is_reported = True


def _outcome(case: ElementTree.Element) -> tuple[TestOutcome, str]:
    for child in case:
        if child.tag in ("failure", "error"):
            return "failed", child.text or child.get("message") or ""
    return "passed" if case.find("skipped") is None else "skipped", ""


def find_reports(globs: Iterable[str], folder: Path) -> dict[Path, files.Signature]:
    """Returns the reports with their signatures, which tell a new one from one that an earlier run left."""
    patterns = (os.path.join(glob.escape(str(folder)), pattern) for pattern in globs)
    paths = (Path(name) for pattern in patterns for name in glob.glob(pattern, recursive=True))
    return {path: files.signature(path) for path in sorted(paths) if path.is_file()}
