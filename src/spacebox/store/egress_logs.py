"""Queries on the record of what sandboxes tried to reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from spacebox.model import limits
from spacebox.model.egress.events import Event, Recorded
from spacebox.store.rows import every, first
from spacebox.store.schema import egress_events, egress_logs

_INSERT = egress_logs.insert()


@dataclass(frozen=True)
class Log:
    sandbox_id: str
    org_id: str
    last_sequence: int = 0
    dropped: int = 0
    last_batch: str | None = None
    expires_at: datetime | None = None
    """Set once the sandbox has been deleted."""


def add(db: Connection, sandbox_id: str, org_id: str) -> None:
    db.execute(_INSERT, vars(Log(sandbox_id, org_id)))


def get(db: Connection, sandbox_id: str) -> Log | None:
    return first(Log, db.execute(select(egress_logs).where(egress_logs.c.sandbox_id == sandbox_id)))


def _update(db: Connection, sandbox_id: str, **changes: object) -> None:
    db.execute(egress_logs.update().where(egress_logs.c.sandbox_id == sandbox_id), changes)


def close(db: Connection, sandbox_id: str, now: datetime) -> None:
    _update(db, sandbox_id, expires_at=now + limits.EGRESS_EVENT_LIFETIME)


def append(db: Connection, sandbox_id: str, batch_id: str, events: Sequence[Event], dropped: int) -> None:
    """The oldest make room. A batch that is given again is ignored."""
    log = get(db, sandbox_id)
    if log is None or log.last_batch == batch_id:
        return
    rows = [
        {"sandbox_id": sandbox_id, "sequence": number, "allowed": event.reason.allows, "event": event}
        for number, event in enumerate(events, log.last_sequence + 1)
    ]
    if rows:
        db.execute(egress_events.insert(), rows)
    last, column = log.last_sequence + len(rows), egress_events.c
    oldest = (column.sandbox_id == sandbox_id) & (column.sequence <= last - limits.EGRESS_EVENTS)
    dropped += db.execute(egress_events.delete().where(oldest)).rowcount
    _update(db, sandbox_id, last_sequence=last, dropped=log.dropped + dropped, last_batch=batch_id)


def events(db: Connection, sandbox_id: str, allowed: bool | None, after: int, count: int) -> list[Recorded]:
    column = egress_events.c
    query = select(column.sequence, column.event).where(
        column.sandbox_id == sandbox_id, column.sequence > min(after, 2**62)
    )
    if allowed is not None:
        query = query.where(column.allowed == allowed)
    return every(Recorded, db.execute(query.order_by(column.sequence).limit(count)))
