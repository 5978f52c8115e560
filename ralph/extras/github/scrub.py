"""Taking what is private to this machine out of text that is to be published."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ...git import history
from ...git.repository import Repository
from ...state.job import Job
from ...system.paths import folders_above, slashed
from ...workspace.secrets import find_secrets, masked
from . import pull_request

_ABSOLUTE_PATH = re.compile(r"""(?:(?<![\w./~-])|(?<=file://)|(?<=-[A-Z]))(~|/[\w.-]+)(?:/[^\s'"`,;:)]*)+(?<!\.)""")
_PATH_ON_A_DRIVE = re.compile(r"""(?<!\w)[A-Z]:[\\/][^\s'"`,;:)]*(?<!\.)""")
_SETTING = re.compile(r"""(\b[A-Z][A-Z0-9_]+=|--(?:token|password|secret|api-key)[= ])("[^"]*"|'[^']*'|\S+)""")


def scrubber(job: Job, repository: Repository) -> pull_request.Scrub:
    names, secrets = _private_names(job, repository), find_secrets(Path(job.workspace_path))
    folders = [job.state_directory_path, job.workspace_path, str(repository.root)]

    def scrub(text: str) -> str:
        text = masked(text, secrets)
        for name in sorted((name for name in names if name in text), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?:(?<=/)\S*|(?![\w-]|\.\w))", "(a local file)", text)
        for folder in (spelled for each in folders for spelled in (each, slashed(each))):
            text = text.replace(f"{folder}/", "").replace(folder + os.sep, "").replace(folder, ".")
        text = _PATH_ON_A_DRIVE.sub("(a local path)", text)
        return _SETTING.sub(r"\1...", _ABSOLUTE_PATH.sub(_without_local_path, text))

    return scrub


def _without_local_path(found: re.Match[str]) -> str:
    """A route such as /api/users is no path of this machine."""
    return "(a local path)" if found[1] == "~" or Path(found[1]).is_dir() else found[0]


def _private_names(job: Job, repository: Repository) -> set[str]:
    """Of uncommitted and ignored files and folders, unless the branch shows them anyway."""

    def listed(*options: str) -> set[str]:
        rows = repository.ask(
            "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", *options
        )
        return {row[3:] for row in rows.split("\0") if row}

    uncommitted = listed("--untracked-files=all").union(job.users_files_seen)
    folders = {folder for path in uncommitted for folder in folders_above(path)}
    tracked = repository.ask("ls-tree", "-r", "-d", "-z", "--name-only", f"refs/heads/{job.options.branch}").split("\0")
    new_folders = folders.difference(f"{folder}/" for folder in (*tracked, "."))
    on_branch = history.differing(repository, job.base_commit, repository.tip(job.options.branch))
    private = (uncommitted | new_folders | listed("--untracked-files=normal", "--ignored")) - on_branch
    return private.union(map(os.path.basename, private)) - {"", *map(os.path.basename, on_branch)}
