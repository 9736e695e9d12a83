"""A tutor's web server, which is also a proxy to the gateway that can be made to fail."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.gateway.calls import SECRET, Answer, call

BAD_GATEWAY = Answer(502, {}, b"<h1>Bad Gateway</h1>")


class Post(NamedTuple):
    path: str
    token: str
    events: list
    size: int


class Front(ThreadingHTTPServer):
    """The page's `origin` and the proxy's `url` differ, so that a browser must ask before it posts."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin, self.url = (f"http://{host}:{self.server_port}" for host in ("localhost", "127.0.0.1"))
        self.files, self.gateway = files, None
        self.reset()

    def reset(self):
        self.posts, self.accepted = [], {}
        self.mend()

    def mend(self):
        """`intercept(post, forward)` gives the answer to each post."""
        self.intercept = lambda post, forward: forward()

    def fail(self):
        self.intercept = lambda post, forward: BAD_GATEWAY

    def mint(self, student):
        return call(self.gateway, "/v1/tokens", {"student": student}, token=SECRET).json["token"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/token":
            body = self.server.mint(parse_qs(url.query)["student"][0])
        else:
            body = self.server.files.get(url.path, "<!doctype html><title>A tutor</title>")
        kind = "text/javascript" if url.path.endswith(".js") else "text/html"
        self._send(Answer(200, {"Content-Type": f"{kind}; charset=utf-8"}, body.encode()))

    def do_OPTIONS(self):
        self._send(self._forward(None))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.posts.append(post := Post(self.path, token, json.loads(body), len(body)))
        self._send(self.server.intercept(post, lambda: self._noted(post, self._forward(body))))

    def _noted(self, post, answer):
        """`accepted` has the events that the gateway stored, by id, in the order of their first arrival."""
        for event, result in zip(post.events, answer.json.get("results", ()), strict=False):
            if result["status"] == "accepted":
                self.server.accepted.setdefault(event["id"], event)
        return answer

    def _forward(self, body):
        headers = {name: self.headers[name] for name in ("Origin", "Authorization") if name in self.headers}
        return call(self.server.gateway, self.path, body, headers, method=self.command)

    def _send(self, answer):
        with suppress(ConnectionError):
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)


@contextmanager
def serving(files=None):
    with Front(files or {}) as front:
        threading.Thread(target=front.serve_forever, args=(0.02,)).start()
        try:
            yield front
        finally:
            front.shutdown()
