import json
import os
import subprocess

import pytest

from features.contract.errors import UserError
from features.contract.events import parse
from streams.gateway.access import Access, Grant
from streams.gateway.intake import judge
from streams.gateway.settings import GatewaySettings
from streams.gateway.wire import Refusal
from tests.gateway.calls import OTHER_SECRET, RESEARCHER_SECRET, SECRET, call, event, request, stored
from tutorloop.stack.processes import TUTORLOOP

PAGE = {"Origin": "https://tutor.example"}


def test_it_will_not_start_beyond_loopback_without_a_token(tmp_path):
    env = os.environ | {"TUTORLOOP_LISTEN": "0.0.0.0", "TUTORLOOP_HOME": str(tmp_path)}
    done = subprocess.run([*TUTORLOOP, "gateway"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "will not listen on 0.0.0.0 without a token; set TUTORLOOP_TUTOR_TOKENS" in done.stderr


@pytest.mark.parametrize("listen", ["::", "", "192.0.2.1", "localhost.example"])
def test_only_a_token_opens_other_addresses(listen):
    Access(GatewaySettings(tutor_tokens=f"default:{SECRET}"), listen)
    with pytest.raises(UserError, match="without a token"):
        Access(GatewaySettings(tutor_tokens=" , "), listen)


@pytest.mark.parametrize(
    "settings",
    [
        {"tutor_tokens": SECRET},
        {"tutor_tokens": "default:short"},
        {"tutor_tokens": "default:"},
        {"tutor_tokens": f"a:{SECRET}", "researcher_tokens": f"a:{SECRET}"},
        {"allowed_origins": "*"},
        {"allowed_origins": "null"},
        {"allowed_origins": "https://tutor.example/lesson"},
    ],
)
def test_unsafe_settings_are_named_and_no_secret_is_quoted(settings):
    with pytest.raises(UserError, match=f"TUTORLOOP_{list(settings)[-1].upper()}") as refusal:
        Access(GatewaySettings(**settings), "127.0.0.1")
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    "path", ["/v1/events", "/v1/decisions", "/xapi/statements", "/ctat", "/ctat?token=x", "/metrics"]
)
@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic !", f"Basic {SECRET}", "Bearer \xff"])
def test_a_missing_or_wrong_token_is_refused(guarded, path, authorization):
    answer = call(guarded, path, None if path == "/metrics" else [], {"Authorization": authorization})
    assert (answer.status, "realm" in answer.headers["WWW-Authenticate"]) == (401, True)


def test_a_token_supplies_its_study_and_reaches_no_other(school, guarded):
    question = request("scoped", study="algebra")
    assert call(guarded, "/v1/decisions", question, token=SECRET).json["study"] == "algebra"
    assert call(guarded, "/v1/decisions", question, token=OTHER_SECRET).status == 403
    for foreign in (event("scoped", study="algebra"), event("scoped", "invalid", study="algebra")):
        assert call(guarded, "/v1/events", [event("scoped"), foreign], token=OTHER_SECRET).status == 403
    assert call(guarded, "/v1/decisions", request("scoped", study=None), token=OTHER_SECRET).json["study"] == "logic"
    rows = stored(school, 2, "select study, type from events where student = 'scoped' order by study")
    assert rows == [("algebra", "decision_request"), ("logic", "decision_request")]


@pytest.mark.parametrize(
    "studies", ['"study":"a","study":"b"', '"study":"b","study":"a"', '"study":"b","study":null', '"stud\\u0079":"b"']
)
def test_the_worker_cannot_read_another_study_than_the_one_that_was_checked(studies):
    raw = f"{{{studies},{json.dumps(event('s'))[1:]}".encode()
    try:
        outcome = parse(judge(raw, Grant("a", researcher=False)).record)["study"]
    except Refusal as refusal:
        outcome = refusal.status
    assert outcome in ("a", 403)


def test_only_a_researcher_enrols_or_forgets(school, guarded, gateway):
    batch = [event("ward", "enrol", arm="main"), event("ward", "forget"), event("ward")]
    assert call(guarded, "/v1/events", batch, token=SECRET).json["rejected"] == 2
    assert call(gateway, "/v1/events", batch[:2], PAGE).json["rejected"] == 2
    assert call(guarded, "/v1/events", batch[0], token=RESEARCHER_SECRET).json["accepted"] == 1
    assert stored(school, 2, "select type from events where student = 'ward' order by seq") == [
        ("attempt",),
        ("enrol",),
    ]
    reasons = stored(school, 4, "select reason from rejects where student = 'ward'")
    assert all("TUTORLOOP_RESEARCHER_TOKENS" in reason for (reason,) in reasons)
    assert call(gateway, "/v1/events", event("local-ward", "enrol")).json["accepted"] == 1


@pytest.mark.parametrize("path", ["/v1/events", "/xapi/statements", "/ctat", "/metrics", "/openapi.json"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "https://tutor.example.other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Host": "rebound.example:8040"},
        {"Host": "127.0.0.1.rebound.example", "Origin": "http://127.0.0.1.rebound.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_other_web_pages_can_neither_post_nor_read(gateway, path, headers):
    for method in ("POST", "GET", "OPTIONS"):
        answer = call(gateway, path, [], headers, method=method)
        assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_an_allowed_page_can_post_and_can_read_refusals(gateway):
    preflight = call(gateway, "/v1/decisions", None, PAGE, method="OPTIONS")
    answers = [
        preflight,
        call(gateway, "/v1/decisions", request("paged"), PAGE),
        call(gateway, "/v1/events", b"{", PAGE),
    ]
    assert [answer.status for answer in answers] == [204, 200, 400]
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in answers} == {PAGE["Origin"]}
    assert "Content-Type" in preflight.headers["Access-Control-Allow-Headers"]


def test_local_names_and_a_proxy_with_tokens_are_served(gateway, guarded):
    for host in ("localhost:8040", "LOCALHOST", "[::1]:8040"):
        assert call(gateway, "/v1/events", [], {"Host": host}).status == 200
    proxied = {"Host": "tutor.example", "X-Forwarded-For": "192.0.2.1"}
    assert call(guarded, "/v1/events", [], proxied, token=SECRET).status == 200
    assert b"tutorloop_gateway_answers_total" in call(guarded, "/metrics", token=SECRET).body
