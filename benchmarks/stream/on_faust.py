"""Stock Faust: an agent on a topic, with its state in a Table."""

import asyncio

import faust
import uvloop

from benchmarks.stream import peer


def main() -> None:
    asyncio.set_event_loop(loop := uvloop.new_event_loop())
    raw = {"key_serializer": "raw", "value_serializer": "raw"}
    app = faust.App(
        peer.PREFIX,
        broker=f"kafka://{peer.BROKER}",
        datadir=peer.FOLDER,
        topic_partitions=peer.PARTITIONS,
        web_enabled=False,
        stream_buffer_maxsize=100_000,
        loop=loop,
        **raw,
    )
    decisions, students = app.topic(peer.DECISIONS), app.Table("students", key_type=bytes, value_type=bytes)

    @app.agent(app.topic(peer.EVENTS), name="teach")
    async def teach(events: faust.StreamT) -> None:
        async for key, raw_event in events.items():
            name = key.decode()
            student = peer.fold.students.get(("default", name)) or peer.resume(name, students.get(key))
            for _, reply in peer.replies(peer.apply([raw_event])):
                await decisions.send(key=key, value=reply)
            students[key] = peer.pack(student)

    peer.tune_gc()
    loop.run_until_complete(app.start())
    loop.run_forever()


if __name__ == "__main__":
    main()
