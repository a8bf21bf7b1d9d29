"""Workers, replicas and blobs. All that there is so far lies with the local worker."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _of(kind: Any, *names: str) -> list[sa.Column[Any]]:
    """A name that ends in ? may be NULL."""
    return [sa.Column(name.rstrip("?"), kind, nullable=name.endswith("?")) for name in names]


def _table(name: str, key: tuple[str, ...], *parts: Any, indexed: tuple[str, ...] = ()) -> None:
    op.create_table(name, *parts, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"))
    for column in indexed:
        op.create_index(f"ix_{name}_{column}", name, [column])


def _owned(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}", ondelete="CASCADE")


def upgrade() -> None:
    text, number, switch = sa.Text(), sa.BigInteger(), sa.Boolean()
    for table in ("sandboxes", "snapshots", "volumes"):
        op.add_column(table, sa.Column("worker_id", text))
        op.create_index(f"ix_{table}_worker_id", table, ["worker_id"])
        op.execute(f"UPDATE {table} SET worker_id = 'local'")
    op.create_index("ix_sandboxes_build_id", "sandboxes", ["build_id"])
    op.add_column("layers", sa.Column("used_at", number, nullable=False, server_default="0"))
    _table(
        "workers",
        ("id",),
        *_of(text, "id", "address", "public_key", "mode", "offer?", "load", "programs"),
        *_of(number, "created_at"),
        *_of(switch, "reachable"),
    )
    op.execute(
        "INSERT INTO workers (id, address, public_key, mode, load, programs, created_at, reachable) "
        "SELECT 'local', '', '', 'open', '{}', '[]', created_at, true FROM organizations "
        "ORDER BY created_at LIMIT 1"
    )
    _table("join_tokens", ("id",), *_of(text, "id"), *_of(number, "uses", "expires_at"))
    _table("replicas", ("id",), *_of(text, "id"), *_of(number, "seen_at"))
    _table(
        "claims",
        ("name",),
        *_of(text, "name", "replica_id"),
        _owned("claims", "replica_id", "replicas.id"),
        indexed=("replica_id",),
    )
    _table("shared_keys", ("name",), *_of(text, "name", "sealed"))
    _table(
        "blobs",
        ("key",),
        *_of(text, "key", "parcel?", "checksum", "sandbox_id?", "saved?"),
        *_of(number, "created_at", "size_bytes", "drop_at?"),
        *_of(switch, "vouched"),
        sa.UniqueConstraint("parcel", name="uq_blobs_parcel"),
        indexed=("sandbox_id", "drop_at", "vouched"),
    )
    _table(
        "blob_needs",
        ("key", "parcel"),
        *_of(text, "key", "parcel"),
        _owned("blob_needs", "key", "blobs.key"),
        indexed=("parcel",),
    )
    _table(
        "reservations",
        ("name",),
        *_of(text, "name", "only_on?", "not_on", "sandbox_id?", "worker_id?", "problem?"),
        *_of(number, "vcpu", "memory_mib", "generation"),
        *_of(switch, "made", "evicted"),
        indexed=("sandbox_id",),
    )
