"""The idle policy that a request stands for, and when it acts."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from spacebox.model.errors import SpaceError
from spacebox.model.idle import IdlePolicy, Source, Stage, check_stages, short_form
from spacebox.model.schedule import Clocks, Lifetime, gravest, upcoming
from spacebox.model.states import Action, State

ACCESS, COMMAND, GUEST = Source
START = datetime(1970, 1, 1, tzinfo=UTC)
CLOCKS = Clocks.starting(START)


def at(seconds):
    return START + timedelta(seconds=seconds)


def plan(policy, state=State.RUNNING, clocks=CLOCKS, **lifetime):
    found = upcoming(policy, Lifetime(**lifetime), state, clocks)
    return [((due.moment - START).total_seconds(), due.action) for due in found]


def test_by_default_a_sandbox_is_suspended_after_six_hours_and_no_command_wakes_it():
    assert short_form(None, None) == IdlePolicy((Stage(ACCESS, 21600, Action.SUSPEND),))


@pytest.mark.parametrize("action", [None, "suspend"])
def test_a_timeout_suspends_and_a_command_wakes(action):
    policy = short_form("2.5m", action)
    assert (plan(policy), policy.wakes(COMMAND), policy.wakes(ACCESS)) == ([(150, "suspend")], True, True)


def test_a_timeout_can_delete_instead():
    assert short_form("1s", "delete") == IdlePolicy((Stage(ACCESS, 1, Action.DELETE),))


def test_the_longest_timeout_still_has_a_deadline():
    assert plan(short_form("71582788.25m", None)) == [(2**32 - 1, "suspend")]


def test_a_stage_applies_only_while_it_would_do_more_than_has_been_done():
    actions = [None, Action.PAUSE, Action.SUSPEND, Action.STOP, Action.DELETE]
    policy = IdlePolicy(tuple(Stage(COMMAND, number, each) for number, each in enumerate(actions, 1)))
    states = ("running", "pausing", "paused", "suspended", "stopped", "failed", "deleting")
    assert [len(plan(policy, State(state))) for state in states] == [4, 3, 3, 2, 1, 1, 0]
    assert gravest(upcoming(policy, Lifetime(), State.RUNNING, CLOCKS), at(4)).action is Action.STOP


def test_a_command_is_an_access_too_and_the_guest_extends_only_so_far():
    policy = IdlePolicy(tuple(Stage(source, 10, Action.PAUSE) for source in Source), guest_extension=50)
    for source, moments in ((ACCESS, [10, 110, 110]), (COMMAND, [110] * 3), (GUEST, [10, 10, 60])):
        assert [moment for moment, _ in plan(policy, clocks=CLOCKS.used(source, at(100)))] == moments


def test_no_activity_and_no_retry_moves_a_lifetime():
    clocks = replace(CLOCKS.used(COMMAND, at(1000)), moved=at(5), retry_at=at(1000))
    lifetime = {"most": 100, "at_rest": 20, "checkpoint_every": 30}
    assert plan(None, State.RUNNING, clocks, **lifetime) == [(35, "checkpoint"), (100, "delete")]
    assert plan(None, State.STOPPED, clocks, **lifetime) == [(25, "delete"), (100, "delete")]


def test_short_spells_of_work_get_their_checkpoint_too():
    woken = replace(CLOCKS, checkpointed=at(100), moved=at(5000))
    assert plan(None, State.RUNNING, woken, checkpoint_every=900) == [(5060, "checkpoint")]
    paused = replace(CLOCKS, checkpointed=at(100), moved=at(700))
    assert plan(None, State.PAUSED, paused, checkpoint_every=900) == [(1000, "checkpoint")]
    assert plan(None, State.PAUSED, replace(paused, checkpointed=at(1000)), checkpoint_every=900) == []


@pytest.mark.parametrize(
    "stages",
    [[(2, "pause"), (2, "stop")], [(1, "suspend"), (2, "pause")], [(n, "pause") for n in range(1, 102)]],
)
def test_stages_must_rise_in_time_and_never_fall_in_severity(stages):
    with pytest.raises(SpaceError, match="auto_lifecycle"):
        check_stages([Stage(ACCESS, seconds, Action(action)) for seconds, action in stages])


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
