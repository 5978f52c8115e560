"""Records jobs with work in flight, as one release leaves them. Each becomes an archive in tests/formats/vN/.

Usage: record.py FOLDER_THAT_HOLDS_THE_RELEASE TARGET_FOLDER

It works in /home/user, which test_formats.py replaces with its own folder. So run it where that path is free, such as
under `unshare -m` with a tmpfs on /home. The archives of a released version are never recorded again.
"""

import contextlib
import os
import shutil
import signal
import sys
import tarfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Project, checked, wait_for

TOP = Path("/home/user")
# The work that each test looks for afterwards: a new file, a changed one and a deleted one.
HALF = 'echo "half of $T" > "half-$T.txt"; echo "$T was here" >> "edited-$T.txt"; rm "deleted-$T.txt"'


def kill(project, runner):
    runner.kill()
    runner.wait()
    time.sleep(1)  # for the watchdog, where the release has one
    for pid in project.survivors:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


def killed_in_checkout(project):
    project.agent(f"git stash -uq; {HALF}; git add half-$T.txt; agent_commit -qm wip; hang")
    runner = project.spawn("run")
    project.wait_for("hanging-US-1")
    kill(project, runner)


def killed_in_worktrees(project):
    project.agent(f"{HALF}; [ $T = US-1 ] && git add -A && agent_commit -qm wip; hang")
    runner = project.spawn("run", "--parallel", "2")
    project.wait_for("hanging-US-1")
    project.wait_for("hanging-US-2")
    kill(project, runner)


def killed_in_hook(project, hook, *options):
    project.agent(f"[ $T = US-2 ] && hang; {HALF}; finish")
    project.hook(hook, 'echo $$ $PPID >> "$OUT/pids"; touch "$OUT/in-hook"; exec sleep 600')
    runner = project.spawn("run", *options)
    project.wait_for("in-hook")
    kill(project, runner)
    (project.path / ".git/hooks" / hook).unlink()


def parked(project):
    project.agent(f"{HALF}; block")
    project.ralph("run", status=3)


def partial(project):
    project.agent(f"""[ $T = US-1 ] || {{ echo rest > rest.txt; answer failed; exit; }}
        {HALF}; work; answer partial '"follow_up_tasks": ["Add the rest"]'""")
    project.ralph("run", "--max-iterations", 2, status=4)


def awaiting_review(project):
    project.agent(f"{HALF}; finish", review="echo 'try again in 1 hour' >&2; exit 75")
    runner = project.spawn("run", "--review")
    wait_for(lambda: "Waiting" in (project.out / "spawned-0.log").read_text())
    kill(project, runner)


JOBS = {
    "killed-in-checkout": killed_in_checkout,
    "killed-in-worktrees": killed_in_worktrees,
    "killed-before-commit": lambda project: killed_in_hook(project, "pre-commit"),
    "killed-after-commit": lambda project: killed_in_hook(project, "post-commit"),
    "killed-in-parallel-landing": lambda project: killed_in_hook(project, "pre-commit", "--parallel", "2"),
    "parked": parked,
    "partial": partial,
    "awaiting-review": awaiting_review,
}


def prepare(release):
    project = Project(TOP)
    project.env["PYTHONPATH"] = release
    project.init()
    project.git("config", "user.name", "User")
    project.git("config", "user.email", "user@example.com")
    for name in ("mine.txt", "edited-US-1.txt", "edited-US-2.txt", "deleted-US-1.txt", "deleted-US-2.txt"):
        project.write(name, "committed\n")
    project.prd(checked(1, priority=1, dependsOn=[]), checked(2, priority=2))
    project.write("mine.txt", "my edit\n")
    project.write("staged.txt", "staged\n")
    project.write("untracked.txt", "untracked\n")
    project.git("add", "staged.txt")
    return project


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(release, target):
    for name, leave_job in JOBS.items():
        leave_job(prepare(os.path.abspath(release)))
        with tarfile.open(Path(target, f"{name}.tar.gz"), "w:gz") as archive:
            for folder in ("project", "tmp", "home"):
                archive.add(TOP / folder, folder, filter=without_owner)
        shutil.rmtree(TOP)


if __name__ == "__main__":
    main(*sys.argv[1:])
