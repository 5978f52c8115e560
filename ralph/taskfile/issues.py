"""GitHub issues as stories: the objects of `gh issue list --json number,title,body,labels,state`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

FIELDS = "number,title,body,labels,state"


def number_of(item: Mapping[str, Any]) -> int | None:
    """None for a story that is no issue."""
    number = re.fullmatch(r"#?([1-9][0-9]{0,9})(\.0)?", str(item.get("number")).strip())
    return int(number[1]) if number and {"title", "body"} <= item.keys() else None


def label_names(labels: Any) -> str:
    listed = labels if isinstance(labels, list) else []
    names = [label.get("name") if isinstance(label, dict) else label for label in listed]
    return ", ".join(name for name in names if isinstance(name, str))
