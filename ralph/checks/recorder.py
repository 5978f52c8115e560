"""Keeping the logs and results of a job's checks in its folder."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..report.announcements import check_line
from ..state.control import Control
from ..state.job import validation_name
from ..state.journal import Journal
from ..state.records import CheckResult, Occasion
from ..system.logs import Log
from ..verify.one_check import CheckRun


class JobRecorder:
    """A `Recorder` whose subjects are the ids of tasks."""

    def __init__(self, journal: Journal, control: Control) -> None:
        self._journal = journal
        self.say = journal.say
        self.remark = journal.remark
        self.begin_round = journal.next_validation_id
        self.wait_for_launcher = control.wait_for_launcher

    def log(self, name: str) -> Log:
        path = self._journal.folder.validation(name).with_suffix(".log")
        log = Log(path)
        self._journal.store.keep(path)
        return log

    def log_of_spare(self, slot_number: int) -> Log:
        """Tasks that work side by side do not share one."""
        name = f"{validation_name(self._journal.job.validation_count)}-slot"
        return self.log(f"{name}-{slot_number}" if slot_number else name)

    def show(self, occasion: Occasion, subject: str, run: CheckRun) -> None:
        self.say(*check_line(occasion, subject, run.check, run.result))

    def record(self, occasion: Occasion, results: Sequence[CheckResult], subject: str, name: str = "") -> None:
        task = next((task for task in self._journal.job.tasks if task.id == subject), None)
        self._journal.record(occasion, results, task, name)

    def agents_at_work(self) -> Collection[str]:
        return self._journal.job.open_runs
