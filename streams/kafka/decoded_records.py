"""The one use of aiokafka's private parts. Its version is pinned, and a test holds this file to it."""

from aiokafka.consumer.fetcher import PartitionRecords


def skip_record_copies() -> None:
    """Make this process's consumers return the decoder's own records, which have no `topic` or `partition`.

    aiokafka copies each record into a `ConsumerRecord`, in Python, which costs a tenth of all the work on an event.
    """
    PartitionRecords._consumer_record = lambda self, where, record: record
    PartitionRecords.__iter__ = lambda self: self._records_iterator
