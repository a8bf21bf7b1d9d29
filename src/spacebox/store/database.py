"""Transactions. Each is one function that runs whole on a thread, so no cancellation can cut one short."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import OperationalError

from spacebox.model.errors import Code, SpaceError
from spacebox.store import upgrade

T = TypeVar("T")

_READERS = 2


def open_engine(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        poolclass=NullPool,
        hide_parameters=True,  # an error's text would otherwise carry a command's environment into the log
        connect_args={"timeout": 30, "check_same_thread": False},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # the driver's own BEGIN comes too late, after the first read
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


class Database:
    def __init__(self, path: Path) -> None:
        self._engine = open_engine(path)
        self._local = threading.local()
        self._connections: list[Connection] = []
        # SQLite has one writer at a time. Queueing here is fair, and its own busy handler is not.
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(_READERS, "store-reader")

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._engine.connect()
                self._connections.append(self._local.connection)
            connection: Connection = self._local.connection
            with connection.begin():
                connection.connection.cursor().execute(begin)
                return work(connection)
        except (OperationalError, self._engine.dialect.loaded_dbapi.OperationalError) as error:
            cause = getattr(error, "orig", error)
            raise SpaceError(Code.SERVICE_UNAVAILABLE, f"the store is unavailable: {cause}") from error

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._transact, "BEGIN", work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._writer, self._transact, "BEGIN IMMEDIATE", work)

    async def upgrade(self) -> None:
        await self.write(upgrade.to_latest)

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        for connection in self._connections:
            connection.close()
