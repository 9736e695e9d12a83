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


def grading_notes(connection: DuckDBPyConnection, study: str) -> list[str]:
    """What was sent and does not count, each with its remedy."""
    query = """SELECT (SELECT count(*) FROM stored.grades WHERE study = $1 AND retakes > 0),
                      any_value(has_rewards AND sent_weight = 0), any_value(by_unit),
                      (SELECT count(unit) FROM stored.decisions WHERE study = $1),
                      (SELECT count(*) - count(unit) FROM stored.decisions WHERE study = $1),
                      any_value(tested_by_unit), any_value(has_posttest)
               FROM stored.designs WHERE study = $1"""
    [(retaken, unweighted, by_unit, in_units, outside, tested_by_unit, tested)] = connection.execute(
        query, [study]
    ).fetchall()
    notes = {
        f"{retaken:,} tests were retaken after further work. The first sitting counts, and ends the episode."
        " Name each part's `unit` to train on them all, or send a correction with `regrade`.": retaken,
        "The reward events count for nothing: give `sent` a weight under [reward.weights] to use them.": unweighted,
        "Decisions name units and post-tests do not, so each student is one episode.": in_units
        and tested
        and not by_unit,
        f"{outside:,} decisions are in no unit, so the units' post-tests do not reward them. Send `unit` with"
        " each unit's first event.": tested_by_unit and outside,
    }
    return [note for note, applies in notes.items() if applies]
