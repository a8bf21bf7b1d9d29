"""The tables of the audit log, approvals and webhooks. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text

from spacebox.model.approvals import ApprovalState
from spacebox.model.audit import Actor
from spacebox.model.egress.policy import Subject
from spacebox.model.webhooks import Topic
from spacebox.store.columns import Document, Moment, Word, owner, required
from spacebox.store.fleet_schema import metadata as metadata

# No foreign key: an entry outlives whatever it is about. Its id is in the order of time.
audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", Text, primary_key=True),
    required("time", Moment),
    Column("org_id", Text),
    required("actor", Document(Actor)),
    required("action", Text),
    Column("sandbox_id", Text),
    required("details", Document(dict[str, str])),
    Column("status", BigInteger),
    Column("request_id", Text),
    Column("address", Text),
    Index(None, "org_id", "id"),
    Index(None, "sandbox_id", "id"),
)

approvals = Table(
    "approvals",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("sandbox_id", Text),
    required("subject", Document(Subject)),
    Column("query", Text),
    required("rule", Text),
    required("created_at", Moment),
    required("expires_at", Moment),
    required("state", Word(ApprovalState)),
    required("always", Boolean),
    Column("decided_by", Text),
    Column("ended_at", Moment),
    Index(None, "org_id", "id"),
    Index(None, "sandbox_id"),
    Index(None, "state", "expires_at"),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("url", Text),
    required("topics", Document(tuple[Topic, ...])),
    required("sealed", Text),
    required("created_at", Moment),
    Index(None, "org_id"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    owner("webhook_id", "webhooks.id"),
    required("topic", Word(Topic)),
    required("body", Text),
    required("created_at", Moment),
    Column("due_at", Moment),
    required("attempts", BigInteger),
    Column("status", BigInteger),
    Column("error", Text),
    Index(None, "webhook_id", "id"),
    Index(None, "due_at"),
)
