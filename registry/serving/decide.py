"""The decision rule. The same question under the same deployment always gets the same answer."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct, json

from features.catalogue import NAMES
from features.contract.events import ACTIONS, Level
from features.contract.study import Arm
from features.fold import Fold, Key, Question
from features.state import Student
from registry.policy import WINDOW, Floats, Indices, Mask, Mode, Policy
from registry.serving.constraints import Actions, allowed_actions, still_to_choose
from registry.serving.deployment import CHALLENGER, CHAMPION, Deployment, ServedModel
from registry.serving.explanations import driving_features, explain_to_student

STORED_REPLIES = 16
_RANDOM = Arm(policy="random")
_PADDING = [[bytearray(4 * len(NAMES))] * (WINDOW - depth) for depth in range(WINDOW + 1)]
_encode = json.Encoder().encode


class Reply(Struct, gc=False):
    """The slim part of a decision, which the tutor gets."""

    id: str
    study: str
    student: str
    level: str
    action: str | None
    """Null where the student is to choose among `allowed`."""
    allowed: Sequence[str] | None
    probability: float | None
    critical: bool | None
    arm: str | None
    model_version: int | None
    message: str | None


def answer(fold: Fold, deployment_of: Callable[[str], Deployment]) -> list[tuple[str, bytes]]:
    """Decide the fold's open questions and repeat its retried ones. Returns each student and reply, as JSON."""
    questions, fold.questions = fold.questions, []
    groups: dict[tuple[str, str | None, Level, bool], list[Question]] = {}
    for question in questions:
        decision, study = question.decision, question.study
        decision.arm, decision.allowed = question.arm, allowed_actions(question)
        share = study.serving.challenger_share
        trial = share > 0 and study.draw(CHALLENGER, decision.student) < share
        groups.setdefault((decision.study, question.arm, decision.level, trial), []).append(question)
    for (name, arm, level, trial), group in groups.items():
        _decide(group, deployment_of(name), arm, level, trial)
    replies = [(question.decision.student, _reply(question)) for question in questions]
    replies += [(key[1], reply) for key, student, request in fold.retries if (reply := _repeat(key, student, request))]
    fold.retries.clear()
    return replies


def refusal(key: Key, request: str, reason: str) -> bytes:
    """The reply to a request that cannot be decided."""
    return _encode({"id": request, "study": key[0], "student": key[1], "error": reason})


def _repeat(key: Key, student: Student, request: str) -> bytes | None:
    """The stored reply. One that is no longer stored gets no other: the same id never has two answers."""
    start = _encode({"id": request})[:-1] + b","
    if stored := [reply for reply in student.replies if reply.startswith(start)]:
        return stored[-1]
    if len(student.replies) < STORED_REPLIES:
        return refusal(key, request, "id: another event of this student has it; give each event its own")
    return None


def _decide(group: list[Question], deployment: Deployment, arm_name: str | None, level: Level, trial: bool) -> None:
    """Decide questions that share an arm and a level. A student whose arm has left the file is taught at random."""
    study, models = deployment.study, deployment.models
    arm = study.arms.get(arm_name or "", _RANDOM)
    challenger = models.get(CHALLENGER) if arm.needs_model and arm.model == CHAMPION else None
    served = challenger if trial and challenger else models.get(arm.model) if arm.needs_model else None
    if served:
        overriding = arm.policy == "student_choice_critical"
        mode, exploration = ("critical_optimal", 0.0) if overriding else (arm.mode, study.serving.exploration)
        _ask_model(group, served, level, mode, exploration)
    if challenger and study.serving.shadow:
        _shadow(group, challenger, level)
    for question in group:
        if arm.policy != "model" or not served:
            _apply_rule(question, arm)
        _draw(question)
        if arm.explanations != "off":
            _explain(question, arm, served)


def _ask_model(group: list[Question], served: ServedModel, level: Level, mode: Mode | None, exploration: float) -> None:
    problems = [question.decision.problem for question in group]
    q, chances, critical = served.policy.choose(
        level, ACTIONS[level], *_inputs(group, served.policy), problems, mode, exploration
    )
    for question, *outputs in zip(group, q.tolist(), chances.tolist(), critical.tolist(), strict=True):
        decision = question.decision
        decision.q, decision.probabilities, decision.critical = outputs
        decision.model, decision.model_version = served.name, served.version


def _shadow(group: list[Question], challenger: ServedModel, level: Level) -> None:
    problems = [question.decision.problem for question in group]
    _, chances, _ = challenger.policy.choose(
        level, ACTIONS[level], *_inputs(group, challenger.policy), problems, "full"
    )
    for question, best in zip(group, chances.argmax(1), strict=True):
        question.decision.shadow_version, question.decision.shadow_action = challenger.version, ACTIONS[level][best]


def _inputs(group: list[Question], policy: Policy) -> tuple[Floats, Indices, Mask]:
    rows = b"".join([row for question in group for row in (*_PADDING[len(question.window)], *question.window)])
    windows = np.frombuffer(rows, np.float32).reshape(len(group), WINDOW, len(NAMES))
    masks = b"".join([_mask(question.decision.level, question.decision.allowed) for question in group])
    depth = np.array([len(question.window) for question in group])
    return windows[:, :, _columns(policy)], depth, np.frombuffer(masks, bool).reshape(len(group), -1)


@lru_cache(maxsize=64)
def _columns(policy: Policy) -> slice | list[int]:
    return slice(None) if policy.features == NAMES else [NAMES.index(name) for name in policy.features]


@lru_cache
def _mask(level: Level, allowed: Actions) -> bytes:
    return bytes(action in allowed for action in ACTIONS[level])


def _apply_rule(question: Question, arm: Arm) -> None:
    """Set the probabilities where no model does. A student's own choice has none."""
    decision = question.decision
    allowed = chosen = tuple(decision.allowed or ())
    if arm.policy == "expert":
        wanted = ("PS", "WE") if question.last_shown == "WE" else ("WE", "PS")
        chosen = (next(action for action in (*wanted, *allowed) if action in allowed),)
    elif arm.policy in ("student_choice", "student_choice_critical"):
        decision.allowed = chosen = still_to_choose(question, allowed)
        if decision.critical and chosen == allowed:
            return
        if len(chosen) > 1:
            decision.probabilities = None
            return
    decision.probabilities = [(action in chosen) / len(chosen) for action in ACTIONS[decision.level]]


def _draw(question: Question) -> None:
    decision = question.decision
    if decision.probabilities:
        left = question.study.draw(decision.student, decision.id)
        for action, chance in zip(ACTIONS[decision.level], decision.probabilities, strict=True):
            if chance and left >= 0:
                decision.action = action
                left -= chance


def _explain(question: Question, arm: Arm, served: ServedModel | None) -> None:
    decision, drivers = question.decision, []
    if arm.explanations == "personalised" and served and decision.action:
        windows, depth, allowed = _inputs([question], served.policy)
        situation = (ACTIONS[decision.level], windows[0], depth[0], allowed[0], decision.problem)
        drivers = driving_features(served.policy, decision.level, *situation, decision.action)
    features = np.frombuffer(question.window[-1], np.float32)
    decision.message = explain_to_student(question.study, arm, decision.action, features, drivers)


def _reply(question: Question) -> bytes:
    decision, stored = question.decision, question.student.replies
    action, chances = decision.action, decision.probabilities
    reply = Reply(
        id=decision.id,
        study=decision.study,
        student=decision.student,
        level=decision.level,
        action=action,
        allowed=decision.allowed,
        probability=chances[ACTIONS[decision.level].index(action)] if action and chances else None,
        critical=decision.critical,
        arm=decision.arm,
        model_version=decision.model_version,
        message=decision.message,
    )
    stored.append(_encode(reply))
    del stored[:-STORED_REPLIES]
    return stored[-1]
