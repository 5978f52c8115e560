"""This copy of Ralph: its assets, and how it is called, whether installed, vendored, renamed or zipped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from .host import programs
from .paths import relative_path

VERSION = "0.1.0"
# In a slot, where it stands in for a Python environment outside the project. Linters leave nox's folder alone.
OUTSIDE_VIRTUALENV = ".nox/ralph"
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
MCP_REQUIREMENT = "mcp>=2.3,<3"


def assets() -> Any:
    """The folder ralph/assets, which may be inside a zip."""
    from importlib.resources import files

    from .. import assets as package

    return files(package)


@cache
def asset(name: str) -> str:
    """Returns an asset's text with LF line ends, which git may have changed in a vendored copy."""
    return str(assets().joinpath(name).read_bytes().decode()).replace("\r\n", "\n")


def walk(folder: Any, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yields the relative path and the content of each file under a folder of the package."""
    for entry in folder.iterdir():
        if entry.is_file():
            yield prefix + entry.name, entry.read_bytes()
        elif entry.name != "__pycache__":
            yield from walk(entry, f"{prefix}{entry.name}/")


def command() -> str:
    """What the user types to call this copy."""
    main = sys.modules["__main__"]
    if not getattr(main, "__file__", "").endswith("__main__.py"):
        return "ralph"
    python = programs.own_python()
    if main.__package__:
        return f"{python} -m {main.__package__}"
    return f"{python} {programs.quoted(min(relative_path(PACKAGE_FOLDER, os.curdir), PACKAGE_FOLDER, key=len))}"


def command_from_anywhere() -> str:
    """What the user types in another folder, where neither `-m` nor a relative path need find this copy."""
    return "ralph" if command() == "ralph" else f"{programs.own_python()} {programs.quoted(PACKAGE_FOLDER)}"


def python_calling(module: str) -> list[str]:
    """The argv of a new Python that mounts this copy as `ralph` and runs `main()` of one of its modules."""
    code = (
        "import sys; sys.path[:] = filter(None, sys.path); import types;"
        "sys.modules['ralph'] = package = types.ModuleType('ralph'); package.__path__ = [sys.argv.pop(1)];"
        f"import ralph.{module} as module; sys.exit(module.main())"
    )
    return [sys.executable, "-c", code, PACKAGE_FOLDER]


def mcp_advice() -> str:
    """Says how to install the MCP SDK. Never advise `ralph[mcp]`: on PyPI that is someone else's package."""
    if sys.hexversion < 0x030A0000:
        return "run Ralph on Python 3.10 or later"
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return f"run `pipx inject {os.path.basename(sys.prefix)} {programs.quoted(MCP_REQUIREMENT)}`"
    return f"run `{programs.quoted(sys.executable)} -m pip install {programs.quoted(MCP_REQUIREMENT)}`"
