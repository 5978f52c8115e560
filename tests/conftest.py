import os
import shutil
import sys
import tempfile

import pytest
from harness import Project

sys.dont_write_bytecode = False  # or every worker compiles every test file at every start
pytest.register_assert_rewrite("crashes", "reworking", "sharing", "tips")


def pytest_configure():
    """The tests make and sync many small files, which is much quicker in memory."""
    memory = "/dev/shm"
    is_roomy = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 2**30
    if is_roomy and not os.statvfs(memory).f_flag & os.ST_NOEXEC:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", memory)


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


@pytest.fixture
def users_project():
    """One in which Ralph runs as an ordinary user, even if the tests run as root."""
    with tempfile.TemporaryDirectory() as top:  # only root can enter pytest's own folders
        project = Project(top)
        if os.geteuid() == 0:
            if not shutil.which("python3", path=os.defpath):
                pytest.skip("there is no Python that an ordinary user can run")
            project.as_ordinary_user()
        project.agent()
        project.init()
        yield project
        project.close()
