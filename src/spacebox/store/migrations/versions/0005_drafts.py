"""Builds that are announced before their steps, and secrets' versions and metadata."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "credential_references", sa.Column("version", sa.BigInteger(), nullable=False, server_default="1")
    )
    op.add_column(
        "credential_references", sa.Column("metadata", sa.Text(), nullable=False, server_default="{}")
    )
    op.create_table(
        "drafts",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "org_id", "request")),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_drafts"),
        sa.ForeignKeyConstraint(
            ["org_id"], ["organizations.id"], name="fk_drafts_org_id", ondelete="CASCADE"
        ),
    )
