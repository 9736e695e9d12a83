"""Ask for a decision straight through Kafka: python confluent.py [BROKER] [TOPIC_PREFIX]"""

import json
import sys
import time
import uuid

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

broker = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
prefix = sys.argv[2] if len(sys.argv) > 2 else "tutorloop"
STUDY, STUDENT = "trial", "confluent-1"

# Any partitioner works, but murmur2 saves the workers a hop.
producer = Producer(
    {"bootstrap.servers": broker, "enable.idempotence": True, "linger.ms": 0, "partitioner": "murmur2_random"}
)
# Read every partition from its present end, and know that end before asking, or the reply could be missed.
consumer = Consumer({"bootstrap.servers": broker, "group.id": "unused", "enable.auto.commit": False})
topic = f"{prefix}.decisions"
partitions = [TopicPartition(topic, number) for number in consumer.list_topics(topic, 10).topics[topic].partitions]
for partition in partitions:
    partition.offset = consumer.get_watermark_offsets(partition, 10)[1]
consumer.assign(partitions)


def check(error, record):
    if error:
        raise KafkaException(error)


def send(kind, **fields):
    event = {"id": uuid.uuid4().hex, "study": STUDY, "student": STUDENT, "time": time.time(), "type": kind, **fields}
    producer.produce(f"{prefix}.events", json.dumps(event), key=STUDENT, on_delivery=check)
    producer.poll(0)
    return event["id"]


def reply_to(request, timeout_s=5):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if (
            (record := consumer.poll(0.1))
            and not record.error()
            and (reply := json.loads(record.value()))["id"] == request
        ):
            return None if "error" in reply else reply
    return None


request = send("decision_request", problem="p1", allowed=["WE", "PS"])
reply = reply_to(request)
action = reply["action"] if reply else "PS"
print("p1", action)
send("shown", decision=request, problem="p1", action=action, chosen_by="policy" if reply else "fallback")
if action == "PS":
    send("attempt", correct=True)
consumer.close()
if producer.flush(10):
    sys.exit("Kafka did not confirm every event")
