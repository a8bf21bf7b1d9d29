"""Queries on operations and their events."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from spacebox.model import ids, occasions
from spacebox.model.operations import (
    OPEN,
    STATE_AFTER,
    Arguments,
    EventType,
    Fault,
    Operation,
    OperationEvent,
    OperationState,
    Outcome,
)
from spacebox.model.pools import Started
from spacebox.model.states import Action, State
from spacebox.store import news
from spacebox.store.rows import every, first
from spacebox.store.schema import operation_events, operations

_ALL = select(*(column for column in operations.c if column.name != "position"))
_GET = _ALL.where(operations.c.id == bindparam("operation"))
_OPEN = _ALL.where(operations.c.sandbox_id == bindparam("sandbox"), operations.c.completed_at.is_(None))
_OPEN_IN_ORDER = _OPEN.order_by(operations.c.position)
_OLDEST_OPEN = _OPEN_IN_ORDER.limit(1)
_NEWEST_OPEN = _OPEN.order_by(operations.c.position.desc()).limit(1)
_UPDATE = operations.update().where(operations.c.id == bindparam("operation"))


def add(
    db: Connection,
    org_id: str,
    action: Action,
    sandbox_id: str,
    reason: str,
    now: datetime,
    arguments: Arguments | None = None,
) -> Operation:
    operation_id, occasion = ids.mint(ids.Prefix.OPERATION), occasions.current()
    operation = Operation(
        operation_id,
        org_id,
        action,
        sandbox_id,
        OperationState.QUEUED,
        reason,
        1,
        now,
        now,
        arguments=replace(arguments or Arguments(), request_id=occasion.request_id, trace=occasion.trace),
    )
    db.execute(operations.insert(), vars(operation))
    db.execute(
        operation_events.insert(), vars(OperationEvent(operation_id, 1, EventType.CREATED, reason, now))
    )
    return operation


def advance(
    db: Connection,
    operation: Operation,
    event: EventType,
    message: str,
    now: datetime,
    fault: Fault | None = None,
    found: State | None = None,
) -> Operation:
    state, sequence = STATE_AFTER[event], operation.last_event + 1
    changes: dict[str, Any] = {
        "state": state,
        "progress": message,
        "last_event": sequence,
        "fault": fault,
        "found_state": found or operation.found_state,
        "updated_at": now,
        "started_at": operation.started_at or now,
        "completed_at": None if state in OPEN else now,
    }
    db.execute(_UPDATE, {"operation": operation.id, **changes})
    db.execute(operation_events.insert(), vars(OperationEvent(operation.id, sequence, event, message, now)))
    news.tell(db, advanced := replace(operation, **changes))
    return advanced


def note(db: Connection, operation: Operation, outcome: Outcome) -> Operation:
    db.execute(_UPDATE, {"operation": operation.id, "outcome": outcome})
    return replace(operation, outcome=outcome)


def all_open(db: Connection, sandbox_id: str) -> list[Operation]:
    return every(Operation, db.execute(_OPEN_IN_ORDER, {"sandbox": sandbox_id}))


def of_sandbox(db: Connection, sandbox_id: str, since: datetime) -> list[Operation]:
    """Those that are open, or have ended since then. In the order of acceptance."""
    ended = operations.c.completed_at
    query = _ALL.where(operations.c.sandbox_id == sandbox_id, ended.is_(None) | (ended >= since))
    return every(Operation, db.execute(query.order_by(operations.c.position)))


def get(db: Connection, operation_id: str) -> Operation | None:
    return first(Operation, db.execute(_GET, {"operation": operation_id}))


def oldest_open(db: Connection, sandbox_id: str) -> Operation | None:
    return first(Operation, db.execute(_OLDEST_OPEN, {"sandbox": sandbox_id}))


def newest_open(db: Connection, sandbox_id: str) -> Operation | None:
    return first(Operation, db.execute(_NEWEST_OPEN, {"sandbox": sandbox_id}))


def sandboxes_with_open_ones(db: Connection) -> list[str]:
    return list(
        db.scalars(select(operations.c.sandbox_id).where(operations.c.completed_at.is_(None)).distinct())
    )


def events(db: Connection, operation_id: str, after: int, count: int) -> list[OperationEvent]:
    column = operation_events.c
    query = select(operation_events).where(
        column.operation_id == operation_id, column.sequence > min(after, 2**31 - 1)
    )
    return every(OperationEvent, db.execute(query.order_by(column.sequence).limit(count)))


def newest_first(db: Connection, org_id: str, sandbox_id: str, before: str, count: int) -> list[Operation]:
    query = _ALL.where(operations.c.sandbox_id == sandbox_id, operations.c.org_id == org_id)
    query = query.where(operations.c.id < before) if before else query
    return every(Operation, db.execute(query.order_by(operations.c.id.desc()).limit(count)))


def creates(db: Connection, org_id: str, since: datetime, count: int) -> list[tuple[datetime, Started]]:
    """The latest that have succeeded, each with its end."""
    column = operations.c
    query = select(column.completed_at, column.outcome).filter_by(org_id=org_id, action=Action.CREATE)
    query = query.where(column.completed_at >= since).order_by(column.completed_at.desc()).limit(count)
    return [(moment, outcome.started) for moment, outcome in db.execute(query) if outcome.started]


def backlog(db: Connection) -> tuple[int, datetime | None]:
    """How many are open, and since when the oldest is."""
    query = select(func.count(), func.min(operations.c.created_at)).where(operations.c.completed_at.is_(None))
    count, oldest = db.execute(query).one()
    return count, oldest
