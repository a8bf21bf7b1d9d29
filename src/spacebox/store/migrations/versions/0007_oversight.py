"""The audit log, approvals and webhooks."""

import sqlalchemy as sa
from alembic import op

from spacebox.store.migrations.tables import create, of, owned

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    text, number, unfinished = sa.Text(), sa.BigInteger(), sa.text("exit IS NULL")
    op.create_index(
        "ix_sessions_unfinished", "sessions", ["org_id"], sqlite_where=unfinished, postgresql_where=unfinished
    )
    create(
        "audit_entries",
        ("id",),
        *of(text, "id", "org_id?", "actor", "action", "sandbox_id?", "details", "request_id?", "address?"),
        *of(number, "time", "status?"),
        indexed=("org_id id", "sandbox_id id"),
    )
    create(
        "approvals",
        ("id",),
        *of(text, "id", "org_id", "sandbox_id", "subject", "query?", "rule", "state", "decided_by?"),
        *of(number, "created_at", "expires_at", "ended_at?"),
        *of(sa.Boolean(), "always"),
        owned("approvals", "org_id", "organizations.id"),
        indexed=("org_id id", "sandbox_id", "state expires_at"),
    )
    create(
        "webhooks",
        ("id",),
        *of(text, "id", "org_id", "url", "topics", "sealed"),
        *of(number, "created_at"),
        owned("webhooks", "org_id", "organizations.id"),
        indexed=("org_id",),
    )
    create(
        "deliveries",
        ("id",),
        *of(text, "id", "webhook_id", "topic", "body", "error?"),
        *of(number, "created_at", "due_at?", "attempts", "status?"),
        owned("deliveries", "webhook_id", "webhooks.id"),
        indexed=("webhook_id id", "due_at"),
    )
