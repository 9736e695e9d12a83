"""Compares states, every copy of every reply, and the warehouse with an offline fold of the recorded log."""

from collections import Counter

import numpy as np
from aiokafka import TopicPartition
from msgspec import json, msgpack

from features.catalogue import NAMES
from features.contract.events import InvalidEvent, parse
from features.contract.identity import spell
from features.contract.study import Study
from features.fold import Fold
from features.records import Records
from features.state import decode_state, encode_state
from registry.serving.deployment import Deployment
from registry.serving.replies import answer
from streams.control.deployments import DeploymentRecord
from streams.kafka.clients import read
from streams.kafka.topics import FORWARD_HEADER, POINTER_HEADER, connect
from streams.worker.partition import state_key


async def records_of(cluster, topic):
    """The records of each home partition."""
    count = 1 if topic == "deployments" else cluster.layout.partitions
    places = [TopicPartition(cluster.kafka.topic(topic), number) for number in range(count)]
    return [[record async for record in read(cluster.kafka, where)] for where in places]


def fold_partition(cluster, number, records, deployments):
    """One event at a time, with none of the worker's batching, checkpoints or recovery."""
    serving, serving_since, forwards, replies = {}, {}, set(), {}

    def deployment_of(study):
        return serving.get(study, Deployment(Study(name=study)))

    fold, ledger = Fold(lambda study: deployment_of(study).study, answering=True), Records()
    for record in records:
        headers = dict(record.headers)
        if POINTER_HEADER in headers:
            offset = int(headers[POINTER_HEADER])
            name = deployments[offset].key.decode()
            if offset > serving_since.get(name, 0):
                serving[name], serving_since[name] = (
                    msgpack.decode(deployments[offset].value, type=DeploymentRecord).unpack(),
                    offset,
                )
                fold.reload_studies()
            continue
        if (origin := headers.get(FORWARD_HEADER)) in forwards:
            continue
        forwards |= {origin} - {None}
        try:
            event = parse(record.value)
        except InvalidEvent:
            continue
        if cluster.home(spell(event["student"])) == number:
            folded = fold.apply([event])
            answered, decided = answer(folded.requests, folded.retries, deployment_of)
            ledger.extend(folded.records)
            ledger.extend(decided)
            for _, reply in answered:
                replies.setdefault(_address(reply), reply)
    return fold.students, ledger, replies


def _address(reply):
    fields = json.decode(reply)
    return fields["study"], fields["student"], fields["id"]


async def audit(site, sent, invalid=0):
    """`sent` holds every valid event that Kafka acknowledged. Returns what was compared."""
    async with site.link() as link:
        await link.settled(patience_s=120)
    cluster = await connect(site.kafka)
    deployments = {record.offset: record for record in (await records_of(cluster, "deployments"))[0]}
    states, replies, events, decisions = {}, {}, {}, {}
    for number, records in enumerate(await records_of(cluster, "events")):
        students, ledger, answered = fold_partition(cluster, number, records, deployments)
        replies |= answered
        states |= {state_key(key): _as_stored(student) for key, student in students.items()}
        for event in ledger.events:
            events.setdefault((event["student"], event["id"]), event.get("seq"))
        vectors = np.frombuffer(ledger.states, np.float32).reshape(-1, len(NAMES))
        for decision, vector in zip(ledger.decisions, vectors, strict=True):
            decisions[decision.student, decision.id] = (
                decision.action,
                decision.model_version,
                *np.nan_to_num(vector, nan=-1),
            )

    assert events.keys() == {(event["student"], event["id"]) for event in sent}, "an event never reached its home"
    stored = {
        r.key: r.value for records in await records_of(cluster, "checkpoints") for r in records if r.key[:1] != b"@"
    }
    assert {key: decode_state(value) for key, value in stored.items()} == states
    copies = [record.value for records in await records_of(cluster, "decisions") for record in records]
    assert set(copies) == set(replies.values())
    assert Counter(site.sql("SELECT student, id, seq FROM events")) == {(*key, seq): 1 for key, seq in events.items()}
    columns = ", ".join(f"coalesce({name}, -1)" for name in NAMES)
    rows = site.sql(f"SELECT student, id, action, model_version, {columns} FROM decisions WHERE source = 'live'")
    assert len(rows) == len(decisions)
    assert {row[:2]: row[2:] for row in rows} == decisions
    assert site.sql("SELECT count(*), count(DISTINCT place) FROM rejects") == [(invalid, invalid)]
    versions = {decision[1] for decision in decisions.values()}
    return {
        "events": len(events),
        "late": sum(seq is None for seq in events.values()),
        "decisions": len(decisions),
        "reply_copies": len(copies),
        "students": len(states),
        "model_versions": len(versions - {None}),
    }


def _as_stored(student):
    return decode_state(encode_state(student))
