"""Writing a job folder, and putting it right again when an agent has edited or wiped it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..model import FORMAT_VERSION
from ..model.codec import encode, encode_fields
from ..model.job import Job, Task
from ..model.story import Story
from ..model.text import timestamp
from ..system import files
from .folder import CURRENT_JOB, JobFolder

_ALWAYS_WRITTEN = ("status", "phase_id", "verified")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_BY_TASK = ("dependencies", "retryCounts", "evidenceLinks")


def _compact(value: object) -> bytes:
    return files.to_bytes(_ENCODER.encode(value))


def _without_defaults(record: Story | Task) -> dict[str, Any]:
    """Leaving those out halves the file."""
    plain = {field.name for field in fields(record) if getattr(record, field.name) == field.default}
    return encode_fields(record, skip={"story", *plain.difference(_ALWAYS_WRITTEN)})


class Store:
    """The one writer of a job folder. tasks.json commits a transition; the other state files derive from it."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._written: dict[Path, tuple[bytes, files.Signature]] = {}
        self._task_json: dict[str, tuple[dict[str, Any], tuple[bytes, ...]]] = {}
        self._described: object = None
        self._spare: Path | None = None
        self._damaged = False

    def hold(self, path: Path, content: str | bytes) -> None:
        """Writes a file that `repair` restores from memory."""
        data = content if isinstance(content, bytes) else files.to_bytes(content)
        if self._written.get(path) != (data, files.signature(path)):
            self._write(path, data)
            self._written[path] = data, files.signature(path)

    def release(self, path: Path) -> None:
        self._written.pop(path, None)
        path.unlink(missing_ok=True)

    def record(self, path: Path, content: str | bytes) -> None:
        """Writes a file of history, which `repair` restores from its spare link."""
        self._write(path, content)
        self.keep(path)

    def _write(self, path: Path, content: str | bytes) -> None:
        # An agent in another slot may be deleting the folder at this very moment.
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError):
                return files.write(path, content)
        return files.write(path, content)

    def save(self, job: Job) -> None:
        job.updated_at = timestamp()
        head = {"formatVersion": FORMAT_VERSION, **encode_fields(job, skip={"tasks"})}
        head["phaseGateStatus"] = {phase.id: phase.gate for phase in job.phases}
        # Each task is serialised once per change, so that a save stays cheap in a job of thousands.
        columns = list(zip(*map(self._serialised, job.tasks))) or [()] * 4
        parts = [_compact(head)[:-1], b",\n"]
        for key, column in zip(_BY_TASK, columns):
            parts += [b'"%s": {' % key.encode(), b", ".join(column), b"},\n"]
        self.hold(
            self.folder.path / "tasks.json", b"".join([*parts, b'"tasks": [\n', b",\n".join(columns[3]), b"\n]}\n"])
        )
        self._derive(job, head)

    def _serialised(self, task: Task) -> tuple[bytes, ...]:
        cached = self._task_json.get(task.id)
        if not cached or cached[0] != vars(task):
            body = {**_without_defaults(task.story), **_without_defaults(task)}
            evidence = [
                *(str(self.folder.validation(name)) for name in task.validations),
                *(str(self.folder.run(name)) for name in task.runs),
                *([f"commit:{task.commit}"] if task.commit else []),
            ]
            keyed = (_compact({task.id: value})[1:-1] for value in (task.story.depends_on, task.retries, evidence))
            cached = self._task_json[task.id] = dict(vars(task)), (*keyed, _compact(body))
        return cached[1]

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
        files.write(self.folder.state / CURRENT_JOB, self.folder.path.name + "\n")

    def hide_from_git(self) -> None:
        # A state folder may be one that the user keeps other things in, and their .gitignore is theirs.
        path = self.folder.state / ".gitignore"
        if not path.exists():
            self._write(path, f"/.gitignore\n/{CURRENT_JOB}\n/jobs/\n/.*{files.TEMPORARY_SUFFIX}\n")

    def keep_spares_in(self, spare: Path) -> None:
        """Hard-links every file of the state folder into a place that `git clean` does not reach."""
        self._spare = spare
        shutil.rmtree(spare, ignore_errors=True)  # a killed runner's
        spare.mkdir(parents=True, exist_ok=True)
        for parent, _, names in os.walk(self.folder.state / "jobs"):
            for name in names:
                path = Path(parent, name)
                # A link moves the change time, which for a file held in memory would look like an edit.
                if name != "runner.json" and path.parent.name != "requests" and path not in self._written:
                    self.keep(path)

    def keep(self, path: Path) -> None:
        if self._spare:
            link = f"{self._spare}/{str(path).removeprefix(str(self.folder.state)).replace('/', '|')}"
            with contextlib.suppress(FileNotFoundError):
                os.unlink(link)
            with contextlib.suppress(OSError):  # another file system, or one without links
                os.link(path, link)

    def drop_spares(self) -> None:
        if self._spare:
            shutil.rmtree(self._spare, ignore_errors=True)
            self._spare = None

    def repair(self, *expected: Path) -> bool:
        """Restores what someone else has changed or removed. Returns whether that had happened."""
        changed = [path for path, (_, signature) in self._written.items() if files.signature(path) != signature]
        for path in changed:
            self.hold(path, self._written[path][0])
        found = bool(changed) or not all(path.exists() for path in expected)
        # Once more after the damage is seen: a deletion may still have been under way.
        if found or self._damaged:
            self.hide_from_git()
            for link in self._spare.glob("*") if self._spare else ():
                path = Path(str(self.folder.state) + link.name.replace("|", "/"))
                with contextlib.suppress(OSError):  # it is still there
                    path.parent.mkdir(parents=True, exist_ok=True)
                    os.link(link, path)
            self.make_subfolders()
            if not (self.folder.state / CURRENT_JOB).exists():
                self.make_current()
        self._damaged = found
        return found
