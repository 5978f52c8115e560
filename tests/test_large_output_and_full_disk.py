"""Logs, large files, placeholders and a full disk."""

import json
import shutil
import subprocess

import pytest
from harness import checked, story

CAP = 200_000
SMALL_CAP = f"from ralph.system import logs; logs.MAX_LOG_BYTES = {CAP}; from ralph.agents import run; run.MAX_READABLE_LOG_BYTES = {CAP // 10}"
FLOOD = "echo the-start; for i in 1 2 3; do yes retrying | head -c 1000000; done; echo; echo the-end"
OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.mark.long
def test_logs_are_capped_and_keep_their_start_and_end(project):
    project.patch(SMALL_CAP)
    project.prd(story(1))
    project.agent(f"{FLOOD}; ({FLOOD}) >&2; finish")
    project.ralph("run", "--validate-cmd", FLOOD)
    logs = [
        project.job / name
        for name in ("runs/run-001/stdout.log", "runs/run-001/stderr.log", "validations/validation-001.log")
    ]
    for log, cap in {**dict.fromkeys(logs, CAP), project.path / "logs/iteration-1.log": CAP // 10}.items():
        text = log.read_text()
        assert (len(text) <= cap, "the-start" in text[:300], "the-end" in text[-100:], text.count("Ralph cut")) == (
            True,
            True,
            True,
            1,
        )
    assert project.json("result")["latest_validation"]["checks"][0]["outputTail"].endswith("the-end")


def test_a_log_is_cut_while_its_agent_runs_and_no_event_is_lost(project):
    project.patch(SMALL_CAP)
    project.prd(story(1))
    step = {
        "type": "step_finish",
        "part": {"reason": "tool", "cost": 0.001, "tokens": {"input": 1, "output": 1, "cache": {}}},
    }
    answer = {"type": "text", "part": {"text": json.dumps({"status": "completed", "summary": "Done."})}}
    (project.out / "end").write_text(
        f"{json.dumps(answer)}\n{json.dumps({**step, 'part': {**step['part'], 'reason': 'stop'}})}\n"
    )
    until_cut = 'until grep -q "Ralph cut" "$CHECKOUT"/.ralph-cache/jobs/*/runs/*/stdout.log; do sleep 0.05; done'
    project.program(
        "opencode",
        f"""[ $1 = run ] || exit 0; touch made; yes '{json.dumps(step)}' | head -n 9999; {until_cut}; cat "$OUT/end" """,
    )
    assert project.json("run", "--agent", "opencode", "--no-accept")["usage"]["output_tokens"] == 10_000


def test_a_new_file_over_50_mb_stays_out_of_the_commit_and_is_not_lost(project):
    project.prd(checked(1), checked(2))
    project.agent("""[ $T = US-1 ] && python3 -c 'open("dump.bin", "w").truncate(51 << 20)'; finish""")
    first, second = project.json("run")["tasks"]
    assert (first["flags"][0], second["flags"]) == ("Over 50 MB, and not committed: dump.bin.", [])
    assert "dump.bin" not in project.git("ls-files")
    assert (project.job / "artifacts/us-1-attempt-1/dump.bin").exists()


def test_a_file_that_a_later_attempt_shrinks_is_committed(project):
    project.prd(story(1))
    project.agent("""[ $A = 2 ] && { echo small > data.bin; finish; }
        work; python3 -c 'open("data.bin", "w").truncate(51 << 20)'; answer failed""")
    project.ralph("run")
    assert project.git("show", "HEAD:data.bin") == "small"


def test_a_sandboxs_placeholders_stay_out_and_real_empty_files_go_in(project):
    project.prd(checked(1), checked(2))
    project.agent("""[ $T = US-1 ] && { touch .bashrc HEAD objects .gitmodules; chmod 444 HEAD objects .gitmodules; }
        mkdir -p pkg; touch pkg/__init__.py .gitkeep; git add -A; finish""")
    first, second = project.json("run")["tasks"]
    assert (first["flags"][0].split(": ")[1], second["flags"]) == (".bashrc, .gitmodules, HEAD, objects.", [])
    assert project.git("ls-files").split() == [
        ".gitkeep",
        "US-1.txt",
        "US-2.txt",
        "pkg/__init__.py",
        "prd.json",
        "progress.txt",
    ]


def can_mount():
    return shutil.which("unshare") and not subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode


@pytest.mark.long
@pytest.mark.skipif(not can_mount(), reason="this machine allows no mount namespace")
@pytest.mark.parametrize("filler", ["before", "agent", "check", "hook"])
def test_a_full_disk_exits_4_says_so_and_costs_no_retry(project, filler):
    """The project is copied to a small disk of its own, which only this shell sees."""
    project.prd(checked(1))
    project.write("mine.txt", "mine\n")
    fill = '[ -e "$OUT/freed" ] || yes > "$OUT/disk/filler"'
    project.agent(f"{fill if filler == 'agent' else ':'}; finish")
    project.hook("pre-commit", f"{fill if filler == 'hook' else ':'}; true")
    check = f"{fill}; yes | head -c 9999 > out.tmp && rm out.tmp" if filler == "check" else "true"
    script = f"""{shutil.which("mount")} -t tmpfs -o size=4m tmpfs "$OUT/disk"; cp -R . "$OUT/disk/p"; cd "$OUT/disk/p"
        export XDG_STATE_HOME="$OUT/disk/state"
        {fill if filler == "before" else ":"}
        "$@" > "$OUT/first"; echo $? > "$OUT/status"; rm ../filler; touch "$OUT/freed"; "$@" > "$OUT/second"
        git log --format=%s; cat mine.txt"""
    (project.out / "disk").mkdir()
    argv = [
        shutil.which("unshare"),
        *OWN_MOUNTS[1:],
        "sh",
        "-c",
        script,
        "sh",
        *project.launcher,
        "run",
        "--json",
        "--validate-cmd",
        check,
    ]
    done = subprocess.run(argv, cwd=project.path, env=project.env, capture_output=True, text=True)
    first, second = (json.loads((project.out / name).read_text()) for name in ("first", "second"))
    assert "The disk is full" in first["error"]["message"]
    assert ((project.out / "status").read_text(), first["error"]["code"]) == ("4\n", "disk_full")
    assert (second["status"], second["retry_counts"], done.stdout) == (
        "completed",
        {"US-1": 0},
        "feat: US-1 - Story 1\nsetup\nmine\n",
    )


def test_the_work_of_registering_grows_linearly_with_tasks_that_have_dependencies(project):
    """Counted in function calls, which a busy machine does not change."""
    project.patch(
        "import atexit, cProfile, pstats; profile = cProfile.Profile(); profile.enable()\n"
        "atexit.register(lambda: print(pstats.Stats(profile).total_calls, file=sys.stderr))"
    )
    calls = []
    for count in (50, 200):
        project.prd(*(story(n, dependsOn=[f"US-{before}" for before in range(max(n - 3, 0), n)]) for n in range(count)))
        calls.append(int(project.ralph("start", "prd.json", "--state-dir", project.top / f"state-{count}").stderr))
    assert calls[1] < 4.2 * calls[0]
