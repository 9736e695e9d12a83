"""What `tutorloop status` finds: the services, what they serve, and whether the data will be trainable."""

import asyncio

import duckdb

from features.catalogue import NAMES
from features.contract.errors import UserError
from features.warehouse import Warehouse
from features.warehouse.home import Home
from features.warehouse.scores import grading_notes, misnamed_tests
from streams.control.deployments import latest_deployments
from streams.kafka.lag import lag
from streams.kafka.settings import KafkaSettings
from streams.kafka.topics import connect
from tutorloop.blocking import run_blocking
from tutorloop.rows import Row, fetch_rows
from tutorloop.settings import Settings
from tutorloop.stack.processes import healthy
from tutorloop.stack.record import running_stack

# A student's newest decision may simply not have been shown yet.
_DECISIONS = """
SELECT study, count(*) AS decisions, count(*) FILTER (overridden) AS overridden,
       count(*) FILTER (shown IS NULL AND (NOT newest OR received < now() - INTERVAL 2 MINUTE)) AS never_echoed
FROM (SELECT study, shown, overridden, received, seq = max(seq) OVER (PARTITION BY study, student) AS newest
      FROM decisions)
GROUP BY study"""
_STUDENTS = """
SELECT study, count(*) AS students, histogram(status) AS episodes,
       coalesce(histogram(excluded), MAP {}) AS exclusions,
       count(*) FILTER (outcome IS NULL AND excluded IS NULL) AS no_outcome,
       count(*) FILTER (posttest IS NOT NULL AND pretest IS NULL AND outcome IS NULL AND excluded IS NULL) AS no_pretest
FROM students GROUP BY study ORDER BY study"""
_LATE = "SELECT study, count(*) AS late_events FROM events WHERE late GROUP BY study"
_STRAY = """
SELECT study, count(*) AS stray_echoes FROM stored.echoes ANTI JOIN stored.decisions USING (study, student, id)
GROUP BY study"""
_REWARDS = """
SELECT study, count(sent) FILTER (seq IS NOT NULL) AS rewards, count(*) FILTER (seq IS NULL) AS stray_rewards
FROM stored.sent LEFT JOIN stored.decisions USING (study, student, id) GROUP BY study"""
_UNSERVED = """
SELECT count(*) FROM stored.decisions JOIN promotions USING (study)
WHERE study = ? AND list_contains(?, arm) AND alias = 'champion' AND until IS NULL AND decisions.model IS NULL
  AND received > greatest(since + INTERVAL 5 SECOND, now() - INTERVAL 1 DAY)"""
_POINTS = """
SELECT study, map(list(point ORDER BY point), list(n ORDER BY point)) AS points
FROM (SELECT study, point, count(*) AS n FROM decisions GROUP BY ALL) GROUP BY study"""
_FILLED = (
    f"SELECT study, {', '.join(f'bool_or({name} <> 0) AS {name}' for name in NAMES)} FROM stored.decisions GROUP BY 1"
)
_REJECTS = """
SELECT study, reason, count(*) AS events, strftime(max(time), '%Y-%m-%d %H:%M:%S UTC') AS latest
FROM rejects WHERE time > now() - INTERVAL 1 DAY GROUP BY study, reason ORDER BY max(time) DESC LIMIT 5"""


def find_status(settings: Settings) -> Row:
    stack = running_stack(settings.home)
    services = {name: healthy(url) for name, url in stack.health.items()} if stack else {}
    try:
        kafka = run_blocking(_kafka(settings.kafka))
    except UserError as error:
        kafka = {"error": str(error)}
    with Warehouse(settings.home).connect() as connection:
        return {
            "home": str(settings.home.path),
            "healthy": all(services.values()) and bool(kafka.get("workers")),
            "services": services,
            "pages": stack.pages if stack else {},
            "kafka": kafka,
            "studies": _studies(connection, settings.home),
            "rejects": fetch_rows(connection, _REJECTS),
        }


async def _kafka(kafka: KafkaSettings) -> Row:
    cluster = await connect(kafka)
    workers, sink, deployments = await asyncio.gather(
        lag(cluster, "workers"), lag(cluster, "sink"), latest_deployments(kafka)
    )
    serving = {
        study: {
            "models": {alias: f"{model.name} version {model.version}" for alias, model in deployment.models.items()},
            "refused": deployment.refused,
        }
        for study, (_, deployment) in deployments.items()
    }
    lags = {"workers_lag": workers.behind(), "sink_lag": sink.behind()}
    return {"broker": kafka.broker, "workers": workers.members, **lags, "serving": serving}


def _studies(connection: duckdb.DuckDBPyConnection, home: Home) -> dict[str, Row]:
    blank = dict.fromkeys(
        ("decisions", "overridden", "never_echoed", "stray_echoes", "late_events", "rewards", "stray_rewards"), 0
    )
    studies: dict[str, Row] = {
        row.pop("study"): {"unfilled_features": [], "points": {}} | blank | row
        for row in fetch_rows(connection, _STUDENTS)
    }
    for name, study in studies.items():
        study["misnamed_tests"] = misnamed_tests(connection, home.study(name))
        arms = [arm for arm, own in home.study(name).arms.items() if own.needs_model and own.model == "champion"]
        [(study["without_columns"],)] = connection.execute(_UNSERVED, [name, arms]).fetchall()
        study["grading_notes"] = grading_notes(connection, name)
    unfilled = [
        {"study": row["study"], "unfilled_features": [name for name in NAMES if not row[name]]}
        for row in fetch_rows(connection, _FILLED)
    ]
    for row in [
        *fetch_rows(connection, _DECISIONS),
        *fetch_rows(connection, _STRAY),
        *fetch_rows(connection, _LATE),
        *fetch_rows(connection, _REWARDS),
        *fetch_rows(connection, _POINTS),
        *unfilled,
    ]:
        studies.get(row.pop("study"), {}).update(row)
    return studies
