"""Deletes rows whose time is over."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, select

from spacebox.model import ids, limits
from spacebox.store.fleet_schema import join_tokens
from spacebox.store.oversight_schema import approvals, audit_entries, deliveries
from spacebox.store.schema import (
    builds,
    drafts,
    egress_logs,
    idempotency_keys,
    logins,
    operations,
    scoped_tokens,
    sessions,
    uploads,
)

_BATCH = 1000
_BATCH_OF_LOGS = 10  # each takes its entries with it


def sweep(db: Connection, now: datetime, audit_days: int = 0) -> int:
    """A batch at a time, so that requests get their turn. Returns how many rows went."""
    removed = 0
    for table, expired in (
        (idempotency_keys, idempotency_keys.c.expires_at <= now),
        (
            sessions,
            (sessions.c.expires_at <= now) & (sessions.c.started_at.is_(None) | sessions.c.exit.is_not(None)),
        ),
        (sessions, sessions.c.expires_at <= now - limits.UNFINISHED_SESSION_LIFETIME),
        (egress_logs, egress_logs.c.expires_at <= now),
        (scoped_tokens, scoped_tokens.c.expires_at <= now),
        (drafts, drafts.c.expires_at <= now),
        (uploads, uploads.c.expires_at <= now),
        (builds, builds.c.completed_at <= now - limits.BUILD_LIFETIME),
        (join_tokens, join_tokens.c.expires_at <= now),
        (approvals, approvals.c.id < ids.first_at(now - limits.APPROVAL_LIFETIME, ids.Prefix.APPROVAL)),
        (deliveries, deliveries.c.id < ids.first_at(now - limits.DELIVERY_LIFETIME, ids.Prefix.MESSAGE)),
        # Turning the log off leaves what it has.
        (
            audit_entries,
            audit_entries.c.id < (ids.first_at(now - timedelta(audit_days)) if audit_days else ""),
        ),
        (logins, logins.c.expires_at <= now),
        (operations, operations.c.completed_at <= now - limits.OPERATION_LIFETIME),
    ):
        (key,) = table.primary_key
        batch = _BATCH_OF_LOGS if table in (egress_logs, builds) else _BATCH
        removed += db.execute(table.delete().where(key.in_(select(key).where(expired).limit(batch)))).rowcount
    return removed
