"""As much of GitHub's API as the real gh needs for issues and pull requests. It listens on a Unix socket."""

import json
import re
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

HOST = "github.localhost"
OWNER = {"id": "U_1", "login": "shop"}
REPOSITORY = {
    "id": "R_1",
    "name": "shop",
    "url": f"http://{HOST}/shop/shop",
    "owner": OWNER,
    "hasIssuesEnabled": True,
    "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
}


def connection(nodes):
    return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


class GitHub:
    def __init__(self, issues):
        self.issues = issues
        self.pull_requests = []

    def answer(self, query, variables):
        name = re.search(r"(?:query|mutation) (\w+)", query)[1]
        return getattr(self, name, lambda variables: {})(variables)

    def IssueSearch(self, variables):
        label = re.search(r"label:(\S+)", variables["query"])[1]
        found = [each for each in reversed(self.issues) if label in each["labels"]]
        found = [each for each in found if "state:open" not in variables["query"] or each["state"] == "OPEN"]
        nodes = [{**each, "labels": connection([{"name": name} for name in each["labels"]])} for each in found]
        return {
            "repository": REPOSITORY,
            "search": {"issueCount": len(nodes), **connection(nodes[: variables["limit"]])},
        }

    def RepositoryInfo(self, variables):
        return {"repository": REPOSITORY}

    def PullRequestList(self, variables):
        return {"repository": {"pullRequests": connection(self.pull_requests)}}

    PullRequestForBranch = PullRequestList

    def PullRequestByNumber(self, variables):
        return {"repository": {"pullRequest": self.pull_requests[0]}}

    def rest(self, method, path, fields):
        """`pr edit` has no answer here, as GitHub has none for that of an older gh."""
        if (method, path) == ("POST", "/repos/shop/shop/pulls"):
            identity = {"id": "PR_1", "number": 99, "url": f"http://{HOST}/shop/shop/pull/99"}
            self.pull_requests.append({**fields, **identity, "state": "OPEN", "isDraft": fields.get("draft", False)})
        else:
            assert (method, path) == ("PATCH", "/repos/shop/shop/pulls/99")
            self.pull_requests[0].update(fields)
        return {"html_url": self.pull_requests[0]["url"]}

    def PullRequestReadyForReview(self, variables):
        self.pull_requests[0]["isDraft"] = False
        return {}

    def ConvertPullRequestToDraft(self, variables):
        self.pull_requests[0]["isDraft"] = True
        return {}


@contextmanager
def serving(github, socket):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "query" in request:
                answer = {"data": github.answer(request["query"], request.get("variables"))}
            else:
                answer = github.rest(self.command, self.path, request)
            reply = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_PATCH = do_POST

        def log_message(self, *arguments):
            """Keeps the test's output clean."""

    with socketserver.ThreadingUnixStreamServer(socket, Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield
        finally:
            server.shutdown()
