"""Whole jobs through Slurm, podman and ssh."""

import random
import re
import shlex
import shutil
import time

import pytest
from beds import shell
from harness import NOBODY, ROOT, checked, count_running, together, wait_for


@pytest.mark.parametrize(
    "mode", [(), ("--in-place",), ("--worktree", "--parallel", 2)], ids=["slot", "in place", "two slots"]
)
def test_a_job_completes(launched, mode):
    project, launcher = launched
    note = 'echo "$WHO $SLURMD_NODENAME$container$SSH_CLIENT" >> "$OUT/places"'
    project.prd(checked(1), checked(2))
    project.hook("pre-commit", f"WHO=hook; {note}")
    project.agent(f"WHO=agent; {note}; [ $T$A != US-21 ] || {{ answer completed; exit; }}; finish")
    assert [each for each in project.json("doctor", *launcher)["findings"] if each["status"] == "problem"] == []
    view = project.json("run", *launcher, *mode, "--validate-cmd", f"WHO=check; {note}")
    assert (view["retry_counts"], view["notices"]) == ({"US-1": 0, "US-2": 1}, [])
    assert len(project.git("rev-list", "main..ralph/work").split()) == 2
    places = [line.split() for line in (project.out / "places").read_text().splitlines()]
    assert {who for who, *_ in places} == {"agent", "check", "hook"}
    assert all(place for _, *place in places)


@pytest.mark.parametrize("how", ["timeout", "cancel", "kill"])
def test_no_process_is_left(launched, how):
    project, launcher = launched
    sleep = f"sleep {random.SystemRandom().randrange(10**6, 10**9)}"
    (project.bin / "setsid").symlink_to(shutil.which("setsid"))
    project.prd(checked(1, validateCommands=[]))
    project.agent(f"trap '' TERM; (setsid {sleep} </dev/null >/dev/null 2>&1 &); {sleep} & {sleep}")
    project.cut_short(how, *launcher, once=lambda: count_running(sleep) == 3)
    assert how == "kill" or not count_running(sleep)
    wait_for(lambda: not count_running(sleep), 15)
    wait_for(lambda: not re.search("far-side|srun|podman.* run|conmon|ssh -F", shell("ps axww -o command=")), 15)
    if "SLURM_CONF" in project.env:
        wait_for(lambda: not shell("/usr/bin/squeue --noheader", env=project.env), 15)


def test_four_slots_use_both_nodes_and_finish_when_one_dies(project, slurm):
    project.prd(*(checked(n, dependsOn=[]) for n in range(1, 7)))
    project.agent(f'echo $SLURMD_NODENAME >> "$OUT/nodes"; {together(4)}; await go; finish')
    runner = project.spawn("run", "--launcher", slurm.use(project), "--parallel", 4, "--max-retries", 0)
    wait_for(lambda: len(list(project.out.glob("began-*"))) == 4)
    assert sorted((project.out / "nodes").read_text().split()) == ["n1", "n1", "n2", "n2"]
    slurm.switch_off("n2")
    project.signal("go")
    assert runner.wait(400) == 0, project.said
    assert "The launcher lost the command" in project.said
    assert len(project.subjects) == 6
    assert slurm.ask("squeue --noheader --states RUNNING,PENDING") == ""


def test_time_in_slurms_queue_is_not_idle_time_and_a_cancel_leaves_the_queue(project, slurm):
    launcher = slurm.use(project)
    blocker = slurm.ask("sbatch --parsable --exclusive --nodes 2 --chdir / --output /dev/null --wrap 'sleep 600'")
    wait_for(lambda: slurm.ask("squeue --noheader --format %T") == "RUNNING")
    project.prd(checked(1, validateCommands=[]))
    call = ("run", "--launcher", launcher, "--idle-timeout", 2, "--max-retries", 0)
    runner = project.spawn(*call)
    wait_for(lambda: "waiting for the launcher" in project.ralph("status", status=None).stdout)
    project.ralph("cancel")
    runner.wait()
    wait_for(lambda: slurm.ask("squeue --noheader --format %i") == blocker, 15)
    runner = project.spawn(*call)
    wait_for(lambda: "waiting for the launcher" in project.ralph("status", status=None).stdout)
    time.sleep(3)
    slurm.ask(f"scancel {blocker}")
    assert runner.wait(100) == 0, project.said


def test_a_cut_cable_ends_the_command_there_and_costs_no_retry(project, ssh):
    project.prd(checked(1, validateCommands=[]))
    project.agent("once a && sleep 987654; finish")
    runner = project.spawn("run", "--launcher", ssh.use(project), "--max-retries", 0)
    wait_for(lambda: count_running("sleep 987654"))
    shell("ip link set near down")
    try:
        wait_for(lambda: not count_running("sleep 987654"), 15)
    finally:
        shell("ip link set near up")
    assert runner.wait(100) == 0, project.said


@pytest.mark.parametrize("form", ["All of Ralph", "Only the commands"])
def test_the_container_recipes_in_the_manual(users_project, podman, form):
    project = users_project
    manual = (ROOT / "specs/confine.md").read_text().partition("## In a container")[2]
    containerfile, build = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:2]
    recipe = "".join(re.findall(r"```sh\n(.*?)```", manual.partition(f"### {form}")[2].partition("###")[0], re.DOTALL))
    project.path = project.path.rename(project.top / "home/project")
    project.write("Containerfile", containerfile)
    project.prd(checked(1), checked(2))
    podman.use(project)
    project.program("ralph", f'exec {shlex.join(project.launcher)} "$@"')
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    project.env["ANTHROPIC_API_KEY"] = "dummy"
    shell(build + recipe, **project.as_account())
    assert project.git("show", "ralph/work:US-2.txt") == f"podman {NOBODY}"
    assert {path.stat().st_uid for path in (project.top / "home").rglob("*")} == {NOBODY}
    assert {path.stat().st_nlink for path in project.path.glob(".git/objects/??/*")} == {1}
