"""A lab's own stock Faust agents, beside tutorloop: they flag students who struggle, and critical decisions.

With `tutorloop up` running:  python examples/faust_agent.py worker --without-web

The alerts go to the topic `lab.alerts`. Stock Faust may skip or repeat an event after a crash, which suits an alert.
Take any figure that must be exact from the warehouse.
"""

import os

import faust

from features.contract.events import InvalidEvent, parse
from features.contract.identity import student_key

PREFIX = os.environ.get("TUTORLOOP_TOPIC_PREFIX", "tutorloop")
LAB = os.environ.get("LAB_NAME", "lab")
WRONG_IN_A_ROW = 3

app = faust.App(
    LAB,  # its own consumer group, so tutorloop's workers still get every event
    broker=f"kafka://{os.environ.get('TUTORLOOP_BROKER', '127.0.0.1:9092')}",
    key_serializer="raw",
    topic_partitions=int(os.environ.get("TUTORLOOP_PARTITIONS", 8)),  # a table needs as many as the topic that feeds it
    web_bind="127.0.0.1",
)
events = app.topic(f"{PREFIX}.events", value_serializer="raw")
decisions = app.topic(f"{PREFIX}.decisions", value_serializer="json")
alerts = app.topic(f"{LAB}.alerts", internal=True)
wrong_in_a_row = app.Table("wrong-in-a-row", default=int, key_type=str)


async def alert(study: str, student: str, kind: str) -> None:
    await alerts.maybe_declare()  # the local broker creates no topic by itself
    await alerts.send(value={"study": study, "student": student, "alert": kind})


@app.agent(events)
async def flag_struggling(stream: faust.StreamT) -> None:
    async for record in stream.events():
        # tutorloop's own records have such a header: deployments, refused posts, and copies of events it forwards.
        if any(name.startswith("tutorloop-") for name in dict(record.headers or ())):
            continue
        try:
            event = parse(record.value or b"")
        except InvalidEvent:
            continue  # it is in tutorloop's `rejects` view
        if event["type"] == "attempt" and event["correct"] is not None:
            study, student = student_key(event)
            key = f"{study}/{student}"
            wrong_in_a_row[key] = 0 if event["correct"] is True else wrong_in_a_row[key] + 1
            if wrong_in_a_row[key] == WRONG_IN_A_ROW:
                await alert(study, student, "struggling")


@app.agent(decisions)
async def flag_critical(replies: faust.StreamT) -> None:
    async for reply in replies:
        if reply.get("critical"):
            await alert(reply["study"], reply["student"], "critical")


if __name__ == "__main__":
    app.main()
