"""Commits made during a run: the agent's are folded into its work, and everybody else's stay.

The branch's reflog tells them apart, because agents run with GIT_REFLOG_ACTION set.
"""

from __future__ import annotations

from typing import NamedTuple

from ..model.work import Change
from ..system.git import Git
from .trace import GitTrace
from .trees import Trees

AGENT_ACTION = "ralph-agent"
RALPH_ACTION = "ralph"
_TAKING_OUT = """chore: take an agent's unverified commits back out

An agent moved this branch during its run, and someone else then built on that. Their commits stay as they are."""
_MERGING_BACK = "chore: merge back commits that an agent took off the branch"


class Move(NamedTuple):
    """Of a branch. An agent's moves that follow each other count as one."""

    before: str
    after: str
    by_agent: bool
    is_rebase: bool = False


class Folding(NamedTuple):
    tip: str  # where the branch belongs
    restored: list[Change]  # what the agent's resets took off the branch, and so perhaps off the disk
    has_dropped: bool = False  # the agent took commits off the branch that were not its own
    is_corrected: bool = False  # someone built on what the agent did, so it took further commits to undo that


class _Entry(NamedTuple):
    commit: str
    subject: str
    by_agent: bool  # a check runs the agent's code, so its commits count as the agent's


async def _reflog(git: Git, ref: str, trace: GitTrace | None) -> list[_Entry]:
    """Oldest first. Without a trace, none is a check's."""
    entries = []
    for line in reversed((await git.ask("log", "-g", "--date=unix", "--format=%H %gd %gs", ref, "--")).splitlines()):
        commit, selector, subject = f"{line} ".split(" ", 2)
        second = int(selector.rpartition("{")[2].removesuffix("}"))
        by_check = trace is not None and trace.was_run_by_a_check(subject.split(" ")[0].removesuffix(":"), second)
        entries.append(_Entry(commit, subject, subject.startswith(AGENT_ACTION) or by_check))
    return entries


async def agent_moved_last(git: Git, ref: str, trace: GitTrace) -> bool:
    return any(entry.by_agent for entry in (await _reflog(git, ref, trace))[-1:])


def _since(entries: list[_Entry], start: str) -> list[_Entry]:
    """The entries after the one that brought the branch to `start`. An agent's reset to there is not that one."""
    positions = [index for index, entry in enumerate(entries) if entry.commit == start]
    if not positions:
        return entries
    by_others = [index for index in positions if not entries[index].subject.startswith(AGENT_ACTION)]
    return entries[(by_others[-1] if by_others else positions[0]) + 1 :]


async def moves_since(git: Git, ref: str, start: str, now: str, trace: GitTrace | None) -> tuple[str, list[Move]]:
    """How the branch got from `start` to `now`. If Ralph has moved it since, that is the start, which is returned."""
    moves: list[Move] = []
    for entry in _since(await _reflog(git, ref, trace), start):
        if entry.subject.startswith(f"{RALPH_ACTION}:"):
            start, moves = entry.commit, []
        elif entry.by_agent and moves and moves[-1].by_agent:
            moves[-1] = moves[-1]._replace(after=entry.commit)
        else:
            is_rebase = "rebase" in entry.subject.partition(":")[0] or "(finish)" in entry.subject
            moves.append(Move(moves[-1].after if moves else start, entry.commit, entry.by_agent, is_rebase))
    logged = moves[-1].after if moves else start
    if logged != now:  # reflogs are switched off, so nothing says that it was the agent
        moves.append(Move(logged, now, by_agent=False))
    return start, moves


def tip_before_agent(start: str, moves: list[Move]) -> str:
    return next((move.after for move in reversed(moves) if not move.by_agent), start)


async def plan_folding(git: Git, trees: Trees, start: str, moves: list[Move]) -> Folding:
    """Moves no ref."""
    agents = [move for move in moves if move.by_agent]
    buried = agents[:-1] if moves[-1].by_agent else agents
    dropping = [move for move in agents if not await git.is_ancestor(move.before, move.after)]
    restored = [change for move in dropping for change in await dropped_changes(git, trees, move)]
    tip = tip_before_agent(start, moves)
    if buried and any(move.is_rebase and move.after == tip for move in moves):
        tip = await _without_replayed(git, tip, buried)
    corrected = await _with_moves_reversed(git, trees, tip, buried)
    return Folding(corrected, restored, bool(dropping), is_corrected=corrected != tip)


async def _fork(git: Git, move: Move) -> str:
    """The last commit that the branch had both before and after. For a move forward, that is where it was."""
    return await git.ask("merge-base", move.before, move.after) or await git.run("mktree")


async def dropped_changes(git: Git, trees: Trees, move: Move) -> list[Change]:
    """Those of the dropped commits, except in files that the agent's own commits have changed since."""
    fork = await _fork(git, move)
    agents_paths = {change.path for change in await trees.changes(fork, move.after)}
    return [change for change in await trees.changes(fork, move.before) if change.path not in agents_paths]


async def _without_replayed(git: Git, tip: str, agents: list[Move]) -> str:
    """A rebase gives the agent's commits new ids, but keeps their author, date and subject."""

    async def fingerprints(*revisions: str) -> list[str]:
        return (await git.run("log", "--format=%ae %at %s", *revisions, "--")).splitlines()

    known = set[str]()
    for move in agents:
        known.update(await fingerprints(f"{move.before}..{move.after}"))
        known.difference_update(await fingerprints(f"{move.after}..{move.before}"))  # someone else's, amended
    while known.intersection(await fingerprints("-1", tip)):
        tip = await git.commit_of(f"{tip}^")
    return tip


async def _with_moves_reversed(git: Git, trees: Trees, tip: str, moves: list[Move]) -> str:
    """Folding these would mean rewriting other people's commits. So further commits undo them instead."""
    for move in reversed(moves):
        fork = await _fork(git, move)
        tree = await _tree_after(trees, tip, await trees.changes(move.after, fork))
        if tree != tip:
            tip = await git.commit_tree(tree, _TAKING_OUT, tip)
        if fork != move.before and not await git.is_ancestor(move.before, tip):
            tip = await _with_dropped_commits(git, trees, tip, fork, move.before)
    return tip


async def _with_dropped_commits(git: Git, trees: Trees, tip: str, fork: str, dropped: str) -> str:
    if await git.is_ancestor(fork, tip):
        tree = await _tree_after(trees, tip, await trees.changes(fork, dropped))
        return await git.commit_tree(f"{tree}^{{tree}}", _MERGING_BACK, tip, dropped)
    # The branch has been rebased since, and a merge would bring back the old copy of each earlier commit.
    for commit in (await git.run("rev-list", "--reverse", "--no-merges", f"{fork}..{dropped}", "--")).split():
        name, email, date, message = (await git.run("log", "-1", "--format=%an%n%ae%n%aI%n%B", commit, "--")).split(
            "\n", 3
        )
        author = git.with_env({"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": date})
        tree = await _tree_after(trees, tip, await trees.changes(f"{commit}^", commit))
        tip = await author.commit_tree(f"{tree}^{{tree}}", f"{message}\n", tip)
    return tip


async def _tree_after(trees: Trees, commit: str, changes: list[Change]) -> str:
    """The commit itself if they change nothing. One that conflicts is left out."""
    applied, _ = await trees.apply(changes, await trees.entries(commit, [change.path for change in changes]))
    entries = {path: new for path, old, new in applied if old != new}
    return await trees.tree_with(commit, entries) if entries else commit
