"""An explanation, for the terminal."""

from collections.abc import Iterator

from tutorloop.inspection.explanation import Explanation, Opinion
from tutorloop.web import number, percent


def render(explanation: Explanation) -> str:
    decision = explanation.decision
    place = ", ".join(filter(None, (decision["problem"], decision["step"]))) or f"a {decision['level']}"
    lines = [
        f"Decision {decision['id']} on {place}, for {decision['student']} in study {decision['study']}",
        explanation.summary,
        *([f"The student's message: {decision['message']}"] if decision["message"] else []),
        *_values(explanation.q, explanation.probabilities),
        explanation.state_check,
        *(line for opinion in explanation.opinions for line in _opinion(opinion)),
        *explanation.notes,
    ]
    # Ids and names come from tutors, and must not be able to steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _values(q: dict[str, float], probabilities: dict[str, float]) -> Iterator[str]:
    for action in probabilities or q:
        yield f"  {action:<7} Q {number(q.get(action)):>8}   chance {percent(probabilities.get(action)):>4}"


def _opinion(opinion: Opinion) -> Iterator[str]:
    yield ""
    yield f"{opinion.model} version {opinion.version} ({'served' if opinion.served else 'had it been asked'})"
    if not opinion.served:
        yield from _values(opinion.q, opinion.probabilities)
    yield f"  {'Critical' if opinion.critical else 'Not critical'}. {opinion.why_critical}"
    if opinion.drivers:
        yield f"  It prefers {opinion.best}. The lead in Q that each feature gives it, against a typical value:"
    for driver in opinion.drivers:
        yield f"  {driver.effect:+9.4f}  {driver.feature} = {number(driver.value)}"
