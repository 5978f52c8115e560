"""init, ralph.sh, progress.txt, the archive, prompt.md, convert, skills and doctor."""

import json
import re
import shutil
import subprocess

import pytest
from harness import ROOT, checked, story

PRD = "scripts/ralph/prd.json"


@pytest.mark.long
def test_a_vendored_copy_works_with_ralph_not_installed(project):
    project.ralph("init", "--vendor")
    project.prd(checked(1), checked(2), checked(3), name=PRD)
    del project.env["PYTHONPATH"]
    done = subprocess.run(
        ["./scripts/ralph/ralph.sh", "2"], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 4, done.stderr
    assert project.ticks(PRD) == [True, True, False]
    assert "python" in done.stdout.partition("Go on: ")[2]
    assert project.has("scripts/ralph/ralph/LICENSE")
    assert project.read("scripts/ralph/ralph.cmd").startswith("@echo off\r\n")
    assert project.git("status", "--porcelain") == ""


def test_init_keeps_the_users_files_and_names_an_old_loop(project):
    project.write("scripts/ralph/ralph.sh", "for i in 1 2 3; do amp; done")
    written = project.json("init")
    assert "still runs the old loop" in written["notices"][0]
    assert project.read("scripts/ralph/ralph.sh") == "for i in 1 2 3; do amp; done"


def test_prompt_md_is_guidance_unless_it_drives_the_old_loop(project):
    project.write("prompt.md", "Use tabs.")
    project.prd(story(1), story(2))
    project.ralph("run", "--max-iterations", 1, status=4)
    project.write("prompt.md", "Use tabs. Reply <promise>COMPLETE</promise>")
    assert "old shell loop" in project.ralph("run", "--dry-run").stdout
    assert "old shell loop" in project.ralph("run").stdout
    assert "Use tabs." in project.prompt("US-1")
    assert "Use tabs." not in project.prompt("US-2")


def test_progress_keeps_every_learning_and_a_short_patterns_section(project):
    project.write("progress.txt", "## Codebase Patterns\r\n- My own\r\n\r\n## Old entry\r\nkept\r\n")
    project.prd(*map(story, range(1, 5)))
    learnings = ", ".join(f'\\"$T fact {n}\\"' for n in range(8))
    project.agent(f'echo "printed by $T"; finish "\\"learnings\\": [{learnings}]"')
    project.ralph("run")
    patterns, log = project.read("progress.txt").split("## Old entry")
    assert (patterns.count("fact"), log.count("fact")) == (20, 32)
    assert "- My own" in patterns
    assert "US-4 fact 7" in patterns
    assert "printed by US-2" in project.read("logs/iteration-2.log")
    assert project.git("status", "--porcelain") == ""
    assert len(project.prompt("US-4")) == len(project.prompt("US-1"))


def test_a_new_branch_name_archives_the_previous_prd(project):
    project.prd(story(1), name=PRD, branch="ralph/first")
    project.ralph("run")
    project.prd(story(2), name=PRD, branch="ralph/second", commit=False)
    project.ralph("run")
    [archive] = (project.path / "scripts/ralph/archive").iterdir()
    assert re.fullmatch(r"\d{4}-\d\d-\d\d-first", archive.name)
    assert project.ticks(archive / "prd.json") == [True]
    assert "US-1" in project.read(archive / "progress.txt")
    assert "US-1" not in project.read("scripts/ralph/progress.txt")


def test_convert_reads_the_form_that_the_skill_teaches(folder):
    example = (ROOT / "ralph/assets/skills/prd.md").read_text().split("```markdown\n")[1].split("```")[0]
    folder.write("prd.md", example + "\n### US-003: Big\n" + "- [ ] more\n" * 11)
    assert "US-003 may be too big" in folder.ralph("convert", "prd.md").stdout
    prd = json.loads(folder.read("prd.json"))
    second = prd["userStories"][1]
    assert (prd["projectName"], prd["branchName"]) == ("Due dates", "ralph/due-dates")
    assert (second["dependsOn"], second["validateCommands"]) == (["US-001"], ["pytest -q tests/test_due_date_api.py"])
    assert (second["description"][:9], len(second["acceptanceCriteria"]), second["passes"]) == ("As a user", 1, False)
    assert "exists already" in folder.ralph("convert", "prd.md", status=2).stderr


def test_skills_are_installed_for_both_agents_and_existing_ones_kept(folder):
    mine = folder.write(".claude/skills/prd/SKILL.md", "mine")
    assert folder.json("skills", "--project")["kept"] == [str(mine)]
    folder.ralph("skills")
    for place in (".claude", ".agents"):
        for name in ("prd", "ralph"):
            assert (
                (folder.top / "home" / place / "skills" / name / "SKILL.md")
                .read_text()
                .startswith(f"---\nname: {name}\n")
            )


def test_doctor_gives_a_fix_for_each_problem(project):
    project.write("go.mod", "module x")
    project.program("codex", '[ "$1" = --version ] && echo codex 1.2')
    findings = project.json("doctor")["findings"]
    assert {("codex", "codex 1.2"), ("codex", "may not be signed in"), ("checks", "go test ./...")} <= {
        (finding["name"], finding["detail"]) for finding in findings
    }
    assert all(finding["fix"] for finding in findings if finding["status"] != "ok")
    project.env["CODEX_API_KEY"] = "dummy"
    assert "may not be signed in" not in project.ralph("doctor").stdout


def test_doctor_counts_a_custom_command_as_an_agent(project):
    assert project.json("doctor")["ok"]
    del project.env["RALPH_CUSTOM_AGENT_COMMAND"]
    assert not project.json("doctor")["ok"]
    project.write("ralph.json", {"agent-cmd": "my-agent"})
    assert project.json("doctor")["ok"]


def test_the_shell_can_be_chosen(project):
    project.prd(story(1, validateCommands=["[[ -f US-1.txt ]]"]))
    assert "--shell names `bash`" in project.ralph("run", "--shell", "bash", status=2).stderr
    (project.bin / "bash").symlink_to(shutil.which("bash"))
    project.write("ralph.json", {"shell": "bash"})
    found = {finding["name"]: finding["detail"] for finding in project.json("doctor")["findings"]}
    assert found["shell"].endswith("/bin/bash")
    assert project.json("run")["tasks"][0]["verified"]
