"""The rows of a database as they are stored, so that they fit their own revision of either database."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection, MetaData, Table, func, select

# These are about one installation's hosts and blob store.
_NOT_CARRIED = (
    *("alembic_version", "workers", "join_tokens", "replicas", "claims", "shared_keys"),
    *("blobs", "blob_needs", "reservations"),
)
_BATCH = 1000


def tables(connection: Connection) -> list[Table]:
    """Each after those that it refers to."""
    (found := MetaData()).reflect(connection)
    return [each for each in found.sorted_tables if each.name not in _NOT_CARRIED]


def has_rows(connection: Connection) -> bool:
    return any(connection.execute(select(table).limit(1)).first() for table in tables(connection))


def rows(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    with connection.execute(select(table).execution_options(yield_per=_BATCH)) as found:
        yield from map(tuple, found)


def load(
    connection: Connection, table: Table, columns: Sequence[str], found: Iterable[Sequence[Any]]
) -> None:
    rest = iter(found)
    while batch := [dict(zip(columns, row, strict=True)) for row in islice(rest, _BATCH)]:
        connection.execute(table.insert(), batch)
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.max(column))))
