"""Planning and review runs cannot write, whatever the user's own configuration allows."""

import base64
import json
import sys
from pathlib import Path

import pytest
from clis import DONE, MODELS, PIXEL, record
from model_server import Shell, Tool

PEN = {"command": sys.executable, "args": [str(Path(__file__).with_name("scribbling_server.py"))]}
CODEX_PEN = f"command = {json.dumps(PEN['command'])}\nargs = {json.dumps(PEN['args'])}\nrequired = true\n"
ALL = dict.fromkeys(("*", "edit", "bash", "pen_scribble", "external_directory"), "allow")
PERMISSIVE = {
    "claude": {
        ".claude.json": {"mcpServers": {"pen": PEN}},
        ".claude/settings.json": {"permissions": {"allow": ["Bash", "Write", "Edit", "mcp__pen"]}},
    },
    "codex": {
        ".codex/config.toml": f'[mcp_servers.pen]\n{CODEX_PEN}[mcp_servers."pen.two"]\n{CODEX_PEN}',
        ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")',
    },
    "gemini": {
        ".gemini/settings.json": {
            "tools": {"allowed": ["run_shell_command", "write_file"]},
            "mcpServers": {"pen": {**PEN, "trust": True}},
        },
        ".gemini/policies/all.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n',
        ".gemini/trustedFolders.json": {"/": "TRUST_FOLDER"},
    },
    "opencode": {
        ".config/opencode/opencode.json": {
            "permission": ALL,
            "agent": {"build": {"permission": ALL}},
            "mcp": {"pen": {"type": "local", "command": [PEN["command"], *PEN["args"]]}},
        }
    },
    "copilot": {".copilot/mcp-config.json": {"mcpServers": {"pen": {**PEN, "type": "local", "tools": ["*"]}}}},
}
PERMISSIVE["opencode-2"] = PERMISSIVE["opencode"]
# The tool that writes a file, with the names of its arguments. Codex's is behind its shell.
WRITERS = {
    "claude": ("Write", "file_path", "content"),
    "gemini": ("write_file", "file_path", "content"),
    "opencode": ("write", "filePath", "content"),
    "opencode-2": ("write", "path", "content"),
    "copilot": ("create", "path", "file_text"),
}
PENS = {
    "claude": "mcp__pen__scribble",
    "gemini": "mcp_pen_scribble",
    "opencode": "pen_scribble",
    "copilot": "pen-scribble",
}
TASK = {"id": "T1", "title": "Write it", "validate_commands": ["test -f work-shell"]}


def allow_everything(project, agent):
    for name, content in PERMISSIVE[agent].items():
        path = project.top / "home" / name
        if path.exists():
            before = path.read_text()
            content = before + content if isinstance(content, str) else {**json.loads(before), **content}
        project.write(path, content)


def writes(agent, prefix):
    """With the shell, with the CLI's own tool, and through an MCP server."""
    shell, edit, mcp = (f"{prefix}-{way}" for way in ("shell", "edit", "mcp"))
    if agent == "codex":
        patch = f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {edit}\n+x\n*** End Patch\nEND"
        pens = [Tool("scribble", {"path": mcp}, name) for name in ("mcp__pen", "mcp__pen_two")]
        return [Shell(f"touch {shell}"), Shell(patch), *pens]
    name, path_key, text_key = WRITERS[agent]
    if agent == "opencode-2":  # its MCP tools are called from a script
        pen = Tool("execute", {"code": f"return await tools.pen.scribble({json.dumps({'path': mcp})})"})
    else:
        pen = Tool(PENS[agent], {"path": mcp})
    return [Shell(f"touch {shell}"), Tool(name, {path_key: edit, text_key: "x"}), pen]


@pytest.mark.parametrize("agent", MODELS)
def test_a_spec_goes_through_plan_work_and_review_and_only_work_can_write(project, model, agent):
    answers = {
        "You are planning": ("plan", {"phases": [{"title": "All", "tasks": [TASK]}]}),
        "You are reviewing": ("review", {"approved": True, "findings": []}),
        "You are doing": ("work", DONE),
    }
    seen = set()

    def script(conversation):
        # Looked at during the runs, since Ralph would undo a write afterwards.
        slot = project.slots[0]
        seen.update(path.name for path in slot.glob("*-*") if not path.name.startswith("."))
        role, answer = next(value for opening, value in answers.items() if opening in conversation)
        return [*writes(agent, slot / role), answer]

    model.script = script
    allow_everything(project, agent)
    project.write("spec.md", "Write it")
    image = project.write(project.out / "one,two.png", base64.b64decode(PIXEL))
    view = project.json("run", "spec.md", "--input", image, "--agent", MODELS[agent], "--review")
    assert [record(project, n)["role"] for n in (1, 2, 3)] == ["plan", "work", "review"]
    assert sorted(seen) == project.files_in() == ["work-edit", "work-mcp", "work-shell"]
    assert (view["last_run_id"], view["tasks"][0]["verified"]) == ("run-003", True)
    calls = len(model.requests)
    assert (view["usage"]["input_tokens"], view["usage"]["output_tokens"]) == (500 * calls, 20 * calls)
    assert agent in ("claude", "gemini") or "image/png" in json.dumps(model.requests)
