"""The templates and style that the report and the console share."""

from datetime import datetime
from functools import cache
from math import isfinite

from jinja2 import Environment, PackageLoader, StrictUndefined


def number(value: float | None, digits: int = 3) -> str:
    """To about `digits` significant figures, never in scientific notation."""
    if value is None or not isfinite(value):
        return "\N{EN DASH}"
    if abs(value) >= 10 ** (digits - 1) or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}" if abs(value) >= 0.001 else f"{value:.4f}"


def percent(share: float | None) -> str:
    return number(None) if share is None else f"{share:.0%}"


def moment(time: datetime | None) -> str:
    """In this machine's time zone, which is the reader's: the console is on loopback."""
    return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else number(None)


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": number, "percent": percent, "moment": moment}
    return environment
