"""Random logs, and each feature recomputed from a whole log by its name, sharing nothing with the catalogue."""

import re
from dataclasses import dataclass, field
from statistics import fmean

from features.contract.study import Study

SKILLS = {f"k{n}": {"principle": f"r{n // 2}", "difficulty": n} for n in range(12)} | {"loose": {}}
STUDY = Study(skills=SKILLS)
SLOTS = [f"r{n}" for n in range(6)]


@dataclass
class Note:
    """An event, with what the generator knows about it."""

    event: dict
    problem: int
    facts: dict
    step: int | None = None
    opening: bool = False
    reading: bool = False
    seconds: float = 0
    session: int = 0
    clock: float = 0
    pause: float | None = None
    earlier: list = field(default_factory=list)
    """The events before this one on the same step."""

    def __getattr__(self, name):
        return self.event.get(name)

    @property
    def principle(self):
        return SKILLS[self.skills[0]].get("principle") if self.skills else None

    @property
    def begins(self):
        return self.step is not None and not self.earlier

    @property
    def told(self):
        return self.begins and self.type == "tell"

    @property
    def elicited(self):
        return self.begins and self.type != "tell"

    @property
    def eliciting(self):
        return self.step is not None and not self.told

    @property
    def wrong(self):
        return self.correct is False

    @property
    def right_first(self):
        return bool(self.correct) and all(note.asked is False for note in self.earlier)

    @property
    def hinted(self):
        return any(note.type == "hint" for note in self.earlier)


def random_log(rng, problems):
    notes, steps = [], 0
    for number in range(problems):
        name, action = f"p{rng.randrange(3)}", rng.choice(["WE", "PS", "FWE"])
        facts = {
            "skills": rng.choices(list(SKILLS), k=rng.randint(1, 5)),
            "difficulty": rng.randint(1, 9),
            "category": rng.randrange(3),
            "n_steps": rng.randint(1, 9),
            "curriculum_level": str(number // 2),
        }
        # The time before a request still belongs to the problem before it.
        notes.append(Note({"type": "decision_request", "problem": name, **facts}, number, facts))
        notes.append(Note({"type": "shown", "action": action, "problem": name}, number, facts))
        work, open_steps = [], {}
        for _ in range(rng.randrange(12)):
            step = f"s{rng.randrange(3)}"
            if step not in open_steps:
                steps += 1
                about = {"skills": rng.sample(list(SKILLS)[rng.choice([0, 9]) :], rng.randint(1, 2)), "step": step}
                open_steps[step] = (steps, about | {"step_kind": rng.choice(["select", "apply", None])}, [])
            instance, about, earlier = open_steps[step]
            if rng.random() < 0.4:
                notes.append(Note({"type": "decision_request", **about}, number, facts, reading=action == "WE"))
            said = {"words": rng.randint(1, 50), "concepts": rng.randrange(5), "numbers": rng.randrange(5)}
            what = rng.choice(
                [
                    {"type": "attempt", "correct": True},
                    {"type": "attempt", "correct": False},
                    {"type": "hint", "asked": rng.choice([True, False])},
                    {"type": "tell"},
                ]
            )
            event = what | about | rng.choice([said, {}]) | rng.choice([{"problem": name}, {}])
            opening = not work or work[0].step == instance
            work.append(Note(event, number, facts, instance, opening, earlier=list(earlier)))
            notes.append(work[-1])
            earlier.append(work[-1])
            if what["type"] == "tell" or what.get("correct"):
                del open_steps[step]
        notes.append(Note({"type": rng.choice(["problem_end", "skip"])}, number, facts, reading=action == "WE"))
    _add_times(rng, notes)
    return notes


def _add_times(rng, notes):
    time = latest = 1.7e9
    session = clock = 0
    pause = None
    for number, note in enumerate(notes):
        time += rng.choices([rng.randint(1, 90), 0, -40, 900, 15 * 86_400], [30, 4, 2, 1, 1])[0] if number else 0
        gap, latest = time - latest, max(time, latest)
        if gap > 1800:
            session, pause, gap = session + 1, gap, 0
        note.seconds = min(max(gap, 0), 600)
        clock += note.seconds
        note.session, note.clock, note.pause = session, clock, pause
        note.event |= {"id": str(number), "student": "ann", "time": time}


def _ratio(top, bottom):
    return top / bottom if bottom else None


def _after_last(notes, mark):
    marked = [index for index, note in enumerate(notes) if mark(note)]
    return notes[marked[-1] + 1 :] if marked else notes


def _since(notes, now, mark):
    return next((now.clock - note.clock for note in reversed(notes) if mark(note)), None)


def _measures(notes, now):
    """Every measure over the notes of one scope."""
    told, elicited = sum(n.told for n in notes), sum(n.elicited for n in notes)
    told_time = sum(n.seconds for n in notes if n.told or n.reading)
    elicited_time = sum(n.seconds for n in notes if n.eliciting)
    attempts = [n for n in notes if n.type == "attempt"]
    texts = [n for n in notes if n.words is not None]
    words, concepts = sum(n.words for n in texts), sum(n.concepts for n in texts)
    since_wrong = _after_last(notes, lambda n: n.wrong)
    hinted_steps = sum(n.type == "hint" and not n.hinted for n in notes)
    hinted_time = sum(n.seconds for n in notes if n.hinted)
    began = [index for index, n in enumerate(notes) if n.elicited]
    return {
        "told_since_elicit": sum(n.told for n in _after_last(notes, lambda n: n.elicited)),
        "elicited_since_tell": sum(n.elicited for n in _after_last(notes, lambda n: n.told)),
        "elicited_share": _ratio(elicited, told + elicited),
        "told_steps": told,
        "elicited_steps": elicited,
        "steps": told + elicited,
        "decisions": sum(n.type == "decision_request" for n in notes),
        "since_decision": _since(notes, now, lambda n: n.type == "decision_request"),
        "time": sum(n.seconds for n in notes),
        "step_time": told_time + elicited_time,
        "told_time": told_time,
        "elicited_time": elicited_time,
        "mean_step": _ratio(told_time + elicited_time, told + elicited),
        "mean_told_step": _ratio(told_time, told),
        "mean_elicited_step": _ratio(elicited_time, elicited),
        "last_elicited_step": sum(n.seconds for n in notes[began[-1] :] if n.eliciting) if began else None,
        "first_try_rate": _ratio(sum(n.right_first for n in notes), elicited),
        "correct_rate": _ratio(sum(n.correct for n in attempts), len(attempts)),
        "right_first": sum(n.right_first for n in notes),
        "wrong_attempts": sum(n.wrong for n in notes),
        "steps_since_wrong": sum(n.begins for n in since_wrong),
        "told_since_wrong": sum(n.told for n in since_wrong),
        "right_since_wrong": sum(n.right_first for n in since_wrong),
        "since_wrong": _since(notes, now, lambda n: n.wrong),
        "numbers_per_word": _ratio(sum(n.numbers for n in texts), words),
        "concepts": concepts,
        "mean_concepts": _ratio(concepts, len(texts)),
        "concepts_per_word": _ratio(concepts, words),
        "mean_words": _ratio(words, len(texts)),
        "mean_elicited_words": _ratio(sum(n.words for n in texts if n.eliciting), sum(n.eliciting for n in texts)),
        "principles": len({n.principle for n in notes if n.begins} - {None}),
        "principle_steps": sum(n.begins and n.principle is not None for n in notes),
        "hints": sum(n.type == "hint" for n in notes),
        "hinted_steps": hinted_steps,
        "hinted_time": hinted_time,
        "mean_hinted_step": _ratio(hinted_time, hinted_steps),
        "since_hint": _since(notes, now, lambda n: n.type == "hint"),
        "steps_since_hint": sum(n.begins for n in _after_last(notes, lambda n: n.type == "hint")),
    }


def _stated(notes, now, at_step):
    facts = {note.problem: note.facts for note in notes}
    before = [facts[number] for number in range(now.problem)]
    principles = [SKILLS[skill].get("principle", skill) for skill in now.facts["skills"]]
    return {
        "between_sessions_s": now.pause,
        "early_training": now.problem < 2,
        "easier_problem": now.facts["difficulty"] < fmean(f["difficulty"] for f in before) if before else None,
        "new_level": not before or before[-1]["curriculum_level"] != now.facts["curriculum_level"],
        "problem_principles": len(set(principles)),
        "problem_difficulty": now.facts["difficulty"],
        "problem_steps": now.facts["n_steps"],
        "problem_category": now.facts["category"],
        "step_difficulty": SKILLS[now.skills[0]].get("difficulty") if at_step else None,
        "step_selects": {"select": 1, "apply": 0}.get(now.step_kind),
        **{f"problem_uses_slot{slot}": principles.count(rule) for slot, rule in enumerate(SLOTS, start=1)},
    }


_NAME = re.compile(
    r"(.+?)(_on_skill|_on_principle|_on_openings|_selecting|_slot\d(?:_select|_apply)?)?(_in_\w+?)?(_s)?"
)


def features(names, notes):
    """The named features at the request that ends `notes`."""
    now = notes[-1]
    at_step, work = "step" in now.event, [n for n in notes if n.step is not None]
    asked = [n for n in notes[:-1] if n.type == "decision_request" and n.skills[0] == now.skills[0]]
    on_skill = {id(n) for n in asked} | {id(n) for n in work if now.skills[0] in n.skills}
    subjects = {
        None: notes,
        "_on_skill": [_without_time(n) if n.step is None else n for n in notes if id(n) in on_skill],
        "_on_principle": [n for n in work if n.principle == now.principle] if now.principle else None,
        "_on_openings": [n for n in work if n.opening],
        "_selecting": [n for n in work if n.step_kind == "select"],
    }
    for slot, rule in enumerate(SLOTS, start=1):
        subjects[f"_slot{slot}"] = [n for n in work if n.principle == rule]
        for kind in ("select", "apply"):
            subjects[f"_slot{slot}_{kind}"] = [n for n in work if n.principle == rule and n.step_kind == kind]
    spans = {
        None: lambda n: True,
        "_in_session": lambda n: n.session == now.session,
        "_in_problem": lambda n: n.problem == now.problem,
        "_in_last_problem": lambda n: n.problem == now.problem - 1,
    }
    values, scopes = _stated(notes, now, at_step), {}
    for name in set(names) - set(values):
        measure, subject, span, _ = _NAME.fullmatch(name).groups()
        if subjects[subject] is None or (span == "_in_problem" and not at_step):
            values[name] = None
            continue
        if (subject, span) not in scopes:
            scope = [n for n in subjects[subject] if spans[span](n)]
            if span == "_in_problem":
                scope = [_without_time(n) if "difficulty" in n.event else n for n in scope]
            scopes[subject, span] = _measures(scope, now)
        values[name] = scopes[subject, span][measure]
    return values


def _without_time(note):
    return Note(**vars(note) | {"seconds": 0})
