"""Maven and Gradle, which write JUnit XML by themselves."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .interface import Recording, TestRunner

_REPORTS = (
    "**/target/surefire-reports/TEST-*.xml",
    "**/target/failsafe-reports/TEST-*.xml",
    "**/build/test-results/*/TEST-*.xml",
)


class MavenOrGradle(TestRunner):
    name = "Maven or Gradle"
    call = r"\b(mvnw?|gradlew?)\b[^&|;\n]* (test|check|verify)\b"
    # A Maven that ignores failures, and writes its reports elsewhere, would pass whatever happens.
    refusal = r"There are test failures"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        """By itself, Maven stops at the first module in which a test fails."""
        is_needed = recording.goes_past_failures and self.report_globs(recording)
        return {"MAVEN_OPTS": "-Dmaven.test.failure.ignore=true"} if is_needed else {}

    def report_globs(self, recording: Recording) -> Sequence[str]:
        # Searching the whole project is too slow for every check.
        return _REPORTS if re.search(self.call, recording.command) else ()
