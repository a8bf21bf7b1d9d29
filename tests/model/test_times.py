"""Durations and timestamps."""

from datetime import datetime, timedelta, timezone
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacebox.model.errors import SpaceError
from spacebox.model.times import parse_duration, timestamp


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("45s", 45),
        ("0.5s", Fraction(1, 2)),
        ("2.5m", 150),
        ("1d", 86400),
        ("999999999h", 999999999 * 3600),
        ("0.000000001s", Fraction(1, 10**9)),
        ("0.0000000001m", Fraction(6, 10**9)),
        ("1." + "0" * 21 + "s", 1),
    ],
)
def test_a_duration_is_read_exactly(text, seconds):
    assert parse_duration(text, "timeout") == seconds


@pytest.mark.parametrize(
    "text",
    [
        *("", "s", "45", "0s", "0.0h", "-1s", "+1s", "5ms", "1h30m", "1S", "1w", "1 s", " 1s", "1s\n"),
        *(".5s", "1.s", "1,5s", "1e3s", "\u0661s", "1000000000s", "0.0000000001s", "1." + "0" * 22 + "s"),
    ],
)
def test_anything_else_is_refused_under_the_fields_name(text):
    with pytest.raises(SpaceError, match=r"^timeout must") as refusal:
        parse_duration(text, "timeout")
    assert (refusal.value.status, refusal.value.details) == (400, {"field": "timeout"})


@settings(deadline=None)
@given(st.integers(1, 10**18 - 1), st.sampled_from([("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]))
def test_nine_digits_on_each_side_of_the_point_lose_nothing(billionths, unit):
    text = "{}.{:09}{}".format(*divmod(billionths, 10**9), unit[0])
    assert parse_duration(text, "timeout") * 10**9 == billionths * unit[1]


def test_a_timestamp_is_in_utc_with_a_z():
    moment = datetime(2027, 1, 5, 0, 30, 0, 250000, timezone(timedelta(hours=2)))
    assert timestamp(moment) == "2027-01-04T22:30:00.250000Z"
