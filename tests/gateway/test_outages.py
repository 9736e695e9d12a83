import asyncio
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from aiohttp import web

from streams.gateway import relay as relaying
from streams.gateway.intake import Entry
from streams.gateway.relay import Relay
from streams.gateway.settings import GatewaySettings
from streams.gateway.sockets import accepting
from streams.gateway.wire import Refusal
from streams.kafka.clients import producer
from streams.kafka.link import Link, request_key
from tests.gateway.calls import call, event, request, start_gateway
from tests.site import Site, kafka_process, until
from tutorloop.stack.processes import free_port


def test_without_workers_decisions_are_bounded_and_events_still_flow(site):
    gateway = start_gateway(site, TUTORLOOP_GATEWAY_TIMEOUT_S="2", TUTORLOOP_GATEWAY_MAX_WAITING="3")
    until(lambda: call(gateway, "/v1/events", event("warm")).status == 200)
    questions = [request(f"s{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        asking = [pool.submit(call, gateway, "/v1/decisions", question) for question in questions]
        until(lambda: any(future.done() for future in asking))
        assert call(gateway, "/v1/events", event("s0")).status == 200
    answers = sorted((future.result() for future in asking), key=lambda answer: answer.status)
    assert [answer.status for answer in answers] == [429] * 5 + [504] * 3
    assert answers[0].headers["Retry-After"] == "1"
    assert answers[-1].json["results"][0]["status"] == "accepted"
    site.start("worker")
    until(lambda: all(call(gateway, "/v1/decisions", question).status == 200 for question in questions))


@pytest.mark.kafka
def test_nothing_is_confirmed_while_kafka_is_away_and_nothing_confirmed_is_lost(tmp_path):
    port = free_port()
    node, site = kafka_process(tmp_path / "kafka", port), Site(f"127.0.0.1:{port}", tmp_path / "home", partitions=1)
    site.processes.append(node)
    node.start()
    try:
        node.wait_until_ready()
        gateway = start_gateway(site, TUTORLOOP_GATEWAY_TIMEOUT_S="1")
        before, during, after = (event("s", id=name) for name in ("before", "during", "after"))
        until(lambda: call(gateway, "/v1/events", before).status == 200)
        node.stop(grace_s=0)
        assert call(gateway, "/v1/events", during).status == 503
        until(lambda: call(gateway, "/health").status == 503)
        assert "nothing was stored" in call(gateway, "/v1/decisions", request("s")).json["error"]
        node.start()
        until(lambda: call(gateway, "/v1/events", [during, after]).status == 200)
        site.serve()
        until(lambda: call(gateway, "/v1/decisions", request("s", id="asked")).status == 200)
        until(lambda: site.sql("select 1 from decisions"))
        assert site.sql("select id from events order by seq") == [("before",), ("during",), ("after",), ("asked",)]
        node.stop(grace_s=0)
        assert call(gateway, "/v1/events", event("s")).status == 503
        gateway.signal(signal.SIGTERM)
        until(lambda: not gateway.running)
        assert "CRITICAL" not in gateway.log.read_text()
    finally:
        site.close()


def test_a_crowd_of_connections_is_accepted_within_a_few_turns_of_the_loop():
    async def handler(request):
        return web.Response()

    async def accepted():
        server, port = web.Server(handler), free_port()
        async with accepting(server, "127.0.0.1", port):
            crowd = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
            for _ in range(10):
                await asyncio.sleep(0)
            count = len(server.connections)
        for connection in crowd:
            connection.close()
        return count

    assert uvloop.run(accepted()) == 100


@pytest.fixture
async def relay(site):
    relay = Relay(site.kafka, GatewaySettings(gateway_timeout_s=30))
    linking = asyncio.create_task(relay.run())
    await relay.opened.wait()
    yield relay
    linking.cancel()
    await asyncio.wait([linking])


async def reconnected(relay):
    while relay.ready():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    while not relay.ready():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def test_a_send_that_kafka_refuses_costs_one_link(relay):
    with pytest.raises(Refusal) as refusal:
        await relay.store([Entry("e", "s", bytes(2 << 20))])
    assert refusal.value.status == 503
    await asyncio.wait_for(reconnected(relay), 60)
    await relay.store([Entry("e", "s", b"{}")])


async def test_a_dead_listener_is_noticed_and_a_stray_record_does_not_kill_it(site, relay, monkeypatch):
    async def ask(*records):
        asking = asyncio.create_task(relay.ask([Entry("r", "s", b"{}")], request_key({"student": "s", "id": "r"})))
        async with producer(site.kafka) as writer:
            for record in records:
                await writer.send_and_wait(site.kafka.topic("decisions"), record, b"s")
        return await asking

    reply = b'{"study": "default", "student": "s", "id": "r"}'
    with monkeypatch.context() as patch:
        patch.setattr(Link, "_deliver", lambda *_: 1 / 0)
        with pytest.raises(Refusal, match="link to Kafka broke"):
            await ask(reply)
    await asyncio.wait_for(reconnected(relay), 60)
    assert await ask(b"not JSON", None, reply) == reply


async def test_unsent_bytes_are_bounded(relay, monkeypatch):
    monkeypatch.setattr(relaying, "MAX_UNSENT_BYTES", 150)
    batch = [Entry("e", "s", bytes(100))]
    outcomes = await asyncio.gather(*(relay.store(batch) for _ in range(4)), return_exceptions=True)
    assert [outcome and outcome.status for outcome in outcomes] == [None, None, 429, 429]
    await asyncio.sleep(0.1)
    await relay.store(batch)
