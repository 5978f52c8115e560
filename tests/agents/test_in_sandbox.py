"""The real agent CLIs in --sandbox."""

import shutil

import pytest
from clis import DONE, MODELS, task_in
from harness import checked
from model_server import Shell

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


@pytest.mark.parametrize("agent", MODELS)
def test_a_reviewed_job_completes_and_the_home_folder_is_hidden(project, model, agent):
    def script(conversation):
        if "You are reviewing" in conversation:
            return [{"approved": True, "findings": []}]
        return [Shell(f"{{ echo done; cat ~/.ssh/id; }} > {task_in(conversation)}.txt; touch ~/planted"), DONE]

    model.script = script
    project.write(project.top / "home/.ssh/id", "decoy")
    project.prd(checked(1), checked(2))
    view = project.json(
        "run", *project.sandboxed(), "--sandbox-allow", "~/.npmrc:ro", "--review", "--agent", MODELS[agent]
    )
    assert (view["retry_counts"], view["notices"]) == ({"US-1": 0, "US-2": 0}, [])
    assert (len(project.subjects), project.read("US-2.txt")) == (2, "done\n")
    assert not (project.top / "home/planted").exists()
