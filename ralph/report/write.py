"""The reports that are written whenever a job comes to rest."""

from __future__ import annotations

from ..state.job import Job
from ..state.store import Store
from . import documents, needs, summary


def write_reports(store: Store, job: Job) -> None:
    """And then saves: whoever sees the new status can read the summary that goes with it."""
    folder = store.folder.path
    store.hold(folder / "spec.md", documents.spec(job))
    store.hold(folder / "plan.md", documents.plan(job))
    store.hold(folder / "final-summary.md", summary.final_summary(job))
    store.hold(folder / "user-checks.md", needs.as_document(job))
    store.save(job)
