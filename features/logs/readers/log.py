"""The contract events in a set of log files."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from features.contract.errors import UserError
from features.contract.events import EventDict
from features.logs.readers.formats import Source, of_kind, recognise_all
from features.logs.readers.sequence import in_order
from features.logs.readers.source import Options, Report


def read_events(paths: Iterable[Path], options: Options, report: Report) -> Iterator[EventDict]:
    """Validated, each student's in order, and with ids that are the same at every reading."""
    sources = recognise_all(paths, options)
    if tables := of_kind(sources, "decisions"):
        raise UserError(f"{tables[0].path}: a decision table holds no events; use `tutorloop import` for it")
    as_written = (source.read(report) for source in of_kind(sources, "events") + of_kind(sources, "scores"))
    return chain(ordered_transactions(sources, options, report), chain.from_iterable(as_written))


def ordered_transactions(sources: list[Source], options: Options, report: Report) -> Iterator[EventDict]:
    """Other systems' logs, sorted together: one student's work may span several files."""
    if foreign := of_kind(sources, "transactions"):
        yield from in_order(chain.from_iterable(source.read(report) for source in foreign), options, report)
