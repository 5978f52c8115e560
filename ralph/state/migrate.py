"""Upgrading the files of a job folder that an earlier release wrote.

Work in flight needs git, so that is only listed here, as `olderWork`. loop/migrate_work.py takes it over.
"""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import Any

from ..errors import RalphError
from ..system.host import disk, processes
from .records import Runner

FORMAT_VERSION = 3
_WORK_FIELDS = ("baseline", "changes", "inFlight", "shelved", "parkedRef", "strays", "landing")
_WORKTREE = re.compile(r".*/ralph-[0-9a-f]{16}-[0-9]+")


def upgrade(document: dict[str, Any]) -> None:
    """Changes the content of tasks.json in place, one format at a time."""
    if document["formatVersion"] < 2:
        _from_format_1(document)
    if document["formatVersion"] < 3:
        _from_format_2(document)


def upgrade_runner(runner: Runner, job_folder: Path) -> Runner:
    """A runner of format 1 named no folder and held no lock on it, so a live one would pass for dead."""
    if runner.folder_id:
        return runner
    if processes.is_alive(runner.process):
        message = f"An older Ralph is working job {job_folder.name} (pid {runner.process.pid}); end that process first."
        raise RalphError("busy", message)
    return runner._replace(folder_id=disk.folder_id(job_folder))


def _from_format_2(document: dict[str, Any]) -> None:
    _upgrade_options(document)
    _upgrade_commits(document)
    _upgrade_work(document)
    document.setdefault("addedTasks", sum(task.get("origin") == "follow_up" for task in document["tasks"]))
    _upgrade_checks(document)
    refused = [f"Proposed, but over the limit on new tasks: {text}" for text in document.get("refusedTasks", ())]
    document["flags"] = [*document.get("flags", ()), *refused]
    for holder in (document, *document["tasks"]):
        _upgrade_flags(holder)


def _upgrade_checks(document: dict[str, Any]) -> None:
    document["baseline"] = document.get("standing")
    for task in document["tasks"]:
        task["failedBefore"] = [*task.get("failedBefore", ()), *task.get("redBefore", ())]
        task["failuresOnNewerWork"] = task.get("returns", 0)


def _upgrade_options(document: dict[str, Any]) -> None:
    options = document["options"]
    document["isCheckedOut"] = not options.get("worktree")
    options["accept"] = None  # the job was not begun with that cost
    if not options.get("sandbox") and "sandbox" not in document.get("defaults", {}):
        options["sandbox"] = None  # off was the default, and so no choice to work issues without it
    if options.get("detect") is None and (options.get("validateCmd") or options.get("testCmd")):
        options["detect"] = False  # a job keeps the checks that it began with


def _upgrade_commits(document: dict[str, Any]) -> None:
    for task in document["tasks"]:
        task["commits"] = task.get("commits") or list(filter(None, [task.get("commit")]))
        task["lostCommits"] = task["commits"][: task.get("commitsTakenOut", 0)]
    landed = [task for task in document["tasks"] if task["commits"]]
    if landed and not document.get("baseCommit"):  # format 1 did not note where the branch began
        document["baseCommit"] = min(landed, key=lambda task: task.get("runs", [])[-1:])["commits"][0] + "^"
    if own := document.get("ownCommit"):
        document["landing"] = {**own, "taskId": own["revertedTaskId"], "isRevert": bool(own["revertedTaskId"])}


def _upgrade_work(document: dict[str, Any]) -> None:
    document["olderWork"] = {}
    for task in document["tasks"]:
        work = task.pop("work", None)
        if not work or work.get("stage") == "landed":
            continue
        if work.get("verdict"):
            _upgrade_flags(work["verdict"])
        work["conflictPatch"] = work.get("conflictNotice", "").partition("They are in this patch: ")[2]
        task["work"] = work
        document["olderWork"][task["id"]] = {**work, "format1": document.get("format1Work", {}).get(task["id"])}


def _upgrade_flags(holder: dict[str, Any]) -> None:
    holder["flags"] = [{"kind": _flag_kind(text), "text": text} for text in holder.get("flags", ())]


def _flag_kind(text: str) -> str:
    """A flag was only a sentence, and these words told its kind."""
    kinds = {"as the agent declared.": "declared", " is kept as ": "kept"}
    return next((kind for words, kind in kinds.items() if words in text), "other")


def _from_format_1(document: dict[str, Any]) -> None:
    made_at = f"{document['createdAt']} {document['workspacePath']}"
    document["key"] = f"{zlib.crc32(made_at.encode(errors='replace')):08x}"
    document["hasUncheckedEdits"] = document.get("hasUnsiftedEdits", False)
    document["detectedChecks"] = document.get("detectedChecks") or []
    if any(amount is not None for amount in document.get("usage", {}).values()):
        document["usageByModel"] = [{"model": "earlier runs", "usage": document["usage"]}]
    document["format1Work"] = {}
    for task in document["tasks"]:
        old = {name: task[name] for name in _WORK_FIELDS if task.get(name)}
        if old.keys() & {"baseline", "changes", "landing"}:
            task["work"] = _work_without_commits(old)
            document["format1Work"][task["id"]] = old


def _work_without_commits(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 listed a task's changes file by file, where format 2 has commits."""
    root = old.get("baseline", {}).get("root", "")
    worktree = root if _WORKTREE.fullmatch(root) else ""
    work = {
        **dict.fromkeys(("head", "base", "commit"), ""),
        "paths": [change["path"] for change in old.get("changes", ())],
        "ref": old.get("parkedRef", ""),
        "location": _location(old, in_worktree=bool(worktree)),
        "worktree": worktree,
    }
    if landing := old.get("landing"):
        # A verdict on no commit has the checks run again, unless the landing turns out to have happened.
        passed = ["the checks before the upgrade"] if landing["verified"] else []
        verdict = {"commit": "", "passed": passed, "flags": landing["flags"]}
        work.update(stage="approved", result=landing["result"], verdict=verdict)
    return work


def _location(old: dict[str, Any], in_worktree: bool) -> str:
    if in_worktree and "landing" in old:
        return "moving"
    if "shelved" in old:
        return "moving" if "baseline" in old and not in_worktree else "parked"
    return "worktree" if in_worktree else "checkout"
