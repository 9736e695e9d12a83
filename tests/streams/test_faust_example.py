"""A stock Faust app reads tutorloop's topics, with every kind of record that they hold."""

import json
import sys
from pathlib import Path

from aiokafka import TopicPartition

from features.catalogue import NAMES
from features.contract.study import Study
from registry.store import Registry
from streams.control.deployments import wait_until_deployed
from streams.kafka.clients import consumer, producer
from tests.registry.policies import constant_policy

EXAMPLE = Path(__file__).parents[2] / "examples" / "faust_agent.py"


def attempt(student, number, correct=False):
    return {"id": number, "student": student, "time": 1.8e9 + number, "type": "attempt", "correct": correct}


async def test_a_labs_own_agents_flag_the_right_students(site, tmp_path):
    registry, lab = Registry(site.settings.tracking_uri), site.kafka.topic("lab")
    policy = constant_policy(NAMES, {"problem": {"WE": 9, "PS": 0}})
    registry.set_alias("default", "champion", registry.register("default", policy))
    site.serve()
    options = ("--datadir", str(tmp_path / "faust"), "worker", "--without-web")
    agent = site.start(*options, program=[sys.executable, str(EXAMPLE)], wait=False, LAB_NAME=lab)
    async with site.link() as link, producer(site.kafka) as stray:
        await wait_until_deployed(link.cluster, Study(), champion=1)
        for number in (1, 2):  # forwarded, so that each is in the topic twice
            elsewhere = (link.cluster.home("twice") + 1) % 3
            raw = json.dumps(attempt("twice", number)).encode()
            await stray.send_and_wait(site.kafka.topic("events"), raw, partition=elsewhere)
        link.put("ann", b"not JSON")
        await link.send([attempt("recovers", number, correct=number == 2) for number in range(5)])
        await link.settled()
        await link.send([attempt("ann", number) for number in range(3)])
        await link.ask([{"id": "r", "student": "bob", "time": 1.8e9, "type": "decision_request"}])

    async def read_alerts(reader, timeout_ms):
        fetched = await reader.getmany(timeout_ms=timeout_ms)
        return [tuple(json.loads(record.value).values())[1:] for records in fetched.values() for record in records]

    async with consumer(site.kafka, auto_offset_reset="earliest", metadata_max_age_ms=500) as reader:
        reader.assign([TopicPartition(f"{lab}.alerts", number) for number in range(3)])
        alerts = []
        for _ in range(120):
            alerts += await read_alerts(reader, 1000)
            if len(alerts) >= 2 or not agent.running:
                break
        alerts += await read_alerts(reader, 2000)
    assert sorted(alerts) == [("ann", "struggling"), ("bob", "critical")], agent.last_words()
