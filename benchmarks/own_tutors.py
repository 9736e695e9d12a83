"""Simulated tutors unlike the papers', with planted effects. Each sends its events through a function `send`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Event = dict[str, Any]
Send = Callable[[list[Event]], list[Event]]
"""Takes events, and returns the replies to the requests among them, in order."""
TURNS, START_S = 15, 1.79e9


class Tutor(Protocol):
    def turn(self, rng: np.random.Generator, ability: float, turn: int) -> tuple[Event, dict[str, float]]:
        """A request's own fields, and each action's expected reward."""


@dataclass(frozen=True)
class ChatTutor:
    """Four moves. The best follows from the student's confusion and mood, in no additive way."""

    effect: float = 0.3
    has_default: bool = False
    moves = ("hint", "question", "tell", "praise")

    def turn(self, rng: np.random.Generator, ability: float, turn: int) -> tuple[Event, dict[str, float]]:
        confusion, mood = round(rng.random(), 3), int(rng.integers(3))
        best = ((0, 1), (3, 0), (1, 2))[mood][confusion > 0.5]
        context = {"confusion": confusion, "mood": ("calm", "bored", "upset")[mood]}
        request = {"point": "move", "allowed": list(self.moves), "context": context}
        rewards = {move: 0.25 + 0.2 * ability + self.effect * (at == best) for at, move in enumerate(self.moves)}
        return request | ({"default": "hint"} if self.has_default else {}), rewards


@dataclass(frozen=True)
class ProblemPicker:
    """Offers problems that nobody has seen before. The best is near the student's ability, and has a diagram."""

    effect: float = 0.8
    has_default: bool = False
    candidates: int = 5

    def turn(self, rng: np.random.Generator, ability: float, turn: int) -> tuple[Event, dict[str, float]]:
        attributes: dict[str, Event] = {
            f"p{rng.integers(10**12)}": {
                "difficulty": round(rng.random(), 3),
                "form": "diagram" if rng.random() < 0.5 else "text",
                "words": int(rng.integers(20, 200)),
            }
            for _ in range(self.candidates)
        }
        request = {"point": "next_problem", "attributes": attributes, "context": {"ability": round(ability, 3)}}
        rewards = {
            name: 0.82 + self.effect * (0.2 * (own["form"] == "diagram") - 0.8 * abs(own["difficulty"] - ability))
            for name, own in attributes.items()
        }
        easiest = min(attributes, key=lambda name: attributes[name]["difficulty"])
        return request | ({"default": easiest} if self.has_default else {}), rewards


@dataclass(frozen=True)
class Taught:
    best_share: float
    """Of decisions that served a best action."""
    expected_reward: float
    """A student's, without noise."""
    default_reward: float
    """The same, had each decision been the tutor's default; or, without one, random."""


def teach(tutor: Tutor, send: Send, students: int, seed: int, study: str = "default", missing: float = 0) -> Taught:
    """Each turn's reward is 1 or 0, and is lost with the chance `missing`."""
    rng, best, expected, by_default = np.random.default_rng(seed), [], 0.0, 0.0
    abilities = rng.random(students).tolist()
    for turn in range(TURNS):
        time, turns = START_S + 60 * turn, [tutor.turn(rng, ability, turn) for ability in abilities]
        envelopes = [{"study": study, "student": f"s{seed}-{number}", "time": time} for number in range(students)]
        asking = {"type": "decision_request", "id": f"ask{turn}"}
        replies = send([who | asking | request for who, (request, _) in zip(envelopes, turns, strict=True)])
        events = []
        for who, (request, rewards), reply in zip(envelopes, turns, replies, strict=True):
            chance, about = rewards[reply["action"]], who | {"decision": reply["id"]}
            events.append(about | {"type": "shown", "id": f"shown{turn}", "action": reply["action"]})
            if rng.random() >= missing:
                events.append(about | {"type": "reward", "id": f"reward{turn}", "value": int(rng.random() < chance)})
            best.append(chance == max(rewards.values()))
            expected += chance
            by_default += rewards[request["default"]] if "default" in request else np.mean([*rewards.values()])
        send(events)
    return Taught(float(np.mean(best)), expected / students, float(by_default) / students)
