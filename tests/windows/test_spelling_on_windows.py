"""Letter case and backslashes: one file has many names."""

import pytest
from harness import story
from on_windows import checked

RESPELLS = """
if (T, A) == ("US-1", "1"):
    for old, new in (("Src", "src"), ("Notes.txt", "notes.txt")):
        if os.path.exists(old):
            os.rename(old, "between")
            os.rename("between", new)
    {then}
finish()
"""
FILES = {"Src/a.py": "one\nmine\r\n", "Src/Other.py": "clean\n", "Src/mine.py": "untracked\n", "Notes.txt": "notes\n"}


def with_files_of_the_user(project):
    project.git("config", "core.autocrlf", "true")
    project.write("Src/a.py", "one\n")
    project.write("Src/Other.py", FILES["Src/Other.py"])
    project.prd(checked(1), checked(2))
    for name, text in FILES.items():
        project.write(name, text)


def committed(project):
    paths = set(project.git("ls-tree", "-r", "--name-only", "ralph/work").split())
    return paths - {"prd.json", "progress.txt", "US-1.txt", "US-2.txt"}


def test_a_change_of_letter_case_is_parked_and_taken_up_again_without_loss(project):
    with_files_of_the_user(project)
    project.agent(RESPELLS.format(then="block()"))
    project.ralph("run", status=3)
    assert "is parked" in project.summary
    assert {name: project.read(name) for name in FILES} == FILES
    project.ralph("resume")
    assert {name: project.read(name) for name in FILES} == FILES
    assert committed(project) == {"src/a.py", "src/Other.py"}


def test_a_change_of_letter_case_lands_from_a_slot(project):
    project.write("Src/a.py", "one\n")
    project.prd(checked(1))
    project.write("Src/mine.py", "untracked\n")
    project.agent(RESPELLS.format(then='write("src/a.py", b"two\\n")'))
    project.ralph("run", "--parallel", 2)
    assert committed(project) == {"src/a.py"}
    assert (project.read("src/a.py"), project.read("src/mine.py")) == ("two\n", "untracked\n")
    assert project.git("status", "--porcelain").lower() == "?? src/mine.py"  # Wine keeps a folder's old case


@pytest.mark.parametrize("spelling", [r".\config", r"CONFIG\A.txt", r"{project}\config"])
def test_a_protected_path_may_be_spelled_as_windows_does(project, spelling):
    project.write("config/a.txt", "old")
    project.prd(checked(1))
    project.agent('A == "1" and write("config/a.txt"); finish()')
    project.ralph("run", "--protect", spelling.format(project=project.path))
    assert project.read("config/a.txt") == "old"
    assert "config/a.txt: this path is protected" in project.prompt("US-1", 2)


@pytest.mark.parametrize(
    ("name", "command", "failing"),
    [
        ("scripts/check.py", r"python.exe Scripts\Check.py", "raise SystemExit(1)"),
        ("scripts/Run-Tests.cmd", r"call .\scripts\Run-Tests.cmd", "exit /b 1"),
    ],
)
def test_the_script_of_a_check_is_guarded_however_it_is_spelled(project, name, command, failing):
    project.write(name, failing)
    project.prd(story(1, validateCommands=[command]))
    project.agent(f'write("{name}", b"\\r\\n"); finish()')
    project.ralph("run", "--shell", "cmd", "--max-retries", 0, status=1)
    assert project.ticks() == [False]
    assert name in project.summary
