"""The transition table, for every action in every state."""

import pytest

from spacebox.model.errors import Code, SpaceError
from spacebox.model.states import AT_REST, COMING_UP, GOAL, GONE, Action, State, step

# "=" leaves nothing to do, and "-" is a refusal.
TABLE = """
            create    pause    suspend     wake       boot      delete    update
creating    starting  -        -           -          -         deleting  =
starting    starting  -        -           -          starting  deleting  =
running     =         pausing  suspending  =          =         deleting  running
pausing     -         pausing  -           -          -         deleting  =
paused      -         =        suspending  resuming   -         deleting  paused
resuming    -         -        -           resuming   -         deleting  =
suspending  -         -        suspending  -          -         deleting  =
suspended   -         -        =           restoring  starting  deleting  =
restoring   -         -        -           restoring  -         deleting  =
failed      -         -        -           -          starting  deleting  =
deleting    -         -        -           -          -         deleting  =
deleted     -         -        -           -          -         =         =
"""
ACTIONS, *ROWS = (line.split() for line in TABLE.strip().splitlines())
CELLS = {(action, row[0]): cell for row in ROWS for action, cell in zip(ACTIONS, row[1:], strict=True)}


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("action", Action)
def test_an_action_passes_through_its_state_or_does_nothing_or_conflicts(action, state):
    try:
        outcome = step(action, state, "sbx_1") or "="
    except SpaceError as error:
        assert (error.code, error.status, error.retryable) == (Code.CONFLICT, 409, False)
        outcome = "-"
    assert outcome == CELLS[action, state]


def test_an_interrupted_action_carries_on_and_a_finished_one_is_a_no_op():
    under_way = {(Action(action), State(cell)) for (action, _), cell in CELLS.items() if cell not in "=-"}
    assert {action for action, _ in under_way} == set(Action)
    for action, state in under_way:
        assert step(action, state, "sbx_1") is state
    for action in set(Action) - {Action.UPDATE}:  # which has no goal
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
