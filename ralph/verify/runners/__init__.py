"""The test runners from which Ralph reads results. Each is one module and one row."""

from __future__ import annotations

import re

from .cargo import CargoTest
from .go import GoTest
from .interface import TestRunner
from .javascript import Jest, NodeTest, Vitest
from .jvm import MavenOrGradle
from .python import Pytest
from .unittest import Unittest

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


def called_in(text: str) -> list[TestRunner]:
    """Installing one is not calling it."""
    calls = re.sub(r" (install|add) [^&|;\n]*", "", text)
    return [runner for runner in RUNNERS if re.search(runner.call, calls)]


def has_more_after_a_call(text: str) -> bool:
    """Whether a command follows a runner's, and so may not run if a test fails."""
    steps = [step for step in re.split(r"&&|\n", text) if step.strip() and not step.lstrip().startswith("#")]
    return any(map(called_in, steps[:-1]))
