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


def has_more_after_a_call(commands: str) -> bool:
    """Says whether another command follows a runner's, and so may not run if a test fails."""
    steps = [step for step in re.split(r"&&|\n", commands) if step.strip() and not step.lstrip().startswith("#")]
    return any(map(called_in, steps[:-1]))
