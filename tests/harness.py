"""A project in a sealed HOME and PATH, with real git, driven through the real CLI. Only the agent is scripted."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import preloaded
from preloaded import ROOT

PYTHON = [sys.executable, "-S"]  # the core needs no site-packages, and starts sooner without
NOBODY = 65534
TOOLS = "git sh cat cp mv rm mkdir sleep touch grep env head tr yes chmod ls ln make true false"
# This is `-m pytest` without the garbage collector, which takes almost half the time of a short run.
QUICK_PYTEST = (
    "import gc, os, runpy, sys; gc.disable(); sys.path[0] = os.getcwd(); import pytest; gc.freeze();"
    "runpy.run_module('pytest', run_name='__main__', alter_sys=True)"
)

# Every scripted agent starts with this. $OUT is a folder outside the project, for what a test wants to see.
PRELUDE = r"""
T=$RALPH_TASK_ID A=$RALPH_ATTEMPT
echo "$RALPH_ROLE $T $A" >> "$OUT/runs"
cat > "$OUT/prompt-$RALPH_ROLE-$T-$A"
reply() { mkdir -p "$RALPH_RUN_DIRECTORY_PATH"; printf '%s' "$1" > "$RALPH_OUTPUT_PATH"; }
answer() { reply "{\"status\": \"$1\", \"summary\": \"Did $T.\"${2:+, $2}}"; }
work() { echo "$T" > "$T.txt"; }
finish() { work; answer completed "$1"; exit 0; }
block() { answer blocked '"blockers": ["Which database?"]'; exit 0; }
await() { while [ ! -e "$OUT/$1" ]; do sleep 0.1; done; }
hang() { sleep 600 & echo $! >> "$OUT/pids"; echo $$ >> "$OUT/pids"; touch "$OUT/hanging-$T"; wait; exit 1; }
agent_git() { git -c user.name=a -c user.email=a@example.com "$@"; }
agent_commit() { agent_git commit "$@"; }
once() { [ ! -e "$OUT/once-$1" ] && touch "$OUT/once-$1"; }
edit_json() { python3 -c "import json; d = json.load(open('$1')); s = d.get('userStories'); $2; json.dump(d, open('$1', 'w'))"; }
"""
APPROVE = """reply '{"approved": true, "findings": []}'"""
NO_GAPS = """reply '{"summary": "Tried it all.", "gaps": []}'"""
REJECT = """reply '{"approved": false, "findings": ["The feature is missing."]}'"""


def story(number, **fields):
    name = f"US-{number}"
    return {"id": name, "title": f"Story {number}", "description": f"{name} works", "passes": False, **fields}


def checked(number, **fields):
    """A story that `finish` makes pass."""
    return story(number, **{"validateCommands": [f"test -f US-{number}.txt"], **fields})


def together(count):
    """Agent script: none goes on until all of the first `count` have started."""
    numbers = " ".join(str(number) for number in range(1, count + 1))
    return f'touch "$OUT/began-$T"; for n in {numbers}; do await began-US-$n; done'


def wait_for(condition, seconds=300 if os.name == "nt" else 60):  # under Wine, each process takes long to start
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert began < deadline, "gave up waiting"
        time.sleep(max(0.02, 2 * (time.monotonic() - began)))  # a costly question is asked less often


def running(pids):
    columns = ["-o", "pid=", "-o", "stat="]  # BSD's ps takes all that follows an = for the heading
    listing = subprocess.run(["ps", *columns, "-p", ",".join(map(str, pids))], capture_output=True, text=True)
    return [line.split()[0] for line in listing.stdout.splitlines() if not line.split()[1].startswith("Z")]


def count_running(command):
    """For processes whose own pids mean nothing here. Each test gives its command a number of its own."""
    listing = subprocess.run(["ps", "axww", "-o", "command="], capture_output=True, text=True).stdout
    return listing.splitlines().count(command)


def is_running(pid):
    return bool(running([pid]))


class Project:
    def __init__(self, top, name="project"):
        self.top = Path(top).resolve()
        self.path, self.out, self.bin = self.top / name, self.top / "out", self.top / "bin"
        for folder in (self.path, self.out, self.bin, self.top / "home", self.top / "tmp"):
            folder.mkdir(parents=True)
        self.env = {
            **self.sealed_environment(),
            "OUT": str(self.out),
            "CHECKOUT": f"{self.out}/../{name}",  # spelled so that Ralph does not lead it into the slot
            "PYTHONPATH": str(ROOT),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.patch("")
        self.started = []
        self.account = {}

    def sealed_environment(self):
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.program("python3", f'exec {shlex.join(PYTHON)} "$@"')
        home, temporary = str(self.top / "home"), str(self.top / "tmp")
        return {"HOME": home, "PATH": str(self.bin), "TMPDIR": temporary, "LC_ALL": "C.UTF-8"}

    def as_ordinary_user(self):
        """For tests that run as root. That user cannot read root's Python, so they get the system's."""
        python = shutil.which("python3", path=os.defpath)
        self.account = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        self.program("python3", f'exec {python} -S "$@"')
        shutil.copytree(ROOT / "ralph", self.top / "site/ralph")
        self.env["PYTHONPATH"] = str(self.top / "site")
        self.launcher = [python, "-S", "-m", "ralph"]

    def as_account(self):
        """Arguments for Popen. What the test has written meanwhile becomes that user's."""
        if self.account:
            subprocess.run(["chown", "-hR", "--from=0", f"{NOBODY}:{NOBODY}", self.top], capture_output=True)
        return {"cwd": self.path, "env": self.env, **self.account}

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def agent(self, work="finish", review=APPROVE, plan=":", accept=NO_GAPS):
        script = self.top / "agent.sh"
        script.write_text(
            f"{PRELUDE}\ncase $RALPH_ROLE in\nwork)\n{work}\n;;\nreview)\n{review}\n;;\nplan)\n{plan}\n;;\naccept)\n{accept}\n;;\nesac\n"
        )
        self.env["RALPH_CUSTOM_AGENT_COMMAND"] = f"exec sh {shlex.quote(str(script))}"

    def edits(self, *steps, declared=(), evidence=()):
        """An agent whose Nth run writes the files of the Nth step, and deletes those that are None."""
        for number, files in enumerate(steps, 1):
            lines = []
            for index, (name, content) in enumerate(files.items()):
                copy, path = self.top / f"step-{number}-{index}", shlex.quote(name)
                copy.write_text(content or "")
                write = f"mkdir -p {shlex.quote(os.path.dirname(name) or '.')}; cat {copy} > {path}"
                lines.append(f"rm -f {path}" if content is None else write)
            (self.top / f"step-{number}.sh").write_text("\n".join(lines))
        entries = [{"criterion": number, "tests": tests} for number, tests in enumerate(evidence, 1)]
        checks = shlex.quote(json.dumps({"user_checks": list(declared), "evidence": entries})[1:-1])
        self.agent(f'sh "{self.top}/step-$(grep -c ^work "$OUT/runs").sh"; answer completed {checks}')

    def sandboxed(self):
        """The options for that. The scripted agent is outside the project, as is what it leaves for the test."""
        (self.bin / "bwrap").symlink_to(shutil.which("bwrap"))
        return "--sandbox", "--sandbox-allow", self.out, "--sandbox-allow", f"{self.top}/agent.sh:ro"

    def without_acceptance(self):
        """For built-in agents whose stand-in or model cannot play that role."""
        self.write("ralph.json", {"accept": False})
        self.write(".git/info/exclude", "ralph.json\n")

    def use_pytest(self):
        python = shlex.quote(sys.executable)
        quickly = f'[ "$1 $2" = "-m pytest" ] && shift 2 && exec {python} -c {shlex.quote(QUICK_PYTEST)} "$@"'
        self.program("python3", f'{quickly}\nexec {python} "$@"')
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def patch(self, code):
        """Runs the CLI with some Python executed first, to shorten a constant or to kill it at a chosen step."""
        script = f"import sys\n{code}\nfrom ralph.cli.main import main\nsys.exit(main())"
        self.launcher = [*PYTHON, "-c", script] if code else [*PYTHON, "-m", "ralph"]
        self._patched = self.launcher, code

    def _start(self, arguments, stdout, stderr):
        launcher, code = self._patched
        arguments = list(map(str, arguments))
        if self.launcher is launcher and self.env.get("PYTHONPATH") == str(ROOT):
            child = preloaded.Process(code, arguments, self.path, self.env, stdout, stderr)
        else:
            with open(stdout, "ab") as output, open(stderr, "ab") as errors:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
                child = subprocess.Popen([*self.launcher, *arguments], **self.as_account(), **streams)
        self.started.append(child)
        return child

    def _call(self, arguments):
        with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
            status = self._start(arguments, stdout.name, stderr.name).wait(120)
            return subprocess.CompletedProcess(arguments, status, stdout.read().decode(), stderr.read().decode())

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, (str, bytes)) else json.dumps(content, indent=2, ensure_ascii=False)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def has(self, name):
        return (self.path / name).exists()

    def hook(self, name, script):
        self.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def git(self, *arguments):
        return self.git_bytes(*arguments).decode().rstrip("\n")

    def git_bytes(self, *arguments):
        identity = ["-c", "user.name=User", "-c", "user.email=user@example.com", "-c", "core.quotePath=false"]
        identity += ["-c", "maintenance.auto=false"]  # or each commit starts one more git
        done = subprocess.run(["git", *identity, *arguments], **self.as_account(), capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def init(self):
        self.git("init", "-q", "--template=", "--initial-branch=main")

    def commit(self, message="setup"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def prd(self, *stories, name="prd.json", branch="ralph/work", commit=True):
        self.write(name, {"projectName": "Shop", "branchName": branch, "userStories": list(stories)})
        if commit:
            self.commit()

    def ralph(self, *arguments, status=0):
        done = self._call(arguments)
        bugs = "".join(path.read_text() for path in (self.top / "tmp").glob("ralph-bug-*"))
        assert status in (None, done.returncode), (
            f"exit {done.returncode}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}\n{bugs}"
        )
        assert not bugs, bugs
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.ralph(*arguments, "--json", status=status).stdout)

    def spawn(self, *arguments):
        self._log = self.out / f"spawned-{len(list(self.out.glob('spawned-*')))}.log"
        self._log.touch()
        return self._start(arguments, self._log, self._log)

    @contextlib.contextmanager
    def during_a_run(self, *options, agent='touch "$OUT/began"; await go; finish', status=0):
        """The block runs once `began` exists, and ends by signalling `go`. Then the call must end with `status`."""
        if agent:
            self.agent(agent)
        runner = self.spawn("run", *options)
        self.wait_for("began")
        yield runner
        self.signal("go")
        assert runner.wait(100) == status, self.said

    def cut_short(self, how, *options, once):
        """Begins a run, and has it ended by "timeout", "cancel" or "kill" once that condition holds."""
        runner = self.spawn("run", *options, "--max-retries", 0, "--timeout", 4 if how == "timeout" else 0)
        wait_for(once)
        if how == "cancel":
            self.ralph("cancel")
        elif how == "kill":
            runner.kill()
        runner.wait()

    @property
    def said(self):
        """What the last spawned call has printed."""
        return self._log.read_text("utf-8", "replace")

    def wait_until_said(self, text):
        wait_for(lambda: text in self.said)

    def watchdogs(self):
        """Those of this project's runners, known by its temporary folder in their environment."""
        listing = subprocess.run(["ps", "axeww", "-o", "pid=", "-o", "command="], capture_output=True, text=True).stdout
        return [
            line.split()[0] for line in listing.splitlines() if "ralph-watchdog" in line and f"OUT={self.out}" in line
        ]

    @property
    def slots(self):
        """Their work trees."""
        return sorted(self.top.glob(f"home/.local/state/ralph/slots/*/[0-9]*/*/{self.path.name}"))

    @property
    def slots_in_use(self):
        """Between calls a slot has no git folder, and no copy of the user's files."""
        return [slot for slot in self.slots if (slot / ".git").exists()]

    def wait_for(self, name):
        wait_for((self.out / name).exists)

    def signal(self, name):
        (self.out / name).touch()

    @property
    def job(self):
        state = self.path / ".ralph-cache"
        return state / "jobs" / (state / "current-job.txt").read_text().strip()

    def state(self, name):
        return json.loads((self.job / name).read_bytes())

    @property
    def summary(self):
        return (self.job / "final-summary.md").read_text(encoding="utf-8")

    def page(self):
        self.ralph("result", "--html", self.out / "report.html")
        return (self.out / "report.html").read_text(encoding="utf-8")

    @property
    def runs(self):
        return (self.out / "runs").read_text().splitlines() if (self.out / "runs").exists() else []

    def prompt(self, task, attempt=1, role="work"):
        return (self.out / f"prompt-{role}-{task}-{attempt}").read_bytes().decode()

    @property
    def subjects(self):
        """Of the commits that are not on main, oldest first."""
        return self.git("log", "--reverse", "--format=%s", "main..HEAD").splitlines()

    def files_in(self, commit="HEAD"):
        return self.git("show", "--name-only", "--no-renames", "--format=", commit).splitlines()

    def ticks(self, name="prd.json"):
        return [entry["passes"] for entry in json.loads(self.read(name))["userStories"]]

    def statuses(self):
        return [task["status"] for task in self.json("status")["tasks"]]

    @property
    def survivors(self):
        pids = (self.out / "pids").read_text().split() if (self.out / "pids").exists() else []
        return running(pids) if pids else []

    def close(self):
        for child in self.started:
            if child.poll() is None:
                child.terminate()
            child.wait()
        if list(self.path.glob(".ralph-cache/jobs/*/runner.json")):
            if not self.account:
                self.patch("")
            self._call(["cancel"])

    def tree(self, left_out=(".git",)):
        """Every file outside those folders, with its content."""
        paths = (Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        return {path: path.read_bytes() for path in paths if not set(left_out).intersection(path.parts)}

    def checkout(self):
        """The user's branch, commit, index and files."""
        files = self.tree(left_out=(".git", ".ralph-cache"))
        return self.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"), self.git("ls-files", "--stage"), files
