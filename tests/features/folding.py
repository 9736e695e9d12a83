import math
from itertools import count

import numpy as np

from features.catalogue import NAMES
from features.contract.events import InvalidEvent, validate
from features.contract.study import Study
from features.fold import Fold
from features.records import Records


def vectors(records):
    """Each decision's features by name, with None for null."""
    rows = np.frombuffer(records.states, np.float32).reshape(-1, len(NAMES)).tolist()
    return [{name: None if math.isnan(x) else x for name, x in zip(NAMES, row, strict=True)} for row in rows]


class Log:
    """One student's events, written by hand. `after` is the seconds since the previous one."""

    def __init__(self, study=None):
        self.fold, self.records = Fold(lambda name: study or Study()), Records()
        self.time, self.ids, self.sent = 1.7e9, count(), []

    def add(self, kind, after=0, **fields):
        self.time += after
        self.sent.append({"id": f"e{next(self.ids)}", "student": "ann", "time": self.time, "type": kind} | fields)
        return self.send(self.sent[-1])

    def send(self, event):
        folded = self.fold.apply([validate(event)])
        if folded.refused:
            raise InvalidEvent(folded.refused[0].reason)
        self.records.extend(folded.records)
        return self

    def features(self, after=0, **fields):
        return vectors(self.add("decision_request", after, **fields).records)[-1]
