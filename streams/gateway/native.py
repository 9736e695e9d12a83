"""The routes for tutorloop's own events."""

from aiohttp import web
from msgspec import Struct, json

from streams.gateway.access import Access
from streams.gateway.intake import Result, judge
from streams.gateway.relay import Relay
from streams.gateway.wire import JSON, Refusal, json_response, read_json, split
from streams.kafka.link import request_key

_UNANSWERED = (
    "Kafka has the events: ask again with the same id, or show a fallback and echo it. "
    "If `tutorloop status` shows the workers up, the request is too old: give a new one a new id and the present time"
)


class Receipt(Struct):
    """Kafka has the batch. The results are in the events' order."""

    accepted: int
    rejected: int
    results: list[Result]


class _Verdict(Struct, gc=False):
    error: str | None = None


_verdict = json.Decoder(_Verdict).decode


def native_routes(access: Access, relay: Relay) -> list[web.RouteDef]:
    async def events(request: web.Request) -> web.Response:
        grant = access.grant(request)
        with relay.place("events"):
            items, _ = split(await read_json(request))
            entries = [judge(raw, grant) for raw in items]
            await relay.store(entries)
        rejected = sum(entry.error is not None for entry in entries)
        return json_response(Receipt(len(entries) - rejected, rejected, [entry.result() for entry in entries]))

    async def decisions(request: web.Request) -> web.Response:
        grant = access.grant(request)
        with relay.place("decisions"):
            items, is_array = split(await read_json(request))
            entries = [judge(raw, grant) for raw in items]
            if not entries or ((question := entries[-1].event) and question["type"] != "decision_request"):
                raise Refusal(400, "send a decision_request, or an array that ends in one; nothing was stored")
            results = [entry.result() for entry in entries]
            if not question:
                await relay.store(entries)
                raise Refusal(422, str(entries[-1].error), results=results)
            reply = await relay.ask(entries, request_key(question))
        if reply is None:
            raise Refusal(504, f"no worker answered within {relay.timeout_s:g} s. {_UNANSWERED}", results=results)
        if error := _verdict(reply).error:
            raise Refusal(422, error, results=[*results[:-1], Result(question["id"], "rejected", error)])
        if is_array or results[0].ignored:
            return json_response(json.decode(reply) | {"results": results})
        return web.Response(body=reply, content_type=JSON)

    return [web.post("/v1/events", events), web.post("/v1/decisions", decisions)]
