import pytest
from clis import serve


@pytest.fixture
def model(project):
    server = serve(project)
    yield server
    server.shutdown()
    server.server_close()
