"""A careless agent, a busy user and kills, mixed at random. Shared with the soak.

Every line that the user writes is unique, so that it can be looked for afterwards.
"""

import contextlib
import itertools
import random
import re

from crashes import KILLER
from harness import Project, checked, wait_for

TASKS = ["US-1", "US-2", "US-3"]
MODES = {"plain": (), "parallel": ("--parallel", "2"), "worktree": ("--worktree", "--parallel", "3")}
USERS_FILES = ["tracked-1.txt", "tracked-2.txt", "untracked.txt", ".env"]
# The agent asks the test what to do next, so that the two take turns.
AGENT = """while :; do
    touch "$OUT/asking-$$"; await "orders-$$"; mv "$OUT/orders-$$" "$OUT/doing-$$"; . "$OUT/doing-$$"
done"""
AGENTS_DEEDS = [
    "git checkout -q -- .",
    "echo $T >> tracked-1.txt",
    "echo $T > untracked.txt; echo $T > .env",
    "git checkout -qb agents-$$",
    "git checkout -qb other-$$; git branch -D main ralph/work; git tag -d v1",
    "git stash -q",
    "git stash -qu; git stash drop -q",
    "git stash -q; git stash pop -q || git reset -q --hard",
    "git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
    "git reset -q --hard",
    "git reset -q --hard HEAD~",
    "git clean -fdxq",
    "git config core.hooksPath /dev/null; git config user.email agent@example.com",
    "git update-ref refs/heads/main HEAD; git tag -f v1; git push -f origin main",
    "work; git add -A; git commit -qm wip-$$",
    "touch .git/index.lock",
    "rm -rf .git",
]


class Night:
    def __init__(self, top, seed, mode):
        self.random = random.Random(seed)
        self.project = project = Project(top)
        self.mode = mode
        self.history = [f"seed {seed}, {mode}"]
        self.numbers = itertools.count()
        self.commits = []
        project.init()
        project.git("remote", "add", "origin", str(project.path))
        project.write(".gitignore", ".env\n")
        project.write("tracked-1.txt", "committed\n")
        project.write("tracked-2.txt", "committed\n")
        project.prd(*(checked(number, dependsOn=[]) for number in (1, 2, 3)))
        project.git("tag", "v1")
        project.agent(AGENT)
        self.stash()
        self.as_the_user_left_it = self.users_state()

    def note(self, text):
        self.history.append(text)

    def try_git(self, *arguments):
        """A user's command may meet a lock, a conflict or nothing to do."""
        worked = False
        with contextlib.suppress(AssertionError):
            self.project.git(*arguments)
            worked = True
        self.note(f"user runs git {' '.join(arguments)}: {worked}")
        return worked

    def edit(self, names=USERS_FILES):
        name, line = self.random.choice(names), f"<line {next(self.numbers)}>"
        with open(self.project.path / name, "a") as file:
            print(line, file=file)
        self.note(f"user writes {line} in {name}")
        return name

    def stage(self):
        self.try_git("add", self.edit(USERS_FILES[:2]))

    def commit(self):
        self.stage()
        if self.try_git("commit", "-qm", subject := f"<commit {next(self.numbers)}>"):
            self.commits.append(subject)

    def stash(self):
        self.edit()
        self.try_git("stash", "-q", "--", *USERS_FILES[:2])

    def switch(self):
        targets = [["main"], ["-c", f"topic-{next(self.numbers)}"]]
        if self.mode != "worktree":
            targets.append(["ralph/work"])
        self.try_git("switch", "-q", *self.random.choice(targets))

    def users_state(self):
        """All that only the user may change. Of their files, that is the lines that they have not committed."""
        project, git = self.project, self.project.git
        committed = lines_in(git("log", "-p", "--branches", "--grep=<commit"))
        present = filter(project.has, USERS_FILES)
        on_disk = {(name, line) for name in present for line in lines_in(project.read(name)) - committed}
        refs = [ref for ref in git("for-each-ref").splitlines() if "/ralph/" not in ref]
        staged = lines_in(git("diff", "--cached", "v1")) - committed
        checkout = project.checkout() if self.mode == "worktree" else None
        return on_disk, staged, refs, git("stash", "list"), project.read(".git/config"), checkout

    def user_acts(self):
        assert self.users_state() == self.as_the_user_left_it
        self.random.choice([self.edit, self.edit, self.stage, self.commit, self.stash, self.switch])()
        self.as_the_user_left_it = self.users_state()

    def order(self, pid, script):
        self.note(f"agent {pid}: {script}")
        (self.project.out / f"asking-{pid}").unlink()
        (self.project.out / "new-orders").write_text(script)
        (self.project.out / "new-orders").rename(self.project.out / f"orders-{pid}")

    def play_run(self, runner, pid, is_wild):
        for _ in range(self.random.randint(1, 5) if is_wild else 0):
            if self.random.random() < 0.5:
                self.user_acts()
                continue
            self.order(pid, self.random.choice(AGENTS_DEEDS))
            wait_for(lambda: (self.project.out / f"asking-{pid}").exists() or runner.poll() is not None)
            if runner.poll() is not None:
                return
        endings = ["finish", "finish", "answer failed; exit", "block", "kill", "touch poison; finish"]
        ending = self.random.choice(endings) if is_wild else "finish"
        if ending == "kill":
            self.note("kill")
            runner.kill()
            runner.wait()
        else:
            self.order(pid, f"rm -f poison; {ending}")

    def play_call(self, is_wild):
        project = self.project
        step = self.random.randint(1, 300) if is_wild and self.random.random() < 0.5 else 0
        self.note(f"call, with a kill at step {step}")
        project.patch(KILLER.format(step=step))
        runner = project.spawn("run", *MODES[self.mode], "--validate-cmd", "test ! -e poison", "--max-retries", "20")
        project.patch("")
        while runner.poll() is None:
            wait_for(lambda: runner.poll() is not None or list(project.out.glob("asking-*")))
            for asking in list(project.out.glob("asking-*"))[:1] if runner.poll() is None else ():
                self.play_run(runner, asking.name.partition("-")[2], is_wild)
        wait_for(lambda: not project.watchdogs())
        for asking in project.out.glob("asking-*"):
            asking.unlink()
        self.note(f"exit {runner.returncode}\n{project.said}")
        if runner.returncode == 2:  # only before the first run, and only for what git itself would refuse
            assert ("Cannot switch" in project.said, project.runs) == (True, [])
            self.try_git("stash", "-q")
            self.as_the_user_left_it = self.users_state()
        assert runner.returncode in (0, 2, 3, -9)
        return runner.returncode

    def verify(self):
        project, git = self.project, self.project.git
        assert self.users_state() == self.as_the_user_left_it
        assert set(self.commits) <= set(git("log", "--format=%s", "--branches").splitlines())
        by_the_user = lines_in(git("log", "-p", "--branches", "--grep=<commit"))
        assert lines_in(git("log", "-p", "ralph/work", "--glob=refs/ralph")) <= by_the_user
        landed = [line.split()[1] for line in git("log", "--format=%s", "ralph/work").splitlines() if "feat:" in line]
        assert len(landed) == len(set(landed))
        assert [git("show", f"ralph/work:{task}.txt") for task in TASKS] == TASKS
        assert git("show", "ralph/work:prd.json").count('"passes": true') == len(TASKS)
        assert git("log", "--format=%H", "ralph/work", "--", "poison") == ""
        assert (git("for-each-ref", "refs/ralph"), project.slots_in_use) == ("", [])
        git("fsck", "--no-dangling")


def lines_in(text):
    return set(re.findall(r"<line \d+>", text))


def play(top, seed, mode):
    night = Night(top, seed, mode)
    try:
        for call in range(8):
            for _ in range(night.random.randint(0, 2)):
                night.user_acts()
            if night.play_call(is_wild=call < 4) == 0:
                break
        night.verify()
    except AssertionError:
        print(*night.history, "The last call:", night.project.said, sep="\n")
        raise
    finally:
        night.project.close()
