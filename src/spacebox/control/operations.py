"""Reading and following operations."""

import asyncio
import math
from collections.abc import AsyncGenerator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.worker_link import WorkerAway
from spacebox.model import limits, times
from spacebox.model.accounts import Caller
from spacebox.model.errors import not_found
from spacebox.model.operations import OPEN, Operation, OperationEvent
from spacebox.model.pages import Page
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database

_QUIET_SECONDS = 15
_OVERLAP = timedelta(minutes=1)


def _owned(db: Connection, org_id: str, operation_id: str) -> Operation:
    operation = operations.get(db, operation_id)
    if operation is None or operation.org_id != org_id:
        raise not_found("the operation")
    return operation


class Operations:
    def __init__(self, db: Database, feed: changes.Changes) -> None:
        self._db = db
        self._changes = feed

    async def get(self, caller: Caller, operation_id: str) -> Operation:
        return await self._db.read(lambda db: _owned(db, caller.org_id, operation_id))

    async def page(self, org_id: str, sandbox_id: str, before: str, limit: int) -> Page[Operation]:
        found = await self._db.read(
            lambda db: operations.newest_first(db, org_id, sandbox_id, before, limit + 1)
        )
        return Page.cut(found, limit)

    async def wait(self, org_id: str, operation_id: str, seconds: float) -> Operation:
        """The operation once it has ended, or as it stands when the time is up or the server stops."""
        deadline = asyncio.get_running_loop().time() + seconds
        with self._changes.of(operation_id) as changed:
            while True:
                operation = await self._db.read(lambda db: _owned(db, org_id, operation_id))
                left = deadline - asyncio.get_running_loop().time()
                if operation.state not in OPEN or self._changes.closing or left <= 0:
                    return operation
                await changes.wait(changed, min(left, _QUIET_SECONDS))

    async def finish(self, operation: Operation) -> Operation:
        """Raises its fault."""
        ended = await self.wait(operation.org_id, operation.id, math.inf)
        if ended.state in OPEN:
            raise WorkerAway(ConnectionAbortedError("the server is stopping"))
        if ended.fault:
            raise ended.fault.error()
        return ended

    async def _history(
        self, caller: Caller, operation_id: str, after: int, count: int
    ) -> tuple[Operation, list[OperationEvent]]:
        return await self._db.read(
            lambda db: (
                _owned(db, caller.org_id, operation_id),
                operations.events(db, operation_id, after, count),
            )
        )

    async def events(self, caller: Caller, operation_id: str, after: int, limit: int) -> Page[OperationEvent]:
        return Page.cut((await self._history(caller, operation_id, after, limit + 1))[1], limit)

    async def follow(
        self, caller: Caller, operation_id: str, after: int
    ) -> AsyncGenerator[OperationEvent | None, None]:
        """Until the operation ends. None means that nothing has happened for a while."""
        with self._changes.of(operation_id) as changed:
            while not self._changes.closing:
                operation, events = await self._history(caller, operation_id, after, limits.PAGE_ITEMS)
                for event in events:
                    after = event.sequence
                    yield event
                if operation.state not in OPEN and after >= operation.last_event:
                    return
                if after >= operation.last_event and not await changes.wait(changed, _QUIET_SECONDS):
                    yield None

    async def follow_sandbox(
        self, sandbox_id: str, since: datetime
    ) -> AsyncGenerator[OperationEvent | None, None]:
        """Of the operations that were open then or come later, until the sandbox has been deleted."""
        seen: dict[str, int] = {}

        def read(db: Connection) -> tuple[list[OperationEvent], bool]:
            nonlocal since, seen
            began, recent = times.now(), operations.of_sandbox(db, sandbox_id, since)
            news = [
                event
                for each in recent
                for event in operations.events(db, each.id, seen.get(each.id, 0), limits.PAGE_ITEMS)
            ]
            # A transaction that is under way has taken its time already.
            since, seen = max(since, began - _OVERLAP), {each.id: each.last_event for each in recent}
            return sorted(news, key=lambda event: event.created_at), sandboxes.get(db, sandbox_id) is None

        with self._changes.of(sandbox_id) as changed:
            while not self._changes.closing:
                news, deleted = await self._db.read(read)
                for event in news:
                    yield event
                if deleted:
                    return
                if not await changes.wait(changed, _QUIET_SECONDS):
                    yield None
