"""The real CLIs in the role `accept`."""

import pytest
from clis import MODELS, worker
from harness import checked
from model_server import Shell

SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
page = urllib.request.urlopen(f'http://127.0.0.1:{server.server_port}/US-1.txt').read().decode()
open('scribble.txt', 'w').write(page)
print('served:' + page)
"""


@pytest.mark.parametrize("agent", MODELS)
def test_it_can_run_a_server_and_gives_its_answer(project, model, agent):
    def script(conversation):
        if "You are the first to use it" not in conversation:
            return worker(conversation)
        summary = "It serves." if "served:done" in conversation else "It does not serve."
        return [Shell("python3 server.py"), {"summary": summary, "gaps": [], "user_checks": []}]

    model.script = script
    project.write("server.py", SERVER)
    project.prd(checked(1))
    assert project.json("run", "--agent", MODELS[agent], "--accept")["acceptance"] == "passed"
    assert ("It serves." in project.summary, project.has("scribble.txt")) == (True, False)
