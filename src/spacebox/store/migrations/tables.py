"""Shorthand for the migrations. Old ones depend on it, so nothing here may change."""

from typing import Any

import sqlalchemy as sa
from alembic import op


def of(kind: Any, *names: str) -> list[sa.Column[Any]]:
    """A name that ends in ? may be NULL."""
    return [sa.Column(name.rstrip("?"), kind, nullable=name.endswith("?")) for name in names]


def create(name: str, key: tuple[str, ...], *parts: Any, indexed: tuple[str, ...] = ()) -> None:
    """An index of several columns has spaces between them."""
    op.create_table(name, *parts, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"))
    for columns in map(str.split, indexed):
        op.create_index(f"ix_{name}_{'_'.join(columns)}", name, columns)


def owned(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}", ondelete="CASCADE")
