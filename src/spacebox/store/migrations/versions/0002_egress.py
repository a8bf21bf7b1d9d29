"""Network policies, secrets and egress events. A sandbox that is there already denies all, as it did."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _owner(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}", ondelete="CASCADE")


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("egress", sa.Text(), nullable=False, server_default="{}"))
    op.add_column("templates", sa.Column("network_policy", sa.Text()))
    op.add_column("operations", sa.Column("found_state", sa.Text()))
    op.create_table(
        "credential_references",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_credential_references"),
        sa.UniqueConstraint("org_id", "name", name="uq_credential_references_org_id_name"),
        _owner("credential_references", "org_id", "organizations.id"),
    )
    op.create_table(
        "credential_uses",
        sa.Column("sandbox_id", sa.Text(), nullable=False),
        sa.Column("reference_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id", "reference_id", name="pk_credential_uses"),
        _owner("credential_uses", "sandbox_id", "sandboxes.id"),
    )
    op.create_index("ix_credential_uses_reference_id", "credential_uses", ["reference_id"])
    op.create_table(
        "egress_logs",
        sa.Column("sandbox_id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), nullable=False),
        sa.Column("dropped", sa.BigInteger(), nullable=False),
        sa.Column("last_batch", sa.Text()),
        sa.Column("expires_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("sandbox_id", name="pk_egress_logs"),
        _owner("egress_logs", "org_id", "organizations.id"),
    )
    op.create_index("ix_egress_logs_expires_at", "egress_logs", ["expires_at"])
    op.create_table(
        "egress_events",
        sa.Column("sandbox_id", sa.Text(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("allowed", sa.Boolean(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id", "sequence", name="pk_egress_events"),
        _owner("egress_events", "sandbox_id", "egress_logs.sandbox_id"),
    )
    op.execute(
        "INSERT INTO egress_logs (sandbox_id, org_id, last_sequence, dropped) "
        "SELECT id, org_id, 0, 0 FROM sandboxes"
    )
