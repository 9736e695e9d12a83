"""One partition's students, and what each Kafka record does to them. No I/O happens here."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord
from msgspec import DecodeError, Struct, json, msgpack

from features.contract.events import DEFAULT_STUDY, MAX_EVENT_BYTES, InvalidEvent, parse
from features.contract.identity import spell
from features.contract.study import Study
from features.fold import Fold, Key
from features.records import Change, Reject
from features.state import Student
from registry.serving.decide import answer, refusal
from registry.serving.deployment import Deployment, wanted_models
from streams.control.deployments import pointer
from streams.kafka.outbox import Outgoing
from streams.kafka.topics import FORWARD_HEADER, REFUSED_HEADER, home_partition

LEDGER_EVENTS = 250
_pack, _unpack_student = msgpack.Encoder().encode, msgpack.Decoder(Student).decode


class Position(Struct):
    """All that a partition must remember, besides its students."""

    offset: int = 0
    """The next record to read."""
    deployments: dict[str, int] = {}
    """For each study, the offset of the deployment that serves."""
    forwarded: dict[int, int] = {}
    """For each other partition, the offset of the last record that came from it."""


@dataclass
class Checkpoint:
    position: Position
    students: list[tuple[bytes, bytes]]
    ledger: list[bytes]


@dataclass
class Output:
    replies: list[Outgoing] = field(default_factory=list)
    forwards: dict[int, list[Outgoing]] = field(default_factory=dict)
    rejected: int = 0


class _Elsewhere(Exception):
    """The student's home is another partition."""


class _Readable(Struct):
    """What may still be read of an invalid event."""

    id: object = None
    student: object = None
    study: object = None
    type: object = None


def state_key(key: Key) -> bytes:
    return f"{key[0]}/{key[1]}".encode()


class Partition:
    def __init__(
        self,
        number: int,
        partitions: int,
        position: Position,
        stored: dict[bytes, bytes],
        deployments: dict[str, Deployment],
    ) -> None:
        """`stored` holds checkpointed students, each of whom is decoded on first use."""
        self.number, self.position = number, position
        self._partitions, self._stored, self._deployments = partitions, stored, deployments
        self.fold = Fold(lambda name: self._deployment(name).study, answering=True, first_seen=self._first_seen)
        self._ledger: list[bytes] = []

    @property
    def students(self) -> int:
        return len(self._stored) + len(self.fold.students)

    def process(self, records: Sequence[ConsumerRecord], loaded: Mapping[int, Deployment | None]) -> Output:
        """Apply a fetch. `loaded` holds the deployments that it points to."""
        output, apply = Output(), self.fold.apply
        if records[0].offset < self.position.offset:
            records = [record for record in records if record.offset >= self.position.offset]
        for record in records:
            try:
                if record.headers and self._spent_by_headers(record, loaded, output):
                    continue
                event = parse(record.value or b"")
                event["received"] = record.timestamp
                apply(event)
            except _Elsewhere as elsewhere:
                origin = [(FORWARD_HEADER, b"%d:%d" % (self.number, record.offset))]
                output.forwards.setdefault(elsewhere.args[0], []).append((None, record.value, origin))
            except InvalidEvent as error:
                self._reject(record, str(error), output)
        if records:
            self.position.offset = records[-1].offset + 1
        self._answer(output)
        if len(self.fold.records.events) + len(self.fold.records.rejects) >= LEDGER_EVENTS:
            self._close_ledger_entry()
        return output

    def checkpoint(self) -> Checkpoint:
        """Everything that changed since the last call, as of this instant."""
        self._close_ledger_entry()
        changed, ledger, position = self.fold.changed, self._ledger, self.position
        self.fold.changed, self._ledger = {}, []
        students = [(state_key(key), _pack(student)) for key, student in changed.items()]
        return Checkpoint(Position(position.offset, {**position.deployments}, {**position.forwarded}), students, ledger)

    def _first_seen(self, key: Key) -> Student | None:
        if stored := self._stored.pop(state_key(key), None):
            return _unpack_student(stored)
        if (home := home_partition(key[1], self._partitions)) != self.number:
            raise _Elsewhere(home)
        return None

    def _deployment(self, study: str) -> Deployment:
        return self._deployments.get(study) or Deployment(Study(name=study))

    def _spent_by_headers(
        self, record: ConsumerRecord, loaded: Mapping[int, Deployment | None], output: Output
    ) -> bool:
        """Follow a pointer, record a gateway's refusal, or drop a forward that has come before."""
        headers = dict(record.headers)
        if reason := headers.get(REFUSED_HEADER):
            self._reject(record, reason.decode(errors="replace"), output, reply=False)
            return True
        if (offset := pointer(record)) is not None:
            if not (deployment := loaded[offset]):
                raise InvalidEvent(f"deployment {offset} is missing or cannot be served; the last good one stays")
            self._answer(output)
            self._switch(deployment, offset, record)
            return True
        source, _, at = (headers.get(FORWARD_HEADER) or b"").partition(b":")
        if source.isdigit() and at.isdigit():
            if int(at) <= self.position.forwarded.get(int(source), -1):
                return True
            self.position.forwarded[int(source)] = int(at)
        return False

    def _switch(self, deployment: Deployment, offset: int, record: ConsumerRecord) -> None:
        study = deployment.study
        if offset <= self.position.deployments.get(study.name, -1):
            return
        before = self._deployment(study.name)
        self.position.deployments[study.name], self._deployments[study.name] = offset, deployment
        self.fold.curriculum.cache_clear()
        for alias in sorted({"champion", *wanted_models(study), *before.models}):
            served = deployment.models.get(alias)
            change = Change(
                study=study.name,
                time_us=record.timestamp * 1000,
                partition=self.number,
                offset=record.offset,
                deployment=offset,
                alias=alias,
                model=served.name if served else None,
                model_version=served.version if served else None,
                study_json=study.model_dump_json(),
            )
            self.fold.records.changes.append(change)

    def _answer(self, output: Output) -> None:
        if self.fold.questions or self.fold.retries:
            questions = self.fold.questions
            output.replies += [
                (student.encode(), reply, None) for student, reply in answer(self.fold, self._deployment)
            ]
            now_ms = time.time() * 1000
            for question in questions:
                question.decision.latency_ms = round(now_ms - (question.decision.received or now_ms), 1)

    def _reject(self, record: ConsumerRecord, reason: str, output: Output, *, reply: bool = True) -> None:
        raw, reason = (record.value or b"")[:MAX_EVENT_BYTES], reason[:1000]
        try:
            readable = json.decode(raw, type=_Readable)
        except (DecodeError, UnicodeDecodeError, RecursionError):
            readable = _Readable()
        request, student, study = (
            str(value)[:500] if isinstance(value, str | int) else None
            for value in (readable.id, readable.student, readable.study)
        )
        student = spell(student or (record.key or b"")[:500].decode(errors="replace")) or None
        study, place = study or DEFAULT_STUDY, f"partition {self.number} offset {record.offset}"
        self.fold.records.rejects.append(Reject(study, student, request, record.timestamp * 1000, reason, place, raw))
        output.rejected += 1
        if reply and readable.type == "decision_request" and request and student:
            output.replies.append((student.encode(), refusal((study, student), request, reason), None))

    def _close_ledger_entry(self) -> None:
        records = self.fold.take_records()
        if records.events or records.rejects or records.changes:
            self._ledger.append(_pack(records.packed()))
