"""Writing to a terminal or a pipe. Every piece of text passes through `printable` on its way out."""

from __future__ import annotations

import os
from typing import TextIO

from ..report.views import View, live_lines
from ..state.job import Job
from ..state.records import Runner, Tone
from ..system.host import programs
from ..text import printable

_COLOURS = {"good": "32", "bad": "31", "notice": "33", "heading": "1"}


def _clip(text: str, width: int) -> str:
    """Cuts text to a number of columns, since a line that wrapped could not be erased again."""
    from unicodedata import east_asian_width

    used = 0
    for index, character in enumerate(text):
        used += 2 if east_asian_width(character) in "WF" else 1
        if used > width:
            return text[:index]
    return text


class Terminal:
    """Lines scroll by, and on a terminal a live view stays below them."""

    def __init__(self, stream: TextIO, quiet: bool = False) -> None:
        self._stream = stream
        self._quiet = quiet
        self.is_live = not quiet and programs.understands_escapes(stream)
        self._colours = self.is_live and not os.environ.get("NO_COLOR")
        self.is_closed = False
        self._view: list[str] = []

    def _write(self, text: str) -> None:
        # A closed terminal or pipe must not stop a job half-way through a step.
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            self.is_closed = True

    def _redraw(self, above: str, view: list[str]) -> None:
        erase = f"\r\x1b[{len(self._view)}A\x1b[J" if self._view else ""
        self._write(erase + above + "".join(f"{line}\n" for line in view))
        self._view = view

    def line(self, text: str, tone: Tone = "plain") -> None:
        if not self._quiet:
            text, colour = printable(text), _COLOURS.get(tone) if self._colours else None
            self._redraw(f"\x1b[{colour}m{text}\x1b[0m\n" if colour else f"{text}\n", self._view)

    def tick(self, job: Job, runner: Runner) -> None:
        if self.is_live:
            try:
                columns, rows = os.get_terminal_size(self._stream.fileno())
            except OSError:
                return
            width = (columns or 80) - 1
            lines = live_lines(View(job, runner))[: max((rows or 24) - 2, 1)]
            if (view := [_clip(printable(line), width) for line in lines]) != self._view:
                self._redraw("", view)

    def clear(self) -> None:
        self._redraw("", [])

    def markdown(self, text: str) -> None:
        for line in text.rstrip().split("\n"):
            self.line(line, "heading" if line.startswith("#") else "plain")
