"""Finds every sealed value, in whichever table: a column named `sealed`, or such a field in a document."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from sqlalchemy import Connection, Text, select, type_coerce

from spacebox.store import fleet_schema, oversight_schema
from spacebox.store.columns import Document

_NAME = "sealed"


def _changed(value: Any, change: Callable[[str], str], name: str = "") -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        inner = {each.name: _changed(getattr(value, each.name), change, each.name) for each in fields(value)}
        return (
            value
            if all(getattr(value, key) == each for key, each in inner.items())
            else replace(value, **inner)
        )
    if type(value) is tuple:
        return tuple(_changed(each, change) for each in value)
    return change(value) if name == _NAME and isinstance(value, str) else value


def change_all(db: Connection, change: Callable[[str], str]) -> int:
    """Returns how many cells it has written. The replicas' own keys are left out."""
    count = 0
    for table in oversight_schema.webhooks.metadata.sorted_tables:
        for column in () if table is fleet_schema.shared_keys else table.c:
            query = select(column, *table.primary_key)
            if isinstance(column.type, Document):
                query = query.where(type_coerce(column, Text).contains(f'"{_NAME}":"'))
            elif column.name != _NAME:
                continue
            for value, *key in db.execute(query).all():
                if (new := _changed(value, change, column.name)) != value:
                    row = (each == part for each, part in zip(table.primary_key, key, strict=True))
                    count += db.execute(table.update().where(*row), {column.name: new}).rowcount
    return count
