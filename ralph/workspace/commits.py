"""Commits made during a run: the agent's are folded into its work, and everybody else's stay.

The branch's reflog tells them apart, because agents run with GIT_REFLOG_ACTION set.
"""

from __future__ import annotations

from typing import NamedTuple

from ..model.work import Change
from ..system.git import Git
from .trees import Trees

AGENT_ACTION = "ralph-agent"
RALPH_ACTION = "ralph"
_TAKING_OUT = """chore: take an agent's unverified commits back out

An agent moved this branch during its run, and someone else then built on that. Their commits stay as they are."""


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
    buried: str = ""  # the agent's last commit that lies under someone else's, and so has to stay


class _Entry(NamedTuple):
    commit: str
    subject: str

    @property
    def by_agent(self) -> bool:
        return self.subject.startswith(AGENT_ACTION)


async def _reflog(git: Git, ref: str) -> list[_Entry]:
    """Oldest first."""
    lines = (await git.ask("log", "-g", "--format=%H %gs", ref, "--")).splitlines()
    return [_Entry(*line.partition(" ")[::2]) for line in reversed(lines)]


async def agent_moved_last(git: Git, ref: str) -> bool:
    return any(entry.by_agent for entry in (await _reflog(git, ref))[-1:])


def _since(entries: list[_Entry], start: str) -> list[_Entry]:
    """The entries after the one that brought the branch to `start`. An agent's reset to there is not that one."""
    positions = [index for index, entry in enumerate(entries) if entry.commit == start]
    if not positions:
        return entries
    by_others = [index for index in positions if not entries[index].by_agent]
    return entries[(by_others[-1] if by_others else positions[0]) + 1 :]


async def moves_since(git: Git, ref: str, start: str, now: str) -> tuple[str, list[Move]]:
    """How the branch got from `start` to `now`. If Ralph has moved it since, that is the start, which is returned."""
    moves: list[Move] = []
    for entry in _since(await _reflog(git, ref), start):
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
    restored = [change for move in dropping for change in await _dropped_changes(git, trees, move)]
    tip = tip_before_agent(start, moves)
    if buried and any(move.is_rebase and move.after == tip for move in moves):
        tip = await _without_replayed(git, tip, buried)
    corrected = await _with_moves_reversed(git, trees, tip, buried, [move.before for move in dropping])
    return Folding(corrected, restored, bool(dropping), buried[-1].after if corrected != tip else "")


async def _dropped_changes(git: Git, trees: Trees, move: Move) -> list[Change]:
    """Those of the dropped commits, except in files that the agent's own commits have changed since."""
    fork = await git.ask("merge-base", move.before, move.after) or await git.run("mktree")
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


async def _with_moves_reversed(git: Git, trees: Trees, tip: str, moves: list[Move], dropped: list[str]) -> str:
    """Folding these would mean rewriting other people's commits. So one more commit undoes them instead."""
    tree = tip
    for move in reversed(moves):
        undoing = await trees.changes(move.after, move.before)
        applied, _ = await trees.apply(undoing, await trees.entries(tree, [change.path for change in undoing]))
        if entries := {path: new for path, old, new in applied if old != new}:
            tree = await trees.tree_with(tree, entries)
    missing = [commit for commit in dropped if not await git.is_ancestor(commit, tip)]
    if tree == tip and not missing:
        return tip
    return await git.commit_tree(f"{tree}^{{tree}}", _TAKING_OUT, tip, *missing)
