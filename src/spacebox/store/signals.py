"""NOTIFY and the lease's heartbeat, on connections that no transaction can hold up."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg

from spacebox.store.database import StoreAway
from spacebox.store.postgresql import options

PAYLOAD_BYTES = 7900

_CHANNEL = "spacebox"
_NOW = "(extract(epoch FROM clock_timestamp()) * 1e6)::bigint"


class Signals:
    def __init__(self, connection: "psycopg.AsyncConnection[Any]") -> None:
        self._connection = connection

    async def listen(self, listening: Callable[[], None], hear: Callable[[str], None]) -> None:
        """Ends only by an error."""
        await self._connection.execute(f"LISTEN {_CHANNEL}")
        listening()
        async for notice in self._connection.notifies():
            hear(notice.payload)

    async def notify(self, payloads: Sequence[str]) -> None:
        await self._connection.execute("SELECT pg_notify(%s, unnest(%s::text[]))", (_CHANNEL, list(payloads)))

    async def beat(self, replica_id: str) -> tuple[datetime, dict[str, float]]:
        """The database's time, and the seconds since each replica was last seen."""
        await self._connection.execute(f"UPDATE replicas SET seen_at = {_NOW} WHERE id = %s", (replica_id,))
        rows = await (await self._connection.execute(f"SELECT id, seen_at, {_NOW} FROM replicas")).fetchall()
        now = rows[0][2] if rows else 0
        return datetime.fromtimestamp(now / 1e6, UTC), {name: (now - seen) / 1e6 for name, seen, _ in rows}


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Signals]:
    try:
        connection = await psycopg.AsyncConnection.connect(**options(url))
        try:
            await connection.execute("SET synchronous_commit = off")
            yield Signals(connection)
        finally:
            await connection.close()
    except psycopg.Error as error:
        raise StoreAway(" ".join(str(error).split())) from None
