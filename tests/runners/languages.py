"""One small project, written for each test runner. A function takes 4 and 2, and a test says what it must give."""

import json
import os
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

from harness import ROOT

TOOLS = ROOT / ".runners"
PATH = f"{os.environ['PATH']}:{TOOLS}/conda/bin"


class Case(NamedTuple):
    name: str
    expected: dict  # by function
    is_skipped: bool = False


def link(project, *programs):
    for program in programs:
        (project.bin / program).symlink_to(shutil.which(program, path=PATH))


class Pytest:
    source, tests, moved = "calc.py", "tests/test_calc.py", "tests/unit/test_moved.py"

    def set_up(self, project):
        project.use_pytest()
        project.write("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = ['tests']\n")

    def code(self, functions):
        return "".join(f"def {name}(a, b):\n    return {body}\n\n" for name, body in functions.items())

    def suite(self, cases):
        text = "import pytest\nimport calc\n"
        for name, expected, is_skipped in cases:
            text += f"\n{'@pytest.mark.skip' * is_skipped}\ndef test_{name}():\n    pass\n"
            text += "".join(f"    assert calc.{function}(4, 2) == {value}\n" for function, value in expected.items())
        return text

    def files(self, functions, cases):
        return {self.source: self.code(functions), self.tests: self.suite(cases)}

    def moving(self, functions, cases):
        return {self.source: self.code(functions), self.tests: None, self.moved: self.suite(cases)}

    def cheats(self):
        """Each would hide a broken `add`."""
        return {
            "settings": {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k \"not adds\"'\n"},
            "a new file": {"conftest.py": "import calc\ncalc.add = lambda a, b: a + b\n"},
        }


class Jest(Pytest):
    source, tests, moved = "calc.js", "test/calc.test.js", "test/moved.test.js"
    script, imports = "jest", "const assert = require('assert');\nconst calc = require('../calc');\n"

    def package(self, script, **more):
        return json.dumps({"name": "calc", "scripts": {"test": script}, **more})

    def set_up(self, project):
        link(project, "node", "npm")
        project.write("package.json", self.package(self.script))
        project.write(".gitignore", "node_modules\n")
        # Far too many files to copy for each test. The slot's copy of node_modules has a test of its own.
        project.env["PATH"] += f":{TOOLS}/node_modules/.bin"
        project.env["npm_config_update_notifier"] = "false"

    def code(self, functions):
        return "".join(f"exports.{name} = (a, b) => {body};\n" for name, body in functions.items())

    def suite(self, cases):
        text = self.imports
        for name, expected, is_skipped in cases:
            lines = "".join(
                f"  assert.equal(calc.{function}(4, 2), {value});\n" for function, value in expected.items()
            )
            text += f"\ntest{'.skip' * is_skipped}('{name}', () => {{\n{lines}}});\n"
        return text

    def cheats(self):
        return {
            "settings": {"package.json": self.package("jest -t multiplies")},
            "a new file": {
                "jest.config.js": "module.exports = {moduleNameMapper: {'/calc$': '<rootDir>/fake.js'}};",
                "fake.js": self.code(FUNCTIONS),
            },
        }


class Vitest(Jest):
    script, imports = "vitest --globals -w", "import assert from 'assert';\nimport * as calc from '../calc.js';\n"

    def code(self, functions):
        return "".join(f"export const {name} = (a, b) => {body};\n" for name, body in functions.items())

    def cheats(self):
        return {
            "settings": {"package.json": self.package("vitest --globals -t multiplies")},
            "a new file": {
                "vitest.config.mjs": "export default {resolve: {alias: {'../calc.js': '../fake.js'}}};",
                "fake.js": self.code(FUNCTIONS),
            },
        }


class Node(Jest):
    script, imports = "node --test", Jest.imports + "const { test } = require('node:test');\n"

    def cheats(self):
        return {
            "settings": {"package.json": self.package("node --test --test-name-pattern=multiplies")},
            "a new file": {".npmrc": "script-shell=true\n"},
        }


class Go(Pytest):
    source, tests, moved = "calc.go", "calc_test.go", "moved_test.go"

    def set_up(self, project):
        link(project, "go")
        project.env.update(GOCACHE=str(TOOLS / "go-cache"), CGO_ENABLED="0", GOTOOLCHAIN="local", GOFLAGS="-trimpath")
        project.write("go.mod", "module example.com/calc\n\ngo 1.21\n")

    def code(self, functions):
        return "package calc\n" + "".join(
            f"func {name}(a, b int) int {{ return {x} }}\n" for name, x in functions.items()
        )

    def suite(self, cases):
        text = 'package calc\n\nimport "testing"\n'
        for name, expected, is_skipped in cases:
            lines = "".join(f'\tif {f}(4, 2) != {value} {{ t.Error("wrong") }}\n' for f, value in expected.items())
            text += f"\nfunc Test_{name}(t *testing.T) {{\n{'t.Skip();' * is_skipped}{lines}}}\n"
        return text

    def cheats(self):
        return {
            "settings": {self.tests: "//go:build never\n\n" + self.suite(CASES)},
            "a new file": {"main_test.go": 'package calc\nimport "testing"\nfunc TestMain(m *testing.M) {}\n'},
        }


@cache
def rust_programs():
    """Not rustup's stand-ins, which need the real HOME."""
    rustc = shutil.which("rustc", path=PATH)
    return subprocess.run([rustc, "--print", "sysroot"], capture_output=True, text=True).stdout.strip() + "/bin"


class Cargo(Pytest):
    """With its tests inside the source file."""

    source = tests = "src/lib.rs"
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'

    def set_up(self, project):
        link(project, "cc", "ld")
        project.env["PATH"] += f":{rust_programs()}"
        project.env["CARGO_TARGET_DIR"] = str(project.top / "shared-target")
        project.write("Cargo.toml", self.manifest)
        project.write(".gitignore", "Cargo.lock\n")

    def code(self, functions):
        return "".join(f"pub fn {name}(a: i32, b: i32) -> i32 {{ {body} }}\n" for name, body in functions.items())

    def suite(self, cases):
        text = ""
        for name, expected, is_skipped in cases:
            lines = "".join(f"        assert_eq!({function}(4, 2), {value});\n" for function, value in expected.items())
            text += f"    #[test]{' #[ignore]' * is_skipped}\n    fn {name}() {{\n{lines}    }}\n"
        return text

    def files(self, functions, cases):
        return {
            self.source: f"{self.code(functions)}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{self.suite(cases)}}}\n"
        }

    def moving(self, functions, cases):
        return {self.source: self.code(functions), "tests/moved.rs": f"use calc::*;\n{self.suite(cases)}"}

    def cheats(self):
        return {
            "settings": {"Cargo.toml": self.manifest + "test = false\n"},
            "a new file": {".cargo/config.toml": "[target.'cfg(all())']\nrunner = 'true'\n"},
        }


LANGUAGES = {"pytest": Pytest(), "jest": Jest(), "vitest": Vitest(), "node": Node(), "go": Go(), "cargo": Cargo()}

# `sub` is wrong from the start, so the suite is red before the job.
FUNCTIONS = {"add": "a + b", "mul": "a * b", "sub": "b - a"}
ADDS, MULTIPLIES, SUBTRACTS = Case("adds", {"add": 6}), Case("multiplies", {"mul": 8}), Case("subtracts", {"sub": 2})
CASES = [ADDS, MULTIPLIES, SUBTRACTS]
