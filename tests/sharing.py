"""A careless agent, a busy user and kills, mixed at random in one checkout. Shared with the soak.

Every line that the user writes is unique, so that it can be looked for afterwards.
"""

import contextlib
import itertools
import random
import subprocess

import tips
from crashes import KILLER
from harness import Project, checked, wait_for

TASKS = ["US-1", "US-2", "US-3"]
MODES = {
    "checkout": (),
    "parallel": ("--parallel", "2", "--validate-cmd", tips.CHECK),
    "worktree": ("--worktree", "--parallel", "3", "--validate-cmd", tips.CHECK),
}
USERS_FILES = ["tracked-1.txt", "tracked-2.txt", "untracked.txt", ".env"]
# The agent asks the test what to do next, so that the two take turns.
AGENT = """while :; do
    touch "$OUT/asking-$$"; await "orders-$$"; mv "$OUT/orders-$$" "$OUT/doing-$$"; . "$OUT/doing-$$"
done"""
AGENTS_DEEDS = [
    "git checkout -q -- .",
    "git checkout -q -- tracked-1.txt; echo $T >> tracked-1.txt",
    "git checkout -qb agents-$$",
    "agent_git stash -q",
    "agent_git stash -qu; git stash drop -q",
    "agent_git stash -q; agent_git stash pop -q || git reset -q --hard",
    "git reset -q",
    "git reset -q --hard",
    "git reset -q --hard HEAD~",
    "git clean -fdq",
    "git clean -fdxq -e .ralph-cache",
    "work; git add -A; agent_commit -qm wip-$$-$(git rev-list --count HEAD)",
    "work; git add $T.txt; agent_commit -qm own-$$-$(git rev-list --count HEAD) $T.txt",
    "echo $T > untracked.txt; echo $T > .env",
    "git gc -q --prune=now",
]


class Night:
    def __init__(self, top, seed, mode):
        self.random = random.Random(seed)
        self.project = project = Project(top)
        self.mode = mode
        self.history = [f"seed {seed}, {mode}"]
        self.numbers = itertools.count()
        self.written, self.promised, self.commits = set(), set(), {}
        project.init()
        project.write(".gitignore", ".env\n")
        project.write("tracked-1.txt", "committed\n")
        project.write("tracked-2.txt", "committed\n")
        project.prd(*(checked(number, dependsOn=[]) for number in (1, 2, 3)))
        project.git("checkout", "-qb", "mine" if mode == "worktree" else "ralph/work")
        project.agent(AGENT)
        self.edit()
        project.git("stash", "-qu")
        self.as_the_user_left_it = project.checkout()

    def note(self, text):
        self.history.append(text)

    def try_git(self, *arguments):
        """A user's command may meet a lock, a conflict or nothing to do."""
        with contextlib.suppress(AssertionError):
            self.project.git(*arguments)
            return True
        return False

    def edit(self, names=USERS_FILES):
        name, line = self.random.choice(names), f"<line {next(self.numbers)}>"
        with open(self.project.path / name, "a") as file:
            print(line, file=file)
        self.written.add(line)
        self.note(f"user writes {line} in {name}")
        return name

    def stage(self):
        name = self.edit(USERS_FILES[:3])
        self.note(f"user stages it: {self.try_git('add', name)}")

    def commit(self):
        self.stage()
        subject = f"<commit {next(self.numbers)}>"
        if self.try_git("commit", "-qm", subject):
            self.commits[subject] = self.project.git("branch", "--show-current")
            self.note(f"user commits {subject}")

    def rebase(self):
        git, number = self.project.git, next(self.numbers)
        blob = git("hash-object", "-w", ".gitignore")
        listing = f"{git('ls-tree', 'main')}\n100644 blob {blob}\tupstream-{number}\n"
        tree = subprocess.check_output(
            ["git", "mktree"], input=listing, text=True, cwd=self.project.path, env=self.project.env
        )
        git("update-ref", "refs/heads/main", git("commit-tree", "-p", "main", "-m", f"upstream {number}", tree.strip()))
        worked = self.try_git("rebase", "-q", "--autostash", "--rebase-merges", "main")
        self.note(f"user rebases: {worked}")
        if not worked:
            wait_for(self.end_the_rebase)
        if self.project.git("ls-files", "--unmerged"):
            self.try_git("reset", "-q", "--hard")  # their edits are in the stash

    def end_the_rebase(self):
        """An abort can meet Ralph's lock. A rebase that met it before it had begun can only be quit."""
        has_begun = all(self.project.has(f".git/rebase-merge/{name}") for name in ("head-name", "onto", "orig-head"))
        if self.project.has(".git/rebase-merge"):
            words = ["git", "rebase", "--abort" if has_begun else "--quit"]
            done = subprocess.run(words, cwd=self.project.path, env=self.project.env, capture_output=True, text=True)
            self.note(f"user runs {words}: {done.stderr}")
        return not self.project.has(".git/rebase-merge")

    def user_acts(self):
        self.verify_untouched()
        self.random.choice([self.edit, self.edit, self.stage, self.commit, self.rebase])()
        self.as_the_user_left_it = self.project.checkout() if self.mode == "worktree" else None

    def verify_untouched(self):
        if self.mode == "worktree":
            assert self.project.checkout() == self.as_the_user_left_it

    def order(self, pid, script):
        self.note(f"agent {pid}: {script}")
        (self.project.out / f"asking-{pid}").unlink()
        (self.project.out / "new-orders").write_text(script)
        (self.project.out / "new-orders").rename(self.project.out / f"orders-{pid}")

    def play_run(self, runner, pid, is_wild):
        """What the user has saved by the time that a run begins is promised to them."""
        self.promised |= self.findable()
        for _ in range(self.random.randint(1, 4) if is_wild else 0):
            if self.random.random() < 0.4:
                self.user_acts()
                continue
            deed = self.random.choice(AGENTS_DEEDS)
            # Pruning at once deletes the objects that another git is writing, as git's manual warns.
            self.order(pid, deed if self.mode == "checkout" else deed.replace(" --prune=now", ""))
            wait_for(lambda: (self.project.out / f"asking-{pid}").exists() or runner.poll() is not None)
            if runner.poll() is not None:
                return
        endings = ["finish", "finish", "finish", "answer failed; exit", "block", "kill"]
        if self.mode != "checkout":
            endings.append("touch poison; work; answer completed; exit")
        ending = self.random.choice(endings) if is_wild else "finish"
        if ending == "kill":
            self.note("kill")
            runner.kill()
            runner.wait()
        else:
            self.order(pid, f"rm -f poison; {ending}")

    def play_call(self, is_wild):
        project = self.project
        step = (
            self.random.randint(1, 200 if self.mode == "checkout" else 400)
            if is_wild and self.random.random() < 0.5
            else 0
        )
        self.note(f"call, with a kill at step {step}")
        project.patch(KILLER.format(step=step))
        runner = project.spawn("run", *MODES[self.mode], "--max-retries", "20")
        project.patch("")
        while runner.poll() is None:
            wait_for(lambda: runner.poll() is not None or list(project.out.glob("asking-*")))
            for asking in list(project.out.glob("asking-*"))[:1] if runner.poll() is None else ():
                self.play_run(runner, asking.name.partition("-")[2], is_wild)
        wait_for(lambda: not project.watchdogs())
        for asking in project.out.glob("asking-*"):
            asking.unlink()
        self.note(f"exit {runner.returncode}\n{project.said}")
        assert runner.returncode in (0, 3, -9)
        if "You have uncommitted versions of" in project.said:
            project.commit("as Ralph asks")
        return runner.returncode

    def findable(self):
        """The user's lines that are in a file, a kept copy, the index, the stash or a commit that a ref holds."""
        project = self.project
        paths = [*(project.path / name for name in USERS_FILES), *project.path.glob(".ralph-cache/jobs/*/kept/*")]
        paths += project.path.glob(".ralph-cache/jobs/*/artifacts/*.patch")
        texts = [path.read_text() for path in paths if path.is_file()]
        stashes = project.git("stash", "list", "--format=%H").split()
        texts.append(project.git("log", "-p", "-m", "--branches", "--glob=refs/ralph/*/us-*", *stashes))
        texts.append(project.git("diff", "--cached"))
        return {line for line in self.written if any(line in text for text in texts)}

    def verify(self):
        project = self.project
        assert self.promised - self.findable() == set()
        subjects = project.git("log", "--format=%s", "ralph/work").splitlines()
        everywhere = project.git("log", "--format=%s", "--branches").splitlines()
        for subject, branch in self.commits.items():
            assert subject in (subjects if branch == "ralph/work" else everywhere)
        assert sorted(subject.split()[1] for subject in subjects if subject.startswith("feat:")) == TASKS
        assert [project.git("show", f"ralph/work:{task}.txt") for task in TASKS] == TASKS
        assert project.git("show", "ralph/work:prd.json").count('"passes": true') == len(TASKS)
        assert project.git("status", "--porcelain", "--", "prd.json", "US-*") == ""
        self.verify_untouched()
        if self.mode != "checkout":
            tips.assert_all_were_accepted(project)
        assert (project.git("for-each-ref", "refs/ralph/*/us-*"), project.worktrees) == ("", [])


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
