"""The command line and its help: a table of commands, and the job options from the table of settings."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from ..errors import RalphError
from ..state.settings import DEFINES_THE_WORK, SETTINGS, flag
from ..system.install import VERSION

Argument = tuple[str, dict[str, Any]]


def _switch(name: str, help: str) -> Argument:
    return name, {"action": "store_true", "help": help}


def _value(name: str, metavar: str, help: str, **extra: object) -> Argument:
    return name, {"metavar": metavar, "help": help, **extra}


_WORKSPACE = _value("--workspace", "PATH", "the project's folder (the current one)")
_STATE = (_WORKSPACE, _value("--state-dir", "PATH", "where jobs are kept (WORKSPACE/.ralph-cache)"))
_JOB = (*_STATE, _value("--job", "ID", "the job (the current one)"))
_FILE = _value("file", "FILE", "a task file, or else a spec to plan", nargs="?")
_CALL = (
    _value("--max-iterations", "N", "stop this call after N work runs"),
    _value("--max-time", "TIME", "stop this call after this long, such as 90s, 30m or 8h"),
    _value("--only", "ID", "work only these tasks, and what they depend on", nargs="+", action="extend"),
    _switch("--detach", "go on in the background, and return at once"),
    _switch("--plan-only", "stop once there is a plan to read"),
    _switch("--retry", "give failed tasks new attempts"),
    _switch("--quiet", "print no progress"),
)
_OF_EVERY_COMMAND = (
    _switch("--json", "print one JSON document; progress goes to stderr"),
    ("-h --help", {"action": "help", "help": "show this help"}),
)
_WHERE_COMMANDS_RUN = ("shell", "sandbox", "sandbox_allow", "launcher")
_CHECKS = ("validate_cmd", "test_cmd", "test_report", "detect", "check_timeout", "copy", "setup_cmd")
_OPTIONS_WITHOUT_A_JOB = {"doctor": _WHERE_COMMANDS_RUN, "verify": (*_CHECKS, *_WHERE_COMMANDS_RUN)}


class Command(NamedTuple):
    help: str
    arguments: Sequence[Argument]
    examples: Sequence[str]


COMMANDS = {
    "run": Command(
        "work a task file or a spec to the end, or go on with its unfinished job",
        (_FILE, *_JOB, *_CALL, _switch("--dry-run", "show the tasks, checks, branch and agent command; write nothing")),
        (
            "run prd.json --validate-cmd 'make test'",
            "run spec.md --input mockup.png --plan-only",
            "run --agent claude-code,codex --review --max-time 8h --detach",
        ),
    ),
    "start": Command(
        "register a job and make it current, without running an agent",
        (_FILE, *_STATE),
        ("start --tasks prd.json", "start --title 'Add login' --input spec.md"),
    ),
    "resume": Command("work the current job", (*_JOB, *_CALL), ("resume", "resume --retry --max-cost 20")),
    "status": Command(
        "show where the job stands", (*_JOB, _switch("--watch", "follow it until its runner ends")), ("status --watch",)
    ),
    "result": Command(
        "show the morning report",
        (
            _value("task", "ID", "show one task: its criteria, tests, flags and diff", nargs="?"),
            *_JOB,
            _value("--html", "FILE", "write it as one self-contained page"),
        ),
        ("result", "result US-002", "result --html report.html"),
    ),
    "logs": Command(
        "show a run's output in readable form",
        (
            _value("run", "RUN", "such as run-003 or 3 (the latest), or a task's id for all its runs", nargs="?"),
            *_JOB,
            _switch("-f --follow", "keep following"),
        ),
        ("logs -f", "logs 3", "logs US-002"),
    ),
    "note": Command(
        "add a note to every later prompt, or answer a blocked task",
        (
            _value("text", "TEXT", "the note"),
            _value("--task", "ID", "only for this task; reopens it if blocked"),
            *_JOB,
        ),
        ("note 'Add no new dependencies'", "note 'Use PostgreSQL' --task US-003"),
    ),
    "skip": Command(
        "drop a task, or accept it on your word; both are reported as unverified",
        (_value("task", "ID", "the task"), _switch("--done", "count it as done"), *_JOB),
        ("skip US-004", "skip US-004 --done"),
    ),
    "redo": Command(
        "send a task back with your feedback; `resume` works it on top of the branch",
        (_value("task", "ID", "the task"), _value("text", "TEXT", "what should be different", nargs="?"), *_JOB),
        ("redo US-002 'Keep the old date format working'",),
    ),
    "revert": Command(
        "take a task's work out in a new commit, and leave it skipped",
        (_value("task", "ID", "the task"), *_JOB),
        ("revert US-004",),
    ),
    "edit": Command("change the stories or the plan in $VISUAL or $EDITOR, also during a run", _JOB, ("edit",)),
    "pr": Command("push the job's branch, and open or update its pull request with gh", _JOB, ("pr",)),
    "verify": Command(
        "give the verdict on the commits from BASE to HEAD, with no job and no agent",
        (
            _value("base", "BASE", "a branch or a commit, such as main"),
            _value("--declare", "NAME", "a test, or its file, that is changed on purpose; repeatable", action="append"),
            _switch("--quiet", "print no progress"),
            _WORKSPACE,
        ),
        ("verify main", "verify origin/main --test-cmd 'make test' --declare tests/test_cart.py"),
    ),
    "stop": Command("let the runs in flight finish, then leave the job resumable", _JOB, ("stop",)),
    "cancel": Command("end the job for good, and its processes at once", _JOB, ("cancel",)),
    "list": Command("list the jobs", _STATE, ("list",)),
    "clean": Command(
        "remove old jobs, with their slots and refs",
        (
            *_STATE,
            _value("--job", "ID", "remove this job, also if it is current or unfinished"),
            _switch("--dry-run", "only list what would go and what would stay"),
            _switch("--force", "also remove work that has not landed, and kept files"),
        ),
        ("clean --dry-run", "clean"),
    ),
    "init": Command(
        "write scripts/ralph/ with prompt.md and ralph.sh",
        (_WORKSPACE, _switch("--vendor", "copy Ralph there too, so that teammates install nothing")),
        ("init --vendor",),
    ),
    "convert": Command(
        "turn a Markdown PRD into prd.json, without a model",
        (_value("file", "PRD.md", "the PRD"), _value("-o --output", "FILE", "where to write (prd.json)"), _WORKSPACE),
        ("convert tasks/prd-login.md",),
    ),
    "skills": Command(
        "install the /prd and /ralph skills for Claude Code and Codex",
        (_WORKSPACE, _switch("--project", "into this project instead of your home folder")),
        ("skills --project",),
    ),
    "doctor": Command(
        "check Python, git, the agent CLIs, a sandbox or launcher, and this project",
        (_WORKSPACE,),
        ("doctor", "doctor --sandbox", "doctor --launcher 'ssh HOST'"),
    ),
    "demo": Command("run the real loop on a small bundled project, with a scripted agent", (), ("demo",)),
    "mcp": Command("serve the MCP tools on stdio", (), ("mcp",)),
}


# The headings of `ralph --help`.
_COMMAND_GROUPS = {
    "Your first night": "demo doctor run status result resume",
    "While it runs": "logs note skip stop cancel",
    "The morning after": "redo revert edit pr",
    "Setting up": "init convert skills mcp",
    "More": "start list clean verify",
}
# The headings in the help of run, start and resume. An option that is not named here goes under the last.
_OPTION_GROUPS = {
    "your first night": "--dry-run --agent --validate-cmd --max-time --max-cost --detach --worktree --sandbox",
    "what to work on": "--tasks --input --issues --title --only --plan --plan-only --retry",
    "checks": "--test-cmd --test-report --gate-cmd --expect-file --detect --protect "
    "--review --no-review --accept --no-accept",
    "the agent": "--escalate --agent-cmd --agent-arg --permissions",
    "where it works": "--parallel --in-place --copy --setup-cmd --sandbox-allow --launcher --shell",
    "commits": "--branch --commit --commit-format",
    "limits": "--max-iterations --max-retries --max-follow-ups --max-wait --timeout --idle-timeout --check-timeout",
    "other options": "",
}
_TAKE_JOB_OPTIONS = ("run", "start", "resume")


def overview() -> str:
    groups = (
        "\n".join([f"{heading}:", *(f"  {name:9}{COMMANDS[name].help}" for name in names.split())])
        for heading, names in _COMMAND_GROUPS.items()
    )
    lead = f"Ralph {VERSION} works through a PRD with a coding agent, and commits only what your checks verify."
    closing = "Start with `ralph demo`. `ralph COMMAND --help` has the options and examples."
    return "\n\n".join([lead, "usage: ralph COMMAND [options]", *groups, closing])


def parse(name: str, words: Sequence[str]) -> argparse.Namespace:
    """Builds only the parser that is needed, which keeps `status` quick."""
    if name not in COMMANDS:
        raise RalphError("usage", f"There is no command '{name}'; `ralph --help` lists the commands.")
    command = COMMANDS[name]
    positionals = [_positional(spec) for names, spec in command.arguments if names[0] != "-"]
    description = f"{command.help[0].upper()}{command.help[1:]}."
    if name in _TAKE_JOB_OPTIONS:
        description += "\nA job remembers how it was set up, and ralph.json holds your defaults."
    parser = _Parser(
        prog=f"ralph {name}",
        usage=" ".join(["%(prog)s", *positionals, "[options]"]),
        description=description,
        epilog="\n".join(["examples:", *(f"  ralph {example}" for example in command.examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
    )
    arguments = dict([*command.arguments, *_job_options(name), *_OF_EVERY_COMMAND])
    for heading, flags in _OPTION_GROUPS.items() if name in _TAKE_JOB_OPTIONS else ():
        group = parser.add_argument_group(heading)
        for each in flags.split() or [each for each in arguments if each[0] == "-"]:
            if each in arguments:
                group.add_argument(*each.split(), **arguments.pop(each))
    for names, spec in arguments.items():
        parser.add_argument(*names.split(), **spec)
    return parser.parse_args(words)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RalphError("usage", f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _job_options(command: str) -> list[Argument]:
    if command not in _TAKE_JOB_OPTIONS:
        return [_job_option(name) for name in _OPTIONS_WITHOUT_A_JOB.get(command, ())]
    options = [_job_option(name) for name in SETTINGS if not (command == "resume" and name in DEFINES_THE_WORK)]
    for name in ("review", "accept"):
        spec = {"dest": name, "action": "store_const", "const": False, "help": f"turn --{name} off"}
        options.append((f"--no-{name}", spec))
    return options


def _job_option(name: str) -> Argument:
    kind, metavar, help = SETTINGS[name]
    forms: dict[str, dict[str, Any]] = {
        "switch": {"action": argparse.BooleanOptionalAction},
        "list": {"metavar": metavar, "action": "append", "help": f"{help}; repeatable"},
        "optional": {"metavar": metavar, "nargs": "?", "const": True},
    }
    return flag(name), {"help": help, **forms.get(kind, {"metavar": metavar})}


def _positional(spec: dict[str, Any]) -> str:
    return f"[{spec['metavar']}]" if "nargs" in spec else str(spec["metavar"])
