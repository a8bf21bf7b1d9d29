"""How many slots demand calls for, and how the pools share them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spacebox.model.pools import demand, share


@pytest.mark.parametrize(
    ("creates", "now", "slots"),
    [
        ([], 0, 0),
        ([0, 60, 120], 121, 1),
        ([0, 1, 2, 3, 60], 61, 4),
        ([0, 4, 8, 12], 13, 2),
        ([0, 1, 2, 3], 700, 1),
        ([0, 1, 2, 3], 3700, 0),
    ],
)
def test_demand_is_the_largest_recent_burst_and_fades(creates, now, slots):
    assert demand(creates, now) == slots


def test_a_busy_pool_leaves_a_quiet_one_its_slot():
    assert share(4, {"busy": 100, "none": 0, "quiet": 1}) == {"busy": 3, "none": 0, "quiet": 1}


@given(st.integers(0, 50), st.dictionaries(st.text(max_size=2), st.integers(0, 20), max_size=8))
def test_no_more_is_given_than_there_is_or_is_wanted(slots, wanted):
    shares = share(slots, wanted)
    assert sum(shares.values()) == min(slots, sum(wanted.values()))
    assert all(shares[key] <= wanted[key] for key in wanted)
