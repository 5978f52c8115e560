"""Ralph's overhead. Where there is a baseline, it is measured in the same run. Linux only.

Usage: bench.py [NAME...]
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import PYTHON, ROOT, Project, story

AGENT = """echo "$RALPH_TASK_ID" > "$RALPH_TASK_ID.txt"
echo '{"status": "completed", "summary": "Done."}' > "$RALPH_OUTPUT_PATH" """
BARE_LOOP = """i=0; export RALPH_OUTPUT_PATH="$OUT/result.json"
while [ $i -lt "$1" ]; do
    i=$((i + 1)); RALPH_TASK_ID=US-$i sh -c "$2"; sh -c true; git add -A; git commit -qm "feat: US-$i"
done"""
# Run inside Ralph's process, so that the figures leave out its children.
OWN_USAGE = """import atexit, json, os, re, time
def report():
    peak = int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1024
    json.dump([time.process_time(), peak], open(os.environ['OUT'] + '/usage', 'w'))
atexit.register(report)"""


@contextmanager
def repository(stories, files=0, chained=False):
    with tempfile.TemporaryDirectory() as top:
        project = Project(top)
        project.init()
        for setting in (("user.name", "Bench"), ("user.email", "bench@example.com"), ("gc.auto", "0")):
            project.git("config", *setting)
        for number in range(files):
            # Dated back, as in a real checkout: git reads the content of any file that is as new as its index.
            os.utime(project.write(f"src/{number // 100}/{number}.txt", str(number)), (1e9, 1e9))
        needs = {number: {"dependsOn": [f"US-{number - 1}"]} for number in range(2, stories + 1) if chained}
        project.prd(*(story(number, **needs.get(number, {})) for number in range(1, stories + 1)))
        yield project


def timed(project, *argv):
    began = time.perf_counter()
    subprocess.run(list(map(str, argv)), cwd=project.path, env=project.env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def ralph(project, *options, agent=AGENT, check="true"):
    return timed(project, *project.launcher, "run", "--agent-cmd", agent, "--validate-cmd", check, *options)


def per_task(stories, repeats, files=0):
    """Milliseconds a task, start-up included, for Ralph and for the bare loop, taking turns."""
    ours, bare = [], []
    for _ in range(repeats):
        with repository(stories, files, chained=True) as project:
            ours.append(ralph(project))
        with repository(stories, files) as project:
            bare.append(timed(project, "sh", "-c", BARE_LOOP, "sh", stories, AGENT))
    return median(ours) * 1000 / stories, median(bare) * 1000 / stories


def row(name, figure, target="", met=False):
    print(f"| {name} | {figure} | {target} | {target and ('met' if met else 'MISSED')} |", flush=True)


def overhead():
    small, bare = per_task(30, 7)
    figure = f"{small:.0f} ms; bare loop {bare:.0f} ms; {small / bare:.2f}x"
    row("Time per task, 30 stories", figure, "12x", small <= 12 * bare)
    ours, bare = per_task(300, 1)
    figure = f"{ours:.0f} ms; {ours / small:.2f}x that at 30; bare loop {bare:.0f} ms"
    row("Time per task, 300 stories", figure, "1.5x", ours <= 1.5 * small)


def sandbox():
    """With and without it, taking turns."""

    def milliseconds(has_hook, *options, tasks=30):
        with repository(tasks, chained=True) as project:
            project.sandboxed()
            if has_hook:
                project.hook("pre-commit", "")
            return ralph(project, *options) * 1000 / tasks

    for name, has_hook in (("What `--sandbox` adds to a task", False), ("The same with a git hook", True)):
        pairs = [(milliseconds(has_hook), milliseconds(has_hook, "--sandbox")) for _ in range(7)]
        plain, confined = map(median, zip(*pairs))
        figure = f"{confined - plain:.0f} ms; {confined:.0f} ms with it, {plain:.0f} ms without"
        row(name, figure, "100 ms", confined - plain < 100)


def large():
    ours, bare = per_task(30, 1, files=50_000)
    row(
        "Time per task, 50,000 files",
        f"{ours:.0f} ms; bare loop {bare:.0f} ms; {ours / bare:.2f}x",
        "6x",
        ours <= 6 * bare,
    )


def status():
    with repository(30) as project:
        ralph(project)
        commands = ([*project.launcher, "status"], [*PYTHON, "-c", "import argparse, json, subprocess"])
        times = [[timed(project, *command) * 1000 for command in commands] for _ in range(61)]
    ours, bare = map(median, zip(*times))
    row(
        "`ralph status`, 30 stories",
        f"{ours:.0f} ms; bare imports {bare:.0f} ms; {ours / bare:.2f}x",
        "2x",
        ours <= 2 * bare,
    )


def own_usage(*options, claude="", **commands):
    with repository(1) as project:
        project.patch(OWN_USAGE)
        project.program("claude", claude)
        seconds = ralph(project, *options, **commands)
        usage = json.loads((project.out / "usage").read_text())
    return (*usage, seconds)


def memory():
    event = json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": "x" * 200}]}})
    answer = json.dumps({"type": "result", "structured_output": {"status": "completed", "summary": "Done."}})
    peaks = []
    for flood in (f"yes '{event}' | head -c 200000000", f"yes '{event}' | tr -d '\\n' | head -c 200000000"):
        cases = ({"agent": f"{flood}; {AGENT}"}, {"check": flood})
        peaks += [own_usage(**case)[1] for case in cases]
        streaming = f"{flood}; echo; touch made; echo '{answer}'"
        peaks.append(own_usage("--agent", "claude", "--no-accept", claude=streaming)[1])
    row(
        "Peak memory, 200 MB of output",
        f"{max(peaks):.0f} MB in the worst of {len(peaks)} cases",
        "40 MB",
        max(peaks) <= 40,
    )


def idle():
    shares = []
    for _ in range(3):
        (quick, _, short), (slow, _, long) = own_usage(), own_usage(agent=f"sleep 15; {AGENT}")
        shares.append(100 * (slow - quick) / (long - short))
    row("CPU while the agent is quiet", f"{median(shares):.2f}% of a core", "1%", median(shares) < 1)


def slow_job(tasks, slots, check="", agent=""):
    """Seconds, and runs of checks, with a 4 s agent, a 2 s shared check and a 0.2 s own check."""
    counting = 'echo >> "$OUT/checks"'
    with repository(1) as project:
        own = f"{counting}; sleep 0.2; test -f US-{{}}.txt"
        project.prd(*(story(number, validateCommands=[own.format(number)]) for number in range(1, tasks + 1)))
        commands = {"agent": f"sleep 4; {agent or ':'}; {AGENT}", "check": f"{counting}; sleep 2; {check or ':'}"}
        seconds = ralph(project, "--parallel", slots, **commands)
        return seconds, len((project.out / "checks").read_text())


def parallel():
    alone, _ = slow_job(16, 1)
    together, runs = map(median, zip(*(slow_job(16, 8) for _ in range(3))))
    figure = f"{together:.1f} s; one slot {alone:.1f} s; {alone / together:.2f}x"
    row("16 tasks, 8 slots", figure, "5x", alone / together > 5)
    row("Check runs for those", f"{runs}", "112", runs <= 112)


def scale():
    sizes = (16, 32, 64)
    seconds, runs = zip(*(slow_job(tasks, tasks // 2) for tasks in sizes))
    figure = f"{', '.join(map(str, runs))}, in {', '.join(f'{each:.0f}' for each in seconds)} s"
    row("Check runs for 16, 32 and 64 tasks, two a slot", figure, "linear", runs[-1] <= 1.1 * 4 * runs[0])


def failing():
    """The first attempt of one task in five breaks the shared check."""
    breaking = 'case $RALPH_TASK_ID/$RALPH_ATTEMPT in US-[38]/1|US-13/1) touch "$RALPH_TASK_ID.bad"; esac'
    agent = f'rm -f "$RALPH_TASK_ID.bad"; {breaking}'
    (alone, _), (together, runs) = (slow_job(16, slots, "! ls *.bad", agent) for slots in (1, 8))
    figure = f"{together:.1f} s and {runs} check runs; one slot {alone:.1f} s; {alone / together:.2f}x"
    row("16 tasks, 8 slots, one in five fails once", figure)


def slot():
    """Each agent notes when it starts. The first call makes the slot, and the second finds it."""
    with repository(6, chained=True) as project:
        project.write(".gitignore", "node_modules\n")
        project.commit()
        for number in range(50_000):
            project.write(f"node_modules/{number // 25}/{number}.js", "x" * 2000)
        os.sync()
        for name, numbers in (("first", (1, 2, 3)), ("second", (4, 5, 6))):
            began = time.time()
            argv = [*project.launcher, "run", "--max-iterations", "3", "--validate-cmd", "true", "--agent-cmd"]
            agent = f'touch "$OUT/$RALPH_TASK_ID"; {AGENT}'
            subprocess.run([*argv, agent], cwd=project.path, env=project.env, stdout=subprocess.DEVNULL)
            ended = time.time() - began
            first, second, last = ((project.out / f"US-{n}").stat().st_mtime - began for n in numbers)
            figure = f"first agent after {first:.1f} s; then {last - second:.1f} s a task; {ended - last:.1f} s to end"
            target = "4.8 s to start and end" if name == "second" else ""
            row(f"50,000 dependency files of 2 kB, {name} call", figure, target, first + ended - last < 4.8)


def prompt():
    with repository(300) as project:
        ralph(project)
        first, last = ((project.job / f"runs/run-{number:03d}/prompt.md").stat().st_size for number in (1, 300))
    row("Prompt of task 300", f"{last:,} bytes; task 1 {first:,}; {last / first:.3f}x", "1.1x", last <= 1.1 * first)


def page():
    """One task in a hundred also writes 20 MB."""
    writing = f'{shutil.which("seq")} 500 > "$RALPH_TASK_ID.py"'
    large = 'case $RALPH_TASK_ID in *00) for n in 1 2 3 4 5 6 7 8 9 0; do yes "$n $RALPH_TASK_ID" | head -c 2000000 > large$n; done; esac'
    with repository(300) as project:
        ralph(project, agent=f"{writing}; {large}; {AGENT}")
        seconds = timed(project, *project.launcher, "result", "--html", project.out / "report.html")
        megabytes = (project.out / "report.html").stat().st_size / 1e6
    row("The page of 300 tasks, three with a diff of 20 MB", f"{seconds:.1f} s; {megabytes:.1f} MB")


LOGGING_TEST = """import os
def test_{0}():
    print("{0}", file=open(os.environ["OUT"] + "/ran", "a"))
    import {0}
"""


def suite():
    """Each task adds a module and a test that needs it."""
    tasks = 10
    with repository(tasks) as project:
        project.use_pytest()
        project.write("old.py", "")
        project.write("test_old.py", LOGGING_TEST.format("old"))
        project.commit()
        names = [f"new{number}" for number in range(tasks)]
        project.edits(*({f"{name}.py": "X = 1", f"test_{name}.py": LOGGING_TEST.format(name)} for name in names))
        proved = sum(task["proved"] for task in project.json("run")["tasks"])
        ran = (project.out / "ran").read_text().split()
    figure = f"{ran.count('old')} runs of the suite, {ran.count(names[-1])} of the last new test; {proved} tasks proved"
    is_met = (ran.count("old"), ran.count(names[-1]), proved) == (tasks + 1, 2, tasks)
    row("Ten tasks that add a test each", figure, "11 (one is before the job), and 2", is_met)


REPORTER = """import sys
with open("report.xml", "w") as report:
    report.write("<testsuite>")
    for number in range(int(sys.argv[1])):
        failure = "<failure>" + "expected one thing and got another " * 20 + "</failure>" if number % 2 else ""
        name = f"test_the_total_includes_tax_and_shipping[case-{number}]"
        report.write(f'<testcase classname="tests.shop.test_cart_{number // 50}" name="{name}">{failure}</testcase>')
    report.write("</testsuite>")
"""


def results():
    """Half of the tests are red, and each task edits a test file, so that both mixed trees run too."""

    def measure(count):
        with repository(3) as project:
            project.write("tests/report.py", REPORTER)
            project.write(".gitignore", "report.xml\n")
            project.commit()
            project.patch(OWN_USAGE)
            options = ("--test-cmd", f"python3 tests/report.py {count}; false", "--test-report", "report.xml")
            ralph(project, *options, agent=f"echo >> tests/report.py; {AGENT}")
            size = (project.job / "runs/run-003/prompt.md").stat().st_size
            return json.loads((project.out / "usage").read_text())[1], size

    (_, small), (peak, size) = measure(100), measure(50_000)
    row("Peak memory, 50,000 results", f"{peak:.0f} MB", "100 MB", peak < 100)
    row(
        "Prompt, 50,000 results",
        f"{size:,} bytes; with 100, {small:,}; {size / small:.3f}x",
        "1.1x",
        size <= 1.1 * small,
    )


def limits():
    def load(content, name="prd.json"):
        with repository(1) as project:
            project.write(name, content)
            project.patch(OWN_USAGE)
            began = time.perf_counter()
            argv = [*project.launcher, "run", name, "--dry-run", "--agent-cmd", "true"]
            subprocess.run(argv, cwd=project.path, env=project.env, capture_output=True)
            return time.perf_counter() - began, json.loads((project.out / "usage").read_text())[1]

    def medians(*file):
        return tuple(map(median, zip(*(load(*file) for _ in range(7)))))

    def chain(count):
        return {"userStories": [story(number, dependsOn=[f"US-{number - 1}"][:number]) for number in range(count)]}

    too_much = (
        "[" * 200_000,
        " " * 11_000_000,
        json.dumps(chain(10_001)),
        json.dumps(chain(70_000)),
        "[" + "{}," * 3_000_000 + "{}]",
    )
    markdown = ("- [ ] a\n" * 200_000, "\n" * 9_000_000, "- [ ] " + "[" * 200_000)
    seconds, peak = map(max, zip(*map(medians, too_much), *(medians(text, "prd.md") for text in markdown)))
    row(
        "A file over the limits, or 200,000 brackets",
        f"{seconds:.2f} s and {peak:.0f} MB at worst",
        "1 s, 100 MB",
        seconds < 1 and peak < 100,
    )
    half, whole = medians(chain(5000))[0], medians(chain(10_000))[0]
    figure = f"{whole:.2f} s; 5,000 take {half:.2f} s; {whole / half:.1f}x"
    row("Loading 10,000 stories", figure, "2.5x (linear is 2x, quadratic 4x)", whole <= 2.5 * half)


_ALL = (
    overhead,
    sandbox,
    large,
    status,
    memory,
    idle,
    parallel,
    scale,
    failing,
    slot,
    prompt,
    page,
    suite,
    results,
    limits,
)
BENCHMARKS = {each.__name__: each for each in _ALL}

if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "compileall", "-q", str(ROOT / "ralph")], check=True)
    git = subprocess.run(["git", "--version"], capture_output=True, text=True).stdout.strip()
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {git}\n"
    )
    print("| Benchmark | Result | Target | |\n|---|---|---|---|")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
