"""A tutor's client for the tutorloop gateway. It needs only Python 3.9's standard library, so it can be copied.

    with Client("http://127.0.0.1:8040") as client:
        student = client.student("s17")
        decision = student.decide(["WE", "PS"], problem="p1")
        show(decision.action)
        decision.shown()
        student.attempt(correct=True)

Events get their ids and times here. Background threads send each student's in order, and resend until the gateway
confirms them. An outage never raises in a lesson: `decide` falls back, and faults go to the logger `tutorloop`.
"""

from __future__ import annotations

import asyncio
import atexit
import json
import logging
import os
import random
import threading
import time
import uuid
from collections import deque
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from numbers import Real
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

MAX_EVENT_BYTES = 262_144
MAX_QUEUED = 100_000
_BATCH, _BATCH_BYTES = 50, 2 << 20
"""In one post: within the workers' memory of ids, and the gateway's limit on a body."""
_FORMS = ("WE", "PS", "FWE")
_PLACE = ("point", "level", "problem", "step", "phase", "unit")
"""What an echo repeats of its request."""
_THREADS = 16
_POST_TIMEOUT_S = 10.0
log = logging.getLogger("tutorloop")


class Undelivered(Exception):
    """The gateway has not confirmed these `events`. They can be saved, and posted later as they are."""

    def __init__(self, message: str, events: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.events = events


@dataclass
class Decision:
    """What to show next. Call `shown` once the student sees it."""

    id: str
    action: str | None
    """None where the student is to choose among `allowed`."""
    allowed: list[str]
    message: str | None
    """An explanation for the student, if their arm gives one."""
    reply: dict[str, Any] | None
    """The whole reply. None for a fallback."""
    _student: _Reporter = field(repr=False)
    _place: dict[str, Any] = field(repr=False)

    @property
    def is_fallback(self) -> bool:
        return self.reply is None

    @property
    def payload(self) -> Any:
        """What the study file attaches to the action."""
        return (self.reply or {}).get("payload")

    def reward(self, value: float, **fields: Any) -> None:
        """Report what the decision earned, at any time. Higher is better."""
        self._student.reward(self.id, value, **fields)

    def shown(self, action: str | None = None, **fields: Any) -> None:
        """Report what the student really got, which is what training uses. Name it if it was not `self.action`."""
        if not (action or self.action):
            raise ValueError(f"the student chooses here: pass their choice, one of {self.allowed}")
        self._student.send(**self.echo(action) | fields)

    def echo(self, action: str | None = None) -> dict[str, Any]:
        """What `shown` sends, as plain data that a later web request can pass to `student.send(**echo)`."""
        action = action or self.action
        if self.action is None:
            chosen_by = "student"
        else:
            chosen_by = "tutor" if action != self.action else "fallback" if self.is_fallback else "policy"
        return {"type": "shown", "action": action, "decision": self.id, "chosen_by": chosen_by, **self._place}


class _Reporter:
    """These calls queue an event and return at once. `fields` are any others of the event contract."""

    def __init__(self, courier: _Courier, timeout_s: float, envelope: dict[str, Any]) -> None:
        self._courier, self._timeout_s, self._envelope = courier, timeout_s, envelope

    def attempt(self, correct: bool | float | None, **fields: Any) -> None:
        """`correct` may be a share of full credit, or None for an answer that is not graded."""
        if correct is not None and not (isinstance(correct, Real) and 0 < correct < 1):
            correct = bool(correct)
        self._courier.put(self._event("attempt", fields) | {"correct": correct})

    def reward(self, decision: str, value: float, **fields: Any) -> None:
        self.send("reward", decision=decision, value=float(value), **fields)

    def hint(self, **fields: Any) -> None:
        self.send("hint", **fields)

    def score(self, test: str, score: float, max_score: float, **fields: Any) -> None:
        self.send("score", test=test, score=float(score), max_score=float(max_score), **fields)

    def send(self, type: str, **fields: Any) -> None:
        self._courier.put(self._event(type, fields))

    def _event(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        event = {"id": uuid.uuid4().hex, "time": time.time(), **self._envelope, **fields, "type": kind}
        if isinstance(event["time"], datetime):
            event["time"] = event["time"].timestamp()
        return {name: value for name, value in event.items() if value is not None}

    def _ask(self, allowed: list[str], fallback: str | None, fields: dict[str, Any]) -> tuple[Decision, Future]:
        """The fallback decision, and the reply that may replace it."""
        if isinstance(allowed, str) or not (allowed := [str(action) for action in allowed]):
            raise ValueError(f"allowed is {allowed!r}; give a list of actions that the tutor can show")
        if not fields.get("point") and all(name.upper() in _FORMS and name not in _FORMS for name in allowed):
            raise ValueError(f"allowed is {allowed}; give a list of actions in capitals, or a point of your own")
        if fields.get("default") is not None:
            fallback = fallback or str(fields["default"])
        fallback = fallback or next(action for action in ("PS", "elicit", *allowed) if action in allowed)
        if fallback not in allowed:
            raise ValueError(f"the fallback, {fallback}, must be one of the allowed actions, {allowed}")
        request = self._event("decision_request", {**fields, "allowed": allowed})
        place: dict[str, Any] = {name: request[name] for name in _PLACE if name in request}
        reply: Future = Future()
        self._courier.put(request, reply, time.monotonic() + self._timeout_s)
        return Decision(request["id"], fallback, allowed, None, None, self, place), reply

    def _settle(self, decision: Decision, future: Future) -> Decision:
        reply: Any = {"error": f"no answer within {self._timeout_s:g} s"} if future.cancel() else future.result()
        if "error" in reply:
            log.warning("request %s falls back to %s: %s", decision.id, decision.action, reply["error"])
        else:
            reply.pop("results")
            decision.action, decision.allowed, decision.message = reply["action"], reply["allowed"], reply["message"]
            decision.reply = reply
        return decision


class Student(_Reporter):
    def decide(self, allowed: list[str], *, fallback: str | None = None, **fields: Any) -> Decision:
        """Choose among the actions that the tutor can show, in the light of every event reported so far.

        With no answer in time, the action is `fallback`: else `default`, PS or elicit, or the first allowed.
        """
        decision, reply = self._ask(allowed, fallback, fields)
        wait([reply], self._timeout_s)
        return self._settle(decision, reply)


class AsyncStudent(_Reporter):
    async def decide(self, allowed: list[str], *, fallback: str | None = None, **fields: Any) -> Decision:
        """As `Student.decide`."""
        decision, reply = self._ask(allowed, fallback, fields)
        await asyncio.wait([asyncio.wrap_future(reply)], timeout=self._timeout_s)
        return self._settle(decision, reply)


class _Client:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8040",
        *,
        study: str | None = None,
        token: str | None = None,
        timeout_s: float = 1.0,
    ) -> None:
        """Make one for each process, and share it. `timeout_s` is the longest that a student waits for a decision."""
        self._courier, self._study, self._timeout_s = _Courier(url, token), study, timeout_s

    def _bind(self, student: str | int, fields: dict[str, Any]) -> tuple[_Courier, float, dict[str, Any]]:
        if student is None or not str(student).strip():
            raise ValueError("the student's id is empty")
        return self._courier, self._timeout_s, {"study": self._study, **fields, "student": str(student)}


class Client(_Client):
    def student(self, student: str | int, **fields: Any) -> Student:
        """`fields`, such as `class_id`, go with each event. Students are cheap: make one whenever it is needed."""
        return Student(*self._bind(student, fields))

    def student_token(self, student: str | int, expires_in: int = 3600) -> str:
        """A token for this student's web page, good for that many seconds. Raises `OSError` if none is given."""
        return self._courier.student_token(str(student), expires_in)

    def flush(self, timeout_s: float = 10) -> None:
        """Wait until Kafka has every event so far. Raises `Undelivered` otherwise, and keeps trying."""
        self._courier.flush(timeout_s)

    def close(self, timeout_s: float = 10) -> None:
        """Flush, and stop."""
        self._courier.close(timeout_s)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncClient(_Client):
    """As `Client`. Only the calls that wait are awaited."""

    def student(self, student: str | int, **fields: Any) -> AsyncStudent:
        return AsyncStudent(*self._bind(student, fields))

    async def student_token(self, student: str | int, expires_in: int = 3600) -> str:
        return await asyncio.to_thread(self._courier.student_token, str(student), expires_in)

    async def flush(self, timeout_s: float = 10) -> None:
        await asyncio.to_thread(self._courier.flush, timeout_s)

    async def close(self, timeout_s: float = 10) -> None:
        await asyncio.to_thread(self._courier.close, timeout_s)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


@dataclass
class _Parcel:
    body: bytes
    reply: Future | None
    deadline: float
    confirmed: bool = False

    @property
    def patience_s(self) -> float:
        """How much longer someone waits for the reply. After that, a request travels like any other event."""
        return max(self.deadline - time.monotonic(), 0) if self.reply and not self.reply.done() else 0

    def answer(self, reply: dict[str, Any]) -> None:
        if self.reply:
            with suppress(InvalidStateError):
                self.reply.set_result(reply)


def _plain(value: Any) -> Any:
    """numpy's numbers, which a context often holds."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"an event cannot hold a {type(value).__name__}")
    return value.tolist()


class _Courier:
    """Keeps a queue for each student with unconfirmed events. One thread at a time serves it, which keeps its order."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = urlsplit(url)
        self._port = self._url.port
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError(f"{url!r} is not the gateway's address, such as http://127.0.0.1:8040")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._ignored: set[str] = set()
        self._begin()
        atexit.register(self.close, 10)

    def _begin(self) -> None:
        self._process = os.getpid()
        self._queues: dict[str, deque[_Parcel]] = {}
        self._turns: SimpleQueue[str | None] = SimpleQueue()
        self._changed = threading.Condition()
        self._threads = self._queued = self._dropped = self._failures = 0
        self._trouble, self._closed, self._stopped = "", False, False

    def _own(self) -> threading.Condition:
        """The lock. A forked server process inherits no threads, and leaves the queued events to its parent."""
        if self._process != os.getpid():
            self._begin()
        return self._changed

    def put(self, event: dict[str, Any], reply: Future | None = None, deadline: float = 0) -> None:
        body = json.dumps(event, allow_nan=False, ensure_ascii=False, default=_plain).encode()
        parcel, student = _Parcel(body, reply, deadline), event["student"]
        if len(body) > MAX_EVENT_BYTES:
            raise ValueError(f"the event has {len(body):,} bytes; the limit is {MAX_EVENT_BYTES:,}")
        with self._own():
            if self._closed:
                raise RuntimeError("the client is closed")
            if self._queued >= MAX_QUEUED:
                self._dropped += 1
                log.error("event %s is lost: %d others wait already (%s)", event["id"], self._queued, self._trouble)
                parcel.answer({"error": "the queue is full"})
                return
            if student not in self._queues:
                self._queues[student] = deque()
                self._turns.put(student)
            self._queues[student].append(parcel)
            self._queued += 1
            if self._threads < min(len(self._queues), _THREADS):
                self._threads += 1
                threading.Thread(target=self._serve, name="tutorloop", daemon=True).start()

    def flush(self, timeout_s: float) -> None:
        with self._own():
            awaited = [parcel for queue in self._queues.values() for parcel in queue]
            deadline = time.monotonic() + timeout_s
            for parcel in awaited:
                while not parcel.confirmed and time.monotonic() < deadline:
                    self._changed.wait(deadline - time.monotonic())
            left = [json.loads(parcel.body) for parcel in awaited if not parcel.confirmed]
            dropped, self._dropped = self._dropped, 0
        if left or dropped:
            cause = self._trouble or "the gateway was too slow"
            raise Undelivered(f"{len(left)} events are unconfirmed and {dropped} were lost: {cause}", left)

    def close(self, timeout_s: float) -> None:
        atexit.unregister(self.close)
        with self._own():
            self._closed = True
        try:
            self.flush(timeout_s)
        finally:
            self._stopped = True
            for _ in range(self._threads):
                self._turns.put(None)

    def student_token(self, student: str, expires_in: int) -> str:
        with closing(self._connect()) as connection:
            body = json.dumps({"student": student, "expires_in": expires_in})
            connection.request("POST", self._url.path.rstrip("/") + "/v1/tokens", body, self._headers)
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(
                    f"no token for {student}: {response.status} {response.read(1000).decode(errors='replace')}"
                )
            return json.loads(response.read())["token"]

    def _connect(self) -> HTTPConnection:
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        return connect(str(self._url.hostname), self._port, timeout=_POST_TIMEOUT_S)

    def _serve(self) -> None:
        connection = self._connect()
        while (student := self._turns.get()) is not None and not self._stopped:
            parcels = self._next_batch(student)
            confirmed = len(parcels) if self._deliver(connection, parcels) else 0
            with self._changed:
                queue = self._queues[student]
                for _ in range(confirmed):
                    queue.popleft().confirmed = True
                self._queued -= confirmed
                if queue:
                    self._turns.put(student)
                else:
                    del self._queues[student]
                self._changed.notify_all()
        connection.close()

    def _next_batch(self, student: str) -> list[_Parcel]:
        """Up to and including the first request that someone waits for."""
        parcels: list[_Parcel] = []
        size = 0
        with self._changed:
            for parcel in self._queues[student]:
                parcels.append(parcel)
                size += len(parcel.body)
                if parcel.patience_s or len(parcels) == _BATCH or size > _BATCH_BYTES:
                    break
        return parcels

    def _deliver(self, connection: HTTPConnection, parcels: list[_Parcel]) -> bool:
        """Whether Kafka has them. If not, this has already waited before the next try."""
        patience_s = parcels[-1].patience_s
        try:
            status, answer = self._post(connection, parcels, patience_s)
        except (OSError, HTTPException, ValueError) as error:
            connection.close()
            status, answer = 0, {"error": f"{self._url.geturl()} gave no usable answer: {error!r}"}
        if patience_s and (200 <= status < 429 or "results" in answer):  # anything that asking again would not mend
            parcels[-1].answer(answer)
        if "results" not in answer:
            self._back_off(str(answer.get("error")))
            return False
        self._failures = 0
        for result in answer["results"]:
            self._report(result)
        return True

    def _report(self, result: dict[str, Any]) -> None:
        if result["status"] == "rejected":
            log.error("event %s is rejected: %s", result["id"], result["error"])
        for name in set(result.get("ignored", ())) - self._ignored:
            self._ignored.add(name)
            log.warning("event %s: `%s` is not a field of its type, and is dropped", result["id"], name)

    def _post(self, connection: HTTPConnection, parcels: list[_Parcel], patience_s: float) -> tuple[int, Any]:
        connection.timeout = patience_s or _POST_TIMEOUT_S
        if connection.sock:
            connection.sock.settimeout(connection.timeout)
        path = self._url.path.rstrip("/") + ("/v1/decisions" if patience_s else "/v1/events")
        connection.request("POST", path, b"[%s]" % b",".join(parcel.body for parcel in parcels), self._headers)
        response = connection.getresponse()
        answer = json.loads(response.read())
        if not isinstance(answer, dict) or not answer.keys() & {"results", "error"}:
            raise ValueError(f"status {response.status}, from something that is not a gateway")
        return response.status, answer

    def _back_off(self, trouble: str) -> None:
        """The first failure is usually a connection that was closed while idle, so it is quiet and quick."""
        self._failures += 1
        if self._failures > 1 and (trouble != self._trouble or self._failures == 2):
            log.warning("events are kept, to be resent: %s", trouble)
        self._trouble = trouble
        time.sleep(random.uniform(0.5, 1) * min(0.002 * 2 ** min(self._failures, 9), 1))
