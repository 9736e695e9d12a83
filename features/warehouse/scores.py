"""Why some of a study's scores and rewards give no outcome."""

from duckdb import DuckDBPyConnection

from features.contract.study import Study


def misnamed_tests(connection: DuckDBPyConnection, study: Study) -> str | None:
    """What to do, if the study has scores and none is of its post-test."""
    query = "SELECT DISTINCT test FROM scores WHERE study = ? ORDER BY ALL"
    tests, reward = [test for (test,) in connection.execute(query, [study.name]).fetchall()], study.reward
    if reward.posttest in tests or set(tests) <= {reward.pretest}:
        return None
    return (
        f"no test is named {reward.posttest}, only {', '.join(map(repr, tests[:5]))};"
        " if one of them is the post-test, set reward.pretest and reward.posttest in the study file"
    )


_GRADING = """
WITH made AS (
    SELECT unit, count(*) AS n FROM stored.decisions WHERE study = $1 GROUP BY ALL
), graded AS (
    SELECT DISTINCT unit FROM stored.events WHERE study = $1 AND type = 'score' AND unit IS NOT NULL
)
SELECT (SELECT count(*) FROM stored.grades WHERE study = $1 AND retakes > 0) AS retaken,
       has_rewards AND sent_weight = 0 AS unweighted,
       has_posttest AND NOT by_unit AND EXISTS (FROM made WHERE unit IS NOT NULL) AS only_labels,
       if(tested_by_unit, (SELECT sum(n) FROM made WHERE unit IS NULL), 0) AS outside,
       if(tested_by_unit, (SELECT min(unit) FROM graded ANTI JOIN made USING (unit)), NULL) AS unknown_unit
FROM stored.designs WHERE study = $1
"""
_NOTES = (
    "{:,} tests were retaken after further work. The first sitting counts, and ends the episode. Name each part's"
    " `unit` to train on them all, or send a correction with `regrade`.",
    "The reward events count for nothing: give `sent` a weight in reward.weights to use them.",
    "Decisions name units and post-tests do not, so each student is one episode.",
    "{:,} decisions are in no unit, so no unit's post-test rewards them. Send `unit` with each unit's first event.",
    "Scores name the unit {!r}, and no decision is in it. Spell it as the tutor does.",
)
"""For each column of `_GRADING`."""


def grading_notes(connection: DuckDBPyConnection, study: str) -> list[str]:
    """What was sent and does not count, each with its remedy."""
    rows = connection.execute(_GRADING, [study]).fetchall()
    return [note.format(found) for row in rows for note, found in zip(_NOTES, row, strict=True) if found]
