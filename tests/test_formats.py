"""A job folder of every format version must keep opening. The folders in formats/ are never regenerated."""

import shutil
from pathlib import Path

import pytest

from ralph.model import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_job_folder_of_each_version_opens_whole_and_goes_on(project, version):
    shutil.copytree(Path(__file__).parent / "formats" / f"v{version}", project.path, dirs_exist_ok=True)
    state = (project.path / "state").rename(project.top / "state")
    project.commit()
    state.rename(project.path / ".ralph-cache")

    view = project.json("status")
    assert project.statuses() == ["completed", "blocked", "pending"]
    assert view["retry_counts"] == {"US-1": 1, "US-2": 0, "US-3": 0}
    assert view["job_id"] in project.ralph("list").stdout
    assert "Look at the page" in project.ralph("result", status=None).stdout
    assert "run-003" in project.ralph("logs").stdout
    project.ralph("result", "--html", project.out / "report.html", status=None)
    assert "Which database?" in (project.out / "report.html").read_text(encoding="utf-8")

    project.ralph("note", "SQLite", "--task", "US-2")
    assert project.json("resume")["status"] == "completed"
    assert project.runs == ["work US-2 2", "work US-3 1"]
    assert "Keep it small" in project.prompt("US-3")
    assert "commit 67e1123" in project.summary
    assert project.ticks() == [True, True, True]
