"""The settings of one simulated class."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from features.contract.errors import UserError
from features.contract.study import Study
from tutorloop.simulation.curriculum import simulated_study

CLASS_SIZE = 25
DEMO_EFFECT = 2.0
LONGEST_DAYS = 12


@dataclass(frozen=True)
class Cohort:
    students: int = 200
    seed: int = 1
    """Another seed gives other students, with other ids. So does another study, under the same ids."""
    effect: float = 1.0
    """How much the choice of action matters; at 0, not at all."""
    only_steps: bool = False
    """Every problem that can be is a faded example, so that only elicit or tell is left to decide."""
    dropout: float = 0.1
    """About this share leaves before the post-test; more, where teaching frustrates them."""
    study: Study = field(default_factory=simulated_study)
    arm: str | None = None
    """Enrols the whole class in this arm. Left out, the roster or the study's hash decides."""
    start: datetime = datetime(2025, 9, 1, 9, tzinfo=UTC)
    """Students' own clocks run from here, for at most `LONGEST_DAYS`."""

    def __post_init__(self) -> None:
        if not self.study.is_simulated:
            raise UserError(
                f"study {self.study.name} is for real students, and simulated ones would enter its corpus; "
                "use the study demo, or a copy of its file with another name and `simulated = true`"
            )
