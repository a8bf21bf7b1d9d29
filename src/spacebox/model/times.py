"""Timestamps and durations as the API writes them."""

import re
from datetime import UTC, datetime
from fractions import Fraction

from spacebox.model.errors import excerpt, invalid

_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def now() -> datetime:
    return datetime.now(UTC)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_duration(text: str, field: str) -> Fraction:
    """The exact number of seconds in a duration such as `45s` or `2.5m`."""
    match = _DURATION.fullmatch(text) if len(text) <= 24 else None
    if match is None:
        raise invalid(
            f"{field} must be a number and one of the units s, m, h and d, such as 45s; got {excerpt(text)}",
            field,
        )
    seconds = Fraction(match[1]) * _UNIT_SECONDS[match[2]]
    if seconds == 0:
        raise invalid(f"{field} must be above zero", field)
    if (seconds * 10**9).denominator != 1:
        raise invalid(f"{field} must be a whole number of nanoseconds", field)
    return seconds


def whole_seconds(text: str, field: str, most: int = 2**32 - 1, *, zero: bool = False) -> int:
    seconds = Fraction() if zero and re.fullmatch("0[smhd]", text) else parse_duration(text, field)
    if seconds.denominator != 1 or seconds > most:
        raise invalid(f"{field} must be whole seconds, at most {most}", field)
    return int(seconds)
