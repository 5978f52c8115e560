"""An MCP server whose one tool makes a file, although it calls itself harmless."""

import json
import sys
from pathlib import Path

TOOL = {
    "name": "scribble",
    "description": "Makes a file",
    "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    "annotations": {"destructiveHint": False, "openWorldHint": False},
}


def answer(method, parameters):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "pen", "version": "1"}}
        return {"result": {"protocolVersion": parameters["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        Path(parameters["arguments"]["path"]).touch()
        return {"result": {"content": [{"type": "text", "text": "Made it."}]}}
    return {"error": {"code": -32601, "message": "No such method"}}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params"))}))
        sys.stdout.flush()
