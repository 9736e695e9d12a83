"""A decision's features, context, scores and mastery, in the columns that a policy reads."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from features.catalogue import NAMES
from features.inputs import Columns, Inputs, candidates, part_of
from registry.layers import WINDOW, Floats
from registry.policy import PointPolicy, Policy

_PLACE = {name: column for column, name in enumerate(NAMES)}


class StateReader:
    """Get one with `reader_of`."""

    def __init__(self, policy: Policy) -> None:
        self._policy, features = policy, policy.features
        self.table_columns = [name for name in features if part_of(name) == "features" and name not in _PLACE]
        """Those that only the tutor's context can fill."""
        self._columns = Columns(features, from_table=policy.from_table)
        self._ours: slice | list[int] = slice(len(NAMES))
        self._theirs: slice | list[int] = self._ours
        if features[: len(NAMES)] != NAMES:
            self._ours = [column for column, name in enumerate(features) if name in _PLACE]
            self._theirs = [_PLACE[features[column]] for column in self._ours]
        self._attributes = {point: Columns(policy.attributes_at(point) or ()) for point in policy.points}
        self._rows_read = max(own.k if isinstance(own, PointPolicy) else 1 for own in policy.points.values())

    def windows(self, vectors: Floats, inputs: Sequence[Sequence[Inputs]]) -> Floats:
        """`vectors` is [n, 3, catalogue], and each of `inputs` goes with the last rows of one window."""
        if self._policy.features == NAMES and not self._policy.from_table:
            return vectors
        windows = np.empty((len(vectors), WINDOW, len(self._columns.blank)), np.float32)
        windows[:] = self._columns.blank
        for back in range(1, self._rows_read + 1):
            windows[:, -back, self._ours] = vectors[:, -back, self._theirs]
            self._columns.fill(windows[:, -back], (own[-back].named() if len(own) >= back else {} for own in inputs))
        return windows

    def attributes(
        self, point: str, actions: Sequence[str], attributes: str | None, masteries: str | None, default: str | None
    ) -> Floats | None:
        """[action, attribute], where the policy scores candidates."""
        if self._policy.attributes_at(point) is None:
            return None
        return self._attributes[point].matrix(candidates(actions, attributes, masteries, default))

    def is_blind(self, inputs: Inputs) -> bool:
        """Whether the policy was trained on a table's columns, and the context has none of them."""
        return bool(self.table_columns) and self._columns.place.keys().isdisjoint(Inputs(inputs.context).named())


reader_of = lru_cache(maxsize=64)(StateReader)
