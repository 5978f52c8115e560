"""The test runners from which Ralph reads the result of each test. interface.py says how to add one."""

from __future__ import annotations

import re

from .cargo import CargoTest
from .go import GoTest
from .interface import TestRunner
from .javascript import Jest, NodeTest, Vitest
from .junit import MavenOrGradle
from .python import Pytest, Unittest

RUNNERS: tuple[TestRunner, ...] = (
    Pytest(),
    Unittest(),
    Jest(),
    Vitest(),
    NodeTest(),
    GoTest(),
    CargoTest(),
    MavenOrGradle(),
)


def called_in(commands: str) -> list[TestRunner]:
    """Returns the runners that the commands call. One that they only install does not count."""
    calls = re.sub(r" (install|add) [^&|;\n]*", "", commands)
    return [runner for runner in RUNNERS if re.search(runner.call, calls)]
