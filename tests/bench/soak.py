"""The long forms of the tests that kill Ralph. Each job must come out whole.

Usage: soak.py [NAME...]
  sweep    a kill at every state write and process start
  kills    kills at random instants, during recovery too
  rework   a kill at every step of redo, revert and edit
  accept   a kill at every step of the acceptance run and its gap
  sharing  an agent's and a user's git commands, mixed with kills
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import crashes
import reworking
from harness import Project
from sharing import MODES, play
from test_acceptance import kill_again_and_again

RANDOM_KILLS = 300
SHARING_SEEDS = range(210)


def in_new_folder(function, *arguments):
    with tempfile.TemporaryDirectory() as top:
        return function(Path(top, "top"), *arguments)


def on_all_cores(function, argument_lists):
    with ProcessPoolExecutor() as pool:
        return [job.result() for job in [pool.submit(in_new_folder, function, *each) for each in argument_lists]]


def sweep():
    for mode in crashes.MODES:
        # With several slots the number of steps varies a little from job to job.
        steps = in_new_folder(crashes.count_steps, mode) + 10
        kills = sum(on_all_cores(crashes.kill_at, [(mode, step) for step in range(1, steps)]))
        assert kills > 80
        print(f"{kills} kills, one at each step, in the mode {mode}", flush=True)


def one_job(top, mode, delays):
    """Resumes and kills once per delay, so recovery is killed too. Returns how many kills hit a live runner."""
    project, kills = crashes.prepare(top), 0
    project.ralph("start", "--tasks", "prd.json", *crashes.MODES[mode])
    began = time.monotonic()
    try:
        for delay in delays:
            runner = project.spawn("resume")
            try:
                runner.wait(delay)
                break
            except subprocess.TimeoutExpired:
                runner.kill()
                kills += runner.wait() == -9
        seconds = time.monotonic() - began
        crashes.finish_and_verify(project, mode)
    except AssertionError:
        logs = (log.read_text() for log in sorted(project.out.glob("spawned-*")))
        print(f"Failed in the mode {mode} with kills after {delays}", *logs, sep="\n")
        raise
    finally:
        project.close()
    return kills, seconds


def kills():
    rng, hits, jobs = random.Random(1), 0, 0
    whole = {mode: in_new_folder(one_job, mode, [60])[1] for mode in crashes.MODES}

    def plan():
        mode = rng.choice(list(crashes.MODES))
        return mode, [round(rng.uniform(0.15, 1) * whole[mode], 3) for _ in range(rng.randint(1, 3))]

    while hits < RANDOM_KILLS:
        results = on_all_cores(one_job, [plan() for _ in range(20)])
        hits, jobs = hits + sum(count for count, _ in results), jobs + len(results)
    print(f"{hits} kills at random instants in {jobs} jobs", flush=True)


def rework():
    for command, mode in itertools.product(reworking.COMMANDS, reworking.MODES):
        steps = range(1, in_new_folder(reworking.count_steps, command, mode) + 1)
        assert all(on_all_cores(reworking.kill_at, [(command, mode, step) for step in steps]))
        print(f"{len(steps)} kills, one at each step of {command}, in the mode {mode}", flush=True)


def accept():
    with tempfile.TemporaryDirectory() as top:
        project = Project(top)
        project.init()
        kill_again_and_again(project, stride=1)
    print("A kill at each step of the acceptance run", flush=True)


def sharing():
    on_all_cores(play, [(seed, list(MODES)[seed % len(MODES)]) for seed in SHARING_SEEDS])
    print(f"{len(SHARING_SEEDS)} nights in a shared checkout", flush=True)


SOAKS = {each.__name__: each for each in (sweep, kills, rework, accept, sharing)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SOAKS:
        SOAKS[name]()
    print("Every task landed in exactly one commit, nothing of the user's was lost, and no process was left.")
