"""The context, scores, mastery and default of stored decisions, as columns of numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from features.inputs import MASTERY, Columns, Inputs, commonest

LEAST_DECISIONS = 5
"""For a category to get a column."""


class NamedInputs:
    def __init__(self, rows: pl.DataFrame) -> None:
        """`rows` has those four columns of `decisions`, and `attributes`. A default among candidates is no state."""
        default = pl.when(pl.col("attributes").is_null()).then("default_action").alias("default")
        texts = rows.select("context", "scores", default).with_row_index("row")
        kinds = texts.group_by("context", "scores", "default", maintain_order=True).agg("row")
        sizes = kinds["row"].list.len().to_numpy()
        self._kind = np.empty(len(rows), np.int64)
        self._kind[kinds["row"].explode().drop_nulls().to_numpy()] = np.repeat(np.arange(len(kinds)), sizes)
        self._inputs = [Inputs(context, scores, None, own) for context, scores, own in kinds.drop("row").iter_rows()]
        self._mastery = rows["mastery"].cast(pl.Float32).to_numpy()
        counts = Counter({MASTERY: rows["mastery"].count()} if rows["mastery"].count() else {})
        for inputs, size in zip(self._inputs, sizes.tolist(), strict=True):
            counts.update(dict.fromkeys(inputs.named(), size))
        self.names = commonest(counts, least=LEAST_DECISIONS)
        """Those to train on."""
        self.left_out = len(counts) - len(self.names)

    def matrix(
        self, names: Sequence[str], rows: NDArray[np.integer], *, from_table: bool = False
    ) -> NDArray[np.float32]:
        kinds, kind = np.unique(self._kind[rows], return_inverse=True)
        columns = Columns(names, from_table=from_table)
        by_kind = np.tile(columns.blank, (len(kinds), 1))
        columns.fill(by_kind, (self._inputs[each].named() for each in kinds))
        matrix = by_kind[kind]
        if MASTERY in names and not from_table:
            matrix[:, names.index(MASTERY)] = self._mastery[rows]
        return matrix
