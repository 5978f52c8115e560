"""A scripted model behind the Anthropic, OpenAI and Gemini streaming APIs, on loopback.

It keeps no conversation state: `script(conversation)` gives all of a run's steps, and the number of tool results
in the request says which one is due. So any number of CLIs can use it at once.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Shell(NamedTuple):
    command: str


class Tool(NamedTuple):
    name: str
    arguments: dict
    namespace: str = ""  # Codex's name for an MCP server


class Text(NamedTuple):
    text: str


class Refusal(NamedTuple):
    status: int
    kind: str
    headers: tuple = ()


def text_of(step):
    return step.text if isinstance(step, Text) else json.dumps(step)


def anthropic(request, step, turn):
    offered = {tool["name"] for tool in request.get("tools", [])}
    if isinstance(step, Shell):
        step = Tool(
            min(offered & {"Bash", "shell"}, default="bash"), {"command": step.command, "description": "A step"}
        )
    elif isinstance(step, dict) and "StructuredOutput" in offered:
        step = Tool("StructuredOutput", step)
    if isinstance(step, Tool):
        opening = {"type": "tool_use", "id": f"toolu_{turn}", "name": step.name, "input": {}}
        content, reason = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}, "tool_use"
    else:
        opening, content, reason = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": text_of(step)},
            "end_turn",
        )
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    yield "message_start", {"message": {**message, "usage": {"input_tokens": 500, "output_tokens": 0}}}
    yield "content_block_start", {"index": 0, "content_block": opening}
    yield "content_block_delta", {"index": 0, "delta": content}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}
    yield "message_stop", {}


def openai(request, step, turn):
    if isinstance(step, Shell):
        step = Tool("exec_command", {"cmd": step.command})
    if isinstance(step, Tool):
        item = {"type": "function_call", "name": step.name, "call_id": f"call_{turn}"}
        item.update(arguments=json.dumps(step.arguments), **({"namespace": step.namespace} if step.namespace else {}))
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": json.dumps(step)}]}
    usage = {"input_tokens": 500, "output_tokens": 20, "total_tokens": 520}
    yield "response.created", {"response": {"id": f"resp_{turn}"}}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": f"resp_{turn}", "usage": usage}}


def gemini(request, step, turn):
    if isinstance(step, Shell):
        step = Tool("run_shell_command", {"command": step.command})
    call = isinstance(step, Tool) and {"functionCall": {"name": step.name, "args": step.arguments}}
    candidate = {"content": {"role": "model", "parts": [call or {"text": json.dumps(step)}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 500, "candidatesTokenCount": 15, "thoughtsTokenCount": 5, "totalTokenCount": 520}
    yield None, {"candidates": [candidate], "usageMetadata": usage}


# Path, the API's events, and what marks a tool's result in a request.
APIS = (
    ("/v1/messages", anthropic, '"type": "tool_result"'),
    ("/v1/responses", openai, '"type": "function_call_output"'),
    (":streamGenerateContent", gemini, '"functionResponse": '),
)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, status, body, kind="application/json", headers=(), is_cut=False):
        self.send_response(status)
        for name, value in (("Content-Type", kind), ("Content-Length", len(body.encode())), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode()[: len(body) // 2 if is_cut else None])

    def do_GET(self):
        self.send(404, "{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = next((api for api in APIS if self.path.partition("?")[0].endswith(api[0])), None)
        if not api:
            return self.send(404, "{}")
        request = json.loads(body)
        conversation = json.dumps(request, ensure_ascii=False)
        self.server.requests.append(request)
        if refusal := self.server.refuse(api[1].__name__):
            error = {"type": "error", "error": {"type": refusal.kind, "message": "Refused by the mock"}}
            return self.send(refusal.status, json.dumps(error), headers=refusal.headers)
        steps, turn = self.server.script(conversation), conversation.count(api[2])
        events = api[1](request, steps[min(turn, len(steps) - 1)], turn)
        lines = (
            f"event: {name}\ndata: {json.dumps({'type': name, **data})}" if name else f"data: {json.dumps(data)}"
            for name, data in events
        )
        stream = "".join(f"{line}\n\n" for line in lines)
        return self.send(200, stream, "text/event-stream", self.server.headers, is_cut=self.server.drops_streams)


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = lambda conversation: [{}]
        self.refuse = lambda api: None
        self.headers = ()
        self.drops_streams = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        """Ralph ends CLIs in mid-request, on purpose."""
