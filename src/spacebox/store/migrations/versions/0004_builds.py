"""Builds, their cache, the sizes of layers, logins to registries, and pools."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_KINDS: dict[str, Any] = {"text": sa.Text, "big": sa.BigInteger, "int": sa.Integer, "bool": sa.Boolean}


def _create(table: str, key: list[str], owners: dict[str, str], /, **columns: str) -> None:
    """A kind that ends in ? may be NULL."""
    op.create_table(
        table,
        *(
            sa.Column(name, _KINDS[kind.rstrip("?")](), nullable="?" in kind)
            for name, kind in columns.items()
        ),
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        *(
            sa.ForeignKeyConstraint(
                [column], [f"{target}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE"
            )
            for column, target in owners.items()
        ),
    )


def upgrade() -> None:
    op.add_column("templates", sa.Column("defaults", sa.Text()))
    op.add_column("sandboxes", sa.Column("build_id", sa.Text()))
    op.add_column("sandboxes", sa.Column("started", sa.Text()))
    op.add_column("releases", sa.Column("inputs", sa.Text()))
    for name in ("size_bytes", "used_at"):
        op.add_column("releases", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    owned = {"org_id": "organizations"}
    _create("layers", ["digest"], {}, digest="text", size_bytes="big")
    _create("build_cache", ["scope", "key"], {}, scope="text", key="text", content="text", used_at="big")
    _create("uploads", ["id"], owned, id="text", org_id="text", layer="text", expires_at="big")
    _create(
        "builds",
        ["id"],
        owned,
        **dict.fromkeys(("id", "org_id", "name", "request", "state"), "text"),
        **dict.fromkeys(("digest", "fault"), "text?"),
        system="bool",
        attempts="int",
        created_at="big",
        completed_at="big?",
    )
    _create(
        "build_logs",
        ["build_id", "sequence"],
        {"build_id": "builds"},
        build_id="text",
        sequence="big",
        text="text",
    )
    _create(
        "registry_logins",
        ["org_id", "registry"],
        owned,
        **dict.fromkeys(("org_id", "registry", "username", "sealed"), "text"),
        updated_at="big",
    )
    key = ["template_id", "reference", "shape"]
    _create("pools", key, {"template_id": "templates"}, **dict.fromkeys(key, "text"), slots="big")
    op.create_index("ix_builds_org_id_id", "builds", ["org_id", "id"])
    op.create_index("ix_builds_completed_at", "builds", ["completed_at"])
