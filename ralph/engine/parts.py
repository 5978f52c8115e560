"""The parts of a runner, and how they are put together. Each is given only the others that it needs."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import NamedTuple

from ..checks import guard
from ..system.executor import Executor
from ..system.repository import Repository
from ..workspace.base import Rules
from ..workspace.kept import KeptFiles
from ..workspace.pool import Workspaces
from . import branch_files
from .agent_commands import AgentCommands
from .agents import Agents
from .budget import Budget
from .control import Control
from .journal import Journal
from .known_tests import KnownTests
from .lander import Lander
from .notifications import Notifier
from .progress_log import ProgressLog
from .project_files import ProjectFiles
from .queue import MergeQueue
from .readonly import ReadOnlyRuns
from .records import Records
from .rounds import Rounds
from .runs import Runs
from .slots import Slots
from .starting_point import StartingPoint
from .task_file import TaskFileKeeper
from .trials import Trials
from .verifier import Verifier
from .waiting import Waits


class Parts(NamedTuple):
    journal: Journal
    control: Control
    notifier: Notifier
    files: ProjectFiles
    workspaces: Workspaces
    task_file: TaskFileKeeper
    progress: ProgressLog
    records: Records
    waits: Waits
    agents: Agents
    runs: Runs
    read_only_runs: ReadOnlyRuns
    known_tests: KnownTests
    rounds: Rounds
    trials: Trials
    starting_point: StartingPoint
    verifier: Verifier
    budget: Budget
    slots: Slots
    queue: MergeQueue
    lander: Lander


async def assemble(journal: Journal, control: Control, executor: Executor, repository: Repository | None) -> Parts:
    job, options = journal.job, journal.job.options
    folder = Path(job.workspace_path)
    files = ProjectFiles(job, root=repository.root if repository else folder)
    protected = [guard.from_workspace(glob, folder) for glob in options.protect]
    rules = Rules(
        job_key=job.key,
        commits=bool(options.commit),
        is_ralphs=files.is_ralphs,
        is_protected=lambda path: path in files.always_protected or guard.matches(path, protected),
        progress_file=files.from_root(files.progress),
        ref_prefix=job.ref_prefix,
        copy_globs=options.copy,
        worktrees_lock=asyncio.Lock(),
        kept=KeptFiles(journal.folder.path / "kept", on_kept=journal.store.keep),
        say=lambda text: journal.say(text, "notice"),
    )
    workspaces = await Workspaces.find(folder, repository, executor, rules, options)
    if workspaces.untouched_checkout:
        await branch_files.choose_files(files, workspaces.untouched_checkout)
    notifier = Notifier(journal, executor)
    task_file = TaskFileKeeper(journal, files.task_file, workspaces)
    progress = ProgressLog(journal, files.progress, workspaces)
    waits = Waits(journal, control, notifier)
    agents = Agents(journal, control, waits)
    budget = Budget(job, control)
    runs = Runs(journal, budget, executor, agents, files, AgentCommands(journal, executor, files, workspaces))
    known_tests = KnownTests(journal)
    rounds = Rounds(journal, executor, known_tests, waits)
    trials = Trials(journal, rounds, workspaces.slots)
    queue = MergeQueue(job, workspaces)
    records = Records(files, workspaces, task_file, progress)
    return Parts(
        journal=journal,
        control=control,
        notifier=notifier,
        files=files,
        workspaces=workspaces,
        task_file=task_file,
        progress=progress,
        records=records,
        waits=waits,
        agents=agents,
        runs=runs,
        read_only_runs=ReadOnlyRuns(journal, agents, runs, budget, progress, known_tests),
        known_tests=known_tests,
        rounds=rounds,
        trials=trials,
        starting_point=StartingPoint(journal, workspaces, rounds, known_tests),
        verifier=Verifier(journal, rounds, trials, known_tests),
        budget=budget,
        slots=Slots(journal, workspaces, rounds),
        queue=queue,
        lander=Lander(journal, workspaces, queue, records, notifier, known_tests),
    )
