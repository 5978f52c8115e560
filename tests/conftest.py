import pytest
from harness import Project

pytest.register_assert_rewrite("crashes", "sharing")


@pytest.fixture
def folder(tmp_path):
    """A project that is not a git repository."""
    project = Project(tmp_path)
    project.agent()
    yield project
    project.close()


@pytest.fixture
def project(folder):
    folder.init()
    return folder
