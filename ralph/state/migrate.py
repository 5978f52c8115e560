"""Reading tasks.json of earlier formats."""

from __future__ import annotations

import re
import zlib
from typing import Any

FORMAT_VERSION = 3
_WORK_FIELDS = ("baseline", "changes", "inFlight", "shelved", "parkedRef", "strays", "landing")
_WORKTREE = re.compile(r".*/ralph-[0-9a-f]{16}-[0-9]+")


def upgrade(document: dict[str, Any]) -> None:
    if document["formatVersion"] < 2:
        _from_format_1(document)
    if document["formatVersion"] < 3:
        _from_format_2(document)


def _from_format_2(document: dict[str, Any]) -> None:
    """Format 2 worked in the checkout. Taking work out of there needs git, so the next runner does it."""
    for task in document["tasks"]:
        if (task.get("work") or {}).get("stage") == "landed":
            del task["work"]
        task["commits"] = task.get("commits") or list(filter(None, [task.get("commit")]))
        task["lostCommits"] = task["commits"][: task.get("commitsTakenOut", 0)]
    landed = [task for task in document["tasks"] if task["commits"]]
    if landed and not document.get("baseCommit"):  # format 1 did not note where the branch began
        document["baseCommit"] = min(landed, key=lambda task: task.get("runs", [])[-1:])["commits"][0] + "^"
    for holder in (
        document,
        *document["tasks"],
        *((task.get("work") or {}).get("verdict") for task in document["tasks"]),
    ):
        if holder:
            holder["flags"] = [_flag(text) for text in holder.get("flags", ())]
    with_work = (task for task in document["tasks"] if task.get("work"))
    listed = document.get("format1Work", {})
    document["olderWork"] = {task["id"]: {**task["work"], "format1": listed.get(task["id"])} for task in with_work}
    if own := document.get("ownCommit"):
        document["landing"] = {**own, "taskId": own["revertedTaskId"], "isRevert": bool(own["revertedTaskId"])}
    options = document["options"]
    document["isCheckedOut"] = not options.get("worktree")
    options["accept"] = None  # it was not begun with that cost
    if not options.get("sandbox") and "sandbox" not in document.get("defaults", {}):
        options["sandbox"] = None  # off was the default, and so no choice to work issues without it
    if options.get("detect") is None and (options.get("validateCmd") or options.get("testCmd")):
        options["detect"] = False  # a job keeps the checks that it began with


def _flag(text: str) -> dict[str, Any]:
    """A flag was only a sentence, and these words told its kind."""
    kinds = {"as the agent declared.": "declared", "was reverted": "rewritten", " is kept as ": "kept"}
    return {"kind": next((kind for words, kind in kinds.items() if words in text), "other"), "text": text}


def _from_format_1(document: dict[str, Any]) -> None:
    """Format 1 listed a task's changes file by file. Making commits of them takes git, so the next runner does it."""
    made_at = f"{document['createdAt']} {document['workspacePath']}"
    document["key"] = f"{zlib.crc32(made_at.encode(errors='replace')):08x}"
    document["hasUncheckedEdits"] = document.get("hasUnsiftedEdits", False)
    document["detectedChecks"] = document.get("detectedChecks") or []
    document["format1Work"] = {}
    for task in document["tasks"]:
        old = {name: task[name] for name in _WORK_FIELDS if task.get(name)}
        if old.keys() & {"baseline", "changes", "landing"}:
            task["work"] = _work_without_commits(old)
            document["format1Work"][task["id"]] = old


def _work_without_commits(old: dict[str, Any]) -> dict[str, Any]:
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
