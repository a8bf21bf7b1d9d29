"""The transition table, for every action in every state."""

import pytest

from spacebox.model.errors import Code, SpaceError
from spacebox.model.states import AT_REST, COMING_UP, GOAL, GONE, Action, State, step

# By action: the state that it passes through from each state, where "=" leaves nothing to do. From any other
# state it is refused.
STAYS = "running:running paused:paused suspended:suspended stopped:stopped"
ENDS = "running:stopping paused:stopping stopping:stopping suspended:restoring restoring:restoring stopped:="
TABLE = {
    "create": "creating:starting starting:starting running:=",
    "pause": "running:pausing pausing:pausing paused:=",
    "suspend": "running:suspending paused:suspending suspending:suspending suspended:=",
    "wake": "paused:resuming resuming:resuming suspended:restoring restoring:restoring running:=",
    "resume": "paused:resuming resuming:resuming running:=",
    "restore": "suspended:restoring restoring:restoring running:=",
    "stop": ENDS,
    "kill": ENDS,
    "start": "stopped:starting failed:starting starting:starting running:=",
    "boot": "suspended:starting stopped:starting failed:starting starting:starting running:=",
    "delete": " ".join(f"{state}:deleting" for state in State) + " deleted:=",
    "update": " ".join(f"{state}:=" for state in State) + " running:running paused:paused",
    "enable_snapshots": " ".join(f"{state}:=" for state in State),
    "disable_snapshots": " ".join(f"{state}:=" for state in State),
    "checkpoint": STAYS,
    "fork": STAYS,
    "rollback": f"{STAYS} failed:failed",
}
CELLS = {
    (action, pair.split(":")[0]): pair.split(":")[1] for action, row in TABLE.items() for pair in row.split()
}


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("action", Action)
def test_an_action_passes_through_its_state_or_does_nothing_or_conflicts(action, state):
    try:
        outcome = step(action, state, "sbx_1") or "="
    except SpaceError as error:
        assert (error.code, error.status, error.retryable) == (Code.CONFLICT, 409, False)
        outcome = "-"
    assert outcome == CELLS.get((action, state), "-")


def test_an_interrupted_action_carries_on_and_a_finished_one_is_a_no_op():
    under_way = {(Action(action), State(cell)) for (action, _), cell in CELLS.items() if cell not in "=-"}
    for action, state in under_way:
        assert step(action, state, "sbx_1") is state
    for action in GOAL:
        assert step(action, GOAL[action], "sbx_1") is None


@pytest.mark.parametrize(
    ("state", "hint"), [(State.SUSPENDED, [("wake", "POST /v1/sandboxes/sbx_1:wake")]), (State.FAILED, [])]
)
def test_a_refusal_has_its_details_in_order_and_points_to_wake_where_that_helps(state, hint):
    with pytest.raises(SpaceError, match=f"cannot pause a sandbox that is {state}") as refusal:
        step(Action.PAUSE, state, "sbx_1")
    assert list(refusal.value.details.items()) == [("reason", "sandbox_not_running"), ("state", state), *hint]


def test_every_state_but_running_is_in_exactly_one_group():
    assert sorted([*COMING_UP, *AT_REST, *GONE, State.RUNNING]) == sorted(State)
