"""Records what this release stores: `python -m tests.released.write tests/released/format-N.tar.xz`.

Run it once for each new format, and never again for a format that has been released.
"""

import asyncio
import json
import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import msgpack

from streams.kafka.topics import connect
from tests.site import Site, kafka_process
from tests.streams.audit import records_of
from tutorloop.stack.processes import free_port

VIEWS = ("events", "decisions", "episodes", "transitions", "rejects", "promotions", "imports")
STUDENT = {"study": "demo", "student": "halfway"}


async def record(site):
    """Leaves a student in mid-problem, then notes the topics as they stand and what that student is told next."""
    events = [
        {"type": "attempt", "correct": True, "problem": "coins", "skills": ["complement"]},
        {"type": "decision_request", "problem": "cards"},
        {"type": "hint", "step": "open", "skills": ["disjoint"]},
        {"type": "attempt", "correct": "a reject"},
    ]
    events = [event | STUDENT | {"id": str(n), "time": 1.79e9 + 10 * n} for n, event in enumerate(events)]
    request = STUDENT | {"type": "decision_request", "problem": "dice", "id": "next", "time": 1.79e9 + 60}
    async with site.link() as link:
        (retried,) = await link.ask(events)
        await link.settled()
        cluster, topics = await connect(site.kafka), {}
        for topic in ("checkpoints", "ledger", "deployments"):
            (records,) = await records_of(cluster, topic)
            topics[topic] = [(record.offset, record.key, record.value) for record in records]
        rows = {view: site.sql(f"SELECT count(*) FROM {view}")[0][0] for view in VIEWS}
        shutil.copytree(
            site.home.path, site.home.path.with_name("home"), ignore=shutil.ignore_patterns("logs", "locks")
        )
        (reply,) = await link.ask([request])
        await link.settled()
    ((*q,),) = site.sql("SELECT q_WE, q_PS, q_FWE FROM decisions WHERE id = 'next'")
    return topics, {"rows": rows, "requests": [events[1], request], "replies": [reply, retried], "q": q}


def write(target, folder):
    node = kafka_process(folder / "kafka", port := free_port())
    node.start()
    site = Site(f"127.0.0.1:{port}", folder / "live", partitions=1)
    try:
        node.wait_until_ready()
        site.serve()
        (folder / "table.csv").write_text("student,action,reward,x\na,WE,0,1\na,PS,1,2\n")
        site.run("import", folder / "table.csv", "--study", "table")
        site.run("simulate", "--students", 30)
        site.run("train", "--study", "demo")
        site.run("promote", "--study", "demo", "--override", "a fixture")
        site.run("simulate", "--students", 2)
        topics, expected = asyncio.run(record(site))
    finally:
        site.close()
        node.stop(0)
    (folder / "topics.msgpack").write_bytes(msgpack.encode(topics))
    (folder / "expected.json").write_text(json.dumps(expected))
    (folder / "home" / "warehouse.duckdb").unlink()  # it is derived, and names the place where it was made
    with tarfile.open(target, "w:xz") as archive:
        for name in ("home", "topics.msgpack", "expected.json"):
            archive.add(folder / name, name)


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):  # MLflow notes the working directory in its store
        write(archive_path, Path(scratch))
