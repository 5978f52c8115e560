"""From an assignment to the command that starts its agent."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import AgentError
from ..state.journal import Journal
from ..state.records import Role
from ..state.task import Task
from ..system import files
from ..system.command import Access, Command, Exit
from ..system.executor import Executor
from ..system.host import programs
from ..system.logs import Log
from ..text import one_line, unique
from ..verify.environment import project_environment, users_program
from ..workspace.workspace import Workspace
from ..workspace.workspaces import Workspaces
from .clis import Agent, custom, parse_agents
from .clis.adapter import Ask, Invocation, Launch, Unanswered
from .handout import Handout

_QUESTION_SECONDS = 60


class Assignment(NamedTuple):
    agent: Agent
    role: Role
    task: Task | None
    attempt: int
    prompt: str
    budget: float | None  # its share of --max-cost
    records: Sequence[Path] = ()  # files of the job's folder that the prompt points to, such as a patch or a log


class AgentCommands:
    def __init__(self, journal: Journal, executor: Executor, workspaces: Workspaces) -> None:
        self._journal = journal
        self._job = journal.job
        self._executor = executor
        self._workspaces = workspaces

    async def launch(self, assignment: Assignment, run_folder: Path, folder: Path, handout: Handout) -> Launch:
        options, agent = self._job.options, assignment.agent
        inputs = tuple(item._replace(path=handout.in_text(item.path)) for item in self._job.inputs)
        outside = (
            item.path for item in inputs if item.kind == "directory" and not Path(item.path).is_relative_to(folder)
        )
        root = [] if handout.roots[0] == folder else [str(handout.roots[0])]  # of the monorepo that it is a package of
        launch = Launch(
            role=assignment.role,
            run_folder=run_folder,
            scratch=run_folder.with_name(f"{run_folder.name}-scratch"),
            model=agent.model,
            full_permissions=options.permissions == "full",
            arguments=options.agent_arg if agent.name == parse_agents(self._job.agent)[0].name else (),
            inputs=inputs,
            other_folders=unique([str(run_folder), *filter(os.path.isdir, outside), *root]),
            budget=assignment.budget,
            custom_command=_with_users_program(options.agent_cmd or os.environ.get(custom.VARIABLE, ""), folder),
            shell=options.shell,
            is_in_sandbox=bool(options.sandbox),
            own_git=None if handout.roots[0] == handout.roots[1] else handout.roots[0] / ".git",
            ignored_paths=await self._ignored(handout, folder) if agent.adapter.FACTS.refuses_ignored_files else (),
        )
        try:
            return await agent.adapter.before_run(launch, self.asking(agent, launch, folder))
        except Unanswered as failure:
            return launch._replace(obstacle=failure.error)

    async def _ignored(self, handout: Handout, folder: Path) -> tuple[Path, ...]:
        """What the prompt points at in the workspace, and git ignores."""
        inside = {path: place for path, place in handout.places.items() if folder in place.parents}
        return tuple([inside[path] for path in inside if await self._workspaces.ignores(path)])

    def asking(self, agent: Agent, launch: Launch, folder: Path) -> Ask:
        async def ask(arguments: Sequence[str]) -> bytes:
            facts = agent.adapter.FACTS
            argv = [users_program(facts.program, folder), *arguments]
            path = launch.scratch / "printed.json"
            files.write(path, "", synced=False)
            with Log(path) as printed, Log(launch.scratch / "errors.log") as errors:
                access = Access(folder, is_read_only=True, sign_in=facts.sign_in_files)
                command = Command(argv, folder, facts.environment, _QUESTION_SECONDS, access=access)
                ended = await self._executor.run(command, None, [printed, errors])
                if ended.code != 0:
                    raise Unanswered(ended.fault or _why_unanswered([facts.program, *arguments], ended, errors.tail()))
            return path.read_bytes()

        return ask

    def prepare(self, assignment: Assignment, launch: Launch, workspace: Workspace, handout: Handout) -> Command:
        """Writes the prompt, and whatever else the CLI needs."""
        adapter, task = assignment.agent.adapter, assignment.task
        invocation = adapter.execute(launch)
        files.write(
            launch.prompt_path, adapter.prepare_prompt(handout.in_text(assignment.prompt), launch), synced=False
        )
        _provide(invocation)
        env = {
            **project_environment(workspace.folder, workspace.environment(for_agent=True)),
            **adapter.FACTS.environment,
            **invocation.env,
            "RALPH_WORKSPACE_PATH": str(workspace.folder),
            "RALPH_PROMPT_PATH": str(launch.prompt_path),
            "RALPH_OUTPUT_PATH": str(launch.output_path),
            "RALPH_RUN_DIRECTORY_PATH": str(launch.run_folder),
            "RALPH_JOB_ID": self._job.id,
            "RALPH_TASK_ID": task.id if task else "",
            "RALPH_ATTEMPT": str(assignment.attempt),
            "RALPH_ROLE": assignment.role,
        }
        program, *arguments = invocation.argv
        argv = [users_program(program, workspace.folder), *arguments]
        launch.scratch.mkdir(exist_ok=True)
        access = workspace.access().with_own(launch.run_folder, launch.scratch)
        access = access._replace(is_read_only=launch.is_read_only, sign_in=adapter.FACTS.sign_in_files)
        return Command(argv, workspace.folder, env, self._job.options.timeout, access=access)


def _why_unanswered(argv: Sequence[str], ended: Exit, said: str) -> AgentError:
    message = f"`{' '.join(argv)}` failed: {one_line(said[-400:], 400) or ended.ended_for or ended.code}"
    if ended.ended_for:
        return AgentError("interrupted" if ended.ended_for == "interrupted" else "timeout", message)
    if ended.code in (126, 127):
        return AgentError("cli_missing", message)
    return AgentError("misconfigured", message, fix="make that command work, since the run is not safe without it")


def _with_users_program(command: str, folder: Path) -> str:
    """The agent is the first word of the command, and the project's own programs must not stand in for it."""
    first_word = r"^(\s*(?:exec +)?)([\w.+-]+)(?=\s|$)"
    return re.sub(first_word, lambda found: found[1] + programs.quoted(users_program(found[2], folder)), command)


def _provide(invocation: Invocation) -> None:
    for path, content in invocation.files.items():
        files.write(path, content, synced=False)
    # The run can do without any of these, and the agent says what it misses.
    for folder in [*invocation.folders, *(copy.parent for copy in invocation.copies.values())]:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    for original, copy in invocation.copies.items():
        with contextlib.suppress(OSError):
            if original.is_dir():
                shutil.copytree(original, copy, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(original, copy)
