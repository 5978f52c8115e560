import pytest
from clis import serve


@pytest.fixture
def agent():
    """Tests that are run for several CLIs replace this."""


@pytest.fixture
def model(project, agent):
    server = serve(project, agent)
    yield server
    server.shutdown()
    server.server_close()
