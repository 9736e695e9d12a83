"""A study's finished episodes as the arrays that `d3rlpy.dataset.MDPDataset` takes."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from features.catalogue import NAMES
from features.contract.errors import UserError
from features.contract.events import ACTIONS
from features.logs.exports.selection import Selection
from features.warehouse.named_inputs import NamedInputs
from features.warehouse.views import identifier, literal

FORMAT = 1


def write_arrays(selection: Selection, target: Path) -> dict[str, int]:
    """`target` gets the arrays, and a JSON file beside it says what their columns and codes mean."""
    study = selection.only_study()
    features, point = _features(selection, study), selection.point or _main_point(selection)
    complete = "SELECT (study, student, coalesce(unit, '')) FROM episodes WHERE status = 'complete'"
    rows = selection.connection.sql(f"""
        SELECT dense_rank() OVER (ORDER BY student, unit) AS episode, action, imputed_reward AS reward,
               context, NULL::VARCHAR AS scores, NULL::FLOAT AS mastery, default_action, attributes,
               {", ".join(f"{identifier(name)} AS f{at}" for at, name in enumerate(features))}
        FROM {selection.rows("transitions")}
        WHERE point = {literal(point)} AND (study, student, coalesce(unit, '')) IN ({complete})
        ORDER BY episode, position""").pl()
    rows = _shown_only(rows)
    if not len(rows):
        raise UserError(f"study {study} has no {point} decisions with an outcome; import its scores, or give --point")
    if rows["attributes"].count():
        raise UserError(f"the point {point} offers candidates, and d3rlpy needs fixed actions; export `transitions`")
    shown, named = set(rows["action"]), NamedInputs(rows)
    actions = [action for action in ACTIONS.get(point, ()) if action in shown]
    actions += sorted(shown - set(actions))
    states = [rows[f"f{at}"].cast(pl.Float32) for at in range(len(features))]
    states += [pl.Series(column, nan_to_null=True) for column in named.matrix(named.names, np.arange(len(rows))).T]
    features += named.names
    medians = [column.median() or 0.0 for column in states]
    filled = [column.fill_null(median).to_numpy() for column, median in zip(states, medians, strict=True)]
    with target.open("wb") as file:
        np.savez_compressed(
            file,
            observations=np.column_stack(filled) if filled else np.zeros((len(rows), 1), np.float32),
            actions=rows["action"].replace_strict(actions, list(range(len(actions)))).to_numpy().reshape(-1, 1),
            rewards=rows["reward"].cast(pl.Float32).to_numpy().reshape(-1, 1),
            terminals=rows["episode"].is_last_distinct().cast(pl.Float32).to_numpy(),
        )
    legend = {"format": FORMAT, "study": study, "actions": actions, "features": features, "null_filled_with": medians}
    target.with_name(f"{target.name}.json").write_text(json.dumps(legend, indent=1))
    return {"episodes": rows["episode"].n_unique(), "decisions": len(rows)}


def _main_point(selection: Selection) -> str:
    """`problem`; or, for a tutor that has only points of its own, the busiest."""
    query = f"SELECT point FROM {selection.rows('decisions')} GROUP BY ALL ORDER BY count(*) DESC, point"
    points = [point for (point,) in selection.connection.execute(query).fetchall()]
    return points[0] if points and ACTIONS.keys().isdisjoint(points) else "problem"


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
    kept_so_far = pl.col("action").is_not_null().cum_sum().over("episode").clip(1)
    return rows.with_columns(pl.col("reward").sum().over("episode", kept_so_far)).drop_nulls("action")
