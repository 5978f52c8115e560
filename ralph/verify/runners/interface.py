"""What every test runner's module is given, and what it may do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple

from ..results import Results


class Recording(NamedTuple):
    """One run of a check."""

    command: str
    folder: Path
    reports: Path  # an empty folder, for this run alone
    only: Sequence[str]  # the tests that are of interest, or none for all; running more than those does no harm
    output: Callable[[], Iterator[str]]  # its lines, once it has ended
    goes_past_failures: bool  # old red tests are tolerated, and must not keep others from running


class TestRunner:
    """Ralph cannot tell which runner is behind a `make test`, so every check is set up for all of them."""

    name = ""
    call = "(?!)"  # matches a command that runs it
    refusal = "(?!)"  # matches what it prints if it cannot work with what `environment` sets
    always_reports = True  # however it is called, so that the lack of a report is worth a notice
    reads_output = False  # rather than a report, so that a pipe or a cut log can hide tests

    def environment(self, recording: Recording) -> Mapping[str, str]:
        """Options that make it report each test. Each value is added to what that variable holds already."""
        return {}

    def report_globs(self, recording: Recording) -> Sequence[str]:
        """Where in the project it writes JUnit XML without being asked."""
        return ()

    def arguments(self, recording: Recording) -> list[str]:
        """What to add to the command, for a runner that takes no options from its environment."""
        return []

    def tidy(self, recording: Recording) -> None:
        """Called again and again while the check runs."""

    def read(self, recording: Recording, results: Results) -> None:
        """Adds what it has reported, if it ran. May raise UnusableReport."""
