"""Any shell command. It writes its answer to RALPH_OUTPUT_PATH, and its output is never interpreted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ...errors import AgentError, ErrorCode
from ...system import shell
from ...system.host import programs
from ...text import one_line
from ...verify.environment import users_program
from .adapter import Adapter, Ask, Facts, Launch, Unanswered
from .failures import reset_time

VARIABLE = "RALPH_CUSTOM_AGENT_COMMAND"

_EXIT_CODES: dict[int, ErrorCode] = {75: "rate_limited", 126: "cli_missing", 127: "cli_missing"}
_FIRST_WORD = re.compile(r"^(\s*(?:exec +)?)([\w.+-]+)(?=\s|$)")


class CustomCommand(Adapter):
    FACTS = Facts(program="", install="", sign_in="", reports_cost=True)

    async def before_run(self, launch: Launch, ask: Ask) -> None:
        if not (launch.options.agent_cmd or os.environ.get(VARIABLE)):
            raise Unanswered(AgentError("misconfigured", f"custom-command needs --agent-cmd or {VARIABLE}"))

    def argv(self, launch: Launch) -> list[str]:
        def users_own(found: re.Match[str]) -> str:
            return found[1] + programs.quoted(users_program(found[2], launch.folder))

        # The first word is the agent, and a program of the project's own must not stand in for it.
        command = _FIRST_WORD.sub(users_own, launch.options.agent_cmd or os.environ.get(VARIABLE, ""))
        return shell.argv(launch.options.shell, command, launch.arguments)

    def environment(self, launch: Launch) -> dict[str, str]:
        return {
            "RALPH_MODEL": launch.model,
            "RALPH_BUDGET_USD": "" if launch.budget is None else f"{launch.budget:.4f}",
        }

    def how_to_answer(self, launch: Launch) -> str:
        return f"As your last step, write that JSON object to this file: {launch.output_path}"

    def read(self, block: bytearray) -> Iterator[str]:
        yield block.decode(errors="replace")

    def failure(self, exit_code: int | None, output: str) -> AgentError | None:
        if not exit_code:
            return None
        code = _EXIT_CODES.get(exit_code, "execution_failed")
        message = f"exit status {exit_code}: {one_line(output[-400:], 400)}".rstrip(": ")
        return AgentError(code, message, reset_time(output) if code == "rate_limited" else None)
