import os
import tempfile
from pathlib import Path

import pytest
from beds import Podman, Slurm, Ssh


def serving(kind):
    assert os.environ.get("IS_ISOLATED"), "these tests mount over system files; run them with `make test-launchers`"
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        bed = kind(Path(folder))
        yield bed
        bed.close()


@pytest.fixture(scope="session")
def slurm():
    yield from serving(Slurm)


@pytest.fixture(scope="session")
def podman():
    yield from serving(Podman)


@pytest.fixture(scope="session")
def ssh():
    yield from serving(Ssh)


@pytest.fixture(params=["slurm", "podman", "ssh"])
def launched(request):
    """A project, and the options that run it through that launcher."""
    bed = request.getfixturevalue(request.param)
    project = request.getfixturevalue("users_project" if request.param == "podman" else "project")
    return project, ("--launcher", bed.use(project))
