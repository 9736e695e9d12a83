"""Why a study's scores give no outcome."""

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
