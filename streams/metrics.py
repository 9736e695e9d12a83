"""What the services report to Prometheus."""

from prometheus_client import Counter, Gauge

RECORDS = Counter("tutorloop_records", "Records that this worker has read.")
REPLIES = Counter("tutorloop_replies", "Replies that this worker has sent.")
REJECTS = Counter("tutorloop_rejects", "Events that this worker has rejected.")
STUDENTS = Gauge("tutorloop_students", "Students whose state this worker holds.")
LAG = Gauge("tutorloop_lag_records", "Records in this worker's partitions after their last checkpoints.")
STORED_ROWS = Counter("tutorloop_stored_rows", "Rows that the sink has stored.", ["table"])


def count_fetch(records: int, replies: int, rejects: int) -> None:
    RECORDS.inc(records)
    if replies:
        REPLIES.inc(replies)
    if rejects:
        REJECTS.inc(rejects)
