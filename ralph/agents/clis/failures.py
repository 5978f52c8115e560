"""Classifying a CLI's own error messages, and reading the reset time in them. Never applied to an agent's prose."""

from __future__ import annotations

import re
import time
from datetime import datetime, timedelta

from ...errors import AgentError, ErrorCode
from ...text import one_line

SANDBOX_ADVICE = "let this user make user namespaces, or use --permissions full inside a container"
NESTED = "cannot be launched inside another"
NESTED_ADVICE = "update the CLI, or start Ralph from outside it"

_OVERFLOW = r"prompt (is|as) too long|context.window|context.length|input_too_large|token count exceeds|ContextOverflow"
_BILLING = r"credit balance|out of (usage )?credits|spend (limit|cap)|quota exceeded\. check your plan"
_WORDINGS: tuple[tuple[ErrorCode, str], ...] = (
    (
        "auth_required",
        r"\b40[123]\b|unauthorized|not logged in|api.key|missing environment variable|access token|auth method"
        r"|no authentication information",
    ),
    (
        "rate_limited",
        r"\b(429|50[0234]|529)\b|(rate|usage|weekly|session).limit|(hit|reached) your .*limit|out of extra usage|quota"
        r"|exhausted|overloaded|capacity|high demand|(cannot|could not|unable to) connect|fetch failed"
        r"|connection (failed|refused|reset|error|lost|(was )?closed)|waiting for network|request timed out"
        r"|stream (disconnected|idle timeout|ended|closed|interrupted)|socket hang up|premature close|error: terminated"
        r"|other side closed|error reading a body from connection|ECONN|ENOTFOUND|EAI_AGAIN|ETIMEDOUT",
    ),
    (
        "misconfigured",
        r"model.{0,80}(not exist|not found|not supported)|ModelNotFound|(unknown|unexpected|invalid) (option|argument"
        r"|value)|root/sudo|--json-schema|requires --verbose|trusted directory|input must be provided"
        r"|no prompt provided|error loading config|require an explicit model",
    ),
)
_HTTP_STATUSES: dict[int, ErrorCode] = {
    **dict.fromkeys((401, 402, 403), "auth_required"),
    **dict.fromkeys((408, 429), "rate_limited"),
    404: "misconfigured",
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d{1,6}(?:\.\d+)?) ?(ms|d|h|m|s)[a-z]*"
_CLOCK = (
    r"(?:resets?|try again)(?: at| on)? (?:(?P<month>[a-z]{3})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)"
    r"(?: \((?P<zone>[\w/+-]+)\))?"
)


def classify(message: str, status: object = None, hint: ErrorCode | None = None) -> AgentError:
    """Finds the error's code. The HTTP `status` and the `hint` from the CLI's own fields outrank the wording."""
    text, resets_at = one_line(message, 500), reset_time(message)
    if re.search(_OVERFLOW, message, re.IGNORECASE):
        return AgentError(
            "execution_failed",
            f"{text.rstrip('.')}. The task does not fit the agent's context: split it into smaller ones.",
        )
    if NESTED in message:
        return AgentError("misconfigured", text, fix=NESTED_ADVICE)
    if re.search(_BILLING, message, re.IGNORECASE) and not resets_at:
        return AgentError("auth_required", text)
    if not hint and isinstance(status, int):
        hint = "rate_limited" if status >= 500 else _HTTP_STATUSES.get(status)
    matches = [code for code, pattern in _WORDINGS if re.search(pattern, message, re.IGNORECASE)]
    if resets_at:
        matches.insert(0, "rate_limited")
    code: ErrorCode = hint or (matches[0] if matches else "execution_failed")
    return AgentError(code, text, resets_at if code == "rate_limited" else None)


def reset_time(message: str, now: float | None = None) -> float | None:
    """Returns when the message says that a limit ends, as a duration, a time of day or a date."""
    now = time.time() if now is None else now
    if found := re.search(r"limit reached\|(\d{10})", message):
        return float(found[1])
    if found := re.search(rf"(?:again|resets?|retry) (?:in|after) ((?:{_AMOUNT}[ ,]*(?:and )?)+)", message):
        return now + sum(float(size) * _UNIT_SECONDS.get(unit, 0.001) for size, unit in re.findall(_AMOUNT, found[1]))
    found = re.search(_CLOCK, message, re.IGNORECASE)
    try:
        return _clock_time(found, now) if found else None
    except (ValueError, LookupError, OSError):  # no such date or zone: backing off is better than a guess
        return None


def _clock_time(found: re.Match[str], now: float) -> float:
    from zoneinfo import ZoneInfo

    # Without a zone it is the CLI's local time, which is ours.
    today = datetime.fromtimestamp(now, ZoneInfo(found["zone"]) if found["zone"] else None)
    hour = int(found["hour"]) % 12 + (12 if found["half"].lower() == "pm" else 0)
    moment = today.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
    # The stated time is rounded down, so one that has only just passed does not mean tomorrow.
    recently = today - timedelta(minutes=15)
    if not found["month"]:
        return (moment if moment > recently else moment + timedelta(days=1)).timestamp()
    month, day = _MONTHS.index(found["month"].lower()) + 1, int(found["day"])
    year = int(found["year"] or today.year + (month < today.month - 1))
    return moment.replace(year=year, month=month, day=day).timestamp()
