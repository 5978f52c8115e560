"""Replays a package's releases, each as a task, and shows what Ralph rejects of work that people wrote.

Usage: replay.py [NAME...]

The agent's first attempt declares nothing. If it is rejected, the second declares every file that changed. The releases
are downloaded into a temporary folder, and their tests and install scripts run on this machine.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent.parent
KEPT = {".git", ".gitignore", ".venv", "node_modules", ".ralph-cache", "prd.json", "progress.txt", "logs"}
IGNORED = ".venv\nnode_modules\n*.egg-info\n.nyc_output\n.tap\ncoverage\n"
# Where each is published, and its first and last release.
PACKAGES = {
    "cachetools": ("pypi", "4.0.0", "7.1.0"),
    "fastify-plugin": ("npm", "1.4.0", "6.0.1"),
    "jest-json-schema": ("npm", "2.0.0", "2.1.0"),
}
# Its other checks need a lock file and a history, which no release has. Its HTML report crashes a newer node.
OPTIONS = {"jest-json-schema": ("--no-detect", "--test-cmd", "jest --testResultsProcessor=")}


def call(*argv, folder=None):
    return subprocess.run(list(map(str, argv)), cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def numbers(version):
    return tuple(map(int, version.split(".")))


def releases(name):
    """By version: the address of its archive, and for npm its date."""
    registry, first, last = PACKAGES[name]
    if registry == "npm":
        about = json.load(urllib.request.urlopen(call("npm", "config", "get", "registry").strip() + name))
        found = {
            version: (each["dist"]["tarball"], about["time"][version]) for version, each in about["versions"].items()
        }
    else:
        index = f"https://pypi.org/simple/{name}/"
        links = re.findall(rf'href="([^"#]*{name}-([\d.]+)\.tar\.gz)', urllib.request.urlopen(index).read().decode())
        found = {version: (urllib.parse.urljoin(index, link), "") for link, version in links}
    wanted = [each for each in found if "-" not in each and numbers(first) <= numbers(each) <= numbers(last)]
    return {version: found[version] for version in sorted(wanted, key=numbers)}


def download(name, top):
    found = releases(name)
    for version, (address, date) in found.items():
        with tarfile.open(fileobj=urllib.request.urlopen(address), mode="r|gz") as archive:
            archive.extractall(top / "unpacked", filter="data")
        next((top / "unpacked").iterdir()).rename(top / version)
        (top / f"{version}.date").write_text(date)
    return list(found)


def become(release, project):
    """Makes the project that release, with the dependencies of its day."""
    manifest = project / "package.json"
    needed_before = dependencies(manifest)
    for path in (path for path in project.iterdir() if path.name not in KEPT):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    ignore = shutil.ignore_patterns(".gitignore", "*.egg-info")
    shutil.copytree(release, project, dirs_exist_ok=True, ignore=ignore, copy_function=shutil.copy)
    if manifest.exists() and dependencies(manifest) != needed_before:
        date = Path(f"{release}.date").read_text()
        shutil.rmtree(project / "node_modules", ignore_errors=True)
        options = ("--ignore-scripts", "--no-package-lock", "--no-audit", "--loglevel=error")
        if subprocess.run(["npm", "install", *options, f"--before={date}"], cwd=project).returncode:
            # One of them was published only later, or today's npm finds their peers at odds.
            call("npm", "install", *options, "--legacy-peer-deps", folder=project)
    if (project / ".venv").exists():
        [packages] = project.glob(".venv/lib/*/site-packages")
        (packages / "editable.pth").write_text(f"{project}/src\n{project}\n")


def dependencies(manifest):
    package = json.loads(manifest.read_text()) if manifest.exists() else {}
    return package.get("dependencies"), package.get("devDependencies")


def be_the_agent(top):
    project = Path.cwd()
    become(top / os.environ["RALPH_TASK_ID"], project)
    changed = call("git", "status", "--porcelain", "-uall", "--no-renames").splitlines()
    declared = ["\n".join(line[3:] for line in changed[start : start + 20]) for start in range(0, len(changed), 20)]
    answer = {
        "status": "completed",
        "summary": "Released.",
        "user_checks": declared * (os.environ["RALPH_ATTEMPT"] > "1"),
    }
    Path(os.environ["RALPH_OUTPUT_PATH"]).write_text(json.dumps(answer))


def replay(name, top):
    first, *later = download(name, top)
    project = top / "project"
    call("git", "init", "-q", project)
    if PACKAGES[name][0] == "pypi":
        call(sys.executable, "-m", "venv", project / ".venv")
        call(project / ".venv/bin/pip", "install", "-q", "pytest")
    become(top / first, project)
    (project / ".gitignore").write_text(IGNORED)
    stories = [{"id": version, "title": f"Release {version}", "dependsOn": []} for version in later]
    (project / "prd.json").write_text(json.dumps({"projectName": name, "userStories": stories}))
    call("git", "add", "-A", folder=project)
    call("git", "-c", "user.name=Replay", "-c", "user.email=replay@example.com", "commit", "-qm", first, folder=project)
    agent = f"{sys.executable} {Path(__file__).resolve()} --agent {top}"
    argv = [sys.executable, ROOT / "ralph", "run", "--json", "--agent-cmd", agent, "--max-retries", "1"]
    view = json.loads(subprocess.run([*argv, *OPTIONS.get(name, ())], cwd=project, stdout=subprocess.PIPE).stdout)
    show(name, view, suite_runs(project))


def suite_runs(project):
    """By task that landed at once: how often its suite ran whole, and how often its new tests ran on the old code."""
    [job] = project.glob(".ralph-cache/jobs/*")
    state, counts = json.loads((job / "tasks.json").read_text()), {}
    suite = "$ " + next(check["target"] for check in state["detectedChecks"] if re.search("test|jest", check["target"]))
    for task in (task for task in state["tasks"] if task["status"] == "completed" and task["attempts"] == 1):
        logs = [log for name in task["validations"] for log in job.glob(f"validations/{name}*.log")]
        lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
        headings = [before for before, line in zip(["", *lines], lines) if line == suite]
        on_old_code = headings.count("# New tests on the old code")
        counts[task["id"]] = len(headings) - on_old_code, on_old_code
    return counts


def show(name, view, runs):
    tasks, retries = view["tasks"], view["retry_counts"]
    figures = {
        "changes": len(tasks),
        "landed at once": sum(task["status"] == "completed" and not retries[task["id"]] for task in tasks),
        "landed once declared": sum(task["status"] == "completed" and retries[task["id"]] for task in tasks),
        "not landed": sum(task["status"] != "completed" for task in tasks),
        "proved": sum(task["proved"] for task in tasks),
    }
    print(f"\n{name}: {', '.join(f'{number} {what}' for what, number in figures.items())}")
    whole, on_old_code = zip(*runs.values())
    print(f"Runs of the suite for a task that landed at once: median {median(whole):g}, at most {max(whole)}.")
    print(f"Runs of its new tests on the old code: median {median(on_old_code):g}, at most {max(on_old_code)}.")
    for task in (task for task in tasks if task["flags"] or task["reason"] or retries[task["id"]]):
        print(f"- {task['id']}, {task['status']} after {retries[task['id']]} retries")
        print("\n".join(f"    {text[:400]}" for text in filter(None, [*task["flags"], task["reason"]])))
    print("\n".join(view["notices"]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--agent"]:
        be_the_agent(Path(sys.argv[2]))
    else:
        for package in sys.argv[1:] or PACKAGES:
            with tempfile.TemporaryDirectory() as folder:
                replay(package, Path(folder).resolve())
