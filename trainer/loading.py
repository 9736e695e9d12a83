"""Reads a study's corpus from the warehouse, and records exactly what was read."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection

from features.catalogue import NAMES
from features.contract.errors import UserError
from features.contract.events import ACTIONS, Level
from features.contract.study import Study
from features.warehouse import Warehouse
from features.warehouse.home import Home
from features.warehouse.schema import ALL_ACTIONS
from features.warehouse.scores import misnamed_tests
from trainer.corpus import Corpus, Decisions

EPISODES = """
SELECT study, student, status, pretest, outcome, measure FROM episodes
WHERE list_contains($studies, study) ORDER BY study, student
"""
TRANSITIONS = """
SELECT study, student, level, source = 'live' AS live, seq, action, decided, allowed, propensity, overridden, reward,
       coalesce(problem, '') AS problem, {chances}, [{features}]::FLOAT[{width}] AS state
FROM transitions WHERE list_contains($studies, study)
"""


@dataclass(frozen=True)
class Provenance:
    """Where a corpus came from. The same offsets and imports, under the same study files, give the same hash."""

    studies: list[str]
    simulated: bool
    measure: str
    episodes: dict[str, int]
    """How many had each status."""
    decisions: dict[str, int]
    offsets: dict[str, int]
    imports: list[str]
    sha256: str
    notes: list[str]


def load_corpus(warehouse: Warehouse, study: Study) -> tuple[Corpus, Provenance]:
    """The episodes of the study and of those in its `train_on`, but for the excluded and those without decisions."""
    studies, snapshot = corpus_studies(warehouse.home, study), warehouse.snapshot()
    with snapshot.connect() as connection:
        episodes = connection.sql(EPISODES, params={"studies": studies}).pl()
        complete = episodes.filter(status="complete")
        measure = _measure(complete, episodes, study, connection)
        features, notes = _features(connection, complete)
        query = TRANSITIONS.format(
            chances=", ".join(f"p_{action}" for action in ALL_ACTIONS),
            features=", ".join(f"""coalesce("{name.replace('"', '""')}", 'NaN')""" for name in features),
            width=len(features),
        )
        rows = connection.sql(query, params={"studies": studies}).pl()
    notes += [f"{name} is in train_on, but has no episodes." for name in studies[1:] if name not in episodes["study"]]
    corpus = _corpus(episodes.filter(pl.col("status") != "excluded"), rows, features, study)
    return corpus, Provenance(
        studies=studies,
        simulated=study.is_simulated,
        measure=measure,
        episodes=dict(sorted(episodes["status"].value_counts().iter_rows())),
        decisions={level: len(decisions) for level, decisions in corpus.levels.items()},
        offsets=dict(snapshot.manifest.offsets),
        imports=sorted(snapshot.manifest.imports),
        sha256=corpus_hash(corpus),
        notes=notes,
    )


def corpus_studies(home: Home, study: Study) -> list[str]:
    for name in study.train_on:
        other = home.study(name)
        if other.is_simulated != study.is_simulated:
            raise UserError(
                f"{study.name}: train_on would mix simulated students with real ones; remove {name} from it"
            )
        if other.slots != study.slots:
            raise UserError(
                f"{study.name}: {name} in train_on has the skill slots {list(other.slots)}, not {list(study.slots)},"
                " so its per-skill features mean something else; give both studies the same skill_slots"
            )
    return list(dict.fromkeys([study.name, *study.train_on]))


def corpus_hash(corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for part in (corpus, *corpus.levels.values()):
        for value in (value for name, value in vars(part).items() if name != "levels"):
            digest.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()


def _measure(complete: pl.DataFrame, episodes: pl.DataFrame, study: Study, connection: DuckDBPyConnection) -> str:
    if complete.is_empty():
        raise UserError(
            f"too little data: no student in {study.name} has an outcome {_why(episodes, study, connection)}"
        )
    measures = sorted(complete.filter(pl.col("measure") != "table").select("measure", "study").unique().rows())
    if len(dict(measures)) > 1:
        raise UserError(
            f"{study.name}: its studies' outcomes cannot be pooled ({', '.join(f'{m} in {s}' for m, s in measures)});"
            " give each one's file the same reward.outcome, and its tests' reward.max_scores"
        )
    return measures[0][0] if measures else "table"


def _why(episodes: pl.DataFrame, study: Study, connection: DuckDBPyConnection) -> str:
    if episodes.is_empty():
        others = connection.execute("SELECT DISTINCT study FROM episodes ORDER BY ALL").fetchall()
        named = f", such as {', '.join(name for (name,) in others[:10])}" if others else ""
        return f"(it is empty); import a log, or name another --study{named}"
    found = ", ".join(f"{count} {status}" for status, count in sorted(episodes["status"].value_counts().iter_rows()))
    return f"({found}); {misnamed_tests(connection, study) or 'import their scores with `tutorloop import`'}"


def _features(connection: DuckDBPyConnection, complete: pl.DataFrame) -> tuple[tuple[str, ...], list[str]]:
    """Those that every source has: the catalogue for event logs, and its own columns for each decision table."""
    tabled = complete.filter(measure="table")["study"].unique().to_list()
    query = "SELECT features FROM imports WHERE list_contains($1, study) AND len(features) > 0 ORDER BY time, id"
    sources = [names for (names,) in connection.execute(query, [tabled]).fetchall()]
    if (complete["measure"] != "table").any():
        sources.insert(0, list(NAMES))
    everywhere = set.intersection(*map(set, sources)) if sources else set()
    if not everywhere:
        raise UserError("the corpus's logs and tables share no feature; import each kind into a study of its own")
    lost = len(set().union(*sources) - everywhere)
    notes = [f"{lost} features are left out because some of the corpus's sources lack them."] if lost else []
    return tuple(name for name in sources[0] if name in everywhere), notes


def _corpus(episodes: pl.DataFrame, rows: pl.DataFrame, features: tuple[str, ...], study: Study) -> Corpus:
    who = ["study", "student"]
    episodes = episodes.join(rows.select(who), who, "semi", maintain_order="left").with_row_index("episode")
    rows = rows.join(episodes.select(*who, "episode"), who).sort("episode", "live", "seq")
    rows = rows.with_columns(parent=_parent())
    levels = {level: _decisions(part, level) for level in ACTIONS if len(part := rows.filter(level=level))}
    return Corpus(
        features=features,
        skill_slots=study.slots,
        study=episodes["study"].to_numpy().astype(str),
        student=episodes["student"].to_numpy().astype(str),
        pretest=episodes["pretest"].to_numpy(writable=True),
        outcome=episodes["outcome"].to_numpy(writable=True),
        unfinished=episodes["status"].is_in(["active", "awaiting_outcome"]).to_numpy(writable=True),
        levels=levels,
    )


def _parent() -> pl.Expr:
    """For a step, the student's latest problem-level decision, if that was for the same problem."""
    at_problem = pl.col("level") == "problem"

    def latest(value: pl.Expr) -> pl.Expr:
        return pl.when(at_problem).then(value).forward_fill()

    same = (latest(pl.col("episode")) == pl.col("episode")) & (latest(pl.col("problem")) == pl.col("problem"))
    return pl.when(~at_problem & same).then(at_problem.cast(pl.Int64).cum_sum() - 1).otherwise(-1)


def _decisions(rows: pl.DataFrame, level: Level) -> Decisions:
    shown = set(rows["action"].drop_nulls())
    actions: tuple[str, ...] = ACTIONS[level] if shown <= set(ACTIONS[level]) else tuple(sorted(shown))

    def matrix(columns: Any) -> np.ndarray:
        return rows.select(column.alias(str(index)) for index, column in enumerate(columns)).to_numpy(order="c")

    def numbered(column: str) -> np.ndarray:
        return rows[column].replace_strict(actions, range(len(actions)), default=-1).to_numpy().astype(np.int64)

    # Where a log does not say what was allowed, it is whatever that level ever showed.
    allowed = matrix(pl.col("allowed").list.contains(a).fill_null(a in shown or not shown) for a in actions)
    unknown = pl.col("propensity") * np.nan
    return Decisions(
        actions=actions,
        episode=rows["episode"].to_numpy().astype(np.int64),
        state=rows["state"].to_numpy(writable=True),
        action=numbered("action"),
        decided=numbered("decided"),
        allowed=allowed,
        propensity=rows["propensity"].to_numpy(writable=True),
        probabilities=matrix(pl.col(f"p_{a}") if a in ALL_ACTIONS else unknown for a in actions),
        overridden=rows["overridden"].to_numpy(writable=True),
        reward=rows["reward"].fill_null(0).to_numpy(writable=True),
        problem=rows["problem"].to_numpy().astype(str),
        parent=rows["parent"].to_numpy().astype(np.int64),
    )
