"""Which model is evaluated on which students. None is ever evaluated on a student whom it was fitted on."""

from dataclasses import dataclass

import numpy as np

from registry.layers import Mask
from registry.policy import Policy


@dataclass(frozen=True)
class Holdout:
    models: list[tuple[Policy, Mask]]
    """Each with the episodes that were held out from it."""
    by_refit: Mask
    """[episode] evaluates a refit that left it out, and not the version itself."""

    @property
    def students(self) -> Mask:
        return np.any([students for _, students in self.models], axis=0)


def held_out(policy: Policy, students: Mask) -> Holdout:
    return Holdout([(policy, students)], np.zeros_like(students))
