"""An operation: one asynchronous request, and its history."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model.errors import Code, SpaceError
from spacebox.model.pools import Started
from spacebox.model.snapshots import Retention
from spacebox.model.states import Action, State


class OperationState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


OPEN = (OperationState.QUEUED, OperationState.RUNNING)


class EventType(StrEnum):
    CREATED = "operation.created"
    CLAIMED = "operation.claimed"
    REQUEUED = "operation.requeued"
    COMPLETED = "operation.completed"
    FAILED = "operation.failed"


STATE_AFTER = {
    EventType.CREATED: OperationState.QUEUED,
    EventType.CLAIMED: OperationState.RUNNING,
    EventType.REQUEUED: OperationState.QUEUED,
    EventType.COMPLETED: OperationState.SUCCEEDED,
    EventType.FAILED: OperationState.FAILED,
}


@dataclass(frozen=True)
class Fault:
    """A SpaceError as a value that can be stored or sent."""

    code: Code
    message: str
    details: dict[str, str]

    @classmethod
    def of(cls, error: SpaceError) -> "Fault":
        return cls(error.code, error.message, error.details)

    def error(self) -> SpaceError:
        return SpaceError(self.code, self.message, self.details)


@dataclass(frozen=True)
class Arguments:
    label: str | None = None
    retention: Retention = Retention.NONE
    snapshot_id: str | None = None
    """To roll back to."""
    restart: bool = False
    count: int = 0
    urgent: bool = False
    """A create that is waiting for capacity gives way to it."""
    term: int | None = None
    """Seconds to the deadline of what it starts, where that has one."""
    moving: bool = False
    """A wake that is to leave its worker, and stays only if it cannot."""
    request_id: str | None = None
    trace: str | None = None


@dataclass(frozen=True)
class Child:
    """Of a fork."""

    sandbox_id: str | None
    operation_id: str | None
    fault: Fault | None = None


@dataclass(frozen=True)
class Outcome:
    """What an operation has done so far."""

    snapshot_id: str | None = None
    children: tuple[Child, ...] = ()
    disk_kept: bool | None = None
    started: Started | None = None


@dataclass(frozen=True)
class Operation:
    id: str
    org_id: str
    action: Action
    sandbox_id: str
    state: OperationState
    progress: str
    last_event: int
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None = None
    completed_at: datetime | None = None
    fault: Fault | None = None
    found_state: State | None = None
    """The sandbox's, when the operation was last claimed."""
    arguments: Arguments = field(default_factory=Arguments)
    outcome: Outcome = field(default_factory=Outcome)


@dataclass(frozen=True)
class OperationEvent:
    operation_id: str
    sequence: int
    type: EventType
    message: str
    created_at: datetime
