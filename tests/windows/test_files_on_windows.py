"""Line ends, files that are open or read-only, names and paths that Windows does not take, and code pages."""

import _winapi
import json
import os
import stat
import time

import pytest
from harness import story
from on_windows import checked, wine_cannot

MINE = {
    "crlf.txt": b"one\r\nmine\r\n",
    "lf.txt": b"one\nmine\n",
    "mixed.txt": b"one\r\nmine\nend\r",
    "untracked ä.txt": b"\xff\xfen\x00\r\x00\n\x00",
    "notes/untracked.txt": b"a\nb\r\n",
}


@pytest.mark.parametrize("autocrlf", ["true", "input"])
@pytest.mark.parametrize("wipe", ['git("reset", "--hard"); git("clean", "-fd")', 'git("stash", "-u")'])
def test_the_users_files_stay_byte_for_byte(project, autocrlf, wipe):
    project.git("config", "core.autocrlf", autocrlf)
    for name in ("crlf.txt", "lf.txt", "mixed.txt"):
        project.write(name, "one\r\n")
    project.prd(checked(1))
    for name, content in MINE.items():
        project.write(name, content)
    project.git("add", "lf.txt")
    before = project.git("status", "--porcelain")
    project.agent(f"{wipe}; finish()")
    project.ralph("run")
    assert {name: (project.path / name).read_bytes() for name in MINE} == MINE
    assert project.git("status", "--porcelain") == before
    assert not set(MINE) & set(project.files_in())


def test_a_task_file_keeps_its_line_ends_and_parked_work_returns(project):
    project.git("config", "core.autocrlf", "true")
    prd = json.dumps({"branchName": "ralph/work", "userStories": [checked(1)]}, indent=2).replace("\n", "\r\n")
    project.write("prd.json", f"\ufeff{prd}")
    project.write("shop.txt", "one\r\n")
    project.commit()
    project.agent(r'write("shop.txt", b"one\r\ntwo\r\n"); block()')
    project.ralph("run", status=3)
    assert project.read("shop.txt") == "one\r\n"
    project.agent()
    project.ralph("resume")
    assert project.read("shop.txt") == "one\r\ntwo\r\n"
    assert project.git_bytes("show", "HEAD:shop.txt") == b"one\ntwo\n"
    assert project.read("prd.json") == "\ufeff" + prd.replace("false", "true")
    assert project.git("status", "--porcelain") == ""


def test_a_file_that_is_open_for_a_while_is_waited_for(project):
    project.prd(checked(1))
    with (
        project.during_a_run(agent='signal("began"); wait_for("go"); finish()') as runner,
        open(project.job / "tasks.json") as held,
    ):
        with pytest.raises(PermissionError):
            os.unlink(held.name)
        project.signal("go")
        time.sleep(5)
        assert runner.poll() is None
    assert project.ticks() == [True]


def test_files_that_stay_open_do_not_end_the_night(project):
    project.write("progress.txt", "")
    project.prd(checked(1))
    with open(project.path / "progress.txt"), open(project.path / "prd.json"):
        project.ralph("run")
    assert project.ticks() == [True]
    assert project.subjects == ["feat: US-1 - Story 1"]


def test_a_read_only_file_stays_and_one_of_a_blocked_task_is_put_away(project):
    project.prd(checked(1))
    project.write("mine.txt", "mine").chmod(stat.S_IREAD)
    project.agent('os.chmod("mine.txt", 0o666); os.unlink("mine.txt"); work(); os.chmod("US-1.txt", 0o444); block()')
    project.ralph("run", status=3)
    assert project.read("mine.txt") == "mine"
    assert not (project.path / "mine.txt").stat().st_mode & stat.S_IWRITE
    assert not project.has("US-1.txt")


@pytest.mark.parametrize("options", [("--in-place",), ("--worktree", "--parallel", 2)], ids=["in place", "slots"])
def test_ids_that_windows_forbids_as_file_names(project, options):
    ids = ["CON", "nul", "a:b?", "com1."]
    project.prd(*(story(number, id=name, validateCommands=["exit 0"]) for number, name in enumerate(ids)))
    project.agent('write(T.encode().hex()); block() if A == "1" and T == "CON" else answer()')
    project.ralph("run", *options, status=3)
    report = project.json("resume")
    assert [(task["id"], task["verified"]) for task in report["tasks"]] == [(name, True) for name in ids]
    assert "CON" in project.ralph("logs", "CON").stdout


@wine_cannot("show the limit on a path, and the git.exe built for it lacks Git for Windows' core.longpaths")
def test_a_path_of_over_260_characters(project):
    deep = "/".join(["a-rather-long-folder-name"] * 11)
    project.prd(checked(1))
    project.write(f"{deep}/mine.txt", "mine")
    project.agent(f'os.unlink("{deep}/mine.txt"); write("{deep}/new.txt"); finish()')
    project.ralph("run")
    assert project.read(f"{deep}/mine.txt") == "mine"
    assert f"{deep}/new.txt" in project.files_in()


@wine_cannot("make a junction")
def test_a_junction_among_the_dependencies_leads_into_the_slot(project):
    project.write(".gitignore", "node_modules\n")
    project.write("package.json", {})
    project.write("packages/shop/index.js", "old")
    project.prd(story(1, validateCommands=["python -c \"assert open('node_modules/shop/index.js').read() == 'new'\""]))
    (project.path / "node_modules").mkdir()
    _winapi.CreateJunction(str(project.path / "packages/shop"), str(project.path / "node_modules/shop"))
    project.agent('write("packages/shop/index.js", b"new"); answer()')
    project.ralph("run", "--worktree")
    assert project.read("packages/shop/index.js") == "old"


def test_text_outside_the_code_page_is_kept_and_json_stays_readable(project):
    title = "Größe 漢字 ✓"
    project.prd(checked(1, title=title))
    project.agent(r'sys.stdout.buffer.write("Größe".encode("cp850")); write("漢字.txt"); finish()')
    project.ralph("run")
    assert project.subjects == [f"feat: US-1 - {title}"]
    assert "漢字.txt" in project.files_in()
    assert title in project.prompt("US-1")
    assert title in project.summary
    assert project.json("status")["tasks"][0]["title"] == title
    assert "Story" not in project.ralph("result").stdout
    assert "Gr" in project.ralph("logs").stdout
