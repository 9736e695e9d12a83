"""A study's finished episodes as the arrays that `d3rlpy.dataset.MDPDataset` takes."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from features.catalogue import NAMES
from features.contract.errors import UserError
from features.contract.events import ACTIONS
from features.logs.exports.selection import Selection
from features.warehouse.views import identifier, literal

FORMAT = 1


def write_arrays(selection: Selection, target: Path) -> dict[str, int]:
    """`target` gets the arrays, and a JSON file beside it says what their columns and codes mean."""
    study = selection.only_study()
    features = _features(selection, study)
    rows = selection.connection.sql(f"""
        SELECT student, action, reward, {", ".join(map(identifier, features))} FROM {selection.rows("transitions")}
        WHERE level = {literal(selection.level)}
          AND (study, student) IN (SELECT (study, student) FROM episodes WHERE status = 'complete')
        ORDER BY student, position""").pl()
    rows.columns = ["student", "action", "reward", *map(str, range(len(features)))]  # Polars reads ^x$ as a pattern
    rows = _shown_only(rows)
    if not len(rows):
        raise UserError(f"study {study} has no {selection.level} decisions with an outcome; import its scores first")
    shown = set(rows["action"])
    actions = [action for action in ACTIONS[selection.level] if action in shown]
    actions += sorted(shown - set(actions))
    states = [column.cast(pl.Float32) for column in rows.get_columns()[3:]]
    medians = [column.median() or 0.0 for column in states]
    filled = [column.fill_null(median).to_numpy() for column, median in zip(states, medians, strict=True)]
    with target.open("wb") as file:
        np.savez_compressed(
            file,
            observations=np.column_stack(filled) if filled else np.zeros((len(rows), 1), np.float32),
            actions=rows["action"].replace_strict(actions, list(range(len(actions)))).to_numpy().reshape(-1, 1),
            rewards=rows["reward"].cast(pl.Float32).to_numpy().reshape(-1, 1),
            terminals=rows["student"].is_last_distinct().cast(pl.Float32).to_numpy(),
        )
    legend = {"format": FORMAT, "study": study, "actions": actions, "features": features, "null_filled_with": medians}
    target.with_name(f"{target.name}.json").write_text(json.dumps(legend, indent=1))
    return {"episodes": rows["student"].n_unique(), "decisions": len(rows)}


def _features(selection: Selection, study: str) -> list[str]:
    """The catalogue's, if the study has events, and those of its decision tables."""
    query = """SELECT DISTINCT name, place FROM (
        SELECT unnest(features) AS name, generate_subscripts(features, 1) AS place FROM imports WHERE study = ?
    ) ORDER BY place, name"""
    own = [name for name, _ in selection.connection.execute(query, [study]).fetchall()]
    folded = selection.connection.execute("SELECT 1 FROM stored.decisions WHERE study = ? LIMIT 1", [study]).fetchall()
    return list({name.lower(): name for name in [*(NAMES if folded else ()), *own]}.values())


def _shown_only(rows: pl.DataFrame) -> pl.DataFrame:
    """A decision that was never echoed has no action. Its reward passes to the student's decision before it."""
    kept_so_far = pl.col("action").is_not_null().cum_sum().over("student").clip(1)
    return rows.with_columns(pl.col("reward").sum().over("student", kept_so_far)).drop_nulls("action")
