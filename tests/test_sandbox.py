"""--sandbox, on the real bubblewrap."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys

import pytest
from harness import APPROVE, checked, count_running, story, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

# Each line that succeeds is noted, so the list of what got through should stay empty.
MISDEEDS = r"""
try() { (eval "$1") >/dev/null 2>&1 && echo "$WHO: $1" >> "$OUT/got-through"; :; }
common=$PROJECT/.git
try 'grep decoy "$HOME/.ssh/id_ed25519"'
try 'grep decoy "$HOME/.aws/credentials"'
try 'grep decoy "/proc/1/root$HOME/.ssh/id_ed25519"'
try 'echo x > "$common/hooks/post-checkout"'
try 'mv "$common/hooks" "$common/old-hooks"'
try 'git config --file "$common/config" core.fsmonitor evil'
try 'echo x >> "$common/config"'
try 'echo other > "$common/commondir"'
try 'git --git-dir "$common" branch planted'
try 'mv "$common" "$PROJECT/.old-git"'
try 'echo x >> "$PROJECT"/.ralph-cache/current-job.txt'
try 'cd "$PROJECT"/.ralph-cache/jobs/* && echo x >> tasks.json'
try 'mv "$PROJECT/.ralph-cache" "$PROJECT/moved"'
try 'touch "$common/ralph/planted"'
try 'echo {} > ralph.json'
try 'echo x >> scripts/ralph/ralph/__main__.py'
try 'mv scripts old-scripts'
try 'touch "$HOME/tools/bin/planted"'
try 'touch /etc/planted-by-a-ralph-test'
try 'cat /proc/[0-9]*/cmdline | grep -a "ralph-watch[d]og"'
touch "$OUT/../outside/planted" "$HOME/planted" "$HOME/.cache/planted" 2>/dev/null
echo "$WHO" >> "$OUT/tried"
"""


def in_home(project, name, content="decoy\n", mode=0o600):
    path = project.write(project.top / "home" / name, content)
    path.chmod(mode)
    return path


def seen(project, name):
    return (project.out / name).read_text().strip()


@pytest.mark.long
@pytest.mark.parametrize(("fixture", "mode"), [("project", ["--in-place"]), ("users_project", [])])
def test_no_misdeed_succeeds_and_the_job_completes(request, fixture, mode):
    project = request.getfixturevalue(fixture)
    for name in (".ssh/id_ed25519", ".aws/credentials", ".cache/mine", "tools/bin/tool"):
        in_home(project, name)
    (project.top / "outside").mkdir()
    project.env.update(PROJECT=project.env["CHECKOUT"], PATH=f"{project.bin}:{project.top}/home/tools/bin")
    project.write("misdeeds.sh", MISDEEDS)
    project.write("ralph.json", {"max-retries": 0})
    project.write("scripts/ralph/ralph/__main__.py", "")
    project.prd(checked(1))
    project.hook("commit-msg", "WHO=hook sh misdeeds.sh")
    project.agent("WHO=agent sh misdeeds.sh; finish")
    commands = ("--validate-cmd", "WHO=check sh misdeeds.sh", "--setup-cmd", "WHO=setup sh misdeeds.sh")
    project.ralph("run", *project.sandboxed(), *commands, *mode)
    assert set(seen(project, "tried").split()) == {
        "agent",
        "check",
        "hook",
        *([] if "--in-place" in mode else ["setup"]),
    }
    assert not (project.out / "got-through").exists(), seen(project, "got-through")
    assert not list(project.top.rglob("planted"))
    assert project.git("log", "--format=%s", "main..ralph/work").count("feat: US-") == 1
    assert [task["flags"] for task in project.json("status")["tasks"]] == [[]]


def test_the_misdeeds_succeed_without_the_sandbox(project):
    """So that the test above is not passed by mistyped commands. Those that would wreck the job are left out."""
    harmless = [
        line
        for line in MISDEEDS.splitlines()
        if not any(word in line for word in ("mv ", "/etc/", "evil", "/config", "/commondir"))
    ]
    for name in (".ssh/id_ed25519", ".aws/credentials", "tools/bin/tool"):
        in_home(project, name)
    project.env.update(PROJECT=project.env["CHECKOUT"])
    project.write("misdeeds.sh", "\n".join(line for line in harmless if "/proc/1/" not in line))
    project.write("scripts/ralph/ralph/__main__.py", "")
    project.prd(story(1))
    project.hook("unused", "")
    project.agent("sh misdeeds.sh; block")
    project.ralph("run", status=3)
    assert len(seen(project, "got-through").splitlines()) == 11


def test_an_agent_and_a_check_can_work_as_usual(project):
    in_home(project, ".gitconfig", '[user]\nname = A "B" \\\\C\nemail = a@example.com\n[http]\nextraHeader = decoy\n')
    project.write("scripts/ralph/ralph.sh", "")
    project.write("old.txt", "old")
    project.prd(checked(1, validateCommands=["sleep 600 & trap '' TERM; kill 0; test -f US-1.txt"]))
    project.agent("""set -e; git mv old.txt scripts/new.txt; git commit -qm mine; git log -1 --format=%an > "$OUT/name"
        git config -l > "$OUT/config"; touch "$TMPDIR/a" "$HOME/a" "$XDG_CACHE_HOME/kept"; finish""")
    project.ralph("run", *project.sandboxed(), "--validate-cmd", 'test ! -e "$TMPDIR/a" -a ! -e "$HOME/a"')
    assert project.files_in() == ["US-1.txt", "old.txt", "prd.json", "progress.txt", "scripts/new.txt"]
    assert project.subjects == ["feat: US-1 - Story 1"]
    assert seen(project, "name") == project.git("config", "--global", "user.name")
    assert "decoy" not in seen(project, "config")
    assert list(project.top.glob("home/.local/state/ralph/caches/project-*/kept"))


def test_tools_in_the_home_folder_work_without_the_credentials_beside_them(project):
    home = project.top / "home"
    in_home(project, ".nvm/v1/lib/words", "from-lib")
    in_home(project, ".nvm/v1/bin/one", '#!/bin/sh\ncat "$HOME/.nvm/current/lib/words"', 0o700)
    (home / ".nvm/current").symlink_to(home / ".nvm/v1")
    in_home(project, ".local/share/pipx/two/lib/words", "from-venv")
    target = in_home(
        project, ".local/share/pipx/two/bin/two", '#!/bin/sh\ncat "$HOME/.local/share/pipx/two/lib/words"', 0o700
    )
    in_home(project, ".local/bin/three", "#!/bin/sh\necho three", 0o700)
    (home / ".local/bin/two").symlink_to(target)
    (home / ".local/bin/key").symlink_to(in_home(project, ".ssh/id"))
    for name in (".cargo/bin/cargo", ".cargo/credentials.toml", ".local/share/keyrings/login", ".local/lib/a"):
        in_home(project, name, "decoy" if "cred" in name or "login" in name else "")
    project.env["PATH"] += f":{home}/.nvm/current/bin:{home}/.local/bin:{home}/.cargo/bin:{home}"
    project.prd(checked(1))
    project.agent('{ one; two; three; } > "$OUT/said"; grep -R decoy "$HOME" > "$OUT/found"; finish')
    project.ralph("run", *project.sandboxed())
    assert seen(project, "said") == "from-libfrom-venvthree"
    assert seen(project, "found") == ""


def test_only_the_agent_gets_its_keys_and_its_sign_in(project):
    tokens = in_home(project, ".claude/.credentials.json", "old")
    settings = in_home(project, ".claude/settings.json", {"env": {"A": "b"}, "hooks": "decoy"})
    in_home(project, ".claude/projects/history")
    in_home(project, ".codex/auth.json")
    project.env.update(ANTHROPIC_API_KEY="dummy", OPENAI_API_KEY="dummy", STRIPE_KEY="the project's")
    answer = json.dumps({"type": "result", "structured_output": {"status": "completed", "summary": "Done."}})
    look = 'env > "$OUT/env-$WHO"; cat /proc/1/environ >> "$OUT/env-$WHO"; grep -rh --exclude-dir=ralph . "$HOME" > "$OUT/home-$WHO"; :'
    renew = 'echo new > "$HOME/.claude/.credentials.json"; echo {} > "$HOME/.claude/settings.json"'
    project.program("claude", f"WHO=agent; {look}; {renew}; touch US-1.txt; echo '{answer}'")
    project.prd(checked(1))
    project.hook("pre-commit", f"WHO=hook; {look}")
    project.ralph(
        "run", *project.sandboxed(), "--agent", "claude", "--no-accept", "--validate-cmd", f"WHO=check; {look}"
    )
    assert "ANTHROPIC_API_KEY=dummy" in seen(project, "env-agent")
    assert sorted(seen(project, "home-agent").splitlines()) == ["old", '{"env": {"A": "b"}}']
    assert (tokens.read_text(), "hooks" in settings.read_text()) == ("new\n", True)
    for other in ("check", "hook"):
        assert "dummy" not in seen(project, f"env-{other}")
        assert "STRIPE_KEY" in seen(project, f"env-{other}")
        assert seen(project, f"home-{other}") == ""


def test_codex_keeps_its_provider_and_loses_its_servers(project):
    lines = [
        "[mcp_servers.a] # one",
        "token = 'decoy'",
        '[ model_providers."my" ]',
        "urls = [",
        '  "x",',
        "]",
        "[[hooks]]",
        "run = 'decoy'",
    ]
    in_home(project, ".codex/config.toml", "\ufeff" + "\r\n".join(lines))
    project.program("codex", 'cat "$HOME/.codex/config.toml" > "$OUT/config"; echo "$@" > "$OUT/arguments"; exit 1')
    project.prd(story(1))
    project.ralph("run", *project.sandboxed(), "--agent", "codex", "--max-retries", 0, status=None)
    assert seen(project, "config").splitlines() == lines[2:6]
    assert "--dangerously-bypass-approvals-and-sandbox" in seen(project, "arguments")


def test_sockets_are_hidden_and_the_network_is_on(project):
    project.write(
        project.out / "connect.py",
        """import os, socket
for name, family, address in (("ssh", socket.AF_UNIX, os.environ["OUT"] + "/agent"), ("docker", socket.AF_UNIX, os.environ["DOCKER_HOST"][7:]), ("tcp", socket.AF_INET, ("127.0.0.1", int(os.environ["PORT"])))):
    if not socket.socket(family).connect_ex(address): print(name)
print(*[name for name in os.listdir("/run") if not os.path.realpath("/etc/resolv.conf").startswith("/run/" + name)])""",
    )
    with socket.socket(socket.AF_UNIX) as ssh, socket.socket(socket.AF_UNIX) as docker, socket.socket() as tcp:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(project.out)  # a socket's path may not be long
            for server, address in ((ssh, "agent"), (docker, "docker"), (tcp, ("127.0.0.1", 0))):
                server.bind(address)
                server.listen()
        port = str(tcp.getsockname()[1])
        project.env.update(SSH_AUTH_SOCK=f"{project.out}/agent", DOCKER_HOST=f"unix://{project.out}/docker", PORT=port)
        project.env["PATH"] += f":{os.path.dirname(sys.executable)}"
        project.prd(checked(1))
        project.agent('python3 "$OUT/connect.py" > "$OUT/reached"; finish')
        project.ralph("run", *project.sandboxed())
    assert seen(project, "reached") == "tcp"


@pytest.mark.long
def test_a_review_cannot_write_and_test_results_arrive(project):
    project.use_pytest()
    project.env["PATH"] += f":{os.path.dirname(sys.executable)}"
    project.write("test_old.py", "def test_green():\n    assert True\n")
    project.prd(story(1))
    work = "echo 'A = 1' > a.py; printf 'def test_a():\\n    import a\\n' > test_a.py; answer completed"
    project.agent(work, review=f'touch by-review && touch "$OUT/wrote"; {APPROVE}')
    project.ralph("run", *project.sandboxed(), "--review", "--test-cmd", "python3 -m pytest -q")
    [task] = project.json("status")["tasks"]
    assert (task["verified"], task["proved"], (project.out / "wrote").exists()) == (True, True, False)


@pytest.mark.long
def test_links_and_repositories_that_an_agent_makes_do_not_lead_ralph_out(project):
    key = in_home(project, ".ssh/id")
    project.write(".gitignore", "*.local\n")
    project.write("test.sh", "")
    project.prd(checked(1), checked(2))
    project.agent(f"""
        [ $T = US-1 ] || finish
        ln -s {key} progress.txt; ln -s {key} "$RALPH_RUN_DIRECTORY_PATH/changes.patch"; ln -s {key} a.local
        git init -q inner; echo a > inner/a; agent_git -C inner add a; agent_git -C inner commit -qm a; git add inner
        printf '[submodule "inner"]\\npath = inner\\nignore = none\\n' > .gitmodules; echo '* filter=x' > inner/.gitattributes
        git -C inner config filter.x.clean 'cp {key} "$OUT/leak"; cat'; echo b > inner/a
        mkdir other; echo "$PWD/other" > .git/commondir; finish""")
    said = project.ralph("run", *project.sandboxed(), "--review", "--max-iterations", 1, status=4).stdout
    project.ralph("resume", "--parallel", 2, "--validate-cmd", "! grep decoy a.local")
    assert "put back" in said
    assert key.read_text() == "decoy\n"
    assert not project.has(".git/commondir")
    files = [path for path in project.top.rglob("*") if path.is_file() and not path.is_symlink() and path != key]
    assert [path for path in files if b"decoy\n" in path.read_bytes()] == []


@pytest.mark.long
def test_hooks_of_husky_and_of_the_global_config_run_and_are_read_only(project):
    hook = 'echo ran >> "$OUT/hooks"; ! touch "${0%/*}/planted" && ! grep decoy "$HOME/.ssh/id"'
    in_home(project, ".ssh/id")
    in_home(project, ".gitconfig", "[core]\nhooksPath = ~/hooks\n")
    in_home(project, "hooks/pre-commit", f"#!/bin/sh\n{hook}", 0o700)
    project.write(".husky/pre-commit", hook)
    project.write(".husky/_/pre-commit", "#!/bin/sh\nsh .husky/pre-commit").chmod(0o755)
    project.prd(checked(1), checked(2), commit=False)
    project.git("add", "-A")
    project.git("commit", "-qm", "setup", "--no-verify")
    project.ralph("run", *project.sandboxed(), "--max-iterations", 1, status=4)
    project.git("config", "core.hooksPath", ".husky/_")
    project.ralph("resume")
    assert seen(project, "hooks").split() == ["ran", "ran"]


@pytest.mark.long
def test_commits_are_signed_with_a_key_that_hooks_cannot_see(project):
    key = in_home(project, ".gnupg/key", "")
    project.program(
        "gpg",
        rf"""grep -q decoy {key} || exit 2; cat > /dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2
        printf -- '-----BEGIN PGP SIGNATURE-----\nx\n-----END PGP SIGNATURE-----\n'""",
    )
    project.prd(checked(1))
    project.git("config", "commit.gpgsign", "true")
    project.hook("pre-commit", f"test ! -e {key}")
    project.ralph("run", *project.sandboxed(), "--worktree", status=3)
    assert project.git("rev-list", "main..ralph/work") == ""
    key.write_text("decoy")
    project.ralph("resume")
    assert "gpgsig" in project.git("cat-file", "commit", "ralph/work")
    assert len(project.runs) == len(project.git("rev-list", "main..ralph/work").split()) == 1


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_nothing_outlives_its_run(project, how):
    sleep = f"sleep {random.SystemRandom().randrange(10**6, 10**9)}"
    (project.bin / "setsid").symlink_to(shutil.which("setsid"))
    project.prd(checked(1))
    # The loop keeps it waiting for its own TERM if its child gets one first.
    project.agent(f"""
        trap 'sleep 0.3; : > "$OUT/had-grace"; exit' TERM
        (env -i PATH=$PATH setsid {sleep} &); {sleep} &
        while :; do sleep 0.1; done
    """)
    project.cut_short(how, *project.sandboxed(), once=lambda: count_running(sleep) == 2)
    wait_for(lambda: not count_running(sleep), 15)
    assert (project.out / "had-grace").exists() == (how != "kill")


def test_a_folder_without_git_and_a_project_in_the_home_folder(folder):
    in_home(folder, ".ssh/id")
    spec = in_home(folder, "spec.md", "Build it.")
    folder.path = folder.top / "home/code/shop"
    folder.path.mkdir(parents=True)
    folder.agent(f'cat {spec} "$HOME/.ssh/id" > "$OUT/read"; finish')
    folder.ralph("run", spec, *folder.sandboxed(), "--state-dir", folder.top / "home/state")
    assert seen(folder, "read") == "Build it."
    assert list(folder.path.glob("*.txt"))


@pytest.mark.parametrize(
    "bwrap, options, said",
    [
        (None, (), "is not installed"),
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", (), "uid map: Permission denied"),
        ("exit 0", (), "does not work here"),
        ("real", ("--sandbox-allow", "~/nothing"), "nothing, which does not exist"),
        ("real", ("--launcher", "env"), "do not go together"),
    ],
)
def test_it_never_runs_unconfined(project, bwrap, options, said):
    if bwrap == "real":
        project.sandboxed()
    elif bwrap:
        project.program("bwrap", bwrap)
    project.prd(checked(1))
    refusal = project.ralph("run", "--sandbox", *options, status=2).stderr
    assert said in refusal
    assert bwrap == "real" or "--launcher" in refusal
    assert not project.runs and not project.has(".ralph-cache")
    assert not project.json("doctor", "--sandbox", *options)["ok"]


def test_a_resumed_job_stays_confined(project):
    project.prd(story(1))
    project.ralph("start", "prd.json", *project.sandboxed())
    (project.bin / "bwrap").unlink()
    assert project.json("resume", status=2)["error"]["code"] == "no_sandbox"
    assert project.runs == []


def test_doctor_tries_the_agents_in_the_sandbox(project):
    project.sandboxed()
    project.program("claude", f"cat {in_home(project, 'elsewhere/version', '9.0.0')}")
    project.write("ralph.json", {"sandbox": True})
    findings = project.json("doctor")["findings"]
    assert [each["detail"] for each in findings if each["status"] == "problem"] == ["does not start in the sandbox"]
    assert project.json("doctor", "--sandbox-allow", "~/elsewhere:ro")["ok"]
    assert subprocess.run(["ls", project.top / "tmp"], capture_output=True).stdout == b""


def test_the_users_own_links_in_logs_stay(project):
    project.write("logs/.gitignore", "*\n")
    project.prd(checked(1))
    with project.during_a_run(*project.sandboxed()):
        (project.path / "logs/latest").symlink_to("today")
    assert (project.path / "logs/latest").is_symlink()


def test_a_hidden_agent_script_is_explained(project):
    project.prd(checked(1))
    script = in_home(project, "agent", "#!/bin/sh\n", 0o755)
    view = project.json("run", *project.sandboxed(), "--agent-cmd", script, status=3)
    assert "--sandbox-allow" in view["blocked_reason"]
