"""The findings in words, each with its remedy."""

from features.catalogue import NAMES
from features.contract.events import ACTIONS
from tutorloop.rows import Row


def status_text(status: Row) -> str:
    kafka = status["kafka"]
    lines = [f"Home      {status['home']}"]
    if "error" in kafka:
        lines.append(f"Kafka     down: {kafka['error']}")
    else:
        lines.append(f"Kafka     {kafka['broker']}")
        lines.append(f"Workers   {kafka['workers']}, behind by {kafka['workers_lag']:,} events")
        lines.append(f"Sink      behind by {kafka['sink_lag']:,} ledger records")
    for name, up in status["services"].items():
        lines.append(f"  {name:10}{'up' if up else 'DOWN':6}{status['pages'].get(name, '')}".rstrip())
    serving = kafka.get("serving", {})
    for name in sorted(status["studies"].keys() | serving.keys()):
        lines += ["", f"Study {name}"]
        if "error" not in kafka:
            lines += _serving_lines(serving.get(name, {"models": {}, "refused": {}}))
        lines += _data_lines(status["studies"][name]) if name in status["studies"] else ["  No events yet."]
    if status["rejects"]:
        lines += ["", 'The latest reasons for rejects in the last day (all of them: tutorloop sql "FROM rejects")']
        lines += [
            f"  {row['events']:,} x {row['reason']!r} in {row['study']!r}, latest {row['latest']}"
            for row in status["rejects"]
        ]
    return "\n".join(lines)


def _serving_lines(serving: Row) -> list[str]:
    lines = [f"  Serves {model} as {alias}." for alias, model in serving["models"].items()]
    refusals = [f"  ! The {alias} is refused: {reason}" for alias, reason in serving["refused"].items()]
    return (lines or ["  Serves no model, so it explores: around the tutor's default, or else at random."]) + refusals


def _data_lines(study: Row) -> list[str]:
    episodes = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in study["episodes"].items())
    unfilled = study["unfilled_features"] if ACTIONS.keys() & study["points"].keys() else []
    findings = [
        (not study["decisions"], "No decisions yet. Send a `decision_request`, or `shown` for its own choice."),
        (study["never_echoed"], "{never_echoed:,} decisions were never echoed, so cannot train. Send `shown`, with "
                                "an id of its own."),
        (study["overridden"], "{overridden:,} decisions were overridden, or echoed without `decision`, and are weaker "
                              "evidence."),
        (study["stray_echoes"], "{stray_echoes:,} echoes name no request of their student. Check their `decision`."),
        (study["without_columns"], "{without_columns:,} decisions in the last day were made without the champion. Send "
                                   "its table's columns as `context`."),
        (study["stray_rewards"], "{stray_rewards:,} rewards name no request of their student. Check their `decision`."),
        (study["no_outcome"], "{no_outcome:,} students have no outcome. Send `score` or `reward` events, or import a "
                              "gradebook."),
        (study["misnamed_tests"], "Scores have come, but {misnamed_tests}."),
        (study["no_pretest"], "{no_pretest:,} of them have a post-test, and lack only the pretest."),
        (study["late_events"], "{late_events:,} events came too late to move a feature. Send in order."),
        (unfilled, f"{len(unfilled)} of {len(NAMES)} features were never filled, such as {', '.join(unfilled[:3])}. "
                   "--json lists all, and docs/features.md says what fills each."),
    ]  # fmt: skip
    summary = f"  {study['students']:,} students ({episodes}); {study['decisions']:,} decisions."
    excluded = [f"  {count:,} excluded: {reason!r}" for reason, count in study["exclusions"].items()]
    points = [f"  {count:,} at the point {name!r}" for name, count in study["points"].items() if name not in ACTIONS]
    rewards = [f"  {study['rewards']:,} have a reward."] if study["rewards"] else []
    warnings = [text.format(**study) for found, text in findings if found] + study["grading_notes"]
    return [summary, *points[:20], *rewards, *excluded, *(f"  ! {text}" for text in warnings)]
