"""The slots of one checkout. They keep their paths, and stay from one call to the next."""

from __future__ import annotations

import contextlib
import itertools
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from ..git.trees import Trees
from ..state.work import Work
from ..system import files
from ..system.paths import decoded, encoded
from ..text import slug
from .checkout import Checkout
from .layers import Layers
from .slot import Slot
from .storage import state_folder
from .workspace import RUN_RECORD, Before, Owner

_MOST_IDLE_SECONDS = 14 * 24 * 3600
_PROJECT_NOTE = "project"
_SPARE = "-tests"


def folder_of(root: Path) -> Path:
    return state_folder(root, "slots") / f"{slug(root.name)[:16]}-{zlib.crc32(encoded(str(root))):08x}"


def folder_for_verify(root: Path) -> Path:
    """The folder with the slots of `ralph verify`, which may run while a job does."""
    return Path(f"{folder_of(root)}-verify")


def homes_in(folder: Path) -> list[Path]:
    """Lists the slots' homes: the numbered folders, each with a work tree and its records."""
    return sorted(folder.glob("[0-9]*"))


def open_run(home: Path) -> str:
    """The ref of the task whose work only that slot has, since a runner was killed. Usually there is none."""
    return (files.read_record(Before, home / ".private" / RUN_RECORD) or Before()).ref


class SlotPool:
    def __init__(self, checkout: Checkout, trees: Trees, layers: Layers, folder: Path | None = None) -> None:
        """The slots are in `folder` if one is given, and otherwise where all jobs of the checkout have theirs."""
        self._own_folder = folder
        self._checkout = checkout
        self._trees = trees
        self._layers = layers
        self._slots: dict[str, Slot] = {}  # by the name of their home
        self._taken: set[int] = set()
        # A copy of what `../lib` names goes beside a slot, so the folder above is there too.
        self._root_in_home = Path(*checkout.git.root.parts[1:][-2:] or ["project"])

    @contextlib.contextmanager
    def take(self, ref: str) -> Iterator[Slot]:
        """Gives the slot in which that task last worked, or else the free one with the lowest number."""
        own = [each for each in self._slots.values() if ref and each.last_use.ref == ref]
        candidates = itertools.chain(own, (self._slot(str(number)) for number in itertools.count()))
        slot = next(each for each in candidates if each.number not in self._taken and not open_run(each.home))
        self._taken.add(slot.number)
        try:
            yield slot
        finally:
            self._taken.remove(slot.number)

    def spare_for(self, number: int) -> Slot:
        """The second slot beside the one of that number, in which old tests and old code are run."""
        return self._slot(f"{number}{_SPARE}")

    async def is_warm(self, slot: Slot, work: Work, owner: Owner) -> bool:
        """Whether the slot's build output may stay, because the work stands on all that the slot has held."""
        commit, ref = slot.last_use.commit, slot.last_use.ref
        if not commit or ref not in ("", owner.ref):
            return False
        return await self._trees.are_same(commit, work.base) or await self._trees.git.is_ancestor(commit, work.base)

    def forget_builds(self) -> None:
        for home in homes_in(self._folder):
            self._slot(home.name).forget_builds()

    async def recover(self, work: Work, owner: Owner) -> Work | None:
        """Captures what an agent did before its runner was killed. None if its slot no longer has that."""
        root = Path(work.open_in)
        home = next((each for each in root.parents if (each / ".private" / RUN_RECORD).is_file()), None)
        if not home:
            return None
        is_ours = home.parent == self._folder  # unless the project has been moved or copied since
        slot = self._slot(home.name) if is_ours else self._new_slot(home, root)
        if not slot.resume_run(work, owner):
            return None
        if is_ours:
            return (await slot.capture(work, by_checks=False)).work
        if not _has_project(home.parent):  # it was moved here, and not copied
            self._slots[str(home)] = slot
        return await slot.capture_without_touching(work)

    def put_away(self) -> None:
        """Clears the slots once this job's work is saved. One with another job's uncaptured work is left alone."""
        for home in homes_in(self._folder):
            self._slot(home.name)
        for slot in self._slots.values():
            ref = open_run(slot.home)
            if not ref or ref.startswith(self._checkout.rules.ref_prefix):
                slot.end_run()
                slot.put_away()

    def remove_unused(self) -> None:
        """Removes the slots of projects that are gone, or that have had no job for a while."""
        for note in self._folder.parent.glob(f"*/{_PROJECT_NOTE}"):
            with contextlib.suppress(OSError):  # another runner may be at it too
                last_use = max(path.stat().st_mtime for path in (note, *note.parent.glob("*/.private")))
                is_unused = time.time() - last_use > _MOST_IDLE_SECONDS or not _has_project(note.parent)
                if is_unused and not any(map(open_run, homes_in(note.parent))):
                    files.remove_folder(note.parent)

    @property
    def _folder(self) -> Path:
        return self._own_folder or folder_of(self._checkout.git.root)

    def _slot(self, name: str) -> Slot:
        """Opens the slot with that name. The first one leaves a note of whose slots these are."""
        if name not in self._slots:
            home = self._folder / name
            if not self._slots:
                files.write(home.with_name(_PROJECT_NOTE), encoded(str(self._checkout.git.root)), synced=False)
            self._slots[name] = self._new_slot(home, home / self._root_in_home)
        return self._slots[name]

    def _new_slot(self, home: Path, root: Path) -> Slot:
        return Slot(home, int(home.name.removesuffix(_SPARE)), root, self._checkout, self._trees, self._layers)


def _has_project(folder: Path) -> bool:
    return Path(decoded((folder / _PROJECT_NOTE).read_bytes())).is_dir()
