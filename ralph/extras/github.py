"""Issues in and a pull request out, through GitHub's `gh`. Nothing else in Ralph pushes."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, NamedTuple
from urllib.parse import urlsplit

from ..errors import RalphError
from ..git import history
from ..git.repository import Repository, find_repository
from ..state.job import Job
from ..system import files, shell
from ..system.host import programs
from ..taskfile.entries import TaskFile
from ..taskfile.json_stories import issue_number
from ..taskfile.read import parse_task_file
from ..text import closing_nothing, one_line, some
from . import pull_request_text

_FIELDS = "number,title,body,labels,state"
_MOST_ISSUES = 1000  # GitHub's search, which gh uses for a label, stops there
_TIMEOUT_SECONDS = 300

_Item = dict[str, Any]


def fetch_issues(workspace: Path, label: str, path: Path) -> tuple[TaskFile, Callable[[], None]]:
    """Returns the issues with that label as a task file, oldest first, and a function that saves it at `path`."""
    found = _list_issues(workspace, label)
    last_fetch = path.with_name("fetched.json")
    items = _with_local_changes(found, _read_items(last_fetch), _read_items(path))
    task_file = replace(parse_task_file(files.to_json(items), path), title=f"Issues labelled {label}")

    def save() -> None:
        files.write(path.parent.parent / ".gitignore", "*\n")
        files.write(path, task_file.text)
        files.write(last_fetch, files.to_json(found))

    return task_file, save


def _list_issues(workspace: Path, label: str) -> list[_Item]:
    if not programs.find("gh"):
        raise RalphError("gh_missing", "--issues needs GitHub's `gh`; install it, and run `gh auth login`.")
    # gh reads the value as CSV.
    quoted = '"' + label.replace('"', '""') + '"' if "," in label or '"' in label else label
    selection = ("--label", quoted, "--state", "all", "--limit", str(_MOST_ISSUES))
    found = _gh_list(workspace, "issue", "list", *selection, "--json", _FIELDS)
    if not found:
        raise RalphError("no_tasks", f"No issue has the label {one_line(label)}; check it with `gh label list`.")
    if len(found) >= _MOST_ISSUES:
        advice = "GitHub lists no more, so use a new label"
        raise RalphError("too_large", f"{_MOST_ISSUES:,} issues or more have the label {one_line(label)}; {advice}.")
    return sorted(found, key=lambda issue: issue_number(issue) or 0)


def _read_items(path: Path) -> list[_Item]:
    items = files.json_or_none(files.read_user_text(path).removeprefix("\ufeff")) if path.exists() else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _with_local_changes(found: list[_Item], last_found: list[_Item], local: list[_Item]) -> list[_Item]:
    """Keeps the user's edits, and Ralph's ticks: on GitHub an issue stays open until its pull request is merged."""
    if not (last_found and local):
        return found
    before = {issue_number(item): item for item in last_found}
    here = {issue_number(item): item for item in local}
    merged = []
    for item in found:
        number = issue_number(item)
        if number not in before:
            merged.append(item)
        elif number in here:
            changes = {key: value for key, value in here[number].items() if before[number].get(key) != value}
            merged.append(item | changes)
    known = {*before, *map(issue_number, found)} - {None}
    return merged + [item for item in local if issue_number(item) not in known]


class Published(NamedTuple):
    branch: str
    remote: str
    action: str  # opened, updated, or pushed where there is no gh
    url: str | None
    draft: bool
    body_path: str
    left_to_do: str = ""


class _PullRequest(NamedTuple):
    branch: str
    base: str  # empty for the repository's default branch
    fork: str  # the OWNER/NAME that has the branch, if that is not the repository itself
    title: str
    body: str
    is_draft: bool


def publish(job: Job, others_on_branch: Sequence[Job], body_path: Path) -> Published:
    """Pushes the job's branch, and opens its pull request or updates the open one."""
    repository, branch = _repository_to_push(job), job.options.branch
    remote = _push_remote(repository, branch)
    _add_unmerged_tasks(job, others_on_branch, repository)
    scrub = pull_request_text.scrubber(job, repository)
    has_base = job.base_branch and repository.ask("for-each-ref", f"refs/remotes/{remote}/{job.base_branch}")
    request = _PullRequest(
        branch=branch,
        base=job.base_branch if has_base else "",
        fork=_fork_name(repository, remote),
        title=closing_nothing(one_line(scrub(job.title))),  # a merge puts it in a commit
        body=pull_request_text.body(job, scrub),
        is_draft=job.status != "completed",
    )
    files.write(body_path, request.body)
    _push(repository, remote, branch)

    pushed = Published(branch, remote, "pushed", None, request.is_draft, str(body_path))
    where = f"Its text is in {body_path}"
    if not programs.find("gh"):
        kind = "a draft pull request" if request.is_draft else "a pull request"
        return pushed._replace(left_to_do=f"`gh` is not installed, so open {kind} yourself. {where}")
    try:
        if existing := _find_open(repository.root, request):
            _update(repository.root, existing, request)
            return pushed._replace(action="updated", url=str(existing.get("url")))
        return pushed._replace(action="opened", url=_open(repository.root, request))
    except RalphError as error:
        raise RalphError(error.code, f"{branch} is pushed to {remote}, but {error} {where}") from None


def _repository_to_push(job: Job) -> Repository:
    """Refuses a job that has nothing to make a pull request of."""
    workspace, branch = Path(job.workspace_path), job.options.branch
    if not workspace.is_dir():
        raise RalphError("no_such_workspace", f"The workspace {workspace} is gone, so there is nothing to push.")
    repository = find_repository(workspace)
    if not (repository and job.options.commit and any(task.commit for task in job.tasks)):
        raise RalphError("no_commit", f"Job {job.id} has made no commit, so there is nothing to push.")
    if not (repository.is_branch_name(branch) and repository.has_branch(branch)):
        raise RalphError("branch_clash", f"The branch {one_line(branch)} is gone, so there is nothing to push.")
    if branch == history.default_branch(repository):
        advice = "make another from it, and push that yourself"
        raise RalphError("branch_clash", f"The job worked on {branch}, which pull requests go to; {advice}.")
    return repository


def _push_remote(repository: Repository, branch: str) -> str:
    """The remote that `git push` would use."""
    remotes = repository.ask("remote").split()
    if not remotes:
        raise RalphError("no_remote", "There is no remote to push to; run `git remote add origin URL`.")
    keys = (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote")
    for name in (*(repository.ask("config", "--get", key) for key in keys), "origin"):
        if name in remotes:
            return name
    if len(remotes) == 1:
        return remotes[0]
    advice = f"choose one of {some(remotes)} with `git config remote.pushDefault NAME`"
    raise RalphError("no_remote", f"There is no remote to push to; {advice}.")


def _add_unmerged_tasks(job: Job, others: Sequence[Job], repository: Repository) -> None:
    """Adds the tasks of earlier jobs on the branch, whose work is in the pull request while the base lacks it."""
    base = job.base_branch or history.default_branch(repository)
    since = history.newest_of(repository, base) if base else job.base_commit
    unmerged = history.messages(repository, since, repository.tip(job.options.branch)).keys()
    oldest_first = sorted(others, key=lambda other: other.created_at)
    earlier = [task for other in oldest_first for task in other.tasks if unmerged & set(task.commits_in_effect)]
    stories = {(task.story.key, task.story.title) for task in earlier}
    job.tasks = earlier + [task for task in job.tasks if task.runs or (task.story.key, task.story.title) not in stories]


def _fork_name(repository: Repository, remote: str) -> str:
    """The remote's OWNER/NAME. Empty where all remotes are one repository, since gh then opens the request there."""
    urls = {name: repository.ask("config", "--get", f"remote.{name}.url") for name in repository.ask("remote").split()}
    pattern = r"[@/].*[:/]([\w-]+/[^/]+?)(?:\.git)?/?$"
    paths = {name: found[1] for name, url in urls.items() if (found := re.search(pattern, url))}
    return paths.get(remote, "") if len(set(paths.values())) > 1 else ""


def _push(repository: Repository, remote: str, branch: str) -> None:
    """Pushes with the user's hooks and no time limit, since git may ask them for a password."""
    ref = f"refs/heads/{branch}"
    argv = ["git", "push", "--no-force", "--no-follow-tags", "--set-upstream", "--", remote, f"{ref}:{ref}"]
    env = {**shell.environment(), "LC_ALL": "C"}
    done = shell.run_program(argv, env, cwd=repository.root, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = one_line((done.stdout + done.stderr).decode(errors="replace")[-600:], 600)
        raise RalphError("push_failed", f"git could not push {branch} to {remote}, and Ralph never forces: {said}")


def _find_open(root: Path, request: _PullRequest) -> _Item | None:
    """The branch's open pull request. A stranger's fork may have a branch of the same name, which does not count."""
    fields = "number,url,isDraft,body,isCrossRepository,headRepositoryOwner"
    owner = request.fork.partition("/")[0].lower()
    for listed in _gh_list(root, "pr", "list", f"--head={request.branch}", "--state", "open", "--json", fields):
        its_owner = str((listed.get("headRepositoryOwner") or {}).get("login")).lower()
        is_ours = its_owner == owner if owner else not listed.get("isCrossRepository")
        if is_ours:
            return listed
    return None


def _update(root: Path, existing: _Item, request: _PullRequest) -> None:
    """Uses the REST API, since GitHub refuses the `pr edit` of older versions of gh, such as Ubuntu 24.04's."""
    number, repository_url = str(int(existing["number"])), str(existing.get("url")).rpartition("/pull/")[0]
    body = pull_request_text.with_new_report(existing.get("body") or "", request.body)
    _gh_api(root, "PATCH", f"{repository_url}/pulls/{number}", body)
    if bool(existing.get("isDraft")) != request.is_draft:
        _gh(root, "pr", "ready", number, *(["--undo"] if request.is_draft else []))


def _open(root: Path, request: _PullRequest) -> str:
    """Uses the REST API, since `pr create --head` cannot name a fork that an organisation owns."""
    target = _gh(root, "repo", "view", "--json=url,defaultBranchRef", "--jq=.url,.defaultBranchRef.name")
    url, _, default_branch = target.strip().partition("\n")
    fields = {"title": request.title, "head": request.branch, "base": request.base or default_branch}
    if request.fork:
        fields.update(head=f"{request.fork.partition('/')[0]}:{request.branch}", head_repo=request.fork)
    options = [f"--raw-field={name}={value}" for name, value in fields.items()]
    if request.is_draft:
        options.append("--field=draft=true")
    return _gh_api(root, "POST", f"{url}/pulls", request.body, *options)


def _gh_api(root: Path, method: str, url: str, body: str, *options: str) -> str:
    """Calls the REST API for https://HOST/OWNER/NAME/pulls or an address below it. Returns the request's page."""
    _, host, path, *_ = urlsplit(url)
    call = (f"repos{path}", f"--hostname={host}", f"--method={method}", "--field=body=@-", "--jq=.html_url")
    return _gh(root, "api", *call, *options, stdin=body).strip()


def _gh_list(folder: Path, *arguments: str) -> list[_Item]:
    """Runs a gh command that prints a JSON list of objects."""
    items = files.json_or_none(_gh(folder, *arguments))
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise RalphError("gh_failed", f"`gh {' '.join(arguments[:2])}` did not print a JSON list.")
    return items


def _gh(folder: Path, *arguments: str, stdin: str = "") -> str:
    argv, name = ["gh", *arguments], " ".join(("gh", *arguments[:2]))
    env = {**shell.environment(), "GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0", "GH_FORCE_TTY": ""}
    try:
        done = shell.run_program(
            argv, env, cwd=folder, input=files.to_bytes(stdin), capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RalphError("gh_failed", f"`{name}` did not end within {_TIMEOUT_SECONDS}s.") from None
    if done.returncode:
        raise RalphError("gh_failed", f"`{name}` failed: {one_line(done.stderr.decode(errors='replace'), 600)}")
    return done.stdout.decode(errors="replace")
