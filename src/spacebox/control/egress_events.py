"""Moves egress events from the gateway to the store, and reads them."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.worker_link import WorkerLink
from spacebox.model import limits
from spacebox.model.egress.events import Reason, Recorded
from spacebox.model.errors import SpaceError, not_found
from spacebox.model.pages import Page
from spacebox.store import egress_logs
from spacebox.store.database import Database
from spacebox.store.egress_logs import Log
from spacebox.wire import codec
from spacebox.wire import gateway as wire

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25
_READER_SECONDS = 2
_CALL_SECONDS = 300
_QUIET_SECONDS = 15
_WORTH_SAYING = set(Reason) - {Reason.UNSUPPORTED_QUERY}


def _topic(sandbox_id: str) -> str:
    return f"egress of {sandbox_id}"


def _store(db: Connection, batch: wire.Batch) -> None:
    for sandbox_id, entries in batch.sandboxes.items():
        egress_logs.append(db, sandbox_id, batch.id, entries.events, entries.dropped)


def _owned(db: Connection, org_id: str, sandbox_id: str) -> Log:
    found = egress_logs.get(db, sandbox_id)
    if found is None or found.org_id != org_id:
        raise not_found("the sandbox")
    return found


class EgressEvents:
    def __init__(self, db: Database, worker: WorkerLink, feed: changes.Changes) -> None:
        self._db = db
        self._worker = worker
        self._changes = feed
        self._stored: str | None = None
        self._collecting = asyncio.Lock()

    async def _collect(self) -> bool:
        """Whether the gateway has more."""
        async with self._collecting:
            reply = await self._worker.ask_gateway(wire.Report(self._stored), _CALL_SECONDS)
            batch = codec.decode(wire.Batch, reply)
            if batch.sandboxes:
                await self._db.write(partial(_store, batch=batch))
                self._stored = batch.id
                self._changes.announce(*map(_topic, batch.sandboxes))
            return batch.more

    async def run(self) -> None:
        while True:
            try:
                await self._worker.ask_gateway(wire.Await(self._stored), None)
                await asyncio.sleep(_GATHER_SECONDS)
                while await self._collect():
                    pass
            except (SpaceError, ValueError) as error:
                log.debug("egress events have to wait: %s", error)
                await asyncio.sleep(_GATHER_SECONDS)

    async def _catch_up(self) -> None:
        """A reader gets what is stored, should the gateway be away."""
        with suppress(SpaceError, TimeoutError, ValueError):
            async with asyncio.timeout(_READER_SECONDS):
                while await self._collect():
                    pass

    async def check(self, org_id: str, sandbox_id: str) -> None:
        await self._db.read(lambda db: _owned(db, org_id, sandbox_id))

    async def _read(
        self, org_id: str, sandbox_id: str, allowed: bool | None, after: int, count: int
    ) -> tuple[Log, list[Recorded]]:
        return await self._db.read(
            lambda db: (
                _owned(db, org_id, sandbox_id),
                egress_logs.events(db, sandbox_id, allowed, after, count),
            )
        )

    async def page(
        self, org_id: str, sandbox_id: str, allowed: bool | None, after: int, limit: int
    ) -> tuple[Page[Recorded], int]:
        """With the number of events that have been dropped."""
        await self.check(org_id, sandbox_id)
        await self._catch_up()
        found, events = await self._read(org_id, sandbox_id, allowed, after, limit + 1)
        return Page.cut(events, limit), found.dropped

    async def last_denial(self, org_id: str, name: str) -> str:
        """As a sentence to put after a failure; or empty."""
        page, _ = await self.page(org_id, name, False, 0, limits.PAGE_ITEMS)
        for event in (each.event for each in reversed(page.items) if each.event.reason in _WORTH_SAYING):
            return f". The gateway refused {event.host or event.address}: {event.reason.meaning}"
        return ""

    async def follow(
        self, org_id: str, sandbox_id: str, allowed: bool | None, after: int
    ) -> AsyncGenerator[Recorded | None, None]:
        """Until the sandbox has been deleted. None means that nothing has happened for a while."""
        caught_up = False
        with self._changes.of(sandbox_id, _topic(sandbox_id)) as changed:
            while not self._changes.closing:
                found, events = await self._read(org_id, sandbox_id, allowed, after, limits.PAGE_ITEMS)
                for each in events:
                    after = each.sequence
                    yield each
                if len(events) == limits.PAGE_ITEMS:
                    continue
                if caught_up:
                    return
                if caught_up := found.expires_at is not None:
                    await self._catch_up()
                elif not await changes.wait(changed, _QUIET_SECONDS):
                    yield None
