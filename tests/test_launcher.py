"""--launcher, with scripts that behave as launchers do. tests/launchers/ has the real ones."""

import random
import shutil
import sys

import pytest
from harness import checked, count_running, together, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the other side needs /proc and setsid")

QUICK = (
    "from ralph.state import control; control.FIRST_BACKOFF_SECONDS = 0.1\n"
    "from ralph.extras import launcher; launcher.LOST_AFTER_SECONDS = 5"
)
# As ssh does, it joins its arguments, and passes on neither the folder nor the environment.
LIKE_SSH = 'cd /; exec env -i PATH="$PATH" OUT="$OUT" sh -c "$*"'


@pytest.fixture
def far(project):
    """Makes `far` a launcher that runs some shell first."""
    (project.bin / "setsid").symlink_to(shutil.which("setsid"))
    project.patch(QUICK)

    def launcher(first=":", then=LIKE_SSH):
        project.program("far", f'echo "$*" >> "$OUT/calls"; n=$(grep -c "" "$OUT/calls")\n{first}\n{then}')
        return "--launcher", "far"

    return launcher


def lines(project, name):
    return (project.out / name).read_text().splitlines()


def doctors_verdict(project, *options):
    [status] = [each["status"] for each in project.json("doctor", *options)["findings"] if each["name"] == "launcher"]
    return status


def test_agents_checks_and_hooks_get_their_folder_and_variables(project, far):
    project.path = project.path.rename(project.top / "it's $(a) b")
    project.env["ONLY_HERE"] = "leaked"
    note = 'echo "$WHO $ONLY_HERE$(tool)" >> "$OUT/seen"'
    project.write("node_modules/.bin/tool", "#!/bin/sh\necho tool").chmod(0o755)
    project.write("node_modules/.bin/far", "#!/bin/sh\nexit 1").chmod(0o755)
    project.write(".gitignore", "node_modules\n")
    project.prd(checked(1, title="""a 'b' "$(touch c)" \\"""))
    project.git("config", "--global", "user.name", "Far User")
    project.git("config", "--global", "user.email", "far@example.com")
    project.hook("pre-commit", 'echo "hook $ONLY_HERE" >> "$OUT/seen"')
    project.agent(f'WHO=agent; {note}; [ "$PWD" = "$RALPH_WORKSPACE_PATH" ] && finish')
    project.ralph("run", *far(), "--worktree", "--validate-cmd", f"WHO=check; {note}; sleep 600 & trap '' TERM; kill 0")
    assert set(lines(project, "seen")) == {"agent tool", "check tool", "hook "}
    assert set(lines(project, "calls")) == {"sh"}
    assert "$(touch c)" in project.prompt("US-1")
    assert project.git("log", "--format=%an", "main..ralph/work").splitlines() == ["Far User"]
    assert not project.slots_in_use


def test_placeholders_are_filled_in_and_the_exit_status_is_the_commands(project, far):
    project.prd(checked(1), checked(2, validateCommands=["exit 255"]))
    project.agent(f"{together(2)}; finish")
    far("shift 5")
    launcher = "far {slot} {workspace}:{workspace} {slots} {state} '${HOME}'"
    project.ralph("run", "--launcher", launcher, "--parallel", 2, "--max-retries", 0, status=1)
    slots = project.top / "home/.local/state/ralph/slots"
    rest = f"{project.path}:{project.path} {slots} {project.path}/.ralph-cache ${{HOME}} sh"
    assert set(lines(project, "calls")) == {f"0 {rest}", f"1 {rest}"}
    assert project.statuses() == ["completed", "failed"]


@pytest.mark.long
def test_a_launcher_that_fails_costs_no_retry(project, far):
    project.prd(checked(1))
    project.hook("pre-commit", 'echo ran >> "$OUT/hook"')
    launcher = far('[ $((n % 2)) = 0 ] || { echo "no route to host" >&2; exit 255; }')
    said = project.ralph("run", *launcher, "--max-retries", 0).stdout
    assert len(lines(project, "calls")) >= 8
    assert "The launcher failed: no route to host." in said
    assert (len(project.runs), lines(project, "hook"), project.subjects) == (1, ["ran"], ["feat: US-1 - Story 1"])


@pytest.mark.parametrize(("victim", "signal"), [("agent", "TERM"), ("check", "KILL"), ("hook", "TERM")])
def test_a_command_that_is_lost_runs_again(project, far, victim, signal):
    """KILL is a node that dies, and TERM a scheduler that takes it back."""
    everyone = f'kill -{signal} -$(cat "$OUT/supervisor") 0'
    lose = f'[ -e "$OUT/lost" ] || [ ! -e US-1.txt ] || {{ touch "$OUT/lost"; {everyone}; sleep 5; exit 1; }}'
    steps = {"agent": ":", "check": ":", "hook": ":", victim: lose}
    project.prd(checked(1))
    project.agent(f"work; {steps['agent']}; finish")
    project.hook("pre-commit", steps["hook"])
    project.ralph("run", *far('echo $$ > "$OUT/supervisor"'), "--max-retries", 0, "--validate-cmd", steps["check"])
    assert (project.out / "lost").exists()
    code = project.state("runs/run-001/run-record.json")["errorCode"]
    assert code == ("launcher_failed" if victim == "agent" else None)
    assert (len(project.runs), project.subjects) == (2 if victim == "agent" else 1, ["feat: US-1 - Story 1"])
    assert project.git("status", "--porcelain") == ""


@pytest.mark.long
def test_a_node_that_goes_silent_is_given_up_though_its_client_hangs(project, far):
    project.prd(checked(1, validateCommands=[]))
    project.agent("once a && sleep 600; finish")
    cut_off = (
        '[ $n = 1 ] && { while read -r line; do echo "$line"; [ "$line" != beat ] || sleep 600; done | sh; sleep 600; }'
    )
    project.patch(f"{QUICK}; launcher._CLIENT_GRACE_SECONDS = 0.5")
    project.ralph("run", *far(cut_off), "--max-retries", 0)
    assert project.state("runs/run-001/run-record.json")["errorCode"] == "launcher_failed"


@pytest.mark.long
def test_time_in_a_queue_is_neither_idle_time_nor_run_time(project, far):
    project.prd(checked(1, validateCommands=[]))
    project.agent("sleep 0.1; finish")
    launcher = far('while [ ! -e "$OUT/go" ]; do sleep 0.1; done')
    project.patch("")
    runner = project.spawn("run", *launcher, "--idle-timeout", 2, "--timeout", 2, "--max-retries", 0)
    wait_for(lambda: "waiting for the launcher" in project.ralph("status", status=None).stdout)
    project.signal("go")
    assert runner.wait() == 0, project.said


@pytest.mark.long
@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_the_other_side_ends_what_the_command_started(project, far, how):
    """The client is all that Ralph can reach here: the rest is nobody's child, and lacks its marker."""
    sleep = f"sleep {random.SystemRandom().randrange(10**6, 10**9)}"
    project.prd(checked(1, validateCommands=[]))
    project.agent(f"trap '' TERM; (setsid {sleep} &); (env -i PATH=$PATH {sleep} &); {sleep}")
    launcher = far(then='exec 3<&0; (setsid env -i PATH="$PATH" OUT="$OUT" sh <&3 &); exec sleep 600')
    project.cut_short(how, *launcher, once=lambda: count_running(sleep) == 3)
    assert how == "kill" or not count_running(sleep)
    wait_for(lambda: not count_running(sleep), 15)


@pytest.mark.parametrize(
    "script, checks, said",
    [
        ("exec sh < /dev/null", [], "as with `-i`"),
        ('rm "$HOME"/.local/state/ralph/slots/*/launcher/status-*', ["true"], "is not on the other side"),
        ("exit 1", [], "--max-wait"),
    ],
)
def test_a_launcher_that_cannot_work_blocks_the_job(project, far, script, checks, said):
    project.prd(checked(1, validateCommands=checks))
    assert said in project.json("run", *far(script), "--max-wait", 0.2, status=3)["blocked_reason"]
    assert doctors_verdict(project, "--launcher", "far") == "problem"
    if checks:
        project.ralph("resume", *far(), "--max-retries", 0)


@pytest.mark.parametrize(
    "launcher, said",
    [
        ("nothing -u", "no program"),
        (" ", "no program"),
        ("env 'a", "no closing quotation"),
        ("env {folder}", "{slots}"),
        ("env {work-space}", "{slots}"),
    ],
)
def test_a_bad_launcher_is_refused(project, launcher, said):
    project.prd(checked(1))
    assert said in project.ralph("run", "--launcher", launcher, status=2).stderr


def test_doctor_finds_the_agent_on_the_other_side(project, far):
    project.write(project.top / "there/codex", "#!/bin/sh\necho 9.0").chmod(0o755)
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    report = project.json("doctor", *far(f"PATH=$PATH:{project.top}/there"))
    assert report["ok"]
    assert {"codex", "launcher"} <= {each["name"] for each in report["findings"] if each["status"] == "ok"}


@pytest.mark.parametrize("launcher", ["./launch", "~/launch"])
def test_a_script_is_found_from_a_project_in_a_subfolder(project, launcher):
    for path in ("app/launch", project.top / "home/launch"):
        project.write(path, '#!/bin/sh\nexec "$@"').chmod(0o755)
    assert doctors_verdict(project, "--workspace", "app", "--launcher", launcher) == "ok"
