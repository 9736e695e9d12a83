"""Run a simulated class in process: into a log, or against any function that answers requests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import Exercise, Step
from tutorloop.simulation.student import Dialogue, OwnChoice, RawEvent, Reply, Student

Send = Callable[[list[RawEvent]], Iterable[Reply]]
"""Takes many students' events and answers the requests among them, as `Teacher.send` does."""
STUDENTS_AT_ONCE = 500


def at_random(student: Student, allowed: Sequence[str], exercise: Exercise, step: Step | None) -> tuple[str, float]:
    return student.rng.choice(allowed), 1 / len(allowed)


def oracle(student: Student, allowed: Sequence[str], exercise: Exercise, step: Step | None) -> tuple[str, float]:
    """The best fit for the student's hidden state: a yardstick beyond what events can reveal."""
    latent = student.latent
    return max(allowed, key=lambda a: latent.step_fit(a, step.skill) if step else latent.expected_fit(a, exercise)), 1.0


def log(cohort: Cohort, choice: OwnChoice = at_random) -> Iterator[RawEvent]:
    """The events of a tutor that makes its own choices, one student after another."""
    for number in range(cohort.students):
        yield from next(Student(cohort, number, choice).attend())


class ClassInProgress:
    """A class at work, with no I/O. When a student leaves, the next takes the seat."""

    def __init__(self, cohort: Cohort, seats: int = STUDENTS_AT_ONCE) -> None:
        self.cohort, self.seats = cohort, seats
        self.students: list[Student] = []
        self._waiting: dict[str, Dialogue] = {}

    @property
    def done(self) -> int:
        return len(self.students) - len(self._waiting)

    def next_events(self, replies: Iterable[Reply]) -> list[RawEvent]:
        """What everyone does, given the replies to the previous events. Empty once the class is over."""
        events = []
        for reply in replies:
            events += self._waiting[reply["student"]].send(reply)
            if events[-1]["type"] != "decision_request":
                del self._waiting[reply["student"]]
        while len(self._waiting) < self.seats and len(self.students) < self.cohort.students:
            self.students.append(student := Student(self.cohort, len(self.students)))
            self._waiting[student.name] = student.attend()
            events += next(self._waiting[student.name])
        return events


def teach(cohort: Cohort, send: Send) -> list[Student]:
    """Run the class to its end, with every decision asked of `send`."""
    room = ClassInProgress(cohort)
    events = room.next_events([])
    while events:
        events = room.next_events(send(events))
    return room.students


def true_gain(cohort: Cohort, send: Send | None = None, choice: OwnChoice = at_random) -> float:
    """The mean gain without test noise or dropout, under `send` if given, else under the tutor's own `choice`.

    The same cohort holds the same students under any policy, so differences are far more exact than the means.
    """
    everyone = replace(cohort, dropout=0)
    if send:
        students = teach(everyone, send)
    else:
        students = [Student(everyone, number, choice) for number in range(cohort.students)]
        for student in students:
            next(student.attend())
    return fmean(student.true_gain for student in students if student.true_gain is not None)
