"""The routes for what learning platforms already send: xAPI statements, and CTAT's log posts."""

import re
from datetime import UTC, datetime
from email.message import Message
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from aiohttp import web
from msgspec import DecodeError, json

from features.contract.events import DEFAULT_STUDY, InvalidEvent
from features.contract.study import Study
from features.logs.readers.tutor_message import body_events
from features.logs.readers.xapi import statement_events
from streams.gateway.access import Access, Grant
from streams.gateway.intake import Entry, converted, rejected
from streams.gateway.relay import Relay
from streams.gateway.wire import Refusal, json_response, read_body, read_json, split

VERSION_HEADER = "X-Experience-API-Version"
MAX_CTAT_BYTES = 256 << 10
"""CTAT posts one message at a time, and every other request waits while XML is parsed."""
_XML = re.compile(r"\s*(<|%3[Cc])")
_VERSIONS = re.compile(r"[12]\.0(\.\d+)?")


def xapi_version(request: web.Request) -> str:
    return "2.0.0" if request.headers.get(VERSION_HEADER, "").startswith("2.") else "1.0.3"


def platform_routes(access: Access, relay: Relay) -> list[web.RouteDef]:
    async def statements(request: web.Request) -> web.Response:
        grant = access.grant(request)
        study = _study(request, grant)
        if not _VERSIONS.fullmatch(request.headers.get(VERSION_HEADER, "")):
            raise Refusal(400, f"send the header {VERSION_HEADER}: 1.0.3 (or 2.0.0)")
        with relay.place("events"):
            batch = await _read_statements(request)
            entries = [entry for number, one in enumerate(batch, 1) for entry in _entries(one, number, study, grant)]
            await _store(relay, entries)
        return web.Response(status=204) if request.method == "PUT" else json_response([one["id"] for one in batch])

    async def about(request: web.Request) -> web.Response:
        return json_response({"version": [xapi_version(request)]})  # 1.0 clients fail on a version they do not know

    async def ctat(request: web.Request) -> web.Response:
        grant = access.grant(request, request.query.get("token"))  # CTAT is given a URL, and sets no header
        study = _study(request, grant)
        with relay.place("events"):
            body = await read_body(request, MAX_CTAT_BYTES)
            try:
                if not _XML.match(text := body.decode("utf-8-sig")):
                    raise InvalidEvent("the body is not XML")
                entries = [converted(event, grant) for event in body_events(text, study)]
            except (InvalidEvent, UnicodeDecodeError) as error:
                entries = [rejected(f"tutor_message: {error}", study, student=grant.student)]
            await _store(relay, entries)
        return web.Response(text="status=success")  # CTAT hands any other answer to its message handler

    routes = [web.post("/ctat", ctat), web.post("/ctat/{study}", ctat)]
    for endpoint in ("/xapi", "/xapi/{study}"):
        routes += [web.route(method, f"{endpoint}/statements", statements) for method in ("POST", "PUT")]
        routes.append(web.get(f"{endpoint}/about", about))
    return routes


def _study(request: web.Request, grant: Grant) -> str:
    study = request.match_info.get("study") or grant.study or DEFAULT_STUDY
    if not Study.is_name(study):
        raise Refusal(404, "the path names no study; a study's name has lower-case letters, digits, - and _")
    grant.check(study)
    return study


async def _store(relay: Relay, entries: list[Entry]) -> None:
    """One bad item does not cost the good ones, though the answer is still an error."""
    await relay.store(entries)
    if errors := [entry.error for entry in entries if entry.error]:
        raise Refusal(400, f"{errors[0]} ({len(errors)} rejected; anything else in the post was stored)")


async def _read_statements(request: web.Request) -> list[dict[str, Any]]:
    """Each with an id."""
    items, is_array = split(
        await _first_part(request) if request.content_type == "multipart/mixed" else await read_json(request)
    )
    try:
        batch = [json.decode(raw, type=dict[str, Any]) for raw in items]
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, f"each statement must be a JSON object: {error}") from None
    if request.method == "PUT":
        name = request.query.get("statementId")
        if is_array or not name or (batch[0].get("id") or name) != name:
            raise Refusal(400, "PUT takes one statement, and its id as the parameter statementId")
        return [batch[0] | {"id": name}]
    return [statement | {"id": statement.get("id") or _new_id(statement)} for statement in batch]


async def _first_part(request: web.Request) -> bytes:
    """The statements. The other parts are attachments, which are neither kept nor parsed."""
    heading = Message()
    heading["Content-Type"] = request.headers["Content-Type"]
    boundary = f"--{heading.get_boundary()}".encode(errors="replace")
    _, _, content = (await read_body(request)).partition(boundary)[2].partition(b"\r\n\r\n")
    return content.partition(b"\r\n" + boundary)[0]


def _new_id(statement: dict[str, Any]) -> str:
    """A resent statement gets the same id. With no timestamp, it could as well be the same answer given again."""
    if statement.get("timestamp"):
        return str(uuid5(NAMESPACE_URL, json.encode(statement, order="sorted").decode()))
    return str(uuid4())


def _entries(statement: dict[str, Any], number: int, study: str, grant: Grant) -> list[Entry]:
    try:
        events = statement_events({"stored": datetime.now(UTC).isoformat()} | statement, study)
    except InvalidEvent as error:
        return [rejected(f"xAPI statement {number}: {error}", study, str(statement["id"])[:500], grant.student)]
    return [converted(event, grant) for event in events]
