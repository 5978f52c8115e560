"""pr: pushing the job's branch, and opening or updating its pull request. Nothing else in Ralph pushes."""

from __future__ import annotations

import re
import shlex
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from ...commands import steer as control
from ...commands.location import Location
from ...commands.show_status import observe, observe_branch
from ...errors import RalphError
from ...git import history
from ...git.repository import Repository, find_repository, git_program
from ...report.views import View
from ...state.folder import readable_jobs
from ...state.job import Job
from ...system import files
from ...system.shell import environment
from ...text import closing_nothing, one_line, some
from . import gh as forge
from . import pull_request
from .scrub import scrubber


class Published(NamedTuple):
    branch: str
    remote: str
    action: str  # opened, updated, or pushed where there is no gh
    url: str | None
    draft: bool
    body_path: str
    left_to_do: str = ""


def pull_request_for(location: Location) -> Published:
    folder = location.find()
    control.refuse_agents(folder, "open a pull request")
    job = observe_branch(observe(folder)).job
    repository, branch = find_repository(Location(job.workspace_path).workspace), job.options.branch
    if not (job.options.commit and repository):
        raise RalphError("no_commit", f"Job {job.id} makes no commits, so there is nothing to push.")
    _refuse_unless_ready(job, repository)
    remote, is_draft, body_path = (
        _remote(repository, branch),
        job.status != "completed",
        folder.path / "pull-request.md",
    )
    _add_earlier_jobs(job, folder.state, repository)
    scrub = scrubber(job, repository)
    body = pull_request.body(job, scrub)
    files.write(body_path, body)
    _push(repository, remote, branch)
    published = Published(branch, remote, "pushed", None, is_draft, str(body_path))
    if not forge.has_gh():
        kind = "a draft pull request" if is_draft else "a pull request"
        return published._replace(
            left_to_do=f"`gh` is not installed, so open {kind} yourself. Its text is in {body_path}"
        )
    try:
        title = closing_nothing(one_line(scrub(job.title)))  # a merge puts it in a commit
        return _open_or_update(published, job, repository, title, body)
    except RalphError as error:
        raise RalphError(
            error.code, f"{branch} is pushed to {remote}, but {error} Its text is in {body_path}"
        ) from None


def _refuse_unless_ready(job: Job, repository: Repository) -> None:
    branch = job.options.branch
    if not any(task.commit for task in job.tasks):
        raise RalphError("no_commit", f"Job {job.id} has committed nothing yet, so there is nothing to push.")
    if not (repository.is_branch_name(branch) and repository.has_branch(branch)):
        raise RalphError("branch_clash", f"The branch {one_line(branch)} is gone, so there is nothing to push.")
    if branch == history.default_branch(repository):
        advice = "make another from it, and push that yourself"
        raise RalphError("branch_clash", f"The job worked on {branch}, which pull requests go to; {advice}.")


def _remote(repository: Repository, branch: str) -> str:
    """The one that `git push` would use."""
    remotes = repository.ask("remote").split()
    keys = (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote")
    choices: list[str] = [
        *(repository.ask("config", "--get", key) for key in keys),
        "origin",
        *(remotes if len(remotes) == 1 else ()),
    ]
    for name in choices:
        if name in remotes:
            return name
    advice = f"choose one of {some(remotes)} with `git config remote.pushDefault NAME`"
    raise RalphError(
        "no_remote", f"There is no remote to push to; {advice if remotes else 'run `git remote add origin URL`'}."
    )


def _push(repository: Repository, remote: str, branch: str) -> None:
    """With the user's hooks, and no time limit, since git may ask them for a password."""
    ref = f"refs/heads/{branch}"
    argv = [
        git_program() or "git",
        "push",
        "--no-force",
        "--no-follow-tags",
        "--set-upstream",
        "--",
        remote,
        f"{ref}:{ref}",
    ]
    env = {**environment(), "LC_ALL": "C"}
    done = subprocess.run(argv, cwd=repository.root, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    said = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode and re.search(r"\((non-fast-forward|fetch first)\)", said):
        advice = f"Merge them, with `git pull {shlex.join([remote, branch])}` on that branch, and try again"
        raise RalphError(
            "push_failed", f"{remote} has commits on {branch} that you lack, and Ralph never forces. {advice}."
        )
    if done.returncode:
        raise RalphError("push_failed", f"git could not push {branch} to {remote}: {one_line(said[-600:], 600)}")


def _open_or_update(published: Published, job: Job, repository: Repository, title: str, body: str) -> Published:
    root, branch, fork = repository.root, published.branch, _fork(repository, published.remote)
    owner = fork.partition("/")[0]
    fields = "number,url,isDraft,body,isCrossRepository,headRepositoryOwner"
    listed = forge.gh_list(root, "pr", "list", f"--head={branch}", "--state", "open", "--json", fields)
    existing = next((each for each in listed if _is_ours(each, owner)), None)
    if existing:
        number, url = str(int(existing["number"])), str(existing.get("url"))
        # GitHub refuses the `pr edit` of older versions of gh, such as Ubuntu 24.04's.
        text = pull_request.within(existing.get("body") or "", body)
        forge.send_pull_request(root, "PATCH", f"{url.rpartition('/pull/')[0]}/pulls/{number}", text)
        if bool(existing.get("isDraft")) != published.draft:
            forge.gh(root, "pr", "ready", number, *(["--undo"] if published.draft else []))
        return published._replace(action="updated", url=url)
    has_base = job.base_branch and repository.ask("for-each-ref", f"refs/remotes/{published.remote}/{job.base_branch}")
    if fork:  # `pr create --head` cannot name one that an organisation owns
        target = forge.gh(root, "repo", "view", "--json=url,defaultBranchRef", "--jq=.url,.defaultBranchRef.name")
        url, _, default = target.strip().partition("\n")
        base = job.base_branch if has_base else default
        texts = (f"title={title}", f"head={owner}:{branch}", f"head_repo={fork}", f"base={base}")
        options = [*(f"--raw-field={each}" for each in texts), *(["--field=draft=true"] if published.draft else [])]
        said = forge.send_pull_request(root, "POST", f"{url}/pulls", body, *options)
    else:
        options = [f"--head={branch}", f"--title={title}", "--body-file", "-"]
        options += [f"--base={job.base_branch}"] if has_base else []
        said = forge.gh(root, "pr", "create", *options, *(["--draft"] if published.draft else []), stdin=body)
    return published._replace(action="opened", url=said.strip().rpartition("\n")[2] or None)


def _fork(repository: Repository, remote: str) -> str:
    """Its OWNER/NAME. Empty where all remotes are one repository, since gh then opens the pull request there."""
    urls = {name: repository.ask("config", "--get", f"remote.{name}.url") for name in repository.ask("remote").split()}
    pattern = r"[@/].*[:/]([\w-]+/[^/]+?)(?:\.git)?/?$"
    paths = {name: found[1] for name, url in urls.items() if (found := re.search(pattern, url))}
    return paths.get(remote, "") if len(set(paths.values())) > 1 else ""


def _is_ours(listed: dict[str, Any], owner: str) -> bool:
    """A stranger's fork may have a branch of the same name."""
    if owner:
        return str((listed.get("headRepositoryOwner") or {}).get("login")).lower() == owner.lower()
    return not listed.get("isCrossRepository")


def _add_earlier_jobs(job: Job, state: Path, repository: Repository) -> None:
    """Their work is in the pull request too, for as long as the base lacks it."""
    base = job.base_branch or history.default_branch(repository)
    since = history.newest_of(repository, base) if base else job.base_commit
    unmerged = history.messages(repository, since, repository.tip(job.options.branch)).keys()
    others = [
        other for other in readable_jobs(state) if other.id != job.id and other.options.branch == job.options.branch
    ]
    others = [observe_branch(View(other)).job for other in sorted(others, key=lambda other: other.created_at)]
    earlier = [task for other in others for task in other.tasks if unmerged & set(task.commits_in_effect)]
    stories = {(task.story.key, task.story.title) for task in earlier}
    job.tasks = earlier + [task for task in job.tasks if task.runs or (task.story.key, task.story.title) not in stories]
