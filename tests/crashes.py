"""A job that goes through every kind of transition, and what must hold after any kill. Shared with the soak."""

import shutil
import subprocess

import tips
from harness import Project, checked

STORIES = 3
MODES = {
    "plain": ("--validate-cmd", tips.CHECK),
    "in place": ("--in-place",),
    "parallel": ("--parallel", 3, "--validate-cmd", tips.CHECK),
    "worktree": ("--worktree", "--parallel", 3, "--validate-cmd", tips.CHECK),
}
# US-2 fails its check once. US-3 commits by itself, and blocks until the user's note is in its prompt.
AGENT = """
sleep 600 >/dev/null 2>&1 & echo $! >> "$OUT/pids"
git log --format=%s | grep -q "feat: $T " && touch "$OUT/repeated"
prompt="$OUT/prompt-work-$T-$A"
case $T in
US-2) grep -q 'test -f US-2.txt failed' "$prompt" || { touch first-try.txt; answer completed; exit; } ;;
US-3) echo half > half.txt; [ . -ef "$CHECKOUT" ] || { git add -A; agent_commit -qm mine; }
      grep -q SQLite "$prompt" || block ;;
esac
finish
"""
# Counts every state write and every process start, and dies at the chosen one.
KILLER = """
import atexit, os, subprocess
steps = 0
def counted(function):
    def step(*arguments, **options):
        global steps
        steps += 1
        if steps == {step}:
            os.kill(os.getpid(), 9)
        return function(*arguments, **options)
    return step
os.replace, subprocess.Popen.__init__ = counted(os.replace), counted(subprocess.Popen.__init__)
atexit.register(lambda: print(steps, file=sys.stderr))
"""


def prepare(top):
    project = Project(top)
    project.init()
    project.write("mine.txt", "committed\n")
    project.prd(*(checked(number, priority=1) for number in range(1, STORIES + 1)))
    project.write("mine.txt", "my edit\n")
    project.write("staged.txt", "staged\n")
    project.git("add", "staged.txt")
    project.agent(AGENT)
    return project


def call_until(project, step, *arguments):
    project.patch(KILLER.format(step=step))
    done = project.ralph(*arguments, status=None)
    project.patch("")
    return done


def resume_until(project, mode, step):
    project.ralph("start", "--tasks", "prd.json", *MODES[mode])
    return call_until(project, step, "resume")


def count_steps(top, mode):
    return int(resume_until(prepare(top), mode, step=0).stderr.split()[-1])


def kill_at(top, mode, step):
    """Returns whether the call had that many steps. The job must come out whole either way."""
    project = prepare(top)
    killed = resume_until(project, mode, step).returncode == -9
    try:
        finish_and_verify(project, mode)
    finally:
        project.close()
    shutil.rmtree(project.top)
    return killed


def finish_and_verify(project, mode):
    """Plain `resume`, with the answer that US-3 asks for."""
    view = project.json("status")
    assert view["status"] != "running"
    if view["status"] != "completed":
        project.ralph("note", "SQLite")
        view = project.json("resume")
    assert view["status"] == "completed"
    assert view["retry_counts"] == {"US-1": 0, "US-2": 1, "US-3": 0}
    subjects = project.git("log", "--format=%s", "main..ralph/work").splitlines()
    assert sorted(subjects) == [f"feat: US-{n} - Story {n}" for n in range(1, STORIES + 1)]
    assert project.git("show", "ralph/work:prd.json").count('"passes": true') == STORIES
    assert project.git("show", "ralph/work:progress.txt").count("Outcome: completed") == STORIES
    assert project.git("branch", "--show-current") == ("main" if mode == "worktree" else "ralph/work")
    assert project.git("status", "--porcelain") == " M mine.txt\nA  staged.txt"
    assert project.read("mine.txt") == "my edit\n"
    assert set(project.git("diff", "--name-only", "main", "ralph/work").split()) == {
        *("US-1.txt", "US-2.txt", "US-3.txt", "first-try.txt", "half.txt", "prd.json", "progress.txt")
    }
    if mode != "in place":
        every_tip = set(project.git("log", "-g", "--format=%H", "ralph/work").split())
        assert every_tip == {project.git("rev-parse", "main"), *tips.assert_all_were_accepted(project)}
    assert not (project.out / "repeated").exists()
    assert project.survivors == []
    assert project.slots_in_use == []
    assert not list(project.path.glob(".git/**/*.lock"))
    subprocess.run(["git", "fsck", "--no-dangling"], cwd=project.path, env=project.env, check=True, capture_output=True)
