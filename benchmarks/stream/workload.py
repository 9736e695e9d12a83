"""The study, model and events that every engine gets. One event in ten is a request."""

import random
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np
from msgspec import json

from features.catalogue import NAMES
from features.contract.events import ACTIONS
from features.contract.study import Study
from registry.layers import Dense, Network, Scaler
from registry.policy import Head, PointPolicy, Policy

SKILLS = [f"skill-{number}" for number in range(12)]
STUDY = Study(skills={skill: {"principle": f"rule-{number // 2}"} for number, skill in enumerate(SKILLS)})
CYCLE = 10


def policy(seed: int = 0) -> Policy:
    """The papers' 4 x 128 network at both levels, untrained."""
    rng, ones = np.random.default_rng(seed), np.ones(len(NAMES))
    levels = {}
    for level, actions in ACTIONS.items():
        sizes = [len(NAMES), 128, 128, 128, 128, len(actions)]
        layers = [
            Dense(rng.normal(0, a**-0.5, (a, b)), np.zeros(b), "relu" if b == 128 else "identity")
            for a, b in pairwise(sizes)
        ]
        levels[level] = PointPolicy(
            actions, Scaler(-50 * ones, 50 * ones, 0 * ones, ones / 10), Head(Network(layers), 0.1)
        )
    return Policy(NAMES, STUDY.slots, levels)


def _template(rng: random.Random, turn: int) -> bytes:
    """A student's event at this turn, lacking its id, student and time. A problem takes three cycles."""
    cycle, place = divmod(turn, CYCLE)
    step = {"step": f"step-{turn % 30 // 2}", "skills": [SKILLS[(turn // 2 * 7 + cycle) % len(SKILLS)]]}
    if place == 0:
        fields = {"type": "decision_request"} | (step if cycle % 3 else {})
    elif place == 1:
        fields = {"type": "shown", "action": "elicit" if cycle % 3 else "FWE"}
    elif rng.random() < 0.15:
        fields = {"type": rng.choice(["hint", "tell"]), **step}
    else:
        fields = {"type": "attempt", "correct": rng.random() < 0.7, **step}
    return b'{"id":"%d","student":"%b","time":%d,' + json.encode({"problem": f"problem-{cycle // 3}"} | fields)[1:]


def events(students: int) -> Iterator[tuple[bytes, bytes, bool]]:
    """Key, JSON and whether it is a request, without end. Ids count from 0; students take turns in random order."""
    rng = random.Random(1)
    templates = [[_template(rng, turn) for turn in range(360)] for _ in range(16)]
    seats = [(b"student-%d" % seat, templates[seat % 16], seat % CYCLE) for seat in range(students)]
    numbers = count()
    for lap in count():
        rng.shuffle(seats)
        for key, script, head_start in seats:
            turn = (lap + head_start) % len(script)
            yield key, script[turn] % (next(numbers), key, 1_800_000_000 + 9 * lap), not turn % CYCLE
