"""pytest, also behind make, tox, uv or a script. It writes JUnit XML where PYTEST_ADDOPTS says."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from ...system import files
from ...system.host import disk
from ...system.paths import slashed
from ..results import Results, group_of, is_group, short_name
from . import junit
from .interface import Recording, TestRunner

# pytest fills this in for a pytest that a test starts, whose results are not the suite's. Elsewhere it stays as it is.
# Its value has colons. Where no name may, both write the same file, and the suite does so last.
_RUNNING_TEST = "PYTEST_CURRENT_TEST" if disk.NAMES_MAY_HAVE_COLONS else "RALPH_NEVER_SET"


class Pytest(TestRunner):
    name = "pytest"
    call = r"\bpy\.?test\b|\btox\b"
    refusal = r"unrecognized arguments: .*--junitxml"

    def environment(self, recording: Recording) -> Mapping[str, str]:
        report = recording.reports / f"pytest/${_RUNNING_TEST}/$TOX_ENV_NAME.xml"
        options = [f"--junitxml={report}", "-o", "junit_family=xunit1", "--continue-on-collection-errors"]
        words = sorted({_keyword(test) for test in recording.only if group_of(test).endswith(".py")})
        if words and all(word.isidentifier() for word in words):
            options += ["-k", " or ".join(words)]
        env = {"PYTEST_ADDOPTS": shlex.join(options), "TOX_TESTENV_PASSENV": "PYTEST_ADDOPTS"}
        if "TOX_OVERRIDE" not in os.environ:
            env["TOX_OVERRIDE"] = "testenv.pass_env+=PYTEST_ADDOPTS"
        return env

    def tidy(self, recording: Recording) -> None:
        """A check may run pytest twice, and the second would write over the first one's report."""
        folder = recording.reports / "pytest" / os.environ.get(_RUNNING_TEST, f"${_RUNNING_TEST}")
        for report in list(folder.glob("*.xml")):
            files.move(report, recording.reports / f"pytest-{os.urandom(6).hex()}.xml")

    def read(self, recording: Recording, results: Results) -> None:
        self.tidy(recording)
        for report in recording.reports.glob("pytest-*.xml"):
            junit.read_report(report, results, _naming)


def _keyword(test: str) -> str:
    return Path(test).stem if is_group(test) else short_name(test)


def _naming(case: Mapping[str, str]) -> tuple[str, str]:
    """As pytest itself spells it. `classname` is the file's dotted path and then any classes."""
    file, dotted, name = slashed(case.get("file", "")), case.get("classname", ""), case.get("name", "")
    if not dotted:
        return file or name, ""
    module = file.removesuffix(".py").replace("/", ".")
    if not f"{dotted}.".startswith(f"{module}."):  # `file` is where the test is defined: in a base class, say
        module = dotted.rpartition(".")[0] if dotted.rpartition(".")[2][:1].isupper() else dotted
        file = f"{module.replace('.', '/')}.py"
    return file, "::".join([*dotted.removeprefix(module).split(".")[1:], name])
