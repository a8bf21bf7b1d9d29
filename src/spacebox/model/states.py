"""The sandbox lifecycle as one transition table."""

from dataclasses import dataclass
from enum import StrEnum

from spacebox.model.errors import Code, SpaceError


class State(StrEnum):
    CREATING = "creating"
    STARTING = "starting"
    RUNNING = "running"
    PAUSING = "pausing"
    PAUSED = "paused"
    RESUMING = "resuming"
    SUSPENDING = "suspending"
    SUSPENDED = "suspended"
    RESTORING = "restoring"
    FAILED = "failed"
    DELETING = "deleting"
    DELETED = "deleted"


class Action(StrEnum):
    CREATE = "create"
    PAUSE = "pause"
    SUSPEND = "suspend"
    WAKE = "wake"
    BOOT = "boot"
    DELETE = "delete"
    UPDATE = "update"
    """Puts a changed policy or secret in force. It has no goal, and leaves the state as it is."""


GOAL = {
    Action.CREATE: State.RUNNING,
    Action.PAUSE: State.PAUSED,
    Action.SUSPEND: State.SUSPENDED,
    Action.WAKE: State.RUNNING,
    Action.BOOT: State.RUNNING,
    Action.DELETE: State.DELETED,
}

# The state that a sandbox is in while an action works on it. Each such state also leads to itself: that is
# how an operation carries on after a crash.
_VIA: dict[tuple[Action, State], State] = {
    (Action.CREATE, State.CREATING): State.STARTING,
    (Action.CREATE, State.STARTING): State.STARTING,
    (Action.PAUSE, State.RUNNING): State.PAUSING,
    (Action.PAUSE, State.PAUSING): State.PAUSING,
    (Action.SUSPEND, State.RUNNING): State.SUSPENDING,
    (Action.SUSPEND, State.PAUSED): State.SUSPENDING,
    (Action.SUSPEND, State.SUSPENDING): State.SUSPENDING,
    (Action.WAKE, State.PAUSED): State.RESUMING,
    (Action.WAKE, State.RESUMING): State.RESUMING,
    (Action.WAKE, State.SUSPENDED): State.RESTORING,
    (Action.WAKE, State.RESTORING): State.RESTORING,
    (Action.BOOT, State.SUSPENDED): State.STARTING,
    (Action.BOOT, State.FAILED): State.STARTING,
    (Action.BOOT, State.STARTING): State.STARTING,
    **{(Action.DELETE, state): State.DELETING for state in State if state is not State.DELETED},
}

COMING_UP = frozenset({State.CREATING, State.STARTING, State.RESUMING, State.RESTORING})
AT_REST = frozenset({State.PAUSING, State.PAUSED, State.SUSPENDING, State.SUSPENDED})
GONE = frozenset({State.FAILED, State.DELETING, State.DELETED})


@dataclass(frozen=True)
class Failure:
    """Why a sandbox is `failed`: a word for programs and a sentence for people."""

    reason: str
    message: str


def step(action: Action, state: State, sandbox_id: str) -> State | None:
    """The state that `action` passes through, or None if its goal holds already."""
    if action is Action.UPDATE:
        return state if state in (State.RUNNING, State.PAUSED) else None
    if state is GOAL[action]:
        return None
    if (action, state) not in _VIA:
        raise not_running(sandbox_id, state, f"cannot {action} a sandbox that is {state}")
    return _VIA[action, state]


def not_running(sandbox_id: str, state: State, message: str) -> SpaceError:
    details = {"reason": "sandbox_not_running", "state": str(state)}
    if state in AT_REST:
        details["wake"] = f"POST /v1/sandboxes/{sandbox_id}:wake"
    return SpaceError(Code.CONFLICT, message, details)
