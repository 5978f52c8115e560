"""The MCP server, driven by the SDK's own client over stdio."""

import asyncio
import importlib.util
import sys

import pytest
from harness import checked

needs_sdk = pytest.mark.skipif(not importlib.util.find_spec("mcp"), reason="the mcp package needs Python 3.10")


def with_server(project, conversation):
    """Starts a server, holds the conversation, and closes the server."""
    from mcp import Client, StdioServerParameters

    async def session():
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "ralph", "mcp"], env=project.env, cwd=project.out
        )
        async with Client(server) as client:

            async def call(name, **arguments):
                reply = await client.call_tool(name, {"workspace_path": str(project.path), **arguments})
                return reply.content[0].text if reply.is_error else reply.structured_content

            return await conversation(call, client)

    return asyncio.run(session())


@pytest.mark.long
@needs_sdk
def test_a_job_outlives_its_server_and_is_steered_and_reworked_through_the_next(project):
    project.prd(checked(1), checked(2, dependsOn=["US-1"]))
    project.agent('await go; [ $T = US-1 ] || grep -q SQLite "$RALPH_PROMPT_PATH" || block; finish')

    async def begin(call, client):
        await assert_errors_are_sentences(project, call)
        await assert_replies_are_capped(project, call)
        started = await call("start_job", tasks_file="prd.json", validation_commands=["true"], max_retries_per_task=1)
        assert (started["status"], started["checks"]) == ("planned", ["true"])
        running = await call("resume_job", wait_seconds=0.2)
        assert "busy" in await call("resume_job")
        return running

    running = with_server(project, begin)
    assert (running["job_status"], running["next_action"]) == ("running", "wait")
    shown = project.json("status")
    assert (shown["job_id"], shown["runner_alive"]) == (running["job_id"], True)
    assert set(shown) <= set(running)
    project.signal("go")

    async def finish(call, client):
        assert_tools_are_typed((await client.list_tools()).tools)
        while (status := await call("get_status"))["runner_alive"]:
            await asyncio.sleep(0.2)
        assert (status["next_action"], status["blocked_reason"]) == ("unblock", "US-2: Which database?")
        await call("add_note", text="SQLite", task_id="US-2")
        resumed = await call("resume_job", wait_seconds=50, only=["US-2"])
        assert (resumed["status"], resumed["iterations"]) == ("completed", 1)
        assert await call("get_result") == project.json("result")
        [file] = (await call("get_diff", task_id="US-1"))["files"]
        assert (file["path"], file["patch"].splitlines()[-1]) == ("US-1.txt", "+US-1")
        assert (await call("revert_task", task_id="US-1"))["dependents"] == ["US-2"]
        assert (await call("redo_task", task_id="US-1", text="Once more"))["remaining_task_count"] == 1

    with_server(project, finish)


def assert_tools_are_typed(tools):
    assert len(tools) == 12
    assert all(tool.output_schema and tool.description for tool in tools)
    read_only = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only == {"get_status", "get_result", "get_diff", "list_jobs"}


async def assert_errors_are_sentences(project, call):
    assert "no_job" in await call("get_status")
    assert "workspace_path or state_dir" in await call("get_status", workspace_path=None)
    assert "bad_option" in await call("start_job", title="x", max_retries_per_task=-1)
    assert "validation_comands" in await call("start_job", title="x", validation_comands=["x"])
    project.write("issues.json", [{"number": 1, "title": "Bug", "body": "", "state": "OPEN"}])
    assert "no_sandbox" in await call("start_job", tasks_file="issues.json")
    assert (await call("start_job", tasks_file="issues.json", sandbox=False))["status"] == "planned"


async def assert_replies_are_capped(project, call):
    project.prd(*(checked(number, passes=number < 100) for number in range(120)), name="long.json")
    status = await call("start_job", tasks_file="long.json")
    assert (len(status["tasks"]), status["task_count"], status["tasks"][-1]["id"]) == (50, 120, "US-119")
    assert (await call("skip_task", task_id="US-100"))["remaining_task_count"] == 19
    assert (await call("stop_job"))["status"] == "planned"
    assert (await call("cancel_job"))["status"] == "cancelled"
    assert len((await call("list_jobs"))["jobs"]) == 2


def test_without_the_extra_one_sentence_says_what_to_install(folder):
    folder.launcher = [sys.executable, "-S", "-m", "ralph"]
    error = folder.ralph("mcp", status=2).stderr
    assert error.count("\n") == 1
    assert ("pip install 'mcp>=" if sys.version_info >= (3, 10) else "Python 3.10") in error
