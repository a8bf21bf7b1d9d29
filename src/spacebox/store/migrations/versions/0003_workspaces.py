"""Snapshots, volumes, ports, scoped tokens, quotas and idle policies in stages."""

import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_KINDS: dict[str, Any] = {"text": sa.Text, "big": sa.BigInteger, "int": sa.Integer, "bool": sa.Boolean}


def _create(table: str, key: list[str], owners: dict[str, str], *rest: Any, **columns: str) -> None:
    op.create_table(
        table,
        *(sa.Column(name, _KINDS[kind](), nullable=False) for name, kind in columns.items()),
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        *(
            sa.ForeignKeyConstraint(
                [column], [f"{target}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE"
            )
            for column, target in owners.items()
        ),
        *rest,
    )


def _index(table: str, *columns: str) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, list(columns))


def _moment(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds / 1e6, UTC).isoformat()


def _convert_sandboxes() -> None:
    """An idle policy becomes one stage, and its deadline stays where it was."""
    db = op.get_bind()
    update = sa.text(
        "UPDATE sandboxes SET spec = :spec, clocks = :clocks, memory_mib = :memory WHERE id = :id"
    )
    for row in db.execute(
        sa.text("SELECT id, spec, shape, due_at, created_at, updated_at FROM sandboxes")
    ).all():
        spec, used = json.loads(row.spec), row.updated_at
        if idle := spec.get("idle"):
            stage = {"source": "access", "seconds": idle["seconds"], "action": idle["action"]}
            spec["idle"] = {"stages": [stage], "wakes_on": ["access"] if idle["wakes"] else []}
            used = row.due_at - idle["seconds"] * 10**6 if row.due_at else used
        clocks = {"began": _moment(row.created_at), "moved": _moment(row.updated_at)}
        clocks |= dict.fromkeys(("access", "command", "guest"), _moment(used))
        memory = json.loads(row.shape)["size"]["memory_mib"] if row.shape else 0
        db.execute(
            update, {"id": row.id, "spec": json.dumps(spec), "clocks": json.dumps(clocks), "memory": memory}
        )


def upgrade() -> None:
    op.drop_index("ix_sandboxes_idle_deadline", "sandboxes")
    op.alter_column("sandboxes", "idle_deadline", new_column_name="due_at")
    for table, name, kind, default in (
        ("organizations", "quotas", "text", "{}"),
        ("templates", "restore_hook", "text", None),
        ("sandboxes", "clocks", "text", None),
        ("sandboxes", "memory_mib", "big", "0"),
        ("sandboxes", "snapshot_bytes", "big", "0"),
        ("operations", "arguments", "text", "{}"),
        ("operations", "outcome", "text", "{}"),
        ("sessions", "kind", "text", "process"),
        ("sessions", "revoked_at", "big", None),
        ("sessions", "reconnects", "big", "0"),
        ("sessions", "scoped_by", "text", None),
    ):
        op.add_column(
            table, sa.Column(name, _KINDS[kind](), nullable=default is None, server_default=default)
        )
    _convert_sandboxes()
    _create(
        "scoped_tokens",
        ["id"],
        {"sandbox_id": "sandboxes"},
        sa.UniqueConstraint("token_hash", name="uq_scoped_tokens_token_hash"),
        **dict.fromkeys(("id", "sandbox_id", "abilities", "token_hash", "issuer_hash"), "text"),
        **dict.fromkeys(("created_at", "expires_at"), "big"),
    )
    _create(
        "exposures",
        ["sandbox_id", "port"],
        {"sandbox_id": "sandboxes"},
        sandbox_id="text",
        port="int",
        **dict.fromkeys(("public", "open"), "bool"),
        **dict.fromkeys(("closings", "created_at", "updated_at"), "big"),
    )
    _create(
        "snapshots",
        ["id"],
        {"org_id": "organizations"},
        sa.Column("label", sa.Text()),
        **dict.fromkeys(("id", "org_id", "sandbox_id", "retention", "origin"), "text"),
        **dict.fromkeys(("has_memory", "ready"), "bool"),
        **dict.fromkeys(("size_bytes", "created_at"), "big"),
    )
    _create(
        "volumes",
        ["id"],
        {"org_id": "organizations"},
        sa.UniqueConstraint("org_id", "name", name="uq_volumes_org_id_name"),
        **dict.fromkeys(("id", "org_id", "name", "runtime"), "text"),
        ready="bool",
        **dict.fromkeys(("size_mib", "version", "created_at"), "big"),
    )
    _create(
        "volume_uses",
        ["volume_id", "sandbox_id"],
        {"volume_id": "volumes", "sandbox_id": "sandboxes"},
        **dict.fromkeys(("volume_id", "sandbox_id"), "text"),
        writable="bool",
    )
    for index in (
        "sandboxes due_at",
        "sandboxes snapshot_id",
        "scoped_tokens sandbox_id",
        "scoped_tokens expires_at",
        "snapshots org_id id",
        "snapshots sandbox_id id",
        "snapshots retention",
        "volume_uses sandbox_id",
    ):
        _index(*index.split())
