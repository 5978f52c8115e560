"""Writing a job folder, and putting it right again when somebody has edited or wiped it during a run.

That takes no more than `git clean -fdx` in the checkout, by the user or by an agent that works --in-place.
"""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..system import files
from ..system.codec import camel_case, encode, encode_fields
from ..system.files import FolderLock
from ..text import timestamp
from .folder import CURRENT_JOB, JobFolder
from .job import Job
from .migrate import FORMAT_VERSION
from .task import Task

_PUBLIC_TASK_FIELDS = ("status", "phase_id", "verified")
# Nothing is lost with these in a power cut, so they are not worth waiting for the disk.
_DISPENSABLE = ("runtime.json", "runner.json", "plan.md", "prompt.md")


class Store:
    """The one writer of a job folder. Writing tasks.json commits a change, and the other state files follow from it."""

    def __init__(self, folder: JobFolder, lock: FolderLock | None = None) -> None:
        """`lock` is the one by which others know that a runner is alive."""
        self.folder = folder
        self._lock = lock
        self._held: dict[Path, tuple[bytes, files.Signature]] = {}
        self._encoded_tasks: dict[str, tuple[dict[str, Any], dict[str, Any], list[str]]] = {}
        self._job_json: dict[str, Any] = {}
        self._spare: Path | None = None
        self._spare_links: dict[Path, Path] = {}
        self._was_damaged = False

    def save(self, job: Job) -> None:
        encoded = {task.id: self._encode(task) for task in job.tasks}
        document = {
            "formatVersion": FORMAT_VERSION,
            **encode_fields(job, skip={"tasks"}),
            "phaseGateStatus": {phase.id: phase.gate for phase in job.phases},
            "dependencies": {task.id: task.story.depends_on for task in job.tasks},
            "retryCounts": {task.id: task.retries for task in job.tasks},
            "evidenceLinks": {task_id: links for task_id, (_, links) in encoded.items()},
            "tasks": [row for row, _ in encoded.values()],
        }
        self.hold(self.folder.path / "tasks.json", json.dumps(document, ensure_ascii=False) + "\n")
        self.hold(self.folder.path / "runtime.json", files.to_json(_runtime_json(job)))
        self.hold(self.folder.path / "inputs.json", files.to_json(encode(job.inputs)))
        if (job_json := _job_json(job, document)) != self._job_json:
            self._job_json = job_json
            self.hold(self.folder.path / "job.json", files.to_json({**job_json, "updatedAt": timestamp()}))

    def _encode(self, task: Task) -> tuple[dict[str, Any], list[str]]:
        """Returns a task's row and evidence links. Encoding all at each save would double the time of a long job."""
        values, row, links = self._encoded_tasks.get(task.id, ({}, {}, []))
        if values != vars(task):
            row, links = _task_json(task), _evidence_links(task, self.folder)
            self._encoded_tasks[task.id] = dict(vars(task)), row, links
        return row, links

    def hold(self, path: Path, content: str | bytes) -> None:
        """Writes a file that `repair` restores from memory."""
        data = content if isinstance(content, bytes) else files.to_bytes(content)
        if self._held.get(path) != (data, files.signature(path)):
            self._write(path, data)
            self._held[path] = data, files.signature(path)

    def release(self, path: Path) -> None:
        """Deletes a file that was written by `hold`."""
        self._held.pop(path, None)
        files.unlink(path)

    def record(self, path: Path, content: str | bytes) -> None:
        """Writes a file of history, which `repair` restores from its spare link."""
        self._write(path, content)
        self.keep(path)

    def _write(self, path: Path, content: str | bytes, tries: int = 5) -> None:
        try:
            if self._lock:
                self._lock.renew()
            files.write(path, content, synced=path.name not in _DISPENSABLE)
        except FileNotFoundError:  # the folder is being deleted at this very moment
            if not tries:
                raise
            self._write(path, content, tries - 1)

    def make_subfolders(self) -> None:
        for name in ("runs", "validations", "artifacts"):
            (self.folder.path / name).mkdir(parents=True, exist_ok=True)

    def make_current(self) -> None:
        self._write(self.folder.state / CURRENT_JOB, self.folder.path.name + "\n")

    def hide_from_git(self) -> None:
        # A state folder may be one that the user keeps other things in, and their .gitignore is theirs.
        path = self.folder.state / ".gitignore"
        if not path.exists():
            self._write(path, f"/.gitignore\n/{CURRENT_JOB}\n/jobs/\n/.*{files.TEMPORARY_SUFFIX}\n")

    def keep_spares_in(self, spare: Path) -> None:
        """Hard-links every file of the state folder into a place that `git clean` does not reach."""
        self._spare = spare
        files.remove_folder(spare)  # a killed runner's
        spare.mkdir(parents=True, exist_ok=True)
        for parent, _, names in os.walk(self.folder.state / "jobs"):
            for name in names:
                path = Path(parent, name)
                # A link moves the change time, which for a file held in memory would look like an edit.
                if name != "runner.json" and path.parent.name != "requests" and path not in self._held:
                    self.keep(path)

    def keep(self, path: Path) -> None:
        """Gives a file a spare link."""
        if self._spare:
            link = self._spare_links.setdefault(path, self._spare / str(len(self._spare_links)))
            with contextlib.suppress(OSError):  # another file system, or one without links
                files.unlink(link)
                if not path.is_symlink():  # an agent's, which may lead to what the sandbox hides
                    os.link(path, link)

    def drop_spares(self) -> None:
        if self._spare:
            files.remove_folder(self._spare)
            self._spare, self._spare_links = None, {}

    def repair(self, *expected: Path) -> bool:
        """Restores what someone else has changed or removed. Returns whether that had happened."""
        changed = [path for path, (_, signature) in self._held.items() if files.signature(path) != signature]
        for path in changed:
            self.hold(path, self._held[path][0])
        found = bool(changed) or not all(path.exists() for path in expected)
        # The next call restores once more, since the deletion may still be under way now.
        if found or self._was_damaged:
            self.hide_from_git()
            for path, link in self._spare_links.items():
                with contextlib.suppress(OSError):  # it is still there
                    path.parent.mkdir(parents=True, exist_ok=True)
                    os.link(link, path)
            self.make_subfolders()
            if not (self.folder.state / CURRENT_JOB).exists():
                self.make_current()
        self._was_damaged = found
        return found


def _task_json(task: Task) -> dict[str, Any]:
    """Puts the story's fields beside the task's. Leaving out those that have their default halves the file."""
    row = {}
    for record in (task.story, task):
        for field in fields(record):
            value = getattr(record, field.name)
            if field.name != "story" and (value != field.default or field.name in _PUBLIC_TASK_FIELDS):
                row[camel_case(field.name)] = encode(value)
    return row


def _evidence_links(task: Task, folder: JobFolder) -> list[str]:
    paths = [*map(folder.validation, task.validations), *map(folder.run, task.runs)]
    commit = [f"commit:{task.commit}"] if task.commit else []
    return [*map(str, paths), *commit]


def _runtime_json(job: Job) -> dict[str, Any]:
    phase = job.current_phase
    return {
        "currentPhaseId": phase.id if phase else None,
        "currentTaskId": job.current_task_id,
        "remainingTaskCount": job.remaining_task_count,
        "lastRunId": job.last_run_id,
        "nextAction": job.next_action,
        "blockedReason": job.blocked_reason,
        "lastValidationStatus": job.last_validation_status,
    }


def _job_json(job: Job, tasks_json: dict[str, Any]) -> dict[str, Any]:
    copied = ("formatVersion", "id", "title", "status", "workspacePath", "stateDirectoryPath", "createdAt", "options")
    return {
        **{key: tasks_json[key] for key in copied},
        "requestedAgent": job.agent,
        "inputDocuments": tasks_json["inputs"],
        "validationProfile": {
            "commands": job.options.validate_cmd,
            "gateCommands": job.options.gate_cmd,
            "expectFiles": job.options.expect_file,
            "detect": job.options.detects,
        },
        "retryPolicy": {"maxRetriesPerTask": job.options.max_retries},
    }
