"""Maven and Gradle, which write JUnit XML by themselves."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .base import Recording, TestRunner

_REPORTS = ("**/target/surefire-reports/TEST-*.xml", "**/build/test-results/*/TEST-*.xml")


class MavenOrGradle(TestRunner):
    name = "Maven or Gradle"
    call = r"\b(mvnw?|gradlew?)\b[^&|;\n]* (test|check|verify)\b"

    def report_globs(self, recording: Recording) -> Sequence[str]:
        # Searching the whole project is too slow for every check.
        return _REPORTS if re.search(self.call, recording.command) else ()
