"""Starting a gateway, and talking to it."""

import itertools
import json
import time
from http.client import HTTPConnection
from typing import NamedTuple

from tests.site import until

SECRET, OTHER_SECRET, RESEARCHER_SECRET = "a" * 32, "b" * 16, "c" * 32
_numbers = itertools.count()


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def start_gateway(site, **env):
    return site.start("gateway", port_variable="TUTORLOOP_GATEWAY_PORT", **env)


def call(gateway, path, body=None, headers=None, *, method=None, token=None):
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    headers = (
        {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    )
    connection = HTTPConnection(gateway.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


def event(student, kind="attempt", **fields):
    usual = {"attempt": {"correct": True}, "decision_request": {"allowed": ["WE", "PS"]}}.get(kind, {})
    return {"id": f"e{next(_numbers)}", "student": student, "time": time.time(), "type": kind} | usual | fields


def request(student, **fields):
    return event(student, "decision_request", **fields)


def stored(site, count, query, *parameters):
    """The query's rows, once there are at least `count`."""
    return until(lambda: len(rows := site.sql(query, *parameters)) >= count and rows)
