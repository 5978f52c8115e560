"""Calling GitHub's `gh`, which only `--issues` and `ralph pr` need."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...errors import RalphError
from ...system import files, shell
from ...system.host import programs
from ...system.shell import environment
from ...text import one_line

_TIMEOUT_SECONDS = 300


def has_gh() -> bool:
    return programs.find("gh") is not None


def gh(folder: Path, *arguments: str, stdin: str = "") -> str:
    name = " ".join(("gh", *arguments[:2]))
    env = {**environment(), "GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0", "GH_FORCE_TTY": ""}
    try:
        done = shell.run_program(
            ["gh", *arguments],
            cwd=folder,
            env=env,
            input=files.to_bytes(stdin),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RalphError("gh_failed", f"`{name}` did not end within {_TIMEOUT_SECONDS}s.") from None
    if done.returncode:
        raise RalphError("gh_failed", f"`{name}` failed: {one_line(done.stderr.decode(errors='replace'), 600)}")
    return done.stdout.decode(errors="replace")


def send_pull_request(folder: Path, method: str, url: str, body: str, *options: str) -> str:
    """Through the REST API, for https://HOST/OWNER/NAME/pulls or one below it. Returns the address of its page."""
    _, host, path, *_ = urlsplit(url)
    request = (f"repos{path}", f"--hostname={host}", f"--method={method}", "--field=body=@-", "--jq=.html_url")
    return gh(folder, "api", *request, *options, stdin=body)


def gh_list(folder: Path, *arguments: str) -> list[dict[str, Any]]:
    """For a command that prints a JSON list of objects."""
    items = files.json_or_none(gh(folder, *arguments))
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise RalphError("gh_failed", f"`gh {' '.join(arguments[:2])}` did not print a JSON list.")
    return items
