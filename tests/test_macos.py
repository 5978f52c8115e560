"""What differs on a Mac, imitated so that it shows on Linux too."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from harness import ROOT, checked, is_running, story

ANY_CASE = """
import os
def in_any_case(call):
    def find(path, **options):
        if isinstance(path, (str, os.PathLike)):
            for name in ("/project", "/Docs", "/PRD.md"):
                path = os.fspath(path).replace(name.swapcase(), name)
        return call(path, **options)
    return find
os.stat, os.lstat = in_any_case(os.stat), in_any_case(os.lstat)
"""
FULL_SYNC = """
import fcntl, os
fcntl.F_FULLFSYNC, control, replace, flushed = 51, fcntl.fcntl, os.replace, set()
def flushing(descriptor, command, *more):
    if command != 51:
        return control(descriptor, command, *more)
    flushed.add(os.fstat(descriptor).st_ino)
    raise OSError(45, "Operation not supported")
def checking(new, old):
    print(os.path.basename(old), os.stat(new).st_ino in flushed, file=sys.stderr)
    flushed.clear()
    replace(new, old)
fcntl.fcntl, os.replace = flushing, checking
"""
# As agent CLIs do, this starts a shell in a session of its own. The shell leaves another behind.
DETACH = """python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)' sh -c"""
LOOP = """'while :; do sleep 1; done >/dev/null 2>&1 & echo $! >> "$OUT/{}"'"""
needs_lsof = pytest.mark.skipif(not shutil.which("lsof"), reason="lsof is not installed")


def use_ps(project, script):
    project.program("ps", script)
    project.patch(
        "from ralph.system.posix import processes; processes.GRACE_SECONDS = 0.3\n"
        f"processes.PROC, processes.PS, processes.LSOF = '/nonexistent', '{project.bin}/ps', {shutil.which('lsof')!r}"
    )


def hide_environments(project):
    """Also shows pid 1 as the parent of orphans, which on Linux another process may adopt."""
    orphan = subprocess.check_output("sleep 2 >/dev/null & echo $!", shell=True, text=True).strip()
    adopter = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", orphan]))
    ps, awk = shutil.which("ps"), shutil.which("awk")
    use_ps(
        project, f"""[ $1 = axeww ] && shift && set -- axww "$@"; {ps} "$@" | {awk} '$2 == {adopter} {{$2 = 1}} 1'"""
    )


def test_a_path_in_another_letter_case_is_the_same_file(project):
    project.patch(ANY_CASE)
    project.write("Docs/PRD.md", "# Shop\n\n- [ ] Add a cart\n")
    project.commit()
    project.ralph("run", "dOCS/prd.MD", "--workspace", "../PROJECT")
    assert "[x] Add a cart" in project.git("show", "HEAD:Docs/PRD.md")
    assert project.git("status", "--porcelain") == ""


def test_a_disk_that_minds_letter_case_gets_no_guess(project):
    project.prd(checked(1))
    if project.has("PRD.json"):
        pytest.skip("this disk ignores letter case")
    assert "PRD.json does not exist" in project.ralph("run", "PRD.json", status=2).stderr


@needs_lsof
@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_shells_that_hide_their_environment_are_ended_in_a_slot_but_never_the_users_own(project, options):
    hide_environments(project)
    project.path = project.path.rename(project.top / "café 1")
    project.prd(story(1))
    shells = ":" if options else f"mkdir web; (cd web; {DETACH} {LOOP.format('pids')}); {DETACH} {LOOP.format('pids')}"
    with project.during_a_run(*options, agent=f'{shells}; touch "$OUT/began"; await go; finish'):
        subprocess.run(f"{DETACH} {LOOP.format('users')}", shell=True, check=True, **project.as_account())
        looking = subprocess.Popen(["sleep", "600"], cwd=(project.slots_in_use or [project.path])[0])
    orphan = int((project.out / "users").read_text())
    alive = is_running(orphan), looking.poll() is None
    looking.kill()
    looking.wait()
    os.kill(orphan, 9)
    assert (alive, project.survivors) == ((True, True), [])
    assert options or len((project.out / "pids").read_text().split()) == 2


def test_a_runs_group_is_ended_where_ps_is_refused(project):
    use_ps(project, "")
    (project.bin / "ps").chmod(0o644)
    project.prd(checked(1))
    project.agent("""trap '' TERM; sleep 600 & echo $! >> "$OUT/pids"; finish""")
    project.ralph("run")
    assert (project.out / "pids").read_text()
    assert project.survivors == []


def test_a_check_gets_the_library_paths_that_sh_drops(project):
    value = "/opt/it's here/lib:$(touch oops)"
    project.program("apples-sh", 'unset DYLD_LIBRARY_PATH; exec sh "$@"')
    project.patch(
        f"import os; os.environ['DYLD_LIBRARY_PATH'] = {value!r}\n"
        f"from ralph.system.posix import programs; programs.SH = '{project.bin}/apples-sh'"
    )
    project.prd(checked(1))
    project.ralph("run", "--validate-cmd", 'echo "$DYLD_LIBRARY_PATH" > "$OUT/seen"')
    assert (project.out / "seen").read_text() == f"{value}\n"


def test_state_is_flushed_from_the_drives_cache_and_a_disk_that_refuses_does_no_harm(project):
    project.patch(FULL_SYNC)
    project.prd(checked(1))
    written = project.ralph("start", "prd.json").stderr.splitlines()
    assert ("tasks.json True" in written, "tasks.json False" in written) == (True, False)


def test_the_readmes_overnight_command_needs_no_bubblewrap(project):
    command = re.search(r"(?m)^ralph (run .*) --detach$", (ROOT / "README.md").read_text("utf-8"))[1]
    project.prd(checked(1))
    view = project.json(*shlex.split(command), "--agent", "custom-command", "--dry-run")
    assert [task["id"] for task in view["tasks"]] == ["US-1"]
