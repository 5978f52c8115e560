"""Whether the work of some commits is still on a branch that others have added to or rewritten."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Callable, Literal

from .history import differing, paths_of
from .repository import Repository

Fate = Literal["there", "gone", "in doubt"]


class Fates:
    def __init__(
        self,
        repository: Repository,
        tip: str,
        last_seen: str,
        log: Mapping[str, str],
        own: Collection[str],
        is_ralphs: Callable[[str], bool],
    ) -> None:
        """`last_seen` is an earlier tip, if any. `log` has the branch's messages, and `own` Ralph's commits."""
        self._repository = repository
        self._tip = tip
        self._log = log
        self._reverted = _reverted(log)
        self._paths = {
            commit: {path for path in paths if not is_ralphs(path)}
            for commit, paths in paths_of(repository, own).items()
        }
        self._last_seen = last_seen
        # One that was missing the last time has been judged then.
        newly_missing = repository.ask("rev-list", f"{tip}..{last_seen}", "--").split() if last_seen else own
        self._dropped = set(newly_missing).difference(log)
        newest = next((commit for commit in reversed(list(log)) if commit in own), tip)
        self._changed_by_others = differing(repository, newest, tip, with_renames=False)

    def of(self, commits: Sequence[str]) -> Fate:
        """They are those of one task, oldest first."""
        with_work = [commit for commit in commits if self._paths.get(commit)]
        fates = {self._of_one(commit) for commit in with_work}
        if fates == {"gone"} or (with_work and self._are_files_as_before(with_work)):
            return "gone"
        return "there" if fates <= {"there"} else "in doubt"

    def _of_one(self, commit: str) -> Fate:
        if commit in self._reverted:
            return "gone"
        if commit not in self._dropped:
            return "there"
        if self._repository.ask("merge-base", self._tip, commit) == self._tip:
            return "gone"  # a reset
        is_squashed = self._paths[commit].isdisjoint(differing(self._repository, self._last_seen or commit, self._tip))
        return "there" if is_squashed else "in doubt"

    def _are_files_as_before(self, commits: Sequence[str]) -> bool:
        """Through others' doing. A later task may rightly have removed them."""
        paths = {path for commit in commits for path in self._paths[commit]}
        is_suspect = paths <= self._changed_by_others or not self._dropped.isdisjoint(commits)
        return is_suspect and paths.isdisjoint(differing(self._repository, f"{commits[0]}^", self._tip))


def _reverted(log: Mapping[str, str]) -> set[str]:
    """The commits that a later one says it reverts, unless that one is reverted in turn."""
    found = set[str]()
    for commit, message in reversed(list(log.items())):
        if commit not in found:
            for name in re.findall(r"^This reverts commit ([0-9a-f]{7,64})", message, re.MULTILINE):
                found.update([name] if name in log else [other for other in log if other.startswith(name)])
    return found
