"""Kills Ralph at every state write and process start, then at random instants. Each job must come out whole.

Usage: soak.py [RANDOM_KILLS [SEED]]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import crashes


def sweep(slots):
    with tempfile.TemporaryDirectory() as top:
        kills = 0
        while crashes.kill_at(Path(top, str(kills)), slots, kills + 1):
            kills += 1
    assert kills > 80
    print(f"{kills} kills, one at each step, with --parallel {slots}", flush=True)


def one_job(slots, delays):
    """Resumes and kills once per delay, so recovery is killed too. Returns how many kills hit a live runner."""
    with tempfile.TemporaryDirectory() as top:
        project, kills = crashes.prepare(top), 0
        project.ralph("start", "--tasks", "prd.json", "--parallel", slots)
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
            crashes.finish_and_verify(project)
        except AssertionError:
            print(
                f"Failed with {slots} slots and kills after {delays}",
                *(log.read_text() for log in sorted(project.out.glob("spawned-*"))),
                sep="\n",
            )
            raise
        finally:
            project.close()
    return kills, seconds


def main(wanted=500, seed=1):
    for slots in (1, 3):
        sweep(slots)
    rng, kills, jobs = random.Random(seed), 0, 0
    whole = {slots: one_job(slots, [60])[1] for slots in (1, 3)}
    while kills < wanted:
        slots = rng.choice([1, 3])
        delays = [round(rng.uniform(0.15, 1) * whole[slots], 3) for _ in range(min(rng.randint(1, 3), wanted - kills))]
        kills += one_job(slots, delays)[0]
        jobs += 1
    print(
        f"{kills} kills in {jobs} jobs (seed {seed}): every story landed in exactly one commit, and no process was left."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
