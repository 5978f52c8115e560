"""pytest, which writes JUnit XML where PYTEST_ADDOPTS says, and unittest, which prints each test with -v."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...system import files
from ...system.host import disk
from ...system.paths import slashed
from ..results import Results, TestOutcome, group_of, is_group, short_name
from . import junit
from .interface import Invocation, TestRunner

# This variable is part of the report's path. It is set only inside a test, so a pytest that a test starts reports
# elsewhere. Its value has colons: where no file's name may, both write the same file, and the suite does so last.
_RUNNING_TEST = "PYTEST_CURRENT_TEST" if disk.NAMES_MAY_HAVE_COLONS else "RALPH_NEVER_SET"

_PLAIN_CALL = re.compile(r"""(cd [\w./-]+ && )?((uv|poetry) run )?[^&|;]*python[^\s&|;]* -m unittest( [\w=,./-]+)*""")
_TEST = re.compile(r"(?:(?P<summary>FAIL|ERROR|UNEXPECTED SUCCESS): )?(?P<name>[\w.]+) \((?P<home>[\w.]+)\)")
_NOT_RUN = re.compile(r"(^|\.\.\. )(skipped ['\"]|expected failure$)")
_TOTAL = re.compile(r"Ran (\d+) tests? in ")
_NOT_LOADED = "unittest.loader."


class Pytest(TestRunner):
    name = "pytest"
    call = r"\bpy\.?test\b|\btox\b"
    refusal = r"unrecognized arguments: .*--junitxml"

    def environment(self, run: Invocation) -> Mapping[str, str]:
        report = run.reports / f"pytest/${_RUNNING_TEST}/$TOX_ENV_NAME.xml"
        options = [f"--junitxml={report}", "-o", "junit_family=xunit1", "--continue-on-collection-errors"]
        words = sorted({_keyword(test) for test in run.only if group_of(test).endswith(".py")})
        if words and all(word.isidentifier() for word in words):
            options += ["-k", " or ".join(words)]
        env = {"PYTEST_ADDOPTS": shlex.join(options), "TOX_TESTENV_PASSENV": "PYTEST_ADDOPTS"}
        if "TOX_OVERRIDE" not in os.environ:
            env["TOX_OVERRIDE"] = "testenv.pass_env+=PYTEST_ADDOPTS"
        return env

    def tidy(self, run: Invocation) -> None:
        """A check may run pytest twice, and the second would write over the first one's report."""
        folder = run.reports / "pytest" / os.environ.get(_RUNNING_TEST, f"${_RUNNING_TEST}")
        for report in list(folder.glob("*.xml")):
            files.move(report, run.reports / f"pytest-{os.urandom(6).hex()}.xml")

    def read(self, run: Invocation, results: Results) -> None:
        self.tidy(run)
        for report in run.reports.glob("pytest-*.xml"):
            junit.read_report(report, results, _pytest_id)


def _keyword(test: str) -> str:
    return Path(test).stem if is_group(test) else short_name(test)


def _pytest_id(case: Mapping[str, str]) -> tuple[str, str]:
    """Returns a test's file and name as pytest spells them. `classname` has the module and then any classes."""
    file, dotted, name = slashed(case.get("file", "")), case.get("classname", ""), case.get("name", "")
    if not dotted:
        return file or name, ""
    module = file.removesuffix(".py").replace("/", ".")
    if not f"{dotted}.".startswith(f"{module}."):  # `file` is where the test is defined: in a base class, say
        module = dotted.rpartition(".")[0] if dotted.rpartition(".")[2][:1].isupper() else dotted
        file = f"{module.replace('.', '/')}.py"
    return file, "::".join([*dotted.removeprefix(module).split(".")[1:], name])


class Unittest(TestRunner):
    name = "unittest"
    call = r"-m unittest\b"
    always_reports = False
    reads_output = True

    def arguments(self, run: Invocation) -> list[str]:
        if not _PLAIN_CALL.fullmatch(run.command):
            return []
        names = set() if any(map(is_group, run.only)) else set(map(short_name, run.only))
        return ["-v", *(word for name in sorted(names) for word in ("-k", name))]

    def read(self, run: Invocation, results: Results) -> None:
        """Adds nothing unless every test that ran was named, which takes -v."""
        started, totals = 0, []
        for line in run.output():
            if found := _TEST.match(line):
                started += not found["summary"]
            elif ran := _TOTAL.match(line):
                totals.append(int(ran[1]))
        if totals and started >= sum(totals):
            results.is_reported = True
            _read_unittest(run.output(), results)


def _read_unittest(lines: Iterable[str], results: Results) -> None:
    """What a test prints may come between its name and its verdict, so failures are read from the summary."""
    outcomes: dict[tuple[str, str], TestOutcome] = {}
    details: dict[tuple[str, str], str] = {}
    test = None
    for line in map(str.rstrip, lines):
        if found := _TEST.match(line):
            test = _unittest_id(found["name"], found["home"])
            outcomes[test] = "failed" if found["summary"] else outcomes.get(test, "passed")
            if found["summary"] == "UNEXPECTED SUCCESS":
                details[test] = "Unexpected success"
        elif _TOTAL.match(line):
            test = None
        elif test and outcomes[test] == "failed" and line.strip("=-"):
            details[test] = f"{details.get(test, '')}{line}\n"[-2000:]
        if test and outcomes[test] == "passed" and _NOT_RUN.search(line):
            outcomes[test] = "skipped"
    for test, outcome in outcomes.items():
        results.add(*test, outcome, details.get(test, ""))


def _unittest_id(name: str, home: str) -> tuple[str, str]:
    """Returns a test's file and name. `home` has its module and class, and from Python 3.11 on its name too."""
    home = home.removesuffix(f".{name}")
    if home.startswith(_NOT_LOADED) or name in ("setUpModule", "tearDownModule"):
        return (name if home.startswith(_NOT_LOADED) else home).replace(".", "/") + ".py", ""
    module, _, case = home.rpartition(".")
    return module.replace(".", "/") + ".py", "" if name in ("setUpClass", "tearDownClass") else f"{case}::{name}"
