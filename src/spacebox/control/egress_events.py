"""Moves egress events from the gateway to the store, and reads them."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.peers import Peers, Question
from spacebox.control.worker_link import WorkerLink, parse
from spacebox.model import limits, times
from spacebox.model.approvals import LAPSED, Approval, ApprovalState
from spacebox.model.egress.events import Reason, Recorded
from spacebox.model.errors import SpaceError, not_found
from spacebox.model.fleet import LOCAL
from spacebox.model.pages import Page
from spacebox.store import approvals, egress_logs, sandboxes
from spacebox.store.database import Database
from spacebox.store.egress_logs import Log
from spacebox.wire import gateway as wire
from spacebox.wire.racing import within

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25
_READER_SECONDS = 2
_CALL_SECONDS = 300
_QUIET_SECONDS = 15
_WORTH_SAYING = set(Reason) - {Reason.UNSUPPORTED_QUERY}


def _topic(sandbox_id: str) -> str:
    return f"egress of {sandbox_id}"


def _store_questions(db: Connection, worker_id: str, sandbox_id: str, entries: wire.Entries) -> None:
    """A worker speaks only for its own sandboxes."""
    sandbox = sandboxes.get(db, sandbox_id)
    if sandbox and sandbox.worker_id == worker_id:
        for question in entries.questions:
            if approvals.get(db, question.id) is None:
                approvals.add(db, Approval(org_id=sandbox.org_id, sandbox_id=sandbox_id, **vars(question)))
    for name, state in entries.lapsed.items():
        found = approvals.lock(db, name)
        if (
            found
            and (found.sandbox_id, found.state) == (sandbox_id, ApprovalState.PENDING)
            and state in LAPSED
        ):
            approvals.end(db, found, state, times.now())


def _store(db: Connection, worker_id: str, batch: wire.Batch) -> None:
    for sandbox_id, entries in batch.sandboxes.items():
        egress_logs.append(db, sandbox_id, batch.id, entries.events, entries.dropped)
        if entries.questions or entries.lapsed:
            _store_questions(db, worker_id, sandbox_id, entries)


def _owned(db: Connection, org_id: str, sandbox_id: str) -> Log:
    found = egress_logs.get(db, sandbox_id)
    if found is None or found.org_id != org_id:
        raise not_found("the sandbox")
    return found


class _Source:
    """One worker's gateway."""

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
            batch = parse(wire.Batch, reply)
            if batch.sandboxes:
                await self._db.write(
                    partial(_store, worker_id=self._worker.id, batch=batch), f"egress of {self._worker.id}"
                )
                self._stored = batch.id
                self._changes.announce(*map(_topic, batch.sandboxes))
            return batch.more

    async def catch_up(self) -> None:
        while await self._collect():
            pass

    async def run(self) -> None:
        while True:
            try:
                await self._worker.ask_gateway(wire.Await(self._stored), None)
                await asyncio.sleep(_GATHER_SECONDS)
                await self.catch_up()
            except SpaceError as error:
                log.debug("egress events have to wait: %s", error)
                await asyncio.sleep(_GATHER_SECONDS)


class EgressEvents:
    def __init__(self, db: Database, peers: Peers, feed: changes.Changes) -> None:
        self._db = db
        self._peers = peers
        self._changes = feed
        self._sources: dict[str, _Source] = {}
        peers.answer(Question.EGRESS, self._catch_up_on)

    async def follow_worker(self, worker: WorkerLink) -> None:
        self._sources[worker.id] = _Source(self._db, worker, self._changes)
        try:
            await self._sources[worker.id].run()
        finally:
            del self._sources[worker.id]

    async def _catch_up_on(self, worker_id: str) -> None:
        """A reader gets what is stored, should the gateway be away."""
        if source := self._sources.get(worker_id):
            with suppress(SpaceError, TimeoutError):
                await within(_READER_SECONDS, source.catch_up())

    async def _catch_up(self, name: str, worker_id: str | None = None) -> None:
        if LOCAL in self._sources:
            worker_id = LOCAL
        elif not worker_id and (sandbox := await self._db.read(partial(sandboxes.get, sandbox_id=name))):
            worker_id = sandbox.worker_id
        if worker_id is None:  # so its last events come by themselves
            await asyncio.sleep(2 * _GATHER_SECONDS)
        elif worker_id in self._sources:
            await self._catch_up_on(worker_id)
        else:
            await self._peers.ask(Question.EGRESS, worker_id, _READER_SECONDS)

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
    ) -> tuple[Page[Recorded], Log]:
        await self.check(org_id, sandbox_id)
        await self._catch_up(sandbox_id)
        found, events = await self._read(org_id, sandbox_id, allowed, after, limit + 1)
        return Page.cut(events, limit), found

    async def last_denial(self, org_id: str, name: str, worker_id: str | None) -> str:
        """As a sentence to put after a failure; or empty."""
        await self._catch_up(name, worker_id)
        _, denials = await self._read(org_id, name, False, 0, limits.PAGE_ITEMS)
        for event in (each.event for each in reversed(denials) if each.event.reason in _WORTH_SAYING):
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
                    await self._catch_up(sandbox_id)
                elif not await changes.wait(changed, _QUIET_SECONDS):
                    yield None
