"""What a test runner's class is given, and what it may do.

To add a runner, subclass `TestRunner` and list it in `RUNNERS`. Give it a `name` and a `call`, and then:

- if it writes JUnit XML into the project by itself, say where in `report_globs`, as junit.py does for Maven;
- if it prints a line for each test, set `reads_output` and parse those in `read`, as cargo.py does;
- if it has to be asked for results, ask in `environment` or `arguments`, and `read` them, as python.py does.

`read` gets the output of every check, whatever `call` says. So match a line that only your tool prints, or look at
`run.command`. If the tool names no files, its own name will do as the group of each test.

Check that ../conventions.py knows the names of its test files. Otherwise they count as code, and may be weakened.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple

from ..results import Results

_NEVER = "(?!)"


class Invocation(NamedTuple):
    """One run of a check's command."""

    command: str
    folder: Path  # where the command runs
    reports: Path  # an empty folder, for this run alone
    only: Sequence[str]  # the tests that are of interest, or none for all; running more than those does no harm
    output: Callable[[], Iterator[str]]  # gives the lines that the command printed, once it has ended
    goes_past_failures: bool  # old red tests are tolerated, and must not keep others from running


class TestRunner:
    """Gets the result of each test out of one tool.

    Ralph cannot tell which tool is behind a `make test`, so it calls these methods of every runner for every check.
    They must do no harm to a command that runs another tool.
    """

    name = ""  # what messages call it
    call = _NEVER  # a regex for a command that runs it
    refusal = _NEVER  # a regex for what it prints if it cannot bear `environment`; the check then runs without that
    always_reports = True  # however it is called, so that the lack of results is worth a notice
    reads_output = False  # its results are in what it prints, so that a pipe or a cut log can hide tests

    def environment(self, run: Invocation) -> Mapping[str, str]:
        """Returns variables that make the tool report each test. A value is appended to what the variable holds."""
        return {}

    def arguments(self, run: Invocation) -> list[str]:
        """Returns words to append to the command. Give none unless the command is a plain call of the tool."""
        return []

    def report_globs(self, run: Invocation) -> Sequence[str]:
        """Returns where in the project the tool writes JUnit XML without being asked. Ralph reads the new files."""
        return ()

    def tidy(self, run: Invocation) -> None:
        """Saves reports that the tool would write over. Ralph calls this again and again while the check runs."""

    def read(self, run: Invocation, results: Results) -> None:
        """Calls `results.add` for each test, if the tool ran. Raises UnusableReport if its report is damaged."""
