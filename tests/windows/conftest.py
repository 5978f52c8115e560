import os

import pytest
from on_windows import GIT_FOLDER, WindowsProject

os.environ["PATH"] += f"{os.pathsep}{GIT_FOLDER}"  # Windows looks for a child in its parent's PATH


@pytest.fixture
def project(tmp_path):
    project = WindowsProject(tmp_path)
    yield project
    project.close()
    # Shown if the test has failed. Its files go when Wine does.
    for log in [*project.out.glob("spawned-*"), *project.path.glob(".ralph-cache/jobs/*/runs/*/*.log")]:
        print(log, ascii(log.read_text("utf-8", "replace")[-2000:]))
