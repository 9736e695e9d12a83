import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.gateway.wire import MAX_BATCH, MAX_BODY_BYTES
from tests.gateway.calls import call, event, request, stored


def test_the_fifth_of_nine_is_rejected_alone_and_listed(school, gateway):
    batch = [event("nine") for _ in range(9)]
    batch[4]["correct"] = "perhaps"
    receipt = call(gateway, "/v1/events", batch).json
    assert (receipt["accepted"], receipt["rejected"]) == (8, 1)
    assert [result["id"] for result in receipt["results"]] == [one["id"] for one in batch]
    assert receipt["results"][4]["error"].startswith("correct:")
    rows = stored(school, 8, "select id from events where student = 'nine' order by seq")
    assert rows == [(one["id"],) for one in batch[:4] + batch[5:]]
    rejects = stored(school, 1, "select id, reason from rejects where student = 'nine'")
    assert rejects == [(batch[4]["id"], receipt["results"][4]["error"])]


def test_a_batch_resent_with_one_more_counts_each_once(school, gateway):
    a, b, c = (event("resender") for _ in range(3))
    for batch in ([a, b], [a, b, c]):
        assert call(gateway, "/v1/events", batch).json["accepted"] == len(batch)
    rows = stored(school, 3, "select id, seq from events where student = 'resender' order by seq")
    assert rows == [(a["id"], 1), (b["id"], 2), (c["id"], 3)]


def test_what_kafka_could_not_carry_is_rejected_with_its_reason(school, gateway):
    batch = [
        event("huge", problem="x" * 2_000_000),
        "seven",
        event("huge", "shown", action="WE", allowed=["tell"]),
        event("huge"),
    ]
    results = call(gateway, "/v1/events", batch).json["results"]
    assert [result["status"] for result in results] == ["rejected"] * 3 + ["accepted"]
    assert "the limit is 262,144" in results[0]["error"]
    errors = [result["error"] for result in results[:3]]
    assert len(stored(school, 3, "select 1 from rejects where reason in (?, ?, ?)", *errors)) == 3


def test_a_decision_sees_the_events_before_it(school, gateway):
    batch = [event("asker", correct=False), event("asker", "hint"), event("asker", "hunt"), request("asker")]
    reply = call(gateway, "/v1/decisions", batch).json
    assert [result["status"] for result in reply["results"]] == ["accepted", "accepted", "rejected", "accepted"]
    assert stored(school, 1, "select seq, action from decisions where student = 'asker'") == [(3, reply["action"])]


def test_a_misspelt_field_of_a_lone_request_is_named(gateway):
    answer = call(gateway, "/v1/decisions", request("misspelt", allowed_actions=["WE"])).json
    assert answer["results"][0]["ignored"] == ["allowed_actions"]


def test_retries_get_the_same_answer_and_one_record(school, gateway):
    questions = [request("retrier") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda question: call(gateway, "/v1/decisions", question), questions * 3))
    assert [answer.json["id"] for answer in answers[:8]] == [question["id"] for question in questions]
    assert [answer.body for answer in answers] == [answer.body for answer in answers[:8]] * 3
    call(gateway, "/v1/events", event("retrier", "finish"))
    stored(school, 1, "select 1 from events where student = 'retrier' and type = 'finish'")
    assert school.sql("select count(*) from decisions where student = 'retrier'") == [(8,)]


@pytest.mark.parametrize(("student", "spelled"), [(" Ann  LEE ", "ann lee"), (4711, "4711"), ("Zoe\u0308 1", "Zoë 1")])
def test_a_reply_finds_its_request_however_the_ids_are_spelled(gateway, student, spelled):
    reply = call(gateway, "/v1/decisions", request(student, id=12)).json
    assert (reply["student"], reply["id"]) == (spelled, "12")


def test_an_invalid_request_is_refused_at_once_and_can_be_mended(school, gateway):
    question = request("mender", allowed=["WE", "tell"])
    refusal = call(gateway, "/v1/decisions", question)
    assert (refusal.status, refusal.json["error"][:8]) == (422, "allowed:")
    assert call(gateway, "/v1/decisions", question | {"allowed": ["WE"]}).json["action"] == "WE"
    assert stored(school, 1, "select id from rejects where student = 'mender'") == [(question["id"],)]


def test_what_only_a_worker_can_reject_comes_back_too(gateway):
    filling = [event("polymath", skills=[f"k{n}-{m}" for m in range(250)]) for n in range(3)]
    filling.append(event("polymath", skills=[f"k{m}" for m in range(240)]))
    refusal = call(gateway, "/v1/decisions", [*filling, request("polymath", skills=[f"new{m}" for m in range(99)])])
    assert (refusal.status, refusal.json["results"][-1]["status"]) == (422, "rejected")
    assert "1,000 skills" in refusal.json["error"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/events", b'[{"id": ', {}, 400),
        ("/v1/events", b"", {}, 400),
        ("/v1/events", b"[" * 100_000, {}, 400),
        ("/v1/events", [{}] * (MAX_BATCH + 1), {}, 413),
        ("/v1/events", b"", {"Content-Length": str(MAX_BODY_BYTES + 1)}, 413),
        ("/v1/events", gzip.compress(b" " * 10 * MAX_BODY_BYTES), {"Content-Encoding": "gzip"}, 413),
        ("/ctat", gzip.compress(b"<tool_message/>" * 20_000), {"Content-Encoding": "gzip"}, 413),
        ("/v1/events", [], {"Content-Type": "text/plain"}, 415),
        ("/v1/decisions", [], {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ("/v1/decisions", [], {}, 400),
        ("/v1/decisions", event("nobody"), {}, 400),
        ("/v1/decisions", None, {}, 405),
        ("/events", [], {}, 404),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_a_bad_post_is_refused_with_a_reason(gateway, path, body, headers, status):
    answer = call(gateway, path, body, headers)
    assert (answer.status, bool(answer.json["error"])) == (status, True)


def test_bodies_as_other_stacks_write_them(gateway):
    body = json.dumps([event("windows")], indent=2).encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8", "Content-Encoding": "gzip"}
    assert call(gateway, "/v1/events", gzip.compress(body), headers).json["accepted"] == 1
    assert call(gateway, "/v1/events", []).json == {"accepted": 0, "rejected": 0, "results": []}
