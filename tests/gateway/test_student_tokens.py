import json
import time
from base64 import b64encode

import jwt
import pytest
from aiohttp.test_utils import make_mocked_request
from jsonschema import Draft202012Validator

from features.contract.events import parse
from streams.gateway.access import Access, Grant
from streams.gateway.intake import judge
from streams.gateway.settings import GatewaySettings
from streams.gateway.wire import Refusal
from tests.gateway.calls import OTHER_SECRET, RESEARCHER_SECRET, SECRET, call, event, request, stored
from tests.gateway.test_platforms import XAPI, log_action, statement
from tutorloop.client import Client

PAGE = {"Origin": "https://tutor.example"}
TEXT = {"Content-Type": "text/plain"}
NEW_SECRET = "n" * 32


def mint(gateway, student):
    return call(gateway, "/v1/tokens", {"student": student}, token=SECRET).json["token"]


def signed(secret=SECRET, algorithm="HS256", life_s=60, **claims):
    claims = {"sub": "ann", "study": "algebra", "exp": int(time.time()) + life_s} | claims
    key = secret and jwt.Key.from_secret(secret)
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


def grant_of(token, tokens=f"algebra:{SECRET}, logic:{NEW_SECRET}, short:{OTHER_SECRET}"):
    sent = make_mocked_request("POST", "/v1/events", {"Authorization": f"Bearer {token}"})
    return Access(GatewaySettings(tutor_tokens=tokens), "127.0.0.1").grant(sent)


def graded(student):
    test = {"id": "https://lms.example/posttest", "definition": {"name": {"en": "Posttest"}}}
    return statement(student, "scored", object=test, result={"score": {"raw": 9, "max": 10}})


def test_any_gateway_with_the_secret_accepts_a_token_until_the_secret_is_rotated():
    ann = Grant("algebra", researcher=False, student="ann", in_page=True)
    assert grant_of(signed()) == grant_of(signed(), f"algebra:{NEW_SECRET}, algebra:{SECRET}") == ann
    assert grant_of(signed(iat=int(time.time()) + 30)) == ann
    with pytest.raises(Refusal, match="unknown"):
        grant_of(signed(), f"algebra:{NEW_SECRET}")


@pytest.mark.filterwarnings("ignore:The HMAC key")
@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"life_s": -1}, "has expired"),
        ({"life_s": 13 * 3600}, "at most 43,200 s away"),
        ({"exp": None}, "exp"),
        ({"exp": []}, "claims are invalid"),
        ({"exp": float("inf")}, "claims are invalid"),
        ({"sub": None}, "sub"),
        ({"sub": " "}, "sub"),
        ({"sub": "\ud800"}, "sub"),
        ({"sub": 17}, "must be a string"),
        ({"study": "logic"}, "unknown"),
        ({"study": ["algebra"]}, "unknown"),
        ({"study": "short", "secret": OTHER_SECRET}, "unknown"),
        ({"secret": None, "algorithm": "none"}, "unknown"),
        ({"secret": NEW_SECRET, "life_s": -1}, "unknown"),
    ],
)
def test_a_token_that_cannot_be_used_gets_401_and_the_cause(changes, error):
    with pytest.raises(Refusal, match=error) as refusal:
        grant_of(signed(**changes))
    assert refusal.value.status == 401


@pytest.mark.parametrize(
    ("holder", "names", "outcome"),
    [
        ("Ann@School.example", '"student":" ann@school.EXAMPLE "', "ann@school.EXAMPLE"),
        ("17", '"student":17', "17"),
        ("aB1", '"student":"Ab1"', 403),
        ("17", '"student":"017"', 403),
        ("ann", '"student":"ann","student":"bob"', 403),
        ("ann", '"student":"ann","stud\\u0065nt":"bob"', 403),
        ("ann", '"student":"bob","student":"ann"', "ann"),
    ],
)
def test_the_student_is_compared_as_a_worker_reads_and_spells_it(holder, names, outcome):
    raw = f'{{"id":"e","time":1,"type":"hint",{names}}}'.encode()
    try:
        assert parse(judge(raw, grant_of(signed(sub=holder))).record)["student"] == outcome
    except Refusal as refusal:
        assert refusal.status == outcome


def test_a_minted_token_lasts_an_hour_and_is_as_described(guarded):
    answer, document = call(guarded, "/v1/tokens", {"student": 17}, token=SECRET), call(guarded, "/openapi.json").json
    claims = jwt.decode(answer.json["token"], jwt.Key.from_secret(SECRET))
    assert claims == {"sub": "17", "study": "algebra", "exp": pytest.approx(time.time() + 3600, abs=60)}
    described = document["paths"]["/v1/tokens"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    Draft202012Validator(described | {"components": document["components"]}).validate(answer.json)


@pytest.mark.parametrize(
    ("body", "token", "headers", "status"),
    [
        ({"student": "ann", "study": "algebra", "expires_in": 43_200}, RESEARCHER_SECRET, {}, 200),
        ({"student": "ann", "expires_in": 43_201}, SECRET, {}, 400),
        ({"student": "ann", "expires": 5}, SECRET, {}, 400),
        ({"student": " "}, SECRET, {}, 400),
        ({"student": "ann"}, None, {}, 401),
        ({"student": "ann", "study": "logic"}, SECRET, {}, 403),
        ({"student": "ann"}, SECRET, PAGE, 403),
        ({"student": "ann"}, OTHER_SECRET, {}, 403),
    ],
)
def test_who_may_mint_what(guarded, body, token, headers, status):
    assert call(guarded, "/v1/tokens", body, headers, token=token).status == status


def test_a_gateway_without_tokens_says_that_a_page_needs_none(gateway):
    assert "a page needs none" in call(gateway, "/v1/tokens", {"student": "ann"}).json["error"]


def test_a_student_token_works_on_every_route(school, guarded):
    token = mint(guarded, "own")
    basic = {"Authorization": f"Basic {b64encode(f'page:{token}'.encode()).decode()}"}
    assert call(guarded, "/v1/events", event("own", "hint"), PAGE, token=token).json["accepted"] == 1
    assert call(guarded, "/v1/decisions", request("own"), PAGE, token=token).json["action"] in ("WE", "PS")
    assert call(guarded, "/xapi/statements", statement("own"), XAPI | PAGE | basic).status == 200
    assert call(guarded, f"/ctat?token={token}", log_action("own", "CORRECT"), TEXT | PAGE).status == 200
    rows = stored(school, 4, "select study, type from events where student = 'own' order by seq")
    assert rows == [("algebra", kind) for kind in ("hint", "decision_request", "attempt", "attempt")]


def test_a_student_token_reaches_nothing_of_anyone_else(school, guarded):
    token, theirs = mint(guarded, "pupil"), request("classmate")
    assert call(guarded, "/v1/decisions", theirs, token=SECRET).status == 200
    for path, body, headers in [
        ("/v1/events", [event("pupil"), event("classmate")], {}),
        ("/v1/events", event("classmate", "score", test="posttest", score=0), {}),
        ("/v1/events", event("pupil", study="logic"), {}),
        ("/v1/decisions", theirs, {}),
        ("/xapi/statements", [statement("pupil"), graded("classmate")], XAPI),
        ("/xapi/logic/statements", statement("pupil"), XAPI),
        ("/ctat", log_action("classmate", "CORRECT"), TEXT),
        ("/ctat/logic", log_action("pupil", "CORRECT"), TEXT),
        ("/v1/tokens", {"student": "pupil"}, {}),
        ("/metrics", None, {}),
    ]:
        assert call(guarded, path, body, headers, token=token).status == 403, path
    call(guarded, "/v1/events", [event("pupil", "finish"), event("classmate", "finish")], token=SECRET)
    rows = stored(school, 3, "select student, type from events where student in ('pupil', 'classmate') order by all")
    assert rows == [("classmate", "decision_request"), ("classmate", "finish"), ("pupil", "finish")]


def test_a_student_tokens_rejects_are_filed_under_its_own_student(school, guarded):
    token = mint(guarded, "clumsy")
    unreadable = json.dumps(event("bystander", "?")).encode().replace(b"?", b"\xff")
    for path, body, headers in [
        ("/v1/events", [event("bystander", "invalid"), event(None), 5], {}),
        ("/v1/events", unreadable, {}),
        ("/v1/decisions", request("bystander", time=None), {}),
        ("/xapi/statements", statement("bystander", timestamp="never"), XAPI),
        ("/ctat", log_action("bystander", "RIGHTISH"), TEXT),
    ]:
        call(guarded, path, body, headers, token=token)
    assert stored(school, 7, "select study from rejects where student = 'clumsy'") == [("algebra",)] * 7
    assert not school.sql("select * from rejects where student = 'bystander'")


def test_a_page_neither_scores_nor_enrols_nor_forgets(school, guarded):
    callers = {"own-token": (mint(guarded, "own-token"), {}), "tutors-token": (SECRET, PAGE)}
    for student, (token, headers) in callers.items():
        score = event(student, "score", test="posttest", score=10)
        batch = [score, event(student, "enrol", arm="main"), event(student, "forget")]
        assert call(guarded, "/v1/events", batch, headers, token=token).json["rejected"] == 3
        results = call(guarded, "/v1/decisions", [score, request(student)], headers, token=token).json["results"]
        assert "post it from the tutor's server" in results[0]["error"]
        statements = [graded(student), statement(student)]
        assert call(guarded, "/xapi/statements", statements, XAPI | headers, token=token).status == 400
        assert call(guarded, "/xapi/statements", graded(student), XAPI, token=SECRET).status == 200
    for student in callers:
        rows = stored(school, 3, "select type from events where student = ? order by type", student)
        assert rows == [("attempt",), ("decision_request",), ("score",)]
        assert len(stored(school, 5, "select id from rejects where student = ?", student)) == 5


def test_the_python_client_mints_one(guarded):
    with Client(guarded.url, token=SECRET) as client:
        token = client.student_token("ann")
    assert call(guarded, "/v1/events", event("ann"), token=token).json["accepted"] == 1
    assert call(guarded, "/v1/events", event("bob"), token=token).status == 403
    with Client(guarded.url, token=token) as page, pytest.raises(OSError, match="403"):
        page.student_token("bob")
