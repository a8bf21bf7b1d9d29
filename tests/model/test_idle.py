"""The idle policy that a request stands for."""

from datetime import UTC, datetime

import pytest

from spacebox.model.errors import SpaceError
from spacebox.model.idle import IdlePolicy, short_form
from spacebox.model.states import Action


def test_by_default_a_sandbox_is_suspended_after_six_hours_and_no_command_wakes_it():
    assert short_form(None, None) == IdlePolicy(21600, Action.SUSPEND, wakes=False)


@pytest.mark.parametrize("action", [None, "suspend"])
def test_a_timeout_suspends_and_a_command_wakes(action):
    assert short_form("2.5m", action) == IdlePolicy(150, Action.SUSPEND, wakes=True)


def test_a_timeout_can_delete_instead():
    assert short_form("1s", "delete") == IdlePolicy(1, Action.DELETE, wakes=False)


def test_the_longest_timeout_still_has_a_deadline():
    policy = short_form("71582788.25m", None)
    assert policy.seconds == 2**32 - 1
    assert policy.deadline(datetime(1970, 1, 1, tzinfo=UTC)) == datetime(2106, 2, 7, 6, 28, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("timeout", "action", "field"),
    [
        *((timeout, None, "idle_timeout") for timeout in ("1.5s", "0s", "60", "", "71582788.3m")),
        *(("1s", action, "idle_action") for action in ("pause", "wake", "explode", "")),
        (None, "suspend", "idle_action"),
    ],
)
def test_any_other_policy_is_refused(timeout, action, field):
    with pytest.raises(SpaceError) as refusal:
        short_form(timeout, action)
    assert (refusal.value.status, refusal.value.details) == (400, {"field": field})
