"""`ralph verify`: the verdict on the commits from a base to HEAD, with no job and no agent."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import AgentError, Interrupted, RalphError
from ..git import history
from ..git.client import Git
from ..git.repository import Repository, find_repository
from ..git.trees import Trees
from ..loop.wrappers import check_wrapper
from ..state.job import Watcher
from ..state.records import Check, CheckResult, Occasion
from ..state.settings import Options
from ..state.work import Work
from ..system import files
from ..system.host import processes
from ..system.logs import Log
from ..system.steps import Step, current_step
from ..text import one_line, some
from ..verify.claim import DECLARING_TRAILER, Claim
from ..verify.detect import detect
from ..verify.one_check import CheckRun
from ..verify.ratchet import Known, Tolerance
from ..verify.results import failures, having
from ..verify.run_checks import Checker
from ..verify.verify import Checked, verify
from ..workspace import slot_pool
from ..workspace.checkout import Checkout
from ..workspace.layers import Layers
from ..workspace.slot import Slot
from ..workspace.slot_pool import SlotPool
from ..workspace.storage import KeptFiles
from ..workspace.workspace import Owner, Rules
from .location import Location
from .options import read_options
from .try_wrapper import executor_without_a_job

_HOW_TO_DECLARE = (
    f"If that is intended, name the file or the test in a commit's message, as `{DECLARING_TRAILER}: NAME and why`, "
    "or give --declare NAME."
)


class Verified(NamedTuple):
    base: str
    commit: str
    verified: bool
    proved: bool
    reason: str  # why it is not verified
    checks: list[dict[str, Any]]
    proof: Sequence[str]
    gone_tests: Sequence[str]
    flags: Sequence[str]
    notices: Sequence[str]


def verify_branch(
    location: Location, base: str, given: Mapping[str, Any], declared: Sequence[str], watcher: Watcher
) -> Verified:
    folder = location.workspace
    repository = find_repository(folder)
    if not repository:
        raise RalphError("no_git", f"{folder} is in no git repository, so there are no commits to verify.")
    options = read_options(folder, given)
    check_wrapper(options, folder)
    work = _work_since(base, repository)
    messages = "\n".join(history.messages(repository, work.base, work.commit).values())
    declared = [*declared, *re.findall(rf"(?im)^{DECLARING_TRAILER}:(.*)", messages)]
    slots = slot_pool.folder_for_verify(repository.root)
    slots.mkdir(exist_ok=True)
    with files.holding(slots), executor_without_a_job(location, repository, options) as executor:
        files.remove_folder(slots / "logs")
        recorder = _Recorder(slots / "logs", watcher)
        checker = Checker(executor, options, folder, recorder)
        git = Git(repository, executor, options.check_timeout)
        try:
            checked = asyncio.run(_verify(work, declared, options, git, checker))
        except Interrupted:
            raise KeyboardInterrupt from None
    return _conclude(work, checked, recorder.remarks)


def _work_since(base: str, repository: Repository) -> Work:
    """Returns the commits since HEAD left the base. What the base has gained meanwhile is no part of the work."""
    named = None if base.startswith("-") else repository.ask("rev-parse", "--quiet", "--verify", f"{base}^{{commit}}")
    head = repository.ask("rev-parse", "--quiet", "--verify", "HEAD")
    if not (named and head):
        raise RalphError(
            "no_commit", f"git knows no commit {one_line(base if head else 'HEAD')}; in CI, fetch it first."
        )
    if not (fork := repository.ask("merge-base", named, head)):
        raise RalphError(
            "no_commit", f"HEAD has no commit in common with {one_line(base)}; in CI, fetch the whole history."
        )
    return Work(fork, head, paths=tuple(history.differing(repository, fork, head)))


async def _verify(work: Work, declared: Sequence[str], options: Options, git: Git, checker: Checker) -> Checked:
    """Measures the base in a slot of its own, and then judges HEAD in the same slot."""
    current_step.set(step := Step("verify"))
    processes.on_interrupt(lambda number: step.interrupt())
    recorder, folder = checker.recorder, slot_pool.folder_for_verify(git.root)
    checkout = await _open_checkout(git, options, folder / "logs")
    if uncommitted := [path for paths in await checkout.uncommitted() for path in paths]:
        recorder.remark(f"Only commits are verified, and not your changes to: {some(uncommitted)}.")
    if work.base == work.commit:
        recorder.remark("HEAD has no commit that the base lacks, so there is nothing new to verify.")
    slots = SlotPool(checkout, checkout.trees, Layers(git, "verify"), folder)
    owner = Owner("", folder / "logs", lambda flag: recorder.remark(flag.text))
    source = (await checkout.source())._replace(untracked=())

    async def load(slot: Slot, commit: str, is_warm: bool) -> None:
        await slot.load(Work(commit, commit), owner, source, is_warm)
        await slot.copy_from(source)
        setup = await checker.run_all("setup", [Check(options.setup_cmd)] if options.setup_cmd else [], slot)
        if problem := failures([run.result for run in setup]):
            raise RalphError("setup_failed", f"--setup-cmd {one_line(problem, 600)}")
        await slot.take_stock(Work(commit, commit))

    try:
        with slots.take("") as slot:
            recorder.say(f"The base, {work.base[:7]}", "heading")
            await load(slot, work.base, await slots.is_warm(slot, work, owner))
            checks = _checks_in(slot.folder, options)
            before = await checker.run_all("baseline", checks, slot, Tolerance(may_fail=lambda run: run.outcomes))
            recorder.say(f"HEAD, {work.commit[:7]}", "heading")
            await load(slot, work.commit, is_warm=True)
            claim = _claim(work, declared, before, _checks_in(slot.folder, options))
            return await verify(claim, slot, checker, slots)
    finally:
        slots.put_away()
        slots.remove_unused()


async def _open_checkout(git: Git, options: Options, logs: Path) -> Checkout:
    """No file is Ralph's own or protected here, since there is no job."""
    trees = Trees(await git.configured(), is_ralphs=lambda path: False)
    kept = KeptFiles(logs, on_kept=lambda path: None)
    checkout = Checkout(trees, Rules("verify", lambda path: False, "refs/ralph/verify", options.copy, kept), "")
    await checkout.read_refs()
    return checkout


def _checks_in(folder: Path, options: Options) -> list[Check]:
    suites = [*map(Check, options.test_cmd), *detect(folder, options)]
    return [*map(Check, options.validate_cmd), *(check._replace(ratchet=True) for check in suites)]


def _claim(work: Work, declared: Sequence[str], before: Sequence[CheckRun], checks_now: Sequence[Check]) -> Claim:
    """As in a job, a check of the base stays even if the work removes what it was detected by."""
    old = [run.check._replace(enforced=run.can_be_enforced or not run.check.ratchet) for run in before]
    kinds = {check.detected_as for check in old}
    new = [check for check in checks_now if check.detected_as and check.detected_as not in kinds]
    return Claim(
        work=work,
        checks=[*old, *new],
        before={run.check.label: Known(run.outcomes, not run.exited_0) for run in before if run.is_per_test},
        is_before_of_base=True,
        passed_before=[run.check.label for run in before if run.result.passed],
        new_checks=[check.label for check in new],
        declared=declared,
        how_to_declare=_HOW_TO_DECLARE,
        subject="HEAD",
    )


def _conclude(work: Work, checked: Checked, notices: Sequence[str]) -> Verified:
    verdict, reason = checked.verdict, checked.verdict.problem
    if not (reason or verdict.passed):
        advice = "If the checks need ignored files, name them with --copy, or make them with --setup-cmd."
        reason = f"No test or check passed. {advice if checked.runs else 'Name one with --validate-cmd or --test-cmd.'}"
    elif not reason and verdict.commit != work.commit:
        reason = f"The checks change committed files. Run them, and commit that: `git diff HEAD {verdict.commit[:12]}`."
    flags = [flag.text for flag in verdict.flags]
    if any(os.path.basename(path) == "ralph.json" for path in work.paths):
        flags.append("It changes ralph.json, which chooses the checks.")
    checks = [
        {
            "command": run.check.label,
            "passed": run.result.passed,
            "enforced": run.check.enforced,
            "passed_tests": having("passed", run.outcomes),
            "failed_tests": having("failed", run.outcomes),
        }
        for run in checked.runs
    ]
    is_proved = not reason and bool(verdict.proof)
    return Verified(
        work.base, work.commit, not reason, is_proved, reason, checks, verdict.proof, verdict.gone_tests, flags, notices
    )


class _Recorder:
    """Keeps only the logs of the checks, until the next call."""

    def __init__(self, folder: Path, watcher: Watcher) -> None:
        self._folder = folder
        self.say = watcher.line
        self.remarks: list[str] = []

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def next_validation_id(self) -> str:
        return "checks"

    def open_log(self, name: str) -> Log:
        return Log(self._folder / f"{name}.log")

    def record(self, occasion: Occasion, results: Sequence[CheckResult], subject: str, name: str = "") -> None:
        """Records nothing, since the verdict has all that matters."""

    async def wait_for_launcher(self, fault: AgentError, strikes: int) -> None:
        raise RalphError("launcher_failed", fault.message)
