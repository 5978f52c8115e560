"""What an agent must answer in each role: the schemas it is given, and the reading of its answer."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import BadAnswer
from ..state.job import Phase
from ..state.records import Evidence, Role, Usage, WorkResult
from ..state.task import Story
from ..taskfile.plan import objects, read_story, short_lines, strings
from ..text import one_line

MAX_ANSWER_BYTES = 1024 * 1024

_MOST_GAPS = 20
_STATUSES = ["completed", "partial", "blocked", "failed"]
_LISTS = WorkResult._fields[2:-1]
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def schema(role: Role, strict: bool) -> dict[str, Any]:
    """Returns an answer's JSON schema. `strict` is OpenAI's dialect, which requires every key and allows no other."""

    def record(required: list[str], **properties: object) -> dict[str, Any]:
        rules = {"required": list(properties), "additionalProperties": False} if strict else {"required": required}
        return {"type": "object", "properties": properties, **rules}

    if role == "work":
        status = {"type": "string", "enum": _STATUSES}
        evidence = {
            "type": "array",
            "items": record(["criterion", "tests"], criterion={"type": "integer"}, tests=_TEXTS),
        }
        return record(
            ["status", "summary"], status=status, summary=_TEXT, evidence=evidence, **dict.fromkeys(_LISTS, _TEXTS)
        )
    if role == "review":
        return record(["approved"], approved={"type": "boolean"}, findings=_TEXTS)
    if role == "accept":
        gap = record(["title", "description"], title=_TEXT, description=_TEXT, acceptance_criteria=_TEXTS)
        return record(["summary", "gaps"], summary=_TEXT, gaps={"type": "array", "items": gap}, user_checks=_TEXTS)
    lists = dict.fromkeys(("acceptance_criteria", "depends_on", "validate_commands"), _TEXTS)
    task = record(["id", "title"], id=_TEXT, title=_TEXT, description=_TEXT, **lists)
    phase = record(["title", "tasks"], title=_TEXT, tasks={"type": "array", "items": task})
    return record(["phases"], conventions=_TEXTS, assumptions=_TEXTS, phases={"type": "array", "items": phase})


def work_result(answer: dict[str, Any], task_id: str) -> WorkResult:
    if answer.get("status") not in _STATUSES:
        raise BadAnswer(f"`status` must be one of {', '.join(_STATUSES)}")
    if not isinstance(answer.get("summary"), str):
        raise BadAnswer("`summary` must be a string")
    if answer.get("task_id") is not None and str(answer["task_id"]) != task_id:
        raise BadAnswer(f"it is for task {one_line(str(answer['task_id']), 40)}, not {task_id}")
    lists: dict[str, Any] = {key: strings(answer, key) for key in _LISTS}
    result = WorkResult(answer["status"], answer["summary"].strip(), evidence=_evidence(answer), **lists)
    if result.status == "blocked" and not result.blockers:
        raise BadAnswer("`blocked` needs at least one entry in `blockers`")
    return result


def _evidence(answer: dict[str, Any]) -> tuple[Evidence, ...]:
    """Evidence is a report and no gate, so an entry that cannot be read shows nothing, and costs no attempt."""
    found, entries = [], answer.get("evidence")
    for entry in entries[:200] if isinstance(entries, list) else ():
        with contextlib.suppress(BadAnswer, LookupError, TypeError, ValueError, AttributeError, OverflowError):
            found.append(Evidence(int(entry["criterion"]), strings(entry, "tests")[:50]))
    return tuple(found)


def review_result(answer: dict[str, Any]) -> tuple[bool, tuple[str, ...]]:
    if not isinstance(answer.get("approved"), bool):
        raise BadAnswer("`approved` must be true or false")
    return answer["approved"], strings(answer, "findings")


class Tried(NamedTuple):
    """What an acceptance run found. Its gaps have yet to get their ids."""

    summary: str
    gaps: list[Story]
    user_checks: tuple[str, ...]


def acceptance_result(answer: dict[str, Any], phase: Phase) -> Tried:
    if not isinstance(summary := answer.get("summary"), str) or not summary.strip():
        raise BadAnswer("`summary` must say what you tried")
    if len(entries := objects(answer, "gaps")) > _MOST_GAPS:
        raise BadAnswer(f"`gaps` has over {_MOST_GAPS} entries; join those that have one cause")
    gaps = [replace(read_story(entry, phase), origin="gap", depends_on=(), validate_commands=()) for entry in entries]
    return Tried(summary.strip()[:4000], gaps, short_lines(answer, "user_checks"))


def total(*amounts: Any) -> Any:
    """Adds up the amounts that are sane numbers, if any is. A negative cost must not refill a budget."""
    sane = [amount for amount in amounts if type(amount) in (int, float) and 0 <= amount < 1e15]
    return math.fsum(sane) if sane else None


def usage(cost: Any, input_tokens: Any, output_tokens: Any) -> Usage:
    """Reads figures that an agent or its CLI has stated, which may be anything."""
    tokens = [None if amount is None else int(amount) for amount in (total(input_tokens), total(output_tokens))]
    return Usage(total(cost), tokens[0], tokens[1])
