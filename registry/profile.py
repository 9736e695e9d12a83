"""How each feature was distributed in a training corpus: the baseline against which drift is measured."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from registry.layers import Floats

PROFILE_FILE = "feature_profile.json"
FORMAT = 1


class Spread(NamedTuple):
    """The mean and SD are NaN for a feature that is always null."""

    mean: float
    sd: float
    null_share: float


def spreads(features: Sequence[str], state: Floats) -> dict[str, Spread]:
    """`state` is [decision, feature]."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # columns with no values
        return {
            name: Spread(float(np.nanmean(column)), float(np.nanstd(column)), float(np.isnan(column).mean()))
            for name, column in zip(features, (column.astype(float) for column in state.T), strict=True)
        }


def write_profile(features: Sequence[str], states: Mapping[str, Floats]) -> bytes:
    """`states` is by decision point."""
    return json.dumps(
        {"format": FORMAT, "levels": {point: spreads(features, s) for point, s in states.items()}}
    ).encode()


def read_profile(content: bytes, point: str) -> dict[str, Spread]:
    return {name: Spread(*values) for name, values in json.loads(content)["levels"].get(point, {}).items()}
