"""The least and the most that each numeric argument may be, in Python and on the command line."""

from collections.abc import Mapping

from features.contract.errors import UserError

Ranges = Mapping[str, tuple[float, float]]
POWER_RANGES: Ranges = {
    "students": (1, 10**7),
    "d": (0.001, 10),
    "pretest_r": (0, 0.99),
    "class_size": (1, 10_000),
    "icc": (0, 1),
    "power": (0.5, 0.999),
}
SIMULATE_RANGES: Ranges = {"students": (1, 10**6), "seed": (0, float("inf")), "effect": (0, 5), "think": (0, 600)}
DEMO_RANGES: Ranges = {"students": (100, 100_000)}


def check_ranges(ranges: Ranges, **values: float | None) -> None:
    for name, value in values.items():
        least, most = ranges[name]
        if value is not None and not least <= value <= most:
            raise UserError(f"{name} is {value}; expected {least:,} to {most:,}")
