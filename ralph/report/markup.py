"""Building HTML in which text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from ..text import printable


class Markup(str):
    """Text that is HTML already. Any other text is escaped on its way into a tag."""


def join(children: Iterable[str]) -> Markup:
    return Markup("".join(child if isinstance(child, Markup) else escape(printable(child)) for child in children))


def tag(name: str, *children: str, kind: str = "", **attributes: str) -> Markup:
    """`kind` is its class. An attribute without a value is left out."""
    given = {"class": kind, **attributes}
    written = "".join(f' {key}="{escape(printable(value))}"' for key, value in given.items() if value)
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def prose(text: str) -> Markup:
    """What stands in backticks becomes code."""
    if isinstance(text, Markup):
        return text
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`")))


def bullets(items: Iterable[str], kind: str = "") -> Markup:
    rows = [tag("li", prose(item)) for item in items]
    return tag("ul", *rows, kind=kind) if rows else Markup()


def badge(tone: str, text: str) -> Markup:
    return tag("span", text, kind=f"badge {tone.replace(' ', '-')}")


def folded(heading: Iterable[str], *children: str, is_open: bool = False, kind: str = "") -> Markup:
    return tag("details", tag("summary", *heading), *children, kind=kind, open="open" if is_open else "")
