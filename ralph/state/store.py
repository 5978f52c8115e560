"""Writing a job folder, and putting it right again when an agent has edited or wiped it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from ..system import files
from ..system.codec import camel_case, encode, encode_fields
from ..system.files import FolderLock
from ..text import timestamp
from .folder import CURRENT_JOB, JobFolder
from .job import Job
from .migrate import FORMAT_VERSION
from .story import Story
from .task import Task

_ALWAYS_WRITTEN = ("status", "phase_id", "verified")
_DEFAULTS = {
    kind: {field.name: field.default for field in fields(kind) if field.name not in _ALWAYS_WRITTEN}
    for kind in (Story, Task)
}
# Nothing is lost with these in a power cut, so they are not worth waiting for the disk.
_DISPENSABLE = ("runtime.json", "runner.json", "plan.md", "prompt.md")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


class _TaskJson(NamedTuple):
    """One task's share of each part of tasks.json, and the fields that it was made from."""

    fields: dict[str, Any]
    task: bytes
    dependencies: bytes
    retry_count: bytes
    evidence_links: bytes


def _compact(value: object) -> bytes:
    return files.to_bytes(_ENCODER.encode(value))


def _member(key: str, value: object) -> bytes:
    return _compact(key) + b": " + _compact(value)


def _without_defaults(record: Story | Task) -> dict[str, Any]:
    """Leaving those out halves the file."""
    defaults = _DEFAULTS[type(record)]
    values = {name: value for name, value in vars(record).items() if name not in defaults or value != defaults[name]}
    values.pop("story", None)
    return {camel_case(name): encode(value) for name, value in values.items()}


class Store:
    """The one writer of a job folder. tasks.json commits a transition; the other state files derive from it."""

    def __init__(self, folder: JobFolder, lock: FolderLock | None = None) -> None:
        """`lock` is the one by which others know that a runner is alive."""
        self.folder = folder
        self._lock = lock
        self._written: dict[Path, tuple[bytes, files.Signature]] = {}
        self._task_json: dict[str, _TaskJson] = {}
        self._described: object = None
        self._spare: Path | None = None
        self._spare_links: dict[Path, Path] = {}
        self._damaged = False

    def hold(self, path: Path, content: str | bytes) -> None:
        """Writes a file that `repair` restores from memory."""
        data = content if isinstance(content, bytes) else files.to_bytes(content)
        if self._written.get(path) != (data, files.signature(path)):
            self._write(path, data)
            self._written[path] = data, files.signature(path)

    def release(self, path: Path) -> None:
        self._written.pop(path, None)
        files.unlink(path)

    def record(self, path: Path, content: str | bytes) -> None:
        """Writes a file of history, which `repair` restores from its spare link."""
        self._write(path, content)
        self.keep(path)

    def _write(self, path: Path, content: str | bytes) -> None:
        # An agent in another slot may be deleting the folder at this very moment.
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError):
                return self._write_once(path, content)
        return self._write_once(path, content)

    def _write_once(self, path: Path, content: str | bytes) -> None:
        if self._lock:
            self._lock.renew()
        files.write(path, content, synced=path.name not in _DISPENSABLE)

    def save(self, job: Job) -> None:
        job.updated_at = timestamp()
        head = {"formatVersion": FORMAT_VERSION, **encode_fields(job, skip={"tasks"})}
        head["phaseGateStatus"] = {phase.id: phase.gate for phase in job.phases}
        rows = [self._serialised(task) for task in job.tasks]
        parts = [
            _compact(head).removesuffix(b"}"),
            b'"dependencies": {%s}' % b", ".join(row.dependencies for row in rows),
            b'"retryCounts": {%s}' % b", ".join(row.retry_count for row in rows),
            b'"evidenceLinks": {%s}' % b", ".join(row.evidence_links for row in rows),
            b'"tasks": [\n%s\n]}\n' % b",\n".join(row.task for row in rows),
        ]
        self.hold(self.folder.path / "tasks.json", b",\n".join(parts))
        self._derive(job, head)

    def _serialised(self, task: Task) -> _TaskJson:
        """Each task is serialised once per change, so that a save stays cheap in a job of thousands."""
        known = self._task_json.get(task.id)
        if known and known.fields == vars(task):
            return known
        evidence = [str(self.folder.validation(name)) for name in task.validations]
        evidence += [str(self.folder.run(name)) for name in task.runs]
        if task.commit:
            evidence.append(f"commit:{task.commit}")
        self._task_json[task.id] = _TaskJson(
            fields=dict(vars(task)),
            task=_compact({**_without_defaults(task.story), **_without_defaults(task)}),
            dependencies=_member(task.id, task.story.depends_on),
            retry_count=_member(task.id, task.retries),
            evidence_links=_member(task.id, evidence),
        )
        return self._task_json[task.id]

    def _derive(self, job: Job, head: dict[str, Any]) -> None:
        phase, options = job.current_phase, job.options
        runtime = {
            "currentPhaseId": phase.id if phase else None,
            "currentTaskId": job.current_task_id,
            "remainingTaskCount": job.remaining_task_count,
            "lastRunId": job.last_run_id,
            "nextAction": job.next_action,
            "blockedReason": job.blocked_reason,
            "lastValidationStatus": job.last_validation_status,
        }
        self.hold(self.folder.path / "runtime.json", _compact(runtime) + b"\n")
        described = (job.status, job.agent, head["options"])
        if described == self._described:
            return
        self._described = described
        copied = (
            "formatVersion",
            "id",
            "title",
            "status",
            "workspacePath",
            "stateDirectoryPath",
            "createdAt",
            "updatedAt",
        )
        description = {
            **{key: head[key] for key in copied},
            "requestedAgent": job.agent,
            "inputDocuments": head["inputs"],
            "validationProfile": {
                "commands": options.validate_cmd,
                "gateCommands": options.gate_cmd,
                "expectFiles": options.expect_file,
                "detect": options.detects,
            },
            "retryPolicy": {"maxRetriesPerTask": options.max_retries},
            "options": head["options"],
        }
        self.hold(self.folder.path / "job.json", files.to_json(description))
        self.hold(self.folder.path / "inputs.json", files.to_json(encode(job.inputs)))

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
                if name != "runner.json" and path.parent.name != "requests" and path not in self._written:
                    self.keep(path)

    def keep(self, path: Path) -> None:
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
        changed = [path for path, (_, signature) in self._written.items() if files.signature(path) != signature]
        for path in changed:
            self.hold(path, self._written[path][0])
        found = bool(changed) or not all(path.exists() for path in expected)
        # Once more after the damage is seen: a deletion may still have been under way.
        if found or self._damaged:
            self.hide_from_git()
            for path, link in self._spare_links.items():
                with contextlib.suppress(OSError):  # it is still there
                    path.parent.mkdir(parents=True, exist_ok=True)
                    os.link(link, path)
            self.make_subfolders()
            if not (self.folder.state / CURRENT_JOB).exists():
                self.make_current()
        self._damaged = found
        return found
