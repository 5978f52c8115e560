"""Making other people's text safe to show, and spelling times and amounts."""

from __future__ import annotations

import itertools
import re
import time
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

# Whole colour and title sequences, then any other control or direction-override character.
_UNPRINTABLE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]{0,256}(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

T = TypeVar("T")


def printable(text: str) -> str:
    """Removes terminal escapes and control characters, other than tabs and newlines."""
    return text if text.replace("\n", "").isprintable() else re.sub(_UNPRINTABLE, "", text)


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(printable(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def slug(text: str) -> str:
    """A short name that is safe in a path and a git ref."""
    plain = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall(r"[a-z0-9]+", plain))[:40].strip("-")
    return words or f"{zlib.crc32(text.encode(errors='replace')):08x}"


def relocated(text: str, moves: Mapping[str, str]) -> str:
    """Replaces these folders wherever the text names them. `tests/app` and `db://app` do not name /app."""
    folders = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?<!:/)({folders})(?![\w.-])", lambda found: moves[found[1]], text)


def numbered(name: str) -> Iterator[str]:
    """Yields NAME, NAME-2, NAME-3 and so on."""
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def some(names: Sequence[str], limit: int = 8) -> str:
    """Lists the first few names, and counts the rest."""
    shown = ", ".join(one_line(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def timestamp(epoch: float | None = None) -> str:
    moment = time.time() if epoch is None else epoch
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03d}Z"


def epoch_of(stamp: str) -> float:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()


def local_time(epoch: float) -> str:
    return time.strftime("%a %H:%M:%S %Z", time.localtime(epoch))


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else rest, "s")]
    return " ".join(f"{amount}{unit}" for amount, unit in parts if amount)


def dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"


def closing_nothing(text: str) -> str:
    """Brackets issue numbers after words such as "fixes". GitHub would close an issue even for "does not fix #77"."""
    return re.sub(
        r"(?i)\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)\b:?\s*)([\w.:/\\-]*(?:#|GH-|/issues/)\d+)", r"\1(\2)", text
    )
