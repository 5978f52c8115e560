"""The entry point, and the one place where errors become exit statuses."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys

from ..errors import RalphError, refused_by
from ..system.host import disk
from ..system.install import VERSION, command
from ..text import printable

_BUG = 70
_INTERRUPTED = 130


def main() -> int:
    disk.allow_long_paths()
    arguments = sys.argv[1:]
    as_json = "--json" in arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # an ASCII locale gets "?" rather than a crash
    try:
        return _dispatch(arguments)
    except RalphError as error:
        return _fail(error, as_json)
    except OSError as error:
        return _fail(refused_by(error), as_json)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:
        return _fail(RalphError("bug", f"Ralph has a bug. Please report it with {_save_traceback()}.", _BUG), as_json)
    finally:
        # Python would exit 120, with a complaint, if it could not flush to a pipe that has been closed.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch(arguments: list[str]) -> int:
    from . import handlers, parser
    from .terminal import Terminal

    if arguments[:1] == ["--json"]:
        arguments = [*arguments[1:], "--json"]
    if arguments[:1] in ([], ["-h"], ["--help"], ["help"], ["--version"]):
        Terminal(sys.stdout).line(f"ralph {VERSION}" if "--version" in arguments else parser.overview())
        return 0 if arguments else 2
    args = parser.parse(arguments[0], arguments[1:])
    progress = Terminal(sys.stderr if args.json else sys.stdout, getattr(args, "quiet", False))
    try:
        reply = handlers.HANDLERS[arguments[0]](args, progress)
    finally:
        progress.clear()
    if args.json:
        Terminal(sys.stdout).line(json.dumps(reply.data, indent=2))
    elif reply.text:
        Terminal(sys.stdout).markdown(reply.text)
    return reply.exit_status


def _fail(error: RalphError, as_json: bool) -> int:
    message = printable(str(error)).replace("`ralph ", f"`{command()} ")
    with contextlib.suppress(OSError):
        print(f"ralph: {message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": {"code": error.code, "message": message}}))
    return error.exit_status


def _save_traceback() -> str:
    import tempfile
    import traceback

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="ralph-bug-", suffix=".log", delete=False) as log:
        log.write(f"ralph {VERSION} on Python {sys.version}\n{traceback.format_exc()!s}")
    return log.name
