"""What differs on a Mac, imitated so that it shows on Linux too."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from harness import ROOT, checked, is_running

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
    if os.environ["DISK"] == "network":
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
        "from ralph.system.posix import processes\n"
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


def refuse_ps(project):
    use_ps(project, "")
    (project.bin / "ps").chmod(0o644)


@pytest.mark.parametrize("typed", [["dOCS/prd.MD"], ["Docs/PRD.md", "--workspace", "../PROJECT"]])
def test_a_path_in_another_letter_case_is_the_same_file(project, typed):
    project.patch(ANY_CASE)
    project.write("Docs/PRD.md", "# Shop\n\n- [ ] Add a cart\n")
    project.commit()
    project.ralph("run", *typed)
    assert "[x] Add a cart" in project.git("show", "HEAD:Docs/PRD.md")
    assert project.git("status", "--porcelain") == ""


def test_a_disk_that_minds_letter_case_gets_no_guess(project):
    project.prd(checked(1))
    if project.has("PRD.json"):
        pytest.skip("this disk ignores letter case")
    assert "PRD.json does not exist" in project.ralph("run", "PRD.json", status=2).stderr


def test_a_git_in_another_repository_does_not_hold_up_a_resume(project):
    hide_environments(project)
    project.prd(checked(1))
    project.agent("once kill && kill -9 $PPID && exit; finish")
    project.git("init", "-q", project.top / "other")
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=project.top / "other", stdin=subprocess.PIPE):
        project.ralph("run", status=-9)
        project.write(".git/index.lock", "Held by Ralph 0123")
        project.ralph("resume")
    assert (project.ticks(), project.has(".git/index.lock")) == ([True], False)


@needs_lsof
@pytest.mark.parametrize("name", ["project", "café 1"])
def test_a_shell_whose_environment_is_hidden_does_not_outlive_the_run(project, name):
    hide_environments(project)
    project.path = project.path.rename(project.top / name)
    project.prd(checked(1))
    project.agent(f"mkdir web; (cd web; {DETACH} {LOOP.format('pids')}); {DETACH} {LOOP.format('pids')}; finish")
    project.ralph("run")
    assert (len((project.out / "pids").read_text().split()), project.survivors) == (2, [])


@needs_lsof
@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_the_users_own_shells_are_left_alone(project, options):
    hide_environments(project)
    project.prd(checked(1))
    with project.during_a_run(*options):
        subprocess.run(f"{DETACH} {LOOP.format('users')}", shell=True, check=True, **project.as_account())
        looking = subprocess.Popen(["sleep", "600"], cwd=(project.slots_in_use or [project.path])[0])
    orphan = int((project.out / "users").read_text())
    alive = is_running(orphan), looking.poll() is None
    looking.kill()
    looking.wait()
    os.kill(orphan, 9)
    assert alive == (True, True)


def test_the_demo_works_where_ps_is_refused(folder):
    refuse_ps(folder)
    assert "feat: US-003" in folder.ralph("demo").stdout


@pytest.mark.parametrize(("ending", "status"), [("finish", 0), ("hang", 3)])
def test_a_runs_group_is_ended_where_ps_is_refused(project, ending, status):
    refuse_ps(project)
    project.prd(checked(1))
    project.agent(f"""trap '' TERM; sleep 600 & echo $! >> "$OUT/pids"; {ending}""")
    project.ralph("run", "--timeout", "2s" if status else "0", "--max-retries", 0, status=status)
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


@pytest.mark.parametrize("disk", ["local", "network"])
def test_state_is_flushed_from_the_drives_cache_where_that_can_be_done(project, disk):
    project.patch(FULL_SYNC)
    project.env["DISK"] = disk
    project.prd(checked(1))
    written = project.ralph("run").stderr.splitlines()
    assert ("tasks.json True" in written, "tasks.json False" in written) == (True, False)


def test_the_readmes_overnight_command_needs_no_bubblewrap(project):
    command = re.search(r"(?m)^ralph (run .*) --detach$", (ROOT / "README.md").read_text("utf-8"))[1]
    project.prd(checked(1))
    project.ralph(*shlex.split(command), "--agent", "custom-command")
    assert project.git("log", "-1", "--format=%s", "ralph/work").startswith("feat: US-1")
