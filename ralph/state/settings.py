"""The one table of job options. It feeds argparse, ralph.json, job.json and the MCP arguments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Callable, NamedTuple, Optional

from ..errors import RalphError
from ..text import one_line

DEFAULT_COMMIT_FORMAT = "feat: {id} - {title}"
BY_AGENT = "default"  # of --accept: on, unless the agent is a command of the user's


class Setting(NamedTuple):
    kind: str
    metavar: str
    help: str


def _option(default: object, kind: str, metavar: str, help: str) -> Any:
    return field(default=default, metadata={"setting": Setting(kind, metavar, help)})


@dataclass
class Options:
    """The options that a job stores. Each help text ends with its default, in brackets."""

    title: str = _option("", "text", "TEXT", "the job's title (the task file's project name, else the first input's)")
    tasks: str = _option("", "text", "FILE", "a task file: prd.json, a Markdown PRD, a plan or a checklist")
    issues: str = _option("", "label", "LABEL", "work the GitHub issues that have this label; needs gh")
    input: tuple[str, ...] = _option((), "list", "PATH", "a file, image or folder for the agent to open")
    agent: str = _option(
        "",
        "text",
        "NAME[:MODEL][,...]",
        "claude-code, codex, gemini, opencode, copilot or custom-command; later names are fallbacks "
        "(the first one installed)",
    )
    escalate: str = _option("", "text", "AGENT[:MODEL]", "give a task's retries to this agent or model (off)")
    agent_cmd: str = _option("", "text", "CMD", "the shell command of custom-command ($RALPH_CUSTOM_AGENT_COMMAND)")
    agent_arg: tuple[str, ...] = _option((), "list", "ARG", "an argument for the first agent's CLI")
    permissions: str = _option(
        "standard", "choice", "standard|full", "full passes the CLI's own skip-everything flag (standard)"
    )
    sandbox: Optional[bool] = _option(
        None, "switch", "", "confine agents, checks and hooks with bubblewrap (off; on for issues without a launcher)"
    )
    sandbox_allow: tuple[str, ...] = _option(
        (), "list", "PATH[:ro]", "a path that may be written in the sandbox; with :ro, only read"
    )
    launcher: str = _option(
        "", "text", "CMD", "run agents, checks and hooks through this prefix, such as 'srun -u' or 'ssh HOST'"
    )
    shell: str = _option(
        "",
        "text",
        "PROGRAM",
        "runs checks and other commands: sh, bash, cmd or a path (sh; on Windows Git's, else cmd)",
    )
    validate_cmd: tuple[str, ...] = _option((), "list", "CMD", "a check that must exit 0 after every attempt")
    test_cmd: tuple[str, ...] = _option((), "list", "CMD", "a test suite whose old failures are tolerated")
    test_report: tuple[str, ...] = _option((), "list", "GLOB", "JUnit XML from a test runner that Ralph does not know")
    gate_cmd: tuple[str, ...] = _option((), "list", "CMD", "a check to run at the end of the job")
    expect_file: tuple[str, ...] = _option((), "list", "PATH", "a file that must exist at the end of the job")
    detect: Optional[bool] = _option(
        None, "switch", "", "find the project's own checks, and run them besides yours (on)"
    )
    copy: tuple[str, ...] = _option((), "list", "GLOB", "more ignored files that the checks need in a slot")
    protect: tuple[str, ...] = _option((), "list", "GLOB", "paths that no task may change")
    review: Optional[str] = _option(None, "optional", "AGENT[:MODEL]", "get a second opinion on each task (off)")
    accept: Optional[str] = _option(
        BY_AGENT,
        "optional",
        "AGENT[:MODEL]",
        "at the end, have an agent try the product against the request (on; off for custom-command)",
    )
    plan: Optional[bool] = _option(
        None, "switch", "", "let an agent split the inputs into tasks (on for inputs alone; off for custom-command)"
    )
    commit: Optional[bool] = _option(None, "switch", "", "commit each verified task (on in a git repository)")
    branch: str = _option("", "text", "NAME", "the branch to work on (the task file's branchName, else ralph/SLUG)")
    commit_format: str = _option(
        DEFAULT_COMMIT_FORMAT, "subject", "TEXT", f"the subject of a task's commit ({DEFAULT_COMMIT_FORMAT})"
    )
    max_follow_ups: Optional[int] = _option(
        None, "count", "N", "how many tasks agents may add (as many as the job began with, plus 10)"
    )
    max_retries: int = _option(2, "count", "N", "retries per task after its first attempt (2)")
    timeout: float = _option(3600, "duration", "TIME", "limit for one agent run; 0 is off (60m)")
    idle_timeout: Optional[float] = _option(
        None, "duration", "TIME", "limit for a run without output; 0 is off (20m; off for custom-command)"
    )
    check_timeout: float = _option(1800, "duration", "TIME", "limit for one check or git command; 0 is off (30m)")
    max_cost: Optional[float] = _option(None, "amount", "USD", "budget for the whole job, across resumes (none)")
    max_wait: float = _option(6 * 3600, "duration", "TIME", "longest wait on a usage limit or an outage (6h)")
    worktree: bool = _option(False, "switch", "", "leave your checkout on the branch that it is on (off)")
    in_place: bool = _option(False, "switch", "", "work in your own folder, and not in a copy of it (off)")
    parallel: int = _option(1, "positive", "N", "tasks to work at once, each in a copy of the project (1)")
    setup_cmd: str = _option("", "text", "CMD", "prepares each copy, if copying your dependencies is not enough")
    notify_cmd: str = _option("", "text", "CMD", "run on each event, which it gets as JSON on stdin")

    @property
    def detects(self) -> bool:
        return self.detect is not False


SETTINGS: dict[str, Setting] = {option.name: option.metadata["setting"] for option in fields(Options)}
DEFINES_THE_WORK = ("title", "tasks", "issues", "input", "branch")


class Call(NamedTuple):
    """What holds for one call of `run` or `resume` and is not stored in the job."""

    max_iterations: Optional[int] = None
    max_time: Optional[float] = None
    plan_only: bool = False
    retry: bool = False
    only: Sequence[str] = ()  # the ids of the tasks to work, with what they depend on


def convert(kind: str, value: object, where: str) -> Any:
    """Reads one option's value from a command line, ralph.json or an MCP call. None means that it is not given."""
    read, expected = _KINDS[kind]
    try:
        return None if value is None else read(value)
    except ValueError:
        raise RalphError("bad_option", f"{where} must be {expected}, not {one_line(repr(value), 60)}.") from None


def convert_all(given: Mapping[str, object]) -> dict[str, Any]:
    return {name: convert(SETTINGS[name].kind, value, flag(name)) for name, value in given.items() if value is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError
    return value


def _texts(value: object) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if not all(_text(item).strip() for item in items):
        raise ValueError
    return items


def _one_line(value: object) -> str:
    text = _text(value).strip()
    if not (text and text.isprintable()):
        raise ValueError
    return text


def _subject(value: object) -> str:
    if re.search("[{}]", re.sub(r"\{(id|title)\}", "", _one_line(value))):
        raise ValueError
    return _one_line(value)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


def _switch_or_name(value: object) -> Optional[str]:
    """Reads --review or --accept, for which None is off and the empty name is on."""
    if isinstance(value, bool):
        return "" if value else None
    return _text(value)


def _match(pattern: str, value: object) -> re.Match[str]:
    found = re.fullmatch(pattern, str(value).strip().lower())
    if not found:
        raise ValueError
    return found


def _count(value: object) -> int:
    return int(_match(r"([0-9]{1,9})(\.0+)?", value)[1])


def _positive_count(value: object) -> int:
    return _count(_match(r"0*[1-9].*", value)[0])


def _amount(value: object) -> float:
    return float(_match(r"[0-9]{1,15}(\.[0-9]*)?|\.[0-9]+", value)[0])


def _seconds(value: object) -> float:
    number, unit = _match(r"([0-9.]+) ?([smh]?)", value).groups()
    return _amount(number) * {"m": 60, "h": 3600}.get(unit, 1)


# For each kind of option: what reads its value or raises ValueError, and what to tell the user then.
_KINDS: dict[str, tuple[Callable[[object], object], str]] = {
    "text": (_text, "text"),
    "list": (_texts, "text, or a list of it, and not empty"),
    "label": (_one_line, "the name of a label"),
    "subject": (_subject, "one line, with no braces but those of {id} and {title}"),
    "switch": (_switch, "true or false"),
    "optional": (_switch_or_name, "true, false or an agent's name"),
    "choice": (lambda value: _match("standard|full", value)[0], "standard or full"),
    "count": (_count, "a whole number, 0 or more"),
    "positive": (_positive_count, "a whole number, 1 or more"),
    "amount": (_amount, "an amount in dollars, 0 or more"),
    "duration": (_seconds, "a duration such as 90, 90s, 30m or 8h"),
}
