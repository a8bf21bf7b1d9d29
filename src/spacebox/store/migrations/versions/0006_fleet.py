"""Workers, replicas and blobs. All that there is so far lies with the local worker."""

import sqlalchemy as sa
from alembic import op

from spacebox.store.migrations.tables import create, of, owned

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    text, number, switch = sa.Text(), sa.BigInteger(), sa.Boolean()
    for table in ("sandboxes", "snapshots", "volumes"):
        op.add_column(table, sa.Column("worker_id", text))
        op.create_index(f"ix_{table}_worker_id", table, ["worker_id"])
        op.execute(f"UPDATE {table} SET worker_id = 'local'")
    op.create_index("ix_sandboxes_build_id", "sandboxes", ["build_id"])
    op.add_column("layers", sa.Column("used_at", number, nullable=False, server_default="0"))
    create(
        "workers",
        ("id",),
        *of(text, "id", "address", "public_key", "mode", "offer?", "load", "programs"),
        *of(number, "created_at"),
        *of(switch, "reachable"),
    )
    op.execute(
        "INSERT INTO workers (id, address, public_key, mode, load, programs, created_at, reachable) "
        "SELECT 'local', '', '', 'open', '{}', '[]', created_at, true FROM organizations "
        "ORDER BY created_at LIMIT 1"
    )
    create("join_tokens", ("id",), *of(text, "id"), *of(number, "uses", "expires_at"))
    create("replicas", ("id",), *of(text, "id"), *of(number, "seen_at"))
    create(
        "claims",
        ("name",),
        *of(text, "name", "replica_id"),
        owned("claims", "replica_id", "replicas.id"),
        indexed=("replica_id",),
    )
    create("shared_keys", ("name",), *of(text, "name", "sealed"))
    create(
        "blobs",
        ("key",),
        *of(text, "key", "parcel?", "checksum", "sandbox_id?", "saved?"),
        *of(number, "created_at", "size_bytes", "drop_at?"),
        *of(switch, "vouched"),
        sa.UniqueConstraint("parcel", name="uq_blobs_parcel"),
        indexed=("sandbox_id", "drop_at", "vouched"),
    )
    create(
        "blob_needs",
        ("key", "parcel"),
        *of(text, "key", "parcel"),
        owned("blob_needs", "key", "blobs.key"),
        indexed=("parcel",),
    )
    create(
        "reservations",
        ("name",),
        *of(text, "name", "only_on?", "not_on", "sandbox_id?", "worker_id?", "problem?"),
        *of(number, "vcpu", "memory_mib", "generation"),
        *of(switch, "made", "evicted"),
        indexed=("sandbox_id",),
    )
