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
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"
    DELETING = "deleting"
    DELETED = "deleted"


class Action(StrEnum):
    CREATE = "create"
    PAUSE = "pause"
    SUSPEND = "suspend"
    WAKE = "wake"
    RESUME = "resume"
    RESTORE = "restore"
    STOP = "stop"
    KILL = "kill"
    START = "start"
    BOOT = "boot"
    DELETE = "delete"
    # These have no goal.
    UPDATE = "update"
    """Puts a changed policy, secret or CPU limit in force."""
    ENABLE_SNAPSHOTS = "enable_snapshots"
    DISABLE_SNAPSHOTS = "disable_snapshots"
    CHECKPOINT = "checkpoint"
    FORK = "fork"
    ROLLBACK = "rollback"
    RECOVER = "recover"
    """Gives up an instance that is lost or cut off, and wakes from the last snapshot that was stored."""


GOAL = {
    **dict.fromkeys(
        (Action.CREATE, Action.WAKE, Action.RESUME, Action.RESTORE, Action.START, Action.BOOT), State.RUNNING
    ),
    Action.PAUSE: State.PAUSED,
    Action.SUSPEND: State.SUSPENDED,
    Action.STOP: State.STOPPED,
    Action.KILL: State.STOPPED,
    Action.DELETE: State.DELETED,
}

LEADS_TO = {
    **dict.fromkeys((State.STARTING, State.RESUMING, State.RESTORING), State.RUNNING),
    State.PAUSING: State.PAUSED,
    State.SUSPENDING: State.SUSPENDED,
    State.STOPPING: State.STOPPED,
    State.DELETING: State.DELETED,
}

ALIVE = frozenset({State.RUNNING, State.PAUSED})
SAVED = frozenset({State.SUSPENDED, State.STOPPED})
COMING_UP = frozenset({State.CREATING, State.STARTING, State.RESUMING, State.RESTORING})
AT_REST = frozenset({State.PAUSING, State.PAUSED, State.SUSPENDING, State.SUSPENDED})
HALTED = frozenset({State.STOPPING, State.STOPPED})
GONE = HALTED | {State.FAILED, State.DELETING, State.DELETED}
"""Its processes have ended."""

# Actions, the states that they start from, and the state that a sandbox is in while they work on it. Each
# such state also leads to itself: that is how an operation carries on after a crash.
_ROWS: tuple[tuple[set[Action], set[State], State], ...] = (
    ({Action.CREATE}, {State.CREATING}, State.STARTING),
    ({Action.PAUSE}, {State.RUNNING}, State.PAUSING),
    ({Action.SUSPEND}, {*ALIVE}, State.SUSPENDING),
    ({Action.WAKE, Action.RESUME}, {State.PAUSED}, State.RESUMING),
    # A stop takes two steps from here, since the processes are to end in good order.
    ({Action.WAKE, Action.RESTORE, Action.STOP, Action.KILL}, {State.SUSPENDED}, State.RESTORING),
    ({Action.STOP, Action.KILL}, {*ALIVE}, State.STOPPING),
    ({Action.START}, {State.STOPPED, State.FAILED}, State.STARTING),
    ({Action.BOOT}, {*SAVED, State.FAILED}, State.STARTING),
    ({Action.DELETE}, set(State) - {State.DELETED}, State.DELETING),
)
_VIA = {
    **{
        (action, state): via
        for actions, origins, via in _ROWS
        for action in actions
        for state in (*origins, via)
    },
    **{(action, state): state for action in (Action.CHECKPOINT, Action.FORK) for state in ALIVE | SAVED},
    **{(Action.ROLLBACK, state): state for state in (*ALIVE, *SAVED, State.FAILED)},
}


@dataclass(frozen=True)
class Failure:
    """Why a sandbox is `failed`: a word for programs and a sentence for people."""

    reason: str
    message: str


def step(action: Action, state: State, sandbox_id: str) -> State | None:
    """The state that `action` passes through, or None if its goal holds already."""
    if action is Action.UPDATE:
        return state if state in ALIVE else None
    if state is GOAL.get(action) or action in (Action.ENABLE_SNAPSHOTS, Action.DISABLE_SNAPSHOTS):
        return None
    if (action, state) not in _VIA:
        raise not_running(sandbox_id, state, f"cannot {action} a sandbox that is {state}")
    return _VIA[action, state]


def not_running(sandbox_id: str, state: State, message: str) -> SpaceError:
    details = {"reason": "sandbox_not_running", "state": str(state)}
    if state in AT_REST | HALTED:
        details["wake"] = f"POST /v1/sandboxes/{sandbox_id}:{'start' if state in HALTED else 'wake'}"
    return SpaceError(Code.CONFLICT, message, details)
